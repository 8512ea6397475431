package vec

import (
	"math"
	"sync"
)

const (
	tableBits = 8
	tableSize = 1 << tableBits
)

// powerTable lets short series in float64 give all the digits of a float32 power.
type powerTable struct {
	// These are of 1 + i/tableSize, whose logarithm to base 2 is log.
	nearest [tableSize]struct{ inverse, log float64 }
	// roots holds the bits of 2^(i/tableSize).
	roots [tableSize]uint64
}

var sharedPowerTable = sync.OnceValue(func() *powerTable {
	t := new(powerTable)
	for i := range tableSize {
		share := float64(i) / tableSize
		t.nearest[i].inverse, t.nearest[i].log = 1/(1+share), math.Log2(1+share)
		t.roots[i] = math.Float64bits(math.Exp2(share))
	}
	return t
})

// singlePower leaves to math.Pow what is not finite, a base of zero, and a result far outside float32's range.
func singlePower(dst, x, y line[float32], n int) {
	const (
		fractionBits = 52
		dropped      = fractionBits - tableBits
		// Adding shifter rounds to a multiple of 1/tableSize, which is then counted in the lowest bits.
		shifter = 0x1.8p52 / tableSize
	)
	t := sharedPowerTable()
	for j := range n {
		base, exponent := float64(*x.at(j)), float64(*y.at(j))
		if exponent == 3 { // as in GELU's tanh form
			*dst.at(j) = float32(base * base * base)
			continue
		}
		// base = 2^whole * (1 + i/tableSize) * (1+r)
		bits := math.Float64bits(base)
		rounded := bits + 1<<(dropped-1)
		whole, nearest := int64(rounded>>fractionBits)-1023, &t.nearest[rounded>>dropped%tableSize]
		r := math.Float64frombits(bits-uint64(whole)<<fractionBits)*nearest.inverse - 1
		log := exponent * (float64(whole) + nearest.log + r*(math.Log2E-r*(math.Log2E/2)+r*r*(math.Log2E/3-r*(math.Log2E/4))))
		if !(base > 0 && base <= math.MaxFloat32 && math.Abs(log) < 200) {
			*dst.at(j) = float32(math.Pow(base, exponent))
			continue
		}
		shifted := log + shifter
		steps, rest := math.Float64bits(shifted), log-(shifted-shifter)
		scale := math.Float64frombits(t.roots[steps%tableSize] + steps>>tableBits<<fractionBits)
		*dst.at(j) = float32(scale * (1 + rest*math.Ln2 + rest*rest*(math.Ln2*math.Ln2/2+rest*(math.Ln2*math.Ln2*math.Ln2/6))))
	}
}
