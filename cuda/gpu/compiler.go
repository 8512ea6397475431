package gpu

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
)

// compiler turns kernels into module images, for all GPUs of a process.
type compiler struct {
	nvrtc *driver.NVRTC
	cache *diskCache
	cores *semaphore.Weighted // one fewer than there are, for the requests that are running
	// rejected holds NVRTC's error by key, so that a run that falls back for it does not compile again.
	rejected sync.Map

	// backgroundCores bounds the compilations that no one waits for.
	backgroundCores *semaphore.Weighted
	requested       sync.Map // the digests of the sources that have been given to the background
}

func newCompiler(nvrtc *driver.NVRTC, options Options) *compiler {
	return &compiler{
		nvrtc: nvrtc,
		cache: &diskCache{folder: options.CacheDir, limit: int64(cmp.Or(options.CacheLimit, 2<<30))},
		cores: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)-1, 1))),

		backgroundCores: semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/2, 1))),
	}
}

func (c *compiler) image(ctx context.Context, kernel *codegen.Code, arch int) ([]byte, error) {
	source := kernel.Source()
	key := sha256.Sum256(fmt.Append(nil, c.nvrtc.Version, arch, codegen.Options, source))
	if image := c.cache.get(key); image != nil {
		return image, nil
	}
	if err, known := c.rejected.Load(key); known {
		return nil, err.(error)
	}
	if err := c.cores.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.cores.Release(1)
	image, err := c.nvrtc.Compile(source, arch, codegen.Options...)
	if driver.IsCompileError(err) {
		c.rejected.Store(key, err)
	}
	if err != nil {
		return nil, err
	}
	c.cache.put(key, image)
	return image, nil
}

// precompile fills the disk cache, in the background, with a kernel and its variants.
func (c *compiler) precompile(ctx context.Context, kernel *codegen.Code, arch int) {
	if c.cache.folder == "" || !c.compileInBackground(ctx, kernel, arch) || kernel.Variants == nil {
		return
	}
	for _, launch := range kernel.Variants() {
		c.compileInBackground(ctx, launch.Impl.(*codegen.Code), arch)
	}
}

// compileInBackground reports whether the kernel was new.
func (c *compiler) compileInBackground(ctx context.Context, kernel *codegen.Code, arch int) bool {
	if _, known := c.requested.LoadOrStore(sha256.Sum256(fmt.Append(nil, arch, kernel.Generated)), true); known {
		return false
	}
	source := &codegen.Code{Generated: kernel.Generated} // Variants would keep the model's weights alive
	go func() {
		if c.backgroundCores.Acquire(ctx, 1) == nil {
			defer c.backgroundCores.Release(1)
			_, _ = c.image(ctx, source, arch) // a run that needs it will report the failure
		}
	}()
	return true
}

// eachKernel calls f, in parallel, once for each distinct kernel of a program.
func eachKernel(program *backend.Program, f func(name string, kernel *codegen.Code) error) error {
	var group errgroup.Group
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	seen := map[string]bool{}
	for _, task := range program.Tasks {
		if task == nil {
			continue
		}
		if kernel, ok := task.Launch.Impl.(*codegen.Code); ok && !seen[kernel.Generated] {
			seen[kernel.Generated] = true
			group.Go(func() error { return f(task.Launch.Name, kernel) })
		}
	}
	return group.Wait()
}
