package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Sizes are arguments of kernels, but an axis of 1 drops out of a kernel's source, and large
// work gets vector loads. So that no request waits for such kernels, a model that has
// run on a device is planned at those sizes in the background, and the device compiles ahead.

const (
	// maxKindsOfUse bounds how often one model is planned ahead, whatever its clients vary.
	maxKindsOfUse = 16
	// maxVariedSizes bounds the open sizes that are tried in every combination.
	maxVariedSizes = 3
	// maxKeptBytes is enough for an input whose values decide a shape or a branch.
	maxKeptBytes = 256
)

// precompiler runs the planning ahead of all models.
type precompiler struct {
	planning *semaphore.Weighted // one plan at a time leaves the other cores to requests

	mu     sync.Mutex
	models map[*Model]*precompiled
}

// precompiled is what was started for one model.
type precompiled struct {
	kinds   map[string]bool
	ctx     context.Context
	cancel  context.CancelFunc
	working sync.WaitGroup
}

// once calls work in the background, unless it has done so for this kind of use.
func (f *precompiler) once(m *Model, kind string, work func(context.Context)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	o := f.models[m]
	if o == nil {
		o = &precompiled{kinds: map[string]bool{}}
		o.ctx, o.cancel = context.WithCancel(context.Background())
		f.models[m] = o
	}
	if o.kinds[kind] || len(o.kinds) == maxKindsOfUse {
		return
	}
	o.kinds[kind] = true
	o.working.Go(func() { work(o.ctx) })
}

// stop returns once nothing is planned for the chosen models any more, so that their weights may go.
func (f *precompiler) stop(chosen func(*Model) bool) {
	var stopped []*precompiled
	f.mu.Lock()
	for m, o := range f.models {
		if chosen(m) {
			o.cancel()
			stopped = append(stopped, o)
			delete(f.models, m)
		}
	}
	f.mu.Unlock()
	for _, o := range stopped {
		o.working.Wait()
	}
}

// precompile follows an inference that had to compile.
func (e *Engine) precompile(r *Inference, executed string) {
	d := e.devices.byID(strings.TrimSuffix(executed, "+"+cpuID))
	compiler, ok := d.Backend.(backend.Precompiler)
	if !ok || slices.ContainsFunc(r.Inputs, func(in Input) bool { return in.Literal != nil }) { // a literal lies in the request's body
		return
	}
	variants := atOtherSizes(r)
	e.precompiler.once(r.Model, kindOfUse(r, d), func(ctx context.Context) {
		for _, variant := range variants {
			if program := e.planAhead(ctx, variant, d); program != nil {
				compiler.Precompile(program)
			}
		}
	})
}

// kindOfUse holds what decides an inference's kernels besides its sizes.
func kindOfUse(r *Inference, d *device) string {
	var inputs []string
	for _, in := range r.Inputs {
		inputs = append(inputs, in.Name)
	}
	return fmt.Sprintf("%s %s %q %q %q", d.id, r.Precision, inputs, r.Fetch, slices.Sorted(maps.Keys(r.Store)))
}

// planAhead returns nil for sizes that the model does not take. No one has asked for them, so that is no error.
func (e *Engine) planAhead(ctx context.Context, r *Inference, d *device) *backend.Program {
	if ctx.Err() != nil || e.precompiler.planning.Acquire(ctx, 1) != nil {
		return nil
	}
	defer e.precompiler.planning.Release(1)
	defer e.recoverAs(new(error), r.Model)
	planned := &Planned{}
	j := &job{options: r.Options, owner: r.Model, report: &planned.Report, dry: true}
	plan := func(ctx context.Context) error { return e.planFor(ctx, j, d.Target(), d.gpu, planned) }
	if e.do(ctx, j, r.bind, plan) != nil {
		return nil
	}
	return planned.Program
}

// openSize is a size that a model leaves to its inputs.
type openSize struct {
	// symbol tells it from the others. Axes without a name count as one size where their places and lengths agree.
	symbol     string
	axis, size int
}

// openSizes returns those of the tensor, if any, that an input brings.
func openSizes(m *Model, in Input) (open []openSize) {
	port := &m.Inputs[ir.PortIndex(m.Inputs, in.Name)]
	for axis, declared := range port.Shape {
		if declared >= 0 || in.Tensor == nil || port.AnyRank {
			continue
		}
		s := openSize{axis: axis, size: in.Tensor.Shape[axis]}
		s.symbol = strconv.Itoa(axis) + "=" + strconv.Itoa(s.size)
		if axis < len(port.Symbols) && port.Symbols[axis] != "" {
			s.symbol = port.Symbols[axis]
		}
		open = append(open, s)
	}
	return open
}

// several returns a modest size above 1. Only a batch may surely be as small as 2.
func (s openSize) several() int {
	if s.axis == 0 {
		return 2
	}
	return max(s.size, 2)
}

// large returns a round size, as a full batch of long rows has it.
func (s openSize) large() int {
	const fullBatch, longRow, round = 32, 512, 16
	least := longRow
	if s.axis == 0 {
		least = fullBatch
	}
	return (max(s.size, least) + round - 1) / round * round
}

// atOtherSizes returns an inference with its open sizes at 1 and above 1 in each combination, and with all of them large.
func atOtherSizes(r *Inference) (variants []*Inference) {
	var symbols []string
	large := map[string]int{}
	for _, in := range r.Inputs {
		for _, s := range openSizes(r.Model, in) {
			if large[s.symbol] == 0 {
				symbols, large[s.symbol] = append(symbols, s.symbol), s.large()
			}
		}
	}
	if len(symbols) == 0 {
		return nil
	}
	varied := symbols[:min(len(symbols), maxVariedSizes)]
	for ones := range 1 << len(varied) {
		variants = append(variants, resized(r, func(s openSize) int {
			if at := slices.Index(varied, s.symbol); at >= 0 && ones>>at&1 == 1 {
				return 1
			}
			return s.several()
		}))
	}
	return append(variants, resized(r, func(s openSize) int { return large[s.symbol] }))
}

// resized returns an inference to plan, which may outlive the request's tensors.
func resized(r *Inference, sizeOf func(openSize) int) *Inference {
	variant := &Inference{
		Options: Options{Placement: r.Placement, Precision: r.Precision, Session: r.Session},
		Model:   r.Model, Inputs: slices.Clone(r.Inputs), Fetch: slices.Clone(r.Fetch), Store: maps.Clone(r.Store), Resident: r.Resident,
	}
	for i, in := range r.Inputs {
		if in.Tensor == nil {
			continue
		}
		t := &tensor.Tensor{DType: in.Tensor.DType, Shape: slices.Clone(in.Tensor.Shape)}
		for _, s := range openSizes(r.Model, in) {
			t.Shape[s.axis] = sizeOf(s)
		}
		if slices.Equal(t.Shape, in.Tensor.Shape) && len(in.Tensor.Data) <= maxKeptBytes {
			t.Data = slices.Clone(in.Tensor.Data)
		}
		variant.Inputs[i].Tensor = t
	}
	return variant
}
