package pastkv_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/pastkv"
	"github.com/tensord/tensord/internal/testing/toydecoder"
	"github.com/tensord/tensord/tensor"
)

func number(b *ir.Builder, n int) *ir.Value { return b.Int(tensor.Int64, int64(n)) }

func withHidden(change func(b *ir.Builder, x *ir.Value, past int) *ir.Value) *engine.Model {
	return toydecoder.New(toydecoder.Quirks{Hidden: change})
}

func withMask(allows func(b *ir.Builder, age *ir.Value) *ir.Value) *engine.Model {
	return toydecoder.New(toydecoder.Quirks{Mask: func(b *ir.Builder, age *ir.Value) *ir.Value { return toydecoder.Allow(b, allows(b, age)) }})
}

func windowed(window int) *engine.Model {
	return withMask(func(b *ir.Builder, age *ir.Value) *ir.Value {
		return b.And(b.LessEqual(number(b, 0), age), b.Less(age, number(b, window)))
	})
}

// doubledIf decides by the lengths, as an If does.
func doubledIf(condition func(b *ir.Builder, past, fresh *ir.Value) *ir.Value) *engine.Model {
	return withHidden(func(b *ir.Builder, x *ir.Value, past int) *ir.Value {
		if b.Need(condition(b, number(b, past), number(b, x.Shape[1]))).Int(0) != 0 {
			return b.Add(x, x)
		}
		return x
	})
}

func generation(t *testing.T, m *engine.Model) (*decoder.Model, error) {
	d, err := pastkv.Prove(t.Context(), m)
	if err != nil {
		return nil, err
	}
	return d.Generation()
}

func TestWhatIsNoStepIsRefusedWithTheReason(t *testing.T) {
	edited := func(edit func(m *engine.Model)) *engine.Model {
		m := toydecoder.New(toydecoder.Quirks{})
		edit(m)
		return m
	}
	for says, m := range map[string]*engine.Model{
		"is not causal": withMask(func(b *ir.Builder, _ *ir.Value) *ir.Value { return b.Scalar(tensor.Bool, 1) }),
		"neither causal nor a sliding window": withMask(func(b *ir.Builder, age *ir.Value) *ir.Value {
			return b.And(b.LessEqual(number(b, 0), age), b.Not(b.Equal(age, number(b, 2))))
		}),
		"ALiBi": toydecoder.New(toydecoder.Quirks{Mask: func(b *ir.Builder, age *ir.Value) *ir.Value {
			return b.Sub(toydecoder.Allow(b, b.LessEqual(number(b, 0), age)), b.Cast(age, tensor.Float32))
		}}),
		"mixes the tokens": withHidden(func(b *ir.Builder, x *ir.Value, _ int) *ir.Value { return b.Scan(ir.Sum, x, 1) }),
		"may mix rows":     withHidden(func(b *ir.Builder, x *ir.Value, _ int) *ir.Value { return b.Sub(x, b.Mean(x, []int{0}, true)) }),
		"not through attention": withHidden(func(b *ir.Builder, x *ir.Value, _ int) *ir.Value {
			return b.Sub(x, b.Slice(x, 1, x.Shape[1]-1, 1, 1))
		}),
		"picks the first token": withHidden(func(b *ir.Builder, x *ir.Value, _ int) *ir.Value { return b.Sub(x, b.Slice(x, 1, 0, 1, 1)) }),
		"3 new tokens after 5": withHidden(func(b *ir.Builder, x *ir.Value, _ int) *ir.Value { // positions that start anew
			return b.Add(x, b.Unsqueeze(b.Cast(b.Iota(x.Shape[1]), x.DType), 1))
		}),
		"1 new tokens after": doubledIf(func(b *ir.Builder, _, fresh *ir.Value) *ir.Value { return b.Equal(fresh, number(b, 1)) }),
		"cannot be followed": doubledIf(func(b *ir.Builder, past, _ *ir.Value) *ir.Value {
			return b.Equal(b.Mod(past, number(b, 100)), number(b, 99))
		}),
		"give that as an output": toydecoder.New(toydecoder.Quirks{Present: func(b *ir.Builder, joined *ir.Value) *ir.Value { return b.Add(joined, joined) }}),
		"fixed batch size":       edited(func(m *engine.Model) { m.Inputs[0].Shape[0] = 1 }),
		`input "pixels"`:         edited(func(m *engine.Model) { m.Inputs[1].Name = "pixels" }),
		`no output named`:        edited(func(m *engine.Model) { m.Outputs[0].Name = "hidden" }),
	} {
		if _, err := generation(t, m); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, which does not say %q", err, says)
		}
	}
}

