package engine

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Placed is an inference that has its device, its stored inputs and the turn at the names that it stores.
type Placed struct{ attempt *attempt }

// Substitute is a run that answers in place of an inference, and writes what that would store into buffers that it holds.
type Substitute struct {
	// Inference fetches the same outputs. Its options are ignored, and what it holds is dropped.
	Inference
	// Shapes are those of the fetched outputs. Their elements are the first of those that the run gives.
	Shapes []tensor.Shape
	// Stores has what each name holds after the run.
	Stores map[string]store.Content
}

// Device returns where the inference is to run.
func (p Placed) Device() backend.Backend { return p.attempt.device.Backend }

// Stored returns the input that was read under a name.
func (p Placed) Stored(name string) *store.Tensor {
	return p.attempt.stored[slices.Index(p.attempt.script.Reads, name)]
}

// MayAppend reports whether the buffer of a stored input may be written beyond its elements, for its own name's next version.
func (p Placed) MayAppend(t *store.Tensor) bool {
	return t.Backend == p.Device() && p.attempt.replaces(t) && !t.IsSealed()
}

// Alloc returns a buffer that lasts until the run ends, or for as long as it is stored.
func (p Placed) Alloc(size int) (*backend.Buffer, error) {
	if err := checkFits(p.attempt.device, p.attempt.held+size); err != nil {
		return nil, err
	}
	return p.attempt.alloc(size, false)
}

// CopyToPages copies a stored input into a buffer of the device.
func (p Placed) CopyToPages(ctx context.Context, t *store.Tensor, dst *backend.Buffer, l store.Layout) error {
	p.attempt.countMove(t)
	return t.CopyToPages(ctx, p.Device(), dst, l)
}

// PlanAhead does work in the background, once for each kind and model, if the engine precompiles.
func (e *Engine) PlanAhead(m *Model, kind string, work func(context.Context)) {
	if e.config.Precompile {
		e.precompiler.once(m.Root(), kind, work)
	}
}

// substitute runs s, and commits the job's stores.
func (a *attempt) substitute(ctx context.Context, s *Substitute, result *Result) (err error) {
	contents := make([]store.Content, len(a.script.Stores))
	for i, res := range a.script.Stores {
		contents[i] = s.Stores[res.Name]
		if err := a.checkDType(res.Name, contents[i].DType); err != nil {
			return err
		}
	}
	if err := a.runSubstitute(ctx, s, result); err != nil {
		for _, t := range a.stored {
			if a.launched && s.Stores[t.Name].Buffer == t.Buffer {
				t.Seal()
			}
		}
		return err
	}
	result.Stored, err = a.store(ctx, contents)
	return err
}

func (a *attempt) runSubstitute(ctx context.Context, s *Substitute, result *Result) error {
	b := bind.New(a.script.Limits)
	defer b.Release()
	if err := s.bind(b); err != nil {
		return err
	}
	owner, script, stored, stages, check := a.owner, a.script, a.stored, a.stages, a.options.Check
	defer func() {
		a.stages.stop()
		a.owner, a.script, a.stored, a.stages, a.options.Check = owner, script, stored, stages, check
	}()
	a.owner, a.script, a.stored = s.Model, &b.Script, b.HeldInputs
	a.stages = a.newWalker(stages.cache)
	a.options.Check = func(fetched []Output) error {
		for i, out := range fetched {
			out.Shape = s.Shapes[i]
		}
		if check == nil {
			return nil
		}
		return check(fetched)
	}
	if err := a.run(ctx, result); err != nil {
		return err
	}
	for _, out := range result.Outputs {
		out.Data = out.Data[:out.Shape.Bytes(out.DType)]
	}
	for _, t := range result.Held {
		t.Release()
	}
	result.Held = nil
	return nil
}
