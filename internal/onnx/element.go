package onnx

import (
	"fmt"

	"github.com/tensord/tensord/tensor"
)

// elementType is a value of TensorProto.DataType.
type elementType int

var elementTypes = map[elementType]struct {
	dtype tensor.DType // 0 where it is not supported
	name  string       // where the dtype does not say it
	bits  int          // for integers packed several to a byte, which are widened to the dtype
}{
	1: {dtype: tensor.Float32}, 2: {dtype: tensor.Uint8}, 3: {dtype: tensor.Int8}, 4: {dtype: tensor.Uint16},
	5: {dtype: tensor.Int16}, 6: {dtype: tensor.Int32}, 7: {dtype: tensor.Int64}, 9: {dtype: tensor.Bool},
	10: {dtype: tensor.Float16}, 11: {dtype: tensor.Float64}, 12: {dtype: tensor.Uint32}, 13: {dtype: tensor.Uint64},
	16: {dtype: tensor.BFloat16},

	21: {tensor.Uint8, "uint4", 4}, 22: {tensor.Int8, "int4", 4}, 25: {tensor.Uint8, "uint2", 2}, 26: {tensor.Int8, "int2", 2},

	// These hold the bit patterns of minifloats.
	17: {tensor.Uint8, "float8e4m3fn", 8}, 18: {tensor.Uint8, "float8e4m3fnuz", 8}, 19: {tensor.Uint8, "float8e5m2", 8},
	20: {tensor.Uint8, "float8e5m2fnuz", 8}, 23: {tensor.Uint8, "float4e2m1", 4},

	0: {name: "undefined"}, 8: {name: "string"}, 14: {name: "complex64"}, 15: {name: "complex128"}, 24: {name: "float8e8m0"},
}

func (e elementType) String() string {
	switch known, ok := elementTypes[e]; {
	case !ok:
		return fmt.Sprintf("type %d", int(e))
	case known.name != "":
		return known.name
	default:
		return known.dtype.String()
	}
}

// held returns the dtype that holds e's values, or 0.
func (e elementType) held() tensor.DType { return elementTypes[e].dtype }

// packedBits returns the width of an integer type narrower than a byte, and otherwise 0.
func (e elementType) packedBits() int { return elementTypes[e].bits }

func (e elementType) isPlain() bool { return e.held() != 0 && e.packedBits() == 0 }

func (e elementType) isCastTarget() bool {
	return e.isPlain() || e == stringElement || minifloats[e] != nil
}

// dtype returns the dtype that e is, and fails if there is none.
func (e elementType) dtype() tensor.DType {
	if !e.isPlain() {
		unsupportedf("tensors of %v are not supported", e)
	}
	return e.held()
}

func elementOf(dtype tensor.DType) elementType {
	for e := range elementTypes {
		if e.isPlain() && e.held() == dtype {
			return e
		}
	}
	return 0
}
