package ir

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/tensor"
)

func mustBuild(t *testing.T, f func(b *Builder) *Value) *Graph {
	t.Helper()
	g, err := Build(func(b *Builder) []*Value { return []*Value{f(b)} })
	if err == nil {
		err = Check(g)
	}
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// primitivesOf lists a graph's primitives, apart from its inputs.
func primitivesOf(g *Graph) string {
	var names []string
	for _, v := range g.Values {
		if v.Op != Input {
			names = append(names, v.Op.String())
		}
	}
	return strings.Join(names, " ")
}

func TestWhatIsLeftOfAGraph(t *testing.T) {
	const f16, f32 = tensor.Float16, tensor.Float32
	large := tensor.New(f32, tensor.Shape{foldLimit + 1})
	for _, c := range []struct {
		name, want string
		trace      func(b *Builder, x *Value) *Value // x is float32[4,6]
	}{
		{"a common subexpression", "exp tanh add", func(b *Builder, x *Value) *Value {
			return b.Add(b.Apply(Tanh, b.Apply(Exp, x)), b.Apply(Tanh, b.Apply(Exp, x)))
		}},
		{"equal constants", "const view mul add", func(b *Builder, x *Value) *Value {
			return b.Add(b.Mul(x, b.Scalar(f32, 3)), b.Mul(x, b.Scalar(f32, 3)))
		}},
		{"the two zeros are not equal", "const view add const view add div", func(b *Builder, x *Value) *Value {
			return b.Div(b.Add(x, b.Scalar(f32, 0)), b.Add(x, b.Scalar(f32, math.Copysign(0, -1))))
		}},
		{"operands in another order", "exp sub sub mul", func(b *Builder, x *Value) *Value {
			y := b.Apply(Exp, x)
			return b.Mul(b.Sub(x, y), b.Sub(y, x))
		}},
		{"other attributes", "reduce reduce sub", func(b *Builder, x *Value) *Value {
			return b.Sub(b.Reduce(Largest, x, []int{1}, false), b.Reduce(Smallest, x, []int{1}, false))
		}},
		{"two inputs of one shape", "exp exp sub", func(b *Builder, x *Value) *Value {
			return b.Sub(b.Apply(Exp, x), b.Apply(Exp, b.Input(f32, x.Shape)))
		}},
		{"dead code", "neg", func(b *Builder, x *Value) *Value {
			b.MatMul(x, b.Transpose(x, 1, 0))
			return b.Apply(Neg, x)
		}},
		{"shape arithmetic", "const", func(b *Builder, _ *Value) *Value {
			return b.Reduce(Product, b.Concat(0, b.Ints(4, 6), b.Add(b.Ints(1), b.Ints(1))), []int{0}, false)
		}},
		{"a large constant is left to the device", "const exp", func(b *Builder, _ *Value) *Value { return b.Apply(Exp, b.Const(large)) }},
		{"a small input never folds", "exp", func(b *Builder, _ *Value) *Value { return b.Apply(Exp, b.Input(f32, nil)) }},
		{"times one, over one", "", func(b *Builder, x *Value) *Value { return b.Div(b.Mul(b.Scalar(f32, 1), x), b.Scalar(f32, 1)) }},
		{"times zero keeps NaN", "const view mul", func(b *Builder, x *Value) *Value { return b.Mul(x, b.Scalar(f32, 0)) }},
		{"a known condition", "", func(b *Builder, x *Value) *Value { return b.Where(b.Scalar(tensor.Bool, 0), b.Apply(Exp, x), x) }},
		{"a square", "mul", func(b *Builder, x *Value) *Value { return b.Apply(Pow, x, b.Scalar(f32, 2)) }},
		{"a cube", "mul mul", func(b *Builder, x *Value) *Value { return b.Apply(Pow, x, b.Scalar(f32, 3)) }},
		{"a fourth power", "mul mul", func(b *Builder, x *Value) *Value { return b.Apply(Pow, x, b.Scalar(f32, 4)) }},
		{"widened and narrowed", "", func(b *Builder, x *Value) *Value { return b.Cast(b.Cast(b.Input(f16, x.Shape), f32), f16) }},
		{"narrowed and widened", "cast cast", func(b *Builder, x *Value) *Value { return b.Cast(b.Cast(x, f16), f32) }},
		{"views that cancel", "", func(b *Builder, x *Value) *Value {
			return b.Flip(b.Transpose(b.Flip(b.Transpose(x, 1, 0), 0), 1, 0), 1)
		}},
		{"views that compose", "view", func(b *Builder, x *Value) *Value {
			return b.Slice(b.Transpose(b.Reshape(x, tensor.Shape{2, 2, 6}), 2, 0, 1), 0, 1, 2, 3)
		}},
		{"a gather at a known place", "view", func(b *Builder, x *Value) *Value { return b.Gather(x, b.Int(tensor.Int64, -1), 0) }},
		{"empty work", "const", func(b *Builder, x *Value) *Value { return b.Apply(Exp, b.Slice(x, 0, 0, 0, 1)) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := mustBuild(t, func(b *Builder) *Value { return c.trace(b, b.Input(f32, tensor.Shape{4, 6})) })
			if got := primitivesOf(g); got != c.want {
				t.Errorf("got %q, want %q:\n%v", got, c.want, g)
			}
		})
	}
}

func TestFoldedConstantsHaveTheRightValues(t *testing.T) {
	g := mustBuild(t, func(b *Builder) *Value {
		sizes := b.Concat(0, b.Gather(b.Ints(2, 128, 768), b.Ints(-1, 0), 0), b.Ints(12))
		return b.Div(sizes, b.Ints(12, 1, -5))
	})
	if len(g.Values) != 1 {
		t.Fatalf("it did not fold:\n%v", g)
	}
	expect(t, g.Outputs[0].Attr.(*Constant).Tensor, vec[int64](64, 2, -2))
}

func TestKeyTellsComputationsApart(t *testing.T) {
	data := vec[float32](1, 2)
	weight := NewWeight(data)
	scaledBy := func(w *Constant, rows int, origin string) Key {
		return mustBuild(t, func(b *Builder) *Value {
			b.Origin.Name = origin
			return b.Mul(b.Input(tensor.Float32, tensor.Shape{rows, 2}), b.Weight(w))
		}).Key()
	}
	key := scaledBy(weight, 3, "a")
	if key != scaledBy(weight, 3, "b") {
		t.Error("a name changed the key")
	}
	if key == scaledBy(weight, 4, "a") || key == scaledBy(NewWeight(data), 3, "a") {
		t.Error("another shape or another weight has the same key")
	}
}

func TestCheckRefusesBrokenGraphs(t *testing.T) {
	for name, spoil := range map[string]func(g *Graph){
		"a wrong shape":           func(g *Graph) { g.Outputs[0].Shape = tensor.Shape{3, 3} },
		"a wrong dtype":           func(g *Graph) { g.Outputs[0].DType = tensor.Int32 },
		"a missing argument":      func(g *Graph) { g.Outputs[0].Args = g.Outputs[0].Args[:1] },
		"a view beyond its end":   func(g *Graph) { g.Values[1].Attr = Layout{Strides: []int{1, 3}, Offset: 1} },
		"a use before definition": func(g *Graph) { slices.Reverse(g.Values) },
	} {
		g := mustBuild(t, func(b *Builder) *Value {
			x := b.Input(tensor.Float32, tensor.Shape{2, 3})
			return b.MatMul(x, b.Transpose(x, 1, 0))
		})
		spoil(g)
		if !errors.Is(Check(g), ErrInvalid) {
			t.Errorf("%s: got %v", name, Check(g))
		}
	}
}
