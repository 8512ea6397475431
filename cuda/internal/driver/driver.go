package driver

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// MinVersion is the oldest driver API, and the one whose prototypes we ask for.
const MinVersion = 12000

const (
	statusOutOfMemory   = 2   // CUDA_ERROR_OUT_OF_MEMORY
	statusNoDevice      = 100 // CUDA_ERROR_NO_DEVICE
	statusCaptureBroken = 901 // CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
	statusNotReady      = 600 // CUDA_ERROR_NOT_READY

	attributeMultiprocessors = 16  // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	attributeIntegrated      = 18  // CU_DEVICE_ATTRIBUTE_INTEGRATED
	attributeL2Bytes         = 38  // CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
	attributeMajor           = 75  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	attributeMinor           = 76  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
	attributeSharedBytes     = 97  // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
	attributeMemoryPools     = 115 // CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
)

// stickyStatuses poison a context: all later work fails, and only a new process recovers.
var stickyStatuses = []int{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911, 999}

// driverStatus returns the CUresult behind err, or 0.
func driverStatus(err error) int {
	if failed, ok := errors.AsType[*Error](err); ok && failed.Call[:4] != "cubl" && failed.Call[:2] == "cu" {
		return failed.Status
	}
	return 0
}

// IsSticky reports whether err has poisoned its context.
func IsSticky(err error) bool { return slices.Contains(stickyStatuses, driverStatus(err)) }

// IsOutOfMemory reports whether err is a failed allocation.
func IsOutOfMemory(err error) bool { return driverStatus(err) == statusOutOfMemory }

// IsCaptureBroken reports whether err says that another call spoiled a capture.
func IsCaptureBroken(err error) bool { return driverStatus(err) == statusCaptureBroken }

// IsNoDevice reports whether err says that the driver sees no GPU.
func IsNoDevice(err error) bool { return driverStatus(err) == statusNoDevice }

// Driver is libcuda.
type Driver struct {
	library
	// Version is 1000 times the major version of CUDA plus 10 times the minor.
	Version int

	api
	mappingAPI
	init, getErrorName                                                *function
	deviceCount, deviceGet, deviceName, deviceUUID, deviceAttribute   *function
	deviceMemory, retainContext, releaseContext, bindContext          *function
	memoryInfo, alloc, free, allocAsync, freeAsync, defaultPool       *function
	setPoolAttribute, trimPool, allocHost, freeHost                   *function
	copyToDevice, copyToHost, copyOnDevice, fill                      *function
	streamCreate, streamDestroy, streamQuery, streamWait, streamDrain *function
	eventCreate, eventDestroy, eventRecord, eventElapsed              *function
	moduleLoad, moduleUnload, moduleFunction, functionAttribute       *function
	launch, beginCapture, endCapture, encodeTiled, encodeIm2col       *function
	graphInstantiate, graphDestroy, graphLaunch, graphExecDestroy     *function
}

func declareDriver() *Driver {
	d := &Driver{}
	d.declareMapping()
	d.init, d.getErrorName = d.declare("cuInit", 1), d.declare("cuGetErrorName", 2)
	d.deviceCount, d.deviceGet = d.declare("cuDeviceGetCount", 1), d.declare("cuDeviceGet", 2)
	d.deviceName, d.deviceUUID = d.declare("cuDeviceGetName", 3), d.declare("cuDeviceGetUuid", 2)
	d.deviceAttribute, d.deviceMemory = d.declare("cuDeviceGetAttribute", 3), d.declare("cuDeviceTotalMem", 2)
	d.retainContext, d.releaseContext = d.declare("cuDevicePrimaryCtxRetain", 2), d.declare("cuDevicePrimaryCtxRelease", 1)
	d.bindContext, d.memoryInfo = d.declare("cuCtxSetCurrent", 1), d.declare("cuMemGetInfo", 2)
	d.alloc, d.free = d.declare("cuMemAlloc", 2), d.declare("cuMemFree", 1)
	d.allocAsync, d.freeAsync = d.declare("cuMemAllocAsync", 3), d.declare("cuMemFreeAsync", 2)
	d.defaultPool, d.trimPool = d.declare("cuDeviceGetDefaultMemPool", 2), d.declare("cuMemPoolTrimTo", 2)
	d.setPoolAttribute = d.declare("cuMemPoolSetAttribute", 3)
	d.allocHost, d.freeHost = d.declare("cuMemHostAlloc", 3), d.declare("cuMemFreeHost", 1)
	d.copyToDevice, d.copyToHost = d.declare("cuMemcpyHtoDAsync", 4), d.declare("cuMemcpyDtoHAsync", 4)
	d.copyOnDevice, d.fill = d.declare("cuMemcpyDtoDAsync", 4), d.declare("cuMemsetD8Async", 4)
	d.streamCreate, d.streamDestroy = d.declare("cuStreamCreate", 2), d.declare("cuStreamDestroy", 1)
	d.streamQuery, d.streamWait = d.declare("cuStreamQuery", 1), d.declare("cuStreamWaitEvent", 3)
	d.streamDrain = d.declare("cuStreamSynchronize", 1)
	d.eventCreate, d.eventDestroy = d.declare("cuEventCreate", 2), d.declare("cuEventDestroy", 1)
	d.eventRecord, d.eventElapsed = d.declare("cuEventRecord", 2), d.declare("cuEventElapsedTime", 3)
	d.moduleLoad, d.moduleUnload = d.declare("cuModuleLoadData", 2), d.declare("cuModuleUnload", 1)
	d.moduleFunction, d.functionAttribute = d.declare("cuModuleGetFunction", 3), d.declare("cuFuncSetAttribute", 3)
	d.launch = d.declare("cuLaunchKernelEx", 4)
	d.encodeTiled, d.encodeIm2col = d.declare("cuTensorMapEncodeTiled", 12), d.declare("cuTensorMapEncodeIm2col", 15)
	d.beginCapture, d.endCapture = d.declare("cuStreamBeginCapture", 2), d.declare("cuStreamEndCapture", 2)
	d.graphInstantiate, d.graphDestroy = d.declare("cuGraphInstantiateWithFlags", 3), d.declare("cuGraphDestroy", 1)
	d.graphLaunch, d.graphExecDestroy = d.declare("cuGraphLaunch", 2), d.declare("cuGraphExecDestroy", 1)
	return d
}

