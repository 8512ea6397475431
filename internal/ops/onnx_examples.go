package ops

import (
	"strings"

	"github.com/tensord/tensord/internal/onnx"
)

const (
	image       = `[[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]]`
	pooledImage = `"inputs": [` + image + `], "attrs": {"kernel_shape": [2, 2]}`
	filtered    = `"inputs": [` + image + `, [[[[1, 0], [0, -1]]]]], "attrs": {"pads": [0, 0, 1, 1]}`
	bytePairs   = `"inputs": [{"dtype": "uint8", "data": [12, 5]}, [2, 1]]`
)

var onnxExamples = map[string]string{
	"Conv": filtered, "ConvTranspose": filtered, "MaxPool": pooledImage, "AveragePool": pooledImage, "LpPool": pooledImage,
	"GlobalAveragePool": `"inputs": [` + image + `]`, "GlobalMaxPool": `"inputs": [` + image + `]`,
	"MatMul": twoMatrices, "Gemm": twoMatrices + `, "attrs": {"transB": 1}`, "Einsum": twoMatrices + `, "attrs": {"equation": "ij,kj->ik"}`,
	"Softmax": matrix, "LogSoftmax": matrix, "Transpose": matrix, "Flatten": matrix, "Shape": matrix, "Trilu": matrix, "NonZero": signedRow,
	"ArgMax": alongRows, "ArgMin": alongRows, "Gather": withIndices, "Concat": twoVectors + `, "attrs": {"axis": 0}`,
	"BitwiseAnd": bytePairs, "BitwiseOr": bytePairs, "BitwiseXor": bytePairs, "Mod": bytePairs,
	"And": twoMasks, "Or": twoMasks, "Xor": twoMasks,

	"Not":                `"inputs": [[true, false]]`,
	"BitwiseNot":         `"inputs": [{"dtype": "uint8", "data": [12, 5]}]`,
	"BitShift":           bytePairs + `, "attrs": {"direction": "LEFT"}`,
	"BitCast":            positiveRow + `, "attrs": {"to": "int32"}`,
	"Cast":               signedRow + `, "attrs": {"to": "int32"}`,
	"Where":              `"inputs": [[true, false], [1, 2], 0]`,
	"Reshape":            `"inputs": [[1, 2, 3, 4], [2, -1]]`,
	"Slice":              `"inputs": [[1, 2, 3, 4], [1], [3]]`,
	"Split":              `"inputs": [[1, 2, 3], [1, 2]]`,
	"Tile":               `"inputs": [[1, 2], [2]]`,
	"Pad":                `"inputs": [[1, 2, 3], [2, 0]], "attrs": {"mode": "reflect"}`,
	"TopK":               `"inputs": [[1, 5, 3], [2]]`,
	"OneHot":             `"inputs": [[2, 0], 3, [0, 1]]`,
	"Resize":             `"inputs": [[[1, 2]], null, [1, 2]], "attrs": {"mode": "linear"}`,
	"ConstantOfShape":    `"inputs": [[2]], "attrs": {"value": 7}`,
	"LayerNormalization": `"inputs": [[[1, 5, 3]], [1, 1, 2]], "attrs": {"epsilon": 1e-6}`,
}

// onnxExample returns a request for an operator, or "" where no small one comes to hand.
func onnxExample(o onnx.Operator) string {
	example, listed := onnxExamples[o.Name]
	switch elementwise := o.Family == "Elementwise" || o.Family == "Activations"; {
	case listed:
	case strings.HasPrefix(o.Name, "Reduce"):
		example = `"inputs": [[[1, 5, 3], [4, 2, 6]], [1]]`
	case elementwise && countRequired(o.Inputs) == 1 && !o.Inputs[0].Variadic:
		example = signedRow
	case elementwise:
		example = twoVectors
	default:
		return ""
	}
	return "{" + example + "}"
}
