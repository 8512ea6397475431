package gpu

import (
	"context"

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
