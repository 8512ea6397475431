package compile_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const lowest = -math.MaxFloat32

// masker spells the parts of a mask, as exporters do.
type masker struct {
	tracer
	queries, keys int
}

func (m masker) query() *ir.Value {
	return m.Unsqueeze(m.Add(m.Iota(m.queries), m.Ints(m.keys-m.queries)), 1)
}

func (m masker) causal() *ir.Value { return m.LessEqual(m.Iota(m.keys), m.query()) }

func (m masker) recent(n int) *ir.Value { return m.Less(m.Sub(m.query(), m.Ints(n)), m.Iota(m.keys)) }

func (m masker) near(n int) *ir.Value {
	return m.LessEqual(m.Apply(ir.Abs, m.Sub(m.query(), m.Iota(m.keys))), m.Ints(n))
}

// present hides most keys, so that some bands are wholly masked.
func (m masker) present() *ir.Value { return m.Less(m.number(0.2), m.input(batch, 1, 1, m.keys)) }

func (m masker) additive(seen *ir.Value, fill float64) *ir.Value {
	return m.Where(seen, m.number(0), m.number(fill))
}

// stored returns a slice of a stored matrix that is below on and under its diagonal.
func (m masker) stored(dtype tensor.DType, below, above float64) *ir.Value {
	const size = 70
	t := tensor.New(dtype, tensor.Shape{size, size})
	for i := range t.Len() {
		t.SetFloat(i, map[bool]float64{true: below, false: above}[i%size <= i/size])
	}
	return m.Slice(m.Slice(m.Weight(ir.NewWeight(t)), 0, m.keys-m.queries, m.queries, 1), 1, 0, m.keys, 1)
}

func (m masker) attend(mask func(m masker, scores *ir.Value) *ir.Value) *ir.Value {
	scores := m.scores(m.input(batch, heads, m.queries, depth), m.input(batch, heads, m.keys, depth))
	return m.MatMul(m.Softmax(mask(m, scores), -1), m.input(batch, heads, m.keys, depth))
}

// describeAttention names the variant of the one Attention that Recognise finds.
func describeAttention(t *testing.T, g *ir.Graph) string {
	t.Helper()
	g, err := compile.Recognise(t.Context(), g)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := compile.Recognise(t.Context(), g); err != nil || len(again.Values) != len(g.Values) {
		t.Errorf("recognising again changes the graph, or fails: %v", err)
	}
	for _, v := range g.Values {
		if v.Op != ir.Attention {
			continue
		}
		attr, mask := v.Attr.(ir.AttentionAttr), "no mask"
		if v.AttentionMask() != nil {
			_, l := v.AttentionMask().Source()
			mask = map[bool]string{true: "by key", false: "full"}[l.Strides[2] == 0]
		}
		word := func(on bool, word string) string { return map[bool]string{true: word + ", "}[on] }
		return word(attr.Causal, "causal") + word(attr.Window > 0, fmt.Sprint("window ", attr.Window)) +
			word(attr.FillAdds, "adds") + word(attr.Selects, "selects") + word(attr.Softcap > 0, "capped") + mask
	}
	return "none"
}

