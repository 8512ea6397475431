package sched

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

// rowProofs remembers what traces have shown of a version's rows.
type rowProofs struct {
	config *Config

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

// assumptions are what a proof rests on besides the request.
type assumptions struct {
	generation uint64
	// stored holds the dtypes and shapes of the stored tensors at those versions.
	stored   string
	versions map[string]int64
}

func (p *rowProofs) isRefused(signature string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	at, refused := p.refused[signature]
	return refused && at == p.config.Generation()
}

func remember[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) >= maxProofs {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}

func (p *rowProofs) lastReason() string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.reason
}

// prove shows that each row of requests like j gets the same answer at all the given sizes.
func (p *rowProofs) prove(ctx context.Context, j *job, sizes []int) (assumptions, error) {
	assumed := p.assume(ctx, j)
	slices.Sort(sizes)
	reference, err := p.traceRows(ctx, j, assumed, referenceRows)
	for _, rows := range slices.Compact(append([]int{1, 2}, sizes...)) {
		if err != nil {
			break
		}
		var other rowTrace
		if other, err = p.traceRows(ctx, j, assumed, rows); err == nil && !reference.matches(other, rows) {
			err = fmt.Errorf("a row is not computed in the same way among %d as among %d", rows, referenceRows)
		}
	}
	if err == nil {
		return assumed, nil
	}
	if code := fault.CodeOf(err); ctx.Err() == nil && !errors.Is(err, errUnproved) && (code == "" || code == fault.Invalid) {
		p.refuse(ctx, j, assumed.generation, err)
	}
	return assumed, errUnproved
}

func (t rowTrace) matches(other rowTrace, rows int) bool {
	if rows == 1 {
		return t.outline == other.outline && t.outputs == other.outputs
	}
	return t.function == other.function
}

// refuse has requests like j run one by one. If j is itself at fault, that says nothing of the model.
func (p *rowProofs) refuse(ctx context.Context, j *job, generation uint64, why error) {
	_, err := p.trace(ctx, j, j.Rows)
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.refused, j.signature, generation)
	if err != nil && !errors.Is(err, ir.ErrNeedsData) {
		return
	}
	if p.reason == "" {
		p.config.Log.Info("running requests one by one", "model", p.config.Model.Name, "version", p.config.Model.Version, "reason", why.Error())
	}
	p.reason = fmt.Sprintf("%.500s", why.Error())
}

func (p *rowProofs) trace(ctx context.Context, j *job, rows int) (*engine.Traced, error) {
	return p.config.Engine.Trace(ctx, &engine.Inference{
		Options: engine.Options{Session: j.storeSession()}, Model: p.config.Model, Inputs: withRows(j.Inputs, rows), Fetch: j.Fetch,
	})
}

func (p *rowProofs) traceRows(ctx context.Context, j *job, assumed assumptions, rows int) (rowTrace, error) {
	key := traceKey{j.signature, assumed.stored, assumed.generation, rows}
	p.mu.RLock()
	traced, known := p.traces[key]
	p.mu.RUnlock()
	if known {
		return traced, nil
	}
	whole, err := p.trace(ctx, j, rows)
	if now := p.assume(ctx, j); now.generation != assumed.generation || !maps.Equal(now.versions, assumed.versions) {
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
		traced.function, err = ir.RowFunction(g, rows, batched)
		if err != nil {
			return traced, err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.traces, key, traced)
	return traced, nil
}

func (p *rowProofs) assume(ctx context.Context, j *job) assumptions {
	assumed := assumptions{generation: p.config.Generation()}
	var names []string
	if p.config.Model.Trace == nil {
		names, _ = p.config.Engine.CheckModel(p.config.Model) // a trace or the run meets the same error
	}
	for _, in := range j.Inputs {
		if in.Tensor == nil {
			names = append(names, in.Operand.Name)
		}
	}
	if len(names) == 0 {
		return assumed
	}
	assumed.versions = map[string]int64{}
	var stored []byte
	for _, name := range names {
		info, _ := p.config.Engine.Info(ctx, j.storeSession(), name) // version 0 guards a name's absence
		assumed.versions[name], stored = info.Version, appendSizes(append(stored, byte(info.DType)), info.Shape)
	}
	assumed.stored = string(stored)
	return assumed
}
