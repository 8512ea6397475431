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
	c := costs{depth: p.k, perRow: 0.5, perCol: 1.5}
	native, _ := k.Anchor.Attr.(ir.NativeAttr)
	if params, ok := native.Params.(convParams); ok {
		p.patches = newPatches(k.Operands[0], params, shape, p.readA)
		p.batch, p.m, p.n = params.Groups, shape[:last].Elements(), shape[last]/params.Groups
	}
	if p.patches != nil || !p.readA.native || p.a.Strides[last] != 1 {
		c.perRow = 6
	}
	if k.Anchor.Op == ir.MatMul {
		p.place()
	}
	if p.placement == packedByItem || p.placement == packedAhead && !p.readB.native {
		c.perCol = 12
	}
	const maxWidth = 2048
	p.choose(p.kernel.Height, p.kernel.Width, maxHeight, min(maxBlock*4/p.size, p.m*maxWidth), threads, c)
	var err error
	p.out, err = newOutput(k, p.width, set)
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

func (p *product) packedBytes() int { return team.RoundUp(p.n, p.kernel.Width) * p.k * p.size }

func (p *product) Scratch() int {
	if p.placement == packedFirst {
		return p.packedBytes()
	}
	return 0
}

func (p *product) Launch(r *team.Run) {
	if p.placement == packedFirst {
		r.Each((*packing)(p), team.Blocks(p.k, packSide)*team.Blocks(p.n, packSide))
	}
	r.Each(p, p.items())
}

func (p *product) Do(w *team.Worker, item int) {
	at, width := p.block(item), p.kernel.Width
	row, col := at.batch*p.m+at.row, at.col
	if p.patches != nil {
		row, col = at.row, at.batch*p.n+at.col
	}
	out := p.out.open(w)
	direct := out.direct != nil && at.cols%width == 0
	var c vec.Tile
	if direct {
		c = out.at(row, col)
	} else {
		c = tempTile(w, p.height, p.width, p.size)
	}
	roomA := tempTile(w, p.height, p.depth, p.size)
	room := panelRoom{w.Temp(p.depth * width * p.size), w.Temp(p.depth * width * p.size)}
	for k := 0; k < p.k && !w.Canceled(); k += p.depth {
		depth := min(p.depth, p.k-k)
		a := p.left(w, roomA, at, k, depth)
		step := aheadStep(p.kernel, at.rows, width*p.readB.fromSize)
		for j := 0; j < at.cols; j += width {
			b, ahead := p.right(w, room, at, k, j, depth)
			panel := vec.Panel{
				A: a.P, ARow: a.Row, B: b.P, BRow: b.Row, C: c.From(0, j).P, CRow: c.Row,
				Rows: at.rows, Depth: depth, Ahead: uintptr(b.P),
			}
			if ahead != 0 {
				panel.Ahead, panel.AheadStep = ahead, step
			}
			if k > 0 {
				panel.Start, panel.StartRow = panel.C, c.Row
			}
			if direct && k+depth == p.k {
				out.ends(&panel, row, col+j)
			}
			p.kernel.Multiply(panel)
		}
	}
	if !direct && !w.Canceled() {
		out.put(c, row, col, at.rows, at.cols)
	}
}

// aheadStep spreads the prefetches of a panel, whose rows have so many bytes, over the kernel's work on the one before.
func aheadStep(kernel vec.Kernel, rows, rowBytes int) int {
	return min(team.Blocks(2*rowBytes, max(rows/kernel.Height, 1)), team.CacheLine)
}

// left returns a slice of an item's rows of A.
func (p *product) left(w *team.Worker, room vec.Tile, at block, k, depth int) vec.Tile {
	if p.patches != nil {
		p.patches.gather(w.Run, room, at, k, depth)
		return room
	}
	return p.readA.rows(room, p.a.Matrix(w.Run, at.batch).From(at.row, k), at.rows, depth)
}

// right returns a slice of the panel at an item's column j, and the address of the next, or 0.
func (p *product) right(w *team.Worker, room panelRoom, at block, k, j, depth int) (panel vec.Tile, ahead uintptr) {
	width := p.kernel.Width
	col, cols := at.col+j, min(width, at.cols-j)
	switch p.placement {
	case packedAhead:
		panel = p.b.Matrix(w.Run, at.batch*team.Blocks(p.n, width)+col/width).From(k, 0)
	case packedFirst:
		panel = p.packed(w, k, col)
	default:
		panel = p.b.Matrix(w.Run, at.batch).From(k, col)
		if p.placement == packedByItem || cols < width {
			panel = p.readB.panel(room, panel, depth, cols, width)
		}
		return panel, 0
	}
	switch next := p.k * panel.Row; {
	case j+width < at.cols:
		ahead = uintptr(panel.P) + uintptr(next)
	case k+depth < p.k:
		ahead = uintptr(panel.P) + uintptr(depth*panel.Row-j/width*next)
	}
	if p.placement == packedAhead && !p.readB.inPlace(panel, width) {
		panel = p.readB.panel(room, panel, depth, width, width)
	}
	return panel, ahead
}

// packed returns the copy of B from row k of the panel at a column.
func (p *product) packed(w *team.Worker, k, col int) vec.Tile {
	width := p.kernel.Width
	return vec.Tile{P: unsafe.Add(w.Scratch, (col*p.k+k*width)*p.size), Row: width * p.size, Col: p.size}
}

// packing is the job that copies B to panels, a square at a time.
type packing product

const packSide = 128

func (job *packing) Do(w *team.Worker, item int) {
	const band = 16 // rows that are read side by side
	p, width := (*product)(job), job.kernel.Width
	across := team.Blocks(p.n, packSide)
	top, left := item/across*packSide, item%across*packSide
	b, spare := p.b.Matrix(w.Run, 0), w.Temp(packSide*width*p.size)
	rows := packSide
	if b.Col == p.readB.fromSize {
		rows = band
	}
	for k := top; k < min(top+packSide, p.k); k += rows {
		for col := left; col < min(left+packSide, p.n); col += width {
			p.readB.panel(panelRoom{p.packed(w, k, col).P, spare}, b.From(k, col), min(rows, p.k-k), min(width, p.n-col), width)
		}
	}
}
