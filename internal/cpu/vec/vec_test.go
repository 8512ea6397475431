package vec

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func eachAssembly(t *testing.T, test func(t *testing.T, s *Set)) {
	if len(Supported()) == 1 {
		t.Skip("there is no assembly for this processor")
	}
	for _, name := range Supported()[:len(Supported())-1] {
		s, err := New(name)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func row(values []float32) Tile { return Tile{P: unsafe.Pointer(&values[0]), Col: 4} }

var specials = []float32{
	0, float32(math.Copysign(0, -1)), 1, -1, float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN()),
	math.MaxFloat32, -math.MaxFloat32, math.SmallestNonzeroFloat32, 88.72, 88.73, -103.9, -104, 0.5, 2.5,
}

func TestFunctionsAreWithinAFewUlp(t *testing.T) {
	x := slices.Clone(specials)
	for bits := uint64(0); bits < 1<<32; bits += 40_009 {
		x = append(x, math.Float32frombits(uint32(bits)))
	}
	for v := float32(-16); v < 16; v += 0.000_41 {
		x = append(x, v)
	}
	eachAssembly(t, func(t *testing.T, s *Set) {
		for op, limit := range map[ir.Op]float64{
			ir.Exp: 1.5, ir.Log: 1.5, ir.Tanh: 2, ir.Erf: 2, ir.Sigmoid: 3, ir.Gelu: 8, ir.Sqrt: 0.5, ir.Floor: 0, ir.Ceil: 0, ir.Round: 0,
		} {
			got, worst := make([]float32, len(x)), 0.0
			s.Unary(op, tensor.Float32)(row(got), row(x), 1, len(x))
			for i := range x {
				exact := floatFunctions[op](float64(x[i]))
				off := ulpsOff(got[i], exact)
				worst = max(worst, off)
				if isNaN(off) || off > limit {
					t.Fatalf("%v(%v) = %v, which is %.1f ulp from %v", op, x[i], got[i], off, exact)
				}
			}
			t.Logf("%v: at most %.2f ulp", op, worst)
		}
	})
}

// Each angle is a row of its own, since one that is too large takes its whole row to plain Go.
func TestWavesAreWithinTwoUlpEvenBesideTheirZeros(t *testing.T) {
	x := slices.Clone(specials)
	for bits := uint64(0); bits < 1<<32; bits += 40_009 {
		x = append(x, math.Float32frombits(uint32(bits)))
	}
	for quarters := -90_000.0; quarters < 90_000; quarters++ {
		x = append(x, float32(quarters*math.Pi/2))
	}
	column := func(values []float32) Tile { return Tile{P: unsafe.Pointer(&values[0]), Row: 4, Col: 4} }
	eachAssembly(t, func(t *testing.T, s *Set) {
		for _, op := range []ir.Op{ir.Sin, ir.Cos} {
			alone, together := slices.Clone(x), slices.Clone(x)
			s.Unary(op, tensor.Float32)(column(alone), column(alone), len(x), 1)
			for chunk := range slices.Chunk(together, 100) {
				s.Unary(op, tensor.Float32)(row(chunk), row(chunk), 1, len(chunk))
			}
			for i := range x {
				exact := floatFunctions[op](float64(x[i]))
				for _, got := range []float32{alone[i], together[i]} {
					if off := ulpsOff(got, exact); !(off <= 2) || exact == 0 && math.Signbit(exact) != math.Signbit(float64(got)) {
						t.Fatalf("%v(%v) = %v, which is %.1f ulp from %v", op, x[i], got, off, exact)
					}
				}
			}
		}
	})
}

func TestCompoundsRoundAsTheirPartsDo(t *testing.T) {
	const f32 = tensor.Float32
	x := slices.Clone(specials)
	for v := float32(-120); v < 120; v += 0.013 {
		x = append(x, v, v*1e3, v*1e-7)
	}
	for _, name := range Supported() {
		s, _ := New(name)
		got, want, half := make([]float32, len(x)), make([]float32, len(x)), Tile{P: unsafe.Pointer(&make([]uint16, len(x))[0]), Col: 2}
		compare := func(op ir.Op, what string) {
			s.Unary(op, f32)(row(got), row(x), 1, len(x))
			for i := range x {
				if got[i] != want[i] && (!isNaN(got[i]) || !isNaN(want[i])) {
					t.Fatalf("%s: %s of %v is %v, not %v", name, what, x[i], got[i], want[i])
				}
			}
		}
		s.Unary(ir.Sigmoid, f32)(row(want), row(x), 1, len(x))
		s.Binary(ir.Mul, f32)(row(want), row(want), row(x), 1, len(x))
		compare(SiLU, "SiLU")
		s.Cast(f32, tensor.Float16)(half, row(x), 1, len(x))
		s.Cast(tensor.Float16, f32)(row(want), half, 1, len(x))
		compare(RoundToFloat16, "the rounding")
	}
}

func TestPowersAreRoundedAlmostExactly(t *testing.T) {
	var x, y []float32
	for _, base := range specials {
		for _, exponent := range append([]float32{3, -3, 4, 1e-30}, specials...) {
			x, y = append(x, base), append(y, exponent)
		}
	}
	rng := rand.New(rand.NewPCG(7, 8))
	for range 100_000 {
		base := []float32{math.Float32frombits(rng.Uint32() >> 1), 1 + float32(rng.NormFloat64()*1e-3), float32(rng.IntN(12))}[rng.IntN(3)]
		wide := float32((600*rng.Float64() - 300) / math.Log2(float64(base)))
		x, y = append(x, base, base), append(y, wide, float32(rng.IntN(9)-2))
	}
	got := make([]float32, len(x))
	portable().Binary(ir.Pow, tensor.Float32)(row(got), row(x), row(y), 1, len(x))
	for i := range x {
		if exact := math.Pow(float64(x[i]), float64(y[i])); !(ulpsOff(got[i], exact) <= 0.501) {
			t.Fatalf("%v to the power of %v is %v, not %v", x[i], y[i], got[i], exact)
		}
	}
}

func TestVectorsFindTheExtremesThatPlainGoFinds(t *testing.T) {
	eachAssembly(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(9, 10))
		for round := range 600 {
			rows, cols, combine := 1+rng.IntN(20), 1+rng.IntN(200), []ir.Combine{ir.ArgMax, ir.ArgMin}[rng.IntN(2)]
			values, rare := make([]float32, rows*cols), 1+rng.IntN(300)
			for i := range values {
				values[i] = []float32{float32(rng.IntN(41) - 20), specials[4], specials[5], specials[rng.IntN(2)]}[round%4]
				if rng.IntN(rare) == 0 {
					values[i] = specials[rng.IntN(10)]
				}
			}
			x, down, limit := Tile{unsafe.Pointer(&values[0]), 4 * cols, 4}, rng.IntN(2), &values[rng.IntN(len(values))]
			results := func(s *Set) []int64 {
				e := s.Extreme(combine, tensor.Float32)
				best := slices.Repeat([]float32{float32(combine.Identity(tensor.Float32).Float(0))}, 200)
				places := slices.Repeat([]int64{math.MaxInt64}, len(best))
				e.Take(Tile{unsafe.Pointer(&best[0]), 4 * (1 - down), 4 * down}, Tile{unsafe.Pointer(&places[0]), 8 * (1 - down), 8 * down}, x, 5, down, 1-down, rows, cols)
				return append(places, int64(e.Find(x, cols, unsafe.Pointer(limit))))
			}
			if got, want := results(s), results(portable()); !slices.Equal(got, want) {
				t.Fatalf("round %d, %v of %d x %d: got %v, not %v", round, combine, rows, cols, got, want)
			}
		}
	})
}

