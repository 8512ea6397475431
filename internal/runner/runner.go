// Package runner computes weights on a device, and runs programs that stand
// alone, with weights of their own. Requests run the cached plans of package residency.
package runner

import (
	"context"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Runner prepares programs for one device. It is safe for concurrent use.
type Runner struct {
	Backend backend.Backend
	host    *Runner
}

// New returns a device's runner. Host callbacks run on host; if that is nil, on the device itself.
func New(device backend.Backend, host *Runner) *Runner {
	r := &Runner{Backend: device, host: host}
	if host == nil {
		r.host = r
	}
	return r
}

// Prepared is a program with its kernels and weights on the device.
type Prepared struct {
	Program *backend.Program

	runner     *Runner
	executable backend.Executable
	weights    []*backend.Buffer
	callbacks  map[int]*Prepared // by step
}

// Prepare loads a program that was compiled for the runner's device. The caller releases it.
func (r *Runner) Prepare(ctx context.Context, program *backend.Program) (*Prepared, error) {
	p := &Prepared{Program: program, runner: r, callbacks: map[int]*Prepared{}}
	if err := p.load(ctx); err != nil {
		p.Release()
		return nil, err
	}
	return p, nil
}

func (p *Prepared) load(ctx context.Context) (err error) {
	r := p.runner
	p.executable, err = r.Backend.Load(ctx, p.Program)
	if err != nil {
		return err
	}
	if err := p.loadWeights(ctx); err != nil {
		return err
	}
	for step, task := range p.Program.Tasks {
		if task == nil || task.Graph == nil {
			continue
		}
		callback, err := r.host.build(ctx, task.Graph, OnHost(task.Graph))
		if err != nil {
			return err
		}
		p.callbacks[step] = callback
	}
	return nil
}

func (r *Runner) build(ctx context.Context, g *ir.Graph, options compile.Options) (*Prepared, error) {
	program, err := compile.Compile(ctx, g, r.Backend.Target(), options)
	if err != nil {
		return nil, err
	}
	return r.Prepare(ctx, program)
}

// OnHost places all of a graph's inputs and outputs in host memory.
func OnHost(g *ir.Graph) compile.Options {
	var options compile.Options
	for _, v := range g.Values {
		for v.Op == ir.Input && len(options.HostInputs) <= v.Attr.(int) {
			options.HostInputs = append(options.HostInputs, true)
		}
	}
	for range g.Outputs {
		options.HostOutputs = append(options.HostOutputs, true)
	}
	return options
}

// Release frees the kernels and weights.
func (p *Prepared) Release() {
	if p.executable != nil {
		p.executable.Close()
	}
	for _, callback := range p.callbacks {
		callback.Release()
	}
	for _, w := range p.weights {
		w.Release()
	}
}

// Run executes the program. It sets the run's Weights and Call.
func (p *Prepared) Run(ctx context.Context, run *backend.Run) error {
	run.Weights = p.weights
	if len(p.callbacks) > 0 {
		run.Call = p.call
	}
	return p.executable.Run(ctx, run)
}

func (p *Prepared) call(ctx context.Context, step int, reads, writes [][]byte) error {
	return p.callbacks[step].Run(ctx, &backend.Run{Inputs: HostArgs(reads), Outputs: HostArgs(writes)})
}

// HostArgs returns arguments in host memory.
func HostArgs(data [][]byte) []backend.Arg {
	args := make([]backend.Arg, len(data))
	for i, bytes := range data {
		args[i].Host = bytes
	}
	return args
}

// Eval compiles g and runs it once, from host tensors to host tensors. It sets the options' placement.
func (r *Runner) Eval(ctx context.Context, g *ir.Graph, inputs []*tensor.Tensor, options compile.Options) ([]*tensor.Tensor, error) {
	placement := OnHost(g)
	options.HostInputs, options.HostOutputs = placement.HostInputs, placement.HostOutputs
	p, err := r.build(ctx, g, options)
	if err != nil {
		return nil, err
	}
	defer p.Release()
	var run backend.Run
	for _, in := range inputs {
		run.Inputs = append(run.Inputs, backend.Arg{Host: in.Data})
	}
	outputs := make([]*tensor.Tensor, len(g.Outputs))
	for i, out := range g.Outputs {
		outputs[i] = tensor.New(out.DType, out.Shape)
		run.Outputs = append(run.Outputs, backend.Arg{Host: outputs[i].Data})
	}
	if err := p.Run(ctx, &run); err != nil {
		return nil, err
	}
	return outputs, nil
}
