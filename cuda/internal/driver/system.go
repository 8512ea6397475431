package driver

import (
	"errors"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// MinArch is the oldest compute capability that the kernels are written for.
const MinArch = 75

// System is what a machine has of CUDA.
type System struct {
	// Problem is nil if a GPU can be used. Else it has a code, and says what to do.
	Problem error

	Driver  *Driver
	Devices []Properties
	NVRTC   *NVRTC
	// BLAS opens cuBLASLt on its first call. It is nil without a driver.
	BLAS func() (*BLAS, error)
}

var installed struct {
	sync.Mutex
	*System
}

// Installed returns this machine's system. It looks again only while the problem is one that can pass.
func Installed() *System {
	installed.Lock()
	defer installed.Unlock()
	if installed.System == nil || errors.Is(installed.Problem, backend.ErrNotYet) {
		installed.System = Discover(nil)
	}
	return installed.System
}

const (
	statusNotInitialized  = 3   // CUDA_ERROR_NOT_INITIALIZED
	statusStubLibrary     = 34  // CUDA_ERROR_STUB_LIBRARY
	statusSystemNotReady  = 802 // CUDA_ERROR_SYSTEM_NOT_READY
	statusDriverMismatch  = 803 // CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
	statusNoCompatibility = 804 // CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
	statusNoMPS           = 805 // CUDA_ERROR_MPS_CONNECTION_FAILED
	statusMPSNotReady     = 807 // CUDA_ERROR_MPS_SERVER_NOT_READY
	statusUnknown         = 999 // CUDA_ERROR_UNKNOWN
)

// startProblems explains why cuInit fails although the driver is installed.
var startProblems = map[int]struct {
	advice  string
	canPass bool
}{
	statusNotInitialized:  {"see whether the kernel modules nvidia and nvidia_uvm are loaded", true},
	statusUnknown:         {"see whether nvidia_uvm is loaded, and /dev/nvidia-uvm is there", true},
	statusSystemNotReady:  {"the GPUs' fabric is not ready; see whether nvidia-fabricmanager runs, in the driver's version", true},
	statusNoMPS:           {"the MPS control daemon does not answer; start it, or check CUDA_MPS_PIPE_DIRECTORY", true},
	statusMPSNotReady:     {"the MPS server is not ready", true},
	statusStubLibrary:     {"the libcuda that was found is the toolkit's stub; take its stubs folder out of LD_LIBRARY_PATH", false},
	statusDriverMismatch:  {"libcuda and the kernel module differ in version; reboot to finish an upgrade, or remove the image's own libcuda", false},
	statusNoCompatibility: {"this GPU does not support the cuda-compat libraries; remove them, or upgrade the host's driver", false},
}

func explainStart(err error) error {
	problem, known := startProblems[driverStatus(err)]
	switch {
	case !known:
		return fault.Errorf(fault.NoDriver, "the NVIDIA driver is not usable (%w); install it, and start a container with the NVIDIA runtime", err)
	case problem.canPass:
		return fault.Errorf(fault.NoDriver, "the NVIDIA driver %w (%w): %s", backend.ErrNotYet, err, problem.advice)
	}
	return fault.Errorf(fault.NoDriver, "the NVIDIA driver does not start (%w): %s", err, problem.advice)
}

// Discover opens the libraries, looking in the given folders first.
func Discover(folders []string) *System {
	s := &System{}
	s.Problem = s.discover(folders)
	return s
}

func (s *System) discover(folders []string) (err error) {
	if !Built {
		return fault.Errorf(fault.NotBuilt, "this binary was built without cgo, and so without CUDA; build it with CGO_ENABLED=1")
	}
	noDevice := fault.Errorf(fault.NoDevice, "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES, and in a container --gpus")
	s.Driver, err = Open(folders)
	if IsNoDevice(err) {
		return noDevice
	} else if err != nil {
		return explainStart(err)
	}
	s.BLAS = sync.OnceValues(func() (*BLAS, error) { return OpenBLAS(folders, s.Driver.Version) })
	s.Devices, err = s.Driver.devices()
	if err != nil {
		return fault.Errorf(fault.DeviceFailed, "the GPUs cannot be listed: %w", err)
	}
	if len(s.Devices) == 0 {
		return noDevice
	}
	if !slices.ContainsFunc(s.Devices, func(p Properties) bool { return p.Arch >= MinArch }) {
		return fault.Errorf(fault.NoDevice, "%s is too old: compute capability 7.5 or later is needed", s.Devices[0].Name)
	}
	s.NVRTC, err = OpenNVRTC(folders, s.Driver.Version)
	if err != nil {
		return fault.Errorf(fault.MissingLibrary, "NVRTC is not usable (%w); install libnvrtc for CUDA %d, "+
			"or name its folder in %s", err, min(s.Driver.Version/1000, 13), PathVariable)
	}
	return nil
}

func (d *Driver) devices() ([]Properties, error) {
	count, err := d.DeviceCount()
	devices := make([]Properties, count)
	for ordinal := 0; err == nil && ordinal < count; ordinal++ {
		devices[ordinal], err = d.Properties(ordinal)
	}
	if err != nil {
		return nil, err
	}
	return devices, nil
}
