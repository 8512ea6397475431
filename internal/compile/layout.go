package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// sinkViews moves transposes and reshapes past the work that does not care about
// order. That work then runs in the order that its operand has in memory, and
// opposite transposes meet and cancel: a chain of convolutions stays channels-last.
func sinkViews(u *unit) ir.Rule {
	if u.Unfused || !u.has(ir.MatMul, ir.Conv, ir.IntMatMul, ir.IntConv, ir.Attention) {
		return nil
	}
	feeds := u.attentionOperands()
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		args := ir.Map(old.Args, now)
		switch {
		case feeds[old.ID] == attentionMask && old.Op.IsElementwise(): // it is read along the keys
			return nil
		case feeds[old.ID] == attentionHeads && old.Op == ir.MatMul && u.traits.StridedStores && hasWindowedRows(args[0]):
			return nil // one shuffle of its input, by the kernel that makes it, serves Q, K and V
		case old.Op == ir.MatMul && old.Rank() == 3:
			return partBatch(b, old, args[0], args[1])
		case old.Op == ir.Reduce:
			return reduceInMemoryOrder(b, old, args[0])
		case old.Op == ir.Norm, old.Op == ir.Rotary:
			return rowsInMemoryOrder(b, old, args)
		case old.Op == ir.MatMul && old.Rank() == 2:
			return multiplyInMemoryOrder(b, args[0], args[1])
		case old.Op == ir.Pad, old.Op == ir.Concat, old.Op == ir.Gather && args[1].Rank() == 1:
			return inMemoryOrder(b, old, args)
		case old.Op == ir.Copy, !old.Op.IsElementwise():
			return nil
		}
		for _, arg := range args {
			if !arg.IsReshape() || isPlainView(arg) {
				continue
			}
			// A transposed value whose axes were then joined is worked on with them apart.
			if apart, ok := reshapeAll(b, args, arg.Args[0].Shape); ok {
				if result := inMemoryOrder(b, old, apart); result != nil {
					return b.Reshape(result, old.Shape)
				}
			}
		}
		return inMemoryOrder(b, old, args)
	}
}

// attentionOperand says what a value becomes for an Attention, by views and elementwise work.
type attentionOperand uint8

const (
	attentionHeads attentionOperand = iota + 1
	attentionMask
)

func (u *unit) attentionOperands() []attentionOperand {
	feeds := make([]attentionOperand, len(u.graph.Values))
	for _, v := range slices.Backward(u.graph.Values) {
		for i, arg := range v.Args {
			switch {
			case v.Op == ir.Attention && i < 3:
				feeds[arg.ID] = attentionHeads
			case v.Op == ir.Attention:
				feeds[arg.ID] = attentionMask
			case v.Op == ir.View || v.Op.IsElementwise():
				feeds[arg.ID] = max(feeds[arg.ID], feeds[v.ID])
			}
		}
	}
	return feeds
}

// hasWindowedRows reports whether a matrix's rows are shuffled along more axes than the two that attention has strides for.
func hasWindowedRows(x *ir.Value) bool { return !isPlainView(x) && x.Args[0].Rank() > 3 }

// partBatch multiplies with the batch as the two axes that a model has joined, so that no operand is copied.
func partBatch(b *ir.Builder, old, x, y *ir.Value) *ir.Value {
	for _, joined := range []*ir.Value{x, y} {
		if isPlainView(joined) || old.Shape[0]%joined.Args[0].Shape[0] != 0 {
			continue
		}
		apart := ir.Map([]*ir.Value{x, y}, func(v *ir.Value) *ir.Value {
			return b.Reshape(v, tensor.Shape{joined.Args[0].Shape[0], -1, v.Shape[1], v.Shape[2]})
		})
		if isPlainView(apart[0]) && isPlainView(apart[1]) {
			return b.Reshape(b.MatMul(apart[0], apart[1]), old.Shape)
		}
	}
	return nil
}

// inMemoryOrder returns old over args, computed in the order of the first that is a transpose. Without one it returns nil.
func inMemoryOrder(b *ir.Builder, old *ir.Value, args []*ir.Value) *ir.Value {
	for _, arg := range args {
		if order, ok := memoryOrder(arg); ok && (old.Op != ir.Gather || arg == args[0]) {
			return b.Transpose(inOrder(b, old, args, order, arg.Args[0]), inverse(order)...)
		}
	}
	return nil
}

// reshapeAll reports whether all values can still be read in place.
func reshapeAll(b *ir.Builder, values []*ir.Value, shape tensor.Shape) ([]*ir.Value, bool) {
	reshaped := ir.Map(values, func(v *ir.Value) *ir.Value { return b.Reshape(v, shape) })
	return reshaped, !slices.ContainsFunc(reshaped, func(v *ir.Value) bool { return !isPlainView(v) })
}

