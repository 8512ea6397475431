package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/runjson"
)

// engineOptions are the flags of every command that computes.
type engineOptions struct {
	// compiles says that plans for a GPU that is not here go to the installed NVRTC.
	compiles                         bool
	config                           engine.Config
	threads                          int
	memoryLimit, hostLimit, gpuLimit int
	cacheDir                         string
	cacheLimit                       int
	noCuBLAS                         bool

	precisionFlag *pflag.Flag
}

func (o *engineOptions) register(flags *pflag.FlagSet) {
	o.config = engine.Config{Placement: engine.Placement{Device: "auto"}, Precision: backend.Exact, Limits: engine.DefaultLimits()}
	c := &o.config
	flags.Var(checkedFlag[string]{target: &c.Device, typeName: "device", parse: runjson.ParseDevice}, "device", "where to compute: auto, cpu, cuda or cuda:N")
	flags.BoolVar(&c.Strict, "strict", false, "run wholly on a GPU or not at all")
	flags.Var(checkedFlag[backend.Precision]{target: &c.Precision, typeName: "precision", parse: backend.ParsePrecision}, "precision", "exact, tf32, fp16 or bf16; without it, Hugging Face models take fp16")
	o.precisionFlag = flags.Lookup("precision")
	flags.StringSliceVar(&c.CPUOps, "cpu-ops", nil, "`OP,...` to keep off the GPU")
	flags.Var(countFlag(&o.threads), "threads", "cores that the CPU backend uses (default: all that the process may)")
	flags.Var(sizeFlag(&o.memoryLimit), "memory-limit", "memory for each device, such as 8GiB (default: 90% of a GPU's free memory, half of the host's)")
	flags.Var(sizeFlag(&o.hostLimit), "host-memory-limit", "memory for the host, in place of --memory-limit")
	flags.Var(sizeFlag(&o.gpuLimit), "gpu-memory-limit", "memory for each GPU, in place of --memory-limit")
	flags.Var(durationFlag(&c.Limits.RunTime), "max-run-time", "longest time for one run")
	flags.BoolVar(&o.noCuBLAS, "no-cublas", false, "multiply matrices with tensord's own kernels even where cuBLASLt is installed")
	o.registerCache(flags)
}

func (o *engineOptions) registerCache(flags *pflag.FlagSet) {
	if folder, err := os.UserCacheDir(); err == nil {
		o.cacheDir = filepath.Join(folder, "tensord")
	}
	o.cacheLimit = 2 << 30
	flags.StringVar(&o.cacheDir, "cache", o.cacheDir, "`DIR` for compiled kernels")
	flags.Var(sizeFlag(&o.cacheLimit), "max-cache-bytes", "size of the kernel cache, beyond which the least recently used go")
}

// registerStore adds the flags that only a server needs.
func (o *engineOptions) registerStore(flags *pflag.FlagSet) {
	c := &o.config
	flags.StringVar(&c.TensorsDir, "tensors", "", "`DIR` whose .npy and .safetensors files are loaded at start")
	flags.StringVar(&c.DataDir, "data", "", "`DIR` for persisted tensors and uploaded models")
	flags.BoolVar(&c.ReadOnly, "read-only", false, "refuse writes outside a session, and changes of models")
	flags.Var(durationFlag(&c.Limits.SessionIdle), "session-idle", "time without a request after which a session ends")
	flags.Var(countFlag(&c.Limits.Tensors), "max-tensors", "most stored tensors")
	flags.Var(countFlag(&c.Limits.Sessions), "max-sessions", "most sessions")
	flags.Var(countFlag(&c.Limits.Rank), "max-rank", "highest rank of a tensor")
	flags.Var(countFlag(&c.Limits.Steps), "max-steps", "most steps in a run")
	flags.Var(durationFlag(&c.Limits.ModelIdle), "model-idle", "time without a request after which a model gives its memory back (default: never)")
	flags.Var(countFlag(&c.Limits.Plans), "max-plans", "most cached plans of runs, and of each model")
}

// engineConfig starts the CPU backend, and leaves the GPUs to be opened by the engine.
func (o *engineOptions) engineConfig(log *slog.Logger) (engine.Config, *cpu.Backend, error) {
	if _, err := ops.Select(o.config.CPUOps); err != nil {
		return engine.Config{}, nil, usagef("--cpu-ops: %w", err)
	}
	host, err := cpu.New(cpu.Options{Threads: o.threads, MemoryLimit: cmp.Or(o.hostLimit, o.memoryLimit)})
	config := o.config
	config.CPU, config.Log = host, log
	config.OpenGPUs = func() ([]backend.Backend, error) { return gpu.Open(o.gpuOptions()) }
	config.TargetFor = gpu.TargetFor
	if o.compiles {
		config.TargetFor = gpu.CompilableTargetFor
	}
	return config, host, err
}

// open returns a loaded engine for a command that runs without a server. The caller closes it.
func (o *engineOptions) open(ctx context.Context) (*engine.Engine, error) {
	config, _, err := o.engineConfig(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err != nil {
		return nil, err
	}
	if config.Device == "cpu" { // nothing can ask for a GPU later, so spare its start
		config.OpenGPUs = nil
	}
	e, err := engine.New(config)
	if err != nil {
		return nil, err
	}
	if err := e.Wait(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (o *engineOptions) needsGPU() bool { return o.config.Strict && o.config.Device != "cpu" }

func attachEngine(_ context.Context, proc *process) error {
	o := &proc.options.engine
	config, host, err := o.engineConfig(proc.log)
	if err != nil {
		return err
	}
	config.Hub, config.Monitor, config.Precompile = proc.config.Hub, proc.config.Monitor, true
	config.OpenGPUs = proc.watched(host, config.OpenGPUs)
	config.Limits.Waiting, config.Limits.MemoryWait = proc.options.limits.Waiting, proc.options.limits.MemoryWait
	e, err := engine.New(config)
	if err != nil {
		return err
	}
	proc.config.Engine, proc.config.HostMemory = e, host.Memory()
	proc.config.NeedGPU, proc.config.CPUOps = o.needsGPU(), config.CPUOps
	proc.config.CPU, proc.config.CUDA = describeCPU(host), describeCUDA
	proc.onClose(func() {
		if err := e.Close(); err != nil {
			proc.log.Error("closing the engine", "error", err)
		}
	})
	proc.onLoad(func(ctx context.Context) error {
		if err := e.Wait(ctx); err != nil {
			return err
		}
		for _, found := range e.GPUs() {
			_, _, limit := found.Memory().Usage()
			proc.log.Info("found a GPU", "device", found.Device().ID, "name", found.Device().Name, "memory_limit", formatSize(limit))
		}
		if why := e.Unavailable(); why != nil && o.needsGPU() {
			return fmt.Errorf("%w: %w", errNeedsGPU, why)
		} else if why != nil {
			proc.log.Info("computing on the CPU", "reason", why.Error())
		}
		return nil
	})
	return nil
}
