package engine

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// speeds are measured on this machine, once, when the first light work arrives. Times are in nanoseconds.
type speeds struct {
	once                              sync.Once
	gpuFloor                          float64 // zero if the measuring failed
	cpuFloor, perElement, perMatrixOp float64
}

// cpuFaster returns the reason to keep light work on the CPU, if there is one.
func (p *placer) cpuFaster(gpu *device, w trace.Work) reason {
	s := &p.speeds
	s.once.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), p.runTime)
		defer cancel()
		if err := s.measure(ctx, p.devices.cpu, gpu); err != nil {
			p.log.Warn("the CPU and the GPU could not be compared, so small work goes to the GPU too", "error", err)
		}
	})
	estimate := s.cpuFloor + w.Elements*s.perElement + w.MatrixOps*s.perMatrixOp
	if estimate >= s.gpuFloor {
		return reason{}
	}
	return reasonf(CPUFaster, "by measurement this work takes the CPU about %d us, and a round trip to the GPU takes %d us",
		int(math.Ceil(estimate/1e3)), int(math.Ceil(s.gpuFloor/1e3)))
}

func (s *speeds) measure(ctx context.Context, cpu, gpu *device) (err error) {
	// probe returns the best time of a function of a float32 matrix, from host memory to host memory.
	probe := func(d *device, size int, f func(*ir.Builder, *ir.Value) *ir.Value) (best float64, w trace.Work) {
		var g *ir.Graph
		if err == nil {
			g, err = ir.Build(func(b *ir.Builder) []*ir.Value {
				return []*ir.Value{f(b, b.Input(tensor.Float32, tensor.Shape{size, size}))}
			})
		}
		if err != nil {
			return 0, trace.Work{}
		}
		best, err = bestTime(ctx, d, g, tensor.Shape{size, size})
		return best, trace.WorkOf(g)
	}
	double := func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Add(x, x) }
	cpuFloor, _ := probe(cpu, 2, double)
	chainTime, chain := probe(cpu, 128, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Apply(ir.Tanh, double(b, x)) })
	productTime, product := probe(cpu, 96, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.MatMul(x, x) })
	gpuFloor, _ := probe(gpu, 2, double)
	if err != nil {
		return err
	}
	s.cpuFloor, s.gpuFloor = cpuFloor, gpuFloor
	s.perElement, s.perMatrixOp = max(chainTime-cpuFloor, 0)/chain.Elements, max(productTime-cpuFloor, 0)/product.MatrixOps
	return nil
}

// bestTime runs a graph whose input and output are float32 of one shape.
func bestTime(ctx context.Context, d *device, g *ir.Graph, shape tensor.Shape) (float64, error) {
	program, err := compile.Compile(ctx, g, d.Target(), compile.Options{Precision: backend.Exact, HostInputs: []bool{true}, HostOutputs: []bool{true}})
	if err != nil {
		return 0, err
	}
	prepared, err := d.resident.Runner.Prepare(ctx, program)
	if err != nil {
		return 0, err
	}
	defer prepared.Release()
	in, out := tensor.New(tensor.Float32, shape), tensor.New(tensor.Float32, shape)
	best := math.Inf(1)
	for range 12 {
		run := backend.Run{Inputs: []backend.Arg{{Host: in.Data}}, Outputs: []backend.Arg{{Host: out.Data}}}
		start := time.Now()
		if err := prepared.Run(ctx, &run); err != nil {
			return 0, err
		}
		best = min(best, float64(time.Since(start)-run.Queued))
	}
	return best, nil
}
