package fused

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The scalars that stand for a step which a chain lacks. They come first in an Expr that is being rewritten.
const (
	floatZero = iota
	floatOne
	intZero
)

var neutrals = []backend.Instr{
	floatZero: {Kind: backend.Scalar, DType: tensor.Float32},
	floatOne:  {Kind: backend.Scalar, DType: tensor.Float32, Bits: uint64(math.Float32bits(1))},
	intZero:   {Kind: backend.Scalar, DType: tensor.Int32},
}

// withQuantizing returns e with one of vec's quantising operations in place of each chain that it stands for.
func withQuantizing(e *backend.Expr) *backend.Expr {
	quantizes := func(in backend.Instr) bool {
		return ir.IsByte(in.DType) || in.DType == tensor.Int32 && in.Kind == backend.Anchored
	}
	if !slices.ContainsFunc(e.Instrs, quantizes) {
		return e
	}
	e = e.Clone()
	for i, in := range e.Instrs {
		e.Instrs[i].Args = slices.Clone(in.Args)
		for n := range in.Args {
			e.Instrs[i].Args[n] += len(neutrals)
		}
	}
	for i := range e.Stores {
		e.Stores[i].Instr += len(neutrals)
	}
	e.Instrs = slices.Concat(neutrals, e.Instrs)
	for i := range neutrals {
		e.Instrs[i].PerRow = e.RowAxes > 0
	}
	c := chains{e, Readers(e)}
	for i := range slices.Backward(e.Instrs) { // the longest chain first
		if op, args := c.match(i); args != nil {
			e.Instrs[i].Op, e.Instrs[i].Args = op, args
		}
	}
	Prune(e)
	return e
}

type chains struct {
	*backend.Expr
	readers []int
}

// link returns the arguments of an instruction if it is op and only the next link reads it, and else nil.
func (c chains) link(i int, op ir.Op) []int {
	if in := &c.Instrs[i]; in.Kind == backend.Apply && in.Op == op && c.readers[i] == 1 {
		return in.Args
	}
	return nil
}

// peel returns the two arguments of such a link, or else the instruction itself and a neutral one.
func (c chains) peel(i int, op ir.Op, neutral int) (int, int) {
	if args := c.link(i, op); args != nil {
		return args[0], args[1]
	}
	return i, neutral
}

// castFrom returns what a link casts, if that has one of the dtypes.
func (c chains) castFrom(i int, dtypes ...tensor.DType) (int, bool) {
	if args := c.link(i, ir.Cast); args != nil && slices.Contains(dtypes, c.Instrs[args[0]].DType) {
		return args[0], true
	}
	return 0, false
}

// match returns the operation and the arguments of the chain that ends in an instruction, or no arguments.
func (c chains) match(i int) (ir.Op, []int) {
	switch in := &c.Instrs[i]; {
	case in.Kind != backend.Apply:
	case in.Op == ir.Cast && ir.IsByte(in.DType) && c.Instrs[in.Args[0]].DType == tensor.Float32:
		return c.matchQuantize(in)
	case in.Op == ir.Add && in.DType == tensor.Float32:
		for n, arg := range in.Args {
			scaled, scale := c.peel(arg, ir.Mul, floatOne)
			if sums, ok := c.castFrom(scaled, tensor.Int32); ok {
				return vec.ScaleAdd, []int{sums, scale, in.Args[1-n]}
			}
		}
	case in.Op == ir.Mul && in.DType == tensor.Float32:
		if sums, ok := c.castFrom(in.Args[0], tensor.Int32); ok {
			sums, bias := c.peel(sums, ir.Add, intZero)
			return vec.AddScale, []int{sums, bias, in.Args[1]}
		}
		centred, zero := c.peel(in.Args[0], ir.Sub, floatZero)
		if codes, ok := c.castFrom(centred, tensor.Int8, tensor.Uint8); ok {
			return vec.Dequantize, []int{codes, zero, in.Args[1]}
		}
	}
	return 0, nil
}

func (c chains) matchQuantize(cast *backend.Instr) (ir.Op, []int) {
	isLimit := func(i int, of ir.Combine) bool {
		return c.Instrs[i].Kind == backend.Scalar && c.Instrs[i].Bits == of.Identity(cast.DType).Cast(tensor.Float32).Bits(0)
	}
	raised, high := c.peel(cast.Args[0], ir.Min, floatOne)
	shifted, low := c.peel(raised, ir.Max, floatOne)
	rounded, zero := c.peel(shifted, ir.Add, floatZero)
	round := c.link(rounded, ir.Round)
	if round == nil || !isLimit(high, ir.Smallest) || !isLimit(low, ir.Largest) {
		return 0, nil
	}
	if args := c.link(round[0], ir.Div); args != nil {
		return vec.Quantize, []int{args[0], args[1], zero}
	}
	return vec.Requantize, []int{round[0], floatOne, zero}
}
