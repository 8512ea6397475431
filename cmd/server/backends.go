package main

import (
	"log/slog"
	"runtime"

	"github.com/tensord/tensord/handlers"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
)

var errNotBuilt = backend.Errorf(backend.NotBuilt, "this build has no CUDA backend")

func (o *engineOptions) openGPUs(*slog.Logger) ([]backend.Backend, error) { return nil, errNotBuilt }

func (o *engineOptions) targetFor(int) (backend.Target, error) { return nil, errNotBuilt }

func describeCPU(host *cpu.Backend) handlers.CPUInfo {
	info := host.Info()
	_, _, limit := host.Memory().Usage()
	return handlers.CPUInfo{Name: info.Name, Arch: runtime.GOARCH, Features: info.Features, ISA: info.ISA, Threads: info.Threads, MemoryLimit: limit}
}

func describeCUDA() handlers.CUDAInfo {
	return handlers.CUDAInfo{UnavailableReason: new(errNotBuilt.Error())}
}