// multiplyInMemoryOrder takes rows that a transpose has shuffled as memory has them, and shuffles the result's.
func multiplyInMemoryOrder(b *ir.Builder, x, y *ir.Value) *ir.Value {
	if !x.IsReshape() {
		return nil
	}
	shuffled := x.Args[0]
	order, ok := memoryOrder(shuffled)
	rowAxes := len(order)
	for rowAxes > 0 && order[rowAxes-1] == rowAxes-1 && shuffled.Shape[rowAxes:].Elements() < x.Shape[1] {
		rowAxes--
	}
	if !ok || shuffled.Shape[rowAxes:].Elements() != x.Shape[1] {
		return nil
	}
	order = append(order[:rowAxes], rowAxes)
	product := b.MatMul(b.Reshape(shuffled.Args[0], x.Shape), y)
	apart := b.Reshape(product, append(ir.Permute(shuffled.Shape, order[:rowAxes]), y.Shape[1]))
	return b.Reshape(b.Transpose(apart, inverse(order)...), product.Shape)
}

// memoryOrder returns the order of axes in which v is all of a computed value, front to back.
func memoryOrder(v *ir.Value) ([]int, bool) {
	if v.Op != ir.View || v.IsConstant() || v.Args[0].Op == ir.View || v.Elements() != v.Args[0].Elements() {
		return nil, false
	}
	l := v.Attr.(ir.Layout)
	order := byFallingStride(l.Strides)
	return order, ir.Layout{Strides: ir.Permute(l.Strides, order), Offset: l.Offset}.IsDense(ir.Permute(v.Shape, order))
}

// byFallingStride orders axes as memory has them. Those without a stride keep their places.
func byFallingStride(strides []int) []int {
	order := ir.AllAxes(len(strides))
	sorted := slices.DeleteFunc(ir.AllAxes(len(strides)), func(axis int) bool { return strides[axis] == 0 })
	slices.SortStableFunc(sorted, func(x, y int) int { return strides[y] - strides[x] })
	for place, stride := range strides {
		if stride != 0 {
			order[place], sorted = sorted[0], sorted[1:]
		}
	}
	return order
}

func inverse(order []int) []int {
	back := make([]int, len(order))
	for i, axis := range order {
		back[axis] = i
	}
	return back
}

// inOrder returns old over args, with its axes in the given order.
func inOrder(b *ir.Builder, old *ir.Value, args []*ir.Value, order []int, source *ir.Value) *ir.Value {
	transposed := func(v *ir.Value) *ir.Value { return b.Transpose(v, order...) }
	switch old.Op {
	case ir.Pad:
		attr := old.Attr.(ir.PadAttr)
		return b.Pad(transposed(args[0]), ir.Permute(attr.Before, order), ir.Permute(attr.After, order), args[1])
	case ir.Gather:
		like := ir.Value{Op: old.Op, DType: old.DType, Shape: ir.Permute(old.Shape, order), Attr: slices.Index(order, old.Attr.(int))}
		return b.Like(&like, transposed(args[0]), args[1])
	case ir.Concat:
		return b.Concat(slices.Index(order, old.Attr.(int)), ir.Map(args, transposed)...)
	}
	args = ir.Map(args, transposed)
	shape := args[0].Shape
	if reshaped, ok := reshapeAll(b, args, source.Shape); ok {
		args = reshaped
	}
	like := ir.Value{Op: old.Op, DType: old.DType, Shape: args[0].Shape, Attr: old.Attr}
	return b.Reshape(b.Like(&like, args...), shape)
}

// reduceInMemoryOrder writes a reduction's results in the order that its rows have in memory.
func reduceInMemoryOrder(b *ir.Builder, old, x *ir.Value) *ir.Value {
	if x.Op != ir.View {
		return nil
	}
	order := byFallingStride(x.Attr.(ir.Layout).Strides[:old.Rank()])
	if slices.IsSorted(order) {
		return nil
	}
	like := ir.Value{Op: old.Op, DType: old.DType, Shape: ir.Permute(old.Shape, order), Attr: old.Attr}
	rows := b.Transpose(x, slices.Concat(order, ir.AllAxes(x.Rank())[old.Rank():])...)
	return b.Transpose(b.Like(&like, rows), inverse(order)...)
}

// rowsInMemoryOrder takes the rows of a Norm or a Rotary in the order that they have in memory.
func rowsInMemoryOrder(b *ir.Builder, old *ir.Value, args []*ir.Value) *ir.Value {
	_, l := args[0].Source()
	order := append(byFallingStride(l.Strides[:old.Rank()-1]), old.Rank()-1)
	if _, table := args[1].Source(); old.Op == ir.Rotary && old.Rank() == 4 && min(old.Shape[1], old.Shape[2]) == 1 && table.Strides[1] == 0 {
		order = []int{0, 2, 1, 3} // memory has no say about one head or one token, and spellNorms wants the heads last
	}
	like := ir.Value{Op: old.Op, DType: old.DType, Shape: ir.Permute(old.Shape, order), Attr: old.Attr}
	return b.Transpose(b.Like(&like, ir.Map(args, func(arg *ir.Value) *ir.Value { return b.Transpose(arg, order...) })...), inverse(order)...)
}
