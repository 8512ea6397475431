package matrix

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/fused"
	"github.com/tensord/tensord/internal/ir"
)

// ending is an epilogue that the matrix kernel applies in its registers:
// max((product + bias) + (residual + residualBias), 0), with any part left out.
type ending struct {
	bias, residual, residualBias *backend.Instr
	relu                         bool
}

// endingOf returns an epilogue as an ending, or nil if it is anything else.
func endingOf(e *backend.Expr, columns int) *ending {
	e, axes, ok := e.Split(columns)
	if !ok || len(e.Stores) != 1 || e.Stores[0].At.Strides != nil {
		return nil
	}
	// peel returns rest and x if at is op(rest, x) and x is as wanted, and else at and nil.
	peel := func(at *backend.Instr, op ir.Op, wanted func(*backend.Instr) bool) (rest, x *backend.Instr) {
		for i := 1; at.Kind == backend.Apply && at.Op == op && i >= 0; i-- {
			if x := &e.Instrs[at.Args[i]]; wanted(x) {
				return &e.Instrs[at.Args[1-i]], x
			}
		}
		return at, nil
	}
	isBias, isWhole := walksFrom(e, len(e.Space)-axes), walksFrom(e, 0)
	var found ending
	at, zero := peel(&e.Instrs[e.Stores[0].Instr], ir.Max, func(in *backend.Instr) bool { return in.Kind == backend.Scalar && in.Bits == 0 })
	found.relu = zero != nil
	at, found.residual = peel(at, ir.Add, isWhole)
	if found.residual == nil {
		var biased *backend.Instr
		at, biased = peel(at, ir.Add, func(in *backend.Instr) bool {
			rest, bias := peel(in, ir.Add, isBias)
			return bias != nil && isWhole(rest)
		})
		if biased != nil {
			found.residual, found.residualBias = peel(biased, ir.Add, isBias)
		}
	}
	at, found.bias = peel(at, ir.Add, isBias)
	if at.Kind != backend.Anchored {
		return nil
	}
	return &found
}

// walksFrom returns a test for loads that go through the axes from one on in order, and do not move along the others.
func walksFrom(e *backend.Expr, axis int) func(*backend.Instr) bool {
	return func(in *backend.Instr) bool {
		return in.Kind == backend.Load && len(in.Bounds) == 0 &&
			!slices.ContainsFunc(in.At.Strides[:axis], func(stride int) bool { return stride != 0 }) &&
			ir.Layout{Strides: in.At.Strides[axis:]}.IsDense(e.Space[axis:])
	}
}

// splitBias returns the bias that an epilogue begins by adding, and the epilogue of that sum. Without one it returns nil and e.
func splitBias(e *backend.Expr, columns int) (bias *backend.Instr, rest *backend.Expr) {
	split, axes, ok := e.Split(columns)
	if !ok {
		return nil, e
	}
	readers, isBias := fused.Readers(e), walksFrom(split, len(split.Space)-axes)
	for i, in := range split.Instrs {
		for n := 0; in.Kind == backend.Apply && in.Op == ir.Add && n < 2; n++ {
			anchored, bias := split.Instrs[in.Args[n]], &split.Instrs[in.Args[1-n]]
			if anchored.Kind == backend.Anchored && readers[in.Args[n]] == 1 && isBias(bias) {
				rest = e.Clone()
				rest.Instrs[i] = anchored
				fused.Prune(rest)
				return bias, rest
			}
		}
	}
	return nil, e
}
