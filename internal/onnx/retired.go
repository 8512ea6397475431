package onnx

import "github.com/tensord/tensord/internal/ir"

const retiredFamily = "Retired from ONNX"

// retiredLowerings are what converters from Caffe2, Core ML and CNTK wrote, and ONNX Runtime still loads.
var retiredLowerings = map[string]lowering{
	"Affine":             lowerActivation,
	"Crop":               lowerCrop,
	"DynamicSlice":       lowerSlice,
	"ImageScaler":        lowerImageScaler,
	"ParametricSoftplus": lowerParametricSoftplus,
	"Scale":              lowerScale,
	"ScaledTanh":         lowerActivation,
}

func lowerScale(b *ir.Builder, n *call) *ir.Value { return times(b, n.in(0), n.float("scale", 1)) }

func lowerImageScaler(b *ir.Builder, n *call) *ir.Value {
	x := n.image(0)
	if bias := n.floats("bias"); len(bias) > 0 {
		return b.Add(lowerScale(b, n), along(b, numbersLike(b, x, bias), 1, x.Rank()))
	}
	return lowerScale(b, n)
}

func lowerParametricSoftplus(b *ir.Builder, n *call) *ir.Value {
	return times(b, softplus(b, times(b, n.in(0), n.float("beta", 1))), n.float("alpha", 1))
}

// lowerCrop takes borders as left, top, right and bottom. A scale, if given, is the result's height and width.
func lowerCrop(b *ir.Builder, n *call) *ir.Value {
	x, border, size := n.ranked(0, 4), n.ints("border"), n.ints("scale")
	if len(border) != 4 || len(size) != 0 && len(size) != 2 {
		ir.Failf("it needs four borders, and two sizes or none")
	}
	if len(size) == 0 {
		size = []int{x.Shape[2] - border[1] - border[3], x.Shape[3] - border[0] - border[2]}
	}
	return b.Slice(b.Slice(x, 2, border[1], size[0], 1), 3, border[0], size[1], 1)
}
