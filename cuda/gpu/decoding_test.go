package gpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

// runEach runs a sample of the cases, each of which must have a kernel. TENSORD_EMULATE_EVERY=1 runs them all.
// The device plans as if it had all the multiprocessors of a large GPU, so that blocks share their work.
func runEach(t *testing.T, cases []backendtest.Case, every int, kernel string) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		for _, c := range sample(cases, setting("TENSORD_EMULATE_EVERY", every)) {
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
	runEach(t, named(backendtest.Cases(), `^paged attention/(.*float32|window.*|random.*|indices.*)$`), 5, "paged_simt")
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
