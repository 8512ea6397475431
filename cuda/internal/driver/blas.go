package driver

import (
	"fmt"
	"unsafe"

	"github.com/tensord/tensord/tensor"
)

const (
	realFloat32  = 0  // CUDA_R_32F
	realFloat64  = 1  // CUDA_R_64F
	realFloat16  = 2  // CUDA_R_16F
	realBFloat16 = 14 // CUDA_R_16BF

	computeFloat32 = 68 // CUBLAS_COMPUTE_32F
	computeFloat64 = 70 // CUBLAS_COMPUTE_64F
	computeTF32    = 77 // CUBLAS_COMPUTE_32F_FAST_TF32

	productTransposeA = 3 // CUBLASLT_MATMUL_DESC_TRANSA
	productTransposeB = 4 // CUBLASLT_MATMUL_DESC_TRANSB
	productEpilogue   = 7 // CUBLASLT_MATMUL_DESC_EPILOGUE
	productBias       = 8 // CUBLASLT_MATMUL_DESC_BIAS_POINTER
	epilogueBias      = 4 // CUBLASLT_EPILOGUE_BIAS

	layoutBatchCount  = 5 // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
	layoutBatchStride = 6 // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET

	preferWorkspace  = 1 // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
	preferReductions = 3 // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
	preferAlignmentA = 5 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
	preferAlignmentB = 6 // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
	reduceAnyhow     = 7 // CUBLASLT_REDUCTION_SCHEME_MASK
	reduceInFloat32  = 2 // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE

	heuristicBytes = 96 // sizeof(cublasLtMatmulHeuristicResult_t)
)

var blasTypes = map[tensor.DType]uintptr{
	tensor.Float16: realFloat16, tensor.BFloat16: realBFloat16, tensor.Float32: realFloat32, tensor.Float64: realFloat64,
}

// BLAS is cuBLASLt.
type BLAS struct {
	library
	Version string

	api
	version, statusName, create, destroy, heuristic, matmul *function
	productCreate, productSet, productDestroy               *function
	layoutCreate, layoutSet, layoutDestroy                  *function
	preferenceCreate, preferenceSet, preferenceDestroy      *function
}

func declareBLAS() *BLAS {
	b := &BLAS{}
	b.version, b.statusName = b.declare("cublasLtGetVersion", 0), b.declare("cublasLtGetStatusName", 1)
	b.create, b.destroy = b.declare("cublasLtCreate", 1), b.declare("cublasLtDestroy", 1)
	b.heuristic, b.matmul = b.declare("cublasLtMatmulAlgoGetHeuristic", 10), b.declare("cublasLtMatmul", 16)
	b.productCreate, b.productDestroy = b.declare("cublasLtMatmulDescCreate", 3), b.declare("cublasLtMatmulDescDestroy", 1)
	b.productSet = b.declare("cublasLtMatmulDescSetAttribute", 4)
	b.layoutCreate, b.layoutDestroy = b.declare("cublasLtMatrixLayoutCreate", 5), b.declare("cublasLtMatrixLayoutDestroy", 1)
	b.layoutSet = b.declare("cublasLtMatrixLayoutSetAttribute", 4)
	b.preferenceCreate = b.declare("cublasLtMatmulPreferenceCreate", 1)
	b.preferenceSet = b.declare("cublasLtMatmulPreferenceSetAttribute", 4)
	b.preferenceDestroy = b.declare("cublasLtMatmulPreferenceDestroy", 1)
	return b
}

// OpenBLAS loads cuBLASLt for a driver of the given version, or 0 for none.
func OpenBLAS(folders []string, driverVersion int) (*BLAS, error) {
	b := declareBLAS()
	var err error
	b.library, err = openLibrary(folders, versioned("libcublasLt", driverVersion)...)
	if err != nil {
		return nil, err
	}
	if err := b.resolve(b.Path, func(name string) uintptr { return dlsym(b.handle, name) }); err != nil {
		return nil, err
	}
	version := b.version.raw()
	b.Version = fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100)
	return b, nil
}

// BLASHandle is cuBLASLt on one GPU. Several streams may use it at once, each with a workspace of its own.
type BLASHandle struct {
	*BLAS
	context *Context
	handle  uintptr
}

// NewHandle starts the library on a GPU.
func (b *BLAS) NewHandle(c *Context) (*BLASHandle, error) {
	h := &BLASHandle{BLAS: b, context: c}
	if err := h.call(b.create, uintptr(unsafe.Pointer(&h.handle))); err != nil {
		return nil, err
	}
	return h, nil
}

// Close frees the handle.
func (h *BLASHandle) Close() error { return h.call(h.destroy, h.handle) }

//go:uintptrescapes
func (h *BLASHandle) call(f *function, args ...uintptr) error {
	if status := int32(f.call(h.context.driver.bindContext.address, h.context.handle, args)); status != 0 {
		return newError(f, int(status), goString(h.statusName.raw(uintptr(status))))
	}
	return nil
}

// Matrix is an operand of a product. Its elements are neighbours along each row, or if Transposed along each column.
type Matrix struct {
	Transposed   bool
	Leading      int // elements from one row, or column, to the next
	BatchStride  int
	AlignedBytes int
}

