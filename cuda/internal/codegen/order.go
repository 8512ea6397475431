package codegen

import (
	"math"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// newRowKernel starts a kernel that reads the rows of a strided operand.
func newRowKernel(k *backend.Kernel, x backend.Operand) (s *writer, rows, length int) {
	s = newWriter(k)
	last := len(x.Shape) - 1
	s.buffer("in", x.Buffer, x.Offset)
	s.index("length", x.Shape[last])
	s.index("stride", x.Strides[last])
	s.line("typedef %s T;\nDEVICE idx row_offset(const Params &p, idx row) {", cTypes[x.DType])
	s.line("  return %s;\n}", s.offset("r", "row", x.Shape[:last], x.Strides[:last]))
	return s, x.Shape[:last].Elements(), x.Shape[last]
}

// rowThreads returns a block size, a power of two, for about one thread to each of steps.
func rowThreads(steps int) int { return min(max(ceilPowerOfTwo(steps), 32), 256) }

func lowerScan(_ *Target, k *backend.Kernel) (lowered, error) {
	s, rows, length := newRowKernel(k, k.Operands[0])
	combine, dtype := k.Anchor.Attr.(ir.Combine), k.Anchor.DType
	// Short parts also bound the rounding of a running sum.
	partLength := ceilDiv(max(ceilDiv(length, 4096), 4096), 256) * 256
	parts := ceilDiv(length, partLength)
	s.buffer("out", k.Result, 0)
	s.pointer("totals", cTypes[dtype], Ref{Buffer: Scratch})
	s.scalar("identity", dtype, combine.Identity(dtype).Bits(0))
	s.index("parts", parts)
	s.index("part_length", partLength)
	s.index("totals_only", 0)
	s.include("reduce.cuh")
	s.line("typedef %v<T> C;", combine)
	s.include("scan.cu")

	config := plan.LaunchConfig{Grid: [3]int{rows, parts}, Block: [3]int{rowThreads(length)}}
	scan := s.launch("scan", config)
	if parts == 1 {
		return single(scan)
	}
	s.set("totals_only", 1)
	return lowered{[]backend.Launch{s.launch("scan", config), scan}, rows * parts * dtype.Size()}, nil
}

func lowerArgSort(_ *Target, k *backend.Kernel) (lowered, error) {
	return lowerSort(k, k.Operands[0], k.Anchor.Attr.(ir.SortAttr), Ref{Buffer: k.Result}, 0)
}

// lowerSort writes the int64 positions that sort the rows of x to out. Its scratch memory starts at the byte from.
func lowerSort(k *backend.Kernel, x backend.Operand, attr ir.SortAttr, out Ref, from int) (lowered, error) {
	s, rows, length := newRowKernel(k, x)
	if length >= math.MaxUint32 {
		return lowered{}, fault.Errorf(fault.UnsupportedOp, "the GPU cannot sort an axis of %d values", length)
	}
	s.pointer("out", "i64", out)
	s.index("keep", attr.Keep)
	s.line("constexpr bool DESCENDING = %t;", attr.Descending)
	s.include("order.cuh")
	itemBytes := 2 * max(x.DType.Size(), 4)
	if attr.Keep <= 32 && attr.Keep < length {
		launches, keys := selectFirst(s, rows, length, 16/x.DType.Size(), attr.Keep, from)
		return lowered{launches, from + keys*itemBytes/2}, nil
	}

	const tile = 2048 // as in sort.cu
	width := min(ceilPowerOfTwo(length), tile)
	rowItems := ceilDiv(length, width)*min(width, attr.Keep) + min(length, attr.Keep)
	half := alignScratch(rows * rowItems * itemBytes)
	sides := [2]Ref{{Scratch, from}, {Scratch, from + half}}
	s.pointer("from", "char", sides[1])
	s.pointer("to", "char", sides[0])
	s.index("row_items", rowItems)
	for _, field := range []string{"width", "row_blocks", "merging", "last"} {
		s.index(field, 0)
	}
	s.include("sort.cu")

	var launches []backend.Launch
	pass := func(blocks, threads, sortedWidth int) {
		s.set("row_blocks", blocks)
		if sortedWidth >= length {
			s.set("last", 1)
		}
		launches = append(launches, s.launch("sort", grid(rows*blocks, threads)))
	}
	s.set("width", width)
	pass(ceilDiv(length, width), rowThreads(width/2), width)
	if width >= length {
		return lowered{launches, from}, nil
	}
	s.set("merging", 1)
	for ; width < length; width *= 2 {
		s.repoint("from", sides[0])
		s.repoint("to", sides[1])
		s.set("width", width)
		pass(ceilDiv(ceilDiv(length, width)*min(width, attr.Keep), 256), 256, 2*width)
		sides[0], sides[1] = sides[1], sides[0]
	}
	return lowered{launches, from + 2*half}, nil
}

// selectFirst finishes a top-k kernel whose vectors have so many elements, and returns the keys of scratch memory that it needs.
func selectFirst(s *writer, rows, length, vector, keep, from int) ([]backend.Launch, int) {
	// Parts as long as they are many make the second launch shortest. A row may start anywhere in its first vector.
	spans := ceilDiv(int(math.Sqrt(float64(length))), 32*vector)
	parts := ceilDiv(length+vector-1, spans*32*vector)
	if parts < max(2*keep, 32) {
		parts = 0
	}
	s.pointer("keys_of_parts", "char", Ref{Scratch, from})
	s.index("parts", parts)
	s.divisor("spans", spans)
	s.index("surveys", 0)
	s.include("select.cu")
	if parts == 0 {
		return []backend.Launch{s.launch("select", grid(rows, rowThreads(length/vector/4)))}, 0
	}
	choice := s.launch("select", grid(rows, min(ceilPowerOfTwo(max(parts, 32*keep*spans)), 1024)))
	s.set("surveys", 1)
	const warps = 8
	survey := s.launch("select", plan.LaunchConfig{Grid: [3]int{rows, ceilDiv(parts, warps)}, Block: [3]int{32 * warps}})
	return []backend.Launch{survey, choice}, rows * parts
}

// lowerScatter copies x to the result, sorts the indices, and applies the updates.
func lowerScatter(_ *Target, k *backend.Kernel) (lowered, error) {
	x, indices, updates := k.Operands[0], k.Operands[1], k.Operands[2]
	count, order := indices.Shape[0], Ref{Buffer: Scratch}
	sort, err := lowerSort(k, indices, ir.SortAttr{Keep: count}, order, alignScratch(8*count))
	if err != nil {
		return lowered{}, err
	}
	s := newWriter(k)
	s.buffer("out", k.Result, 0)
	s.buffer("indices", indices.Buffer, indices.Offset)
	s.buffer("updates", updates.Buffer, updates.Offset)
	s.pointer("order", "i64", order)
	s.index("threads", updates.Shape.Elements())
	s.index("size", x.Shape[1])
	s.divisor("count", count)
	s.divisor("inner", x.Shape[2])
	s.index("index_stride", indices.Strides[0])
	for axis, field := range []string{"outer_stride", "update_stride", "inner_stride"} {
		s.index(field, updates.Strides[axis])
	}
	s.line("typedef %s T;\ntypedef %s Wide;", cTypes[x.DType], cTypes[widened(x.DType)])
	if combine := k.Anchor.Attr.(ir.Combine); combine != ir.Replace {
		s.line("#define COMBINE op_%v", combine.Op())
	}
	s.include("scatter.cu")
	launches := append([]backend.Launch{lowerMap(copyKernel(k, x))}, sort.launches...)
	launches = append(launches, s.launch("scatter", grid(ceilDiv(updates.Shape.Elements(), 256), 256)))
	return lowered{launches, sort.scratch}, nil
}

// copyKernel returns a kernel that copies an operand to k's result.
func copyKernel(k *backend.Kernel, x backend.Operand) *backend.Kernel {
	space, layouts := ir.Coalesce(x.Shape, x.Layout)
	if len(space) == 0 {
		space, layouts[0].Strides = tensor.Shape{1}, []int{0}
	}
	return &backend.Kernel{Buffers: k.Buffers, Expr: &backend.Expr{
		Space:  space,
		Instrs: []backend.Instr{{Kind: backend.Load, DType: x.DType, Buffer: x.Buffer, At: layouts[0]}},
		Stores: []backend.Store{{Buffer: k.Result}},
	}}
}

func widened(dtype tensor.DType) tensor.DType {
	if dtype.IsHalf() {
		return tensor.Float32
	}
	return dtype
}
