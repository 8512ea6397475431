package main

import "math"

// The polynomials are minimax fits, by Lawson's iteration, of what their comments say.

// ln 2 in two parts. The first has few bits, so that its multiples are exact.
const (
	ln2High = 0.693359375
	ln2Low  = math.Ln2 - ln2High
)

// expFloor is where e^x rounds to zero.
const expFloor = -104

func (g *gen) exp(x value) value {
	return g.scaledExp(g.atMost(g.atLeast(x, expFloor), 89), nil)
}

// scaledExp returns e^(x+tail), for a tiny or nil tail, as 2^n * e^r. It overwrites x, which is near float32's range.
func (g *gen) scaledExp(x, tail value) value {
	n := g.apply(g.VCVTPS2DQ, g.mul(x, g.number(math.Log2E)))
	// Zero comes from a mask, since an underflow costs some processors a hundred cycles.
	remains := g.compare(notLessEqual, x, g.number(expFloor))
	whole := g.apply(g.VCVTDQ2PS, n)
	r := g.lessLogs(x, whole)
	if tail != nil {
		r = g.add(r, tail)
	}
	power := g.expNearZero(r)
	if g.hasMasks() {
		return g.apply(func(o ...Op) { g.VSCALEFPS_Z(o[0], o[1], o[2], o[3]) }, remains, power, whole)
	}
	// 2^n goes on in two halves, so that the result may be subnormal or infinite.
	half := g.apply(g.VPSRAD, n, immediate(1))
	power = g.apply(g.VPADDD, power, g.apply(g.VPSLLD, half, immediate(23)))
	rest := g.apply(g.VPADDD, g.apply(g.VPSLLD, g.apply(g.VPSUBD, n, half), immediate(23)), g.number(1))
	return g.mul(power, g.and(remains, rest))
}

// lessLogs changes x to x - n ln 2.
func (g *gen) lessLogs(x, n value) value {
	return g.addProduct(g.addProduct(x, n, g.number(-ln2High)), n, g.number(-ln2Low))
}

// expNearZero returns e^r for |r| <= ln(2)/2.
func (g *gen) expNearZero(r value) value {
	return g.polynomial(r, 1, 1, 0.499999934, 0.166665206, 0.0416683879, 0.00836871541, 0.00138145999)
}

func (g *gen) log(x value) value {
	subnormal := g.compare(less, x, g.number(0x1p-126))
	normal := g.where(subnormal, g.mul(x, g.number(0x1p23)), x)
	// normal = 2^n * (1+f), with 1+f between sqrt(1/2) and sqrt(2)
	n := g.apply(g.VPSRAD, g.apply(g.VPSUBD, normal, g.number(math.Sqrt2/2)), immediate(23))
	f := g.sub(g.apply(g.VPSUBD, normal, g.apply(g.VPSLLD, n, immediate(23))), g.number(1))
	whole := g.sub(g.apply(g.VCVTDQ2PS, n), g.and(g.lanesOf(subnormal), g.number(23)))
	// (log(1+f) - f) / f^2
	y := g.mul(g.mul(f, f), g.polynomial(f, -0.5, 0.333333318, -0.250008217, 0.200012205, -0.166233264,
		0.142018873, -0.131606477, 0.127608306, -0.0763220883))
	y = g.addProduct(g.add(g.addProduct(y, whole, g.number(ln2Low)), f), whole, g.number(ln2High))
	infinity := float32(math.Inf(1))
	y = g.where(g.compare(less, x, g.number(infinity)), y, x)
	y = g.where(g.compare(equal, x, g.number(0)), g.number(-infinity), y)
	return g.or(y, g.lanesOf(g.compare(less, x, g.number(0))))
}

// split returns the whole number n that is nearest to x*factor, and 2^(n+shift), which must be a normal number.
func (g *gen) split(x value, factor float32, shift int) (n, power value) {
	// Adding this leaves the exponent's field in the lowest bits.
	shifter := g.number(0x1.8p23 + 127 + float32(shift))
	shifted := update(g.VFMADD213PS, g.load(x), g.load(g.number(factor)), shifter)
	return g.sub(shifted, shifter), g.apply(g.VPSLLD, shifted, immediate(23))
}

// sigmoid is s / (s + s e^-x), with an s so small that the sum stays finite for as long as the result is not zero.
func (g *gen) sigmoid(x value) value {
	const shift, s = -32, 0x1p-32
	x = g.atMost(g.atLeast(g.neg(x), -20), -expFloor)
	n, power := g.split(x, math.Log2E, shift)
	return g.div(g.load(g.number(s)), update(g.VFMADD213PS, power, g.expNearZero(g.lessLogs(x, n)), g.number(s)))
}

func (g *gen) tanh(x value) value {
	a := g.atMost(g.abs(x), 10)
	large := g.add(g.div(g.load(g.number(-2)), g.add(g.scaledExp(g.add(a, a), nil), g.number(1))), g.number(1))
	square := g.mul(a, a)
	// (tanh(a)/a - 1) / a^2, in a^2, below 0.625
	small := g.mul(square, g.polynomial(square, -0.333332839, 0.133314912, -0.0537434953, 0.020650579, -0.00571703656))
	small = update(g.VFMADD213PS, small, a, a)
	return g.or(g.where(g.compare(less, a, g.number(0.625)), small, large), g.sign(x))
}

