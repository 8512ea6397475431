package compile_test

import (
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

var last = []int{-1}

func recognises(op ir.Op) func(t *testing.T, g *ir.Graph, _ backend.Target) bool {
	return func(t *testing.T, g *ir.Graph, _ backend.Target) bool {
		g, err := compile.Recognise(t.Context(), g)
		if err != nil {
			t.Fatal(err)
		}
		return g.Outputs[0].Op == op || g.Outputs[0].Op == ir.Cast && g.Outputs[0].Args[0].Op == op
	}
}

func TestNormsAreRecognised(t *testing.T) {
	const width = 24
	root := func(b tracer, x *ir.Value, axes []int) *ir.Value {
		return b.Apply(ir.Sqrt, b.Add(b.Mean(b.Mul(x, x), axes, true), b.number(0.01)))
	}
	checkSpellings(t, []spelling{
		{"a layer norm", true, func(b tracer) *ir.Value {
			return b.Mul(b.Standardize(b.input(2, 5, width), last, 1e-5), b.weight(width))
		}},
		{"of one row", true, func(b tracer) *ir.Value {
			return b.Mul(b.Standardize(b.input(1, 1, width), last, 1e-5), b.weight(width))
		}},
		{"divided by the root", true, func(b tracer) *ir.Value {
			x := b.input(5, width)
			x = b.Sub(x, b.Mean(x, last, true))
			return b.Mul(b.weight(width), b.Div(x, root(b, x, last)))
		}},
		{"narrowed before its scale", true, func(b tracer) *ir.Value {
			return b.Mul(b.Cast(b.weight(width), f16), b.Cast(b.NormalizeRMS(b.Input(f16, tensor.Shape{5, width}), last, 1e-6), f16))
		}},
		{"across rows", false, func(b tracer) *ir.Value {
			return b.Mul(b.Standardize(b.input(width, width), []int{0}, 1e-5), b.weight(width))
		}},
		{"by the root of another", false, func(b tracer) *ir.Value {
			return b.Mul(b.Div(b.input(5, width), root(b, b.input(5, width), last)), b.weight(width))
		}},
		{"the root over it", false, func(b tracer) *ir.Value {
			x := b.input(5, width)
			return b.Mul(b.Div(root(b, x, last), x), b.weight(width))
		}},
	}, recognises(ir.Norm))
}

// rotate spells rotary as transformers does.
func (b tracer) rotate(x, cos, sin *ir.Value) *ir.Value {
	half := x.Shape[x.Rank()-1] / 2
	turned := b.Concat(-1, b.Apply(ir.Neg, b.Slice(x, -1, half, half, 1)), b.Slice(x, -1, 0, half, 1))
	return b.Add(b.Mul(x, cos), b.Mul(turned, sin))
}

func TestRotaryIsRecognised(t *testing.T) {
	table := func(b tracer) *ir.Value { return b.input(tokens, depth) }
	checkSpellings(t, []spelling{
		{"halves", true, func(b tracer) *ir.Value { return b.rotate(b.headsInput(), table(b), table(b)) }},
		{"neighbours", true, func(b tracer) *ir.Value {
			x := b.headsInput()
			every := func(first int) *ir.Value { return b.Slice(x, -1, first, depth/2, 2) }
			turned := b.Reshape(b.Concat(-1, b.Unsqueeze(b.Apply(ir.Neg, every(1)), -1), b.Unsqueeze(every(0), -1)), x.Shape)
			return b.Add(b.Mul(table(b), turned), b.Mul(table(b), x))
		}},
		{"halves swapped with no sign", false, func(b tracer) *ir.Value {
			x := b.headsInput()
			return b.Add(b.Mul(x, table(b)), b.Mul(b.Concat(-1, b.Slice(x, -1, depth/2, depth/2, 1), b.Slice(x, -1, 0, depth/2, 1)), table(b)))
		}},
	}, recognises(ir.Rotary))
}

func TestNormsOfHeadsAndRotaryShareOneKernel(t *testing.T) {
	const width = 32
	for _, normed := range []bool{false, true} {
		g := build(t, func(b tracer) *ir.Value {
			x, cos, sin := b.input(batch, tokens, width), b.input(tokens, depth), b.input(tokens, depth)
			project := func(count int, normed bool) *ir.Value {
				y := b.Reshape(b.MatMul(x, b.weight(width, count*depth)), tensor.Shape{batch, tokens, count, depth})
				if normed {
					y = b.Mul(b.NormalizeRMS(y, last, 1e-6), b.weight(depth))
				}
				return b.Transpose(y, 0, 2, 1, 3)
			}
			q, k, v := project(heads, normed), project(1, normed), project(1, false)
			return b.Attention(b.rotate(q, cos, sin), b.rotate(k, cos, sin), v, nil, ir.AttentionAttr{Scale: 0.1, Causal: true})
		})
		if p := compiled(t, g, newCPU(t).Target()).Plan; len(stepsOf[plan.KernelLaunch](p)) != 3 {
			t.Errorf("want a product, one kernel for Q and K, and attention; got\n%v", p)
		}
		expectRightAnswer(t, newCPU(t), g)
	}
}
