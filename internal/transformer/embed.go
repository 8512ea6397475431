package transformer

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// lookUp gathers before it widens, so that a table of half precision is never copied.
func (p *pass) lookUp(table string, indices *ir.Value) *ir.Value {
	return p.Cast(p.Gather(p.weights.stored(p.Builder, table), indices, 0), tensor.Float32)
}

func (p *pass) embedTokens() *ir.Value {
	ids, mask := p.feed[InputIDs], p.feed[AttentionMask]
	if mask == nil || !mask.Shape.Equal(ids.Shape) {
		ir.Failf("%s of the shape %v need an %s of the same", InputIDs, ids.Shape, AttentionMask)
	}
	length := ids.Shape[1]
	x := p.lookUp(p.inputTable+".weight", ids)
	if types := p.feed[TokenTypeIDs]; types != nil {
		x = p.Add(x, p.lookUp(p.typeTable+".weight", types))
	} else if p.typeTable != "" {
		x = p.Add(x, p.Slice(p.weights.get(p.Builder, p.typeTable+".weight"), 0, 0, 1, 1))
	}
	if p.positionTable != "" {
		if length > p.MaxTokens() {
			ir.Failf("it takes texts of at most %d tokens, not %d", p.MaxTokens(), length)
		}
		positions := p.feed[PositionIDs]
		if positions == nil {
			positions = p.Add(p.Iota(length), p.Int(tensor.Int64, int64(p.firstPosition())))
		}
		x = p.Add(x, p.lookUp(p.positionTable, positions))
	}
	p.mask = mask
	hidden := p.Equal(p.Unsqueeze(mask, 1, 2), p.Int(mask.DType, 0))
	p.bias = p.Where(hidden, p.Scalar(tensor.Float32, -math.MaxFloat32), p.Scalar(tensor.Float32, 0))
	if p.relativeBias != "" {
		p.bias = p.Add(p.biasByDistance(length), p.bias)
	}
	return x
}

// distances is [queries, keys]: how far each key lies after each query.
func (p *pass) distances(length int) *ir.Value {
	return p.Sub(p.Iota(length), p.Unsqueeze(p.Iota(length), 1))
}

// MPNet's buckets, which transformers fixes whatever the configuration says.
const (
	bucketsEachWay = 16
	farthest       = 128
)

// biasByDistance returns [heads, queries, keys]. Near distances have a bucket each, and far ones share them on a logarithmic scale.
func (p *pass) biasByDistance(length int) *ir.Value {
	const exact = bucketsEachWay / 2
	buckets := make([]int, 2*farthest+1)
	for i := range buckets {
		away := max(i-farthest, farthest-i)
		buckets[i] = away
		if away >= exact { // the nudge keeps a power of two from rounding into the bucket below
			buckets[i] = min(exact+int(math.Log2(float64(away)/exact)/math.Log2(farthest/exact)*exact+1e-9), bucketsEachWay-1)
		}
		if i > farthest {
			buckets[i] += bucketsEachWay
		}
	}
	byDistance := p.Transpose(p.lookUp(p.relativeBias+".weight", p.Ints(buckets...)), 1, 0)
	reach := p.Int(tensor.Int64, farthest)
	return p.Gather(byDistance, p.Add(p.Max(p.Min(p.distances(length), reach), p.Apply(ir.Neg, reach)), reach), 1)
}

func (p *pass) embedPatches() *ir.Value {
	pixels, kernel := p.feed[PixelValues], p.weights.get(p.Builder, p.inputTable+".weight")
	if kernel.Rank() != 4 {
		ir.Failf("the weight of %s has the shape %v, not four axes", p.inputTable, kernel.Shape)
	}
	attr := ir.ConvAttr{Strides: kernel.Shape[2:], Dilations: []int{1, 1}, Before: []int{0, 0}, After: []int{0, 0}, Groups: 1}
	grid := p.weights.plusBias(p.Builder, p.inputTable, p.MoveAxis(p.Conv(pixels, kernel, attr), 1, -1))
	rows, down, across, width := grid.Shape[0], grid.Shape[1], grid.Shape[2], grid.Shape[3]
	class := p.Broadcast(p.Reshape(p.weights.get(p.Builder, p.classToken), tensor.Shape{width}), tensor.Shape{rows, 1, width})
	return p.Add(p.Concat(1, class, p.Reshape(grid, tensor.Shape{rows, down * across, width})), p.patchPositions(down, across, width))
}

// patchPositions returns the embeddings of the class token's position, and of those of a grid of patches.
func (p *pass) patchPositions(down, across, width int) *ir.Value {
	table := p.Reshape(p.weights.get(p.Builder, p.positionTable), tensor.Shape{-1, width})
	side := int(math.Sqrt(float64(max(table.Shape[0]-1, 0))))
	if down == side && across == side {
		return table
	} else if !p.anyImageSize {
		ir.Failf("it takes images of %d x %d patches, not %d x %d", side, side, down, across)
	}
	grid := p.Reshape(p.Slice(table, 0, 1, side*side, 1), tensor.Shape{side, side * width})
	grid = p.Reshape(p.MatMul(p.Const(bicubic(side, down)), grid), tensor.Shape{down, side, width})
	grid = p.MatMul(p.Const(bicubic(side, across)), grid)
	return p.Concat(0, p.Slice(table, 0, 0, 1, 1), p.Reshape(grid, tensor.Shape{down * across, width}))
}

// bicubic returns the matrix [to, from] of PyTorch's bicubic interpolation without antialiasing.
func bicubic(from, to int) *tensor.Tensor {
	const a = -0.75
	matrix := tensor.New(tensor.Float32, tensor.Shape{to, from})
	for i := range to {
		centre := (float64(i)+0.5)*float64(from)/float64(to) - 0.5
		for tap := range 4 {
			source := int(math.Floor(centre)) - 1 + tap
			d := math.Abs(float64(source) - centre)
			weight := a * (d - 1) * (d - 2) * (d - 2)
			if d <= 1 {
				weight = ((a+2)*d-(a+3))*d*d + 1
			}
			at := i*from + min(max(source, 0), from-1)
			matrix.SetFloat(at, matrix.Float(at)+weight)
		}
	}
	return matrix
}
