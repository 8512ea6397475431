package ir

import (
	"errors"
	"math"
	"testing"

	"github.com/tensord/tensord/tensor"
)

var nan, inf = math.NaN(), math.Inf(1)

func vec[T tensor.Element](values ...T) *tensor.Tensor {
	return tensor.Of(tensor.Shape{len(values)}, values...)
}

func shaped(t *tensor.Tensor, shape ...int) *tensor.Tensor {
	return &tensor.Tensor{DType: t.DType, Shape: shape, Data: t.Data}
}

func list(tensors ...*tensor.Tensor) []*tensor.Tensor { return tensors }

// expect allows floats a relative difference of 1e-12, and nothing else.
func expect(t *testing.T, got, want *tensor.Tensor) {
	t.Helper()
	if got.DType != want.DType || !got.Shape.Equal(want.Shape) {
		t.Fatalf("got %v%v, want %v%v", got.DType, got.Shape, want.DType, want.Shape)
	}
	for i := range want.Len() {
		g, w := got.Float(i), want.Float(i)
		near := math.IsNaN(g) && math.IsNaN(w) || !math.IsInf(w, 0) && math.Abs(g-w) <= 1e-12*math.Abs(w)
		if got.Bits(i) != want.Bits(i) && (!want.DType.IsFloat() || !near) {
			t.Errorf("element %d is %v, want %v", i, g, w)
		}
	}
}

type trace func(b *Builder, in []*Value) *Value

