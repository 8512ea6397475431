package service

import (
	"runtime"
)

// CPUInfo is the "cpu" of /v1/runtime.
type CPUInfo struct {
	Name     string   `json:"name"`
	Arch     string   `json:"arch"`
	Features []string `json:"features"`
	// ISA is the instruction set in use.
	ISA         string `json:"isa"`
	Threads     int    `json:"threads"`
	MemoryLimit int    `json:"memory_limit_bytes"`
}

// CUDAInfo is the "cuda" of /v1/runtime.
type CUDAInfo struct {
	Available         bool    `json:"available"`
	DeviceCount       int     `json:"device_count"`
	UnavailableReason *string `json:"unavailable_reason"`
	// DriverVersion is the newest CUDA that the driver supports.
	DriverVersion string    `json:"driver_version,omitempty"`
	NVRTC         Library   `json:"nvrtc"`
	CuBLASLt      Library   `json:"cublaslt"`
	Devices       []GPUInfo `json:"devices"`
}

// Library is one of NVIDIA's libraries. One that is missing has neither field.
type Library struct {
	Version string `json:"version,omitempty"`
	Path    string `json:"path,omitempty"`
}

// GPUInfo holds a GPU's fixed properties.
type GPUInfo struct {
	ID                string `json:"id"`
	Name              string `json:"name"`
	UUID              string `json:"uuid"`
	ComputeCapability string `json:"compute_capability"`
	Multiprocessors   int    `json:"multiprocessors"`
	MemoryBytes       int64  `json:"memory_bytes"`
}

// NVMLInfo is the "nvml" of /v1/runtime.
type NVMLInfo struct {
	Available         bool    `json:"available"`
	UnavailableReason *string `json:"unavailable_reason"`
	Version           string  `json:"version,omitempty"`
	DriverVersion     string  `json:"driver_version,omitempty"`
}

// RuntimeInfo is the answer of /v1/runtime.
type RuntimeInfo struct {
	Version   string   `json:"version"`
	GoVersion string   `json:"go_version"`
	CPU       CPUInfo  `json:"cpu"`
	CUDA      CUDAInfo `json:"cuda"`
	NVML      NVMLInfo `json:"nvml"`
	// Role is the caller's.
	Role string `json:"role"`
}

// DescribeNVML says whether the devices' monitor hears from NVML. Call it once they are watched.
func (d *Devices) DescribeNVML() NVMLInfo {
	nvml := d.Monitor.NVML()
	info := NVMLInfo{Available: nvml.Err == nil, Version: nvml.Version, DriverVersion: nvml.DriverVersion}
	if nvml.Err != nil {
		info.UnavailableReason = new(nvml.Err.Error())
	}
	return info
}

// Runtime describes the server and its processors.
func (sc *Scope) Runtime() (RuntimeInfo, error) {
	if err := sc.AwaitDevices(); err != nil {
		return RuntimeInfo{}, err
	}
	s := sc.service
	return RuntimeInfo{s.Version, runtime.Version(), s.CPU, s.CUDA(), s.DescribeNVML(), sc.granted().String()}, nil
}