func (g *gen) erf(x value) value {
	a := g.atMost(g.abs(x), 4)
	// log(erfc(a)), in a-1, from 1 to 4
	large := g.sub(g.load(g.number(1)), g.scaledExp(g.polynomial(g.sub(a, g.number(1)),
		-1.84960552, -2.63896682, -0.843118336, -0.0415006904, 0.00989089587, -0.00182616638, 0.000185574893), nil))
	// erf(a)/a - 1, in a^2, below 1
	small := g.polynomial(g.mul(a, a),
		0.128379166, -0.376126271, 0.112836002, -0.0268544446, 0.00518953534, -0.000802084128, 7.88911953e-05)
	small = update(g.VFMADD213PS, small, a, a)
	return g.or(g.where(g.compare(less, a, g.number(1)), small, large), g.sign(x))
}

// gelu takes |x| times the normal distribution's tail off the positive part of x, which avoids the cancellation in 1 + erf.
func (g *gen) gelu(x value) value {
	const shift, s = 32, 0x1p-32 // so that the power of two is normal
	a := g.atMost(g.abs(x), 14.5)
	positive := g.sub(x, g.apply(g.VMINPS, x, g.number(0)))
	// erfc(a/sqrt 2) / (2 e^(-a^2/2)), as a ratio
	factor := g.div(g.polynomial(a, 0.5*s, 0.438294811*s, 0.183235037*s, 0.0406331935*s, 0.0041163045*s),
		g.polynomial(a, 1, 1.6744746, 1.20250272, 0.469470365, 0.101858759, 0.0103179255))
	n, power := g.split(g.mul(a, a), -math.Log2E/2, shift)
	factor = g.mul(factor, g.mul(power, a))
	// r = a^2 + 2n ln 2, with the square not rounded
	r := g.addProduct(g.addProduct(g.mul(n, g.number(2*ln2High)), a, a), n, g.number(2*ln2Low))
	// e^(-r/2), for |r| <= ln 2
	return update(g.VFNMADD231PS, positive, factor, g.polynomial(r, 1.00000007, -0.499999845, 0.124997226, -0.020834473, 0.00261974234, -0.000259299497))
}

func (g *gen) sin(x value) value { return g.apply(g.VXORPS, g.wave(g.abs(x), 0), g.sign(x)) }
func (g *gen) cos(x value) value { return g.wave(g.abs(x), 1) }

// wave returns the sine of a plus some quarter turns. It overwrites a, which lies between 0 and 2^17.
func (g *gen) wave(a value, quarters uint32) value {
	n := g.apply(g.VCVTPS2DQ, g.mul(a, g.number(2/math.Pi)))
	whole := g.apply(g.VCVTDQ2PS, n)
	for _, part := range []float32{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50} { // of pi/2
		g.addProduct(a, whole, g.number(-part))
	}
	square := g.mul(a, a)
	// (sin(a)/a - 1) / a^2, and cos(a), in a^2, below 0.8
	sine := g.mul(square, g.polynomial(square, -0.1666665319, 0.0083320709, -0.0001950307))
	sine = update(g.VFMADD213PS, sine, a, a)
	cosine := g.polynomial(square, 1, -0.5, 0.041666643183, -0.0013887194226, 2.4419196342e-05)
	n = g.apply(g.VPADDD, n, g.bits(quarters))
	even := g.compare(equal, g.apply(g.VCVTDQ2PS, g.and(n, g.bits(1))), g.number(0))
	return g.apply(g.VXORPS, g.where(even, sine, cosine), g.sign(g.apply(g.VPSLLD, n, immediate(30))))
}

// minimum is NaN if either is, and takes -0 before +0: one of the two orders yields each.
func (g *gen) minimum(x, y value) value {
	if g.isa == neon {
		return g.apply(g.VMINPS, x, y)
	}
	return g.or(g.apply(g.VMINPS, x, y), g.apply(g.VMINPS, y, x))
}

func (g *gen) maximum(x, y value) value {
	if g.isa == neon {
		return g.apply(g.VMAXPS, x, y)
	}
	if g.hasMasks() {
		const largerWithItsSign = 0b01_01 // orders the zeros, but passes over a NaN
		larger := g.apply(g.VRANGEPS, x, y, immediate(largerWithItsSign))
		return update(g.VADDPS, larger, g.compare(unordered, x, y), x, y)
	}
	return g.or(g.and(g.apply(g.VMAXPS, x, y), g.apply(g.VMAXPS, y, x)), g.lanesOf(g.compare(unordered, x, y)))
}

// rounded returns the function that rounds to a whole number in one of the processor's modes.
func (g *gen) rounded(mode uint8) func(value) value {
	const quietly = 8
	return func(x value) value {
		if g.hasMasks() {
			return g.apply(g.VRNDSCALEPS, x, immediate(mode|quietly))
		}
		return g.apply(func(o ...Op) { g.VROUNDPS(o[0], o[1], o[2]) }, x, immediate(mode|quietly))
	}
}
