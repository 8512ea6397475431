package gpu

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"runtime"
	"sync"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"golang.org/x/sync/errgroup"
)

// compiler turns kernels into module images, for all GPUs of a process.
type compiler struct {
	nvrtc *driver.NVRTC
	cache *diskCache
	slots chan struct{} // they leave a core to the requests that are running

	// spareSlots bounds the share of slots that kernels take which no one waits for.
	spareSlots chan struct{}
	foreseen   sync.Map // the digests of the sources that have been asked for ahead
}

func newCompiler(nvrtc *driver.NVRTC, options Options) *compiler {
	return &compiler{
		nvrtc: nvrtc,
		cache: &diskCache{folder: options.CacheDir, limit: int64(cmp.Or(options.CacheLimit, 2<<30))},
		slots: make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1)),

		spareSlots: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1)),
	}
}

func (c *compiler) image(ctx context.Context, kernel *codegen.Kernel, arch int) ([]byte, error) {
	source := kernel.Source()
	key := sha256.Sum256(fmt.Append(nil, c.nvrtc.Version, arch, codegen.Options, source))
	if image := c.cache.get(key); image != nil {
		return image, nil
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	image, err := c.nvrtc.Compile(source, arch, codegen.Options...)
	if err != nil {
		return nil, err
	}
	c.cache.put(key, image)
	return image, nil
}

// foresee fills the disk cache, in the background, with a kernel and those that its work takes at other sizes.
func (c *compiler) foresee(ctx context.Context, kernel *codegen.Kernel, arch int) {
	if c.cache.folder == "" || !c.compileAhead(ctx, kernel, arch) || kernel.Siblings == nil {
		return
	}
	for _, launch := range kernel.Siblings() {
		c.compileAhead(ctx, launch.Impl.(*codegen.Kernel), arch)
	}
}

// compileAhead reports whether the kernel was new.
func (c *compiler) compileAhead(ctx context.Context, kernel *codegen.Kernel, arch int) bool {
	if _, known := c.foreseen.LoadOrStore(sha256.Sum256(fmt.Append(nil, arch, kernel.Generated)), true); known {
		return false
	}
	source := &codegen.Kernel{Generated: kernel.Generated} // Siblings would keep the model's weights alive
	go func() {
		c.spareSlots <- struct{}{}
		defer func() { <-c.spareSlots }()
		if ctx.Err() == nil {
			_, _ = c.image(ctx, source, arch) // a run that needs it will report the failure
		}
	}()
	return true
}

// eachKernel calls f, in parallel, once for each distinct kernel of a program.
func eachKernel(program *backend.Program, f func(name string, kernel *codegen.Kernel) error) error {
	var group errgroup.Group
	group.SetLimit(4 * runtime.GOMAXPROCS(0))
	seen := map[string]bool{}
	for _, task := range program.Tasks {
		if task == nil {
			continue
		}
		if kernel, ok := task.Launch.Impl.(*codegen.Kernel); ok && !seen[kernel.Generated] {
			seen[kernel.Generated] = true
			group.Go(func() error { return f(task.Launch.Name, kernel) })
		}
	}
	return group.Wait()
}
