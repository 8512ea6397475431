// Package gpu is the CUDA backend. It is tensord's own, and may change in any release.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// Options configure the GPUs. The zero value is usable.
type Options struct {
	// CacheDir holds compiled kernels; "" keeps none. CacheLimit bounds its bytes (2 GiB).
	CacheDir   string
	CacheLimit int
	// MemoryLimit is for each GPU (90% of what it has free).
	MemoryLimit int
	// StuckAfter is how long a GPU may stay busy with a run whose caller has left (5 minutes).
	StuckAfter time.Duration
	// WithoutLibrary leaves all products to our own kernels.
	WithoutLibrary bool
	// LibraryFolders, if any, are searched first, and anew, for NVIDIA's libraries.
	LibraryFolders []string

	// planAs, if not 0, has newer GPUs use only the kernels of this compute capability.
	planAs int
}

// Open returns a backend for each GPU, by ordinal. Its error has a code that says
// what is missing. One GPU that cannot start does not fail the others: its Fault says why.
func Open(options Options) ([]backend.Backend, error) {
	if text := os.Getenv("TENSORD_CUDA_ARCH"); text != "" {
		options.planAs, _ = strconv.Atoi(text) // what is no number is no architecture
		if _, err := TargetFor(options.planAs); err != nil {
			return nil, fault.Errorf(fault.NoDevice, "TENSORD_CUDA_ARCH=%.20s: %w", text, err)
		}
	}
	var system *driver.System
	if options.LibraryFolders == nil {
		system = driver.Installed()
	} else {
		system = driver.Discover(options.LibraryFolders)
	}
	if system.Problem != nil {
		return nil, system.Problem
	}
	options.StuckAfter = cmp.Or(options.StuckAfter, 5*time.Minute)
	kernels := newCompiler(system.NVRTC, options)
	devices := make([]backend.Backend, len(system.Devices))
	var opening sync.WaitGroup
	for ordinal := range devices {
		opening.Go(func() { devices[ordinal] = openDevice(system, ordinal, kernels, options) })
	}
	opening.Wait()
	return devices, nil
}

// device is one GPU.
type device struct {
	options Options
	info    backend.Device
	target  atomic.Pointer[codegen.Target]
	account *backend.Account
	// startErr says why the GPU could not be opened. The fields below are then not usable.
	startErr error
	// lifetime ends the work that goes on in the background.
	lifetime context.Context
	end      context.CancelFunc

	context        *driver.Context
	pool           *driver.Pool
	spares         spares
	modules        *modules
	lanes          *lanes
	stagingBuffers *stagingBuffers
	blockCopier    blockCopier
	// spinning is the run, if any, that keeps a core busy with polling.
	spinning atomic.Pointer[execution]

	refusals sync.Map // the first error with each consequence

	blasOnce sync.Once
	blas     *driver.BLASHandle
}

func openDevice(system *driver.System, ordinal int, kernels *compiler, options Options) *device {
	p := system.Devices[ordinal]
	d := &device{options: options, info: backend.Device{ID: fmt.Sprint("cuda:", ordinal), UUID: p.UUID, Name: p.Name, GPU: true}}
	target := codegen.NewTarget(d.info.ID, p.Arch, p.Multiprocessors, func() bool { return d.openLibrary(system) })
	if options.planAs > 0 {
		target = target.WithArch(min(options.planAs, p.Arch))
	}
	d.target.Store(target.WithCompiler(system.NVRTC.Number))
	d.lifetime, d.end = context.WithCancel(context.Background())
	limit, err := d.start(system, ordinal, kernels)
	if err != nil {
		d.startErr = fault.Errorf(fault.DeviceFailed, "%s could not be started: %w", d.info.ID, err)
	}
	d.account = backend.NewAccount(d.info.ID, limit)
	return d
}

// start makes the context, and returns the memory limit.
func (d *device) start(system *driver.System, ordinal int, kernels *compiler) (limit int, err error) {
	if system.Devices[ordinal].Arch < driver.MinArch {
		return 0, errors.New("its compute capability is below 7.5")
	}
	d.context, err = system.Driver.Retain(ordinal)
	if err != nil {
		return 0, err
	}
	free, err := d.context.FreeMemory()
	if err == nil {
		d.pool, err = d.context.NewPool()
	}
	if err != nil {
		d.report(d.context.Release())
		return 0, err
	}
	d.modules, d.lanes, d.stagingBuffers = newModules(d, kernels), newLanes(d), newStagingBuffers(d)
	return d.memoryLimit(system.Devices[ordinal], free), nil
}

