package ir

import "slices"

// WholeArg stands for the axis of an argument of which each element along an axis of the result needs all.
const WholeArg = -1

// AxesOfArgs returns, for each argument, the axis that runs along a given
// axis of v, or WholeArg. It returns nil if v combines elements along that axis.
//
// Batching follows rows and tokens through a graph by this table, and stops at a primitive that it lacks.
func AxesOfArgs(v *Value, axis int) []int {
	last := v.Rank() - 1
	switch {
	case v.Op.IsElementwise(), v.Op == Reduce, v.Op == Concat:
		return slices.Repeat([]int{axis}, len(v.Args))
	case v.Op == Scan, v.Op == Softmax, v.Op == ArgSort, v.Op == Norm, v.Op == Rotary:
		if axis < last {
			return slices.Repeat([]int{axis}, len(v.Args))
		}
	case v.Op == Pad:
		if v.Shape[axis] == v.Args[0].Shape[axis] {
			return []int{axis, WholeArg}
		}
	case v.Op == Gather:
		first, count := v.Attr.(int), v.Args[1].Rank()
		if axis < first {
			return []int{axis, WholeArg}
		} else if axis < first+count {
			return []int{WholeArg, axis - first}
		}
		return []int{axis - count + 1, WholeArg}
	case v.Op == Scatter && axis != 1:
		return []int{axis, WholeArg, axis}
	case v.Op == MatMul && axis == last:
		return []int{WholeArg, axis}
	case v.Op == MatMul && axis == last-1, v.Op == Conv && axis == 0:
		return []int{axis, WholeArg}
	case v.Op == IntMatMul && axis == 0, v.Op == IntConv && axis == 0:
		return []int{0, WholeArg, WholeArg, WholeArg}
	case v.Op == MatMul:
		return []int{axis, axis}
	case v.Op == Forest && axis == 0:
		return []int{0, WholeArg, WholeArg, WholeArg, WholeArg}
	case v.Op == Recurrent && axis == 1:
		return []int{1, WholeArg, WholeArg, WholeArg, 0, 0, 0}[:len(v.Args)]
	case v.Op == Attention && v.Attr.(AttentionAttr).Packed:
	case v.Op == Attention && axis == 0:
		return []int{0, 0, 0, 0}
	case v.Op == Attention && axis == 1 && !v.Attr.(AttentionAttr).IsBanded():
		return []int{2, WholeArg, WholeArg, 2}
	case v.Op == Attention && axis == 2 && v.Args[0].Shape[1] == v.Args[1].Shape[1]:
		return []int{1, 1, 1, 1}
	}
	return nil
}
