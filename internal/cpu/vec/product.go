package vec

import "unsafe"

// Panel describes one call of a matrix kernel: C = A·B, where A has Rows rows of Depth
// neighbouring elements, and C has Cols columns, up to the kernel's width. Strides are in bytes.
type Panel struct {
	// B is read in whole vectors, even beyond Cols.
	A, B, C           unsafe.Pointer
	ARow, BRow, CRow  int
	Rows, Cols, Depth int
	// Shifts, unless nil, is the first of a list that has further bytes to the start of each row of A.
	Shifts *int
	// Runs are more elements of each row of A, after its Depth.
	Runs []Run
	// Start, unless nil, is added to the product. It may be C, and its row stride may be zero.
	Start    unsafe.Pointer
	StartRow int
	// Then Bias, which is one row, and Residual are added, unless they are nil. Relu comes last.
	Bias, Residual unsafe.Pointer
	ResidualRow    int
	Relu           bool
	// Ahead is memory that a later call will read. The kernel prefetches there as
	// it works, and goes AheadStep further each time: see Kernel.Prefetch.
	Ahead     uintptr
	AheadStep int
}

// Run is Length neighbouring elements, Start bytes from the start of a row.
type Run struct{ Start, Length int }

// Kernel multiplies matrices of one dtype.
type Kernel struct {
	// Height is the number of rows that it works on at once, Width the most columns of a panel, and Lanes those of a vector.
	Height, Width, Lanes int
	// rowsPerPrefetch is the rows of B that it takes between two prefetches.
	rowsPerPrefetch int
	Multiply        func(Panel)
	// Dot adds to the first element of each row of dst the product of that row of x
	// with the first of y. Both have neighbouring elements.
	Dot Binary
}

// Prefetch spreads the prefetches of so many bytes over a panel's work, whose depth is given.
func (k *Kernel) Prefetch(p *Panel, depth int, start unsafe.Pointer, bytes int) {
	const cacheLine = 64
	chances := max(p.Rows/k.Height*depth/k.rowsPerPrefetch, 1)
	p.Ahead, p.AheadStep = uintptr(start), min((bytes+chances-1)/chances, cacheLine)
}

const portableWidth = 4

func portableKernel[T number]() Kernel {
	return Kernel{Height: 2, Width: portableWidth, Lanes: portableWidth, rowsPerPrefetch: 1, Multiply: multiply[T], Dot: binaryOf(dot[T])}
}

func (p *Panel) rowStart(i int) int {
	if p.Shifts == nil {
		return i * p.ARow
	}
	return i*p.ARow + unsafe.Slice(p.Shifts, p.Rows)[i]
}

// multiply keeps two rows of sums in registers. An odd last row is computed twice.
func multiply[T number](p Panel) {
	for i := 0; i < p.Rows; i += 2 {
		next := min(i+1, p.Rows-1)
		var sums [2][portableWidth]T
		k := 0
		add := func(run Run) {
			row := func(i int) []T { return unsafe.Slice((*T)(unsafe.Add(p.A, p.rowStart(i)+run.Start)), run.Length) }
			addProducts(&sums, row(i), row(next), line[[portableWidth]T]{unsafe.Add(p.B, k*p.BRow), p.BRow})
			k += run.Length
		}
		if p.Depth > 0 {
			add(Run{Length: p.Depth})
		}
		for _, run := range p.Runs {
			add(run)
		}
		finishRow(&p, i, sums[0][:p.Cols])
		if next > i {
			finishRow(&p, next, sums[1][:p.Cols])
		}
	}
}

func addProducts[T number](sums *[2][portableWidth]T, upper, lower []T, panel line[[portableWidth]T]) {
	u0, u1, u2, u3 := sums[0][0], sums[0][1], sums[0][2], sums[0][3]
	l0, l1, l2, l3 := sums[1][0], sums[1][1], sums[1][2], sums[1][3]
	lower = lower[:len(upper)]
	for k, u := range upper {
		b, l := panel.at(k), lower[k]
		u0, u1, u2, u3 = u0+u*b[0], u1+u*b[1], u2+u*b[2], u3+u*b[3]
		l0, l1, l2, l3 = l0+l*b[0], l1+l*b[1], l2+l*b[2], l3+l*b[3]
	}
	*sums = [2][portableWidth]T{{u0, u1, u2, u3}, {l0, l1, l2, l3}}
}

func finishRow[T number](p *Panel, i int, sums []T) {
	for _, term := range [...]Tile{{P: p.Start, Row: p.StartRow}, {P: p.Bias}, {P: p.Residual, Row: p.ResidualRow}} {
		if term.P != nil {
			for j, x := range unsafe.Slice((*T)(term.From(i, 0).P), len(sums)) {
				sums[j] += x
			}
		}
	}
	for j := 0; p.Relu && j < len(sums); j++ {
		sums[j] = max(sums[j], 0)
	}
	copy(unsafe.Slice((*T)(unsafe.Add(p.C, i*p.CRow)), len(sums)), sums)
}

func dot[T number](dst, x, y line[T], n int) {
	var even, odd T
	for j := 1; j < n; j += 2 {
		even, odd = even+*x.at(j - 1)**y.at(j - 1), odd+*x.at(j)**y.at(j)
	}
	if n%2 != 0 {
		even += *x.at(n - 1) * *y.at(n - 1)
	}
	*dst.at(0) += even + odd
}
