package onnxtest

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensord/tensord/tensor"
)

// Dense returns the file of a model whose output y is its input x, of any number of rows, times a float32 matrix.
func Dense(matrix *tensor.Tensor) []byte { return dense(matrix, "") }

// dense leaves the matrix to the file at a location, if there is one.
func dense(matrix *tensor.Tensor, location string) []byte {
	nested := func(field protowire.Number, parts ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
	}
	number := func(field protowire.Number, value int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(value))
	}
	const float32Type = 1
	port := func(field protowire.Number, name string, width int) []byte {
		shape := nested(2, nested(1, nested(2, []byte("batch"))), nested(1, number(1, width)))
		return nested(field, nested(1, []byte(name)), nested(2, nested(1, number(1, float32Type), shape)))
	}
	product := nested(1, nested(1, []byte("x")), nested(1, []byte("w")), nested(2, []byte("y")), nested(4, []byte("MatMul")))
	data := nested(9, matrix.Data)
	if location != "" {
		data = append(nested(13, nested(1, []byte("location")), nested(2, []byte(location))), number(14, 1)...)
	}
	weight := nested(5, number(1, matrix.Shape[0]), number(1, matrix.Shape[1]), number(2, float32Type), nested(8, []byte("w")), data)
	graph := nested(7, product, weight, port(11, "x", matrix.Shape[0]), port(12, "y", matrix.Shape[1]))
	return slices.Concat(number(1, 10), graph, nested(8, number(2, 18)))
}

// Scale returns the file of a Dense that multiplies rows of two values by a factor.
func Scale(factor float32) string {
	return string(Dense(tensor.Of(tensor.Shape{2, 2}, factor, 0, 0, factor)))
}

// ExternalScale is Scale with its weights in a file of their own, at a location.
func ExternalScale(location string, factor float32) (model, weights string) {
	matrix := tensor.Of(tensor.Shape{2, 2}, factor, 0, 0, factor)
	return string(dense(matrix, location)), string(matrix.Data)
}
