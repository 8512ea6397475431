package tensor

import (
	"fmt"
	"strings"
)

// DType is the type of a tensor's elements. The zero value is no valid type.
type DType uint8

// The element types.
const (
	Bool DType = iota + 1
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	// String has elements of any bytes and any length, usually UTF-8. They stay on the host.
	String
)

var dtypes = [...]struct {
	name, protocol string
	size           int
}{
	Bool:     {"bool", "BOOL", 1},
	Int8:     {"int8", "INT8", 1},
	Int16:    {"int16", "INT16", 2},
	Int32:    {"int32", "INT32", 4},
	Int64:    {"int64", "INT64", 8},
	Uint8:    {"uint8", "UINT8", 1},
	Uint16:   {"uint16", "UINT16", 2},
	Uint32:   {"uint32", "UINT32", 4},
	Uint64:   {"uint64", "UINT64", 8},
	Float16:  {"float16", "FP16", 2},
	BFloat16: {"bfloat16", "BF16", 2},
	Float32:  {"float32", "FP32", 4},
	Float64:  {"float64", "FP64", 8},
	String:   {"string", "BYTES", 0},
}

// DTypes lists the element types of a fixed size: all but String.
func DTypes() []DType {
	all := make([]DType, 0, Float64)
	for d := Bool; d <= Float64; d++ {
		all = append(all, d)
	}
	return all
}

// ParseDType reads a type's name in any letter case, as tensord ("float32") or
// the Open Inference Protocol ("FP32") spells it.
func ParseDType(name string) (DType, error) {
	for d := Bool; d <= String; d++ {
		if strings.EqualFold(name, dtypes[d].name) || strings.EqualFold(name, dtypes[d].protocol) {
			return d, nil
		}
	}
	return 0, fmt.Errorf("unknown dtype %.40q; use bool, int8 to int64, uint8 to uint64, "+
		"float16, bfloat16, float32, float64 or string", name)
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return d >= Bool && d <= String }

func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("dtype(%d)", uint8(d))
	}
	return dtypes[d].name
}

// Protocol returns the Open Inference Protocol's name for d, such as "FP32".
func (d DType) Protocol() string { return dtypes[d].protocol }

// Size returns the bytes of one element, and 0 for String.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d >= Float16 && d <= Float64 }

// IsHalf reports whether d is Float16 or BFloat16.
func (d DType) IsHalf() bool { return d == Float16 || d == BFloat16 }

// IsInteger reports whether d is a signed or unsigned integer type.
func (d DType) IsInteger() bool { return d >= Int8 && d <= Uint64 }

// IsSigned reports whether d is a signed integer type.
func (d DType) IsSigned() bool { return d >= Int8 && d <= Int64 }

// IsUnsigned reports whether d is an unsigned integer type.
func (d DType) IsUnsigned() bool { return d >= Uint8 && d <= Uint64 }

// MarshalText writes the type's name.
func (d DType) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a name as ParseDType does.
func (d *DType) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDType(string(text))
	return err
}
