package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// minifloat describes a float of 8 or 4 bits. No dtype is one: a graph holds its values as float32.
type minifloat struct {
	exponent, mantissa, bias int
	largest                  float64
	// unsignedZero says that the pattern of -0 is the only NaN.
	unsignedZero, infinities bool
}

var minifloats = map[elementType]*minifloat{
	17: {exponent: 4, mantissa: 3, bias: 7, largest: 448},
	18: {exponent: 4, mantissa: 3, bias: 8, largest: 240, unsignedZero: true},
	19: {exponent: 5, mantissa: 2, bias: 15, largest: 57344, infinities: true},
	20: {exponent: 5, mantissa: 2, bias: 16, largest: 57344, unsignedZero: true},
	23: {exponent: 2, mantissa: 1, bias: 1, largest: 6},
}

// value returns the number that a bit pattern stands for.
func (f *minifloat) value(pattern int) float64 {
	signBit, unit := 1<<(f.exponent+f.mantissa), 1<<f.mantissa
	exponent, mantissa := pattern&(signBit-1)/unit, pattern%unit
	size := math.Ldexp(float64(mantissa+unit*min(exponent, 1)), max(exponent, 1)-f.bias-f.mantissa)
	switch {
	case size > f.largest && f.infinities && mantissa == 0:
		size = math.Inf(1)
	case size > f.largest, f.unsignedZero && pattern == signBit:
		size = math.NaN()
	}
	if pattern&signBit != 0 {
		return -size
	}
	return size
}

// decode turns bit patterns, one to a byte, into float32.
func (f *minifloat) decode(b *ir.Builder, patterns *ir.Value) *ir.Value {
	return b.Gather(floatVector(b, generate(2<<(f.exponent+f.mantissa), f.value)), b.Cast(patterns, tensor.Int32), 0)
}

// round returns the nearest values that the format holds, ties to even, as float32.
func (f *minifloat) round(b *ir.Builder, given *ir.Value, saturate bool) *ir.Value {
	x := b.Cast(given, tensor.Float32)
	if saturate || f.exponent+f.mantissa < 7 { // four bits have no pattern for what lies beyond
		x = clamp(b, x, -f.largest, f.largest)
	}
	const exponentBits = 0x7f80_0000
	binade := b.Bitcast(b.And(b.Bitcast(x, tensor.Int32), b.Int(tensor.Int32, exponentBits)), tensor.Float32)
	step := times(b, clamp(b, binade, math.Ldexp(1, 1-f.bias), 2*f.largest), math.Ldexp(1, -f.mantissa))
	y := b.Mul(b.Apply(ir.Round, b.Div(x, step)), step)
	beyond := like(b, x, math.NaN())
	if f.infinities {
		beyond = times(b, x, math.Inf(1))
	}
	if f.unsignedZero {
		y = orZero(b, b.Not(b.Equal(y, like(b, y, 0))), y)
	}
	return b.Where(within(b, y, -f.largest, f.largest), y, beyond)
}

// setMinifloat makes the first output x, rounded to a minifloat.
func (n *call) setMinifloat(x *ir.Value, element elementType) *ir.Value {
	n.results[0] = value{tensor: minifloats[element].round(n.scope.b, x, n.int("saturate", 1) != 0), packed: element}
	return nil
}
