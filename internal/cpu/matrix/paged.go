package matrix

import (
	"math"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
)

// pagedRows is about how many queries pass a page together.
const pagedRows = 96

// paged is the kernel of ir.PagedAttention. An item takes a run of one stream's tokens
// past its pages, with the heads that share keys as further rows, so that a page is read once.
type paged struct {
	// base has the routines and the variant.
	base                   *attention
	q, cache               Operand
	table, starts, lengths backend.Operand
	tokens, heads, depth   int
	pages, groups, size    int
	// together is the heads of an item, and perRun its most tokens.
	together, perRun int
}

// tokenRun is neighbouring tokens of a stream, of which the first has a position.
type tokenRun struct{ stream, first, count, position int }

func newPaged(k *backend.Kernel, set *vec.Set, threads int) *paged {
	q, cache := k.Operands[ir.PagedQueries], k.Operands[ir.PagedCache]
	p := &paged{
		base: attentionRoutines(k, k.Anchor.Attr.(ir.PagedAttr).Band(), set), q: Operand{q}, cache: Operand{cache},
		table: k.Operands[ir.PagedTable], starts: k.Operands[ir.PagedStarts], lengths: k.Operands[ir.PagedLengths],
		tokens: q.Shape[0], heads: q.Shape[1], depth: q.Shape[2], pages: cache.Shape[0], groups: cache.Shape[2], size: cache.Shape[3],
	}
	p.base.depth, p.base.valueSize = p.depth, p.depth
	p.together = p.heads / p.groups
	if p.tokens*p.groups < threads { // idle cores cost more than reading a page again
		p.together = 1
	}
	p.perRun = max(pagedRows/p.together, 1)
	return p
}

func (p *paged) mostRuns() int { return p.tokens/p.perRun + p.lengths.Shape[0] }

func (p *paged) Scratch() int { return p.mostRuns() * int(unsafe.Sizeof(tokenRun{})) }

// clamped returns an element of an int32 operand, within [0, most].
func clamped(r *team.Run, o *backend.Operand, at, most int) int {
	return min(max(int(*(*int32)(unsafe.Add(r.Buffers[o.Buffer], 4*(o.Offset+at)))), 0), most)
}

// Launch lists the runs in the scratch memory, and clears the rows that see no key.
func (p *paged) Launch(r *team.Run) {
	runs, token := unsafe.Slice((*tokenRun)(r.Scratch), p.mostRuns())[:0], 0
	row := p.heads * p.depth * p.q.DType.Size()
	skipTo := func(end int) {
		if end > token {
			clear(unsafe.Slice((*byte)(r.Buffers[p.base.result]), p.tokens*row)[token*row : end*row])
			token = end
		}
	}
	for stream := range p.lengths.Shape[0] {
		end := clamped(r, &p.starts, (stream+1)*p.starts.Strides[0], p.tokens)
		length := clamped(r, &p.lengths, stream*p.lengths.Strides[0], p.table.Shape[1]*p.size)
		skipTo(end - length)
		for token < end {
			count := min(p.perRun, end-token)
			runs = append(runs, tokenRun{stream, token, count, length - end + token})
			token += count
		}
	}
	skipTo(p.tokens)
	r.Each(p, len(runs)*p.heads/p.together)
}

// pagedHead is an item's state. Its rows go by token, and then by head.
type pagedHead struct {
	head
	tokenRun
	of    *paged
	group int
}

func (p *paged) Do(w *team.Worker, item int) {
	a, across := p.base, p.heads/p.together
	h := pagedHead{of: p, tokenRun: unsafe.Slice((*tokenRun)(w.Scratch), p.mostRuns())[item/across]}
	firstHead, rows := item%across*p.together, h.count*p.together
	h.group = firstHead / (p.heads / p.groups)
	floats := func() []float32 { return unsafe.Slice((*float32)(w.Temp(rows*floatBytes)), rows) }
	panelBytes := max(p.depth, maxKeys) * a.kernel.Width * floatBytes
	h.head = head{
		attention: a, queryBlock: queryBlock{rows: rows}, highest: floats(), before: floats(), total: floats(),
		queries: tempTile(w, rows, p.depth, floatBytes), scores: tempTile(w, rows, maxKeys, floatBytes), sums: tempTile(w, rows, p.depth, floatBytes),
		room: panelRoom{w.Temp(panelBytes), w.Temp(panelBytes)},
	}
	for i := range h.count {
		a.reader.read(h.queries.From(i*p.together, 0), p.q.Matrix(w.Run, h.first+i).From(firstHead, 0), p.together, p.depth)
	}
	a.mul(h.queries, h.queries, scalar(&a.scale), rows, p.depth)
	h.attendPages(w)

	for i, total := range h.total {
		h.total[i] = 1 / total
	}
	a.mul(h.sums, h.sums, perRow(h.total), rows, p.depth)
	size := p.q.DType.Size()
	results := vec.Tile{P: w.Buffers[a.result], Row: p.depth * size, Col: size}
	for i := range h.count {
		a.narrow(results.From((h.first+i)*p.heads+firstHead, 0), h.sums.From(i*p.together, 0), p.together, p.depth)
	}
}

