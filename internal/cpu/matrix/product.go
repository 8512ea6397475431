package matrix

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// Product is a blocked matrix product.
type Product struct {
	kernel         vec.Kernel
	size           int
	batch, m, n, k int
	a, b           Operand
	readA, readB   reader
	mc, nc, kc     int
	out            output
}

// NewProduct prepares a MatMul.
func NewProduct(k *backend.Kernel, set *vec.Set) (*Product, error) {
	shape, dtype := k.Anchor.Shape, k.Anchor.DType
	last := len(shape) - 1
	p := &Product{
		kernel: set.Kernel(computedIn(dtype)), size: computedIn(dtype).Size(),
		batch: shape[:last-1].Elements(), m: shape[last-1], n: shape[last], k: k.Operands[0].Shape[last],
		a: Operand{k.Operands[0]}, b: Operand{k.Operands[1]},
		readA: newReader(set, k.Operands[0].DType, dtype), readB: newReader(set, k.Operands[1].DType, dtype),
	}
	p.mc, p.nc, p.kc = min(p.m, 120), min(team.RoundUp(p.n, p.kernel.Width), 256), min(p.k, 256)
	var err error
	p.out, err = newOutput(k, p.nc, set)
	return p, err
}

// Scratch implements team.Kernel.
func (p *Product) Scratch() int { return 0 }

// Launch implements team.Kernel.
func (p *Product) Launch(r *team.Run) {
	r.Each(p, p.batch*team.Blocks(p.m, p.mc)*team.Blocks(p.n, p.nc))
}

// Do implements team.Job.
func (p *Product) Do(w *team.Worker, item int) {
	across, down, width := team.Blocks(p.n, p.nc), team.Blocks(p.m, p.mc), p.kernel.Width
	batch, row, col := item/across/down, item/across%down*p.mc, item%across*p.nc
	rows, cols := min(p.mc, p.m-row), min(p.nc, p.n-col)
	out := p.out.open(w)
	c := vec.Tile{P: w.Temp(p.mc * p.nc * p.size), Row: p.nc * p.size, Col: p.size}
	if out.direct && cols%width == 0 {
		c = out.at(batch*p.m+row, col)
	}
	roomA, roomB, spare := w.Temp(p.mc*p.kc*p.size), w.Temp(p.kc*width*p.size), w.Temp(p.kc*width*p.size)
	left, right := p.a.Matrix(w.Run, batch), p.b.Matrix(w.Run, batch)
	for k := 0; k < p.k && !w.Canceled(); k += p.kc {
		depth := min(p.kc, p.k-k)
		a := p.readA.rows(roomA, left.From(row, k), rows, depth)
		for j := 0; j < cols; j += width {
			b := p.readB.panel(roomB, spare, right.From(k, col+j), depth, min(width, cols-j), width)
			w.Panel = vec.Panel{A: a.P, ARow: a.Row, B: b.P, BRow: b.Row, C: c.From(0, j).P, CRow: c.Row, Rows: rows, Depth: depth}
			if k > 0 {
				w.Panel.Start, w.Panel.StartRow = w.Panel.C, c.Row
			}
			p.kernel.Multiply(&w.Panel)
		}
	}
	out.put(c, batch*p.m+row, col, rows, cols)
}
