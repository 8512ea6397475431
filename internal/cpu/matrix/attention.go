package matrix

import (
	"math"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	maxHeadSize = 512
	maxKeys     = 256
)

// attention takes a block of one head's queries past the keys, a block at a
// time. It keeps each query's largest score and total so far, and scales the
// sums down when the largest rises, so the scores never leave the cache.
type attention struct {
	blocking // of the queries of each head
	ir.AttentionAttr
	q, k, v, mask Operand
	masked        bool
	// keyBlock keys are scored at once.
	heads, depth, keys, keyBlock, valueSize int
	result                                  int

	kernel        vec.Kernel
	reader        reader
	scale         float32
	add, sub, mul vec.Binary
	exp, narrow   vec.Unary
	softmax       vec.Softmax
}

func attentionTakes(args []*ir.Value) bool {
	return args[0].DType != tensor.Float64 && max(args[0].Shape[3], args[2].Shape[3]) <= maxHeadSize
}

func newAttention(k *backend.Kernel, set *vec.Set, threads int) *attention {
	const single = tensor.Float32
	q, v := k.Operands[0], k.Operands[2]
	a := &attention{
		blocking:      blocking{batch: q.Shape[0] * q.Shape[1], m: q.Shape[2], n: 1},
		AttentionAttr: k.Anchor.Attr.(ir.AttentionAttr),
		q:             Operand{q}, k: Operand{k.Operands[1]}, v: Operand{v}, masked: len(k.Operands) == 4,
		heads: q.Shape[1], depth: q.Shape[3], keys: v.Shape[2], valueSize: v.Shape[3], result: k.Result,
		kernel: set.Kernel(single), reader: newReader(set, q.DType, single),
		add: set.Binary(ir.Add, single), sub: set.Binary(ir.Sub, single), mul: set.Binary(ir.Mul, single),
		exp: set.Unary(ir.Exp, single), softmax: set.Softmax,
		narrow: set.Cast(single, q.DType),
	}
	if a.masked {
		a.mask = Operand{k.Operands[3]}
	}
	a.scale = float32(a.Scale)
	a.keyBlock = team.RoundUp(evenDepth(a.keys, maxKeys), a.kernel.Lanes)
	const maxQueries = 216
	a.choose(a.kernel.Height, 1, maxQueries, maxQueries, threads, costs{depth: a.keys * (a.depth + a.valueSize), perCol: 6})
	return a
}

func (a *attention) Scratch() int       { return 0 }
func (a *attention) Launch(r *team.Run) { r.Each(a, a.items()) }

// head is an item's state.
type head struct {
	*attention
	rows                   int
	queries, scores, sums  vec.Tile
	highest, before, total []float32 // for each query
	room                   panelRoom
	// ahead is what the thread will touch next. A head's rows are too short and far apart for the processor to foresee.
	ahead [4]stretch
}

// stretch is the first bytes of some rows.
type stretch struct {
	vec.Tile
	rows, bytes int
}

func perRow(values []float32) vec.Tile {
	return vec.Tile{P: unsafe.Pointer(&values[0]), Row: floatBytes}
}

func (a *attention) Do(w *team.Worker, item int) {
	at, width := a.block(item), a.kernel.Width
	floats := func() []float32 { return unsafe.Slice((*float32)(w.Temp(at.rows*floatBytes)), at.rows) }
	panelBytes := max(a.depth, a.keyBlock) * width * floatBytes
	h := head{
		attention: a, rows: at.rows, highest: floats(), before: floats(), total: floats(),
		queries: tempTile(w, at.rows, a.depth, floatBytes), scores: tempTile(w, at.rows, a.keyBlock, floatBytes),
		sums: tempTile(w, at.rows, a.valueSize, floatBytes),
		room: panelRoom{w.Temp(panelBytes), w.Temp(panelBytes)},
	}
	for i := range h.highest {
		h.highest[i], h.total[i] = -math.MaxFloat32, 0 // finite, so that masked keys weigh nothing and not NaN
	}
	queries := a.reader.rows(h.queries, a.q.Matrix(w.Run, at.batch).From(at.row, 0), at.rows, a.depth)
	a.mul(h.queries, queries, vec.Tile{P: unsafe.Pointer(&a.scale)}, at.rows, a.depth)
	shared := a.sharedHead(at)
	h.ahead = a.following(w.Run, item)
	for first := 0; first < a.keys && !w.Canceled(); first += a.keyBlock {
		keys := min(a.keyBlock, a.keys-first)
		var mask vec.Tile
		if a.masked {
			mask = a.mask.Matrix(w.Run, at.batch).From(at.row, first)
		}
		h.score(a.k.Matrix(w.Run, shared).From(first, 0), mask, keys)
		h.weigh(keys, first > 0)
		h.gather(a.v.Matrix(w.Run, shared).From(first, 0), keys, first > 0)
		clear(h.ahead[:])
	}
	h.finish(a.results(w.Run, at))
}

// sharedHead returns the head of keys and values that a block's queries use.
func (a *attention) sharedHead(at block) int { return at.batch / (a.heads / a.k.Shape[1]) }

func (a *attention) results(r *team.Run, at block) vec.Tile {
	size, batch := a.reader.fromSize, at.batch/a.heads
	start := ((batch*a.m+at.row)*a.heads + at.batch%a.heads) * a.valueSize
	return vec.Tile{P: unsafe.Add(r.Buffers[a.result], start*size), Row: a.heads * a.valueSize * size, Col: size}
}

