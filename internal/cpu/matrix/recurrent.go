package matrix

import (
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
)

// recurrentLayer takes the arguments of ir.Recurrent, with the weights in panels.
// A GRU's candidate has panels of its own, which come last.
const recurrentLayer = "recurrent"

// maxCachedWeights is about what one core's cache holds. Larger recurrent weights
// run as a loop of products, in which each core keeps its own columns.
const maxCachedWeights = 1 << 20

// earlyGates returns the number of gates that add their product with the hidden state as it is.
func earlyGates(cell ir.Cell) int {
	if cell == ir.GRU || cell == ir.ResetFirstGRU {
		return 2
	}
	return cell.Gates()
}

func rewriteRecurrent(b *ir.Builder, old *ir.Value, args []*ir.Value, set *vec.Set) *ir.Value {
	x, r, attr := args[ir.RecurrentX], args[ir.RecurrentR], old.Attr.(ir.RecurrentAttr)
	if r.Bytes()/r.Shape[0] > maxCachedWeights {
		return b.Decompose(old, args...)
	}
	args = slices.Clone(args)
	// The kernel needs dense rows. An input and another layer keep their layout, but a later pass may transpose any other value.
	if source, l := x.Source(); x.Shape[2] > 1 && (l.Strides[2] != 1 || source.Op != ir.Input && source.Op != ir.Native) {
		args[ir.RecurrentX] = b.Copy(x)
	}
	early := earlyGates(attr.Cell)
	args[ir.RecurrentW] = inPanels(b, args[ir.RecurrentW], set)
	args[ir.RecurrentR] = inPanels(b, b.GateColumns(attr.Cell, r, 0, early), set)
	if early < attr.Cell.Gates() {
		args = append(args, inPanels(b, b.GateColumns(attr.Cell, r, early, 1), set))
	}
	return b.Native(ir.NativeAttr{Name: recurrentLayer, Params: attr, MatrixOps: old.MatrixOps()}, old.DType, old.Shape, args...)
}

// recurrent is the kernel of ir.Recurrent. An item takes a block of rows in one direction
// through all steps, so the weights stay in one core's cache and no step waits for another core.
// It projects a few steps of input at a time, and needs no memory that grows with their number.
type recurrent struct {
	ir.RecurrentAttr
	operands []backend.Operand
	result   backend.Operand

	steps, rows, directions, units, size int
	// height is the rows of an item, and span the steps that it projects at once.
	height, span int

	kernel              vec.Kernel
	copy, sigmoid, tanh vec.Unary
	add, sub, mul       vec.Binary
}

func newRecurrent(k *backend.Kernel, set *vec.Set, threads int) *recurrent {
	const (
		maxRows = 48
		// itemOps is work that is worth handing to another core.
		itemOps = 100_000
	)
	dtype, shape := k.Anchor.DType, k.Anchor.Shape
	r := &recurrent{
		RecurrentAttr: k.Anchor.Attr.(ir.NativeAttr).Params.(ir.RecurrentAttr),
		operands:      k.Operands, result: backend.Operand{Buffer: k.Result, DType: dtype, Shape: shape, Layout: ir.Dense(shape)},
		steps: k.Operands[ir.RecurrentX].Shape[0], rows: shape[1], directions: shape[2], units: shape[3], size: dtype.Size(),
		kernel: set.Kernel(dtype), copy: set.Copy(dtype.Size()), sigmoid: set.Unary(ir.Sigmoid, dtype), tanh: set.Unary(ir.Tanh, dtype),
		add: set.Binary(ir.Add, dtype), sub: set.Binary(ir.Sub, dtype), mul: set.Binary(ir.Mul, dtype),
	}
	cores := max(int(min(float64(threads), k.Anchor.MatrixOps()/itemOps))/r.directions, 1)
	r.height = team.Blocks(r.rows, team.RoundUp(team.Blocks(r.rows, maxRows), cores))
	r.span = min(max(maxRows/r.height, 1), r.steps)
	return r
}

