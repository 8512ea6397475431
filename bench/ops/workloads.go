package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tensord/tensord/bench/rig"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/tensor"
)

// workload is a case of zoo.py, or a matrix product.
type workload struct {
	make, steps     []engine.Step
	inputs, outputs []string
	smallAnswer     bool
	// check returns the outputs' relative error.
	check     func(tensors map[string]*tensor.Tensor) float64
	tolerance float64
}

func parseWorkload(name string, shrink int) (*workload, error) {
	parts := append(strings.Split(name, ":"), "", "")
	size, _ := strconv.Atoi(parts[1]) // zero is refused below
	dtype, _ := tensor.ParseDType(parts[2])
	switch {
	case size <= 0 || shrink <= 0:
	case parts[0] == "chain":
		return chain(size, 1<<27/shrink), nil
	case parts[0] == "search":
		return search(size, 1_000_000/shrink), nil
	case parts[0] == "matmul" && (dtype == tensor.Float16 || dtype == tensor.Float32):
		return matmul(size, dtype), nil
	}
	return nil, fmt.Errorf("unknown case %q; use chain:BATCH, search:BATCH or matmul:SIZE:float16|float32", name)
}

func chain(batch, length int) *workload {
	return &workload{
		make: []engine.Step{
			rig.Randn("a", tensor.Float16, 1, batch, length), rig.Randn("b", tensor.Float16, 2, batch, length), rig.Randn("c", tensor.Float16, 3, batch, length),
		},
		steps: []engine.Step{
			rig.Step("y", "mul", nil, "a", "b"), rig.Step("y", "add", nil, "y", "c"), rig.Step("y", "relu", nil, "y"),
			rig.Step("y", "sum", rig.Attrs{"dtype": tensor.Float32}, "y"),
		},
		inputs: []string{"a", "b", "c"}, outputs: []string{"y"}, smallAnswer: true, tolerance: 1e-4,
		check: func(t map[string]*tensor.Tensor) float64 {
			a, b, c, want := halves(t["a"]), halves(t["b"]), halves(t["c"]), 0.0
			for i := range a {
				want += max(widened[a[i]]*widened[b[i]]+widened[c[i]], 0)
			}
			return math.Abs(t["y"].Float(0)-want) / want
		},
	}
}

func search(batch, count int) *workload {
	const width, best = 384, 10
	return &workload{
		make: append(rig.UnitRows("rows", 1, count, width), rig.Randn("x", tensor.Float16, 2, batch, width)), steps: rig.Search(),
		inputs: []string{"rows", "x"}, outputs: []string{"values", "indices"}, smallAnswer: true, tolerance: 1e-3,
		check: func(t map[string]*tensor.Tensor) float64 {
			rows, worst := halves(t["rows"]), make([]float64, batch)
			var queries sync.WaitGroup
			for q := range batch {
				queries.Go(func() {
					x, scores := halves(t["x"])[q*width:][:width], make([]float64, count)
					for row := range scores {
						for i, half := range rows[row*width:][:width] {
							scores[row] += widened[half] * widened[x[i]]
						}
					}
					sorted := slices.Sorted(slices.Values(scores))
					for rank := range best { // rounding may swap near ties, so a row is judged by its score
						want, at := sorted[count-1-rank], q*best+rank
						worst[q] = max(worst[q], math.Abs(t["values"].Float(at)/want-1), math.Abs(scores[t["indices"].Int(at)]/want-1))
					}
				})
			}
			queries.Wait()
			return slices.Max(worst)
		},
	}
}

func matmul(size int, dtype tensor.DType) *workload {
	tolerance := 1e-5 // TF32 would be a hundred times worse
	if dtype == tensor.Float16 {
		tolerance = 1e-3
	}
	return &workload{
		make:   []engine.Step{rig.Randn("a", dtype, 1, size, size), rig.Randn("b", dtype, 2, size, size)},
		steps:  []engine.Step{rig.Step("y", "matmul", nil, "a", "b")},
		inputs: []string{"a", "b"}, outputs: []string{"y"}, tolerance: tolerance,
		check: func(t map[string]*tensor.Tensor) float64 {
			// One element of each row and of each column.
			a, b, columns, want := t["a"], t["b"], rand.New(rand.NewPCG(1, 2)).Perm(size), make([]float64, size)
			var rows sync.WaitGroup
			for row, column := range columns {
				rows.Go(func() {
					sum := 0.0
					for k := range size {
						sum += a.Float(row*size+k) * b.Float(k*size+column)
					}
					want[row] = sum
				})
			}
			rows.Wait()
			squaredError, squaredNorm := 0.0, 0.0
			for row, column := range columns {
				squaredError += math.Pow(t["y"].Float(row*size+column)-want[row], 2)
				squaredNorm += want[row] * want[row]
			}
			return math.Sqrt(squaredError / squaredNorm)
		},
	}
}

func halves(t *tensor.Tensor) []uint16 { return tensor.As[uint16](t.Data) }

// widened holds the value of each float16.
var widened = func() *[1 << 16]float64 {
	var table [1 << 16]float64
	for bits := range table {
		table[bits] = math.Float64frombits(tensor.Convert(uint64(bits), tensor.Float16, tensor.Float64))
	}
	return &table
}()
