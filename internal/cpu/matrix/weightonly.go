package matrix

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// weightOnlyProduct takes [m, k], and the words, scales and zero points of vec.Codes for each panel. It has weightOnlyParams.
const weightOnlyProduct = "dequantize_matmul"

type weightOnlyParams struct {
	Bits, Block  int
	RoundsInputs bool
}

// rewriteWeightOnly returns x times quantised weights, or nil if they have to be expanded.
func rewriteWeightOnly(b *ir.Builder, x, y *ir.Value) *ir.Value {
	// Where a column has one scale, its zero point is still taken off in short blocks, so that few digits cancel.
	const channelBlock = 64
	q, ok := b.QuantizedMatrix(y)
	if !ok || x.DType == tensor.Float64 || x.IsConstant() {
		return nil
	}
	k, n, params := y.Shape[0], y.Shape[1], weightOnlyParams{max(q.Bits, 4), q.Block, q.RoundsInputs}
	if q.Block == k {
		params.Block = channelBlock
	}
	if params.Block*params.Bits%32 != 0 || params.Block > maxCodesDepth {
		return nil
	}
	panels, blocks := team.Blocks(n, vec.CodesWidth), team.Blocks(k, params.Block)
	// byPanels lays out [n, rows, rest] as [panels, rows, width, rest].
	byPanels := func(v *ir.Value) *ir.Value {
		v = b.Pad(v, make([]int, 3), []int{panels*vec.CodesWidth - n, 0, 0}, b.Scalar(v.DType, 0))
		return b.Copy(b.Transpose(b.Reshape(v, tensor.Shape{panels, vec.CodesWidth, v.Shape[1], v.Shape[2]}), 0, 2, 1, 3))
	}
	parameter := func(v *ir.Value) *ir.Value {
		if one := v.Splat(); one != nil {
			row := tensor.New(v.DType, tensor.Shape{vec.CodesWidth, 1})
			for i := range vec.CodesWidth {
				row.SetBits(i, one.Bits(0))
			}
			v = b.Const(row)
		} else {
			v = byPanels(b.Unsqueeze(v, 2))
		}
		return b.Broadcast(v, tensor.Shape{panels, blocks, vec.CodesWidth, 1})
	}
	var codes *ir.Value
	if q.Bits == params.Bits && k*q.Bits%8 == 0 {
		codes = padColumns(b, b.PackedCodes(q), params.Block*q.Bits/8)
	} else {
		codes = b.PackBits(padColumns(b, q.Codes, params.Block), params.Bits)
	}
	if q.Zero.DType.IsFloat() {
		q.Zero = b.Cast(q.Zero, tensor.Float32)
	}
	shape := tensor.Shape{x.Shape[0], n}
	attr := ir.NativeAttr{Name: weightOnlyProduct, Params: params, MatrixOps: 2 * float64(shape.Elements()) * float64(k)}
	return b.Native(attr, x.DType, shape, x, byPanels(b.Reshape(codes, tensor.Shape{n, -1, 4})), parameter(b.Cast(q.Scale, tensor.Float32)), parameter(q.Zero))
}

// maxCodesDepth bounds the rows of weights that are unpacked at once, and so a block.
const maxCodesDepth = 512

// weightOnly multiplies floats by quantised weights. A few rows go past the codes as they are.
// For more, each slice of a panel is unpacked into the first-level cache for the float32 kernel.
type weightOnly struct {
	blocking
	weightOnlyParams
	set                  *vec.Set
	codes                vec.CodesKernel
	factors              []float32 // the kernel's, for a whole block
	kernel               vec.Kernel
	k, depth             int // all of it, and one slice
	x                    Operand
	read                 reader
	words, scales, zeros backend.Operand
	out                  output
}

func newWeightOnly(k *backend.Kernel, set *vec.Set, threads int) (*weightOnly, error) {
	p := &weightOnly{
		blocking:         blocking{batch: 1, m: k.Anchor.Shape[0], n: k.Anchor.Shape[1]},
		weightOnlyParams: k.Anchor.Attr.(ir.NativeAttr).Params.(weightOnlyParams),
		set:              set, kernel: set.Kernel(tensor.Float32), k: k.Operands[0].Shape[1],
		x: Operand{k.Operands[0]}, read: newReader(set, k.Operands[0].DType, k.Anchor.DType),
		words: k.Operands[1], scales: k.Operands[2], zeros: k.Operands[3],
	}
	p.codes, p.depth = set.Codes(p.Bits), team.RoundUp(evenDepth(p.k, maxCodesDepth*3/4), p.Block)
	if p.m <= vec.CodesHeight {
		p.factors = slices.Repeat(p.codes.Factors, p.Block/len(p.codes.Factors))
		const itemsPerThread, leastWidth, mostWidth = 4, 4 * vec.CodesWidth, 1024
		p.height, p.width = p.m, min(max(team.RoundUp(team.Blocks(p.n, itemsPerThread*threads), vec.CodesWidth), leastWidth), mostWidth)
	} else {
		p.choose(p.kernel.Height, p.panel(), maxHeight, maxBlock, threads, costs{depth: p.k, perRow: 0.5, perCol: 4})
	}
	var err error
	p.out, err = newOutput(k, p.width, set)
	return p, err
}

