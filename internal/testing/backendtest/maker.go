package backendtest

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var (
	allTypes    = tensor.DTypes()
	numberTypes = allTypes[1:]
	floatTypes  = []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64}
	// One dtype of each size, for work that only moves elements.
	sizeTypes = []tensor.DType{tensor.Uint8, tensor.Float16, tensor.Float32, tensor.Int64}
)

const (
	f16 = tensor.Float16
	f32 = tensor.Float32
)

// maker builds a graph together with its inputs.
type maker struct {
	*ir.Builder
	rng    *rand.Rand
	inputs []*tensor.Tensor
}

func newMaker(seed uint64) *maker {
	return &maker{Builder: &ir.Builder{}, rng: rand.New(rand.NewPCG(seed, 0))}
}

// finish names each value's origin after its primitive, for Options.OnHost to pick from.
func (m *maker) finish(outputs []*ir.Value) (*ir.Graph, []*tensor.Tensor) {
	g := ir.Extract(outputs...)
	for _, v := range g.Values {
		v.Origin.Op = v.Op.String()
	}
	return g, m.inputs
}

// table collects cases. Each is seeded by its name.
type table []Case

func (t *table) add(name string, large bool, trace func(m *maker) []*ir.Value) {
	*t = append(*t, Case{Name: name, Large: large, Build: func() (*ir.Graph, []*tensor.Tensor) {
		m := newMaker(uint64(crc32.ChecksumIEEE([]byte(name))))
		var outputs []*ir.Value
		if err := ir.Try(func() { outputs = trace(m) }); err != nil {
			panic(fmt.Sprintf("backendtest: case %s: %v", name, err))
		}
		return m.finish(outputs)
	}})
}

// each adds a case for each dtype.
func (t *table) each(name string, large bool, dtypes []tensor.DType, trace func(m *maker, d tensor.DType) []*ir.Value) {
	for _, d := range dtypes {
		t.add(name+"/"+d.String(), large, func(m *maker) []*ir.Value { return trace(m, d) })
	}
}

// The values of Case.Large.
const (
	small = false
	large = true
)

func values(v ...*ir.Value) []*ir.Value { return v }

func types(d ...tensor.DType) []tensor.DType { return d }

func (m *maker) input(t *tensor.Tensor) *ir.Value {
	m.inputs = append(m.inputs, t)
	return m.Input(t.DType, t.Shape)
}

func filled(d tensor.DType, shape tensor.Shape, element func(i int) float64) *tensor.Tensor {
	t := tensor.New(d, shape)
	for i := range t.Len() {
		t.SetFloat(i, element(i))
	}
	return t
}

// noise is normal for floats, and for the other dtypes has any bits.
func (m *maker) noise(d tensor.DType, shape tensor.Shape) *tensor.Tensor {
	if d.IsFloat() {
		return filled(d, shape, func(int) float64 { return m.rng.NormFloat64() })
	}
	t := tensor.New(d, shape)
	for i := range t.Len() {
		t.SetBits(i, m.rng.Uint64())
		if d == tensor.Bool {
			t.Data[i] &= 1
		}
	}
	return t
}

// steps has few distinct values, so it has ties, and its float32 sums are exact in any order.
func (m *maker) steps(d tensor.DType, shape tensor.Shape) *tensor.Tensor {
	return filled(d, shape, func(int) float64 {
		switch n := float64(m.rng.IntN(17)); {
		case d.IsFloat():
			return (n - 8) / 4
		case d.IsSigned():
			return n - 8
		case d == tensor.Bool:
			return math.Floor(n / 9)
		default:
			return n
		}
	})
}

// sprinkle replaces count elements with some of the given values.
func (m *maker) sprinkle(t *tensor.Tensor, count int, with ...float64) *tensor.Tensor {
	for i := 0; i < count && t.Len() > 0; i++ {
		t.SetFloat(m.rng.IntN(t.Len()), with[i%len(with)])
	}
	return t
}

func (m *maker) normal(d tensor.DType, shape ...int) *ir.Value { return m.input(m.noise(d, shape)) }

func (m *maker) stepped(d tensor.DType, shape ...int) *ir.Value { return m.input(m.steps(d, shape)) }

func (m *maker) weight(d tensor.DType, shape ...int) *ir.Value {
	return m.Weight(ir.NewWeight(m.noise(d, shape)))
}

// indices returns int64 indices into an axis, some of them counted from its end.
func (m *maker) indices(size int, shape ...int) *ir.Value {
	return m.input(filled(tensor.Int64, shape, func(int) float64 { return float64(m.rng.IntN(2*size) - size) }))
}

// transposed returns a value whose last two axes are swapped in memory.
func (m *maker) transposed(d tensor.DType, shape ...int) *ir.Value {
	order := ir.AllAxes(len(shape))
	order[len(order)-2], order[len(order)-1] = order[len(order)-1], order[len(order)-2]
	return m.Transpose(m.normal(d, ir.Permute(shape, order)...), order...)
}

var (
	nan, inf = math.NaN(), math.Inf(1)
	specials = []float64{nan, inf, -inf, 0, math.Copysign(0, -1)}
)

// edges returns a vector of the values at which functions and conversions go wrong.
func edges(d tensor.DType) *tensor.Tensor {
	if d.IsFloat() {
		list := append([]float64{
			1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, -2, 3, -3, 0.1, -0.3, 0.7, 0.999, 1.25, 1e-4, -1e-7, 1e-20, 1e-40,
			4.75, -9, 20, -30, 80, -100, 255, 256.5, -129, 1000.25, 60000, 1e5, 1<<24 + 1, -3e9, 1 << 63, 1e19, -1e30,
		}, specials...)
		return tensor.Of(tensor.Shape{len(list)}, list...).Cast(d)
	}
	if d == tensor.Bool {
		return tensor.Of(tensor.Shape{2}, false, true)
	}
	width := int64(8 * d.Size())
	top := int64(1) << (width - 1)
	list := []int64{0, 1, -1, 2, -2, 3, -7, 10, 100, width - 1, width, width + 1, 64, 257, 2049, top, top - 1, top + 1,
		1<<24 + 1, 1<<32 + 1, 1<<53 + 1, 1<<62 + 1<<38 + 1}
	return tensor.Of(tensor.Shape{len(list)}, list...).Cast(d)
}

// cycled returns count elements of a vector, each repeated run times, over and over.
func cycled(list *tensor.Tensor, count, run int) *tensor.Tensor {
	t := tensor.New(list.DType, tensor.Shape{count})
	for i := range count {
		t.SetBits(i, list.Bits(i/run%list.Len()))
	}
	return t
}
