// Package tensor holds element types, shapes and host tensors, and reads and
// writes them as JSON, npy, safetensors and CSV.
//
// Other programs may import it: its exported names keep working in later releases.
package tensor

import (
	"fmt"
	"math"
	"unsafe"
)

// Tensor is a dense, row-major array in host memory.
type Tensor struct {
	DType DType
	Shape Shape
	// Data holds the elements, little-endian. A bool is one byte, 0 or 1.
	// A string is its length in four bytes and then its bytes, as in the Open Inference Protocol.
	Data []byte
}

// Element is a Go type that elements can be seen as. Float16 and BFloat16 are seen as uint16.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// New returns a tensor of zeros, or of empty strings. The shape must have passed Check.
func New(dtype DType, shape Shape) *Tensor {
	size := shape.Bytes(dtype)
	if dtype == String {
		size = LengthBytes * shape.Elements()
	}
	// Whole words keep the data aligned for every element type.
	return &Tensor{DType: dtype, Shape: shape, Data: AsBytes(make([]uint64, (size+7)/8))[:size]}
}

// Of returns a tensor that shares its memory with values. It panics if their count is not the shape's.
func Of[T Element](shape Shape, values ...T) *Tensor {
	if len(values) != shape.Elements() {
		panic(fmt.Sprintf("tensor: %d values for shape %v", len(values), shape))
	}
	return &Tensor{DType: DTypeOf[T](), Shape: shape, Data: AsBytes(values)}
}

// DTypeOf returns the element type that stands for T.
func DTypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case int8:
		return Int8
	case int16:
		return Int16
	case int32:
		return Int32
	case int64:
		return Int64
	case uint8:
		return Uint8
	case uint16:
		return Uint16
	case uint32:
		return Uint32
	case uint64:
		return Uint64
	case float32:
		return Float32
	default:
		return Float64
	}
}

// As sees bytes as elements, without a copy.
func As[T Element](data []byte) []T {
	count := len(data) / int(unsafe.Sizeof(*new(T)))
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), count)
}

// AsBytes sees elements as bytes, without a copy.
func AsBytes[T Element](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}

// Len returns the number of elements.
func (t *Tensor) Len() int { return t.Shape.Elements() }

// Bits returns element i's bit pattern, zero-extended.
func (t *Tensor) Bits(i int) uint64 {
	switch t.DType.Size() {
	case 1:
		return uint64(t.Data[i])
	case 2:
		return uint64(As[uint16](t.Data)[i])
	case 4:
		return uint64(As[uint32](t.Data)[i])
	default:
		return As[uint64](t.Data)[i]
	}
}

// SetBits sets element i to the low bits of a pattern.
func (t *Tensor) SetBits(i int, bits uint64) {
	switch t.DType.Size() {
	case 1:
		t.Data[i] = byte(bits)
	case 2:
		As[uint16](t.Data)[i] = uint16(bits)
	case 4:
		As[uint32](t.Data)[i] = uint32(bits)
	default:
		As[uint64](t.Data)[i] = bits
	}
}

// Float returns element i, of any type, as the nearest float64.
func (t *Tensor) Float(i int) float64 {
	return math.Float64frombits(Convert(t.Bits(i), t.DType, Float64))
}

// SetFloat sets element i, of any type, by Convert's rules.
func (t *Tensor) SetFloat(i int, v float64) {
	t.SetBits(i, Convert(math.Float64bits(v), Float64, t.DType))
}

// Int returns element i, of any type, as an int64 by Convert's rules.
func (t *Tensor) Int(i int) int64 { return int64(Convert(t.Bits(i), t.DType, Int64)) }

// SetInt sets element i, of any type, by Convert's rules.
func (t *Tensor) SetInt(i int, v int64) { t.SetBits(i, Convert(uint64(v), Int64, t.DType)) }

// Cast returns t's values in another type, by Convert's rules: t itself if it has that type.
func (t *Tensor) Cast(to DType) *Tensor {
	if t.DType == to {
		return t
	}
	out := New(to, t.Shape)
	for i := range t.Len() {
		out.SetBits(i, Convert(t.Bits(i), t.DType, to))
	}
	return out
}
