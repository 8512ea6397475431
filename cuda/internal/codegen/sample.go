package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

var sample = family{name: "sample", ops: []ir.Op{ir.Sample}, prepare: prepareSample, lower: lowerSample}

// sampleThreads is THREADS of sample.cu, and the most segments of a row.
const sampleThreads = 1024

func prepareSample(_ *Target, b *ir.Builder, p problem) *ir.Value {
	const mostItems = 32 // the lanes of a warp pick among them
	if p.args[0].Shape[1] > sampleThreads*32*mostItems {
		return nil
	}
	return p.native(b, "sample", nil, p.args...)
}

func lowerSample(t *Target, k *backend.Kernel) (lowered, error) {
	const summaryBytes = 32 // at most
	s, rows, length := newRowKernel(k, k.Operands[0])
	defer s.release()
	settings, items := k.Operands[1], ceilDiv(length, 32*sampleThreads)
	segments, parts := ceilDiv(length, 32*items), 1
	if rows <= StreamCounters {
		parts = min(max(t.arch.Multiprocessors/rows, 1), ceilDiv(segments, sampleThreads/32))
	}
	s.buffer("settings", settings.Buffer, settings.Offset)
	s.index("settings_row", settings.Strides[0])
	s.index("settings_column", settings.Strides[1])
	s.buffer("out", k.Result, 0)
	s.pointer("summaries", "char", Ref{Buffer: Scratch})
	s.pointer("counters", "u32", Ref{Buffer: Counters})
	s.index("segments", segments)
	s.line("constexpr int ITEMS = %d;", items)
	s.include("reduce.cuh")
	s.include("arrival.cuh")
	s.include("sample.cu")
	launch := s.launch("sample", plan.LaunchConfig{Grid: [3]int{rows, parts}, Block: [3]int{sampleThreads}})
	return lowered{[]backend.Launch{launch}, rows * segments * summaryBytes}, nil
}
