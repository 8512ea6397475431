package engine_test

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// fakeGPU is the CPU backend behind a GPU's manners: memory that the host cannot
// see, and plans with transfers. Tests set its fields before the engine starts.
type fakeGPU struct {
	backend.Backend
	id      string
	account *backend.Account
	inner   sync.Map // *backend.Buffer to the CPU's

	// lacks is a dtype for which it has no kernels.
	lacks     tensor.DType
	beforeRun atomic.Pointer[func(context.Context) error]
	fault     atomic.Pointer[error]

	loads, runs, copied atomic.Int64
}

func newCPU(t testing.TB, limit int) *cpu.Backend {
	t.Helper()
	host, err := cpu.New(cpu.Options{MemoryLimit: limit})
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func newFakeGPU(t testing.TB, number, limit int) *fakeGPU {
	id := fmt.Sprintf("cuda:%d", number)
	return &fakeGPU{Backend: newCPU(t, 0), id: id, account: backend.NewAccount(id, limit)}
}

func (g *fakeGPU) onRun(f func(context.Context) error) { g.beforeRun.Store(&f) }

func (g *fakeGPU) Device() backend.Device   { return backend.Device{ID: g.id, Name: "fake", GPU: true} }
func (g *fakeGPU) Memory() *backend.Account { return g.account }
func (g *fakeGPU) Target() backend.Target   { return fakeTarget{g.Backend.Target(), g} }

func (g *fakeGPU) Fault() error {
	if err := g.fault.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *fakeGPU) Alloc(size int) (*backend.Buffer, error) {
	return backend.NewBuffer(g.account, size, func(outer *backend.Buffer) (func(), error) {
		inner, err := g.Backend.Alloc(size)
		if err != nil {
			return nil, err
		}
		for i := range inner.Host { // fresh memory on a GPU is not zero
			inner.Host[i] = 0xa5
		}
		g.inner.Store(outer, inner)
		return func() {
			g.inner.Delete(outer)
			inner.Release()
		}, nil
	})
}

func (g *fakeGPU) own(outer *backend.Buffer) *backend.Buffer {
	inner, ok := g.inner.Load(outer)
	if !ok {
		panic(g.id + " got a buffer that is freed, or another device's")
	}
	return inner.(*backend.Buffer)
}

func (g *fakeGPU) Upload(ctx context.Context, dst *backend.Buffer, offset, size int, r io.Reader) error {
	return g.Backend.Upload(ctx, g.own(dst), offset, size, r)
}

func (g *fakeGPU) Download(ctx context.Context, w io.Writer, src *backend.Buffer, offset, size int) error {
	return g.Backend.Download(ctx, w, g.own(src), offset, size)
}

func (g *fakeGPU) Copy(ctx context.Context, dst *backend.Buffer, dstOffset int, src *backend.Buffer, srcOffset, size int) error {
	g.copied.Add(int64(size))
	return g.Backend.Copy(ctx, g.own(dst), dstOffset, g.own(src), srcOffset, size)
}

func (g *fakeGPU) Load(ctx context.Context, p *backend.Program) (backend.Executable, error) {
	g.loads.Add(1)
	inner, err := g.Backend.Load(ctx, p)
	if err != nil {
		return nil, err
	}
	return &fakeExecutable{inner, g, p.ArenaBytes}, nil
}

type fakeTarget struct {
	backend.Target
	gpu *fakeGPU
}

func (t fakeTarget) Traits() backend.Traits {
	traits := t.Target.Traits()
	traits.Device, traits.SharesHostMemory = t.gpu.id, false
	return traits
}

func (t fakeTarget) Lower(k *backend.Kernel) ([]backend.Launch, int, error) {
	for _, slot := range k.Buffers {
		if slot.DType == t.gpu.lacks {
			return nil, 0, fault.Errorf(fault.UnsupportedDType, "the GPU has no kernel for %v", slot.DType)
		}
	}
	return t.Target.Lower(k)
}

type fakeExecutable struct {
	backend.Executable
	gpu   *fakeGPU
	arena int
}

func (x *fakeExecutable) Run(ctx context.Context, run *backend.Run) error {
	g := x.gpu
	if err := g.account.Reserve(x.arena); err != nil {
		return err
	}
	defer g.account.Release(x.arena)
	g.runs.Add(1)
	if before := g.beforeRun.Load(); before != nil {
		if err := (*before)(ctx); err != nil {
			return err
		}
	}
	own := func(args []backend.Arg) (inner []backend.Arg) {
		for _, arg := range args {
			if arg.Buffer != nil {
				arg.Buffer = g.own(arg.Buffer)
			}
			inner = append(inner, arg)
		}
		return inner
	}
	inner := backend.Run{Inputs: own(run.Inputs), Outputs: own(run.Outputs), Call: run.Call, Profile: run.Profile}
	for _, w := range run.Weights {
		inner.Weights = append(inner.Weights, g.own(w))
	}
	return x.Executable.Run(ctx, &inner)
}
