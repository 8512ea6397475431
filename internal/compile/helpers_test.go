package compile_test

import (
	"math/rand/v2"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

const (
	f16 = tensor.Float16
	f32 = tensor.Float32
)

// tracer builds a graph, with short names for what the tests repeat.
type tracer struct {
	*ir.Builder
	random *rand.Rand
}

func (b tracer) input(shape ...int) *ir.Value { return b.Input(f32, shape) }

func (b tracer) number(n float64) *ir.Value { return b.Scalar(f32, n) }

func (b tracer) weight(shape ...int) *ir.Value {
	return b.Weight(ir.NewWeight(noise(b.random, f32, shape)))
}

func noise(random *rand.Rand, dtype tensor.DType, shape tensor.Shape) *tensor.Tensor {
	t := tensor.New(dtype, shape)
	for i := range t.Len() {
		t.SetFloat(i, random.NormFloat64()/2)
	}
	return t
}

func build(t *testing.T, trace func(b tracer) *ir.Value) *ir.Graph {
	t.Helper()
	return buildAll(t, func(b tracer) []*ir.Value { return []*ir.Value{trace(b)} })
}

func buildAll(t *testing.T, trace func(b tracer) []*ir.Value) *ir.Graph {
	t.Helper()
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value { return trace(tracer{b, rand.New(rand.NewPCG(1, 1))}) })
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func newCPU(t *testing.T) backend.Backend {
	t.Helper()
	device, err := cpu.New(cpu.Options{Threads: 2})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { device.Close() })
	return device
}

func hopper(t *testing.T) backend.Target {
	t.Helper()
	target, err := gpu.TargetFor(90)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func onBothTargets(t *testing.T, test func(t *testing.T, target backend.Target)) {
	t.Run("cpu", func(t *testing.T) { test(t, newCPU(t).Target()) })
	t.Run("sm_90", func(t *testing.T) { test(t, hopper(t)) })
}

// compiled returns the program for stored inputs and outputs.
func compiled(t *testing.T, g *ir.Graph, target backend.Target) *backend.Program {
	t.Helper()
	program, err := compile.Compile(t.Context(), g, target, compile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// expectRightAnswer runs g, fused and unfused, against the reference evaluator.
func expectRightAnswer(t *testing.T, device backend.Backend, g *ir.Graph) {
	t.Helper()
	random := rand.New(rand.NewPCG(2, 2))
	var inputs []*tensor.Tensor
	for _, v := range g.Values {
		if v.Op == ir.Input {
			for len(inputs) <= v.Attr.(int) { // the graph may have dropped some
				inputs = append(inputs, noise(random, v.DType, v.Shape))
			}
		}
	}
	backendtest.Compare(t, device, nil, g, inputs)
}

func stepsOf[S plan.Step](p *plan.Plan) (steps []S) {
	for _, step := range p.Steps {
		if s, ok := step.(S); ok {
			steps = append(steps, s)
		}
	}
	return steps
}

// countNodes counts a primitive in the graph that the passes left.
func countNodes(p *plan.Plan, op ir.Op) (count int) {
	for _, node := range p.Nodes {
		if node.Op == op.String() {
			count++
		}
	}
	return count
}

// spy notes the matrix work that is offered to a target, whatever the target then makes of it.
type spy struct {
	backend.Target
	offered map[ir.Op][]*ir.Value
}

func (s spy) Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, precision backend.Precision) *ir.Value {
	s.offered[old.Op] = append(s.offered[old.Op], old)
	return s.Target.Rewrite(b, old, args, precision)
}

func matrixWork(t *testing.T, g *ir.Graph, target backend.Target) map[ir.Op][]*ir.Value {
	t.Helper()
	s := &spy{target, map[ir.Op][]*ir.Value{}}
	compiled(t, g, s)
	return s.offered
}
