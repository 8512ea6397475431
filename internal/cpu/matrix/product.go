package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
)

// product is a blocked matrix product. An item goes through the depth in
// slices, and in each takes a block of A past the panels of B one by one.
type product struct {
	blocking
	kernel   vec.Kernel
	size     int
	k, depth int // all of it, and one slice
	// panel is the width of the panels of B.
	panel int

	a Operand
	// patches, if not nil, stands for A. The batch then counts groups, whose results lie side by side.
	patches      *patches
	b            Operand
	placement    placement
	readA, readB reader
	out          output
}

// placement says where the panels of B come from.
type placement uint8

const (
	// packedAhead: B is a stack of panels.
	packedAhead placement = iota
	// packedFirst: a first job copies B to panels in the scratch memory.
	packedFirst
	// packedByItem: each panel is copied when it is needed.
	packedByItem
	// unpacked: so few rows pass B that it is read where it is, in the order of memory.
	unpacked
)

func newProduct(k *backend.Kernel, set *vec.Set, threads int) (*product, error) {
	shape, dtype := k.Anchor.Shape, k.Anchor.DType
	last := len(shape) - 1
	p := &product{
		blocking: blocking{batch: shape[:last-1].Elements(), m: shape[last-1], n: shape[last]},
		kernel:   set.Kernel(computedIn(dtype)), size: computedIn(dtype).Size(),
		a: Operand{k.Operands[0]}, b: Operand{k.Operands[1]},
		readA: newReader(set, k.Operands[0].DType, dtype), readB: newReader(set, k.Operands[1].DType, dtype),
	}
	p.k = p.b.Shape[len(p.b.Shape)-2]
	p.depth = evenDepth(p.k, depthBytes/p.size)
	c := costs{depth: p.k, perRow: 0.5, perCol: 4}
	native, _ := k.Anchor.Attr.(ir.NativeAttr)
	if params, ok := native.Params.(convParams); ok {
		p.patches = newPatches(k.Operands[0], params, shape, p.depth)
		p.batch, p.m, p.n = params.Groups, shape[:last].Elements(), shape[last]/params.Groups
	}
	p.panel = panelWidth(p.kernel, p.n)
	if p.patches == nil && (!p.readA.native || p.a.Strides[last] != 1) {
		c.perRow = 6
	}
	if k.Anchor.Op == ir.MatMul {
		p.place()
	}
	if p.placement == packedByItem || p.placement == packedAhead && !p.readB.native {
		c.perCol = 12
	}
	const maxWidth = 2048
	p.choose(p.kernel.Height, p.panel, maxHeight, min(maxBlock*4/p.size, p.m*maxWidth), threads, c)
	var err error
	p.out = withoutEpilogue(k, set)
	if p.out.direct == nil {
		p.out, err = newBiasedOutput(k, p.width, set)
	}
	return p, err
}

// place decides how to read a B that is not packed ahead.
func (p *product) place() {
	const (
		// maxPacked bounds the copy of B, which may be a large stored tensor.
		maxPacked = 64 << 20
		// streams is the number of rows of B that the processor's prefetcher follows at once.
		streams = 16
	)
	last := len(p.b.Shape) - 1
	rowMajor := p.b.Strides[last] == 1
	p.placement = packedByItem
	switch {
	case p.m > maxHeight && p.batch == 1 && p.packedBytes() <= maxPacked:
		p.placement = packedFirst
	case p.m <= p.kernel.Height && rowMajor && p.readB.native:
		p.placement = unpacked
	}
	if p.m <= p.kernel.Height && rowMajor && p.b.Strides[last-1] > 4*p.kernel.Width {
		p.depth = min(p.k, streams)
	}
}

func (p *product) packedBytes() int { return team.RoundUp(p.n, p.panel) * p.k * p.size }

func (p *product) Scratch() int {
	if p.placement == packedFirst {
		return p.packedBytes()
	}
	return 0
}

func (p *product) Launch(r *team.Run) {
	if p.placement == packedFirst {
		r.Each((*packing)(p), team.Blocks(p.k, packSide)*team.Blocks(p.n, p.packWidth()))
	}
	r.Each(p, p.items())
}

