package matrix

import (
	"cmp"
	"math"
	"slices"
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
	q, k, v, mask, starts         Operand
	masked                        bool
	heads, depth, keys, valueSize int
	result                        int

	kernel               vec.Kernel
	reader               reader
	scale, softcap, fill float32
	add, sub, mul        vec.Binary
	exp, tanh            vec.Unary
	put, narrow          vec.Unary
	softmax              vec.Softmax
}

func attentionTakes(args []*ir.Value) bool {
	return args[0].DType != tensor.Float64 && max(args[0].Shape[3], args[2].Shape[3]) <= maxHeadSize
}

// attentionRoutines returns what dense and paged attention have in common.
func attentionRoutines(k *backend.Kernel, attr ir.AttentionAttr, set *vec.Set) *attention {
	const single = tensor.Float32
	return &attention{
		AttentionAttr: attr, result: k.Result, kernel: set.Kernel(single), reader: newReader(set, k.Anchor.DType, single),
		scale: float32(attr.Scale / cmp.Or(attr.Softcap, 1)), softcap: float32(attr.Softcap), fill: float32(attr.Hidden()),
		add: set.Binary(ir.Add, single), sub: set.Binary(ir.Sub, single), mul: set.Binary(ir.Mul, single),
		exp: set.Unary(ir.Exp, single), tanh: set.Unary(ir.Tanh, single), softmax: set.Softmax,
		put: set.Copy(floatBytes), narrow: set.Cast(single, k.Anchor.DType),
	}
}

func newAttention(k *backend.Kernel, set *vec.Set, threads int) *attention {
	a, q, v := attentionRoutines(k, k.Anchor.Attr.(ir.AttentionAttr), set), k.Operands[0], k.Operands[2]
	a.blocking = blocking{batch: q.Shape[0] * q.Shape[1], m: q.Shape[2], n: 1}
	a.q, a.k, a.v, a.starts = Operand{q}, Operand{k.Operands[1]}, Operand{v}, Operand{k.Operands[len(k.Operands)-1]}
	a.heads, a.depth, a.keys, a.valueSize = q.Shape[1], q.Shape[3], v.Shape[2], v.Shape[3]
	a.masked = a.HasMask(len(k.Operands))
	if a.masked {
		a.mask = Operand{k.Operands[3]}
	}
	maxQueries := 216
	if a.IsBanded() { // each query is scored against the keys that any of its block sees
		maxQueries = min(max(min(a.keys, cmp.Or(a.Window, a.keys))/8, 48), maxQueries)
	}
	a.choose(a.kernel.Height, 1, maxQueries, maxQueries, threads, costs{depth: a.keys * (a.depth + a.valueSize), perCol: 6})
	return a
}

func (a *attention) Scratch() int       { return 0 }
func (a *attention) Launch(r *team.Run) { r.Each(a, a.batch*a.slots()) }

// head is an item's state.
type head struct {
	*attention
	queryBlock
	queries, scores, sums  vec.Tile
	highest, before, total []float32 // for each query
	room                   panelRoom
	// ahead is what the thread will touch next. A head's rows are too short and far apart for the processor to foresee.
	ahead [4]stretch
	// exact has all keys scored and masked as the primitive defines it.
	exact bool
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
	at := a.queryBlock(w.Run, item)
	if a.Packed {
		a.clearTail(w.Run, item)
	}
	if at.rows == 0 {
		return
	}
	keyBlock := team.RoundUp(min(at.length, maxKeys), a.kernel.Lanes)
	floats := func() []float32 { return unsafe.Slice((*float32)(w.Temp(at.rows*floatBytes)), at.rows) }
	panelBytes := max(a.depth, a.valueSize, keyBlock) * a.kernel.Width * floatBytes
	h := head{
		attention: a, queryBlock: at, highest: floats(), before: floats(), total: floats(),
		queries: tempTile(w, at.rows, a.depth, floatBytes), scores: tempTile(w, at.rows, keyBlock, floatBytes),
		sums: tempTile(w, at.rows, a.valueSize, floatBytes),
		room: panelRoom{w.Temp(panelBytes), w.Temp(panelBytes)},
	}
	queries := a.reader.rows(h.queries, a.queriesOf(w.Run, at), at.rows, a.depth)
	a.mul(h.queries, queries, scalar(&a.scale), at.rows, a.depth)
	h.ahead = a.following(w.Run, at, item)
	h.exact = h.needsExact(w.Run)
	h.attend(w)
	if a.Selects && !h.exact && slices.ContainsFunc(h.total, isNaN) { // it may come from a score that the mask replaces
		h.exact = true
		h.attend(w)
	}
	h.finish(w.Run)
}

