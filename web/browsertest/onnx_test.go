package browsertest

import (
	"encoding/binary"
	"strings"
)

// number and field encode protobuf's two kinds of field.
func number(tag byte, value int) string {
	return string(binary.AppendUvarint([]byte{tag << 3}, uint64(value)))
}

func field(tag byte, parts ...string) string {
	value := strings.Join(parts, "")
	return string(binary.AppendUvarint([]byte{tag<<3 | 2}, uint64(len(value)))) + value
}

// onnxModel applies an operator to a float32 vector of two values, and to the bytes of a matrix with two columns, if given.
func onnxModel(op, input string, weights ...string) string {
	const irVersion, opset, float32Type = 8, 17, 1
	node := field(1, input)
	graph := field(11, field(1, input), field(2, field(1, number(1, float32Type), field(2, field(1, number(1, 2))))))
	for _, data := range weights {
		node += field(1, "w")
		graph += field(5, number(1, len(data)/8), number(1, 2), number(2, float32Type), field(8, "w"), field(9, data))
	}
	graph += field(1, node, field(2, "y"), field(4, op)) + field(12, field(1, "y"), field(2, field(1, number(1, float32Type))))
	return number(1, irVersion) + field(8, number(2, opset)) + field(7, graph)
}
