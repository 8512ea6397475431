package compile_test

import (
	"math"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// spelling is a graph that a pattern must match, or that only looks as if it might.
type spelling struct {
	name    string
	matches bool
	trace   func(b tracer) *ir.Value
}

func checkSpellings(t *testing.T, spellings []spelling, matched func(t *testing.T, g *ir.Graph, target backend.Target) bool) {
	for _, s := range spellings {
		t.Run(s.name, func(t *testing.T) {
			g := build(t, s.trace)
			onBothTargets(t, func(t *testing.T, target backend.Target) {
				if got := matched(t, g, target); got != s.matches {
					t.Errorf("matched is %v for\n%v", got, g)
				}
			})
			expectRightAnswer(t, newCPU(t), g)
		})
	}
}

func TestGeluIsRecognised(t *testing.T) {
	gate := func(b tracer, x *ir.Value, divisor float64) *ir.Value {
		return b.Add(b.Apply(ir.Erf, b.Div(x, b.number(divisor))), b.number(1))
	}
	checkSpellings(t, []spelling{
		{"halved last", true, func(b tracer) *ir.Value {
			x := b.input(5, 40)
			return b.Mul(b.Mul(x, gate(b, x, math.Sqrt2)), b.number(0.5))
		}},
		{"halved first", true, func(b tracer) *ir.Value {
			x := b.input(5, 40)
			return b.Mul(b.Mul(x, b.number(0.5)), gate(b, x, math.Sqrt2))
		}},
		{"gate halved, with a reciprocal", true, func(b tracer) *ir.Value {
			x := b.input(5, 40)
			return b.Mul(x, b.Mul(b.number(0.5), b.Add(b.number(1), b.Apply(ir.Erf, b.Mul(x, b.number(1/math.Sqrt2))))))
		}},
		{"another divisor", false, func(b tracer) *ir.Value {
			x := b.input(5, 40)
			return b.Mul(b.Mul(x, gate(b, x, 1.414)), b.number(0.5))
		}},
		{"another factor", false, func(b tracer) *ir.Value {
			x := b.input(5, 40)
			return b.Mul(b.Mul(x, gate(b, x, math.Sqrt2)), b.number(0.25))
		}},
		{"the gate of another tensor", false, func(b tracer) *ir.Value {
			return b.Mul(b.Mul(b.input(5, 40), gate(b, b.input(5, 40), math.Sqrt2)), b.number(0.5))
		}},
	}, func(t *testing.T, g *ir.Graph, target backend.Target) bool {
		p := compiled(t, g, target).Plan
		return countNodes(p, ir.Gelu) == 1 && countNodes(p, ir.Erf) == 0
	})
}

const batch, heads, tokens, depth = 2, 4, 9, 8

// byHead turns [batch, tokens, heads*depth] into [batch, heads, tokens, depth].
func (b tracer) byHead(x *ir.Value) *ir.Value {
	return b.Transpose(b.Reshape(x, tensor.Shape{batch, tokens, -1, depth}), 0, 2, 1, 3)
}

func (b tracer) headsInput() *ir.Value { return b.byHead(b.input(batch, tokens, heads*depth)) }

func (b tracer) scores(q, k *ir.Value) *ir.Value { return b.MatMul(q, b.MoveAxis(k, -1, -2)) }

func (b tracer) attend(q, k, v *ir.Value) *ir.Value {
	return b.MatMul(b.Softmax(b.Div(b.scores(q, k), b.number(math.Sqrt(depth))), -1), v)
}

func TestAttentionIsRecognised(t *testing.T) {
	checkSpellings(t, []spelling{
		{"scores divided", true, func(b tracer) *ir.Value { return b.attend(b.headsInput(), b.headsInput(), b.headsInput()) }},
		{"a mask for each sequence", true, func(b tracer) *ir.Value {
			scores := b.Mul(b.scores(b.headsInput(), b.headsInput()), b.number(0.3))
			return b.MatMul(b.Softmax(b.Add(b.input(batch, 1, 1, tokens), scores), -1), b.headsInput())
		}},
		{"both operands scaled, and masked rows zeroed", true, func(b tracer) *ir.Value {
			q, k := b.Mul(b.headsInput(), b.number(0.6)), b.Mul(b.MoveAxis(b.headsInput(), -1, -2), b.number(0.6))
			mask := b.Where(b.Less(b.input(tokens, 1), b.number(0)), b.number(math.Inf(-1)), b.input(tokens))
			weights := b.Softmax(b.Add(b.MatMul(q, k), mask), -1)
			return b.MatMul(b.Where(b.IsNaN(weights), b.number(0), weights), b.headsInput())
		}},
		{"whole rows dropped, with a value that is not finite", true, func(b tracer) *ir.Value {
			dropped, v := b.Less(b.input(tokens, 1), b.number(0)), b.headsInput()
			weights := b.Softmax(b.Add(b.scores(b.headsInput(), b.headsInput()), b.Where(dropped, b.number(math.Inf(-1)), b.input(tokens))), -1)
			return b.MatMul(b.Where(dropped, b.number(0), weights), b.Where(b.Less(v, b.number(-1.5)), b.number(math.NaN()), v))
		}},
		{"some keys dropped", false, func(b tracer) *ir.Value {
			weights := b.Softmax(b.scores(b.headsInput(), b.headsInput()), -1)
			return b.MatMul(b.Where(b.Less(b.input(tokens), b.number(0)), b.number(0), weights), b.headsInput())
		}},
		{"batch and heads joined", true, func(b tracer) *ir.Value {
			joined := func() *ir.Value { return b.Reshape(b.headsInput(), tensor.Shape{batch * heads, tokens, depth}) }
			return b.attend(joined(), joined(), joined())
		}},
		{"softmax across the queries", false, func(b tracer) *ir.Value {
			return b.MatMul(b.Softmax(b.scores(b.headsInput(), b.headsInput()), -2), b.headsInput())
		}},
		{"capped scores", true, func(b tracer) *ir.Value {
			return b.MatMul(b.Softmax(b.Apply(ir.Tanh, b.scores(b.headsInput(), b.headsInput())), -1), b.headsInput())
		}},
		{"weights dropped out", false, func(b tracer) *ir.Value {
			weights := b.Softmax(b.scores(b.headsInput(), b.headsInput()), -1)
			return b.MatMul(b.Where(b.Less(weights, b.number(0.05)), b.number(0), weights), b.headsInput())
		}},
	}, func(t *testing.T, g *ir.Graph, target backend.Target) bool {
		work := matrixWork(t, g, target)
		return len(work[ir.Attention]) == 1 && len(work[ir.MatMul]) == 0
	})
}

func TestGroupedAttentionDoesNotRepeatItsKeys(t *testing.T) {
	const groups = 2
	g := build(t, func(b tracer) *ir.Value {
		repeated := func() *ir.Value {
			x := b.Broadcast(b.input(batch, groups, 1, tokens, depth), tensor.Shape{batch, groups, heads / groups, tokens, depth})
			return b.Reshape(x, tensor.Shape{batch, heads, tokens, depth})
		}
		return b.attend(b.headsInput(), repeated(), repeated())
	})
	onBothTargets(t, func(t *testing.T, target backend.Target) {
		if found := matrixWork(t, g, target)[ir.Attention]; len(found) != 1 || found[0].Args[1].Shape[1] != groups {
			t.Errorf("want one attention with %d heads of keys, got %v", groups, found)
		}
	})
	expectRightAnswer(t, newCPU(t), g)
}

func TestProjectionsOfOneInputAreMerged(t *testing.T) {
	const width = heads * depth
	project := func(b tracer, x *ir.Value, columns int) *ir.Value {
		return b.byHead(b.Add(b.MatMul(x, b.weight(width, columns)), b.weight(columns)))
	}
	for _, c := range []struct {
		name     string
		products int
		trace    func(b tracer, x *ir.Value) *ir.Value
	}{
		{"with biases", 1, func(b tracer, x *ir.Value) *ir.Value {
			return b.attend(project(b, x, width), project(b, x, width), project(b, x, width))
		}},
		{"transposed weights without biases", 1, func(b tracer, x *ir.Value) *ir.Value {
			linear := func() *ir.Value { return b.byHead(b.MatMul(x, b.Transpose(b.weight(width, width), 1, 0))) }
			return b.attend(linear(), linear(), linear())
		}},
		{"one head of keys and values", 1, func(b tracer, x *ir.Value) *ir.Value {
			return b.attend(project(b, x, width), project(b, x, depth), project(b, x, depth))
		}},
		{"queries from another input", 2, func(b tracer, x *ir.Value) *ir.Value {
			return b.attend(project(b, b.input(batch, tokens, width), width), project(b, x, width), project(b, x, width))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := build(t, func(b tracer) *ir.Value { return c.trace(b, b.input(batch, tokens, width)) })
			onBothTargets(t, func(t *testing.T, target backend.Target) {
				if work := matrixWork(t, g, target); len(work[ir.MatMul]) != c.products || len(work[ir.Attention]) != 1 {
					t.Errorf("want %d products and one attention, got %v", c.products, work)
				}
			})
			expectRightAnswer(t, newCPU(t), g)
		})
	}
}