func TestMasksAreRecognisedAtEveryLength(t *testing.T) {
	for _, c := range []struct {
		name, want string
		mask       func(m masker, s *ir.Value) *ir.Value
	}{
		{"causal", "causal, no mask", func(m masker, s *ir.Value) *ir.Value { return m.Add(s, m.additive(m.causal(), math.Inf(-1))) }},
		{"causal and padded", "causal, by key", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(s, m.additive(m.And(m.causal(), m.present()), lowest))
		}},
		{"sliding", "causal, window 20, by key", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(s, m.additive(m.And(m.And(m.recent(20), m.causal()), m.present()), lowest))
		}},
		{"both ways", "window 3, by key", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(s, m.Where(m.Not(m.near(2)), m.number(lowest), m.additive(m.present(), lowest)))
		}},
		{"two masks added", "causal, adds, by key", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(m.Add(s, m.additive(m.causal(), lowest)), m.additive(m.present(), lowest))
		}},
		{"a stored condition", "causal, adds, selects, by key", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(m.Where(m.Cast(m.stored(tensor.Uint8, 1, 0), tensor.Bool), s, m.number(lowest)), m.additive(m.present(), lowest))
		}},
		{"a stored mask", "causal, no mask", func(m masker, s *ir.Value) *ir.Value { return m.Add(s, m.stored(f32, 0, math.Inf(-1))) }},
		{"a product, and a test of a sum", "causal, by key", func(m masker, s *ir.Value) *ir.Value {
			causal := m.Mul(m.number(lowest), m.Cast(m.Not(m.causal()), f32))
			return m.Add(s, m.Where(m.Equal(m.Add(causal, m.Cast(m.present(), f32)), m.number(0)), m.number(lowest), causal))
		}},
		{"linear biases", "causal, by key", func(m masker, s *ir.Value) *ir.Value {
			slopes := m.Mul(m.weight(heads, 1, 1), m.Cast(m.Iota(m.keys), f32))
			return m.Add(m.Add(s, slopes), m.additive(m.And(m.causal(), m.present()), lowest))
		}},
		{"a learned bias", "causal, full", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(s, m.Where(m.And(m.causal(), m.present()), m.weight(heads, m.queries, m.keys), m.number(lowest)))
		}},
		{"a cap", "causal, capped, no mask", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(m.Mul(m.Apply(ir.Tanh, m.Div(s, m.number(1.5))), m.number(1.5)), m.additive(m.causal(), lowest))
		}},
		{"scores replaced", "selects, by key", func(m masker, s *ir.Value) *ir.Value { return m.Where(m.present(), s, m.number(-4)) }},
		{"a bias, then replaced", "selects, full", func(m masker, s *ir.Value) *ir.Value {
			return m.Where(m.Not(m.present()), m.number(lowest), m.Div(m.Add(s, m.input(m.queries, m.keys)), m.number(3)))
		}},
		{"a bias, then replaced by little", "none", func(m masker, s *ir.Value) *ir.Value {
			return m.Where(m.present(), m.Add(s, m.input(m.queries, m.keys)), m.number(-0.1))
		}},
		{"a penalty that is too small", "full", func(m masker, s *ir.Value) *ir.Value { return m.Add(s, m.additive(m.causal(), -2)) }},
		{"a lopsided window", "full", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(s, m.additive(m.And(m.near(5), m.recent(2)), lowest))
		}},
		{"a window, or the padding", "full", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(s, m.additive(m.Or(m.near(1), m.present()), lowest))
		}},
		{"a third mask that may hold anything", "full", func(m masker, s *ir.Value) *ir.Value {
			return m.Add(m.Add(s, m.input(m.keys)), m.additive(m.And(m.causal(), m.present()), lowest))
		}},
	} {
		for _, size := range [][2]int{{2, 2}, {11, 11}, {5, 23}, {64, 64}} {
			t.Run(fmt.Sprint(c.name, size), func(t *testing.T) {
				g := build(t, func(b tracer) *ir.Value { return masker{b, size[0], size[1]}.attend(c.mask) })
				if got := describeAttention(t, g); got != c.want {
					t.Errorf("found %q, not %q", got, c.want)
				}
				expectRightAnswer(t, newCPU(t), g)
			})
		}
	}
}

// condition returns a random formula of positions and padding.
func (m masker) condition(depth int) *ir.Value {
	n := m.random.IntN(7) - 2
	switch kind := m.random.IntN(6 + 12*min(depth, 1)); kind {
	case 0:
		return m.LessEqual(m.Iota(m.keys), m.Add(m.query(), m.Ints(min(n, 0))))
	case 1:
		return m.recent(n)
	case 2:
		return m.near(n)
	case 3:
		return m.Cast(m.stored(f32, 1, 0), tensor.Bool)
	case 4, 5:
		return m.present()
	case 6:
		return m.Not(m.condition(depth - 1))
	case 7:
		return m.Or(m.condition(depth-1), m.condition(depth-1))
	default:
		return m.And(m.condition(depth-1), m.condition(depth-1))
	}
}

func TestRandomMasksKeepTheirMeaning(t *testing.T) {
	device, banded := newCPU(t), 0
	for seed := range 400 {
		g := build(t, func(b tracer) *ir.Value {
			b.random = rand.New(rand.NewPCG(uint64(seed), 0))
			queries, fill := 1+b.random.IntN(9), []float64{lowest, math.Inf(-1), -3}[b.random.IntN(5)%3]
			return masker{b, queries, queries + b.random.IntN(2)*b.random.IntN(4)}.attend(func(m masker, s *ir.Value) *ir.Value {
				for range 1 + m.random.IntN(2) {
					seen := m.condition(m.random.IntN(3))
					if m.random.IntN(3) == 0 {
						s = m.Where(seen, s, m.number(fill))
					} else {
						s = m.Add(s, m.additive(seen, fill))
					}
				}
				return s
			})
		})
		if found := describeAttention(t, g); found[0] == 'c' || found[0] == 'w' {
			banded++
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) { expectRightAnswer(t, device, g) })
	}
	if banded < 50 {
		t.Errorf("only %d masks had a band", banded)
	}
}