func (p *product) Do(w *team.Worker, item int) {
	at := p.block(item)
	row, col := at.batch*p.m+at.row, at.col
	var windows []int
	if p.patches != nil {
		row, col, windows = at.row, at.batch*p.n+at.col, p.patches.windows(w, at)
	}
	out := p.out.open(w)
	c := out.target(row, col, p.height, p.width, p.size)
	roomA := tempTile(w, p.height, p.depth, p.size)
	room := panelRoom{w.Temp(p.depth * p.panel * p.size), w.Temp(p.depth * p.panel * p.size)}
	for k := 0; k < p.k && !w.Canceled(); k += p.depth {
		depth := min(p.depth, p.k-k)
		left := vec.Panel{Rows: at.rows, CRow: c.Row}
		if p.patches != nil {
			left.A, left.Shifts, left.Runs = w.Buffers[p.patches.buffer], &windows[0], p.patches.runs[k/p.depth]
		} else {
			a := p.readA.rows(roomA, p.a.Matrix(w.Run, at.batch).From(at.row, k), at.rows, depth)
			left.A, left.ARow, left.Depth = a.P, a.Row, depth
		}
		for j := 0; j < at.cols; j += p.panel {
			panel := left
			panel.C, panel.Cols = c.From(0, j).P, min(p.panel, at.cols-j)
			b := p.right(w, room, at.batch, k, at.col+j, depth, panel.Cols)
			panel.B, panel.BRow, panel.Ahead = b.P, b.Row, uintptr(b.P)
			if next, ok := p.following(w, item, at, k, j); ok {
				p.kernel.Prefetch(&panel, depth, next.P, depth*next.Row)
			}
			if k > 0 {
				panel.Start, panel.StartRow = panel.C, c.Row
			} else {
				out.begins(&panel, col+j)
			}
			if k+depth == p.k {
				out.ends(&panel, row, col+j)
			}
			p.kernel.Multiply(panel)
		}
	}
	if p.out.direct == nil && !w.Canceled() {
		out.put(c, row, col, at.rows, at.cols)
	}
}

// right returns a slice of the panel of B at a column, as the kernel reads it.
func (p *product) right(w *team.Worker, room panelRoom, batch, k, col, depth, cols int) vec.Tile {
	b, whole := p.stored(w, batch, k, col), team.RoundUp(cols, p.kernel.Lanes)
	switch {
	case p.placement == packedAhead && !p.readB.inPlace(b, whole):
		return p.readB.panel(room, b, depth, whole, whole)
	case p.placement == packedByItem, p.placement == unpacked && cols < whole:
		return p.readB.panel(room, b, depth, cols, whole)
	default:
		return b
	}
}

// stored returns B as it lies in memory, from row k of the panel at a column.
func (p *product) stored(w *team.Worker, batch, k, col int) vec.Tile {
	switch p.placement {
	case packedAhead:
		return p.b.Matrix(w.Run, batch*p.b.Shape[len(p.b.Shape)-3]+col/p.panel).From(k, 0)
	case packedFirst:
		return p.packed(w, k, col)
	default:
		return p.b.Matrix(w.Run, batch).From(k, col)
	}
}

// following returns the packed slice of B that the thread will most likely read after the one at an item's row k and column j.
func (p *product) following(w *team.Worker, item int, at block, k, j int) (next vec.Tile, ok bool) {
	switch {
	case p.placement != packedAhead && p.placement != packedFirst:
		return next, false
	case j+p.panel < at.cols:
		j += p.panel
	case k+p.depth < p.k:
		k, j = k+p.depth, 0
	case item+1 < p.items():
		at, k, j = p.block(item+1), 0, 0
	default:
		return next, false
	}
	return p.stored(w, at.batch, k, at.col+j), true
}

// packed returns the copy of B from row k of the panel at a column.
func (p *product) packed(w *team.Worker, k, col int) vec.Tile {
	return vec.Tile{P: unsafe.Add(w.Scratch, (col*p.k+k*p.panel)*p.size), Row: p.panel * p.size, Col: p.size}
}

// packing is the job that copies B to panels, a square at a time.
type packing product

const packSide = 128

func (p *product) packWidth() int { return team.RoundUp(packSide, p.panel) }

func (job *packing) Do(w *team.Worker, item int) {
	const band = 16 // rows that are read side by side
	p, width := (*product)(job), job.panel
	across := team.Blocks(p.n, p.packWidth())
	top, left := item/across*packSide, item%across*p.packWidth()
	b, spare := p.b.Matrix(w.Run, 0), w.Temp(packSide*width*p.size)
	rows := packSide
	if b.Col == p.readB.fromSize {
		rows = band
	}
	for k := top; k < min(top+packSide, p.k); k += rows {
		for col := left; col < min(left+p.packWidth(), p.n); col += width {
			p.readB.panel(panelRoom{p.packed(w, k, col).P, spare}, b.From(k, col), min(rows, p.k-k), min(width, p.n-col), width)
		}
	}
}
