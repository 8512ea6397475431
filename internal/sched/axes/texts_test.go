package axes

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// textModel maps x [rows, length, 4] to anything.
type textModel func(b *ir.Builder, x *ir.Value) *ir.Value

func (m textModel) trace(rows, length int) (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) []*ir.Value {
		return []*ir.Value{m(b, b.Input(tensor.Float32, tensor.Shape{rows, length, 4}))}
	})
}

func (m textModel) join(length int, l Layout) (g *ir.Graph, joined Joined, err error) {
	traced, err := m.trace(3, length)
	if err != nil {
		return nil, joined, err
	}
	g, err = ir.Build(func(b *ir.Builder) []*ir.Value {
		x := b.Input(tensor.Float32, l.Shape(tensor.Shape{0, 0, 4}, true))
		joined = Text{traced, 3, length, []bool{true}}.Build(b, l, []*ir.Value{x}, b.Input(tensor.Int32, tensor.Shape{l.DescriptionSize()}))
		return joined.Outputs
	})
	return g, joined, err
}

// prove returns the graph for a layout if it is the same from each length.
func (m textModel) prove(l Layout, lengths ...int) (*ir.Graph, Joined, error) {
	g, joined, err := m.join(13, l)
	for _, length := range lengths {
		if err != nil {
			break
		}
		var other *ir.Graph
		other, _, err = m.join(length, l)
		if err == nil && !Equivalent(g, other) {
			err = errors.New("the graph depends on the length")
		}
	}
	return g, joined, err
}

// check proves a layout, and compares each text's part with its lone answer. The filling is NaN, which must reach none.
func (m textModel) check(t *testing.T, packed bool) error {
	t.Helper()
	if err := m.checkLayout(t, Layout{Packed: packed, Rows: 6, Tokens: 29, Length: 12}, 4, 11, 3, 6); err != nil {
		return err
	}
	return m.checkLayout(t, Layout{Packed: packed, Rows: 1, Tokens: 8, Length: 8}, 5)
}

func (m textModel) checkLayout(t *testing.T, l Layout, lengths ...int) error {
	t.Helper()
	g, joined, err := m.prove(l, lengths...)
	if err != nil {
		return err
	}
	random, x := rand.New(rand.NewPCG(1, 2)), tensor.New(tensor.Float32, l.Shape(tensor.Shape{0, 0, 4}, true))
	values := tensor.As[float32](x.Data)
	for i := range values {
		values[i] = float32(math.NaN())
	}
	starts := []int{0, 12, 24, 36}
	if l.Packed {
		starts = []int{0, 4, 15, 18}
	}
	for text, length := range lengths {
		for i := range length * 4 {
			values[starts[text]*4+i] = random.Float32()
		}
	}
	together, err := ir.Eval(g, []*tensor.Tensor{x, l.Describe(lengths)})
	if err != nil {
		t.Fatal(err)
	}
	for text, length := range lengths {
		lone, _ := m.trace(1, length)
		want, err := ir.Eval(lone, []*tensor.Tensor{tensor.Of(tensor.Shape{1, length, 4}, values[starts[text]*4:][:length*4]...)})
		if err != nil {
			t.Fatal(err)
		}
		got, from := *want[0], text*len(want[0].Data)
		if joined.HasTokens[0] {
			from = starts[text] * len(want[0].Data) / length
		}
		got.Data = together[0].Data[from:][:len(got.Data)]
		if err := (onnxtest.Tolerance{Relative: 1e-6, Absolute: 1e-6}).Compare(&got, want[0]); err != nil {
			t.Fatalf("proved, but text %d changes with its batch: %v\n%v", text, err, lone)
		}
	}
	return nil
}

func selfAttention(b *ir.Builder, x, mask *ir.Value, attr ir.AttentionAttr) *ir.Value {
	heads := b.Transpose(b.Reshape(x, tensor.Shape{x.Shape[0], x.Shape[1], 2, 2}), 0, 2, 1, 3)
	attr.Scale = 1
	return b.Reshape(b.Attention(heads, heads, heads, mask, attr), x.Shape)
}

