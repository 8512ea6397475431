package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/tensord/tensord/tensor"
)

// InputTensorOf returns values as a tensor to upload or to use as an operand, bit for bit.
// A nil shape makes a vector. The server refuses a shape that does not fit the values.
func InputTensorOf[T tensor.Element](values []T, shape Shape) InputTensor {
	return InputTensor{
		Dtype:  new(DType(tensor.DTypeOf[T]().String())),
		Shape:  new(orVector(shape, len(values))),
		Base64: new(append([]byte{}, tensor.AsBytes(values)...)),
	}
}

// InferInputOf is InputTensorOf for an input of a model. It spells each value; InferTensors is far faster.
func InferInputOf[T tensor.Element](name string, values []T, shape Shape) InferInput {
	data := make(NestedValues, len(values))
	for i, value := range values {
		data[i].union = spell(value)
	}
	return InferInput{Name: name, Datatype: Datatype(tensor.DTypeOf[T]().Protocol()), Shape: orVector(shape, len(values)), Data: &data}
}

func orVector(shape Shape, length int) Shape {
	if shape == nil {
		return Shape{int64(length)}
	}
	return slices.Clone(shape)
}

func spell(value any) json.RawMessage {
	switch v := value.(type) {
	case float32:
		return spellFloat(float64(v), 32)
	case float64:
		return spellFloat(v, 64)
	default:
		return fmt.Append(nil, v)
	}
}

func spellFloat(v float64, bits int) json.RawMessage {
	switch {
	case math.IsNaN(v):
		return []byte(`"NaN"`)
	case math.IsInf(v, 1):
		return []byte(`"Infinity"`)
	case math.IsInf(v, -1):
		return []byte(`"-Infinity"`)
	default: // without an exponent, the server would take a large float's short form for an inexact integer
		return strconv.AppendFloat(nil, v, 'e', -1, bits)
	}
}

// Values returns a tensor's elements in row-major order, from either its data or its base64.
// T must be the tensor's dtype, or float32 for half precision.
func Values[T tensor.Element](t Tensor) ([]T, error) {
	t.Name = nil
	return decode[T](t)
}

// InferValues is Values for an output of a model.
func InferValues[T tensor.Element](output InferOutput) ([]T, error) {
	return decode[T](map[string]any{"dtype": output.Datatype, "shape": output.Shape, "data": output.Data})
}

func decode[T tensor.Element](fields any) ([]T, error) {
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	t, err := tensor.Read(bytes.NewReader(text), tensor.ReadOptions{Format: tensor.JSON})
	if err != nil {
		return nil, err
	}
	wanted := tensor.DTypeOf[T]()
	if t.DType != wanted && (!t.DType.IsHalf() || wanted != tensor.Float32) {
		return nil, fmt.Errorf("the tensor holds %v, not %v", t.DType, wanted)
	}
	return tensor.As[T](t.Cast(wanted).Data), nil
}
