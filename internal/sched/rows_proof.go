package sched

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
)

// maxRemembered bounds each cache of proofs and checks, since clients choose their keys.
const maxRemembered = 4096

var errUnproved = errors.New("it is not proved that requests do not affect each other")

// rowProofs remembers at which numbers of rows a model gives each row what it gives it alone.
type rowProofs struct {
	config *Config

	mu     sync.RWMutex
	proved map[rowCount]bool
	// refused holds, by signature, why its proof failed.
	refused map[string]refusal
	// reason is that of the last refusal that was the model's doing.
	reason string
}

type rowCount struct {
	signature, stored string
	generation        uint64
	rows              int
}

type refusal struct {
	generation uint64
	// ofModel says that the request itself can be traced.
	ofModel bool
}

// assumptions are what a proof rests on besides the request.
type assumptions struct {
	generation uint64
	// stored holds the dtypes and shapes of the stored tensors at those versions.
	stored   string
	versions map[string]int64
}

func remember[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) >= maxRemembered {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}

func (p *rowProofs) refusal(signature string) (r refusal, refused bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	r, refused = p.refused[signature]
	return r, refused && r.generation == p.config.Generation()
}

func (p *rowProofs) lastReason() string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.reason
}

// prove shows that at each of the sizes, requests like j give each row the answer that it gets alone.
func (p *rowProofs) prove(ctx context.Context, j *job, sizes []int) (assumptions, error) {
	assumed := p.assume(ctx, j)
	for _, rows := range sizes {
		key := rowCount{j.signature, assumed.stored, assumed.generation, rows}
		p.mu.RLock()
		known := rows == 1 || p.proved[key]
		p.mu.RUnlock()
		if known {
			continue
		}
		err := p.compare(ctx, j, rows)
		now := p.assume(ctx, j)
		if now.generation != assumed.generation || !maps.Equal(now.versions, assumed.versions) {
			return assumed, errUnproved // the traces may be of other tensors or models
		}
		if err != nil {
			if code := fault.CodeOf(err); ctx.Err() == nil && (code == "" || code == fault.Invalid) {
				p.refuse(ctx, j, assumed.generation, err)
			}
			return assumed, errUnproved
		}
		p.mu.Lock()
		remember(&p.proved, key, true)
		p.mu.Unlock()
	}
	return assumed, nil
}

func (p *rowProofs) compare(ctx context.Context, j *job, rows int) error {
	many, err := p.trace(ctx, j, rows)
	if err != nil {
		return err
	}
	one, err := p.trace(ctx, j, 1)
	if err != nil {
		return err
	}
	inputAxes := map[int]int{}
	for i, in := range j.Inputs {
		if in.Tensor != nil {
			inputAxes[i] = 0
		}
	}
	return axes.CompareRows(many, one, rows, inputAxes, make([]int, len(many.Outputs)))
}

// refuse has requests like j run one by one. If j is itself at fault, that says nothing of the model.
func (p *rowProofs) refuse(ctx context.Context, j *job, generation uint64, why error) {
	_, err := p.trace(ctx, j, j.Rows)
	ofModel := err == nil || errors.Is(err, ir.ErrNeedsData)
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.refused, j.signature, refusal{generation, ofModel})
	if !ofModel {
		return
	}
	if p.reason == "" {
		p.config.Log.Info("running requests one by one", "model", p.config.Model.Name, "version", p.config.Model.Version, "reason", why.Error())
	}
	p.reason = fmt.Sprintf("%.500s", why.Error())
}

func (p *rowProofs) trace(ctx context.Context, j *job, rows int) (*ir.Graph, error) {
	traced, err := p.config.Engine.Trace(ctx, &engine.Inference{
		Options: engine.Options{Session: j.storeSession()}, Model: p.config.Model, Inputs: withRows(j.Inputs, rows), Fetch: j.Fetch,
	})
	if err != nil {
		return nil, err
	}
	return traced.Graph, nil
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