func (r *recurrent) Scratch() int         { return 0 }
func (r *recurrent) Launch(run *team.Run) { run.Each(r, r.directions*team.Blocks(r.rows, r.height)) }

// at returns the address of an operand's element. Indices that are left out are zero.
func at(w *team.Worker, o *backend.Operand, indices ...int) unsafe.Pointer {
	offset := o.Offset
	for axis, index := range indices {
		offset += index * o.Strides[axis]
	}
	return unsafe.Add(w.Buffers[o.Buffer], offset*o.DType.Size())
}

// pass is one item's way through time.
type pass struct {
	*recurrent
	w                       *team.Worker
	direction, first, count int
	lengths                 []int
	shortest, longest       int
	bias, spare             vec.Tile
	// states has the hidden state first. saved keeps them for rows that have ended.
	states, saved [2]vec.Tile
}

func (r *recurrent) Do(w *team.Worker, item int) {
	p := pass{recurrent: r, w: w, direction: item % r.directions, first: item / r.directions * r.height}
	p.count = min(r.height, r.rows-p.first)
	p.begin()
	x, width := &r.operands[ir.RecurrentX], r.Cell.Gates()*r.units
	gates, shifts := tempTile(w, r.span*p.count, width, r.size), w.Ints(r.span*p.count)
	timeOf := func(step int) int {
		if r.IsBackward(p.direction, r.directions) {
			return r.steps - 1 - step
		}
		return step
	}
	for start := 0; start < r.steps && !w.Canceled(); start += r.span {
		span := min(r.span, r.steps-start)
		for i := range span {
			for row := range p.count {
				shifts[i*p.count+row] = (timeOf(start+i)*x.Strides[0] + (p.first+row)*x.Strides[1]) * r.size
			}
		}
		p.multiply(vec.Panel{A: at(w, x), Shifts: &shifts[0], Rows: span * p.count, Bias: p.bias.P}, ir.RecurrentW, gates, width)
		for i := range span {
			p.step(timeOf(start+i), gates.From(i*p.count, 0))
		}
	}
	for i := 0; r.Finals && i < r.Cell.States(); i++ {
		r.copy(p.slot(r.result.Shape[0]-r.Cell.States()+i), p.states[i], p.count, r.units)
	}
}

// begin fetches the item's biases, first states and lengths.
func (p *pass) begin() {
	w, bias := p.w, &p.operands[ir.RecurrentBias]
	p.bias, p.spare = tempTile(w, 2, bias.Shape[2], p.size), tempTile(w, p.count, p.units, p.size)
	p.copy(p.bias, vec.Tile{P: at(w, bias, p.direction), Row: bias.Strides[1] * p.size, Col: bias.Strides[2] * p.size}, 2, bias.Shape[2])
	for i := range p.Cell.States() {
		given := &p.operands[ir.RecurrentStates+i]
		p.states[i], p.saved[i] = tempTile(w, p.count, p.units, p.size), tempTile(w, p.count, p.units, p.size)
		first := vec.Tile{P: at(w, given, p.first, p.direction), Row: given.Strides[0] * p.size, Col: given.Strides[2] * p.size}
		p.copy(p.states[i], first, p.count, p.units)
	}
	p.lengths = w.Ints(p.count)
	for row := range p.lengths {
		p.lengths[row] = int(*(*int64)(at(w, &p.operands[ir.RecurrentLengths], p.first+row)))
	}
	p.shortest, p.longest = slices.Min(p.lengths), slices.Max(p.lengths)
}

// slot returns the item's rows at one place of the result's first axis.
func (p *pass) slot(i int) vec.Tile {
	return vec.Tile{P: at(p.w, &p.result, i, p.first, p.direction), Row: p.directions * p.units * p.size, Col: p.size}
}

