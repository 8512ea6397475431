package matrix

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The names of Native values. Those of convolutions have an ir.ConvAttr and the kernel's shape as their convParams.
const (
	// packedProduct takes [m, k] and weights in panels.
	packedProduct = "packed_matmul"
	// patchProduct takes a padded image in the dtype that is computed in and, for each group, weights in panels.
	patchProduct = "conv"
	// winogradConv takes an image and, for each of the 36 points, weights in panels.
	winogradConv = "winograd_conv"
	// depthwiseConv takes an image and float32 weights [taps, channels], padded to whole vectors.
	depthwiseConv = "depthwise_conv"
	// sumPool is a depthwiseConv whose weights are ones. maxPool takes only the image.
	sumPool, maxPool = "sum_pool", "max_pool"
)

type convParams struct {
	ir.ConvAttr
	Kernel tensor.Shape
}

// Rewrite is backend.Target's. Weights are laid out here as the kernels read
// them, with the graph's own primitives, so that it happens once.
func Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, set *vec.Set) *ir.Value {
	switch {
	case old.Op == ir.MatMul:
		return rewriteProduct(b, args[0], args[1], set)
	case old.Op == ir.IntMatMul:
		return rewriteIntProduct(b, args, set)
	case old.Op == ir.IntConv:
		return rewriteIntConv(b, old, args, set)
	case old.Op == ir.Conv:
		return rewriteConv(b, old, args[0], args[1], set)
	case old.Op == ir.Reduce:
		return rewritePool(b, old, args[0])
	case old.Op == ir.Recurrent:
		return rewriteRecurrent(b, old, args, set)
	case old.Op == ir.PagedAttention, attentionTakes(args):
		return nil
	default:
		return b.Decompose(old, args...)
	}
}

// New prepares the kernel of a value that Rewrite has kept or made.
func New(k *backend.Kernel, set *vec.Set, threads int) (team.Kernel, error) {
	native, _ := k.Anchor.Attr.(ir.NativeAttr)
	switch {
	case k.Anchor.Op == ir.MatMul && wantsDots(k):
		return newDots(k, set, threads)
	case native.Name == packedProduct && hasFewRows(k, set):
		return newFewRows(k, set, threads)
	case k.Anchor.Op == ir.MatMul, native.Name == packedProduct, native.Name == patchProduct:
		return newProduct(k, set, threads)
	case k.Anchor.Op == ir.Attention:
		return newAttention(k, set, threads), nil
	case k.Anchor.Op == ir.PagedAttention:
		return newPaged(k, set, threads), nil
	case native.Name == recurrentLayer:
		return newRecurrent(k, set, threads), nil
	case native.Name == weightOnlyProduct:
		return newWeightOnly(k, set, threads)
	case native.Name == integerProduct, native.Name == integerConv:
		return newInteger(k, set, threads)
	case native.Name == bytePanels:
		return newBytePacking(k), nil
	case native.Name == winogradConv:
		return newWinograd(k, set, threads)
	case native.Name == depthwiseConv, native.Name == sumPool, native.Name == maxPool:
		return newDepthwise(k, set)
	default:
		return nil, fault.Errorf(fault.UnsupportedOp, "the CPU backend has no kernel for %v", k.Anchor.Op)
	}
}

// inPanels lays out [..., k, n] as [..., panels, k, width], with zeros in the columns beyond n.
func inPanels(b *ir.Builder, x *ir.Value, set *vec.Set) *ir.Value {
	last := x.Rank() - 1
	width := panelWidth(set.Kernel(computedIn(x.DType)), x.Shape[last])
	x = padColumns(b, x, width)
	return b.Copy(b.MoveAxis(b.Reshape(x, slices.Concat(x.Shape[:last], tensor.Shape{-1, width})), last, last-1))
}

// padColumns adds zeros along the last axis, up to a multiple of unit.
func padColumns(b *ir.Builder, x *ir.Value, unit int) *ir.Value {
	last := x.Rank() - 1
	if x.Shape[last]%unit == 0 {
		return x
	}
	after := make([]int, x.Rank())
	after[last] = team.RoundUp(x.Shape[last], unit) - x.Shape[last]
	return b.Pad(x, make([]int, x.Rank()), after, b.Scalar(x.DType, 0))
}

func rewriteProduct(b *ir.Builder, x, y *ir.Value, set *vec.Set) *ir.Value {
	if product := rewriteWeightOnly(b, x, y); product != nil {
		return product
	}
	if y.Rank() != 2 || !y.IsConstant() || x.IsConstant() || y.Splat() != nil || y.Shape[1] <= fewVectors {
		return b.MatMul(x, y)
	}
	shape := tensor.Shape{x.Shape[0], y.Shape[1]}
	attr := ir.NativeAttr{Name: packedProduct, MatrixOps: 2 * float64(shape.Elements()) * float64(x.Shape[1])}
	return b.Native(attr, x.DType, shape, x, inPanels(b, narrowWeights(b, y), set))
}

func rewriteConv(b *ir.Builder, old, x, weights *ir.Value, set *vec.Set) *ir.Value {
	last := x.Rank() - 1
	params := convParams{old.Attr.(ir.ConvAttr), weights.Shape[1:last]}
	native := func(name string, weights *ir.Value) *ir.Value {
		if _, l := x.Source(); x.Shape[last] > 1 && l.Strides[last] != 1 {
			x = b.Copy(x) // each element is read many times
		}
		return b.Native(ir.NativeAttr{Name: name, Params: params, MatrixOps: old.MatrixOps()}, old.DType, old.Shape, x, weights)
	}
	// [groups, taps * channels, filters]
	columns := b.Transpose(b.Reshape(weights, tensor.Shape{params.Groups, weights.Shape[0] / params.Groups, -1}), 0, 2, 1)
	switch {
	case params.Groups > 1 && weights.Shape[last] == 1 && depthwiseTakes(old, params):
		taps := b.Widen(b.Transpose(b.Squeeze(columns, 2), 1, 0))
		return native(depthwiseConv, b.Copy(padColumns(b, taps, set.Kernel(tensor.Float32).Lanes)))
	case params.Groups > 1 && weights.Shape[last] == 1:
		return b.Decompose(old, x, weights)
	case params.isPointwise():
		pixels := b.Reshape(x, tensor.Shape{-1, x.Shape[last]})
		return b.Reshape(rewriteProduct(b, pixels, b.Squeeze(columns, 0), set), old.Shape)
	case set.WinogradIn != nil && weights.IsConstant() && winogradPays(old, params):
		return native(winogradConv, winogradWeights(b, weights, set))
	default:
		edges := func(space []int) []int { return slices.Concat([]int{0}, space, []int{0}) }
		x = b.Widen(x)
		x = b.Pad(x, edges(params.Before), edges(params.After), b.Scalar(x.DType, 0))
		return native(patchProduct, inPanels(b, columns, set))
	}
}

func all(list []int, value int) bool {
	return !slices.ContainsFunc(list, func(n int) bool { return n != value })
}

func (p convParams) isPointwise() bool {
	return p.Groups == 1 && all(p.Kernel, 1) && all(p.Strides, 1) && all(p.Before, 0) && all(p.After, 0)
}
