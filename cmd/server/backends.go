package main

import (
	"cmp"
	"runtime"
	"strconv"

	"github.com/tensord/tensord/cuda"
	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/service"
)

// stuckAfterLimits is how many time limits of a run a GPU may stay busy before it counts as stuck.
const stuckAfterLimits = 5

func (o *engineOptions) gpuOptions() gpu.Options {
	return gpu.Options{
		CacheDir: o.cacheDir, CacheLimit: o.cacheLimit, MemoryLimit: cmp.Or(o.gpuLimit, o.memoryLimit),
		StuckAfter: stuckAfterLimits * o.config.Limits.RunTime, WithoutLibrary: o.noCuBLAS,
	}
}

func describeCPU(host *cpu.Backend) service.CPUInfo {
	info := host.Info()
	_, _, limit := host.Memory().Usage()
	return service.CPUInfo{Name: info.Name, Arch: runtime.GOARCH, Features: info.Features, ISA: info.ISA, Threads: info.Threads, MemoryLimit: limit}
}

// describeCUDA loads cuBLASLt, which takes long: call it on demand, never at start.
func describeCUDA() service.CUDAInfo {
	found := cuda.RuntimeInfo()
	info := service.CUDAInfo{
		Available: found.Available, DeviceCount: len(found.Devices), DriverVersion: found.DriverVersion,
		NVRTC: service.Library(found.NVRTC), CuBLASLt: service.Library(found.CuBLASLt), Devices: []service.GPUInfo{},
	}
	if !found.Available {
		info.UnavailableReason = &found.UnavailableReason
	}
	for ordinal, device := range found.Devices {
		info.Devices = append(info.Devices, service.GPUInfo{
			ID: "cuda:" + strconv.Itoa(ordinal), Name: device.Name, UUID: device.UUID, Multiprocessors: device.Multiprocessors,
			ComputeCapability: strconv.Itoa(device.Major) + "." + strconv.Itoa(device.Minor), MemoryBytes: device.MemoryBytes,
		})
	}
	return info
}
