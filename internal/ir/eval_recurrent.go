package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

func evalRecurrent(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	attr := v.Attr.(RecurrentAttr)
	steps, rows, depth := args[RecurrentX].Shape[0], args[RecurrentX].Shape[1], args[RecurrentX].Shape[2]
	directions, units := v.Shape[2], v.Shape[3]
	gates := attr.Cell.Gates() * units
	x, w, r, bias := widened[float64](args[RecurrentX]), widened[float64](args[RecurrentW]), widened[float64](args[RecurrentR]), widened[float64](args[RecurrentBias])
	result := make([]float64, v.Elements())
	for lane := range rows * directions {
		row, d := lane/directions, lane%directions
		slot := func(i int) []float64 { return result[(i*rows*directions+lane)*units:][:units] }
		var states [][]float64
		for _, first := range args[RecurrentStates:] {
			states = append(states, make([]float64, units))
			for j := range units {
				states[len(states)-1][j] = first.Float(lane*units + j)
			}
		}
		recall := func(hidden []float64) []float64 {
			sums := slices.Clone(bias[(2*d+1)*gates:][:gates])
			addRowTimesMatrix(sums, hidden, r[d*units*gates:])
			return sums
		}
		for time := range steps {
			if attr.IsBackward(d, directions) {
				time = steps - 1 - time
			}
			if int64(time) >= args[RecurrentLengths].Int(row) {
				continue
			}
			projected := slices.Clone(bias[2*d*gates:][:gates])
			addRowTimesMatrix(projected, x[(time*rows+row)*depth:][:depth], w[d*depth*gates:])
			evalCell(attr.Cell, projected, recall, states)
			if attr.History {
				copy(slot(time), states[0])
			}
		}
		for i := 0; attr.Finals && i < len(states); i++ {
			copy(slot(v.Shape[0]-len(states)+i), states[i])
		}
	}
	return narrowed(v.DType, v.Shape, result)
}

// evalCell advances the states by one step.
func evalCell(cell Cell, x []float64, recall func([]float64) []float64, states [][]float64) {
	hidden := states[0]
	units, fed, sigmoid := len(hidden), recall(hidden), floatUnary(Sigmoid)
	gate := func(i, j int) float64 { return x[i*units+j] + fed[i*units+j] }
	if cell == ResetFirstGRU {
		reset := make([]float64, units)
		for j := range reset {
			reset[j] = sigmoid(gate(1, j)) * hidden[j]
		}
		copy(fed[2*units:], recall(reset)[2*units:])
	}
	for j := range hidden {
		switch cell {
		case TanhRNN:
			hidden[j] = math.Tanh(gate(0, j))
		case ReluRNN:
			hidden[j] = math.Max(gate(0, j), 0)
		case GRU, ResetFirstGRU:
			if cell == GRU {
				fed[2*units+j] *= sigmoid(gate(1, j))
			}
			update := sigmoid(gate(0, j))
			hidden[j] = (1-update)*math.Tanh(gate(2, j)) + update*hidden[j]
		case LSTM:
			states[1][j] = sigmoid(gate(2, j))*states[1][j] + sigmoid(gate(0, j))*math.Tanh(gate(3, j))
			hidden[j] = sigmoid(gate(1, j)) * math.Tanh(states[1][j])
		}
	}
}