func interpret(inputs []*tensor.Tensor, f trace) (*tensor.Tensor, error) {
	outputs, err := Interpret(inputs, func(b *Builder, in []*Value) []*Value { return []*Value{f(b, in)} })
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

func applying(op Op) trace { return func(b *Builder, in []*Value) *Value { return b.Apply(op, in...) } }

func reducing(c Combine, axes ...int) trace {
	return func(b *Builder, in []*Value) *Value { return b.Reduce(c, in[0], axes, false) }
}

func TestEvalMatchesWorkedValues(t *testing.T) {
	matrix := shaped(vec[int32](1, 2, 3, 4, 5, 6), 2, 3)
	for _, c := range []struct {
		name  string
		trace trace
		in    []*tensor.Tensor
		want  *tensor.Tensor
	}{
		{"add wraps", applying(Add), list(vec[int8](127, -128), vec[int8](1, -1)), vec[int8](-128, 127)},
		{"add rounds to half", applying(Add), list(vec(2048.0, 2048).Cast(tensor.Float16), vec(1.0, 3).Cast(tensor.Float16)),
			vec(2048.0, 2052).Cast(tensor.Float16)},
		{"dequantize", func(b *Builder, _ []*Value) *Value {
			return b.Dequantize(b.Const(vec[int8](0x2f, -0x79, 0x01)), b.Const(vec(0.5, 2)), b.Const(vec[int8](1, -2)), tensor.Shape{5}, DequantizeAttr{Bits: 4, Block: []int{3}})
		}, nil, vec(-1, 0.5, 3, -12, 6)},
		{"int matmul", func(b *Builder, in []*Value) *Value { return b.IntMatMul(in[0], in[1], b.Int(tensor.Uint8, 5), in[2]) },
			list(vec[uint8](255, 0), shaped(vec[int8](127, -128, 1, 2), 2, 2), vec[int8](-128, 0)), vec[int32](63105, -32010)},
		{"neg unsigned", applying(Neg), list(vec[uint8](0, 1)), vec[uint8](0, 255)},
		{"abs wraps", applying(Abs), list(vec[int8](-128, -3, 3)), vec[int8](-128, 3, 3)},
		{"sign", applying(Sign), list(vec(-2, 0, inf, nan)), vec(-1, 0, 1, nan)},
		{"not bool", applying(Not), list(vec(true, false)), vec(false, true)},
		{"not integer", applying(Not), list(vec[uint8](0, 5)), vec[uint8](255, 250)},
		{"round", applying(Round), list(vec(0.5, 1.5, 2.5, -2.5)), vec(0.0, 2, 2, -2)},
		{"sigmoid", applying(Sigmoid), list(vec(0, math.Log(3), -inf, inf)), vec(0.5, 0.75, 0, 1)},
		{"gelu", applying(Gelu), list(vec(1.0, -1)), vec(0.8413447460685429, -0.15865525393145707)},
		{"div", applying(Div), list(vec[int64](-7, 7, math.MinInt64), vec[int64](2, 0, -1)), vec[int64](-3, 0, math.MinInt64)},
		{"div unsigned", applying(Div), list(vec[uint64](math.MaxUint64), vec[uint64](2)), vec[uint64](math.MaxInt64)},
		{"rem", applying(Rem), list(vec[int32](-7, 7, 7), vec[int32](2, -2, 0)), vec[int32](-1, 1, 0)},
		{"mod", func(b *Builder, in []*Value) *Value { return b.Mod(in[0], in[1]) },
			list(vec(-7.0, 7, 6), vec(2.0, -2, -3)), vec(1.0, -1, 0)},
		{"pow", applying(Pow), list(vec[int8](2, 2, -1, -1, 1, 0, 3), vec[int8](7, -1, -3, -2, -5, 0, 4)), vec[int8](-128, 0, -1, 1, 1, 1, 81)},
		{"max", applying(Max), list(vec(1, nan, inf), vec(2, 1, nan)), vec(2, nan, nan)},
		{"shl", applying(Shl), list(vec[int8](1, 1, 1), vec[int8](7, 8, -1)), vec[int8](-128, 0, 0)},
		{"shr", applying(Shr), list(vec[int8](-8, -8, 8), vec[int8](1, 100, -1)), vec[int8](-4, -1, 0)},
		{"less", applying(Less), list(vec[int64](1<<53, 2), vec[int64](1<<53+1, 2)), vec(true, false)},
		{"less equal", applying(LessEqual), list(vec(1, nan), vec(1, nan)), vec(true, false)},
		{"where", applying(Where), list(vec(true, false), vec(1.0, 2), vec(3.0, 4)), vec(1.0, 4)},
		{"bitcast", func(b *Builder, in []*Value) *Value { return b.Bitcast(in[0], tensor.Uint32) },
			list(vec[float32](1)), vec[uint32](0x3f800000)},

		{"transpose and flip", func(b *Builder, in []*Value) *Value { return b.Flip(b.Transpose(in[0], 1, 0), 0) },
			list(matrix), shaped(vec[int32](3, 6, 2, 5, 1, 4), 3, 2)},
		{"windows", func(b *Builder, in []*Value) *Value { return b.Windows(in[0], 0, []int{2}, []int{2}, []int{3}) },
			list(shaped(matrix, 6)), shaped(vec[int32](1, 4, 3, 6), 2, 2)},
		{"pad", func(b *Builder, in []*Value) *Value {
			return b.Pad(in[0], []int{1, -1}, []int{0, 1}, b.Int(tensor.Int32, 9))
		},
			list(matrix), shaped(vec[int32](9, 9, 9, 2, 3, 9, 5, 6, 9), 3, 3)},
		{"concat", func(b *Builder, in []*Value) *Value { return b.Concat(1, in...) },
			list(matrix, shaped(vec[int32](7, 8), 2, 1)), shaped(vec[int32](1, 2, 3, 7, 4, 5, 6, 8), 2, 4)},
		{"gather", func(b *Builder, in []*Value) *Value { return b.Gather(in[0], in[1], 1) },
			list(matrix, vec[int8](-1, 0)), shaped(vec[int32](3, 1, 6, 4), 2, 2)},
		{"gather elements", func(b *Builder, in []*Value) *Value { return b.GatherElements(in[0], in[1], 0) },
			list(matrix, shaped(vec[int64](1, 0, 1), 1, 3)), shaped(vec[int32](4, 2, 6), 1, 3)},
		{"scatter keeps the last", func(b *Builder, in []*Value) *Value { return b.Scatter(in[0], in[1], in[2], 1, Replace) },
			list(matrix, vec[int64](1, 1), vec[int32](7, 8)), shaped(vec[int32](1, 8, 3, 4, 8, 6), 2, 3)},
		{"scatter sums", func(b *Builder, in []*Value) *Value { return b.Scatter(in[0], in[1], in[2], 0, Sum) },
			list(vec[float32](1, 2), vec[int64](1, 1), vec[float32](7, 8)), vec[float32](1, 17)},

		{"sum", reducing(Sum, 0), list(matrix), vec[int32](5, 7, 9)},
		{"sum in float64", reducing(Sum, 0), list(vec[float32](1<<24, 1, 1)), shaped(vec[float32](1<<24 + 2))},
		{"product", reducing(Product, 1), list(matrix), vec[int32](6, 120)},
		{"largest", reducing(Largest, 0), list(vec[int8](-5, -3)), shaped(vec[int8](-3))},
		{"smallest meets NaN", reducing(Smallest, 0), list(vec(1, nan, -inf)), shaped(vec(nan))},
		{"all", reducing(Smallest, 1), list(shaped(vec(true, true, true, false), 2, 2)), vec(true, false)},
		{"argmax", reducing(ArgMax, 1), list(shaped(vec(1, 3, 3, inf, nan, nan), 2, 3)), vec[int64](1, 1)},
		{"argmin", reducing(ArgMin, 0, 1), list(shaped(vec(2.0, 3, 1, 1), 2, 2)), shaped(vec[int64](2))},
		{"scan", func(b *Builder, in []*Value) *Value { return b.Scan(Product, in[0], 1) },
			list(matrix), shaped(vec[int32](1, 2, 6, 4, 20, 120), 2, 3)},
		{"argsort", func(b *Builder, in []*Value) *Value { return b.ArgSort(in[0], 0, 5, false) },
			list(vec(nan, 0, inf, math.Copysign(0, -1), nan)), vec[int64](1, 3, 2, 0, 4)},
		{"argsort descending", func(b *Builder, in []*Value) *Value { return b.ArgSort(in[0], 0, 4, true) },
			list(vec(1, nan, 2, 2, nan)), vec[int64](1, 4, 2, 3)},
		{"softmax", func(b *Builder, in []*Value) *Value { return b.Softmax(in[0], 1) },
			list(shaped(vec(1000, 1000, 0, math.Log(3), -inf, -inf), 3, 2)), shaped(vec(0.5, 0.5, 0.25, 0.75, nan, nan), 3, 2)},

		{"matmul", func(b *Builder, in []*Value) *Value { return b.MatMul(in[0], in[1]) },
			list(matrix, shaped(matrix, 3, 2)), shaped(vec[int32](22, 28, 49, 64), 2, 2)},
		{"batched matmul", func(b *Builder, in []*Value) *Value { return b.MatMul(in[0], in[1]) },
			list(shaped(matrix, 2, 1, 3), shaped(matrix, 2, 3, 1)), shaped(vec[int32](14, 77), 2, 1, 1)},
		{"conv", func(b *Builder, in []*Value) *Value {
			return b.Conv(in[0], in[1], ConvAttr{Strides: []int{2}, Dilations: []int{2}, Before: []int{1}, After: []int{0}, Groups: 2})
		}, list(shaped(vec(1.0, 2, 3, 4, 5, 6, 7, 8), 1, 2, 4), shaped(vec(1.0, 10, 2, -1), 2, 1, 2)), shaped(vec(20.0, 42, -6, 4), 1, 2, 2)},
		{"attention", func(b *Builder, in []*Value) *Value {
			return b.Attention(in[0], in[1], in[2], in[3], AttentionAttr{Scale: 0.5, ZeroMasked: true})
		}, list(shaped(vec(0, 0, 2*math.Log(3), 0), 1, 2, 2, 1), shaped(vec(0.0, 1), 1, 1, 2, 1), shaped(vec(4.0, 8), 1, 1, 2, 1),
			shaped(vec(0, 0, -inf, -inf), 2, 2)), shaped(vec(6.0, 7, 0, 0), 1, 2, 2, 1)},
		{"host call", func(b *Builder, in []*Value) *Value {
			inner := &Builder{}
			return b.HostCall(Extract(inner.Apply(Neg, inner.Input(tensor.Int8, tensor.Shape{2}))), in[0])
		}, list(vec[int8](1, -2)), vec[int8](-1, 2)},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := interpret(c.in, c.trace)
			if err != nil {
				t.Fatal(err)
			}
			expect(t, got, c.want)
		})
	}
}

func TestEvalRefusals(t *testing.T) {
	for _, index := range []*tensor.Tensor{vec[int64](3), vec[int64](-4), vec[uint64](math.MaxUint64)} {
		_, err := interpret(list(vec(1.0, 2, 3), index), func(b *Builder, in []*Value) *Value { return b.Gather(in[0], in[1], 0) })
		if !errors.Is(err, ErrIndex) {
			t.Errorf("index %v of 3 gave %v", index.Float(0), err)
		}
	}
	_, err := interpret(list(vec(1.0)), func(b *Builder, in []*Value) *Value {
		return b.Native(NativeAttr{Name: "special"}, tensor.Float64, nil, in[0])
	})
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a native value gave %v", err)
	}
	g := Extract((&Builder{}).Input(tensor.Float32, tensor.Shape{2}))
	for _, inputs := range [][]*tensor.Tensor{nil, {vec(1.0, 2)}, {vec[float32](1)}} {
		if _, err := Eval(g, inputs); !errors.Is(err, ErrInvalid) {
			t.Errorf("unfit inputs gave %v", err)
		}
	}
}
