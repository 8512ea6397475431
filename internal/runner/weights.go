package runner

import (
	"bytes"
	"context"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// Derivations holds the programs that compute weights from constants. Weights of one shape share
// one, and its kernels stay loaded until Release. The zero value is empty. It is not safe for concurrent use.
type Derivations struct{ programs map[ir.Key]*Prepared }

// Len returns the number of programs.
func (d *Derivations) Len() int { return len(d.programs) }

// Release frees the programs.
func (d *Derivations) Release() {
	for _, p := range d.programs {
		p.Release()
	}
	d.programs = nil
}

// Filler writes one weight to the device.
type Filler struct {
	device    backend.Backend
	constants []*ir.Constant
	// derive is nil if the weight is its only constant.
	derive *Prepared
}

// Filler builds what a weight needs, and takes no memory for the weight itself.
func (r *Runner) Filler(ctx context.Context, w backend.Weight, d *Derivations) (*Filler, error) {
	f, out := &Filler{device: r.Backend}, w.Graph.Outputs[0]
	if out.Op == ir.Const {
		f.constants = append(f.constants, out.Attr.(*ir.Constant))
		return f, nil
	}
	g, constants := ir.ExtractUpTo(func(v *ir.Value) bool { return v.Op == ir.Const && v.Elements() > 1 }, out)
	for _, c := range constants {
		f.constants = append(f.constants, c.Attr.(*ir.Constant))
	}
	key := g.Key()
	if d.programs[key] == nil {
		options := OnHost(g)
		options.HostOutputs = nil
		p, err := r.build(ctx, g, options)
		if err != nil {
			return nil, err
		}
		if d.programs == nil {
			d.programs = map[ir.Key]*Prepared{}
		}
		d.programs[key] = p
	}
	f.derive = d.programs[key]
	return f, nil
}

// WorkBytes returns the device memory that Fill takes besides the weight.
func (f *Filler) WorkBytes() int {
	if f.derive == nil {
		return 0
	}
	return f.derive.Program.ArenaBytes
}

// SourceBytes returns the size of the constants that Fill reads on the host.
func (f *Filler) SourceBytes() (size int) {
	for _, c := range f.constants {
		size += len(c.Tensor.Data)
	}
	return size
}

// Fill writes the weight to dst, and then lets the system have the memory behind its constants.
func (f *Filler) Fill(ctx context.Context, dst *backend.Buffer) error {
	defer func() {
		for _, c := range f.constants {
			if c.Evict != nil {
				c.Evict()
			}
		}
	}()
	if f.derive == nil {
		data := f.constants[0].Tensor.Data
		return f.device.Upload(ctx, dst, 0, len(data), bytes.NewReader(data))
	}
	run := backend.Run{Outputs: []backend.Arg{{Buffer: dst}}}
	for _, c := range f.constants {
		run.Inputs = append(run.Inputs, backend.Arg{Host: c.Tensor.Data})
	}
	return f.derive.Run(ctx, &run)
}

// loadWeights gives a prepared program weights of its own.
func (p *Prepared) loadWeights(ctx context.Context) error {
	var derivations Derivations
	defer derivations.Release()
	for _, w := range p.Program.Weights {
		filler, err := p.runner.Filler(ctx, w, &derivations)
		if err != nil {
			return err
		}
		buffer, err := p.runner.Backend.Alloc(w.Graph.Outputs[0].Bytes())
		if err != nil {
			return err
		}
		p.weights = append(p.weights, buffer)
		if err := filler.Fill(ctx, buffer); err != nil {
			return err
		}
	}
	return nil
}
