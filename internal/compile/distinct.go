package compile

import (
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// distinctKernel is one of a program's kernels. A model repeats its layers, and
// equal ones are lowered once, and kept in memory once.
type distinctKernel struct {
	backend.Kernel
	launches []backend.Launch // nil until it is lowered
	scratch  int
	key      kernelKey
}

type kernelKey struct {
	target backend.Target
	text   string
}

// loweredKernels holds, by kernelKey, a weak pointer to each kernel that some program has. Plans share them:
// behind a stride or a pool, images of many sizes have the same.
var loweredKernels sync.Map

func (k *distinctKernel) lower() (err error) {
	k.launches, k.scratch, err = k.key.target.Lower(&k.Kernel)
	if err != nil || k.launches == nil {
		return err
	}
	pointer := weak.Make(k)
	loweredKernels.Store(k.key, pointer)
	runtime.AddCleanup(k, func(key kernelKey) { loweredKernels.CompareAndDelete(key, pointer) }, k.key)
	return nil
}

// kernelTable holds a program's distinct kernels, and memory that each kernel is drafted in.
type kernelTable struct {
	byKey map[string]*distinctKernel
	draft backend.Kernel
	expr  backend.Expr
	key   []byte
}

// share returns the kernel that equals the draft with an anchor, which may be nil.
func (t *kernelTable) share(target backend.Target, anchor *ir.Value) *distinctKernel {
	t.key = t.draft.AppendKey(t.key[:0])
	if anchor != nil {
		t.key = anchor.AppendKey(t.key)
		for _, arg := range anchor.Args {
			t.key = append(t.key, byte(arg.DType))
		}
	}
	if twin := t.byKey[string(t.key)]; twin != nil {
		return twin
	}
	key := kernelKey{target, string(t.key)}
	var kernel *distinctKernel
	if known, ok := loweredKernels.Load(key); ok {
		kernel = known.(weak.Pointer[distinctKernel]).Value()
	}
	if kernel == nil {
		kernel = &distinctKernel{Kernel: t.cloneDraft(anchor), key: key}
	}
	if t.byKey == nil {
		t.byKey = map[string]*distinctKernel{}
	}
	t.byKey[key.text] = kernel
	return kernel
}

func (t *kernelTable) cloneDraft(anchor *ir.Value) backend.Kernel {
	kernel := t.draft
	kernel.Operands, kernel.Buffers = slices.Clone(kernel.Operands), slices.Clone(kernel.Buffers)
	if kernel.Expr != nil {
		kernel.Expr = kernel.Expr.Clone()
	}
	if anchor != nil { // the program is not to keep the whole graph
		alone, _ := ir.ExtractUpTo(func(*ir.Value) bool { return true }, anchor)
		kernel.Anchor = alone.Outputs[0]
	}
	return kernel
}
