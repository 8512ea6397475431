package backendtest

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// precision holds a float dtype's figures.
type precision struct {
	// tolerance is the difference allowed, as a share of an element's size plus its tensor's typical size.
	tolerance float64
	// unit is the most that one rounding may differ by, as a share of the size.
	unit            float64
	least, greatest float64
}

var precisions = map[tensor.DType]precision{
	tensor.Float16:  {4e-3, 0x1p-10, 0x1p-24, 65504},
	tensor.BFloat16: {3.2e-2, 0x1p-7, 0x1p-133, 3.38e38},
	tensor.Float32:  {2e-5, 0x1p-23, 0x1p-149, math.MaxFloat32},
	// The unit covers the reference's own error too, which here is as large as a backend's.
	tensor.Float64: {1e-12, 0x1p-48, 0x1p-1074, math.MaxFloat64},
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func floatsOf(t *tensor.Tensor) []float64 { return tensor.As[float64](t.Cast(tensor.Float64).Data) }

// allowance returns the difference allowed at each size of element in a tensor.
// Its typical size counts because a sum near zero carries the rounding of its terms.
func allowance(dtype tensor.DType, values []float64) func(float64) float64 {
	var sizes []float64
	for i := 0; i < len(values); i += len(values)/1000 | 1 {
		if values[i] != 0 && isFinite(values[i]) {
			sizes = append(sizes, math.Abs(values[i]))
		}
	}
	typical, p := 0.0, precisions[dtype]
	if len(sizes) > 0 {
		slices.Sort(sizes)
		typical = sizes[(len(sizes)-1)/2]
	}
	return func(x float64) float64 { return p.tolerance*math.Abs(x) + p.tolerance*typical + 4*p.least }
}

// agree reports how a tensor differs from the reference's by more than its
// dtype's tolerance. Only floats have one, and NaN agrees with NaN.
func agree(got, want *tensor.Tensor, exact bool) error {
	if got.DType != want.DType || !got.Shape.Equal(want.Shape) {
		return fmt.Errorf("it is %v%v, not %v%v", got.DType, got.Shape, want.DType, want.Shape)
	}
	if bytes.Equal(got.Data, want.Data) {
		return nil
	}
	same := func(i int) bool { return got.Bits(i) == want.Bits(i) }
	if want.DType.IsFloat() {
		g, w := floatsOf(got), floatsOf(want)
		allowed := allowance(want.DType, w)
		same = func(i int) bool {
			return g[i] == w[i] || math.IsNaN(g[i]) && math.IsNaN(w[i]) || !exact && isFinite(w[i]) && math.Abs(g[i]-w[i]) <= allowed(w[i])
		}
	}
	wrong, examples := 0, ""
	for i := range want.Len() {
		if same(i) {
			continue
		}
		wrong++
		if wrong <= 4 {
			examples += fmt.Sprintf("; element %d is %v (%#x), not %v (%#x)", i, got.Float(i), got.Bits(i), want.Float(i), want.Bits(i))
		}
	}
	if wrong > 0 {
		return fmt.Errorf("%d of %d elements are wrong%s", wrong, want.Len(), examples)
	}
	return nil
}

// rounds reports whether backends may differ on v, given the same arguments.
func rounds(v *ir.Value) bool {
	if body, _ := v.Inner(); body != nil {
		return slices.ContainsFunc(body.Values, rounds)
	}
	if !v.DType.IsFloat() {
		return false
	}
	switch v.Op {
	case ir.Input, ir.Const, ir.Neg, ir.Abs, ir.Sign, ir.Floor, ir.Ceil, ir.Round, ir.Max, ir.Min, ir.Rem,
		ir.Where, ir.Cast, ir.Bitcast, ir.Copy, ir.View, ir.Pad, ir.Concat, ir.Gather, ir.Part, ir.CacheWrite,
		ir.Forest: // whose leaves in these tests add up exactly
		return false
	case ir.Scatter, ir.Reduce, ir.SegmentReduce:
		return combineOf(v) == ir.Sum || combineOf(v) == ir.Product
	default:
		return true
	}
}

// combineOf returns the Combine of a Reduce, Scan or Scatter.
func combineOf(v *ir.Value) ir.Combine {
	if attr, ok := v.Attr.(ir.ReduceAttr); ok {
		return attr.Combine
	}
	return v.Attr.(ir.Combine)
}

// exactValues tells, by ID, the values that no rounding reaches. They get no tolerance.
func exactValues(g *ir.Graph) []bool {
	exact := make([]bool, len(g.Values))
	for _, v := range g.Values {
		exact[v.ID] = !rounds(v) && !slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return !exact[arg.ID] })
	}
	return exact
}
