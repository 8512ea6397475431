package models

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

const (
	// referenceRows is the size that all others are compared with. Models rarely have a 7 of their own.
	referenceRows = 7
	maxProofs     = 4096
)

var errUnproved = errors.New("it is not proved that rows do not affect each other")

// proofs remembers what traces have shown of a version's rows.
type proofs struct {
	mu     sync.RWMutex
	traces map[traceKey]rowTrace
	// refused holds, by signature, the generation in which its proof failed.
	refused map[string]uint64
	// reason is that of the last refusal.
	reason string
}

type traceKey struct {
	signature, stored string
	generation        uint64
	rows              int
}

// rowTrace is what must be equal at each number of rows. A trace of one row has no function.
type rowTrace struct {
	function, outline ir.Key
	outputs           string
}

// footing is what a proof rests on besides the request.
type footing struct {
	generation uint64
	// stored holds the dtypes and shapes of the stored tensors at those versions.
	stored   string
	versions map[string]int64
}

func (p *proofs) isRefused(signature string, generation uint64) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	at, refused := p.refused[signature]
	return refused && at == generation
}

func remember[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) >= maxProofs {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}

// Batching returns the most rows that requests are joined to, or 0, and why some or all are not joined.
func (v *Version) Batching() (maxRows int, reason string) {
	if !v.hasRows {
		return 0, "the model's configuration or shapes give it no batch axis"
	}
	v.proofs.mu.RLock()
	defer v.proofs.mu.RUnlock()
	return v.queue.maxRows, v.proofs.reason
}

// membersGeneration changes when a model that this one's steps may name does.
func (v *Version) membersGeneration() uint64 {
	if slices.ContainsFunc(v.Model.Steps, func(s engine.Step) bool { return s.Model != "" }) {
		return v.repository.generation.Load()
	}
	return 0
}

// prove shows that each row of requests like j gets the same answer at all the given sizes.
func (v *Version) prove(ctx context.Context, j *job, sizes []int) (footing, error) {
	held := v.footing(ctx, j)
	slices.Sort(sizes)
	reference, err := v.traceRows(ctx, j, held, referenceRows)
	for _, rows := range slices.Compact(append([]int{1, 2}, sizes...)) {
		if err != nil {
			break
		}
		var other rowTrace
		if other, err = v.traceRows(ctx, j, held, rows); err == nil && !reference.matches(other, rows) {
			err = fmt.Errorf("a row is not computed in the same way among %d as among %d", rows, referenceRows)
		}
	}
	if err == nil {
		return held, nil
	}
	if code := fault.CodeOf(err); ctx.Err() == nil && !errors.Is(err, errUnproved) && (code == "" || code == fault.Invalid) {
		v.refuse(ctx, j, held.generation, err)
	}
	return held, errUnproved
}

func (t rowTrace) matches(other rowTrace, rows int) bool {
	if rows == 1 {
		return t.outline == other.outline && t.outputs == other.outputs
	}
	return t.function == other.function
}

// refuse has requests like j run one by one. If j is itself at fault, that says nothing of the model.
func (v *Version) refuse(ctx context.Context, j *job, generation uint64, why error) {
	_, err := v.trace(ctx, j, j.rows)
	p := &v.proofs
	p.mu.Lock()
	defer p.mu.Unlock()
	if remember(&p.refused, j.signature, generation); err != nil && !errors.Is(err, ir.ErrNeedsData) {
		return
	}
	if p.reason == "" {
		v.repository.Log.Info("running requests one by one", "model", v.Model.Name, "version", v.number, "reason", why.Error())
	}
	p.reason = fmt.Sprintf("%.500s", why.Error())
}

func (v *Version) trace(ctx context.Context, j *job, rows int) (*engine.Traced, error) {
	return v.engine().Trace(ctx, &engine.Inference{
		Options: engine.Options{Session: j.storeSession()}, Model: v.Model, Inputs: withRows(j.Inputs, rows), Fetch: j.Fetch,
	})
}

func (v *Version) traceRows(ctx context.Context, j *job, held footing, rows int) (rowTrace, error) {
	p, key := &v.proofs, traceKey{j.signature, held.stored, held.generation, rows}
	p.mu.RLock()
	traced, known := p.traces[key]
	p.mu.RUnlock()
	if known {
		return traced, nil
	}
	whole, err := v.trace(ctx, j, rows)
	if now := v.footing(ctx, j); now.generation != held.generation || !maps.Equal(now.versions, held.versions) {
		return traced, errUnproved // the trace may be of other tensors or models
	} else if err != nil {
		return traced, err
	}
	g := whole.Graph
	traced.outline = ir.Outline(g)
	for _, out := range g.Outputs {
		if out.Rank() == 0 || out.Shape[0] != rows {
			return traced, fmt.Errorf("%d rows give an output of shape %v", rows, out.Shape)
		}
		traced.outputs += string(appendSizes(nil, out.Shape[1:]))
	}
	if rows > 1 {
		batched := func(input int) bool { return input < len(j.Inputs) && j.Inputs[input].Tensor != nil }
		if traced.function, err = ir.RowFunction(g, rows, batched); err != nil {
			return traced, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.traces, key, traced)
	return traced, nil
}

func (v *Version) footing(ctx context.Context, j *job) footing {
	held := footing{generation: v.membersGeneration()}
	var names []string
	if v.Model.Trace == nil {
		names, _ = v.engine().CheckModel(v.Model) // a trace or the run meets the same error
	}
	for _, in := range j.Inputs {
		if in.Tensor == nil {
			names = append(names, in.Operand.Name)
		}
	}
	if len(names) == 0 {
		return held
	}
	held.versions = map[string]int64{}
	var stored []byte
	for _, name := range names {
		info, _ := v.engine().Info(ctx, j.storeSession(), name) // version 0 guards a name's absence
		held.versions[name], stored = info.Version, appendSizes(append(stored, byte(info.DType)), info.Shape)
	}
	held.stored = string(stored)
	return held
}
