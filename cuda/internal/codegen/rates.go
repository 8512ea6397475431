package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/tensor"
)

// peak is an architecture's highest clock in GHz, and the operations that one multiprocessor does
// in a cycle, with a multiply-add as two. Where its cards differ, the fastest counts.
type peak struct {
	clock                float64
	half, single, double float64
}

var peaks = map[int]peak{
	75:  {2.1, 1024, 128, 4},
	80:  {1.5, 2048, 128, 128},
	86:  {2.1, 1024, 256, 4},
	87:  {1.4, 2048, 256, 4},
	89:  {3, 1024, 256, 4},
	90:  {2, 4096, 256, 256},
	100: {2.1, 8192, 256, 128},
	103: {2.1, 8192, 256, 4},
	110: {1.6, 8192, 256, 4},
	120: {3.1, 1024, 256, 4},
	121: {3.1, 1024, 256, 4},
}

// unknownPeak is generous, since a rate that is too low refuses work that would end in time.
var unknownPeak = peak{3.5, 16384, 512, 256}

func (a Arch) rates(dtype tensor.DType, precision backend.Precision) backend.Rates {
	p, known := peaks[a.Number]
	if !known {
		p = unknownPeak
	}
	ops, matrixOps := p.single/2, p.single
	switch {
	case dtype == tensor.Float64:
		ops, matrixOps = p.double/2, p.double
	case dtype == tensor.Float16, dtype.Size() == 1:
		matrixOps = p.half
	case !a.has(mmaSync): // Turing's tensor cores know neither bfloat16 nor TF32
	case dtype == tensor.BFloat16:
		matrixOps = p.half
	case dtype == tensor.Float32 && precision != backend.Exact && precision != "":
		matrixOps = p.half / 2
	}
	cycles := float64(a.Multiprocessors) * p.clock * 1e9
	return backend.Rates{Ops: cycles * ops, MatrixOps: cycles * matrixOps}
}
