package tensor

import (
	"math"
	"strconv"
)

// AppendJSONValues appends the elements from first up to end, with commas
// between them and no brackets. Floats read back to the same bits; NaN and the
// infinities are quoted. Strings must have passed CheckText.
func (t *Tensor) AppendJSONValues(text []byte, first, end int) []byte {
	if t.DType == String {
		return t.appendJSONStrings(text, first, end)
	}
	for i := first; i < end; i++ {
		if i > first {
			text = append(text, ',')
		}
		start := len(text)
		text = appendElement(text, t, i)
		if last := text[len(text)-1]; last == 'N' || last == 'y' {
			text = append(text, '"', '"')
			copy(text[start+1:], text[start:len(text)-2])
			text[start] = '"'
		}
	}
	return text
}

func appendElement(text []byte, t *Tensor, i int) []byte {
	switch {
	case t.DType == Float64:
		return appendFloat(text, As[float64](t.Data)[i], 64)
	case t.DType.IsFloat():
		return appendFloat(text, toFloat(t.Bits(i), t.DType), 32)
	case t.DType == Bool:
		return strconv.AppendBool(text, t.Data[i] != 0)
	case t.DType.IsSigned():
		return strconv.AppendInt(text, t.Int(i), 10)
	}
	return strconv.AppendUint(text, t.Bits(i), 10)
}

func appendFloat(text []byte, v float64, size int) []byte {
	magnitude := math.Abs(v)
	switch {
	case math.IsNaN(v):
		return append(text, "NaN"...)
	case math.IsInf(v, 1):
		return append(text, "Infinity"...)
	case math.IsInf(v, -1):
		return append(text, "-Infinity"...)
	case v == 0 && math.Signbit(v):
		return append(text, "-0.0"...) // many parsers read -0 as the integer 0
	case magnitude < 1<<63 && v == math.Trunc(v):
		// All digits, since the shortest spelling may be a whole number that the type cannot hold.
		return strconv.AppendInt(text, int64(v), 10)
	case magnitude < 1e-5 || magnitude >= 1<<63:
		return strconv.AppendFloat(text, v, 'e', -1, size)
	}
	return strconv.AppendFloat(text, v, 'f', -1, size)
}
