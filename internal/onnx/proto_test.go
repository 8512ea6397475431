package onnx_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// The functions here write onnx.proto's messages. Each returns fields of the message around it.

// Values of TensorProto.DataType.
const (
	float32Type  = 1
	int64Type    = 7
	complexType  = 14
	boolType     = 9
	exponentType = 24
	int4Type     = 22
)

func message(number protowire.Number, fields ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(fields...))
}

func text(number protowire.Number, value string) []byte { return message(number, []byte(value)) }

func numbers(number protowire.Number, values ...int) (fields []byte) {
	for _, v := range values {
		fields = protowire.AppendVarint(protowire.AppendTag(fields, number, protowire.VarintType), uint64(v))
	}
	return fields
}

// words writes a field for each name in a list, where _ is the empty one.
func words(number protowire.Number, list string) (fields []byte) {
	for _, word := range strings.Fields(list) {
		fields = append(fields, text(number, strings.TrimPrefix(word, "_"))...)
	}
	return fields
}

func model(opset int, graph ...[]byte) []byte {
	return slices.Concat(numbers(1, 10), message(7, graph...), message(8, numbers(2, opset)))
}

func nodeFields(op, inputs, outputs string, more ...[]byte) []byte {
	return slices.Concat(words(1, inputs), words(2, outputs), text(4, op), slices.Concat(more...))
}

func node(op, inputs, outputs string, more ...[]byte) []byte {
	return message(1, nodeFields(op, inputs, outputs, more...))
}

func attribute(name string, fields ...[]byte) []byte {
	return message(5, text(1, name), slices.Concat(fields...))
}

func intsAttribute(name string, values ...int) []byte { return attribute(name, numbers(8, values...)) }

func floatField(value float32) []byte {
	return protowire.AppendFixed32(protowire.AppendTag(nil, 2, protowire.Fixed32Type), math.Float32bits(value))
}

func graphAttribute(name string, graph ...[]byte) []byte {
	return attribute(name, message(6, graph...))
}

// port declares an input (11) or an output (12). Without sizes it takes any rank.
func port(number protowire.Number, name string, element int, sizes ...int) []byte {
	var dims, shape []byte
	for _, size := range sizes {
		if size < 0 {
			dims = append(dims, message(1, text(2, "batch"))...)
		} else {
			dims = append(dims, message(1, numbers(1, size))...)
		}
	}
	if sizes != nil {
		shape = message(2, dims)
	}
	return message(number, text(1, name), message(2, message(1, numbers(1, element), shape)))
}

func input(name string, element int, sizes ...int) []byte { return port(11, name, element, sizes...) }

func output(name string, element int) []byte { return port(12, name, element) }

func tensorFields(name string, element int, shape []int, data ...[]byte) []byte {
	return slices.Concat(numbers(1, shape...), numbers(2, element), text(8, name), slices.Concat(data...))
}

func initializer(name string, t *tensor.Tensor) []byte {
	element := map[tensor.DType]int{tensor.Float32: float32Type, tensor.Int64: int64Type, tensor.Bool: boolType}[t.DType]
	return message(5, tensorFields(name, element, t.Shape, message(9, t.Data)))
}

// external is the initializer w, of floats, whose entries are keys and values in turn.
func external(count int, entries ...string) []byte {
	fields := tensorFields("w", float32Type, []int{count}, numbers(14, 1))
	for entry := range slices.Chunk(entries, 2) {
		fields = append(fields, message(13, text(1, entry[0]), text(2, entry[1]))...)
	}
	return message(5, fields)
}

// function is a field of a model, in the domain that local puts a node in.
func function(name, inputs, outputs string, fields ...[]byte) []byte {
	return message(25, text(1, name), text(10, "local"), words(4, inputs), words(5, outputs), message(9, numbers(2, 18)), slices.Concat(fields...))
}

var local = text(7, "local")

// unaryModel computes the floats y from the floats x.
func unaryModel(graph ...[]byte) []byte {
	return model(21, input("x", float32Type), output("y", float32Type), slices.Concat(graph...))
}

func vector[T tensor.Element](values ...T) *tensor.Tensor {
	return tensor.Of(tensor.Shape{len(values)}, values...)
}

func scalar[T tensor.Element](value T) *tensor.Tensor { return tensor.Of(nil, value) }

func parse(t testing.TB, file []byte) *onnx.Model {
	t.Helper()
	m, err := onnx.Parse(file, onnx.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func requireOutput(t *testing.T, run onnxtest.Run, m *onnx.Model, want *tensor.Tensor, inputs ...*tensor.Tensor) {
	t.Helper()
	got, err := run(m, inputs)
	if err == nil {
		err = onnxtest.Conformance.Compare(got[0], want)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func requireError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, onnx.ErrInvalid) {
		t.Fatalf("got %v, want a refusal that says %q", err, phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q does not say %q", err, phrase)
		}
	}
}
