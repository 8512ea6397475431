package gpu

import (
	"context"
	"errors"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

// Check takes the whole way of a request: it compiles, uploads, launches and downloads.
func (d *device) Check(ctx context.Context) error {
	if err := d.Fault(); err != nil {
		return err
	}
	x := tensor.New(tensor.Int32, tensor.Shape{1000})
	for i := range x.Len() {
		x.SetInt(i, int64(i))
	}
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		in := b.Input(x.DType, x.Shape)
		return []*ir.Value{b.Add(b.Mul(in, in), b.Int(x.DType, 7))}
	})
	if err != nil {
		return err
	}
	got, err := runner.New(d, nil).Eval(ctx, g, []*tensor.Tensor{x}, compile.Options{})
	if err != nil {
		return err
	}
	for i := range x.Len() {
		if y, want := got[0].Int(i), int64(i*i+7); y != want {
			return fault.Errorf(fault.DeviceFailed, "%s computed %d in place of %d in a test kernel", d.info.ID, y, want)
		}
	}
	return nil
}

// Exercise goes beyond Check, to what only larger work uses: tensor cores, cuBLASLt and CUDA graphs. It runs float16
// products twice. refused says what the device has had to go without, and err that it gave no right answer.
func Exercise(ctx context.Context, gpu backend.Backend) (refused, err error) {
	const size, mostPlans = 256, 8
	d, x := gpu.(*device), tensor.New(tensor.Float16, tensor.Shape{size, size})
	for i := range x.Len() {
		x.SetFloat(i, float64((i+i/size/5)%3-1)) // all sums are exact
	}
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		in := b.Input(x.DType, x.Shape)
		return []*ir.Value{b.MatMul(in, in), b.MatMul(b.Slice(in, 0, 0, size/4, 1), b.Weight(ir.NewWeight(x)))}
	})
	for range mostPlans {
		if err == nil || errors.Is(err, backend.ErrReplan) {
			err = d.multiplyTwice(ctx, g, x)
		}
		if err == nil {
			break
		}
	}
	return d.refused(), err
}

// multiplyTwice checks a graph whose two outputs are the square of a matrix, or its first rows.
func (d *device) multiplyTwice(ctx context.Context, g *ir.Graph, x *tensor.Tensor) error {
	program, err := compile.Compile(ctx, g, d.Target(), runner.OnHost(g))
	if err != nil {
		return err
	}
	prepared, err := runner.New(d, nil).Prepare(ctx, program)
	if err != nil {
		return err
	}
	defer prepared.Release()
	size, values := x.Shape[0], tensor.As[float32](x.Cast(tensor.Float32).Data)
	want := make([]float32, len(values))
	for i, v := range values {
		for j, w := range values[i%size*size:][:size] {
			want[i/size*size+j] += v * w
		}
	}
	for range 2 { // the second run is a CUDA graph
		got := []*tensor.Tensor{tensor.New(x.DType, g.Outputs[0].Shape), tensor.New(x.DType, g.Outputs[1].Shape)}
		run := backend.Run{Inputs: []backend.Arg{{Host: x.Data}}, Outputs: []backend.Arg{{Host: got[0].Data}, {Host: got[1].Data}}}
		if err := prepared.Run(ctx, &run); err != nil {
			return err
		}
		for _, y := range got {
			if !slices.Equal(tensor.As[float32](y.Cast(tensor.Float32).Data), want[:y.Len()]) {
				return fault.Errorf(fault.DeviceFailed, "%s computed a wrong float16 product", d.info.ID)
			}
		}
	}
	return nil
}
