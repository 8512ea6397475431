package codegen

import (
	"math"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// minLibraryOps keeps small products on our own kernel, which takes any
// epilogue and spares a server the half second that the library takes to open.
const minLibraryOps = 1 << 25

// LibraryCall is the Impl of a product that cuBLASLt runs, with the scratch memory as its workspace.
type LibraryCall struct {
	driver.Product
	A, B, Bias, Result Ref
}

var cublasLt = family{name: "cublaslt", ops: []ir.Op{ir.MatMul, ir.Conv},
	prepare: prepareIm2col, accepts: acceptsCublasLt, fuses: fusesCublasLt, lower: lowerCublasLt}

func prepareIm2col(t *Target, b *ir.Builder, p problem) *ir.Value {
	if p.Op != ir.Conv || !t.wantsLibrary(p.Value, p.precision) {
		return nil
	}
	return b.Decompose(p.Value, p.args[0], denseWeights(b, p.args[1]))
}

func acceptsCublasLt(t *Target, k *backend.Kernel) bool {
	_, ok := t.cublasLtCall(newGemm(k))
	return ok
}

func fusesCublasLt(t *Target, k *backend.Kernel) bool {
	p := newGemm(k)
	call, _ := t.cublasLtCall(p)
	return call.takeEpilogue(p)
}

func lowerCublasLt(t *Target, k *backend.Kernel) (lowered, error) {
	p := newGemm(k)
	call, _ := t.cublasLtCall(p)
	call.takeEpilogue(p)
	return lowered{[]backend.Launch{{Name: "cublasLtMatmul", Impl: call}}, call.WorkspaceBytes}, nil
}

// cublasLtCall describes p, without its epilogue, for cuBLASLt, if that should run it.
func (t *Target) cublasLtCall(p gemm) (*LibraryCall, bool) {
	dtype := p.Anchor.DType
	if p.Anchor.Op != ir.MatMul || !dtype.IsFloat() || p.a.DType != dtype || p.b.DType != dtype || p.Anchor.MatrixOps() < minLibraryOps ||
		p.batch > math.MaxUint16 || max(p.m, p.n, p.k) > math.MaxInt32 {
		return nil, false
	}
	a, aFits := libraryMatrix(p.a)
	b, bFits := libraryMatrix(p.b)
	if !aFits || !bFits || t.refused.products[driver.Product{DType: dtype, Batch: p.batch, M: p.m, N: p.n, K: p.k}] || !t.hasLibrary() {
		return nil, false
	}
	workspace := 4 << 20
	if t.arch.Number >= 90 && p.Anchor.MatrixOps() >= 1<<27 { // with less, the library passes over its best kernels for few rows
		workspace = 32 << 20
	}
	return &LibraryCall{
		Product: driver.Product{DType: dtype, TF32: p.Precision == backend.TF32,
			Batch: p.batch, M: p.m, N: p.n, K: p.k, A: a, B: b, WorkspaceBytes: workspace},
		A:      Ref{p.a.Buffer, p.a.Offset * dtype.Size()},
		B:      Ref{p.b.Buffer, p.b.Offset * dtype.Size()},
		Result: Ref{Buffer: p.Result},
	}, true
}

// wantsLibrary reports whether a convolution should become a product of its windows, written
// out as rows. That copy pays only where the library has tensor cores to offer.
func (t *Target) wantsLibrary(conv *ir.Value, precision backend.Precision) bool {
	const mostCopiedBytes = 1 << 30
	weights := conv.Args[1].Shape
	tensorCores := conv.DType == tensor.Float16 ||
		t.arch.Number >= 80 && (conv.DType == tensor.BFloat16 || conv.DType == tensor.Float32 && precision == backend.TF32)
	return tensorCores && conv.Attr.(ir.ConvAttr).Groups == 1 && weights[0]%8 == 0 && weights[1:].Elements()%8 == 0 && weights[0] >= 32 &&
		conv.MatrixOps() >= minLibraryOps && conv.Elements()/weights[0]*weights[1:].Bytes(conv.DType) <= mostCopiedBytes && t.hasLibrary()
}

func libraryMatrix(x backend.Operand) (driver.Matrix, bool) {
	row := len(x.Shape) - 2
	var m driver.Matrix
	_, batch := ir.Coalesce(x.Shape[:row], ir.Layout{Strides: x.Strides[:row]})
	if len(batch[0].Strides) > 1 {
		return m, false
	} else if len(batch[0].Strides) == 1 {
		m.BatchStride = batch[0].Strides[0]
	}
	outer, inner := row, row+1
	if m.Transposed = x.Shape[inner] > 1 && x.Strides[inner] != 1; m.Transposed {
		outer, inner = inner, outer
	}
	m.Leading = x.Strides[outer]
	if x.Shape[outer] == 1 {
		m.Leading = x.Shape[inner]
	}
	steps := 256 | (x.Offset|m.Leading|m.BatchStride)*x.DType.Size()
	m.AlignedBytes = steps & -steps
	return m, (x.Shape[inner] == 1 || x.Strides[inner] == 1) && m.Leading >= x.Shape[inner] && m.Leading <= math.MaxInt32 && m.BatchStride >= 0
}

// takeEpilogue gives the call p's epilogue, if there is none or it is a bias. The
// library's other epilogues differ from ours: its GELU is the tanh form.
func (c *LibraryCall) takeEpilogue(p gemm) bool {
	if p.Expr == nil {
		return true
	}
	e, columnAxes, ok := p.epilogue()
	if !ok || columnAxes != 1 || len(e.Stores) != 1 || e.Stores[0].At.Strides != nil || p.IsGated() || p.batch > 1 || p.Anchor.DType.Size() > 4 {
		return false
	}
	beneathCast := func(i int) *backend.Instr {
		if in := &e.Instrs[i]; in.Kind != backend.Apply || in.Op != ir.Cast || !p.Anchor.DType.IsHalf() {
			return in
		}
		return &e.Instrs[e.Instrs[i].Args[0]]
	}
	sum := beneathCast(e.Stores[0].Instr)
	if sum.Kind != backend.Apply || sum.Op != ir.Add || e.Instrs[e.Stores[0].Instr].DType != p.Anchor.DType {
		return false
	}
	for i, arg := range sum.Args {
		bias := beneathCast(arg)
		perColumn := ir.Layout{Strides: make([]int, len(e.Space))}
		perColumn.Strides[len(e.Space)-1] = 1
		if e.Instrs[sum.Args[1-i]].Kind == backend.Anchored && bias.Kind == backend.Load && bias.Bounds == nil &&
			bias.DType == p.Anchor.DType && bias.At.Equal(perColumn) {
			c.Product.Bias, c.Bias, c.Result = true, Ref{Buffer: bias.Buffer}, Ref{Buffer: e.Stores[0].Buffer}
			return true
		}
	}
	return false
}