func (h *pagedHead) attendPages(w *team.Worker) {
	for i := range h.highest {
		h.highest[i], h.total[i] = -math.MaxFloat32, 0
	}
	zero(h.sums, h.rows)
	end := h.position + h.count
	before, _ := h.Reach(end)
	from := max(h.position-before, 0)
	for first := from; first < end && !w.Canceled(); first += maxKeys {
		count := min(maxKeys, end-first)
		h.eachPage(w.Run, 0, first, count, h.scorePage)
		if h.softcap != 0 {
			h.tanh(h.scores, h.scores, h.rows, count)
			h.mul(h.scores, h.scores, scalar(&h.softcap), h.rows, count)
		}
		for row := 0; h.count > 1 && row < h.rows; row++ {
			own, scores := h.position+row/h.of.together-first, unsafe.Slice((*float32)(h.scores.From(row, 0).P), count)
			hide(scores[:min(max(own-before, 0), count)])
			hide(scores[min(max(own+1, 0), count):])
		}
		h.weigh(count, first > from)
		h.eachPage(w.Run, 1, first, count, h.gatherPage)
	}
}

func hide(scores []float32) {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
}

// eachPage visits the keys (half 0) or the values (half 1) of some positions. column counts from the first of them.
func (h *pagedHead) eachPage(r *team.Run, half, first, count int, visit func(rows vec.Tile, column, count int)) {
	p := h.of
	slots := func(half, position int) vec.Tile {
		page := clamped(r, &p.table, h.stream*p.table.Strides[0]+position/p.size*p.table.Strides[1], p.pages-1)
		return p.cache.Matrix(r, (page*2+half)*p.groups+h.group).From(position%p.size, 0)
	}
	rows := slots(half, first)
	for column := 0; column < count; {
		own, next := min(p.size-(first+column)%p.size, count-column), rows
		if column+own < count {
			next = slots(half, first+column+own)
		} else if half == 0 {
			next = slots(1, first)
		}
		vec.Prefetch(uintptr(next.P), next.Row, p.size, p.depth*next.Col) // the processor cannot foresee where a page lies
		visit(rows, column, own)
		rows, column = next, column+own
	}
}

func (h *pagedHead) scorePage(keys vec.Tile, column, count int) {
	if h.count == 1 && h.rows <= 2*fewVectors && h.reader.inPlace(keys, h.depth) { // not worth transposing the keys
		for row := range h.rows {
			scores := h.scores.From(row, column)
			clear(unsafe.Slice((*float32)(scores.P), count))
			h.kernel.Dot(scores.Transposed(), keys, vec.Tile{P: h.queries.From(row, 0).P, Col: floatBytes}, count, h.depth)
		}
		return
	}
	for j := 0; j < count; j += h.kernel.Width {
		cols := min(h.kernel.Width, count-j)
		b := h.reader.panel(h.room, keys.From(j, 0).Transposed(), h.depth, cols, team.RoundUp(cols, h.kernel.Lanes))
		h.kernel.Multiply(vec.Panel{
			A: h.queries.P, ARow: h.queries.Row, B: b.P, BRow: b.Row, C: h.scores.From(0, column+j).P, CRow: h.scores.Row,
			Rows: h.rows, Cols: cols, Depth: h.depth, Ahead: uintptr(b.P),
		})
	}
}

func (h *pagedHead) gatherPage(values vec.Tile, column, count int) {
	weights := h.head
	weights.scores = h.scores.From(0, column)
	weights.gather(values, count, true)
}
