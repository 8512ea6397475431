package sched

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/tensor"
)

// streamProofs is rowProofs for rows on any axis. It also finds the axes of the outputs.
type streamProofs struct {
	config *Config

	mu         sync.RWMutex
	outputAxes map[rowCount][]int
	refused    map[string]bool // by signature
	reason     string
}

func (p *streamProofs) isRefused(signature string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.refused[signature]
}

// outcome reports whether any proof has held, and why the last that failed did.
func (p *streamProofs) outcome() (proved bool, reason string) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return len(p.outputAxes) > 0, p.reason
}

// prove shows that at each of the sizes, requests like j give each row the answer that it gets alone.
func (p *streamProofs) prove(ctx context.Context, j *job, sizes []int) (outputAxes []int, err error) {
	for _, rows := range sizes {
		if rows == 1 {
			continue
		}
		found, err := p.proveFor(ctx, j, rows)
		if err == nil && outputAxes != nil && !slices.Equal(found, outputAxes) {
			err = errors.New("the axis of an output's rows changes with their number")
		}
		if err != nil {
			if code := fault.CodeOf(err); ctx.Err() == nil && (code == "" || code == fault.Invalid) {
				p.refuse(ctx, j, err)
			}
			return nil, errUnproved
		}
		outputAxes = found
	}
	return outputAxes, nil
}

// refuse has requests like j run one by one. If j is itself at fault, that says nothing of the model.
func (p *streamProofs) refuse(ctx context.Context, j *job, why error) {
	_, err := p.config.Engine.Trace(ctx, j.stream.Unheld())
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.refused, j.signature, true)
	if err == nil || errors.Is(err, ir.ErrNeedsData) {
		p.reason = fmt.Sprintf("%.500s", why)
	}
}

func (p *streamProofs) proveFor(ctx context.Context, j *job, rows int) ([]int, error) {
	key := rowCount{signature: j.signature, rows: rows}
	p.mu.RLock()
	outputAxes, known := p.outputAxes[key]
	p.mu.RUnlock()
	if known {
		return outputAxes, nil
	}
	many, err := p.trace(ctx, j.stream, rows)
	if err != nil {
		return nil, err
	}
	one, err := p.trace(ctx, j.stream, 1)
	if err != nil {
		return nil, err
	}
	for i, out := range many.Outputs {
		axis := 0
		for axis < min(out.Rank(), one.Outputs[i].Rank()) && out.Shape[axis] == one.Outputs[i].Shape[axis] {
			axis++
		}
		outputAxes = append(outputAxes, axis)
	}
	inputAxes := map[int]int{}
	for i, axis := range j.stream.axes {
		if axis != whole {
			inputAxes[i] = axis
		}
	}
	if err := axes.CompareRows(many, one, rows, inputAxes, outputAxes); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.outputAxes, key, outputAxes)
	return outputAxes, nil
}

func (p *streamProofs) trace(ctx context.Context, sj *streamJob, rows int) (*ir.Graph, error) {
	inference := sj.Unheld()
	for i, in := range inference.Inputs {
		inference.Inputs[i].Tensor = &tensor.Tensor{DType: in.Tensor.DType, Shape: withSize(in.Tensor.Shape, sj.axes[i], rows)}
	}
	traced, err := p.config.Engine.Trace(ctx, inference)
	if err != nil {
		return nil, err
	}
	return traced.Graph, nil
}
