package jsonscan

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
	"unsafe"
)

// Number is a decimal number as it was written, so that it can be rounded once, to any type.
type Number struct {
	text []byte
	// The magnitude is digits × 10^exponent, unless long.
	digits   uint64
	exponent int
	long     bool // digits other than zero did not fit
	finite   bool
	// Negative is also set for -0.
	Negative bool
	// Plain says that the number has neither a point nor an exponent.
	Plain bool
}

// ScanNumber reads the number at the start of text and returns its length, or 0
// if there is none. Beyond JSON it takes NaN, Infinity, -Infinity and leading zeros.
func ScanNumber(text []byte) (number Number, n int) {
	n = number.Scan(text)
	return number, n
}

// Scan is ScanNumber into v, for loops over many values.
func (v *Number) Scan(text []byte) int {
	v.Negative = len(text) > 0 && text[0] == '-'
	v.digits, v.exponent, v.long, v.finite, v.Plain = 0, 0, false, true, true
	start := 0
	if v.Negative {
		start = 1
	}
	i := v.scanDigits(text, start)
	if i == start {
		return v.scanWord(text, start)
	}
	if i < len(text) && text[i] == '.' {
		end := v.scanFraction(text, i+1)
		if end == i+1 {
			return 0
		}
		v.exponent -= end - (i + 1)
		v.Plain, i = false, end
	}
	if i < len(text) && text[i]|0x20 == 'e' {
		v.Plain, i = false, v.scanExponent(text, i+1)
	}
	v.text = text[:i]
	return i
}

// leadingDigits returns the first eight bytes of text less '0' each, and how many of them lead as digits.
func leadingDigits(text []byte) (word uint64, count int) {
	const zeros, aboveNine, tops = 0x3030303030303030, 0x7676767676767676, 0x8080808080808080
	word = binary.LittleEndian.Uint64(text) - zeros
	return word, bits.TrailingZeros64((word|(word+aboveNine))&tops) / 8
}

var wholePowers = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8}

// scanFraction is scanDigits, eight at a time and with no branch on their number, which varies at random.
func (v *Number) scanFraction(text []byte, i int) int {
	for len(text)-i >= 8 {
		word, count := leadingDigits(text[i:])
		over, shifted := bits.Mul64(v.digits, wholePowers[count])
		if over != 0 || shifted > 1e19 {
			break
		}
		word <<= 64 - 8*uint(count)
		word = (word*10 + word>>8) & 0x00ff00ff00ff00ff
		word = (word*100 + word>>16) & 0x0000ffff0000ffff
		v.digits = shifted + (word*10000+word>>32)&0xffffffff
		i += count
		if count < 8 {
			return i
		}
	}
	return v.scanDigits(text, i)
}

// SkipDecimals passes over numbers like -1.5 that each have a comma after them,
// and returns how many there were and their length. It stops at anything else,
// and near the end of text. Unless fractions is set, it also stops at a point.
func SkipDecimals(text []byte, fractions bool) (count, length int) {
	const longest = 64
	for ; len(text)-length >= longest; count++ {
		window, i := (*[longest]byte)(text[length:]), 0
		if window[0] == ' ' {
			i++
		}
		if window[i] == '-' {
			i++
		}
		_, digits := leadingDigits(window[i:])
		i += digits
		if digits > 0 && window[i] == '.' && fractions {
			_, digits = leadingDigits(window[i+1:])
			_, second := leadingDigits(window[i+9:])
			_, third := leadingDigits(window[i+17:])
			i += 1 + digits + digits/8*(second+second/8*third)
		}
		if digits == 0 || window[i] != ',' {
			break
		}
		length += i + 1
	}
	return count, length
}

func (v *Number) scanDigits(text []byte, i int) int {
	const lastSafe = math.MaxUint64 / 10
	digits := v.digits
	for ; i < len(text); i++ {
		digit := uint64(text[i] - '0')
		switch {
		case digit > 9:
			v.digits = digits
			return i
		case digits < lastSafe, digits == lastSafe && digit <= math.MaxUint64%10 && !v.long:
			digits = digits*10 + digit
		default:
			v.exponent++
			v.long = v.long || digit != 0
		}
	}
	v.digits = digits
	return i
}

