package vec

import (
	"math"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/tensord/tensord/tensor"
)

// Quad is the number of bytes along the depth that an integer kernel multiplies and adds in one step.
const Quad = 4

// IntHeight is the rows that an integer kernel takes at once, which share a row of norms.
const IntHeight = 4

// RowUnit is what rows are filled up to with zeros before Inspect and SumRows see them.
const RowUnit = 32

// IntPanel describes one call of an integer kernel: C = A·B - Shift·Sums - RowSums·Zeros, in int32 and the kernel's whole width.
//
// AVX2 adds two neighbouring products in 16 bits, with saturation, and is faster still if it adds those of two quads
// there. Such a sum is at most the product of the two factors' norms. So each operand comes with a bound for each
// quad, and the kernel compares them to take each chunk of quads in the fastest way that is exact.
type IntPanel struct {
	// A is uint8 rows, and B is int8 [Quads, width, Quad]. Quads is even.
	A, B, C                 unsafe.Pointer
	ARow, CRow, Rows, Quads int
	// Sums is a row with the sum of each column of B. Zeros, unless nil, is another row, and RowSums then a column.
	Sums, Zeros, RowSums unsafe.Pointer
	// Norms has a row of Bounds for each IntHeight rows of A, and Limits one for B, each as long as BoundsRow says.
	Norms, Limits unsafe.Pointer
	Shift         int32
	// Ahead is the panel of B that comes next. The kernel prefetches there as it works.
	Ahead uintptr
}

// Bounds holds quarters of squared norms of A: the largest that a quad has, or the largest that its weights allow.
// Pair is over two neighbouring bytes, and Four over those and the same two of the other quad of a step.
type Bounds struct{ Pair, Four uint16 }

// BoundsRow returns the bytes of the Bounds of so many quads, in whole chunks.
func BoundsRow(quads int) int {
	const chunk = 32
	return (quads + chunk - 1) / chunk * chunk * int(unsafe.Sizeof(Bounds{}))
}

// SetLimits writes the limits of a panel of B. Bytes of A are never negative, so the weights of each sign count apart.
func SetLimits(limits []Bounds, panel []int8, width int) {
	limit := func(squares int) uint16 {
		return uint16(min(math.MaxInt16*math.MaxInt16/max(4*squares, 1), math.MaxUint16))
	}
	squares := func(pair []int8) (above, below int) {
		x, y := int(pair[0]), int(pair[1])
		above = max(x, 0)*x + max(y, 0)*y
		return above, x*x + y*y - above
	}
	row := width * Quad
	for q := 0; q < len(limits); q += 2 {
		var first, second, both int
		for i := q * row; i < min((q+1)*row, len(panel)); i += 2 {
			above, below := squares(panel[i:])
			nextAbove, nextBelow := squares(panel[i+row:])
			first, second = max(first, above, below), max(second, nextAbove, nextBelow)
			both = max(both, above+nextAbove, below+nextBelow)
		}
		limits[q], limits[q+1] = Bounds{limit(first), limit(both)}, Bounds{limit(second), limit(both)}
	}
}

// IntKernel multiplies matrices of bytes exactly.
type IntKernel struct {
	Width    int
	Multiply func(IntPanel)
	// Inspect copies blocks of IntHeight rows, which may stay in place, with the bits of flip turned over, and writes their
	// norms. What it leaves in dst is for the other two routines alone.
	Inspect func(dst, x Tile, blocks, cols int, flip byte, norms Tile)
	// SumRows adds the bytes of each row that Inspect wrote to the int32 that starts that row of dst.
	SumRows Unary
}

const portableIntWidth = 8

var portableIntKernel = IntKernel{Width: portableIntWidth, Multiply: multiplyBytes, Inspect: flipBytes, SumRows: sumBytes(0)}

