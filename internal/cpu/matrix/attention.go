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

	kernel                    vec.Kernel
	reader                    reader
	scale                     float32
	add, sub, mul             vec.Binary
	exp, largest, sum, narrow vec.Unary
}

func attentionTakes(args []*ir.Value) bool {
	return args[0].DType != tensor.Float64 && max(args[0].Shape[3], args[2].Shape[3]) <= maxHeadSize
}

func newAttention(k *backend.Kernel, set *vec.Set, threads int) (*attention, error) {
	const single = tensor.Float32
	q, v := k.Operands[0], k.Operands[2]
	a := &attention{
		blocking:      blocking{batch: q.Shape[0] * q.Shape[1], m: q.Shape[2], n: 1},
		AttentionAttr: k.Anchor.Attr.(ir.AttentionAttr),
		q:             Operand{q}, k: Operand{k.Operands[1]}, v: Operand{v}, masked: len(k.Operands) == 4,
		heads: q.Shape[1], depth: q.Shape[3], keys: v.Shape[2], valueSize: v.Shape[3], result: k.Result,
		kernel: set.Kernel(single), reader: newReader(set, q.DType, single),
		add: set.Binary(ir.Add, single), sub: set.Binary(ir.Sub, single), mul: set.Binary(ir.Mul, single),
		exp: set.Unary(ir.Exp, single), largest: set.Fold(ir.Largest, single), sum: set.Fold(ir.Sum, single),
		narrow: set.Cast(single, q.DType),
	}
	if a.masked {
		a.mask = Operand{k.Operands[3]}
	}
	a.scale = float32(a.Scale)
	a.keyBlock = team.RoundUp(evenDepth(a.keys, maxKeys), a.kernel.Width)
	const maxQueries = 216
	a.choose(a.kernel.Height, 1, maxQueries, maxQueries, threads, costs{depth: a.keys * (a.depth + a.valueSize), perCol: 6})
	return a, nil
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
		sums: tempTile(w, at.rows, team.RoundUp(a.valueSize, width), floatBytes),
		room: panelRoom{w.Temp(panelBytes), w.Temp(panelBytes)},
	}
	for i := range h.highest {
		h.highest[i], h.total[i] = -math.MaxFloat32, 0 // finite, so that masked keys weigh nothing and not NaN
	}
	queries := a.reader.rows(h.queries, a.q.Matrix(w.Run, at.batch).From(at.row, 0), at.rows, a.depth)
	a.mul(h.queries, queries, vec.Tile{P: unsafe.Pointer(&a.scale)}, at.rows, a.depth)
	shared := at.batch / (a.heads / a.k.Shape[1])
	for first := 0; first < a.keys && !w.Canceled(); first += a.keyBlock {
		keys := min(a.keyBlock, a.keys-first)
		h.score(a.k.Matrix(w.Run, shared).From(first, 0), keys)
		var mask vec.Tile
		if a.masked {
			mask = a.mask.Matrix(w.Run, at.batch).From(at.row, first)
		}
		h.weigh(mask, keys, first > 0)
		h.gather(a.v.Matrix(w.Run, shared).From(first, 0), keys, first > 0)
	}
	size, batch := a.reader.fromSize, at.batch/a.heads
	start := ((batch*a.m+at.row)*a.heads + at.batch%a.heads) * a.valueSize
	h.finish(vec.Tile{P: unsafe.Add(w.Buffers[a.result], start*size), Row: a.heads * a.valueSize * size, Col: size})
}

func (h *head) score(keys vec.Tile, count int) {
	if h.rows == 1 && h.reader.inPlace(keys, h.depth) { // a step of decoding: not worth transposing the keys
		zero(h.scores, 1)
		h.kernel.Dot(h.scores.Transposed(), keys, vec.Tile{P: h.queries.P, Col: floatBytes}, count, h.depth)
		return
	}
	width := h.kernel.Width
	for j := 0; j < count; j += width {
		b := h.reader.panel(h.room, keys.From(j, 0).Transposed(), h.depth, min(width, count-j), width)
		h.kernel.Multiply(vec.Panel{
			A: h.queries.P, ARow: h.queries.Row, B: b.P, BRow: b.Row, C: h.scores.From(0, j).P, CRow: h.scores.Row,
			Rows: h.rows, Depth: h.depth, Ahead: uintptr(b.P),
		})
	}
}

// weigh turns the scores into their powers, relative to the highest so far.
func (h *head) weigh(mask vec.Tile, keys int, resumed bool) {
	const bandElements = 2048
	copy(h.before, h.highest)
	band := max(bandElements/keys, 1)
	for i := 0; i < h.rows; i += band {
		rows, scores, highest := min(band, h.rows-i), h.scores.From(i, 0), perRow(h.highest[i:])
		if h.masked {
			h.add(scores, scores, mask.From(i, 0), rows, keys)
		}
		h.largest(highest, scores, rows, keys)
		h.sub(scores, scores, highest, rows, keys)
		h.exp(scores, scores, rows, keys)
		if resumed {
			h.rescale(i, rows)
		}
		h.sum(perRow(h.total[i:]), scores, rows, keys)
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
		if h.rows > h.kernel.Height || cols < width || !h.reader.inPlace(b, cols) {
			b = h.reader.panel(h.room, b, keys, cols, width)
		}
		panel := vec.Panel{
			A: h.scores.P, ARow: h.scores.Row, B: b.P, BRow: b.Row, C: h.sums.From(0, j).P, CRow: h.sums.Row,
			Rows: h.rows, Depth: keys, Ahead: uintptr(b.P),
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
