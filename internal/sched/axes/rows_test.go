package axes

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// rowModel maps x [rows, 4, 6] to anything.
type rowModel func(b *ir.Builder, x *ir.Value) *ir.Value

func (m rowModel) trace(rows int) (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) []*ir.Value {
		return []*ir.Value{m(b, b.Input(tensor.Float32, tensor.Shape{rows, 4, 6}))}
	})
}

// prove compares the traces at several sizes with that of one row.
func (m rowModel) prove(sizes ...int) error {
	one, err := m.trace(1)
	if err != nil {
		return err
	}
	for _, rows := range sizes {
		many, err := m.trace(rows)
		if err != nil {
			return err
		}
		if err := CompareRows(many, one, rows, map[int]int{0: 0}, []int{0}); err != nil {
			return err
		}
	}
	return nil
}

// check evaluates six rows together, and as one, two and three.
func (m rowModel) check(t *testing.T) {
	t.Helper()
	random, values := rand.New(rand.NewPCG(3, 4)), make([]float32, 6*24)
	for i := range values {
		values[i] = random.Float32()
	}
	eval := func(values []float32) []byte {
		g, _ := m.trace(len(values) / 24)
		out, err := ir.Eval(g, []*tensor.Tensor{tensor.Of(tensor.Shape{len(values) / 24, 4, 6}, values...)})
		if err != nil {
			t.Fatal(err)
		}
		return out[0].Data
	}
	if !slices.Equal(eval(values), slices.Concat(eval(values[:24]), eval(values[24:72]), eval(values[72:]))) {
		g, _ := m.trace(6)
		t.Fatalf("proved, but rows change with their batch:\n%v", g)
	}
}

func ramp(b *ir.Builder, shape ...int) *ir.Value {
	return b.Reshape(b.Apply(ir.Sin, b.Cast(b.Iota(tensor.Shape(shape).Elements()), tensor.Float32)), shape)
}

// recurrence returns a loop's last state added to each of its states. A second state, which lags by a round, feeds the first.
func recurrence(b *ir.Builder, x *ir.Value, step func(state, item, round *ir.Value) *ir.Value) *ir.Value {
	zeros := b.Full(x.DType, tensor.Shape{x.Shape[0], 6}, 0)
	last, stacks := b.Loop(4, []*ir.Value{zeros, b.Scalar(x.DType, 0), zeros}, []*ir.Value{b.MoveAxis(x, 1, 0)}, func(state, items []*ir.Value) (next, yields []*ir.Value) {
		lagging := step(b.Add(state[0], b.Reduce(ir.Sum, x, []int{1}, false)), items[0], state[1])
		return []*ir.Value{b.Apply(ir.Tanh, state[2]), b.Add(state[1], b.Scalar(x.DType, 1)), lagging}, state[:1]
	})
	return b.MoveAxis(b.Add(stacks[0], last[0]), 0, 1)
}

func TestCompareRowsProves(t *testing.T) {
	for name, model := range map[string]rowModel{
		"dense": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Add(b.MatMul(x, ramp(b, 6, 5)), ramp(b, 5)) },
		"transposed": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.MoveAxis(b.MatMul(ramp(b, 5, 4), b.Transpose(b.Slice(x, 2, 0, 1, 1), 2, 1, 0)), 2, 0)
		},
		"norm": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Softmax(b.Standardize(x, []int{2}, 1e-5), 1) },
		"time major": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.MoveAxis(b.Scan(ir.Sum, b.MatMul(b.MoveAxis(x, 0, 1), ramp(b, 6, 6)), 0), 0, 1)
		},
		"class token": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Concat(1, b.Broadcast(ramp(b, 6), tensor.Shape{x.Shape[0], 1, 6}), x)
		},
		"convolution": func(b *ir.Builder, x *ir.Value) *ir.Value {
			x = b.Pad(x, []int{0, 0, 1}, []int{0, 0, 1}, b.Scalar(x.DType, 0))
			return b.Conv(x, ramp(b, 2, 4, 3), ir.ConvAttr{Strides: []int{1}, Dilations: []int{1}, Before: []int{0}, After: []int{0}, Groups: 1})
		},
		"attention": func(b *ir.Builder, x *ir.Value) *ir.Value {
			q := b.Transpose(b.Reshape(x, tensor.Shape{-1, 4, 2, 3}), 0, 2, 1, 3)
			return b.Attention(q, q, q, ramp(b, 4, 4), ir.AttentionAttr{Scale: 1})
		},
		"embedding": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Gather(ramp(b, 6, 3), b.Reduce(ir.ArgMax, x, []int{2}, false), 0)
		},
		"top k": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.GatherElements(x, b.ArgSort(x, 1, 2, true), 1) },
		"top k of a product": func(b *ir.Builder, x *ir.Value) *ir.Value {
			scores := b.MatMul(b.Reshape(x, tensor.Shape{-1, 24}), ramp(b, 24, 50))
			return b.GatherElements(scores, b.ArgSort(scores, 1, 5, true), 1)
		},
		"loop": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return recurrence(b, x, func(state, item, round *ir.Value) *ir.Value {
				return b.Add(b.MatMul(state, ramp(b, 6, 6)), b.Mul(item, round))
			})
		},
		"constant picks": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.GatherElements(x, b.Broadcast(b.Ints(5, 0, 2), tensor.Shape{x.Shape[0], 4, 3}), 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			if err := model.prove(2, 3, 4, 6, 7, 24); err != nil {
				t.Fatal(err)
			}
			model.check(t)
		})
	}
}

