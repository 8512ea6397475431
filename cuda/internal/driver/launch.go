package driver

import (
	"runtime"
	"unsafe"
)

const (
	functionDynamicShared = 8 // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
	functionSharedPercent = 9 // CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
	launchCluster         = 4 // CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
	launchProgrammatic    = 6 // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION

	launchConfigBytes    = 56 // sizeof(CUlaunchConfig)
	launchAttributeBytes = 72 // sizeof(CUlaunchAttribute)
)

// Module is a CUmodule.
type Module uintptr

// Function is a CUfunction.
type Function uintptr

// LoadModule loads a cubin, or PTX that ends in a zero byte.
func (c *Context) LoadModule(image []byte) (m Module, err error) {
	err = c.call(c.driver.moduleLoad, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(&image[0])))
	return m, err
}

// UnloadModule frees a module that no stream uses any more.
func (c *Context) UnloadModule(m Module) error { return c.call(c.driver.moduleUnload, uintptr(m)) }

// Function finds a kernel, and allows it the given bytes of dynamic shared memory.
// With prefersShared its multiprocessors turn all that they can of their L1 cache into shared memory.
func (c *Context) Function(m Module, name string, sharedBytes int, prefersShared bool) (f Function, err error) {
	err = c.call(c.driver.moduleFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(cString(name))))
	if err == nil && sharedBytes > 0 {
		err = c.call(c.driver.functionAttribute, uintptr(f), functionDynamicShared, uintptr(sharedBytes))
	}
	if err == nil && prefersShared {
		err = c.call(c.driver.functionAttribute, uintptr(f), functionSharedPercent, 100)
	}
	return f, err
}

// Launch is the geometry of a kernel's launch.
type Launch struct {
	Grid, Block [3]int
	SharedBytes int
	// Cluster, if above 1, groups that many blocks along the grid's last axis.
	Cluster int
	// Programmatic asks for a programmatic dependent launch: the kernel may start before the
	// one ahead of it on the stream has ended, and must wait for that itself.
	Programmatic bool
}

type launchAttribute struct {
	id    uint32
	_     uint32
	value [16]uint32
}

type launchConfig struct {
	grid, block [3]uint32
	sharedBytes uint32
	stream      Stream
	attributes  *launchAttribute
	count       uint32
}

// These fail to compile if the structs above change their sizes.
var (
	_ [launchConfigBytes]byte    = [unsafe.Sizeof(launchConfig{})]byte{}
	_ [launchAttributeBytes]byte = [unsafe.Sizeof(launchAttribute{})]byte{}
)

// Launch issues a kernel whose only parameter has the given bytes.
func (c *Context) Launch(f Function, l Launch, parameter []byte, s Stream) error {
	call := &struct {
		launchConfig
		list      [2]launchAttribute
		parameter *byte
	}{launchConfig: launchConfig{sharedBytes: uint32(l.SharedBytes), stream: s}, parameter: &parameter[0]}
	for axis := range 3 {
		call.grid[axis], call.block[axis] = uint32(l.Grid[axis]), uint32(l.Block[axis])
	}
	attributes := call.list[:0]
	if l.Cluster > 1 {
		attributes = append(attributes, launchAttribute{id: launchCluster, value: [16]uint32{1, 1, uint32(l.Cluster)}})
	}
	if l.Programmatic {
		attributes = append(attributes, launchAttribute{id: launchProgrammatic, value: [16]uint32{1}})
	}
	call.attributes, call.count = &call.list[0], uint32(len(attributes))
	defer runtime.KeepAlive(call)
	return c.call(c.driver.launch, uintptr(unsafe.Pointer(&call.launchConfig)), uintptr(f), uintptr(unsafe.Pointer(&call.parameter)), 0)
}
