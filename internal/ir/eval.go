package ir

import (
	"errors"
	"fmt"

	"github.com/tensord/tensord/tensor"
)

// EvalValue is the reference evaluator for one primitive. It computes in
// float64, int64 or uint64, and rounds or wraps to v's dtype at the end. The
// result may share its memory with an argument or a constant.
func EvalValue(v *Value, args []*tensor.Tensor) (*tensor.Tensor, error) {
	switch v.Op {
	case Input, Place, Moments, RowStat, Native:
		return nil, fmt.Errorf("%w: the reference evaluator cannot compute %v", errors.ErrUnsupported, v)
	case Const:
		return v.Attr.(*Constant).Tensor, nil
	case HostCall:
		outputs, err := Eval(v.Attr.(*Graph), args)
		if err != nil {
			return nil, err
		}
		return outputs[0], nil
	case Loop:
		return evalLoop(v, args)
	case CheckIndex:
		return evalCheckIndex(args[0], v.Attr.(int))
	}
	if v.Elements() == 0 {
		return tensor.New(v.DType, v.Shape), nil
	}
	return evalTotal(v, args), nil
}

// evalTotal computes the primitives that cannot fail.
func evalTotal(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	switch v.Op {
	case Iota:
		return evalIota(v.Shape)
	case Where:
		return evalWhere(args[0], args[1], args[2])
	case Cast:
		return args[0].Cast(v.DType)
	case Bitcast, Copy:
		return &tensor.Tensor{DType: v.DType, Shape: v.Shape, Data: args[0].Data}
	case View:
		return evalView(args[0], v.Shape, v.Attr.(Layout))
	case Pad:
		return evalPad(args[0], args[1], v.Shape, v.Attr.(PadAttr).Before)
	case Concat:
		return evalConcat(v, args)
	case Gather:
		return evalGather(v, args[0], args[1])
	case Norm:
		return evalNorm(args[0], args[1], v.Attr.(NormAttr))
	case Rotary:
		return evalRotary(args, v.Attr.(RotaryAttr))
	case Softmax:
		return evalSoftmax(args[0])
	case Part:
		return &tensor.Tensor{DType: v.DType, Shape: v.Shape, Data: args[0].Data[v.Attr.(int):][:v.Bytes()]}
	case Forest:
		return evalForest(v, args)
	case Recurrent:
		return evalRecurrent(v, args)
	case IntMatMul, IntConv:
		return evalIntProduct(v, args)
	case Dequantize:
		return evalDequantize(v, args)
	case Conv:
		return evalConv(v, args[0], args[1])
	case CacheWrite:
		return evalCacheWrite(args)
	case PagedAttention:
		return evalPagedAttention(v, args)
	case Sample:
		return evalSample(v, args[0], args[1])
	case Attention:
		return evalAttention(v, args)
	}
	switch dtype := v.Args[0].DType; {
	case dtype.IsFloat():
		return evalArithmetic(v, args, floatUnary, floatBinary)
	case dtype.IsSigned():
		return evalArithmetic(v, args, integerUnary[int64], integerBinary[int64])
	case dtype == tensor.Bool && v.Op == Not:
		return mapUnary(v, args[0], func(x uint64) uint64 { return x ^ 1 })
	default:
		return evalArithmetic(v, args, integerUnary[uint64], integerBinary[uint64])
	}
}

// wide is the types that the evaluator computes in. Each dtype fits one of them.
type wide interface{ float64 | int64 | uint64 }

// widened returns t's elements, which the caller must not change.
func widened[T wide](t *tensor.Tensor) []T { return tensor.As[T](t.Cast(tensor.DTypeOf[T]()).Data) }

func narrowed[T wide](dtype tensor.DType, shape tensor.Shape, values []T) *tensor.Tensor {
	return tensor.Of(shape, values...).Cast(dtype)
}

// evalArithmetic computes the primitives that take several kinds of number.
func evalArithmetic[T wide](v *Value, args []*tensor.Tensor, unary func(Op) func(T) T, binary func(Op) func(T, T) T) *tensor.Tensor {
	switch {
	case v.Op.IsUnary():
		return mapUnary(v, args[0], unary(v.Op))
	case v.Op.IsBinary():
		return mapBinary(v, args[0], args[1], binary(v.Op))
	case v.Op == Scatter:
		return evalScatter[T](args[0], args[1], args[2], v.Attr.(Combine))
	case v.Op == Reduce:
		return evalReduce[T](v, args[0])
	case v.Op == SegmentReduce:
		return evalSegmentReduce[T](v, args[0], args[1])
	case v.Op == Scan:
		return evalScan[T](args[0], v.Attr.(Combine))
	case v.Op == ArgSort:
		return evalArgSort[T](v, args[0])
	default:
		return evalMatMul[T](v, args[0], args[1])
	}
}

// Eval is the reference evaluator: plain, slow, and for tests and folding only.
func Eval(g *Graph, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	uses := make([]int, len(g.Values))
	for id, users := range g.Users() {
		uses[id] = len(users)
	}
	for _, out := range g.Outputs {
		uses[out.ID]++
	}
	results := make([]*tensor.Tensor, len(g.Values))
	take := func(values []*Value) []*tensor.Tensor {
		taken := make([]*tensor.Tensor, len(values))
		for i, v := range values {
			taken[i] = results[v.ID]
			uses[v.ID]--
			if uses[v.ID] == 0 {
				results[v.ID] = nil
			}
		}
		return taken
	}
	for _, v := range g.Values {
		var err error
		if v.Op == Input {
			results[v.ID], err = inputFor(v, inputs)
		} else {
			results[v.ID], err = EvalValue(v, take(v.Args))
		}
		if err != nil {
			return nil, err
		}
	}
	return take(g.Outputs), nil
}

func inputFor(v *Value, inputs []*tensor.Tensor) (*tensor.Tensor, error) {
	n := v.Attr.(int)
	if n >= len(inputs) || inputs[n] == nil {
		return nil, fmt.Errorf("%w: input %d is missing", ErrInvalid, n)
	}
	if t := inputs[n]; t.DType != v.DType || !t.Shape.Equal(v.Shape) {
		return nil, fmt.Errorf("%w: input %d is %v%v, not %v%v", ErrInvalid, n, t.DType, t.Shape, v.DType, v.Shape)
	}
	return inputs[n], nil
}

// Interpret is Build and Eval in one, with the graph breaks that the trace makes: trace gets a value for each input.
func Interpret(inputs []*tensor.Tensor, trace func(b *Builder, inputs []*Value) []*Value) ([]*tensor.Tensor, error) {
	bound := append([]*tensor.Tensor(nil), inputs...)
	b := &Builder{Resolver: func(brk GraphBreak) (*tensor.Tensor, error) {
		outputs, err := Eval(brk.Graph, bound)
		if err != nil {
			return nil, err
		}
		bound = append(bound, outputs[1:]...)
		return outputs[0], nil
	}}
	var g *Graph
	err := Try(func() {
		values := make([]*Value, len(inputs))
		for i, t := range inputs {
			values[i] = b.Input(t.DType, t.Shape)
		}
		g = Extract(trace(b, values)...)
	})
	if err != nil {
		return nil, err
	}
	return Eval(g, bound)
}
