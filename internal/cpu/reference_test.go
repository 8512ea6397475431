package cpu

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

func newBackend(t testing.TB, options Options) *Backend {
	t.Helper()
	b, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	return b
}

func TestTableMatchesReference(t *testing.T) {
	backendtest.RunCases(t, newBackend(t, Options{Threads: 3}), nil)
}

func TestRandomGraphsMatchReference(t *testing.T) {
	count := 1000
	if testing.Short() {
		count = 100
	}
	backendtest.RunRandom(t, newBackend(t, Options{Threads: 3}), nil, 0, count)
}

// The sets differ only in floats and quantised work. The tests above take the default one through everything.
func TestEachInstructionSetMatchesReference(t *testing.T) {
	differs := regexp.MustCompile("float32|^dequantize|^int |^qdq")
	floats := slices.DeleteFunc(backendtest.SmallCases(), func(c backendtest.Case) bool { return !differs.MatchString(c.Name) })
	for _, isa := range []string{"avx512", "avx2", "neon", vec.Portable} {
		t.Run(isa, func(t *testing.T) {
			if !slices.Contains(vec.Supported(), isa) {
				t.Skipf("this processor lacks %s", isa)
			}
			b := newBackend(t, Options{ISA: isa, Threads: 2})
			if err := b.Check(t.Context()); err != nil || b.Info().ISA != isa {
				t.Fatalf("the backend runs %s, and its check says %v", b.Info().ISA, err)
			}
			backendtest.Run(t, b, nil, slices.Concat(floats, pathCases(), randomConvs(60), randomPools(40)))
			backendtest.RunRandom(t, b, nil, 5000, 30)
		})
	}
}

// maker builds a graph with its inputs.
type maker struct {
	*ir.Builder
	rng    *rand.Rand
	inputs []*tensor.Tensor
}

func (m *maker) noise(dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	values := make([]float32, shape.Elements())
	for i := range values {
		values[i] = float32(m.rng.NormFloat64())
	}
	return tensor.Of(shape, values...).Cast(dtype)
}

func (m *maker) input(dtype tensor.DType, shape ...int) *ir.Value {
	m.inputs = append(m.inputs, m.noise(dtype, shape))
	return m.Input(dtype, shape)
}

func (m *maker) weight(dtype tensor.DType, shape ...int) *ir.Value {
	return m.Weight(ir.NewWeight(m.noise(dtype, shape)))
}

func build(trace func(m *maker) *ir.Value) (*ir.Graph, []*tensor.Tensor) {
	m := &maker{Builder: &ir.Builder{}, rng: rand.New(rand.NewPCG(1, 2))}
	return ir.Extract(trace(m)), m.inputs
}

const (
	f16 = tensor.Float16
	f32 = tensor.Float32
)

// pathCases reach the paths that this backend takes only for some sizes.
func pathCases() (cases []backendtest.Case) {
	add := func(name string, trace func(m *maker) *ir.Value) {
		cases = append(cases, backendtest.Case{Name: name, Large: true, Build: func() (*ir.Graph, []*tensor.Tensor) { return build(trace) }})
	}
	for rows := 1; rows <= 13; rows++ {
		add(fmt.Sprint("ending in registers/", rows), func(m *maker) *ir.Value {
			return m.Relu(m.Add(m.Add(m.MatMul(m.input(f32, rows, 301), m.weight(f32, 301, 64)), m.weight(f32, 64)), m.input(f32, rows, 64)))
		})
	}
	for _, cols := range []int{5, 17, 40, 63, 65, 150} {
		add(fmt.Sprint("two biased products/", cols), func(m *maker) *ir.Value {
			linear := func(depth int) *ir.Value {
				return m.Add(m.MatMul(m.input(f32, 20, depth), m.weight(f32, depth, cols)), m.weight(f32, cols))
			}
			return m.Relu(m.Add(linear(500), linear(900)))
		})
	}
	for _, d := range []tensor.DType{f32, f16, tensor.Float64} {
		add("packed first/"+d.String(), func(m *maker) *ir.Value { return m.MatMul(m.input(d, 151, 270), m.input(d, 270, 133)) })
		add("packed first and transposed/"+d.String(), func(m *maker) *ir.Value {
			return m.MatMul(m.input(d, 151, 140), m.Transpose(m.input(d, 133, 140), 1, 0))
		})
		add("read in place/"+d.String(), func(m *maker) *ir.Value { return m.MatMul(m.input(d, 2, 50), m.input(d, 50, 300)) })
		add("dots/"+d.String(), func(m *maker) *ir.Value { return m.Relu(m.MatMul(m.input(d, 37, 2100), m.input(d, 2100, 3))) })
	}
	for _, c := range convCases {
		for _, d := range []tensor.DType{f32, f16} {
			add("conv/"+c.name+"/"+d.String(), func(m *maker) *ir.Value { return c.build(m, d) })
		}
		add("conv/"+c.name+"/relu", func(m *maker) *ir.Value { return m.Relu(c.build(m, f32)) })
		add("conv/"+c.name+"/clipped", func(m *maker) *ir.Value { return m.Min(m.Relu(c.build(m, f32)), m.Scalar(f32, 60)) })
		add("conv/"+c.name+"/residual", func(m *maker) *ir.Value {
			y := c.build(m, f32)
			return m.Relu(m.Add(y, m.input(f32, y.Shape...)))
		})
	}
	add("attention over several blocks", func(m *maker) *ir.Value {
		return m.Attention(m.input(f32, 1, 2, 220, 9), m.input(f32, 1, 1, 530, 9), m.input(f32, 1, 1, 530, 20),
			m.input(f32, 220, 530), ir.AttentionAttr{Scale: 0.3})
	})
	for _, keys := range []int{1, 15, 67, 197} {
		add(fmt.Sprint("attention over ragged keys/", keys), func(m *maker) *ir.Value {
			return m.Attention(m.input(f32, 2, 3, 19, 32), m.input(f32, 2, 3, keys, 32), m.input(f32, 2, 3, keys, 72),
				m.input(f32, 2, 1, 1, keys), ir.AttentionAttr{Scale: 0.3})
		})
	}
	add("softmax of rows longer than a tile", func(m *maker) *ir.Value { return m.Softmax(m.input(f32, 3, 9001), -1) })
	add("norm across rows", func(m *maker) *ir.Value { return m.Standardize(m.input(f32, 700, 70), []int{0}, 1e-5) })
	add("argmax down a matrix", func(m *maker) *ir.Value { return m.Reduce(ir.ArgMax, m.input(f32, 300, 133), []int{0}, false) })
	for _, descending := range []bool{false, true} {
		add(fmt.Sprint("a few of a long row with ties/", descending), func(m *maker) *ir.Value {
			return m.ArgSort(m.Apply(ir.Round, m.Mul(m.input(f32, 2, 5003), m.Scalar(f32, 3))), 1, 7, descending)
		})
	}
	add("truths in words", func(m *maker) *ir.Value {
		x, y := m.Less(m.input(f32, 40, 29), m.Scalar(f32, -1.8)), m.Less(m.input(f32, 40, 1), m.Scalar(f32, 1))
		return m.Concat(1, m.Reduce(ir.Largest, m.And(x, y), []int{1}, true), m.Reduce(ir.Smallest, m.Not(x), []int{1}, true), m.Apply(ir.Xor, m.Or(x, y), x))
	})
	add("argmax of split columns", func(m *maker) *ir.Value { return m.Reduce(ir.ArgMax, m.input(f16, 9000, 24), []int{0}, false) })
	return cases
}