func TestTheContextEndsWhereTheProofDoes(t *testing.T) {
	for want, m := range map[int]*engine.Model{
		toydecoder.Context: toydecoder.New(toydecoder.Quirks{}),
		200: doubledIf(func(b *ir.Builder, past, fresh *ir.Value) *ir.Value {
			return b.Less(number(b, 200), b.Add(past, fresh))
		}),
		150: doubledIf(func(b *ir.Builder, past, _ *ir.Value) *ir.Value { return b.Equal(past, number(b, 150)) }),
		120: doubledIf(func(b *ir.Builder, _, fresh *ir.Value) *ir.Value { return b.Less(number(b, 120), fresh) }),
		100: toydecoder.New(toydecoder.Quirks{Present: func(b *ir.Builder, joined *ir.Value) *ir.Value {
			kept := min(joined.Shape[2], 100)
			return b.Slice(joined, 2, joined.Shape[2]-kept, kept, 1)
		}}),
	} {
		if got, err := generation(t, m); err != nil || got.Context != want {
			t.Errorf("got %+v, %v; want a context of %d", got, err, want)
		}
	}
}

// greedy returns the token that the reference evaluator picks after some, without a past.
func greedy(t *testing.T, m *engine.Model, tokens []int32) int32 {
	ids := tensor.Of(tensor.Shape{1, len(tokens)}, tokens...).Cast(tensor.Int64)
	got, err := ir.Interpret([]*tensor.Tensor{ids}, func(b *ir.Builder, in []*ir.Value) []*ir.Value {
		empty := b.Full(tensor.Float32, tensor.Shape{1, toydecoder.Heads, 0, toydecoder.Size}, 0)
		logits := m.Trace(context.Background(), b, []*ir.Value{in[0], b.Full(tensor.Int64, ids.Shape, 1), empty, empty, empty, empty})[0]
		return []*ir.Value{b.Reduce(ir.ArgMax, b.Slice(logits, 1, len(tokens)-1, 1, 1), []int{0, 1, 2}, false)}
	})
	if err != nil {
		t.Fatal(err)
	}
	return int32(got[0].Int(0))
}

func TestStreamsThatShareStepsGetTheModelsTokens(t *testing.T) {
	for _, m := range []*engine.Model{toydecoder.New(toydecoder.Quirks{}), windowed(7), windowed(80)} {
		model, err := generation(t, m)
		if err != nil || model.Context != toydecoder.Context {
			t.Fatalf("got %+v, %v", model, err)
		}
		g := generate.New(newEngine(t, engine.Config{}), m, model, generate.Config{})
		prompts, streams := [][]int32{{7}, {1, 2, 3, 4, 5}, slices.Repeat([]int32{9, 40, 3}, 30)}, []*generate.Stream{}
		for _, prompt := range prompts {
			s, err := g.Start(t.Context(), generate.Request{Prompt: prompt, MaxTokens: 8})
			if err != nil {
				t.Fatal(err)
			}
			streams = append(streams, s)
		}
		for i, tokens := range prompts {
			for range 8 {
				got, err := streams[i].Next()
				if want := greedy(t, m, tokens); err != nil || got.ID != want {
					t.Fatalf("after %v: got %+v, %v; want %d", tokens, got, err, want)
				}
				tokens = append(tokens, got.ID)
			}
		}
		g.Close()
	}
}

func TestOnlyTheLastRowsReachTheHead(t *testing.T) {
	model, err := generation(t, toydecoder.New(toydecoder.Quirks{}))
	if err != nil {
		t.Fatal(err)
	}
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		ints := func(shape ...int) *ir.Value { return b.Input(tensor.Int32, shape) }
		cache := func() *ir.Value {
			return b.Input(tensor.Float32, tensor.Shape{9, 2, toydecoder.Heads, 16, toydecoder.Size})
		}
		return []*ir.Value{model.Logits(t.Context(), b, &decoder.Step{
			Tokens: ints(40), Positions: ints(40), Last: ints(3), Slots: ints(40), Table: ints(3, 4), Starts: ints(4), Lengths: ints(3), Caches: []*ir.Value{cache(), cache()},
		})}
	})
	if err != nil || g.Outputs[0].Op != ir.MatMul || g.Outputs[0].Shape[0] != 3 {
		t.Errorf("got %v, %v", g, err)
	}
}