func ulpsOff(got float32, exact float64) float64 {
	if got == float32(exact) || isNaN(got) && isNaN(exact) {
		return 0
	}
	_, exponent := math.Frexp(max(math.Abs(exact), 0x1p-126))
	return math.Abs(float64(got)-exact) / math.Ldexp(1, exponent-24)
}

func TestSoftmaxPassesAreWithinAFewUlp(t *testing.T) {
	eachAssembly(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(5, 6))
		for cols := 1; cols <= 140; cols++ {
			scores := make([]float32, cols+1)
			for j := range scores {
				scores[j] = []float32{-rng.Float32(), -90 * rng.Float32(), -math.MaxFloat32, float32(math.Inf(-1))}[rng.IntN(4)]
			}
			scores[rng.IntN(cols)], scores[cols] = 0, 7
			got, highest, total, exactTotal := slices.Clone(scores), []float32{-5}, []float32{1}, 1.0
			s.Softmax.Highest(row(highest), row(got), 1, cols)
			s.Softmax.Powers(row(total), row(got), row(highest), 1, cols)
			for j, score := range scores[:cols] {
				exact := math.Exp(float64(score))
				exactTotal += exact
				if !(math.Abs(float64(got[j])-exact) <= exact*0x1p-22+0x1p-126) {
					t.Fatalf("the power of %v is %v, not %v", score, got[j], exact)
				}
			}
			if highest[0] != 0 || got[cols] != 7 || !(math.Abs(float64(total[0])/exactTotal-1) <= 1e-6) {
				t.Fatalf("%d columns: the highest is %v, the total %v for %v, and what follows them %v", cols, highest, total, exactTotal, got[cols])
			}
		}
	})
}

// sample is memory for a tile with room all around, full of small whole numbers, whose sums are exact, and special values.
func sample(rng *rand.Rand, dtype tensor.DType, special bool) *tensor.Tensor {
	t := tensor.New(dtype, tensor.Shape{4096})
	for i := range t.Len() {
		t.SetInt(i, int64(rng.IntN(9)-4))
		if special && rng.IntN(8) == 0 {
			t.SetFloat(i, float64(specials[rng.IntN(7)]))
		}
	}
	return t
}

