package compile_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// kernelsOf returns a program's kernels. One may take several launches, as a sum of many blocks does.
func kernelsOf(p *backend.Program) (tasks []*backend.Task) {
	for _, task := range p.Tasks {
		if task != nil && (len(tasks) == 0 || tasks[len(tasks)-1].Kernel != task.Kernel) {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// loadsOfInputs counts, by input, the instructions that load it.
func loadsOfInputs(p *backend.Program) map[int]int {
	loads := map[int]int{}
	for _, task := range kernelsOf(p) {
		for _, in := range task.Kernel.Expr.Instrs {
			if in.Kind == backend.Load && task.Buffers[in.Buffer].Space == plan.Input {
				loads[task.Buffers[in.Buffer].Index]++
			}
		}
	}
	return loads
}

func TestSummedChainReadsEachInputOnceAndKeepsNoIntermediate(t *testing.T) {
	const elements = 1 << 26
	onBothTargets(t, func(t *testing.T, target backend.Target) {
		for _, dtype := range []tensor.DType{f16, f32} {
			g := build(t, func(b tracer) *ir.Value {
				shape := tensor.Shape{elements / 8192, 8192}
				product := b.Mul(b.Input(dtype, shape), b.Input(dtype, shape))
				return b.Reduce(ir.Sum, b.Relu(b.Add(product, b.Input(dtype, shape))), []int{0, 1}, false)
			})
			p, err := compile.Compile(t.Context(), g, target, compile.Options{HostOutputs: []bool{true}})
			if err != nil {
				t.Fatal(err)
			}
			if loads := loadsOfInputs(p); !maps.Equal(loads, map[int]int{0: 1, 1: 1, 2: 1}) {
				t.Errorf("%v: the loads of each input are %v\n%v", dtype, loads, p.Plan)
			}
			if p.Plan.PeakBytes > elements*dtype.Size()/100 || p.HostToDevice != 0 || p.DeviceToHost > dtype.Size() {
				t.Errorf("%v: %d bytes of working memory, h2d=%d, d2h=%d", dtype, p.Plan.PeakBytes, p.HostToDevice, p.DeviceToHost)
			}
		}
	})
}

func TestWhatFusesIntoOneKernel(t *testing.T) {
	const rows, width = 48, 128
	mean := func(b tracer, x *ir.Value) *ir.Value { return b.Mean(x, []int{-1}, true) }
	root := func(b tracer, x *ir.Value) *ir.Value {
		return b.Apply(ir.Sqrt, b.Add(mean(b, b.Apply(ir.Pow, x, b.number(2))), b.number(1e-5)))
	}
	for name, trace := range map[string]func(b tracer, x *ir.Value) *ir.Value{
		"a chain through views": func(b tracer, x *ir.Value) *ir.Value {
			return b.Apply(ir.Tanh, b.Add(b.Transpose(b.Flip(x, 0), 1, 0), b.Slice(b.input(2*rows), 0, 1, rows, 2)))
		},
		"softmax with a scale and a mask": func(b tracer, x *ir.Value) *ir.Value {
			return b.Softmax(b.Add(b.Mul(x, b.number(0.125)), b.input(width)), -1)
		},
		"a layer norm as exporters spell it": func(b tracer, x *ir.Value) *ir.Value {
			centred := b.Sub(x, mean(b, x))
			return b.Add(b.Mul(b.Div(centred, root(b, centred)), b.weight(width)), b.weight(width))
		},
		"an RMS norm as exporters spell it": func(b tracer, x *ir.Value) *ir.Value {
			return b.Mul(b.weight(width), b.Mul(x, b.Div(b.number(1), root(b, x))))
		},
		"a residual and its norm": func(b tracer, x *ir.Value) *ir.Value {
			return b.Mul(b.Standardize(b.Add(x, b.input(rows, width)), []int{1}, 1e-5), b.weight(width))
		},
		"a product with bias and activation": func(b tracer, x *ir.Value) *ir.Value {
			return b.Relu(b.Add(b.MatMul(x, b.weight(width, 64)), b.weight(64)))
		},
		"a product with bias and residual": func(b tracer, x *ir.Value) *ir.Value {
			return b.Add(b.Add(b.MatMul(x, b.weight(width, width)), b.weight(width)), x)
		},
		"a convolution with batch norm and activation": func(b tracer, x *ir.Value) *ir.Value {
			attr := ir.ConvAttr{Strides: []int{2}, Dilations: []int{1}, Before: []int{1}, After: []int{1}, Groups: 1}
			y := b.ConvChannelsLast(b.Unsqueeze(x, 0), b.weight(32, 3, width), attr)
			return b.Relu(b.Add(b.Mul(y, b.weight(32)), b.weight(32)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := build(t, func(b tracer) *ir.Value { return trace(b, b.input(rows, width)) })
			onBothTargets(t, func(t *testing.T, target backend.Target) {
				p, want := compiled(t, g, target), 1
				if target.Traits().SharesHostMemory && countNodes(p.Plan, ir.Pad) == 1 {
					want = 2 // the CPU pads an image in a copy, so that its products test no edge
				}
				if len(kernelsOf(p)) != want {
					t.Errorf("%d kernels:\n%v", len(kernelsOf(p)), p.Plan)
				}
			})
			expectRightAnswer(t, newCPU(t), g)
		})
	}
}

func TestAMaskedMeanFusesAlikeAtALengthThatEqualsItsWidth(t *testing.T) {
	const width = 96
	pooled := func(length int) *ir.Graph {
		return build(t, func(b tracer) *ir.Value {
			x, mask := b.input(length, width), b.Apply(ir.Abs, b.input(length, 1))
			return b.Div(b.Reduce(ir.Sum, b.Mul(x, mask), []int{0}, false), b.Reduce(ir.Sum, mask, []int{0}, false))
		})
	}
	names := func(g *ir.Graph) (names []string) {
		for _, task := range kernelsOf(compiled(t, g, hopper(t))) {
			names = append(names, task.Launch.Name)
		}
		return names
	}
	if got, want := names(pooled(width)), names(pooled(width+1)); !slices.Equal(got, want) {
		t.Errorf("the kernels are %v, and at other lengths %v", got, want)
	}
	expectRightAnswer(t, newCPU(t), pooled(width))
}

func TestWorkOnWeightsLeavesTheRun(t *testing.T) {
	g := build(t, func(b tracer) *ir.Value {
		return b.MatMul(b.input(24, 64), b.Apply(ir.Tanh, b.Mul(b.weight(64, 32), b.weight(32))))
	})
	onBothTargets(t, func(t *testing.T, target backend.Target) {
		first, second := compiled(t, g, target), compiled(t, g, target)
		if len(kernelsOf(first)) != 1 || len(first.Weights) != 1 {
			t.Fatalf("%d kernels read %d weights:\n%v", len(kernelsOf(first)), len(first.Weights), first.Plan)
		}
		if first.Weights[0].Key != second.Weights[0].Key {
			t.Error("two plans would not share the derived weight")
		}
	})
	expectRightAnswer(t, newCPU(t), g)
}
