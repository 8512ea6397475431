//go:build amd64 || arm64

package vec

import (
	"unsafe"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

//go:generate go run -C ../asmgen . ../vec

// assembly is the generated code for one instruction set. Its routines take
// only some tiles, so each is wrapped to leave the others to the plain one.
type assembly struct {
	lanes, height, panelVectors int
	routines                    map[string]any
}

type (
	unaryFunc  = func(dst, x Tile, rows, cols int)
	binaryFunc = func(dst, x, y Tile, rows, cols int)
)

func (s *Set) addAssembly() {
	a, ok := assemblies[s.Name]
	if !ok {
		return
	}
	single := s.byDType[tensor.Float32]
	for op, plain := range single.unary {
		if _, ok := a.routines[nameOf(op)]; ok {
			single.unary[op] = a.unary(nameOf(op), plain, 4, 4)
		}
		if op == ir.Sin || op == ir.Cos {
			single.unary[op] = a.forModestAngles(single.unary[op], plain)
		}
	}
	for op, plain := range single.binary {
		if _, ok := a.routines[op.String()]; ok {
			single.binary[op] = a.binary(op.String(), op, plain)
		}
	}
	integers := s.byDType[tensor.Int32].binary
	integers[ir.Equal] = a.binary("equal_int32", ir.Equal, integers[ir.Equal])
	for _, combine := range []ir.Combine{ir.Sum, ir.Largest, ir.Smallest} {
		single.fold[combine] = a.fold(combine, single.fold[combine])
	}
	for _, from := range []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Uint8} {
		casts := s.byDType[from].cast
		casts[tensor.Float32] = a.unary("from_"+from.String(), casts[tensor.Float32], 4, from.Size())
	}
	s.byDType[tensor.Bool].cast[tensor.Float32] = s.byDType[tensor.Uint8].cast[tensor.Float32]
	single.cast[tensor.Float16] = a.unary("to_float16", single.cast[tensor.Float16], 2, 4)
	s.copy32, s.where32, s.Depthwise = a.copy(), a.where(), a.routines["depthwise"].(func(Windows))
	s.MaxPool, s.MulAdd = a.routines["max_pool"].(func(Windows)), a.mulAdd()
	s.Softmax = Softmax{a.routines["highest"].(unaryFunc), a.routines["powers"].(binaryFunc)}
	s.WinogradIn, s.WinogradOut = a.routines["winograd_in"].(func(Tile, Tile, int)), a.routines["winograd_out"].(func(Tile, Tile, int))
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64} {
		k := &s.byDType[dtype].kernel
		k.Height, k.Lanes, k.Multiply = a.height, a.lanes*4/dtype.Size(), a.routines["multiply_"+dtype.String()].(func(Panel))
		k.Width = a.panelVectors * k.Lanes
		if a == base {
			k.rowsPerPrefetch = 4
		}
	}
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.BFloat16} {
		s.byDType[dtype].fewRows = a.routines["few_"+dtype.String()].(FewRows)
	}
	s.addQuantized(a)
	s.addOwn(a)
	single.kernel.Dot = a.routines["dot"].(binaryFunc)
}

// nameOf returns the name that an operation's routine has, if it has one.
func nameOf(op ir.Op) string {
	switch op {
	case SiLU:
		return "silu"
	case RoundToFloat16:
		return "round_to_float16"
	default:
		return op.String()
	}
}

// fewLanes is the length of row under which plain Go beats a masked vector.
const fewLanes = 3

// fits reports whether the elements of a row are neighbours or repeat.
func (t Tile) fits(size int) bool { return t.Col == size || t.Col == 0 }

// whole returns the columns that fill vectors.
func (a *assembly) whole(cols int) int { return cols &^ (a.lanes - 1) }

func (a *assembly) unary(name string, plain Unary, dstSize, size int) Unary {
	fast := a.routines[name].(unaryFunc)
	return func(dst, x Tile, rows, cols int) {
		switch whole := a.whole(cols); {
		case cols > 1 && (dst.Col != dstSize || !x.fits(size)):
			plain(dst, x, rows, cols)
		case dstSize == size || whole == cols:
			fast(dst, x, rows, cols)
		default:
			fast(dst, x, rows, whole)
			plain(dst.From(0, whole), x.From(0, whole), rows, cols-whole)
		}
	}
}