// Exact routines must give the plain ones' bits, and write nothing else, at every size and stride.
func TestAssemblyMatchesPlainGo(t *testing.T) {
	const f32 = tensor.Float32
	type routine func(dst Tile, args []Tile, rows, cols int)
	type exact struct {
		name   string
		dtypes []tensor.DType // the result's first
		of     func(*Set) routine
	}
	unary := func(f Unary) routine { return func(dst Tile, a []Tile, rows, cols int) { f(dst, a[0], rows, cols) } }
	routines := []exact{{"where", []tensor.DType{f32, tensor.Bool, f32, f32}, func(s *Set) routine {
		return func(dst Tile, a []Tile, rows, cols int) { s.Where(4)(dst, a[0], a[1], a[2], rows, cols) }
	}}, {"mul_add", []tensor.DType{f32, f32, f32, f32}, func(s *Set) routine {
		return func(dst Tile, a []Tile, rows, cols int) { s.MulAdd(dst, a[0], a[1], a[2], rows, cols) }
	}}, {"equal", []tensor.DType{tensor.Bool, tensor.Int32, tensor.Int32}, func(s *Set) routine {
		return func(dst Tile, a []Tile, rows, cols int) {
			s.Binary(ir.Equal, tensor.Int32)(dst, a[0], a[1], rows, cols)
		}
	}}}
	for _, op := range []ir.Op{ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min, ir.Equal, ir.Less, ir.LessEqual} {
		result := map[bool]tensor.DType{false: f32, true: tensor.Bool}[op.IsComparison()]
		routines = append(routines, exact{op.String(), []tensor.DType{result, f32, f32}, func(s *Set) routine {
			return func(dst Tile, a []Tile, rows, cols int) { s.Binary(op, f32)(dst, a[0], a[1], rows, cols) }
		}})
	}
	for _, op := range []ir.Op{ir.Neg, ir.Abs, ir.Sqrt, ir.Round, RoundToFloat16} {
		routines = append(routines, exact{fmt.Sprint(op), []tensor.DType{f32, f32}, func(s *Set) routine { return unary(s.Unary(op, f32)) }})
	}
	for _, combine := range []ir.Combine{ir.Sum, ir.Largest, ir.Smallest} {
		routines = append(routines, exact{combine.String(), []tensor.DType{f32, f32}, func(s *Set) routine { return unary(s.Fold(combine, f32)) }})
	}
	for _, pair := range [][]tensor.DType{{f32, f32}, {f32, tensor.Float16}, {f32, tensor.BFloat16}, {f32, tensor.Uint8}, {f32, tensor.Bool}, {tensor.Float16, f32}} {
		routines = append(routines, exact{"cast", pair, func(s *Set) routine { return unary(s.Cast(pair[1], pair[0])) }})
	}
	plain := portable()
	eachAssembly(t, func(t *testing.T, s *Set) {
		rng := rand.New(rand.NewPCG(3, 4))
		for _, r := range routines {
			var memory [2][]*tensor.Tensor
			for _, dtype := range r.dtypes {
				memory[0], memory[1] = append(memory[0], sample(rng, dtype, false)), append(memory[1], sample(rng, dtype, true))
			}
			for cols := 1; cols <= 140; cols++ {
				rows, data := 1+rng.IntN(19), memory[cols%2]
				tile := func(t *tensor.Tensor, layouts ...[2]int) Tile {
					strides, size := layouts[rng.IntN(len(layouts))], t.DType.Size()
					return Tile{unsafe.Pointer(&t.Data[99*size]), strides[0] * size, strides[1] * size}
				}
				var args []Tile
				for _, t := range data[1:] {
					args = append(args, tile(t, [2]int{cols, 1}, [2]int{cols + 3, 1}, [2]int{0, 1}, [2]int{1, 0}, [2]int{1, rows}))
				}
				got := &tensor.Tensor{DType: data[0].DType, Shape: data[0].Shape, Data: bytes.Clone(data[0].Data)}
				want := &tensor.Tensor{DType: got.DType, Shape: got.Shape, Data: bytes.Clone(got.Data)}
				r.of(s)(tile(got, [2]int{cols + 1, 1}), args, rows, cols)
				r.of(plain)(tile(want, [2]int{cols + 1, 1}), args, rows, cols)
				for i := range got.Len() {
					if got.Bits(i) != want.Bits(i) && (!isNaN(got.Float(i)) || !isNaN(want.Float(i))) {
						t.Fatalf("%s %v of %d x %d with %v: element %d is %v, not %v", r.name, r.dtypes, rows, cols, args, i-99, got.Float(i), want.Float(i))
					}
				}
			}
		}
	})
}

func TestUnknownSetIsRefusedWithTheChoices(t *testing.T) {
	if _, err := New("sse9"); err == nil || !bytes.Contains([]byte(err.Error()), []byte(Portable)) {
		t.Errorf("got %v", err)
	}
}
