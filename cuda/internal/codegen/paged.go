package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

var (
	pagedSM80 = family{name: "paged_sm80", ops: []ir.Op{ir.PagedAttention}, needs: mmaSync, prepare: preparePagedSM80, lower: lowerPagedSM80}
	pagedSIMT = family{name: "paged_simt", ops: []ir.Op{ir.PagedAttention}, prepare: preparePagedSIMT, lower: lowerPagedSIMT}
)

// pagedTakes reports whether a kernel for heads up to some size can run the problem. Its positions must leave int room.
func pagedTakes(p problem, maxDepth int) bool {
	keys := p.args[ir.PagedTable].Shape[1] * p.args[ir.PagedCache].Shape[3]
	return isTame(p.Attr.(ir.PagedAttr).Scale) && p.Shape[2] <= maxDepth && keys <= narrowLimit
}

func preparePagedSM80(_ *Target, b *ir.Builder, p problem) *ir.Value {
	if !pagedTakes(p, 128) || !p.DType.IsHalf() || p.Shape[2]%8 != 0 || p.Shape[2] < 16 || p.args[ir.PagedCache].Shape[3]%16 != 0 {
		return nil
	}
	args := slices.Clone(p.args)
	args[ir.PagedQueries], args[ir.PagedCache] = aligned(b, args[ir.PagedQueries]), aligned(b, args[ir.PagedCache])
	return p.native(b, "paged_sm80", p.Attr, args...)
}

func preparePagedSIMT(_ *Target, b *ir.Builder, p problem) *ir.Value {
	if !pagedTakes(p, 256) {
		return nil
	}
	return p.native(b, "paged_simt", p.Attr, p.args...)
}

// paged is a kernel of either family. A tile has so many rows, of a depth that may exceed the heads' size.
type paged struct {
	*backend.Kernel
	q, cache, table backend.Operand
	rows, depth     int
}

func newPaged(k *backend.Kernel) paged {
	return paged{Kernel: k, q: k.Operands[ir.PagedQueries], cache: k.Operands[ir.PagedCache], table: k.Operands[ir.PagedTable]}
}

func (p paged) headsPerGroup() int { return p.q.Shape[1] / p.cache.Shape[2] }

// stateBytes returns the size of a State of paged.cuh.
func (p paged) stateBytes() int { return 4 * (p.depth + 4) }

func lowerPagedSM80(t *Target, k *backend.Kernel) (lowered, error) {
	const keys, stageRoom = 64, 72 << 10 // which leaves a product's block room beside this one
	p := newPaged(k)
	p.rows, p.depth = 64, roundUp(p.q.Shape[2], 16)
	rowBytes := 2 * (p.depth + 8)
	stages := min(stageRoom/(2*keys*rowBytes), 4)
	return p.lower(t, "paged_sm80", (p.rows+stages*2*keys)*rowBytes, func(s *writer) {
		s.line("constexpr int WIDTH = DEPTH, KEYS = %d, PARTS = 1, STAGES = %d;", keys, stages)
		s.include("warp_rows.cuh")
	}), nil
}

func lowerPagedSIMT(t *Target, k *backend.Kernel) (lowered, error) {
	const warps = 4
	p := newPaged(k)
	p.rows, p.depth = 16, roundUp(p.q.Shape[2], 4)
	if p.depth > 128 { // the sums must fit in registers
		p.rows = 8
	}
	if p.q.Shape[0] <= p.table.Shape[0] { // most likely each stream has one query
		p.rows = min(max(ceilPowerOfTwo(p.headsPerGroup()), 4), p.rows)
	}
	return p.lower(t, "paged_simt", p.rows*(4*p.depth+4*warps*32+warps*p.stateBytes()), func(s *writer) {
		s.line("constexpr int RUN = %d;", runOf(p.cache, 4, 4))
	}), nil
}

// splits returns the most blocks that share the keys of one of so many tiles, and the fewest keys that one takes.
// Joining the parts takes about as long as one multiprocessor needs for 96 KB.
func (p paged) splits(t *Target, tiles int) (splits, leastSpan int) {
	const leastBytes, mostSplits = 96 << 10, 16
	leastSpan = ceilDiv(leastBytes, 2*p.depth*p.cache.DType.Size())
	if tiles > StreamCounters {
		return 1, leastSpan
	}
	blocks := 3 * t.arch.Multiprocessors / 2 // more would not all run at once
	return min(ceilDiv(blocks, tiles), max(p.mostKeys()/leastSpan, 1), mostSplits), leastSpan
}

func (p paged) mostKeys() int { return p.table.Shape[1] * p.cache.Shape[3] }

// lower writes the kernel in the file of a family's name, after what declare adds.
func (p paged) lower(t *Target, family string, sharedBytes int, declare func(*writer)) lowered {
	const threads = 128 // as in paged.cuh
	s, attr := newWriter(p.Kernel), paramsOf[ir.PagedAttr](p.Kernel).Band()
	defer s.release()
	operand := func(name string, x backend.Operand, axes ...string) {
		s.buffer(name, x.Buffer, x.Offset)
		for axis, suffix := range axes {
			s.index(name+"_"+suffix, x.Strides[axis])
		}
	}
	operand("q", p.q, "token", "head", "column")
	operand("cache", p.cache, "page", "values", "head", "row", "column")
	operand("table", p.table, "stream", "step")
	operand("starts", p.Operands[ir.PagedStarts], "step")
	operand("lengths", p.Operands[ir.PagedLengths], "step")
	s.flag("indices_are_ready", !slices.ContainsFunc(p.Operands[ir.PagedTable:], func(x backend.Operand) bool {
		return !p.Buffers[x.Buffer].Given && !p.Buffers[x.Buffer].Constant
	}))
	s.buffer("out", p.Result, 0)
	s.pointer("parts", "char", Ref{Buffer: Scratch})
	s.pointer("counters", "u32", Ref{Buffer: Counters})

	tokens, streams, groups := p.q.Shape[0], p.table.Shape[0], p.cache.Shape[2]
	tiles := groups * (tokens*p.headsPerGroup()/p.rows + streams)
	splits, leastSpan := p.splits(t, tiles)
	before, after := attr.Reach(p.mostKeys())
	s.index("tokens", tokens)
	s.index("streams", streams)
	s.index("pages", p.cache.Shape[0])
	s.index("most_keys", p.mostKeys())
	s.index("least_span", leastSpan)
	s.index("width", p.q.Shape[2])
	s.index("row_length", p.q.Shape[1:].Elements())
	s.index("before", before)
	s.index("after", after)
	s.divisor("page", p.cache.Shape[3])
	s.divisor("groups", groups)
	s.divisor("heads_per_group", p.headsPerGroup())
	s.line("constexpr int ROWS = %d, DEPTH = %d;", p.rows, p.depth)
	writeScores(s, attr, 0)
	s.include("arrival.cuh")
	s.include("paged.cuh")
	declare(s)
	s.include(family + ".cu")
	config := plan.LaunchConfig{Grid: [3]int{tiles, splits}, Block: [3]int{threads}, SharedBytes: sharedBytes}
	l := lowered{launches: []backend.Launch{s.launch(family, config)}}
	if splits > 1 {
		l.scratch = tiles * splits * p.rows * p.stateBytes()
	}
	return l
}