func multiplyBytes(p IntPanel) {
	type row = [portableIntWidth]int32
	b := unsafe.Slice((*[portableIntWidth][Quad]int8)(p.B), p.Quads)
	for i := range p.Rows {
		sums := *(*row)(p.Sums)
		for j := range sums {
			sums[j] *= -p.Shift
		}
		for q, a := range unsafe.Slice((*[Quad]uint8)(unsafe.Add(p.A, i*p.ARow)), p.Quads) {
			a0, a1, a2, a3 := int32(a[0]), int32(a[1]), int32(a[2]), int32(a[3])
			for j := range sums {
				w := &b[q][j]
				sums[j] += a0*int32(w[0]) + a1*int32(w[1]) + a2*int32(w[2]) + a3*int32(w[3])
			}
		}
		for j := 0; p.Zeros != nil && j < len(sums); j++ {
			sums[j] -= unsafe.Slice((*int32)(p.RowSums), p.Rows)[i] * (*row)(p.Zeros)[j]
		}
		*(*row)(unsafe.Add(p.C, i*p.CRow)) = sums
	}
}

// flipBytes is Inspect for a kernel that has no use for norms.
func flipBytes(dst, x Tile, blocks, cols int, flip byte, _ Tile) {
	for i := range blocks * IntHeight {
		to, from := lineOf[uint64](Tile{dst.P, dst.Row, 8}, i), lineOf[uint64](Tile{x.P, x.Row, 8}, i)
		for j := range cols / 8 {
			*to.at(j) = *from.at(j) ^ uint64(flip)*0x0101010101010101
		}
	}
}

// sumBytes returns SumRows for bytes that are kept with some bits turned over.
func sumBytes(flip byte) Unary {
	return func(dst, x Tile, rows, cols int) {
		for i := range rows {
			var sum int32
			for _, element := range unsafe.Slice(lineOf[uint8](x, i).at(0), cols) {
				sum += int32(element ^ flip)
			}
			*lineOf[int32](dst, i).at(0) += sum
		}
	}
}

// passesCheck multiplies bytes of the whole range at each height.
func (k *IntKernel) passesCheck() bool {
	const depth = 70 * Quad
	random := rand.NewChaCha8([32]byte{})
	a, b := make([]byte, 2*IntHeight*(depth+RowUnit)), make([]byte, depth*k.Width)
	_, _ = random.Read(a) // it cannot fail
	_, _ = random.Read(b)
	for rows := IntHeight + 1; rows <= 2*IntHeight; rows++ {
		if !k.multipliesExactly(a, tensor.As[int8](b), rows) {
			return false
		}
	}
	return true
}

// multipliesExactly compares the kernel with plain sums. A holds 2*IntHeight rows, each RowUnit longer than the depth.
func (k *IntKernel) multipliesExactly(a []byte, b []int8, rows int) bool {
	const shift = 77
	depth, x := len(b)/k.Width, Tile{unsafe.Pointer(&a[0]), len(a) / (2 * IntHeight), 1}
	boundsRow := BoundsRow(depth / Quad)
	norms, limits := make([]byte, 2*boundsRow), make([]Bounds, boundsRow/4)
	given := slices.Clone(a)
	k.Inspect(x, Tile{unsafe.Pointer(&given[0]), x.Row, 1}, 2, (depth+RowUnit-1)/RowUnit*RowUnit, 0, Tile{P: unsafe.Pointer(&norms[0]), Row: boundsRow})
	SetLimits(limits, b, k.Width)
	sums, zeros, rowSums, got := make([]int32, k.Width), make([]int32, k.Width), make([]int32, rows), make([]int32, rows*k.Width)
	for i, weight := range b {
		sums[i/Quad%k.Width] += int32(weight)
		zeros[i/Quad%k.Width] = int32(weight)
	}
	k.SumRows(Tile{P: unsafe.Pointer(&rowSums[0]), Row: 4}, x, rows, RowUnit) // any numbers will do
	k.Multiply(IntPanel{
		A: x.P, B: unsafe.Pointer(&b[0]), C: unsafe.Pointer(&got[0]), ARow: x.Row, CRow: 4 * k.Width, Rows: rows, Quads: depth / Quad,
		Sums: unsafe.Pointer(&sums[0]), Zeros: unsafe.Pointer(&zeros[0]), RowSums: unsafe.Pointer(&rowSums[0]), Shift: shift,
		Norms: unsafe.Pointer(&norms[0]), Limits: unsafe.Pointer(&limits[0]),
	})
	for n := range got {
		i, j := n/k.Width, n%k.Width
		want := -shift*sums[j] - rowSums[i]*zeros[j]
		for d := range depth {
			want += int32(given[i*x.Row+d]) * int32(b[(d/Quad*k.Width+j)*Quad+d%Quad])
		}
		if got[n] != want {
			return false
		}
	}
	return true
}