// mostAngle is as far as the vector code's remainder of a quarter turn keeps its digits.
const mostAngle = 1 << 17

// forModestAngles leaves to plain each row with a NaN, or an angle beyond mostAngle.
func (a *assembly) forModestAngles(fast, plain Unary) Unary {
	smallest, largest := a.fold(ir.Smallest, unaryOf(foldSmallest[float32])), a.fold(ir.Largest, unaryOf(foldLargest[float32]))
	return func(dst, x Tile, rows, cols int) {
		ends := new([2]float32)
		for i := range rows {
			*ends = [2]float32{}
			row, routine := x.From(i, 0), plain
			smallest(Tile{P: unsafe.Pointer(&ends[0])}, row, 1, cols)
			largest(Tile{P: unsafe.Pointer(&ends[1])}, row, 1, cols)
			if ends[0] >= -mostAngle && ends[1] <= mostAngle {
				routine = fast
			}
			routine(dst.From(i, 0), row, 1, cols)
		}
	}
}

func (a *assembly) binary(name string, op ir.Op, plain Binary) Binary {
	fast, dstSize := a.routines[name].(binaryFunc), 4
	if op.IsComparison() {
		dstSize = 1
	}
	return func(dst, x, y Tile, rows, cols int) {
		switch whole := a.whole(cols); {
		case cols < fewLanes || dst.Col != dstSize || !x.fits(4) || !y.fits(4):
			plain(dst, x, y, rows, cols)
		case dstSize == 4 || whole == cols:
			fast(dst, x, y, rows, cols)
		default:
			fast(dst, x, y, rows, whole)
			plain(dst.From(0, whole), x.From(0, whole), y.From(0, whole), rows, cols-whole)
		}
	}
}

func (a *assembly) mulAdd() Ternary {
	fast := a.routines["mul_add"].(func(dst, x, y, z Tile, rows, cols int))
	return func(dst, x, y, z Tile, rows, cols int) {
		if cols >= fewLanes && dst.Col == 4 && x.fits(4) && y.fits(4) && z.fits(4) {
			fast(dst, x, y, z, rows, cols)
		} else {
			mulAdd(dst, x, y, z, rows, cols)
		}
	}
}

func (a *assembly) where() Ternary {
	fast := a.routines["where"].(func(dst, condition, x, y Tile, rows, cols int))
	return func(dst, condition, x, y Tile, rows, cols int) {
		whole := 0
		if dst.Col == 4 && condition.fits(1) && x.fits(4) && y.fits(4) {
			whole = a.whole(cols)
			fast(dst, condition, x, y, rows, whole)
		}
		if whole < cols {
			where[uint32](dst.From(0, whole), condition.From(0, whole), x.From(0, whole), y.From(0, whole), rows, cols-whole)
		}
	}
}

func (a *assembly) fold(combine ir.Combine, plain Unary) Unary {
	fast := a.routines[combine.String()].(unaryFunc)
	return func(dst, x Tile, rows, cols int) {
		if x.Col == 4 && cols >= a.lanes {
			fast(dst, x, rows, cols)
		} else {
			plain(dst, x, rows, cols)
		}
	}
}

func (a *assembly) copy() Unary {
	const side = 8 // of what is transposed at once
	fast := a.routines["copy"].(unaryFunc)
	transpose, _ := base.routines["transpose"].(unaryFunc)
	return func(dst, x Tile, rows, cols int) {
		if dst.Gapless(cols) && x.Gapless(cols) {
			rows, cols = 1, rows*cols
		} else if dst.Col != 4 && dst.Row == 4 {
			dst, x, rows, cols = dst.Transposed(), x.Transposed(), cols, rows
		}
		switch {
		case dst.Col == 4 && x.fits(4) && cols >= fewLanes:
			fast(dst, x, rows, cols)
		case transpose != nil && dst.Col == 4 && x.Col != 4 && x.Row == 4 && rows >= side && cols >= side:
			down, across := rows&^(side-1), cols&^(side-1)
			transpose(dst, x, down, across)
			if across < cols {
				move[uint32](dst.From(0, across).Transposed(), x.From(0, across).Transposed(), cols-across, down)
			}
			if down < rows {
				move[uint32](dst.From(down, 0), x.From(down, 0), rows-down, cols)
			}
		default:
			move[uint32](dst, x, rows, cols)
		}
	}
}