// multiply sets c to the product of rows, which the panel describes, with the weights that are an operand.
func (p *pass) multiply(panel vec.Panel, operand int, c vec.Tile, columns int) {
	weights := &p.operands[operand]
	width, start, bias := weights.Shape[3], panel.Start, panel.Bias
	panel.Depth, panel.BRow, panel.CRow, panel.StartRow = weights.Shape[2], width*p.size, c.Row, c.Row
	first := at(p.w, weights, p.direction)
	for col := 0; col < columns; col += width {
		panel.B, panel.C, panel.Cols = unsafe.Add(first, col*panel.Depth*p.size), c.From(0, col).P, min(width, columns-col)
		panel.Bias, panel.Ahead = unsafe.Add(bias, col*p.size), uintptr(panel.B)
		if start != nil {
			panel.Start = panel.C
		}
		p.kernel.Multiply(panel)
	}
}

// step advances the rows that have not ended by that time, and shows their hidden states.
func (p *pass) step(time int, gates vec.Tile) {
	someEnded := time >= p.shortest
	for i := 0; someEnded && i < p.Cell.States(); i++ {
		p.copy(p.saved[i], p.states[i], p.count, p.units)
	}
	if time < p.longest {
		p.advance(gates)
	}
	if p.History {
		p.copy(p.slot(time), p.states[0], p.count, p.units)
	}
	for row := 0; someEnded && row < p.count; row++ {
		if time < p.lengths[row] {
			continue
		}
		for i := range p.Cell.States() {
			p.copy(p.states[i].From(row, 0), p.saved[i].From(row, 0), 1, p.units)
		}
		if p.History {
			clear(unsafe.Slice((*byte)(p.slot(time).From(row, 0).P), p.units*p.size))
		}
	}
}

// advance computes the next states from one step's projected input, which it overwrites.
func (p *pass) advance(gates vec.Tile) {
	rows, units, hidden, spare := p.count, p.units, p.states[0], p.spare
	gate := func(i int) vec.Tile { return gates.From(0, i*units) }
	recalling := func(state vec.Tile, gate int, start unsafe.Pointer) vec.Panel {
		return vec.Panel{A: state.P, ARow: state.Row, Rows: rows, Start: start, Bias: p.bias.From(1, gate*units).P, Relu: p.Cell == ir.ReluRNN}
	}
	p.multiply(recalling(hidden, 0, gates.P), ir.RecurrentR, gates, earlyGates(p.Cell)*units)
	switch p.Cell {
	case ir.ReluRNN:
		p.copy(hidden, gates, rows, units)
	case ir.TanhRNN:
		p.tanh(hidden, gates, rows, units)
	case ir.GRU, ir.ResetFirstGRU:
		update, reset, candidate, late := gate(0), gate(1), gate(2), len(p.operands)-1
		p.sigmoid(gates, gates, rows, 2*units)
		if p.Cell == ir.GRU {
			p.multiply(recalling(hidden, 2, nil), late, spare, units)
			p.mul(spare, spare, reset, rows, units)
			p.add(candidate, candidate, spare, rows, units)
		} else {
			p.mul(spare, hidden, reset, rows, units)
			p.multiply(recalling(spare, 2, candidate.P), late, candidate, units)
		}
		p.tanh(candidate, candidate, rows, units)
		p.sub(hidden, hidden, candidate, rows, units)
		p.mul(hidden, hidden, update, rows, units)
		p.add(hidden, hidden, candidate, rows, units)
	case ir.LSTM:
		input, output, forget, candidate, memory := gate(0), gate(1), gate(2), gate(3), p.states[1]
		p.sigmoid(gates, gates, rows, 3*units)
		p.tanh(candidate, candidate, rows, units)
		p.mul(memory, memory, forget, rows, units)
		p.mul(candidate, candidate, input, rows, units)
		p.add(memory, memory, candidate, rows, units)
		p.tanh(spare, memory, rows, units)
		p.mul(hidden, output, spare, rows, units)
	}
}
