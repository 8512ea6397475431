package tensor

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"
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

// misfitError says that a type cannot hold a number, and which can hold all of the data.
type misfitError struct {
	number        string
	dtype, better DType
}

func (e *misfitError) Error() string {
	return fmt.Sprintf("%v cannot hold %s; ask for dtype %v", e.dtype, e.number, e.better)
}

// inQuery spells out the advice of a misfitError for a file that declares no type.
func inQuery(err error) error {
	if misfit, ok := errors.AsType[*misfitError](err); ok {
		return fmt.Errorf("%w, with ?dtype=%v", err, misfit.better)
	}
	return err
}

// numberMisfit is the error for a number, one of all, that dtype cannot hold.
func numberMisfit(number jsonscan.Number, dtype DType, all iter.Seq[*jsonscan.Number]) error {
	text, candidates := number.String(), []DType{Int64, Uint64, Float32, Float64}
	if dtype.IsFloat() && !number.Plain {
		candidates = []DType{Float32, Float64}
	}
	keep := func(n *jsonscan.Number) bool {
		candidates = slices.DeleteFunc(candidates, func(candidate DType) bool {
			_, fits := numberBits(n, candidate, true)
			return !fits
		})
		return len(candidates) > 0
	}
	if !keep(&number) {
		return fmt.Errorf("no dtype can hold %s", text)
	}
	for other := range all {
		if !keep(other) {
			return fmt.Errorf("%v cannot hold %s, and no dtype holds all values up to %s exactly; "+
				"split them into two tensors, or end whole numbers in .0 to let them round", dtype, text, other.String())
		}
	}
	return &misfitError{text, dtype, candidates[0]}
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