// panel returns the columns that are unpacked at once.
func (p *weightOnly) panel() int { return team.RoundUp(p.kernel.Width, vec.CodesWidth) }

func (p *weightOnly) Scratch() int       { return 0 }
func (p *weightOnly) Launch(r *team.Run) { r.Each(p, p.items()) }

// at returns the blocks that hold so many rows of the panel at a column, from row k on.
func (p *weightOnly) at(w *team.Worker, k, col, depth int) vec.Codes {
	start := func(o *backend.Operand, row int) unsafe.Pointer {
		return unsafe.Add(w.Buffers[o.Buffer], (o.Offset+col/vec.CodesWidth*o.Strides[0]+row*o.Strides[1])*o.DType.Size())
	}
	return vec.Codes{
		Words: start(&p.words, k*p.Bits/32), Scales: start(&p.scales, k/p.Block), Zeros: start(&p.zeros, k/p.Block),
		ScaleStep: p.scales.Strides[1] * floatBytes, ZeroStep: p.zeros.Strides[1] * p.zeros.DType.Size(),
		Blocks: team.Blocks(depth, p.Block), BlockWords: p.Block * p.Bits / 32, FloatZeros: p.zeros.DType.IsFloat(),
	}
}

func (p *weightOnly) Do(w *team.Worker, item int) {
	at := p.block(item)
	c := tempTile(w, p.height, p.width, floatBytes)
	if p.m > vec.CodesHeight || !p.multiplyCodes(w, c, at) {
		p.multiplyUnpacked(w, c, at)
	}
	if !w.Canceled() {
		out := p.out.open(w)
		out.put(c, at.row, at.col, at.rows, at.cols)
	}
}

// multiplyCodes reports whether its results are finite. It takes the zero points off last, which would make a NaN of an infinity.
func (p *weightOnly) multiplyCodes(w *team.Worker, c vec.Tile, at block) bool {
	blocks := team.Blocks(p.k, p.Block)
	x, sums := tempTile(w, p.m, blocks*p.Block, floatBytes), tempTile(w, p.m, blocks, floatBytes)
	byBlocks := func(i int) vec.Tile { return vec.Tile{P: x.From(i, 0).P, Row: p.Block * floatBytes, Col: floatBytes} }
	zero(sums, p.m)
	p.read.read(x, p.x.Matrix(w.Run, 0), p.m, p.k)
	for i := range p.m {
		clear(unsafe.Slice((*float32)(x.From(i, 0).P), blocks*p.Block)[p.k:])
		p.set.Fold(ir.Sum, tensor.Float32)(sums.From(i, 0).Transposed(), byBlocks(i), blocks, p.Block)
	}
	if p.RoundsInputs && p.m == 1 && p.codes.Round != nil {
		units := tempTile(w, 1, blocks, floatBytes)
		p.codes.Round(x, x, units, blocks, p.Block)
		for j := 0; j < at.cols; j += vec.CodesWidth {
			p.codes.MultiplyRounded(c.From(0, j), x, sums, units, p.at(w, 0, at.col+j, p.k))
		}
	} else {
		for i := range p.m {
			p.set.Binary(ir.Mul, tensor.Float32)(byBlocks(i), byBlocks(i), vec.Tile{P: unsafe.Pointer(&p.factors[0]), Col: floatBytes}, blocks, p.Block)
		}
		for j := 0; j < at.cols; j += vec.CodesWidth {
			p.codes.Multiply(c.From(0, j), x, sums, p.m, p.at(w, 0, at.col+j, p.k))
		}
	}
	total := (*float32)(sums.P)
	*total = 0
	p.set.Fold(ir.Sum, tensor.Float32)(vec.Tile{P: sums.P}, c, p.m, at.cols)
	return math.Abs(float64(*total)) <= math.MaxFloat32
}

func (p *weightOnly) multiplyUnpacked(w *team.Worker, c vec.Tile, at block) {
	width := p.panel()
	room, b := tempTile(w, p.height, p.depth, floatBytes), vec.Tile{P: w.Temp(p.depth * width * floatBytes), Row: width * floatBytes, Col: floatBytes}
	for k := 0; k < p.k && !w.Canceled(); k += p.depth {
		depth := min(p.depth, p.k-k)
		a := p.read.rows(room, p.x.Matrix(w.Run, 0).From(at.row, k), at.rows, depth)
		for j := 0; j < at.cols; j += p.kernel.Width {
			for part := 0; j%width == 0 && part < min(width, at.cols-j); part += vec.CodesWidth {
				p.codes.Unpack(b.From(0, part), p.at(w, k, at.col+j+part, depth))
			}
			panel := vec.Panel{
				A: a.P, ARow: a.Row, B: b.From(0, j%width).P, BRow: b.Row, C: c.From(0, j).P, CRow: c.Row,
				Rows: at.rows, Cols: min(p.kernel.Width, at.cols-j), Depth: depth, Ahead: uintptr(b.P),
			}
			if k > 0 {
				panel.Start, panel.StartRow = panel.C, c.Row
			}
			if j+width < at.cols {
				p.kernel.Prefetch(&panel, depth, p.at(w, k, at.col+j+width, depth).Words, depth*vec.CodesWidth*p.Bits/8)
			}
			p.kernel.Multiply(panel)
		}
	}
}
