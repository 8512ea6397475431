package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

func lowerSegmentReduce(_ *Target, k *backend.Kernel) (lowered, error) {
	const threads = 256 // as in segments.cu
	s, x, starts := newWriter(k), k.Operands[0], k.Operands[1]
	combine, dtype := k.Anchor.Attr.(ir.Combine), k.Anchor.DType
	s.buffer("in", x.Buffer, x.Offset)
	s.buffer("starts", starts.Buffer, starts.Offset)
	s.buffer("out", k.Result, 0)
	s.index("rows", x.Shape[0])
	s.index("columns", x.Shape[1])
	s.index("row_stride", x.Strides[0])
	s.index("column_stride", x.Strides[1])
	s.index("starts_stride", starts.Strides[0])
	s.scalar("identity", dtype, combine.Identity(dtype).Bits(0))
	s.include("reduce.cuh")
	s.line("typedef %s T;\ntypedef %v<T> C;", cTypes[dtype], combine)
	s.include("segments.cu")
	lanes := min(ceilPowerOfTwo(x.Shape[1]), 32)
	config := plan.LaunchConfig{Grid: [3]int{k.Anchor.Shape[0], ceilDiv(x.Shape[1], lanes)}, Block: [3]int{lanes, threads / lanes}}
	return single(s.launch("segment_reduce", config))
}