func TestCompareRowsRefuses(t *testing.T) {
	for name, model := range map[string]rowModel{
		"softmax over rows": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Softmax(x, 0) },
		"mean over rows":    func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Sub(x, b.Mean(x, []int{0}, true)) },
		"running sum":       func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Scan(ir.Sum, x, 0) },
		"reversed":          func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Flip(x, 0) },
		"first row":         func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Add(x, b.Slice(x, 0, 0, 1, 1)) },
		"row number":        func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Add(x, ramp(b, x.Shape[0], 1, 1)) },
		"row count":         func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Div(x, b.Scalar(x.DType, float64(x.Shape[0]))) },
		"a branch on one row": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Add(x, b.Scalar(x.DType, float64(min(x.Shape[0], 2))))
		},
		"other weights for one row": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.MatMul(x, b.Slice(ramp(b, 8, 6), 0, min(x.Shape[0], 2), 6, 1))
		},
		"another axis for one row": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Reduce(ir.Sum, b.Slice(x, 2, 0, 4, 1), []int{min(x.Shape[0], 2)}, false)
		},
		"a loop that mixes rows": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return recurrence(b, x, func(state, item, _ *ir.Value) *ir.Value { return b.Add(b.Flip(state, 0), item) })
		},
		"a loop of its own for one row": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return recurrence(b, x, func(state, item, _ *ir.Value) *ir.Value {
				return b.Add(b.Mul(state, b.Scalar(x.DType, float64(min(x.Shape[0], 2)))), item)
			})
		},
		"no rows": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Reduce(ir.Sum, x, []int{0}, false) },
		"shifted": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Pad(x, []int{1, 0, 0}, []int{-1, 0, 0}, b.Scalar(x.DType, 0))
		},
		"scrambled": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Reshape(b.MoveAxis(x, 0, 1), x.Shape) },
		"similarity": func(b *ir.Builder, x *ir.Value) *ir.Value {
			flat := b.Reshape(x, tensor.Shape{-1, 24})
			return b.MatMul(b.MatMul(flat, b.Transpose(flat, 1, 0)), flat)
		},
		"picks among rows": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.GatherElements(x, b.Cast(x, tensor.Int64), 0) },
		"unchecked offsets": func(b *ir.Builder, x *ir.Value) *ir.Value {
			starts := b.Reshape(b.Mul(b.Iota(x.Shape[0]), b.Int(tensor.Int64, 24)), tensor.Shape{-1, 1, 1})
			return b.Gather(b.Reshape(x, tensor.Shape{-1}), b.Add(starts, b.Cast(x, tensor.Int64)), 0)
		},
	} {
		if model.prove(5, 7) == nil {
			t.Errorf("%s was proved", name)
		}
	}
}

// Whatever is proved of a random chain must hold when it is evaluated.
func TestCompareRowsIsSoundOnRandomChains(t *testing.T) {
	proved := 0
	const chains = 3000
	for seed := range uint64(chains) {
		model := rowModel(func(b *ir.Builder, x *ir.Value) *ir.Value {
			random, rows := rand.New(rand.NewPCG(seed, 1)), x.Shape[0]
			for range 1 + random.IntN(5) {
				axis, other := random.IntN(3), random.IntN(3)
				switch random.IntN(11) {
				case 0, 1:
					x = b.MoveAxis(x, axis, other)
				case 2:
					x = b.Reshape(x, ir.Permute(x.Shape, random.Perm(3)))
				case 3:
					x = b.Reshape(x, tensor.Shape{1, -1, x.Shape[2]})
				case 4:
					x = b.Softmax(x, axis)
				case 5:
					x = b.Add(x, b.Reduce(ir.Largest, x, []int{axis}, true))
				case 6:
					x = b.Concat(axis, x, b.Apply(ir.Neg, x))
				case 7:
					x = b.Flip(x, axis)
				case 8:
					x = b.Slice(x, axis, 0, (x.Shape[axis]+1)/2, 1+other%2)
				case 9:
					x = b.GatherElements(x, b.ArgSort(x, axis, x.Shape[axis], true), axis)
				case 10:
					x = b.MatMul(x, ramp(b, x.Shape[2], 2))
				}
			}
			if axis := slices.Index(x.Shape, rows); axis >= 0 && seed%2 == 0 {
				x = b.MoveAxis(x, axis, 0)
			}
			return b.Reshape(x, tensor.Shape{rows, -1})
		})
		if model.prove(2, 3, 6) == nil {
			proved++
			model.check(t)
		}
	}
	if proved < chains/10 || proved > chains*9/10 {
		t.Errorf("%d of %d chains were proved: the cases are one-sided", proved, chains)
	}
}
