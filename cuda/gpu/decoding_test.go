package gpu_test

import (
	"bytes"
	"math/rand/v2"
	"path"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// runEach runs the cases, each of which must have a kernel. The emulator takes a sample, or all with TENSORD_EMULATE_EVERY=1.
// The device plans as if it had all the multiprocessors of a large GPU, so that blocks share their work.
func runEach(t *testing.T, cases []backendtest.Case, every int, kernel string) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		chosen := cases
		if path.Base(t.Name()) == "emulated" {
			chosen = sample(cases, setting("TENSORD_EMULATE_EVERY", every))
		}
		for _, c := range chosen {
			c.Large = true // one way to compile it is enough
			t.Run(c.Name, func(t *testing.T) {
				t.Parallel()
				runWith(t, retargeted{device, plannedFor(80)}, c, kernel)
			})
		}
	})
}

func TestPagedAttentionOnTensorCores(t *testing.T) {
	runEach(t, named(backendtest.Cases(), "^paged attention/(one|decoding|prompts|long|many).*float16$"), 4, "paged_sm80")
}

// A block looks pages up for 2,048 keys at a time.
func TestPagedAttentionOverManyKeysInOneBlock(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		runWith(t, crowded(device, 80), named(backendtest.Cases(), "^paged attention/long and narrow/float16")[0], "paged_sm80")
	})
}

func TestPagedAttentionOnOrdinaryCores(t *testing.T) {
	runEach(t, named(backendtest.Cases(), `^paged attention/(.*float32|window.*|random.*|indices.*)$`), 8, "paged_simt")
}

// drawCase has rows whose logits spread so far, each with settings of its own.
func drawCase(name string, rows, length int, spread float64) backendtest.Case {
	return backendtest.Case{Name: name, Build: func() (*ir.Graph, []*tensor.Tensor) {
		rng, b := rand.New(rand.NewPCG(1, uint64(length))), &ir.Builder{}
		logits, settings := tensor.New(tensor.Float32, tensor.Shape{rows, length}), []float32{}
		for i := range logits.Len() {
			logits.SetFloat(i, spread*rng.NormFloat64())
		}
		for row := range rows {
			settings = append(settings, float32(spread)*[]float32{0.2, 0.3, 0.5}[row%3], []float32{700, 0, 30, 0}[row%4], []float32{0.8, 0.8, 1, 1}[row%4], rng.Float32())
		}
		inputs := []*tensor.Tensor{logits, tensor.Of(tensor.Shape{rows, ir.SampleSettings}, settings...)}
		return ir.Extract(b.Sample(b.Input(tensor.Float32, logits.Shape), b.Input(tensor.Float32, inputs[1].Shape))), inputs
	}}
}

func TestSampling(t *testing.T) {
	cases := []backendtest.Case{drawCase("several to a lane", 4, 66001, 3), drawCase("huge logits", 4, 1500, 1e30), drawCase("tiny logits", 4, 1500, 1e-30)}
	runEach(t, append(cases, named(backendtest.Cases(), "^sample/")...), 6, "sample")
}

// halfDecoder is the first step of two Llama layers, as they are exported in float16. Its last inputs are the caches.
func halfDecoder(tokens int) (*ir.Graph, []*tensor.Tensor) {
	const width, heads, groups, size, inner = 64, 4, 2, 16, 96
	rng, b := rand.New(rand.NewPCG(1, 2)), &ir.Builder{}
	var inputs []*tensor.Tensor
	input := func(t *tensor.Tensor) *ir.Value {
		inputs = append(inputs, t)
		return b.Input(t.DType, t.Shape)
	}
	noise := func(mean, deviation float64, shape ...int) *tensor.Tensor {
		return randomTensor(tensor.Float16, shape, func() float64 { return mean + deviation*rng.NormFloat64() })
	}
	dense := func(x *ir.Value, columns int) *ir.Value {
		return b.MatMul(x, b.Weight(ir.NewWeight(noise(0, 0.1, x.Shape[1], columns))))
	}
	norm := func(x *ir.Value) *ir.Value {
		return b.Norm(x, b.Weight(ir.NewWeight(noise(1, 0.1, width))), ir.NormAttr{Epsilon: 1e-5})
	}
	x, cos, sin := input(noise(0, 1, tokens, width)), input(noise(0, 0.7, tokens, 1, size)), input(noise(0, 0.7, tokens, 1, size))
	slots := input(tensor.Of(tensor.Shape{tokens}, []int32{0, 1, 2, 3, 4}[:tokens]...))
	table, starts, lengths := input(tensor.New(tensor.Int32, tensor.Shape{1, 1})), input(tensor.Of(tensor.Shape{2}, 0, int32(tokens))), input(tensor.Of(tensor.Shape{1}, int32(tokens)))
	for range 2 {
		y := norm(x)
		split := func(count int) *ir.Value { return b.Reshape(dense(y, count*size), tensor.Shape{tokens, count, size}) }
		q, k, v := split(heads), split(groups), split(groups)
		q, k = b.Rotary(q, cos, sin, ir.RotaryAttr{}), b.Rotary(k, cos, sin, ir.RotaryAttr{})
		cache := b.CacheWrite(input(noise(0, 1, 1, 2, groups, 16, size)), k, v, slots)
		x = b.Add(x, dense(b.Reshape(b.PagedAttention(q, cache, table, starts, lengths, ir.PagedAttr{Scale: 0.25}), x.Shape), width))
		y = norm(x)
		gate := dense(y, inner)
		x = b.Add(x, dense(b.Mul(b.Mul(gate, b.Apply(ir.Sigmoid, gate)), dense(y, inner)), width))
	}
	return ir.Extract(x), inputs
}

func TestALayerOfADecoderIsSevenKernels(t *testing.T) {
	for _, tokens := range []int{1, 5} {
		g, _ := halfDecoder(tokens)
		// The first norm has no product before it.
		if names, program := kernelNames(t, g, plannedFor(90), compile.Options{Precision: backend.FP16}); len(names) != 1+2*7 || program.Plan.Streams != 1 {
			t.Errorf("%d tokens take %d streams and %v", tokens, program.Plan.Streams, names)
		}
	}
}

func TestAHalfDecoderAgreesOnceItsNormsAreFolded(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles a dozen kernels")
	}
	onBoth(t, func(t *testing.T, device backend.Backend) {
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		g, inputs := halfDecoder(5)
		want, err := ir.Eval(g, inputs)
		check(err)
		_, program := kernelNames(t, g, pinned(device, 90, "skinny_8x64:1").Target(), compile.Options{Precision: backend.FP16, HostOutputs: []bool{true}})
		prepared, err := runner.New(device, nil).Prepare(t.Context(), program)
		check(err)
		defer prepared.Release()
		got := tensor.New(tensor.Float16, want[0].Shape)
		run := backend.Run{Outputs: []backend.Arg{{Host: got.Data}}}
		for _, in := range inputs {
			buffer, err := device.Alloc(len(in.Data))
			check(err)
			defer buffer.Release()
			check(device.Upload(t.Context(), buffer, 0, len(in.Data), bytes.NewReader(in.Data)))
			run.Inputs = append(run.Inputs, backend.Arg{Buffer: buffer})
		}
		check(prepared.Run(t.Context(), &run))
		// Values are about 2, and each of a dozen roundings is 2^-11 of that.
		check(onnxtest.Tolerance{Absolute: 0.012}.Compare(got, want[0]))
	})
}
