// Package cuda says whether this process can compute on an NVIDIA GPU, and why not.
// Its functions never fail or panic, whatever is missing, and create no context on a GPU.
//
// Other programs may import this package: its exported names keep working in
// later releases. The packages below it are tensord's own and may change.
package cuda

import "github.com/tensord/tensord/cuda/internal/driver"

// Available reports whether there is a driver, a GPU that tensord supports, and NVRTC to compile kernels with.
func Available() bool { return driver.Installed().Problem == nil }

// DeviceCount returns the number of GPUs that CUDA sees, usable or not.
func DeviceCount() int { return len(driver.Installed().Devices) }

// UnavailableReason returns a sentence on what is missing and what to do, or "" if CUDA is Available.
func UnavailableReason() string {
	if problem := driver.Installed().Problem; problem != nil {
		return problem.Error()
	}
	return ""
}

// Info describes the installation. The version of something that is missing is empty.
type Info struct {
	Available         bool
	UnavailableReason string
	// DriverVersion is the newest CUDA that the driver supports, such as "13.0".
	DriverVersion string
	NVRTC         Library
	// CuBLASLt is optional: without it, tensord's own kernels multiply all matrices.
	CuBLASLt Library
	Devices  []Device
}

// Library is one of NVIDIA's libraries.
type Library struct {
	Version string
	Path    string
}

// Device describes a GPU. Its index in Info.Devices is the N of "cuda:N".
type Device struct {
	Name string
	UUID string
	// Major and Minor are the compute capability.
	Major, Minor    int
	Multiprocessors int
	MemoryBytes     int64
}

// RuntimeInfo describes the driver, the libraries and the GPUs. Its first call
// loads cuBLASLt, which can take half a second.
func RuntimeInfo() Info {
	system := driver.Installed()
	info := Info{Available: Available(), UnavailableReason: UnavailableReason()}
	if system.Driver == nil {
		return info
	}
	info.DriverVersion = driver.FormatVersion(system.Driver.Version)
	if system.NVRTC != nil {
		info.NVRTC = Library{system.NVRTC.Version, system.NVRTC.Path}
	}
	if blas, err := system.BLAS(); err == nil {
		info.CuBLASLt = Library{blas.Version, blas.Path}
	}
	for _, p := range system.Devices {
		info.Devices = append(info.Devices, Device{Name: p.Name, UUID: p.UUID, Major: p.Arch / 10, Minor: p.Arch % 10,
			Multiprocessors: p.Multiprocessors, MemoryBytes: int64(p.MemoryBytes)})
	}
	return info
}