func (v *Number) scanExponent(text []byte, i int) int {
	sign := 1
	if i < len(text) && (text[i] == '-' || text[i] == '+') {
		if text[i] == '-' {
			sign = -1
		}
		i++
	}
	start, exponent := i, 0
	for ; i < len(text) && text[i]-'0' <= 9; i++ {
		exponent = min(exponent*10+int(text[i]-'0'), 1<<40)
	}
	if i == start {
		return 0
	}
	v.exponent += sign * exponent
	return i
}

func (v *Number) scanWord(text []byte, start int) int {
	end := 0
	if bytes.HasPrefix(text[start:], []byte("Infinity")) {
		end = start + len("Infinity")
	} else if bytes.HasPrefix(text, []byte("NaN")) {
		end = len("NaN")
	}
	v.text, v.finite, v.Plain = text[:end], false, false
	return end
}

// String returns the number as it was written, cut short for a message.
func (v *Number) String() string {
	if len(v.text) > 40 {
		return string(v.text[:40]) + "..."
	}
	return string(v.text)
}

// Finite reports whether the number is neither NaN nor an infinity.
func (v *Number) Finite() bool { return v.finite }

// Whole returns the magnitude of a whole number below 2^64, however it is spelled.
func (v *Number) Whole() (magnitude uint64, ok bool) {
	if v.long || !v.finite {
		return 0, false
	}
	magnitude = v.digits
	for e := v.exponent; e < 0 && magnitude != 0; e++ {
		if magnitude%10 != 0 {
			return 0, false
		}
		magnitude /= 10
	}
	for e := v.exponent; e > 0 && magnitude != 0; e-- {
		var over uint64
		over, magnitude = bits.Mul64(magnitude, 10)
		if over != 0 {
			return 0, false
		}
	}
	return magnitude, true
}

// Int64 returns a whole number that an int64 holds.
func (v *Number) Int64() (int64, bool) {
	magnitude, ok := v.Whole()
	if v.Negative {
		return -int64(magnitude), ok && magnitude <= 1<<63
	}
	return int64(magnitude), ok && magnitude < 1<<63
}

// exactPowers are the powers of ten that a float64 holds exactly.
var exactPowers = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
	1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22}

// estimate is within two units in the last place, and correctly rounded if digits is below 2^53.
func (v *Number) estimate() (f float64, ok bool) {
	if !v.finite || v.exponent <= -len(exactPowers) || v.exponent >= len(exactPowers) {
		return 0, false
	}
	f = float64(v.digits)
	if v.exponent < 0 {
		f /= exactPowers[-v.exponent]
	} else {
		f *= exactPowers[v.exponent]
	}
	var sign uint64
	if v.Negative { // compiles to no branch, which random signs would defeat
		sign = 1 << 63
	}
	return math.Float64frombits(math.Float64bits(f) | sign), true
}

// Float64 returns the nearest float64: an infinity beyond its range.
func (v *Number) Float64() float64 {
	if f, ok := v.estimate(); ok && v.digits < 1<<53 {
		return f
	}
	return v.parse(64)
}

// Float32 returns the nearest float32: an infinity beyond its range.
func (v *Number) Float32() float32 {
	// The estimate decides unless it lies next to the middle between two float32 values.
	const dropped, middle, margin = 1<<29 - 1, 1 << 28, 8
	if f, ok := v.estimate(); ok && math.Float64bits(f)&dropped-(middle-margin) > 2*margin {
		return float32(f)
	}
	return float32(v.parse(32))
}

func (v *Number) parse(size int) float64 {
	// Scan has checked the syntax, and a range error comes with the right infinity.
	f, _ := strconv.ParseFloat(unsafe.String(unsafe.SliceData(v.text), len(v.text)), size)
	if math.IsNaN(f) {
		return math.Float64frombits(0x7ff8 << 48) // the NaN that NumPy writes; Go's has a payload
	}
	return f
}