// counts returns an integer for each token: 0, 1 or 2.
func counts(b *ir.Builder, x *ir.Value) *ir.Value {
	return b.Cast(b.Mul(b.Squeeze(b.Slice(x, 2, 0, 1, 1), 2), b.Scalar(x.DType, 3)), tensor.Int64)
}

func distances(b *ir.Builder, length int) *ir.Value {
	return b.Apply(ir.Abs, b.Sub(b.Iota(length), b.Unsqueeze(b.Iota(length), 1)))
}

func table(b *ir.Builder, shape ...int) *ir.Value {
	t, _ := b.Known(ramp(b, shape...))
	return b.Const(t)
}

func TestTextsArePacked(t *testing.T) {
	for name, model := range map[string]textModel{
		"dense": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Standardize(b.MatMul(x, ramp(b, 4, 5)), []int{2}, 1e-5)
		},
		"learned positions": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Add(x, b.Slice(table(b, 40, 4), 0, 2, x.Shape[1], 1))
		},
		"rotary positions": func(b *ir.Builder, x *ir.Value) *ir.Value {
			positions := b.Broadcast(b.Cast(b.Iota(x.Shape[1]), x.DType), tensor.Shape{x.Shape[0], 1, x.Shape[1]})
			angles := b.MatMul(b.Broadcast(table(b, 4, 1), tensor.Shape{x.Shape[0], 4, 1}), positions)
			return b.Mul(b.Concat(2, b.Slice(x, 2, 2, 2, 1), b.Slice(x, 2, 0, 2, 1)), b.Apply(ir.Cos, b.MoveAxis(angles, 1, 2)))
		},
		"counted positions": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Gather(table(b, 27, 3), b.Scan(ir.Sum, counts(b, x), 1), 0)
		},
		"attention": func(b *ir.Builder, x *ir.Value) *ir.Value { return selfAttention(b, x, nil, ir.AttentionAttr{}) },
		"masked keys in a band": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return selfAttention(b, x, b.Unsqueeze(b.Reduce(ir.Sum, x, []int{2}, false), 1, 2), ir.AttentionAttr{Causal: true, Window: 3})
		},
		"relative positions": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return selfAttention(b, x, b.MoveAxis(b.Gather(table(b, 70, 2), distances(b, x.Shape[1]), 0), 2, 0), ir.AttentionAttr{})
		},
		"a stored mask": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return selfAttention(b, x, b.Slice(b.Slice(table(b, 20, 20), 0, 0, x.Shape[1], 1), 1, 0, x.Shape[1], 1), ir.AttentionAttr{})
		},
		"a mask of pairs": func(b *ir.Builder, x *ir.Value) *ir.Value {
			sums := b.Reduce(ir.Sum, x, []int{2}, false)
			return selfAttention(b, x, b.Sub(b.Unsqueeze(sums, 1, 3), b.Mul(b.Unsqueeze(sums, 1, 2), b.Unsqueeze(sums, 1, 3))), ir.AttentionAttr{})
		},
		"relative scores": func(b *ir.Builder, x *ir.Value) *ir.Value {
			length := x.Shape[1]
			at := b.Broadcast(b.Min(distances(b, length), b.Int(tensor.Int64, 4)), tensor.Shape{x.Shape[0], length, length})
			scores := b.GatherElements(b.MatMul(x, ramp(b, 4, 5)), at, 2)
			return selfAttention(b, x, b.Unsqueeze(b.Add(scores, b.MoveAxis(b.Mul(scores, scores), 1, 2)), 1), ir.AttentionAttr{})
		},
		"first token":          func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Apply(ir.Tanh, b.Slice(x, 1, 0, 1, 1)) },
		"last token":           func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Slice(b.Apply(ir.Exp, x), 1, x.Shape[1]-1, 1, 1) },
		"less the first token": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Sub(x, b.Slice(x, 1, 0, 1, 1)) },
		"less the largest":     func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Sub(x, b.Reduce(ir.Largest, x, []int{1}, true)) },
		"weighted mean": func(b *ir.Builder, x *ir.Value) *ir.Value {
			weights := b.Slice(x, 2, 1, 1, 1)
			return b.MatMul(b.Div(b.Reduce(ir.Sum, b.Mul(x, weights), []int{1}, false), b.Reduce(ir.Sum, weights, []int{1}, false)), ramp(b, 4, 2))
		},
		"a chosen token": func(b *ir.Builder, x *ir.Value) *ir.Value {
			at := b.Reduce(ir.ArgMax, counts(b, x), []int{1}, true)
			return b.GatherElements(x, b.Broadcast(b.Unsqueeze(at, 2), tensor.Shape{x.Shape[0], 1, 4}), 1)
		},
		"a token from the end": func(b *ir.Builder, x *ir.Value) *ir.Value {
			at := b.Sub(b.Int(tensor.Int64, -1), b.Reduce(ir.Largest, counts(b, x), []int{1}, true))
			return b.GatherElements(x, b.Broadcast(b.Unsqueeze(at, 2), tensor.Shape{x.Shape[0], 1, 4}), 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			if err := model.check(t, true); err != nil {
				t.Errorf("packed: %v", err)
			}
			if err := model.check(t, false); err != nil && name != "masked keys in a band" {
				t.Errorf("padded: %v", err)
			}
		})
	}
}

