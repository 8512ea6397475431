package ops

import (
	"math"
	"math/big"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var makers = []*Operator{
	row("full", "", "A tensor with one value everywhere; float32, or bool for true and false", `"attrs": {"shape": [2, 3], "value": 7}`,
		lowerFull, required("shape", Integers), required("value", Number), anyDType),
	row("arange", "", "start, start + step... short of stop; int64, or float32 if any is a fraction", `"attrs": {"stop": 5}`,
		lowerArange, optional("start", Number, "0"), required("stop", Number), optional("step", Number, "1"), anyDType),
	row("randn", "", "Standard normal values; a seed gives the same ones on every device, up to rounding", `"attrs": {"shape": [2, 3], "seed": 1}`,
		lowerRandn, required("shape", Integers), optional("seed", Integer, "0"), optional("dtype", DType, `"float32"`)),
}

func (c *call) shape() tensor.Shape {
	shape := tensor.Shape(c.attrs["shape"].ints)
	if err := shape.Check(); err != nil {
		ir.Failf("%v", err)
	}
	return shape
}

func lowerFull(c *call) *ir.Value {
	as := Conversion{DType: c.dtypeOr(c.attrs["value"].number.DefaultDType()), Exact: !c.has("dtype")}
	return c.Broadcast(c.Const(c.numberAs("value", as)), c.shape())
}

func lowerArange(c *call) *ir.Value {
	if c.float("step") == 0 {
		ir.Failf("the step must not be 0")
	}
	if max(c.attrs["start"].number.Kind, c.attrs["stop"].number.Kind, c.attrs["step"].number.Kind) != tensor.KindFraction {
		return c.wholeRange(Conversion{DType: c.dtypeOr(tensor.Int64)}.numeric().DType)
	}
	dtype, start, step := c.dtypeOr(tensor.Float32), c.float("start"), c.float("step")
	if !dtype.IsFloat() {
		ir.Failf("%v needs a whole start, stop and step; ask for a float dtype", dtype)
	}
	count := math.Ceil((c.float("stop") - start) / step)
	if math.IsNaN(count) || math.IsInf(count, 0) || math.IsInf(step, 0) || count > tensor.MaxElements {
		ir.Failf("the range has too many values, or a start, stop or step that is not finite")
	}
	offsets := c.Mul(c.Cast(c.Iota(int(max(count, 0))), tensor.Float64), c.Scalar(tensor.Float64, step))
	return c.Cast(c.Add(offsets, c.Scalar(tensor.Float64, start)), dtype)
}

func (c *call) wholeRange(dtype tensor.DType) *ir.Value {
	whole := func(name string) int64 { return c.numberAs(name, Conversion{DType: tensor.Int64}).Int(0) }
	start, stop, step := whole("start"), whole("stop"), whole("step")
	var count int64
	if start != stop && (stop > start) == (step > 0) {
		// The distance may not fit an int64.
		steps := new(big.Int).Sub(big.NewInt(stop), big.NewInt(start))
		steps.Abs(steps).Sub(steps, big.NewInt(1)).Quo(steps, big.NewInt(step)).Abs(steps)
		if steps.Cmp(big.NewInt(tensor.MaxElements)) >= 0 {
			ir.Failf("the range has too many values")
		}
		count = steps.Int64() + 1
	}
	for _, end := range []int64{start, start + (count-1)*step} {
		held := c.Int(dtype, end).Splat().Int(0) == end && (end >= 0 || !dtype.IsUnsigned())
		if count > 0 && dtype.IsInteger() && !held {
			ir.Failf("%v cannot hold %d; ask for dtype int64", dtype, end)
		}
	}
	return c.Cast(c.Add(c.Mul(c.Iota(int(count)), c.Int(tensor.Int64, step)), c.Int(tensor.Int64, start)), dtype)
}

// lowerRandn hashes each element's position with the seed, so that no state
// passes between elements, and turns the two halves of the hash into a normal
// value by the Box-Muller transform.
func lowerRandn(c *call) *ir.Value {
	shape, dtype := c.shape(), c.attrs["dtype"].dtype
	if !dtype.IsFloat() {
		ir.Failf("the dtype must be a float, not %v", dtype)
	}
	key := c.scramble(c.word(uint64(c.integer("seed"))))
	bits := c.scramble(c.Add(c.Mul(c.Cast(c.Iota(shape.Elements()), tensor.Uint64), c.word(goldenRatio)), key))
	work := promote(dtype, tensor.Float32)
	uniform := func(bits *ir.Value) *ir.Value { // from the low 32 bits, in (0, 1]
		return c.Mul(c.Add(c.Cast(c.Cast(bits, tensor.Uint32), work), c.Scalar(work, 0.5)), c.Scalar(work, 0x1p-32))
	}
	radius := c.Apply(ir.Sqrt, c.Mul(c.Apply(ir.Log, uniform(c.Apply(ir.Shr, bits, c.word(32)))), c.Scalar(work, -2)))
	normal := c.Mul(radius, c.Apply(ir.Cos, c.Mul(uniform(bits), c.Scalar(work, 2*math.Pi))))
	return c.Reshape(c.Cast(normal, dtype), shape)
}

// goldenRatio is 2^64 over the golden ratio, the step of SplitMix64's counter.
const goldenRatio = 0x9e3779b97f4a7c15

func (c *call) word(bits uint64) *ir.Value { return c.Const(tensor.Of(nil, bits)) }

// scramble is one step of SplitMix64 from the state x.
func (c *call) scramble(x *ir.Value) *ir.Value {
	fold := func(x *ir.Value, shift uint64) *ir.Value {
		return c.Apply(ir.Xor, x, c.Apply(ir.Shr, x, c.word(shift)))
	}
	x = c.Add(x, c.word(goldenRatio))
	x = c.Mul(fold(x, 30), c.word(0xbf58476d1ce4e5b9))
	x = c.Mul(fold(x, 27), c.word(0x94d049bb133111eb))
	return fold(x, 31)
}