func scalar(x *float32) vec.Tile { return vec.Tile{P: unsafe.Pointer(x)} }

func isNaN(x float32) bool { return x != x }

// attend leaves the totals and the sums of the block's queries.
func (h *head) attend(w *team.Worker) {
	for i := range h.highest {
		h.highest[i], h.total[i] = -math.MaxFloat32, 0 // finite, so that masked keys weigh nothing and not NaN
	}
	from, to := 0, h.length
	if !h.exact {
		from, to = h.band(0, h.rows-1)
	}
	keys, values, step := h.keysOf(w.Run, &h.k, h.queryBlock), h.keysOf(w.Run, &h.v, h.queryBlock), evenDepth(to-from, maxKeys)
	for first := from; first < to && !w.Canceled(); first += step {
		count := min(step, to-first)
		h.score(w.Run, keys.From(first, 0), first, count)
		h.weigh(count, first > from)
		h.gather(values.From(first, 0), count, first > from)
		clear(h.ahead[:])
	}
}

// following returns a block's results, and the first inputs of the next item.
func (a *attention) following(r *team.Run, at queryBlock, item int) [4]stretch {
	if at.rows < a.kernel.Height { // too little work to hide anything behind
		return [4]stretch{}
	}
	size := a.reader.fromSize
	ahead := [4]stretch{{a.resultsOf(r, at), at.rows, a.valueSize * size}}
	if next := a.queryBlock(r, min(item+1, a.batch*a.slots()-1)); next.rows > 0 {
		keys := min(next.length, maxKeys)
		ahead[1] = stretch{a.queriesOf(r, next), next.rows, a.depth * size}
		ahead[2] = stretch{a.keysOf(r, &a.k, next), keys, a.depth * size}
		ahead[3] = stretch{a.keysOf(r, &a.v, next), keys, a.valueSize * size}
	}
	return ahead
}

// score sets the scores of count keys from the first on, with the mask.
func (h *head) score(r *team.Run, keys vec.Tile, first, count int) {
	decoding := h.rows == 1 && h.reader.inPlace(keys, h.depth) // not worth transposing the keys
	mask, columns := h.maskOf(r)
	maskInKernel := h.masked && !decoding && !h.exact && h.softcap == 0 && mask.Col == floatBytes && first+count <= columns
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
			panel.Start, panel.StartRow = mask.From(0, first+j).P, mask.Row
		}
		h.kernel.Multiply(panel)
	}
	if h.softcap != 0 {
		h.tanh(h.scores, h.scores, h.rows, count)
		h.mul(h.scores, h.scores, scalar(&h.softcap), h.rows, count)
	}
	if h.exact {
		h.maskExactly(r, first, count)
		return
	}
	if !maskInKernel {
		h.addMask(r, h.scores, 0, h.rows, first, count)
	}
	h.hideOutsideBand(first, count)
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

func (h *head) finish(r *team.Run) {
	for i, total := range h.total {
		switch {
		case h.ZeroNaN && isNaN(total):
			h.weighByZero(r, i)
		case total != 0 || !h.ZeroMasked && !h.ZeroNaN:
			h.total[i] = 1 / total
		}
	}
	dst := h.resultsOf(r, h.queryBlock)
	if h.reader.native {
		h.mul(dst, h.sums, perRow(h.total), h.rows, h.valueSize)
		return
	}
	h.mul(h.sums, h.sums, perRow(h.total), h.rows, h.valueSize)
	h.narrow(dst, h.sums, h.rows, h.valueSize)
}

// weighByZero gives a query weights of zero, through which a value that is not finite still shows.
func (h *head) weighByZero(r *team.Run, query int) {
	values, sums := h.keysOf(r, &h.v, h.queryBlock), h.sums.From(query, 0)
	zero(sums, 1)
	for key := range h.length {
		row := vec.Tile{P: h.room.panel, Col: floatBytes}
		h.reader.read(row, values.From(key, 0), 1, h.valueSize)
		h.sub(row, row, row, 1, h.valueSize)
		h.add(sums, sums, row, 1, h.valueSize)
	}
	h.total[query] = 0
}