func convolution(b *ir.Builder, x *ir.Value, stride, before, after int) *ir.Value {
	return b.ConvChannelsLast(x, ramp(b, 4, 3, 4), ir.ConvAttr{Strides: []int{stride}, Dilations: []int{1}, Before: []int{before}, After: []int{after}, Groups: 1})
}

func TestTextsArePadded(t *testing.T) {
	for name, model := range map[string]textModel{
		"spelled attention": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.MatMul(b.Softmax(b.MatMul(x, b.MoveAxis(x, 1, 2)), 2), x)
		},
		"pooling by attention": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Attention(b.Broadcast(ramp(b, 2, 4), tensor.Shape{x.Shape[0], 1, 2, 4}), b.Unsqueeze(x, 1), b.Unsqueeze(x, 1), nil, ir.AttentionAttr{Scale: 1})
		},
		"convolution":         func(b *ir.Builder, x *ir.Value) *ir.Value { return convolution(b, convolution(b, x, 1, 1, 1), 1, 0, 2) },
		"running sum":         func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Scan(ir.Sum, x, 1) },
		"softmax over tokens": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Softmax(x, 1) },
		"best token":          func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Reduce(ir.ArgMin, x, []int{1}, false) },
	} {
		t.Run(name, func(t *testing.T) {
			if model.check(t, true) == nil {
				t.Error("it was packed")
			}
			if err := model.check(t, false); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestTextsAreNotJoined(t *testing.T) {
	for name, model := range map[string]textModel{
		"a mean over the length": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mean(x, []int{1}, false) },
		"a scale by the length":  func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, b.Scalar(x.DType, float64(x.Shape[1]))) },
		"a count of ones": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Add(x, b.Reduce(ir.Sum, b.Full(x.DType, tensor.Shape{x.Shape[1]}, 1), []int{0}, false))
		},
		"positions from the end": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Add(x, b.Unsqueeze(b.Cast(b.Flip(b.Iota(x.Shape[1]), 0), x.DType), 1))
		},
		"the end of a table": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Add(x, b.Slice(table(b, 40, 4), 0, 40-x.Shape[1], x.Shape[1], 1))
		},
		"reversed": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Flip(x, 1) },
		"shifted": func(b *ir.Builder, x *ir.Value) *ir.Value {
			return b.Pad(x, []int{0, 1, 0}, []int{0, -1, 0}, b.Scalar(x.DType, 0))
		},
		"a middle token": func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Slice(x, 1, x.Shape[1]/2, 1, 1) },
		"sorted":         func(b *ir.Builder, x *ir.Value) *ir.Value { return b.ArgSort(x, 1, x.Shape[1], true) },
		"strided":        func(b *ir.Builder, x *ir.Value) *ir.Value { return convolution(b, x, 2, 1, 1) },
		"across rows":    func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Softmax(x, 0) },
	} {
		if model.check(t, true) == nil || model.check(t, false) == nil {
			t.Errorf("%s was joined", name)
		}
	}
}