func (d *device) openLibrary(system *driver.System) bool {
	d.blasOnce.Do(func() {
		if d.options.WithoutLibrary || d.Fault() != nil {
			return
		}
		blas, err := system.BLAS()
		if err == nil {
			d.blas, err = blas.NewHandle(d.context)
		}
		if err != nil && blas != nil {
			d.noteRefusal("cuBLASLt did not start, so large products run on slower kernels", err)
		} else if err != nil {
			slog.Warn("cuBLASLt is not usable, so large products run on slower kernels", "device", d.info.ID, "error", err)
		}
	})
	return d.blas != nil
}

func (d *device) Device() backend.Device   { return d.info }
func (d *device) Target() backend.Target   { return d.target.Load() }
func (d *device) Memory() *backend.Account { return d.account }

func (d *device) Fault() error {
	if d.startErr != nil {
		return d.startErr
	}
	if err := d.context.Fault(); err != nil {
		return fault.Errorf(fault.DeviceFailed, "%s has failed, and only a restart of the server recovers it: %w", d.info.ID, err)
	}
	return nil
}

// classify gives a code to an error of the driver.
func (d *device) classify(err error) error {
	if _, ofDriver := errors.AsType[*driver.Error](err); !ofDriver || fault.CodeOf(err) != "" {
		return err
	}
	if fault := d.Fault(); fault != nil {
		return fault
	}
	if driver.IsOutOfMemory(err) {
		return fault.Errorf(fault.OutOfMemory, "%s is out of memory, which another process may hold (%w); "+
			"delete a tensor or choose another device", d.info.ID, err)
	}
	return fmt.Errorf("on %s: %w", d.info.ID, err)
}

// report logs the failure of a call that releases something, which has no caller to tell.
func (d *device) report(err error) {
	if err != nil && d.context.Fault() == nil {
		slog.Error("a CUDA call failed", "device", d.info.ID, "error", err)
	}
}

// Close waits for the runs in flight, and frees what the device holds. Buffers and executables are released before it.
func (d *device) Close() error {
	d.end()
	if d.startErr != nil || d.context.Fault() != nil {
		return nil //nolint:nilerr // a failed context frees nothing, and a stuck one would never answer
	}
	d.lanes.close()
	d.stagingBuffers.close()
	if m := d.blockCopier.module; m != nil {
		d.modules.release(m)
	}
	d.dropSpares()
	var err error
	d.blasOnce.Do(func() {})
	if d.blas != nil {
		err = d.blas.Close()
	}
	return errors.Join(err, d.pool.Close(), d.context.Release())
}

// Precompile builds a program's kernels into the cache, for a GPU that need not be there.
func Precompile(ctx context.Context, program *backend.Program, arch int, options Options) error {
	nvrtc, err := driver.OpenNVRTC(options.LibraryFolders, 0)
	if err != nil {
		return fault.Errorf(fault.MissingLibrary, "NVRTC is not usable (%w); install libnvrtc, or name its folder in %s", err, driver.PathVariable)
	}
	kernels := newCompiler(nvrtc, options)
	return eachKernel(program, func(_ string, kernel *codegen.Code) error {
		_, err := kernels.image(ctx, kernel, arch)
		return err
	})
}

// typicalMultiprocessors holds the count of each architecture's usual card for servers.
var typicalMultiprocessors = map[int]int{75: 40, 80: 108, 86: 72, 87: 16, 89: 142, 90: 132, 100: 148, 103: 148, 110: 20, 120: 188, 121: 48}

// typicalTargets stay the same, as a device's does, so that their plans share kernels.
var typicalTargets = sync.OnceValue(func() map[int]*codegen.Target {
	targets := map[int]*codegen.Target{}
	for arch, multiprocessors := range typicalMultiprocessors {
		targets[arch] = codegen.NewTarget("cuda:0", arch, multiprocessors, func() bool { return true })
	}
	return targets
})

// TargetFor returns the target of a typical GPU of a compute capability, such as 90, with cuBLASLt.
func TargetFor(arch int) (backend.Target, error) {
	target, ok := typicalTargets()[arch]
	if !ok {
		return nil, fmt.Errorf("unknown GPU architecture %d; use 75, 80, 86, 87, 89, 90, 100, 103, 110, 120 or 121", arch)
	}
	return target, nil
}

// CompilableTargetFor is TargetFor without the kernels that the installed NVRTC is too old for.
func CompilableTargetFor(arch int) (backend.Target, error) {
	target, err := TargetFor(arch)
	if err != nil {
		return nil, err
	}
	if nvrtc, err := driver.OpenNVRTC(nil, 0); err == nil { // else Precompile says so
		target = target.(*codegen.Target).WithCompiler(nvrtc.Number)
	}
	return target, nil
}

// FindNVML returns the path of NVML, which it seeks wherever libcuda may be, or "".
func FindNVML() string { return driver.FindLibrary("libnvidia-ml.so.1") }
