package main

import "github.com/mmcloughlin/avo/operand"

// avo's operands, by names short enough for a line to read as assembly.
type (
	Op       = operand.Op
	Mem      = operand.Mem
	LabelRef = operand.LabelRef
	I8       = operand.I8
	U8       = operand.U8
	U32      = operand.U32
	U64      = operand.U64
)

// static addresses data of the assembly file.
func static(name string) Mem { return operand.NewDataAddr(operand.NewStaticSymbol(name), 0) }
