package matrix

import (
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Both take bytes, their zero point and weights from inBytePanels. The convolution has convParams.
const (
	integerProduct = "int_matmul"
	integerConv    = "int_conv"
)

func rewriteIntProduct(b *ir.Builder, args []*ir.Value, set *vec.Set) *ir.Value {
	x, y := args[0], args[1]
	shape := tensor.Shape{x.Shape[0], y.Shape[1]}
	attr := ir.NativeAttr{Name: integerProduct, MatrixOps: 2 * float64(shape.Elements()) * float64(x.Shape[1])}
	return b.Native(attr, tensor.Int32, shape, x, args[2], inBytePanels(b, b.Unsqueeze(b.Transpose(y, 1, 0), 0), args[3], set))
}

func rewriteIntConv(b *ir.Builder, old *ir.Value, args []*ir.Value, set *vec.Set) *ir.Value {
	// Adding whole to a float32 sum of so few products leaves that sum in its low bits, which is the fastest way to an int32.
	const exactTaps, whole = 1 << 22 / (255 * 255), 3 << 22
	x, weights, last := args[0], args[1], old.Rank()-1
	params := convParams{old.Attr.(ir.ConvAttr), weights.Shape[1:last]}
	filters := b.Reshape(weights, tensor.Shape{params.Groups, weights.Shape[0] / params.Groups, -1})
	switch {
	case params.Groups > 1 && weights.Shape[last] == 1 && params.Kernel.Elements() <= exactTaps:
		// A depthwise window has no neighbouring bytes to add up, and float32 holds its sums exactly.
		centred := func(x, zero *ir.Value) *ir.Value {
			return b.Sub(b.Cast(x, tensor.Float32), b.Cast(zero, tensor.Float32))
		}
		x, weights = centred(x, args[2]), centred(weights, b.Unsqueeze(args[3], ir.AllAxes(old.Rank())[1:]...))
		like := &ir.Value{Op: ir.Conv, DType: tensor.Float32, Shape: old.Shape, Attr: old.Attr, Args: []*ir.Value{x, weights}}
		sums, offset := rewriteConv(b, like, x, weights, set), b.Scalar(tensor.Float32, whole)
		return b.Sub(b.Bitcast(b.Add(sums, offset), tensor.Int32), b.Bitcast(offset, tensor.Int32))
	case params.isPointwise():
		pixels, columns := b.Reshape(x, tensor.Shape{-1, x.Shape[last]}), b.Transpose(b.Squeeze(filters, 0), 1, 0)
		return b.Reshape(rewriteIntProduct(b, []*ir.Value{pixels, columns, args[2], args[3]}, set), old.Shape)
	}
	if _, l := x.Source(); x.Shape[last] > 1 && l.Strides[last] != 1 {
		x = b.Copy(x) // each element is read many times
	}
	attr := ir.NativeAttr{Name: integerConv, Params: params, MatrixOps: old.MatrixOps()}
	return b.Native(attr, old.DType, old.Shape, x, args[2], inBytePanels(b, filters, args[3], set))
}

// integer is an exact product of bytes. An item copies its rows, or its windows as rows, made
// unsigned, and takes them past the panels of the weights, through the whole depth at once. The batch counts groups.
type integer struct {
	blocking
	bytePanel
	kernel  *vec.IntKernel
	move    vec.Unary
	k       int
	x       Operand
	windows *byteWindows // nil for a matrix
	zero    backend.Operand
	weights Operand
	out     output
}

// strip is the columns whose sums go through the epilogue together.
const strip = 256

func newInteger(k *backend.Kernel, set *vec.Set, threads int) (*integer, error) {
	const maxRowBytes, mostRows = 120 << 10, 128
	shape, last := k.Anchor.Shape, k.Anchor.Rank()-1
	p := &integer{
		blocking: blocking{batch: 1, m: shape[:last].Elements(), n: shape[last]}, kernel: set.IntKernel(), move: set.Copy(1),
		k: k.Operands[0].Shape[last], x: Operand{k.Operands[0]}, zero: k.Operands[1], weights: Operand{k.Operands[2]},
	}
	if params, ok := k.Anchor.Attr.(ir.NativeAttr).Params.(convParams); ok {
		p.windows = &byteWindows{k.Operands[0], params, shape[:last], p.k / params.Groups, p.move}
		p.batch, p.n, p.k = params.Groups, p.n/params.Groups, p.windows.channels*params.Kernel.Elements()
	}
	p.bytePanel = newBytePanel(set, p.k)
	p.choose(vec.IntHeight, p.Width, min(team.RoundUp(team.Blocks(maxRowBytes, p.k), vec.IntHeight), mostRows), 1<<30, threads, costs{depth: p.k, perRow: 12, perCol: 2})
	var err error
	p.out, err = newOutput(k, min(p.width, strip), set)
	return p, err
}

func (p *integer) Scratch() int       { return 0 }
func (p *integer) Launch(r *team.Run) { r.Each(p, p.items()) }

// evenBlock is block with the rows and the panels dealt out evenly, so that the last item is no shorter than the others.
func (p *integer) evenBlock(item int) block {
	part := func(i, parts, size, unit int) (first, count int) {
		units := team.Blocks(size, unit)
		first = i * units / parts * unit
		return first, min((i+1)*units/parts*unit, size) - first
	}
	down, across := team.Blocks(p.m, p.height), team.Blocks(p.n, p.width)
	at := block{batch: item / down / across}
	// Neighbours share the larger operand's part, since a thread starts on neighbours.
	i, j := item/across%down, item%across
	if p.n > p.m {
		i, j = item%down, item/down%across
	}
	at.row, at.rows = part(i, down, p.m, vec.IntHeight)
	at.col, at.cols = part(j, across, p.n, p.Width)
	return at
}

func int32s(p unsafe.Pointer, n int) []int32 { return unsafe.Slice((*int32)(p), n) }

func (p *integer) Do(w *team.Worker, item int) {
	at, flip := p.evenBlock(item), signFlip(p.x.DType, tensor.Uint8)
	xZero := unsafe.Add(w.Buffers[p.zero.Buffer], p.zero.Offset)
	shift := int32(*(*byte)(xZero) ^ flip)
	call := p.rows(w, at, xZero, flip)
	c, out := tempTile(w, at.rows, min(p.width, strip), 4), p.out.open(w)
	call.Shift, call.CRow = shift, c.Row
	panels, sums, zeros, limits, flag := p.weights.Matrix(w.Run, at.batch), p.sums(), p.zeros(), p.limits(), p.hasZeros()
	for col := at.col; col < at.col+at.cols && !w.Canceled(); col += strip {
		cols := min(strip, at.col+at.cols-col)
		for j, panel := 0, col/p.Width; j < cols; j, panel = j+p.Width, panel+1 {
			call.B, call.C, call.Zeros = panels.From(panel, 0).P, c.From(0, j).P, nil
			call.Sums, call.Limits, call.Ahead = unsafe.Add(call.B, sums), unsafe.Add(call.B, limits), uintptr(call.B)+uintptr(panels.Row)
			if *(*bool)(unsafe.Add(call.B, flag)) {
				call.Zeros = unsafe.Add(call.B, zeros)
			}
			if call.Zeros != nil && call.RowSums == nil {
				call.RowSums = p.rowSums(w, call, shift)
			}
			p.kernel.Multiply(call)
		}
		out.put(c, at.row, at.batch*p.n+col, at.rows, cols)
	}
}

// rows returns the left side of an item's calls of the kernel.
func (p *integer) rows(w *team.Worker, at block, xZero unsafe.Pointer, flip byte) vec.IntPanel {
	blocks, cols, normsRow := team.Blocks(at.rows, vec.IntHeight), team.RoundUp(p.k, vec.RowUnit), vec.BoundsRow(p.Quads)
	a, norms := tempTile(w, blocks*vec.IntHeight, cols, 1), vec.Tile{P: w.Temp(blocks * normsRow), Row: normsRow}
	straight := 0 // the blocks that Inspect reads from the operand itself
	if p.windows != nil {
		p.windows.copy(w, a, at, xZero)
	} else {
		x := p.x.Matrix(w.Run, 0).From(at.row, 0)
		if x.Col == 1 && cols == p.k {
			straight = at.rows / vec.IntHeight
			p.kernel.Inspect(a, x, straight, cols, flip, norms)
		}
		if done := straight * vec.IntHeight; done < at.rows {
			p.move(a.From(done, 0), x.From(done, 0), at.rows-done, p.k)
		}
	}
	if straight < blocks {
		rest := a.From(straight*vec.IntHeight, 0)
		for i := 0; i < at.rows && cols > p.k; i++ { // these become zeros
			copy(unsafe.Slice((*byte)(a.From(i, p.k).P), cols-p.k), signFills[flip>>7])
		}
		p.kernel.Inspect(rest, rest, blocks-straight, cols, flip, norms.From(straight, 0))
	}
	return vec.IntPanel{A: a.P, ARow: a.Row, Rows: at.rows, Quads: p.Quads, Norms: norms.P}
}

var signFills = [2][]byte{make([]byte, vec.RowUnit), slices.Repeat([]byte{0x80}, vec.RowUnit)}

// rowSums returns each row's sum of its elements less their zero point. Only weights with zero points need it.
func (p *integer) rowSums(w *team.Worker, call vec.IntPanel, shift int32) unsafe.Pointer {
	sums := vec.Tile{P: w.Temp(4 * call.Rows), Row: 4}
	for i := range call.Rows {
		int32s(sums.P, call.Rows)[i] = -shift * int32(p.k)
	}
	p.kernel.SumRows(sums, vec.Tile{P: call.A, Row: call.ARow, Col: 1}, call.Rows, team.RoundUp(p.k, vec.RowUnit))
	return sums.P
}

// byteWindows is the image of a convolution of bytes.
type byteWindows struct {
	x backend.Operand
	convParams
	space    tensor.Shape // of the result, without its channels
	channels int          // of a group
	move     vec.Unary
}

// copy writes a block's windows as rows, a line of the result at a time, with the zero point where they leave the image.
func (m *byteWindows) copy(w *team.Worker, dst vec.Tile, at block, xZero unsafe.Pointer) {
	last := len(m.space) - 1
	taps, padding := m.Kernel[last-1], vec.Tile{P: xZero}
	for i := 0; i < at.rows; {
		column := (at.row + i) % m.space[last]
		pixels := min(m.space[last]-column, at.rows-i)
		for outer := range m.Kernel.Elements() / taps {
			to := dst.From(i, outer*taps*m.channels)
			if start, ok := m.lineAt((at.row+i)/m.space[last], outer); ok {
				m.copyLine(to, unsafe.Add(w.Buffers[m.x.Buffer], start+at.batch*m.channels*m.x.Strides[last+1]), column, pixels, padding)
			} else {
				m.move(to, padding, pixels, taps*m.channels)
			}
		}
		i += pixels
	}
}

// lineAt returns where the line of the image starts that the nth line of the result sees through one line of its window, if there is one.
func (m *byteWindows) lineAt(n, outer int) (start int, ok bool) {
	start = m.x.Offset
	for axis := len(m.Kernel) - 2; axis >= 0; axis-- {
		place := n%m.space[axis+1]*m.Strides[axis] + outer%m.Kernel[axis]*m.Dilations[axis] - m.Before[axis]
		if place < 0 || place >= m.x.Shape[axis+1] {
			return 0, false
		}
		start, n, outer = start+place*m.x.Strides[axis+1], n/m.space[axis+1], outer/m.Kernel[axis]
	}
	return start + n*m.x.Strides[0], true
}

// copyLine copies what one line of the windows sees, for so many pixels from a column of the result on.
func (m *byteWindows) copyLine(dst vec.Tile, line unsafe.Pointer, column, pixels int, padding vec.Tile) {
	axis := len(m.Kernel) - 1
	taps, stride, dilation, size, pixel := m.Kernel[axis], m.Strides[axis], m.Dilations[axis], m.x.Shape[axis+1], m.x.Strides[axis+1]
	first := column*stride - m.Before[axis]
	// inside narrows the pixels [from, to) to those for which count taps lie in the image.
	inside := func(from, to, tap, count int) (int, int) {
		place := first + tap*dilation
		from = min(max(from, team.Blocks(max(-place, 0), stride)), to)
		return from, max(min(to, team.Blocks(max(size-(count-1)*dilation-place, 0), stride)), from)
	}
	take := func(from, to, tap, count int) {
		if from < to {
			src := vec.Tile{P: unsafe.Add(line, (first+from*stride+tap*dilation)*pixel), Row: stride * pixel, Col: 1}
			m.move(dst.From(from, tap*m.channels), src, to-from, count*m.channels)
		}
	}
	// Where the taps are neighbours in memory, a window that is wholly inside goes in one piece.
	left, right := 0, 0
	if dilation*pixel == m.channels {
		left, right = inside(0, pixels, 0, taps)
		take(left, right, 0, taps)
	}
	for _, edge := range [][2]int{{0, left}, {right, pixels}} {
		for tap := 0; tap < taps && edge[0] < edge[1]; tap++ {
			from, to := inside(edge[0], edge[1], tap, 1)
			take(from, to, tap, 1)
			if edge[0] < from {
				m.move(dst.From(edge[0], tap*m.channels), padding, from-edge[0], m.channels)
			}
			if to < edge[1] {
				m.move(dst.From(to, tap*m.channels), padding, edge[1]-to, m.channels)
			}
		}
	}
}
