package vec

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Set is all the routines for one instruction set. They take tiles of any
// strides, and are fastest where elements are neighbours or repeat along a row.
// A look-up of something that a dtype does not take returns nil.
type Set struct {
	// Name is "avx512", "avx2", "neon" or "go".
	Name               string
	Depthwise, MaxPool func(Windows)
	MulAdd             Ternary
	Softmax            Softmax
	// WinogradIn and WinogradOut are nil where the set has none.
	WinogradIn, WinogradOut Transform
	// IntKernel returns the kernel for products of bytes.
	IntKernel func() *IntKernel

	codes   [2]CodesKernel
	byDType [tensor.Float64 + 1]*routines
	copy8   Unary
	copy32  Unary
	where32 Ternary
}

// routines are those whose first argument has one dtype.
type routines struct {
	unary    map[ir.Op]Unary
	binary   map[ir.Op]Binary
	cast     map[tensor.DType]Unary
	fold     map[ir.Combine]Unary
	extreme  map[ir.Combine]Extreme
	scan     Scan
	sortKeys Unary
	kernel   Kernel
	fewRows  FewRows
	// quantizing holds the operations of quantize.go, by the integer dtype that they read or write.
	quantizing map[ir.Op]Ternary
}

func numberRoutines[T number]() *routines {
	return &routines{
		unary: numberUnary[T](), binary: numberBinary[T](), cast: castsFrom[T](),
		fold: map[ir.Combine]Unary{
			ir.Sum: unaryOf(foldSum[T, T]), ir.Product: unaryOf(foldProduct[T]),
			ir.Largest: unaryOf(foldLargest[T]), ir.Smallest: unaryOf(foldSmallest[T]),
		},
		extreme: map[ir.Combine]Extreme{ir.ArgMax: extreme[T](true), ir.ArgMin: extreme[T](false)},
		scan:    scan[T, T], sortKeys: unaryOf(integerKeys[T]), kernel: portableKernel[T](),
	}
}

// Portable names the set in plain Go, which runs everywhere.
const Portable = "go"

func portable() *Set {
	softmax := Softmax{unaryOf(foldLargest[float32]), binaryOf(powers)}
	return &Set{Name: Portable, Depthwise: depthwise, MaxPool: maxPool, MulAdd: mulAdd, Softmax: softmax, copy32: move[uint32], where32: where[uint32], byDType: [...]*routines{
		tensor.Bool: boolRoutines(),
		tensor.Int8: integerRoutines[int8](), tensor.Int16: integerRoutines[int16](),
		tensor.Int32: integerRoutines[int32](), tensor.Int64: integerRoutines[int64](),
		tensor.Uint8: integerRoutines[uint8](), tensor.Uint16: integerRoutines[uint16](),
		tensor.Uint32: integerRoutines[uint32](), tensor.Uint64: integerRoutines[uint64](),
		tensor.Float16:  halfRoutines(tensor.Float16, fromFloat16, toFloat16),
		tensor.BFloat16: halfRoutines(tensor.BFloat16, fromBFloat16, toBFloat16),
		tensor.Float32:  singleRoutines(), tensor.Float64: floatRoutines[float64](),
	}}
}

// Supported names the sets that this processor can run, fastest first.
func Supported() []string { return append(supportedAssembly(), Portable) }

// New returns the set of a name, or for "" the fastest.
func New(name string) (*Set, error) {
	for _, supported := range Supported() {
		if name == "" || strings.EqualFold(name, supported) {
			s := portable()
			s.Name = supported
			s.addPortableQuantized()
			s.addAssembly()
			return s, nil
		}
	}
	return nil, fmt.Errorf("this processor has no instruction set %.40q; use %s", name, strings.Join(Supported(), " or "))
}

// Unary returns an elementwise primitive of one argument.
func (s *Set) Unary(op ir.Op, dtype tensor.DType) Unary { return s.byDType[dtype].unary[op] }

// Binary returns an elementwise primitive of two arguments.
func (s *Set) Binary(op ir.Op, dtype tensor.DType) Binary { return s.byDType[dtype].binary[op] }

// Where returns the primitive of that name, for elements of a size.
func (s *Set) Where(size int) Ternary {
	return bySize(size, where[uint8], where[uint16], s.where32, where[uint64])
}

// Copy returns the routine that copies elements of a size.
func (s *Set) Copy(size int) Unary {
	return bySize(size, s.copy8, move[uint16], s.copy32, move[uint64])
}

// Cast returns the conversion between two dtypes, which may be the same.
func (s *Set) Cast(from, to tensor.DType) Unary {
	if from == to {
		return s.Copy(from.Size())
	}
	return s.byDType[from].cast[to]
}

// Fold returns the routine that combines each row of x into the first element of that row of dst.
func (s *Set) Fold(combine ir.Combine, dtype tensor.DType) Unary {
	return s.byDType[dtype].fold[combine]
}

// Extreme returns the routine behind ArgMax or ArgMin.
func (s *Set) Extreme(combine ir.Combine, dtype tensor.DType) Extreme {
	return s.byDType[dtype].extreme[combine]
}

// Scan returns the primitive of that name.
func (s *Set) Scan(dtype tensor.DType) Scan { return s.byDType[dtype].scan }

// SortKeys returns the routine that maps elements to uint64 keys of the same order as ArgSort's.
func (s *Set) SortKeys(dtype tensor.DType) Unary { return s.byDType[dtype].sortKeys }

// Kernel returns the matrix kernel of a dtype that is not half precision.
func (s *Set) Kernel(dtype tensor.DType) Kernel { return s.byDType[dtype].kernel }

// Check multiplies two small matrices, and compares the answer.
func (s *Set) Check() error {
	kernel := s.Kernel(tensor.Float32)
	a, b, c := []float32{2, 3}, make([]float32, 2*kernel.Width), make([]float32, kernel.Width)
	for j := range c {
		b[j], b[kernel.Width+j] = float32(j), 1
	}
	kernel.Multiply(Panel{
		A: unsafe.Pointer(&a[0]), B: unsafe.Pointer(&b[0]), C: unsafe.Pointer(&c[0]), BRow: 4 * kernel.Width, Rows: 1, Cols: kernel.Width, Depth: 2,
	})
	for j, got := range c {
		if want := float32(2*j + 3); got != want {
			return fmt.Errorf("the %s matrix kernel gave %v for %v; set TENSORD_CPU_ISA=%s", s.Name, got, want, Portable)
		}
	}
	return nil
}
