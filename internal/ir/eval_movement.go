package ir

import "github.com/tensord/tensord/tensor"

// walk calls visit with each row-major position of a shape, and what l yields there.
func walk(shape tensor.Shape, l Layout, visit func(position, at int)) {
	index, at := make([]int, len(shape)), l.Offset
	for position := range shape.Elements() {
		visit(position, at)
		for axis := len(shape) - 1; axis >= 0; axis-- {
			at += l.Strides[axis]
			index[axis]++
			if index[axis] < shape[axis] {
				break
			}
			at -= shape[axis] * l.Strides[axis]
			index[axis] = 0
		}
	}
}

func evalIota(shape tensor.Shape) *tensor.Tensor {
	positions := make([]int64, shape.Elements())
	for i := range positions {
		positions[i] = int64(i)
	}
	return tensor.Of(shape, positions...)
}

func evalView(x *tensor.Tensor, shape tensor.Shape, l Layout) *tensor.Tensor {
	out := tensor.New(x.DType, shape)
	walk(shape, l, func(position, at int) { out.SetBits(position, x.Bits(at)) })
	return out
}

// place copies part into whole, with its first element at the given index.
func place(whole, part *tensor.Tensor, corner []int) {
	l := Dense(whole.Shape)
	for axis, index := range corner {
		l.Offset += index * l.Strides[axis]
	}
	walk(part.Shape, l, func(position, at int) { whole.SetBits(at, part.Bits(position)) })
}

func evalPad(x, filling *tensor.Tensor, shape tensor.Shape, before []int) *tensor.Tensor {
	out := evalView(filling, shape, Layout{Strides: make([]int, len(shape))})
	place(out, x, before)
	return out
}

func evalConcat(v *Value, parts []*tensor.Tensor) *tensor.Tensor {
	out, axis, corner := tensor.New(v.DType, v.Shape), v.Attr.(int), make([]int, v.Rank())
	for _, part := range parts {
		place(out, part, corner)
		corner[axis] += part.Shape[axis]
	}
	return out
}

func evalGather(v *Value, x, indices *tensor.Tensor) *tensor.Tensor {
	out, axis := tensor.New(v.DType, v.Shape), v.Attr.(int)
	size, inner := x.Shape[axis], x.Shape[axis+1:].Bytes(x.DType)
	rest := out.Data
	for outer := range x.Shape[:axis].Elements() {
		for _, index := range widened[int64](indices) {
			rest = rest[copy(rest, x.Data[(outer*size+int(index))*inner:][:inner]):]
		}
	}
	return out
}

// evalScatter rounds after each update, as a backend that applies them in place does.
func evalScatter[T wide](x, indices, updates *tensor.Tensor, combine Combine) *tensor.Tensor {
	out := tensor.New(x.DType, x.Shape)
	copy(out.Data, x.Data)
	size, inner := x.Shape[1], x.Shape[2]
	apply := func(at, update int) { out.SetBits(at, updates.Bits(update)) }
	if combine != Replace {
		f, values, wideType := commonBinary[T](combine.Op()), widened[T](updates), tensor.DTypeOf[T]()
		cell := make([]T, 1)
		bits := tensor.As[uint64](tensor.AsBytes(cell))
		apply = func(at, update int) {
			bits[0] = tensor.Convert(out.Bits(at), x.DType, wideType)
			cell[0] = f(cell[0], values[update])
			out.SetBits(at, tensor.Convert(bits[0], wideType, x.DType))
		}
	}
	update := 0
	for outer := range x.Shape[0] {
		for _, index := range widened[int64](indices) {
			for i := range inner {
				apply((outer*size+int(index))*inner+i, update)
				update++
			}
		}
	}
	return out
}
