package driver

import (
	"slices"
	"sync"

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

// Installed returns this machine's system, which it looks for once.
var Installed = sync.OnceValue(func() *System { return Discover(nil) })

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
		return fault.Errorf(fault.NoDriver, "the NVIDIA driver is not usable (%w); "+
			"install it, and start a container with the NVIDIA runtime", err)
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
