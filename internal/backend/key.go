package backend

import "encoding/binary"

// AppendKey appends bytes that are equal only for kernels that are equal but for their anchors.
// Each step of each plan takes one, so it is spelled out. A test sees to it that no field is missed.
func (k *Kernel) AppendKey(key []byte) []byte {
	key = append(appendNumbers(key, len(k.Precision)), k.Precision...)
	key = appendNumbers(key, k.Result, len(k.Operands), len(k.Buffers), flags(k.Expr != nil))
	for _, o := range k.Operands {
		key = appendList(appendList(appendNumbers(key, o.Buffer, int(o.DType), o.Offset), o.Shape), o.Strides)
	}
	for _, s := range k.Buffers {
		key = appendNumbers(key, int(s.DType), s.Elements, flags(s.Written, s.Constant, s.Given))
	}
	if k.Expr != nil {
		key = k.Expr.appendKey(key)
	}
	return key
}

func (e *Expr) appendKey(key []byte) []byte {
	key = appendList(appendNumbers(key, e.RowAxes, len(e.Instrs), len(e.Stores)), e.Space)
	for i := range e.Instrs {
		in := &e.Instrs[i]
		key = binary.AppendUvarint(key, in.Bits)
		key = appendNumbers(key, int(in.Kind), int(in.DType), int(in.Op), in.Size, int(in.Combine), in.Buffer, in.At.Offset, in.Step,
			flags(in.PerRow, in.RightHalf, in.Centered, in.IsMean), len(in.Bounds))
		key = appendList(appendList(key, in.Args), in.At.Strides)
		for _, b := range in.Bounds {
			key = appendList(appendNumbers(key, b.Size, b.At.Offset), b.At.Strides)
		}
	}
	for _, s := range e.Stores {
		key = appendList(appendNumbers(key, s.Instr, s.Buffer, s.At.Offset, flags(s.PerRow, s.Moments)), s.At.Strides)
	}
	return key
}

func appendNumbers(key []byte, numbers ...int) []byte {
	for _, n := range numbers {
		key = binary.AppendVarint(key, int64(n))
	}
	return key
}

func appendList(key []byte, list []int) []byte {
	return appendNumbers(appendNumbers(key, len(list)), list...)
}

func flags(list ...bool) (bits int) {
	for i, holds := range list {
		if holds {
			bits |= 1 << i
		}
	}
	return bits
}
