package runner

import (
	"bytes"
	"context"
	"sync"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// weightCache keeps each constant, and each expression of constants, on the
// device once, for as long as any prepared program reads it.
type weightCache struct {
	mu      sync.Mutex
	entries map[ir.Key]*weight
}

type weight struct {
	users int // under the cache's lock

	filling sync.Mutex
	buffer  *backend.Buffer
}

func (c *weightCache) acquire(key ir.Key) *weight {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.entries[key]
	if w == nil {
		w = &weight{}
		c.entries[key] = w
	}
	w.users++
	return w
}

func (c *weightCache) release(weights []backend.Weight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, released := range weights {
		w := c.entries[released.Key]
		w.users--
		if w.users > 0 {
			continue
		}
		delete(c.entries, released.Key)
		if w.buffer != nil {
			w.buffer.Release()
		}
	}
}

// acquireWeights returns a buffer for each weight, or an error and none.
func (r *Runner) acquireWeights(ctx context.Context, weights []backend.Weight) ([]*backend.Buffer, error) {
	// Weights of one shape are derived by one kernel, which stays loaded until all are done.
	var derivations []*Prepared
	defer func() {
		for _, p := range derivations {
			p.Release()
		}
	}()
	buffers := make([]*backend.Buffer, len(weights))
	for i, wanted := range weights {
		w := r.weights.acquire(wanted.Key)
		var err error
		w.filling.Lock()
		if w.buffer == nil {
			w.buffer, err = r.fill(ctx, wanted.Graph, &derivations)
		}
		buffers[i] = w.buffer
		w.filling.Unlock()
		if err != nil {
			r.weights.release(weights[:i+1])
			return nil, err
		}
	}
	return buffers, nil
}

func (r *Runner) fill(ctx context.Context, g *ir.Graph, derivations *[]*Prepared) (*backend.Buffer, error) {
	out := g.Outputs[0]
	buffer, err := r.Backend.Alloc(out.Bytes())
	if err != nil {
		return nil, err
	}
	if out.Op == ir.Const {
		err = r.Backend.Upload(ctx, buffer, 0, out.Bytes(), bytes.NewReader(out.Attr.(*ir.Constant).Tensor.Data))
	} else {
		err = r.derive(ctx, buffer, out, derivations)
	}
	if err != nil {
		buffer.Release()
		return nil, err
	}
	for _, v := range g.Values {
		if c, ok := v.Attr.(*ir.Constant); ok && c.Evict != nil {
			c.Evict()
		}
	}
	buffer.SetKept(true)
	return buffer, nil
}

// derive computes out on the device, with the constants behind it as inputs from the host.
func (r *Runner) derive(ctx context.Context, dst *backend.Buffer, out *ir.Value, derivations *[]*Prepared) error {
	g, constants := ir.ExtractUpTo(func(v *ir.Value) bool { return v.Op == ir.Const && v.Elements() > 1 }, out)
	options := onHost(g)
	options.HostOutputs = nil
	p, err := r.build(ctx, g, options)
	if err != nil {
		return err
	}
	*derivations = append(*derivations, p)
	run := backend.Run{Outputs: []backend.Arg{{Buffer: dst}}}
	for _, c := range constants {
		run.Inputs = append(run.Inputs, backend.Arg{Host: c.Attr.(*ir.Constant).Tensor.Data})
	}
	return p.Run(ctx, &run)
}