// Product describes a batch of row-major products, [M, K] by [K, N], whose results lie one after another.
type Product struct {
	DType          tensor.DType
	TF32           bool
	Batch, M, N, K int
	A, B           Matrix
	Bias           bool // a vector of N is added to each row
	WorkspaceBytes int
}

// PlannedProduct is a product with its algorithm chosen. One goroutine uses it at a time.
type PlannedProduct struct {
	Product
	h           *BLASHandle
	description uintptr
	layouts     [3]uintptr
	algorithm   [heuristicBytes / 8]uint64
	one, zero   uint64
}

// Plan chooses an algorithm. The library is column-major, so it is asked for the transposed product, B'A'.
func (h *BLASHandle) Plan(product Product) (*PlannedProduct, error) {
	p := &PlannedProduct{Product: product, h: h}
	err := p.describe()
	if err == nil {
		err = p.choose()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Accepts reports whether the library has an algorithm for a product.
func (h *BLASHandle) Accepts(product Product) bool {
	p, err := h.Plan(product)
	if err == nil {
		p.Close()
	}
	return err == nil
}

// set gives an attribute the low bytes of a value.
func (h *BLASHandle) set(setter *function, object, attribute uintptr, value, bytes int) error {
	return h.call(setter, object, attribute, uintptr(unsafe.Pointer(&value)), uintptr(bytes))
}

func (p *PlannedProduct) describe() error {
	h := p.h
	var compute, scale uintptr = computeFloat32, realFloat32
	*(*float32)(unsafe.Pointer(&p.one)) = 1
	if p.DType == tensor.Float64 {
		compute, scale, *(*float64)(unsafe.Pointer(&p.one)) = computeFloat64, realFloat64, 1
	} else if p.TF32 && p.DType == tensor.Float32 {
		compute = computeTF32
	}
	err := h.call(h.productCreate, uintptr(unsafe.Pointer(&p.description)), compute, scale)
	set := func(setter *function, object, attribute uintptr, value, bytes int) {
		if err == nil {
			err = h.set(setter, object, attribute, value, bytes)
		}
	}
	if p.Bias {
		set(h.productSet, p.description, productEpilogue, epilogueBias, 4)
	}
	for i, m := range []struct {
		Matrix
		rows, columns int
		transpose     uintptr
	}{{p.B, p.N, p.K, productTransposeA}, {p.A, p.K, p.M, productTransposeB}, {Matrix{Leading: p.N, BatchStride: p.M * p.N}, p.N, p.M, 0}} {
		if m.Transposed {
			m.rows, m.columns = m.columns, m.rows
			set(h.productSet, p.description, m.transpose, 1, 4)
		}
		if err == nil {
			err = h.call(h.layoutCreate, uintptr(unsafe.Pointer(&p.layouts[i])), blasTypes[p.DType],
				uintptr(m.rows), uintptr(m.columns), uintptr(m.Leading))
		}
		if p.Batch > 1 {
			set(h.layoutSet, p.layouts[i], layoutBatchCount, p.Batch, 4)
			set(h.layoutSet, p.layouts[i], layoutBatchStride, m.BatchStride, 8)
		}
	}
	return err
}

func (p *PlannedProduct) choose() error {
	h := p.h
	var preference uintptr
	if err := h.call(h.preferenceCreate, uintptr(unsafe.Pointer(&preference))); err != nil {
		return err
	}
	defer h.preferenceDestroy.raw(preference)
	reductions := reduceAnyhow
	if p.DType.IsHalf() {
		reductions = reduceInFloat32 // the other schemes round partial sums to half precision
	}
	for _, wish := range [][3]int{
		{preferWorkspace, p.WorkspaceBytes, 8},
		{preferReductions, reductions, 4},
		{preferAlignmentA, p.B.AlignedBytes, 4},
		{preferAlignmentB, p.A.AlignedBytes, 4},
	} {
		if err := h.set(h.preferenceSet, preference, uintptr(wish[0]), wish[1], wish[2]); err != nil {
			return err
		}
	}
	var found int32
	err := h.call(h.heuristic, h.handle, p.description, p.layouts[0], p.layouts[1], p.layouts[2], p.layouts[2],
		preference, 1, uintptr(unsafe.Pointer(&p.algorithm)), uintptr(unsafe.Pointer(&found)))
	if err == nil && found == 0 {
		return newError(h.heuristic, 0, "no algorithm")
	}
	return err
}

// Run issues the product.
func (p *PlannedProduct) Run(a, b, bias, result, workspace uintptr, s Stream) error {
	h := p.h
	if p.Bias {
		if err := h.set(h.productSet, p.description, productBias, int(bias), 8); err != nil {
			return err
		}
	}
	return h.call(h.matmul, h.handle, p.description, uintptr(unsafe.Pointer(&p.one)), b, p.layouts[0], a, p.layouts[1],
		uintptr(unsafe.Pointer(&p.zero)), result, p.layouts[2], result, p.layouts[2],
		uintptr(unsafe.Pointer(&p.algorithm)), workspace, uintptr(p.WorkspaceBytes), uintptr(s))
}

// Close frees the descriptions, which are host memory only.
func (p *PlannedProduct) Close() {
	for _, layout := range p.layouts {
		if layout != 0 {
			p.h.layoutDestroy.raw(layout)
		}
	}
	if p.description != 0 {
		p.h.productDestroy.raw(p.description)
	}
}
