package codegen

import (
	"math"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

var forest = family{name: "forest", ops: []ir.Op{ir.Forest}, accepts: always, lower: lowerForest}

func lowerForest(t *Target, k *backend.Kernel) (lowered, error) {
	const (
		maxStaged  = 128 // features, which take 32 KiB of shared memory
		maxColumns = 16  // of the leaves' values, whose totals are in registers
	)
	s, x, combine := newWriter(k), k.Operands[ir.ForestX], k.Anchor.Attr.(ir.Combine)
	rows, groups, width := k.Anchor.Shape[0], k.Anchor.Shape[1], k.Anchor.Shape[2]
	for i, name := range []string{"x", "nodes", "roots", "starts", "leaves"} {
		s.buffer(name, k.Operands[i].Buffer, k.Operands[i].Offset)
	}
	s.buffer("out", k.Result, 0)
	s.index("row_stride", x.Strides[0])
	s.index("feature_stride", x.Strides[1])
	s.index("rows", rows)
	s.index("width", width)
	s.divisor("groups", groups)
	s.divisor("features", x.Shape[1])
	s.scalar("identity", tensor.Float64, math.Float64bits(combine.Identity(tensor.Float64).Float(0)))
	staged, columns := x.Shape[1], min(width, maxColumns)
	if staged > maxStaged {
		staged = 0
	}
	s.line("constexpr int STAGED = %d, COLUMNS = %d;\nconstexpr i64 HIGHEST = %d;\n#define COMBINE op_%v", staged, columns, ir.HighestOrdinal, combine.Op())
	s.include("forest.cu")

	blocks, warps := ceilDiv(rows, 32)*groups, 8
	if blocks < 2*t.arch.Multiprocessors { // then a walk's latency is all that counts
		warps = 32
	}
	warps = min(warps, ceilDiv(k.Operands[ir.ForestRoots].Shape[0], groups))
	return single(s.launch("forest", plan.LaunchConfig{Grid: [3]int{blocks, ceilDiv(width, columns)}, Block: [3]int{32 * warps}}))
}
