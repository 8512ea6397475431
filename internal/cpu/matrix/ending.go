package matrix

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// ending is an epilogue that the matrix kernel applies in its registers:
// max(product + bias + residual, 0), with any of the three left out.
type ending struct {
	bias, residual *backend.Instr
	relu           bool
}

// endingOf returns an epilogue as an ending, or nil if it is anything else.
func endingOf(e *backend.Expr, columns int) *ending {
	e, axes, ok := e.Split(columns)
	if !ok || len(e.Stores) != 1 {
		return nil
	}
	rowAxes, at := len(e.Space)-axes, &e.Instrs[e.Stores[0].Instr]
	// peel steps from op(rest, x) to rest, if x is as wanted, and returns x.
	peel := func(op ir.Op, wanted func(*backend.Instr) bool) *backend.Instr {
		for i := 0; at.Kind == backend.Apply && at.Op == op && i < 2; i++ {
			if x := &e.Instrs[at.Args[i]]; wanted(x) {
				at = &e.Instrs[at.Args[1-i]]
				return x
			}
		}
		return nil
	}
	walksFrom := func(axis int) func(*backend.Instr) bool {
		return func(in *backend.Instr) bool {
			return in.Kind == backend.Load && len(in.Bounds) == 0 &&
				!slices.ContainsFunc(in.At.Strides[:axis], func(stride int) bool { return stride != 0 }) &&
				ir.Layout{Strides: in.At.Strides[axis:]}.IsDense(e.Space[axis:])
		}
	}
	var found ending
	found.relu = peel(ir.Max, func(in *backend.Instr) bool { return in.Kind == backend.Scalar && in.Bits == 0 }) != nil
	found.residual = peel(ir.Add, walksFrom(0))
	found.bias = peel(ir.Add, walksFrom(rowAxes))
	if at.Kind != backend.Anchored {
		return nil
	}
	return &found
}