func TestAnIndexBeyondItsOwnTextFails(t *testing.T) {
	model := textModel(func(b *ir.Builder, x *ir.Value) *ir.Value {
		return b.GatherElements(x, b.Cast(b.Slice(x, 1, 0, 1, 1), tensor.Int64), 1)
	})
	l := Layout{Packed: true, Rows: 2, Tokens: 5, Length: 5}
	g, _, err := model.join(13, l)
	if err != nil {
		t.Fatal(err)
	}
	for index, want := range map[float32]error{1: nil, -2: nil, 2: ir.ErrIndex, -3: ir.ErrIndex} {
		x := tensor.Of(tensor.Shape{1, 5, 4}, slices.Repeat([]float32{index}, 20)...)
		if _, err := ir.Eval(g, []*tensor.Tensor{x, l.Describe([]int{2, 3})}); !errors.Is(err, want) {
			t.Errorf("the index %v gives %v", index, err)
		}
	}
}

// Whatever is proved of a random chain must hold when it is evaluated.
func TestJoiningIsSoundOnRandomChains(t *testing.T) {
	const chains = 1500
	proved := map[bool]int{}
	for seed := range uint64(chains) {
		model := textModel(func(b *ir.Builder, x *ir.Value) *ir.Value {
			random := rand.New(rand.NewPCG(seed, 2))
			for range 1 + random.IntN(4) {
				x = randomStep(b, x, random)
			}
			return x
		})
		for _, packed := range []bool{true, false} {
			t.Run(fmt.Sprint(seed, packed), func(t *testing.T) {
				if model.check(t, packed) == nil {
					proved[packed]++
				}
			})
		}
	}
	if proved[true] < chains/10 || proved[false] <= proved[true] || proved[false] > chains*9/10 {
		t.Errorf("of %d chains, by whether they were packed, %v were proved: the cases are one-sided", chains, proved)
	}
}

func randomStep(b *ir.Builder, x *ir.Value, random *rand.Rand) *ir.Value {
	axis, other := 1+random.IntN(2), random.IntN(3)
	size := x.Shape[axis]
	switch random.IntN(14) {
	case 0:
		return b.MoveAxis(b.Apply(ir.Sin, b.MoveAxis(x, axis, other)), other, axis)
	case 1:
		return b.Reshape(b.Apply(ir.Sin, b.MoveAxis(x, axis, other)), x.Shape)
	case 2:
		return b.Softmax(x, axis)
	case 3:
		return b.Add(x, b.Reduce(ir.Combine(other), x, []int{axis}, true))
	case 4:
		return b.Reduce(ir.Combine(other), x, []int{axis}, true)
	case 5:
		return b.Concat(axis, x, b.Apply(ir.Neg, x))
	case 6:
		return b.Flip(x, axis)
	case 7:
		return b.Add(x, b.Slice(x, axis, other*(size-1)/2, 1, 1))
	case 8:
		return b.GatherElements(x, b.ArgSort(x, axis, size, true), axis)
	case 9:
		return b.MatMul(x, b.MoveAxis(x, 1, 2))
	case 10:
		return b.MatMul(b.MoveAxis(x, 1, 2), x)
	case 11:
		return b.Scan(ir.Sum, x, axis)
	case 12:
		return b.Mul(x, b.MoveAxis(b.Reshape(ramp(b, size), tensor.Shape{1, 1, size}), 2, axis))
	}
	return b.Add(x, b.MoveAxis(b.Reshape(b.Slice(table(b, 250), 0, other, size, 1), tensor.Shape{1, 1, size}), 2, axis))
}