// following returns an item's results, and the first inputs of the next.
func (a *attention) following(r *team.Run, item int) [4]stretch {
	at, next := a.block(item), a.block(min(item+1, a.items()-1))
	size, keys := a.reader.fromSize, min(a.keys, a.keyBlock)
	if at.rows < a.kernel.Height { // too little work to hide anything behind
		return [4]stretch{}
	}
	return [4]stretch{
		{a.results(r, at), at.rows, a.valueSize * size},
		{a.q.Matrix(r, next.batch).From(next.row, 0), next.rows, a.depth * size},
		{a.k.Matrix(r, a.sharedHead(next)), keys, a.depth * size},
		{a.v.Matrix(r, a.sharedHead(next)), keys, a.valueSize * size},
	}
}

// score sets the scores, with the mask.
func (h *head) score(keys, mask vec.Tile, count int) {
	decoding := h.rows == 1 && h.reader.inPlace(keys, h.depth) // not worth transposing the keys
	maskInKernel := h.masked && !decoding && mask.Col == floatBytes
	if decoding {
		zero(h.scores, 1)
		h.kernel.Dot(h.scores.Transposed(), keys, vec.Tile{P: h.queries.P, Col: floatBytes}, count, h.depth)
	}
	for j := 0; !decoding && j < count; j += h.kernel.Width {
		cols := min(h.kernel.Width, count-j)
		b := h.reader.panel(h.room, keys.From(j, 0).Transposed(), h.depth, cols, team.RoundUp(cols, h.kernel.Lanes))
		panel := vec.Panel{
			A: h.queries.P, ARow: h.queries.Row, B: b.P, BRow: b.Row, C: h.scores.From(0, j).P, CRow: h.scores.Row,
			Rows: h.rows, Cols: cols, Depth: h.depth, Ahead: uintptr(b.P),
		}
		if maskInKernel {
			panel.Start, panel.StartRow = mask.From(0, j).P, mask.Row
		}
		h.kernel.Multiply(panel)
	}
	if h.masked && !maskInKernel {
		h.add(h.scores, h.scores, mask, h.rows, count)
	}
}

// weigh turns the scores into their powers, relative to the highest so far.
func (h *head) weigh(keys int, resumed bool) {
	const bandElements = 2048
	copy(h.before, h.highest)
	band := max(bandElements/keys, 1)
	for i := 0; i < h.rows; i += band {
		rows, scores, highest := min(band, h.rows-i), h.scores.From(i, 0), perRow(h.highest[i:])
		for _, s := range h.ahead {
			from, to := i*s.rows/h.rows, (i+rows)*s.rows/h.rows
			vec.Prefetch(uintptr(s.P)+uintptr(from*s.Row), s.Row, to-from, s.bytes)
		}
		h.softmax.Highest(highest, scores, rows, keys)
		if resumed {
			h.rescale(i, rows)
		}
		h.softmax.Powers(perRow(h.total[i:]), scores, highest, rows, keys)
	}
}

// rescale makes the totals and sums of some rows relative to their new highest scores.
func (h *head) rescale(first, rows int) {
	factors, total, sums := perRow(h.before[first:]), perRow(h.total[first:]).Transposed(), h.sums.From(first, 0)
	h.sub(factors.Transposed(), factors.Transposed(), perRow(h.highest[first:]).Transposed(), 1, rows)
	h.exp(factors.Transposed(), factors.Transposed(), 1, rows)
	h.mul(total, total, factors.Transposed(), 1, rows)
	h.mul(sums, sums, factors, rows, h.valueSize)
}

// gather adds the weighted values to the sums.
func (h *head) gather(values vec.Tile, keys int, resumed bool) {
	width := h.kernel.Width
	for j := 0; j < h.valueSize; j += width {
		b, cols := values.From(0, j), min(width, h.valueSize-j)
		if whole := team.RoundUp(cols, h.kernel.Lanes); h.rows > h.kernel.Height || cols < whole || !h.reader.inPlace(b, cols) {
			b = h.reader.panel(h.room, b, keys, cols, whole)
		}
		panel := vec.Panel{
			A: h.scores.P, ARow: h.scores.Row, B: b.P, BRow: b.Row, C: h.sums.From(0, j).P, CRow: h.sums.Row,
			Rows: h.rows, Cols: cols, Depth: keys, Ahead: uintptr(b.P),
		}
		if resumed {
			panel.Start, panel.StartRow = panel.C, panel.CRow
		}
		h.kernel.Multiply(panel)
	}
}

func (h *head) finish(dst vec.Tile) {
	for i, total := range h.total {
		h.total[i] = 1 / total
		switch {
		case !h.ZeroMasked || total > 0:
		case total == 0:
			h.total[i] = 0
		default:
			h.total[i] = 0
			zero(h.sums.From(i, 0), 1)
		}
	}
	if h.reader.native {
		h.mul(dst, h.sums, perRow(h.total), h.rows, h.valueSize)
		return
	}
	h.mul(h.sums, h.sums, perRow(h.total), h.rows, h.valueSize)
	h.narrow(dst, h.sums, h.rows, h.valueSize)
}
