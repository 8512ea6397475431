package gpu

import (
	"context"
	"sync"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
)

// modules holds a GPU's loaded kernels, each for as long as an executable uses it.
type modules struct {
	device   *device
	compiler *compiler

	mu     sync.Mutex
	loaded map[string]*module // by the generated source
	// bytes is the size of their images.
	bytes int
}

type module struct {
	source string
	users  int // under the lock of modules

	loading  sync.Mutex
	bytes    int
	handle   driver.Module
	function driver.Function
}

func newModules(d *device, c *compiler) *modules {
	return &modules{device: d, compiler: c, loaded: map[string]*module{}}
}

// acquire returns a kernel's module. Callers that want the same one wait for a single compilation.
func (ms *modules) acquire(ctx context.Context, name string, kernel *codegen.Code) (*module, error) {
	ms.mu.Lock()
	m := ms.loaded[kernel.Generated]
	if m == nil {
		m = &module{source: kernel.Generated}
		ms.loaded[m.source] = m
	}
	m.users++
	ms.mu.Unlock()

	m.loading.Lock()
	err := ms.load(ctx, m, name, kernel)
	m.loading.Unlock()
	if err != nil {
		ms.release(m)
		return nil, ms.device.refusedKernel(kernel, err)
	}
	return m, nil
}

func (ms *modules) load(ctx context.Context, m *module, name string, kernel *codegen.Code) error {
	c := ms.device.context
	if m.handle == 0 {
		image, err := ms.compiler.image(ctx, kernel, c.Arch)
		if err != nil {
			return err
		}
		m.handle, err = c.LoadModule(image)
		if err != nil {
			return err
		}
		m.bytes = len(image)
		ms.count(m.bytes)
	}
	if m.function != 0 {
		return nil
	}
	function, err := c.Function(m.handle, name, kernel.MaxSharedBytes, kernel.PrefersShared)
	if err == nil {
		m.function = function
	}
	return err
}

func (ms *modules) release(m *module) {
	ms.mu.Lock()
	m.users--
	unused := m.users == 0
	if unused {
		delete(ms.loaded, m.source)
	}
	ms.mu.Unlock()
	if unused && m.handle != 0 {
		ms.device.report(ms.device.context.UnloadModule(m.handle))
		ms.count(-m.bytes)
	}
}

// uncountedKernels is the code that a GPU holds besides its limit, so that even a tiny limit leaves room for some.
const uncountedKernels = 16 << 20

// count adds bytes of code, or takes them away. They count as kept, since only the end of their plans frees them.
func (ms *modules) count(bytes int) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	more := max(ms.bytes+bytes, uncountedKernels) - max(ms.bytes, uncountedKernels)
	ms.bytes += bytes
	ms.device.account.Keep(more)
	if more >= 0 {
		ms.device.account.Charge(more)
	} else {
		ms.device.account.Release(-more)
	}
}
