package tensor

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"

	"github.com/tensord/tensord/internal/jsonscan"
)

// Whether a value from a file fits a type. Every reader follows the same rule:
// fractions round to a float type, and any other change of a value is an error.

// numberBits returns a number's bit pattern in a type. Unless exact, float types take every number.
func numberBits(number *jsonscan.Number, dtype DType, exact bool) (pattern uint64, fits bool) {
	if !dtype.IsFloat() {
		magnitude, whole := number.Whole()
		return wholeBits(magnitude, number.Negative), whole && holdsWhole(dtype, magnitude, number.Negative)
	}
	switch dtype {
	case Float64:
		pattern = math.Float64bits(number.Float64())
	case Float32:
		pattern = uint64(math.Float32bits(number.Float32()))
	default:
		pattern = fromFloat(float64(number.Float32()), dtype)
	}
	if !exact {
		return pattern, true
	}
	if number.Plain {
		if magnitude, whole := number.Whole(); whole {
			return pattern, holdsWhole(dtype, magnitude, number.Negative)
		}
	}
	return pattern, !number.Finite() || !math.IsInf(toFloat(pattern, dtype), 0)
}

func wholeBits(magnitude uint64, negative bool) uint64 {
	if negative {
		return -magnitude
	}
	return magnitude
}

func holdsWhole(dtype DType, magnitude uint64, negative bool) bool {
	significant := bits.Len64(magnitude) - bits.TrailingZeros64(magnitude)
	switch {
	case magnitude == 0:
		return true
	case dtype == Float32:
		return significant <= 24
	case dtype == Float64:
		return significant <= 53
	case dtype == Float16:
		return significant <= 11 && magnitude < 1<<16
	case dtype == BFloat16:
		return significant <= 8
	case dtype == Bool:
		return magnitude == 1 && !negative
	case dtype.IsUnsigned():
		return !negative && bits.Len64(magnitude) <= 8*dtype.Size()
	case negative:
		magnitude--
	}
	return bits.Len64(magnitude) < 8*dtype.Size()
}

// numberMisfit says that dtype cannot hold a number, and which type can.
func numberMisfit(number *jsonscan.Number, dtype DType) error {
	magnitude, whole := number.Whole()
	better := Float64
	switch {
	case whole && holdsWhole(Int64, magnitude, number.Negative) && (number.Plain || !dtype.IsFloat()):
		better = Int64
	case whole && !number.Negative && (number.Plain || !dtype.IsFloat()):
		better = Uint64
	default:
		if _, fits := numberBits(number, Float32, true); fits {
			better = Float32
		} else if _, fits := numberBits(number, Float64, true); !fits {
			return fmt.Errorf("no dtype can hold %s", number.String())
		}
	}
	return fmt.Errorf("%v cannot hold %s; ask for dtype %v", dtype, number.String(), better)
}

// convertExact fills out from a tensor of another type. Errors count values from first.
func convertExact(out, in *Tensor, first int) error {
	if in.DType == Float64 && out.DType == Float32 && narrowFloats(As[float32](out.Data), As[float64](in.Data)) {
		return nil
	}
	for i := range in.Len() {
		from := in.Bits(i)
		to := Convert(from, in.DType, out.DType)
		if !survives(from, in.DType, to, out.DType) {
			text := appendElement(nil, in, i)
			if in.DType.IsFloat() {
				text = strconv.AppendFloat(nil, in.Float(i), 'g', -1, 64)
			}
			return invalidf("value %d of the data: %v cannot hold %s; keep dtype %v, and use the cast operator to convert with loss",
				first+i, out.DType, text, in.DType)
		}
		out.SetBits(i, to)
	}
	return nil
}

// narrowFloats is the usual conversion, NumPy's default type to ours. It gives up at an infinity.
func narrowFloats(out []float32, in []float64) bool {
	for i, v := range in {
		if math.Abs(v) > math.MaxFloat32 {
			return false
		}
		out[i] = float32(v)
	}
	return true
}

func survives(from uint64, fromType DType, to uint64, toType DType) bool {
	if !fromType.IsFloat() {
		wide := Convert(from, fromType, Int64)
		negative := fromType.IsSigned() && int64(wide) < 0
		return holdsWhole(toType, wholeBits(wide, negative), negative)
	}
	v := toFloat(from, fromType)
	if toType.IsFloat() {
		return math.IsInf(v, 0) || !math.IsInf(toFloat(to, toType), 0)
	}
	return v == math.Trunc(v) && math.Abs(v) < 1<<64 && holdsWhole(toType, uint64(math.Abs(v)), v < 0)
}

func normalizeBools(data []byte) {
	for i, b := range data {
		data[i] = min(b, 1)
	}
}
