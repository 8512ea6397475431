package onnx_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/tensor"
)

// blocks are ten nodes each, as an operator, its inputs and its output. They lead from "last" to
// "next", read the model's input x and a matrix w of their own, and have names of their own for the rest.
var blocks = []struct {
	name  string
	nodes [10][3]string
}{
	{"attention", [10][3]string{
		{"MatMul", "last w", "q"}, {"Transpose", "last", "k"}, {"MatMul", "q k", "s"}, {"Softmax", "s", "p"}, {"MatMul", "p last", "a"},
		{"Add", "a last", "r"}, {"LayerNormalization", "r scale", "n"}, {"MatMul", "n w", "h"}, {"Relu", "h", "g"}, {"Add", "g n", "next"},
	}},
	{"elementwise", [10][3]string{
		{"Mul", "last x", "a"}, {"Tanh", "a", "b"}, {"Add", "b last", "c"}, {"Abs", "c", "d"}, {"Sqrt", "d", "e"},
		{"Sub", "e a", "f"}, {"Sigmoid", "f", "g"}, {"Mul", "g scale", "h"}, {"Neg", "h", "i"}, {"Max", "i b", "next"},
	}},
	{"branches", [10][3]string{
		{"MatMul", "x w", "a"}, {"Relu", "a", "b"}, {"MatMul", "b w", "c"}, {"Softmax", "c", "d"}, {"Transpose", "d", "e"},
		{"MatMul", "e b", "f"}, {"ReduceMean", "f", "g"}, {"Sub", "f g", "h"}, {"Tanh", "h", "i"}, {"Add", "last i", "next"},
	}},
}

func stacked(block [10][3]string, count int) []byte {
	const width = 16
	graph := [][]byte{input("x", float32Type, width, width), initializer("scale", tensor.New(tensor.Float32, tensor.Shape{width})), node("Neg", "x", "next0")}
	for i := 1; i <= count; i++ {
		own := func(names string) (all string) {
			for name := range strings.FieldsSeq(names) {
				all += cmp.Or(map[string]string{"x": "x", "scale": "scale", "last": fmt.Sprint("next", i-1)}[name], fmt.Sprint(name, i)) + " "
			}
			return all
		}
		w := tensor.New(tensor.Float32, tensor.Shape{width, width})
		w.SetInt(0, int64(i)) // equal weights would be merged
		graph = append(graph, initializer(fmt.Sprint("w", i), w))
		for _, n := range block {
			graph = append(graph, node(n[0], own(n[1]), own(n[2])))
		}
	}
	return model(18, append(graph, output(fmt.Sprint("next", count), float32Type))...)
}

// BenchmarkPlanning times the way from a file's bytes to a plan.
func BenchmarkPlanning(b *testing.B) {
	e := startEngine(b, "cpu")
	for _, block := range blocks {
		for _, device := range []string{"cpu", "cuda"} {
			for _, nodes := range []int{1000, 10_000} {
				b.Run(fmt.Sprintf("%s/%s/%d", block.name, device, nodes), func(b *testing.B) {
					file := stacked(block.nodes, nodes/len(block.nodes))
					for b.Loop() {
						m, err := onnx.Parse(file, onnx.Options{})
						if err != nil {
							b.Fatal(err)
						}
						r := &engine.Inference{Model: served(m), Inputs: []engine.Input{shaped("x", tensor.Float32, 16, 16)}}
						r.Placement = engine.Placement{Device: device, Strict: true}
						if _, err := e.PlanInference(b.Context(), r, map[string]int{"cuda": 90}[device]); err != nil {
							b.Fatal(err)
						}
						e.Forget(r.Model)
					}
					b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*nodes), "µs/node")
				})
			}
		}
	}
}
