package matrix

import (
	"math"
	"sync"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// A tile of 4 x 4 results comes from 6 x 6 pixels through 36 products, where a 3 x 3 window would take 144.
const (
	tileSide   = 4
	windowSide = 3
	inputSide  = tileSide + windowSide - 1
	points     = inputSide * inputSide
)

// winograd is the convolution F(4 x 4, 3 x 3). An item transforms a few tiles,
// multiplies at each point, and transforms back, all within the cache.
type winograd struct {
	blocking // of tiles by filters
	kernel   vec.Kernel
	in, back vec.Transform
	x        image
	weights  Operand
	before   []int
	// The result has lines of so many pixels, and is covered by down x across tiles.
	lines, pixels, down, across int
	out                         output
}

// winogradPays leaves out few channels, where the transforms cost more than
// they save, and small images, where reading four times the weights does.
func winogradPays(conv *ir.Value, p convParams) bool {
	const minChannels, maxChannels, minSide = 16, 512, 10
	if conv.Rank() != 4 || conv.DType == tensor.Float64 || p.Groups != 1 || !all(p.Kernel, windowSide) || !all(p.Strides, 1) || !all(p.Dilations, 1) {
		return false
	}
	channels := conv.Args[0].Shape[3]
	return channels%vec.WinogradUnit == 0 && channels <= maxChannels && min(channels, conv.Shape[3]) >= minChannels &&
		min(conv.Shape[1], conv.Shape[2]) >= minSide
}

// filterTransform is the matrix, [points, taps], that evaluates a filter at the points.
var filterTransform = sync.OnceValue(func() *tensor.Tensor {
	var along [inputSide][windowSide]float64
	along[inputSide-1][windowSide-1] = 1 // at infinity a polynomial is its highest coefficient
	for i, point := range vec.WinogradPoints {
		divisor := 1.0
		for _, other := range vec.WinogradPoints {
			if other != point {
				divisor *= point - other
			}
		}
		for power := range windowSide {
			along[i][power] = math.Pow(point, float64(power)) / divisor
		}
	}
	const taps = windowSide * windowSide
	both := tensor.New(tensor.Float32, tensor.Shape{points, taps})
	for point := range points {
		for tap := range taps {
			both.SetFloat(point*taps+tap, along[point/inputSide][tap/windowSide]*along[point%inputSide][tap%windowSide])
		}
	}
	return both
})

// winogradWeights evaluates each filter at the points, and gives [points, panels, channels, width].
func winogradWeights(b *ir.Builder, weights *ir.Value, set *vec.Set) *ir.Value {
	packed := inPanels(b, b.Transpose(b.Widen(weights), 1, 2, 3, 0), set)
	return b.Reshape(b.MatMul(b.Const(filterTransform()), b.Reshape(packed, tensor.Shape{windowSide * windowSide, -1})), append(tensor.Shape{points}, packed.Shape[2:]...))
}

func newWinograd(k *backend.Kernel, set *vec.Set, threads int) (*winograd, error) {
	const maxTiles, maxSums = 24, 24 * 128
	shape := k.Anchor.Shape
	c := &winograd{
		kernel: set.Kernel(tensor.Float32), in: set.WinogradIn, back: set.WinogradOut,
		x: newImage(k.Operands[0], set), weights: Operand{k.Operands[1]},
		before: k.Anchor.Attr.(ir.NativeAttr).Params.(convParams).Before,
		lines:  shape[1], pixels: shape[2], down: team.Blocks(shape[1], tileSide), across: team.Blocks(shape[2], tileSide),
	}
	c.blocking = blocking{batch: 1, m: shape[0] * c.down * c.across, n: shape[3]}
	c.choose(c.kernel.Height, c.weights.Shape[3], maxTiles, maxSums, threads, costs{depth: points * c.x.Shape[3], perRow: 10, perCol: 1.5})
	var err error
	c.out, err = newOutput(k, c.width, set)
	return c, err
}

func (c *winograd) Scratch() int       { return 0 }
func (c *winograd) Launch(r *team.Run) { r.Each(c, c.items()) }

// newPlanes returns a matrix for each point, as the lines of a region. They start in different sets of the cache.
func newPlanes(w *team.Worker, rows, cols int) region {
	planes := tempTile(w, points, rows*cols, floatBytes)
	return region{vec.Tile{P: planes.P, Row: cols * floatBytes, Col: floatBytes}, planes.Row}
}

// downwards returns every so many lines of a region, at one pixel, as the rows of a tile.
func (r region) downwards(y, x, every int) vec.Tile {
	return vec.Tile{P: unsafe.Add(r.P, y*r.line+x*r.Row), Row: every * r.line, Col: r.Col}
}

func (c *winograd) Do(w *team.Worker, item int) {
	at, channels, width := c.block(item), c.x.Shape[3], c.weights.Shape[3]
	cols := team.RoundUp(at.cols, c.kernel.Lanes)
	inputs, sums := newPlanes(w, at.rows, channels), newPlanes(w, at.rows, cols)
	c.transformIn(w, inputs, at)
	weights := func(point, j int) vec.Tile {
		return c.weights.Matrix(w.Run, point*c.weights.Shape[1]+(at.col+j)/width)
	}
	b := weights(0, 0)
	for point := range points {
		for j := 0; j < cols; j += width {
			next := b
			if j+width < cols {
				next = weights(point, j+width)
			} else if point+1 < points {
				next = weights(point+1, 0)
			}
			panel := vec.Panel{
				A: inputs.at(point, 0).P, ARow: inputs.Row, B: b.P, BRow: b.Row, C: sums.at(point, 0).From(0, j).P, CRow: sums.Row,
				Rows: at.rows, Cols: min(width, cols-j), Depth: channels,
			}
			c.kernel.Prefetch(&panel, channels, next.P, channels*next.Row)
			c.kernel.Multiply(panel)
			b = next
		}
	}
	c.transformOut(w, sums, at, cols)
}

// corner returns the image, line and pixel at which a tile's results start.
func (c *winograd) corner(tile int) (n, y, x int) {
	return tile / c.across / c.down, tile / c.across % c.down * tileSide, tile % c.across * tileSide
}

func (c *winograd) transformIn(w *team.Worker, inputs region, at block) {
	const chunk = 64 // channels whose two passes stay in the first-level cache
	room, halfway := newRegion(w, inputSide, inputSide, chunk), newRegion(w, inputSide, inputSide, chunk)
	for i := range at.rows {
		n, y, x := c.corner(at.row + i)
		for channel := 0; channel < c.x.Shape[3]; channel += chunk {
			channels := min(chunk, c.x.Shape[3]-channel)
			src := c.x.view(w.Run, room, area{n, y - c.before[0], x - c.before[1], channel, inputSide, inputSide, channels})
			for j := range inputSide {
				c.in(halfway.downwards(0, j, 1), src.downwards(0, j, 1), channels)
			}
			for j := range inputSide {
				c.in(inputs.downwards(j*inputSide, i, 1).From(0, channel), halfway.at(j, 0), channels)
			}
		}
	}
}

// transformOut goes by runs of neighbouring tiles, which give the epilogue longer lines.
func (c *winograd) transformOut(w *team.Worker, sums region, at block, cols int) {
	const runElements = 8 << 10
	longest := min(max(runElements/(tileSide*tileSide*cols), 1), c.across)
	halfway, results := newRegion(w, tileSide, inputSide, cols), newRegion(w, tileSide, longest*tileSide, cols)
	out := c.out.open(w)
	for i := 0; i < at.rows; {
		n, y, x := c.corner(at.row + i)
		run := min(longest, at.rows-i, c.across-x/tileSide)
		for tile := range run {
			for j := range inputSide {
				c.back(halfway.downwards(0, j, 1), sums.downwards(j, i+tile, inputSide), cols)
			}
			for j := range tileSide {
				c.back(results.at(j, tile*tileSide), halfway.at(j, 0), cols)
			}
		}
		for j := range min(tileSide, c.lines-y) {
			out.put(results.at(j, 0), (n*c.lines+y+j)*c.pixels+x, at.col, min(run*tileSide, c.pixels-x), at.cols)
		}
		i += run
	}
}
