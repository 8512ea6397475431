package onnx_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// awkward holds the numbers that sizes, axes and counts are most likely to mishandle.
var awkward = []int64{0, 1, 1, 1, 2, 2, 2, 3, 4, -1, -1, -2, 7, 1 << 16, 1<<31 - 1, 1 << 40, math.MaxInt64, math.MinInt64}

// requireSoundTrace answers each cut with awkward numbers. A trace must then give a valid graph or a refusal.
func requireSoundTrace(t *testing.T, random *rand.Rand, trace func(*ir.Builder) []*ir.Value) {
	t.Helper()
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		b.Resolver = func(cut ir.GraphBreak) (*tensor.Tensor, error) {
			needed := cut.Graph.Outputs[0]
			answer := tensor.New(needed.DType, needed.Shape)
			for i := range answer.Len() {
				answer.SetInt(i, awkward[random.IntN(len(awkward))])
			}
			return answer, ir.Check(cut.Graph)
		}
		return trace(b)
	})
	switch {
	case err == nil:
		err = ir.Check(g)
	case errors.As(err, new(runtime.Error)):
		t.Fatalf("a check is missing, so a client would get a 500: %v", err)
	case errors.Is(err, ir.ErrInvalid), errors.Is(err, ir.ErrIndex), errors.Is(err, context.DeadlineExceeded):
		return
	}
	if err != nil {
		t.Fatal(err)
	}
}

func FuzzModel(f *testing.F) {
	for _, c := range brokenFiles {
		f.Add(c.file)
	}
	for _, c := range workingModels {
		f.Add(c.file)
		for _, file := range mutate.Of(50, string(c.file)) {
			f.Add([]byte(file))
		}
	}
	if root := os.Getenv("TENSORD_ONNX_CASES"); root != "" {
		for _, folder := range onnxtest.Cases(filepath.Join(root, "node")) {
			if file, err := os.ReadFile(filepath.Join(folder, "model.onnx")); err == nil && len(file) < 2000 {
				f.Add(file)
			}
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		m, err := onnx.Parse(file, onnx.Options{})
		if err != nil {
			requireError(t, err)
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		requireSoundTrace(t, rand.New(rand.NewPCG(uint64(len(file)), 0)), func(b *ir.Builder) []*ir.Value {
			feed := map[string]*ir.Value{}
			for _, port := range m.Inputs {
				shape := tensor.Shape{}
				for _, size := range port.Shape {
					shape = append(shape, max(size, -2*size))
				}
				dtype := port.DType
				if dtype == tensor.String {
					dtype = tensor.Int64
				}
				feed[port.Name] = b.Input(dtype, shape)
			}
			b.Host = func(ir.StringFunc, []*ir.Value) []ir.HostResult {
				ir.Failf("there are no strings behind these inputs")
				return nil
			}
			return m.Trace(ctx, b, feed)
		})
	})
}

// FuzzLower gives an operator operands and attributes at random.
func FuzzLower(f *testing.F) {
	operators := onnx.Operators()
	for seed := range 20 * len(operators) {
		f.Add(uint64(seed))
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		random, o := rand.New(rand.NewPCG(seed, 0)), operators[seed%uint64(len(operators))]
		some := func(count int) (list []int) {
			for range count {
				list = append(list, int(awkward[random.IntN(len(awkward))]))
			}
			return list
		}
		given := onnx.Node{Op: o.Name, Attributes: map[string]any{}, Outputs: random.IntN(len(o.Outputs) + 1)}
		for _, a := range o.Attributes {
			if count, numeric := map[string]int{"int": 1, "float": 1, "ints": random.IntN(5), "floats": random.IntN(5)}[a.Type]; numeric && random.IntN(3) == 0 {
				given.Attributes[a.Name] = some(count)
			}
		}
		requireSoundTrace(t, random, func(b *ir.Builder) []*ir.Value {
			shape := tensor.Shape(some(random.IntN(5)))
			for _, p := range o.Inputs {
				dtype, err := tensor.ParseDType(p.Type)
				if err != nil {
					dtype = map[bool]tensor.DType{true: tensor.Int64, false: tensor.Float32}[p.Type == "index"]
				}
				if random.IntN(2) == 0 {
					shape = some(random.IntN(5))
				}
				for axis, size := range shape {
					shape[axis] = max(size, -size, 0) % (1<<40 + 1)
				}
				if !p.Optional || random.IntN(2) == 0 {
					given.Inputs = append(given.Inputs, b.Input(dtype, append(tensor.Shape{}, shape...)))
				} else {
					given.Inputs = append(given.Inputs, nil)
				}
			}
			return onnx.Lower(b, given)
		})
	})
}
