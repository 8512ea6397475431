package compile

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// widenDecoder restates in float32 a decoder that was exported in the half precision that it is to run at.
// The casts around each norm and rotary would hide them from the passes that fold them, and
// lowerPrecision narrows all that passes through memory again.
func widenDecoder(u *unit) ir.Rule {
	half, ok := halfTypes[u.Precision]
	if !ok || u.Unfused || !u.has(ir.PagedAttention) {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		wide := func(arg *ir.Value) *ir.Value {
			if arg.DType != half {
				return now(arg)
			}
			return unrounded(b, now(arg))
		}
		isArithmetic := old.Op == ir.MatMul || old.Op.IsUnary() || old.Op.IsBinary()
		switch {
		case old.IsConstant():
			return nil
		case widensHalf(old) && old.Args[0].DType == half:
			return wide(old.Args[0])
		case isArithmetic && old.DType == half:
			like := ir.Value{Op: old.Op, DType: tensor.Float32, Shape: old.Shape, Attr: old.Attr}
			return b.Cast(b.Like(&like, ir.Map(old.Args, wide)...), half)
		default:
			return nil
		}
	}
}

// unrounded returns a value of half precision in float32: as it was before it was narrowed, if it was.
func unrounded(b *ir.Builder, v *ir.Value) *ir.Value {
	switch {
	case v.Op == ir.View:
		return b.View(unrounded(b, v.Args[0]), v.Shape, v.Attr.(ir.Layout))
	case narrowsToHalf(v):
		return v.Args[0]
	default:
		return b.Cast(v, tensor.Float32)
	}
}
