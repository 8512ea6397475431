package vec

import "unsafe"

// Panel describes one call of a matrix kernel: C = A·B, where A has Rows rows
// of Depth neighbouring elements, and B and C have the kernel's width. Strides are in bytes.
type Panel struct {
	A, B, C          unsafe.Pointer
	ARow, BRow, CRow int
	Rows, Depth      int
	// Start, unless nil, is added to the product. It may be C, and its row stride may be zero.
	Start    unsafe.Pointer
	StartRow int
	// Then Bias, which is one row, and Residual are added, unless they are nil. Relu comes last.
	Bias, Residual unsafe.Pointer
	ResidualRow    int
	Relu           bool
	// Ahead is memory that a later call will read. For every second row of B, in
	// each block of Height rows, the kernel prefetches there and goes AheadStep further.
	Ahead     uintptr
	AheadStep int
}

// Kernel multiplies matrices of one dtype.
type Kernel struct {
	// Height is the number of rows that it works on at once, and Width the columns of a panel.
	Height, Width int
	Multiply      func(Panel)
	// Dot adds to the first element of each row of dst the product of that row of x
	// with the first of y. Both have neighbouring elements.
	Dot Binary
}

const portableWidth = 4

func portableKernel[T number]() Kernel {
	return Kernel{Height: 2, Width: portableWidth, Multiply: multiply[T], Dot: binaryOf(dot[T])}
}

// multiply keeps two rows of sums in registers. An odd last row is computed twice.
func multiply[T number](p Panel) {
	for i := 0; i < p.Rows; i += 2 {
		next := min(i+1, p.Rows-1)
		upper := unsafe.Slice((*T)(unsafe.Add(p.A, i*p.ARow)), p.Depth)
		lower := unsafe.Slice((*T)(unsafe.Add(p.A, next*p.ARow)), p.Depth)
		panel := line[[portableWidth]T]{p.B, p.BRow}
		var u0, u1, u2, u3, l0, l1, l2, l3 T
		for k, u := range upper {
			b, l := panel.at(k), lower[k]
			u0, u1, u2, u3 = u0+u*b[0], u1+u*b[1], u2+u*b[2], u3+u*b[3]
			l0, l1, l2, l3 = l0+l*b[0], l1+l*b[1], l2+l*b[2], l3+l*b[3]
		}
		finishRow(&p, i, [portableWidth]T{u0, u1, u2, u3})
		if next > i {
			finishRow(&p, next, [portableWidth]T{l0, l1, l2, l3})
		}
	}
}

func finishRow[T number](p *Panel, i int, sums [portableWidth]T) {
	for _, term := range [...]Tile{{P: p.Start, Row: p.StartRow}, {P: p.Bias}, {P: p.Residual, Row: p.ResidualRow}} {
		if term.P != nil {
			for j, x := range (*[portableWidth]T)(term.From(i, 0).P) {
				sums[j] += x
			}
		}
	}
	for j := 0; p.Relu && j < portableWidth; j++ {
		sums[j] = max(sums[j], 0)
	}
	*(*[portableWidth]T)(unsafe.Add(p.C, i*p.CRow)) = sums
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
