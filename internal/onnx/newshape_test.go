//go:build unix

package onnx_test

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/tensor"
)

// resNet50 has the nodes that PyTorch exports, with its batch norms folded.
func resNet50() []byte {
	graph := [][]byte{input("x", float32Type)}
	add := func(op, inputs string, attributes ...[]byte) string {
		name := fmt.Sprint("node_", op, "_", len(graph))
		graph = append(graph, node(op, inputs, name, attributes...))
		return name
	}
	weight := func(shape ...int) string {
		name, t := fmt.Sprint("w", len(graph)), tensor.New(tensor.Float32, shape)
		t.SetInt(0, int64(len(graph))) // equal weights would be merged
		graph = append(graph, initializer(name, t))
		return " " + name
	}
	window := func(side, stride int) [][]byte {
		pad := side / 2
		return [][]byte{intsAttribute("kernel_shape", side, side), intsAttribute("strides", stride, stride), intsAttribute("pads", pad, pad, pad, pad)}
	}
	conv := func(x string, from, to, side, stride int) string {
		return add("Conv", x+weight(to, from, side, side)+weight(to), window(side, stride)...)
	}
	x, channels := add("MaxPool", add("Relu", conv("x", 3, 64, 7, 2)), window(3, 2)...), 64
	for stage, blocks := range []int{3, 4, 6, 3} {
		for block := range blocks {
			narrow, stride, shortcut := 64<<stage, 1, x
			if block == 0 {
				stride = min(stage+1, 2)
				shortcut = conv(x, channels, 4*narrow, 1, stride)
			}
			x = add("Relu", conv(add("Relu", conv(x, channels, narrow, 1, 1)), narrow, narrow, 3, stride))
			x, channels = add("Relu", add("Add", conv(x, narrow, 4*narrow, 1, 1)+" "+shortcut)), 4*narrow
		}
	}
	x = add("Gemm", add("Flatten", add("GlobalAveragePool", x))+weight(1000, channels)+weight(1000), intsAttribute("transB", 1))
	return model(18, append(graph, output(x, float32Type))...)
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkNewWidth measures what ResNet-50 costs at a width that it has not seen: the processor time
// of all threads, the collector's too, and the heap that stays. The CPU's plans are also loaded.
func BenchmarkNewWidth(b *testing.B) {
	const widths = 32 // so few that the cache keeps all
	m := parse(b, resNet50())
	for _, device := range []string{"cpu", "cuda"} {
		b.Run(device, func(b *testing.B) {
			e := startEngine(b, "cpu")
			var spent time.Duration
			var heap float64
			for b.Loop() {
				r := &engine.Inference{Model: served(m)}
				r.Placement, r.Precision = engine.Placement{Device: device, Strict: true}, backend.FP16
				var programs []*backend.Program
				plan := func(width int) {
					r.Inputs = []engine.Input{shaped("x", tensor.Float32, 1, 3, 224, width)}
					var err error
					if device == "cpu" {
						err = e.Warm(b.Context(), r)
					} else {
						var planned *engine.Planned
						planned, err = e.PlanInference(b.Context(), r, 90)
						programs = append(programs, planned.Program)
					}
					if err != nil {
						b.Fatal(err)
					}
				}
				plan(224)
				plan(225 + widths) // between them the two have packed the weights in each way
				before, start := liveHeap(), processorTime(b)
				for i := range widths {
					plan(225 + i)
				}
				spent += processorTime(b) - start
				heap += liveHeap() - before
				runtime.KeepAlive(programs)
				e.Forget(r.Model)
			}
			plans := float64(b.N * widths)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(spent.Seconds()*1e3/plans, "ms/plan")
			b.ReportMetric(heap/1e3/plans, "kB/plan")
		})
	}
}