// Open loads and starts the driver. It looks in the given folders first.
func Open(folders []string) (*Driver, error) {
	d := declareDriver()
	var err error
	d.library, err = openLibrary(folders, "libcuda.so.1")
	if err != nil {
		return nil, err
	}
	version := &function{"cuDriverGetVersion", 1, dlsym(d.handle, "cuDriverGetVersion")}
	lookUp := &function{"cuGetProcAddress", 5, dlsym(d.handle, "cuGetProcAddress_v2")}
	var found int32
	if version.address != 0 {
		version.raw(uintptr(unsafe.Pointer(&found)))
	}
	if d.Version = int(found); d.Version < MinVersion || lookUp.address == 0 {
		return nil, fmt.Errorf("%s supports CUDA %s, and 12.0 or later is needed", d.Path, FormatVersion(d.Version))
	}
	err = d.resolve(d.Path, func(name string) (address uintptr) {
		lookUp.raw(uintptr(unsafe.Pointer(cString(name))), uintptr(unsafe.Pointer(&address)), MinVersion, 0, 0)
		return address
	})
	if err != nil {
		return nil, err
	}
	if err := d.call(d.init, 0); err != nil {
		return nil, err
	}
	return d, nil
}

// FormatVersion writes a version of CUDA, such as 13000, as "13.0".
func FormatVersion(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

//go:uintptrescapes
func (d *Driver) call(f *function, args ...uintptr) error { return d.check(f, f.call(0, 0, args)) }

func (d *Driver) check(f *function, result uintptr) error {
	status := int(int32(result))
	if status == 0 {
		return nil
	}
	var name uintptr
	d.getErrorName.raw(uintptr(status), uintptr(unsafe.Pointer(&name)))
	return newError(f, status, goString(name))
}

// DeviceCount returns the number of GPUs that CUDA sees.
func (d *Driver) DeviceCount() (int, error) {
	var count int32
	err := d.call(d.deviceCount, uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// Properties describe a GPU.
type Properties struct {
	Name, UUID      string
	Arch            int // the compute capability, such as 90
	Multiprocessors int
	MemoryBytes     int
	L2Bytes         int
	SharedBytes     int  // the most that a block can ask for
	Integrated      bool // it shares the host's memory

	device      uintptr
	memoryPools bool
}

// Properties describes the GPU of an ordinal, without making a context.
func (d *Driver) Properties(ordinal int) (Properties, error) {
	var device int32
	if err := d.call(d.deviceGet, uintptr(unsafe.Pointer(&device)), uintptr(ordinal)); err != nil {
		return Properties{}, err
	}
	p := Properties{device: uintptr(device)}
	name, id := make([]byte, 256), make([]byte, 16)
	errs := []error{
		d.call(d.deviceName, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), p.device),
		d.call(d.deviceUUID, uintptr(unsafe.Pointer(&id[0])), p.device),
		d.call(d.deviceMemory, uintptr(unsafe.Pointer(&p.MemoryBytes)), p.device),
	}
	attribute := func(which uintptr) int {
		var value int32
		errs = append(errs, d.call(d.deviceAttribute, uintptr(unsafe.Pointer(&value)), which, p.device))
		return int(value)
	}
	p.Name, p.UUID = untilNul(name), fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	p.Arch = 10*attribute(attributeMajor) + attribute(attributeMinor)
	p.Multiprocessors, p.L2Bytes = attribute(attributeMultiprocessors), attribute(attributeL2Bytes)
	p.SharedBytes, p.memoryPools = attribute(attributeSharedBytes), attribute(attributeMemoryPools) != 0
	p.Integrated = attribute(attributeIntegrated) != 0
	for _, err := range errs {
		if err != nil {
			return Properties{}, err
		}
	}
	return p, nil
}
