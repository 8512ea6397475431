package vec

import (
	"math/bits"
	"unsafe"
)

// bySize picks among the forms of a routine for elements of 1, 2, 4 and 8 bytes.
func bySize[R any](size int, forms ...R) R { return forms[bits.TrailingZeros(uint(size))] }

// shortRun is the length under which a loop beats a call to memmove.
const shortRun = 8

func move[T unsigned](dst, x Tile, rows, cols int) {
	size := int(unsafe.Sizeof(T(0)))
	if dst.Gapless(cols) && x.Gapless(cols) {
		rows, cols = 1, rows*cols
	}
	switch {
	case dst.Col == size && x.Col == 0 && cols >= 4*shortRun:
		for i := range rows {
			fill(unsafe.Slice(lineOf[T](dst, i).at(0), cols), *lineOf[T](x, i).at(0))
		}
	case dst.Col == size && x.Col == size && cols >= shortRun:
		for i := range rows {
			copy(unsafe.Slice(lineOf[T](dst, i).at(0), cols), unsafe.Slice(lineOf[T](x, i).at(0), cols))
		}
	case cols < shortRun && rows > cols:
		moveEach[T](dst.Transposed(), x.Transposed(), cols, rows)
	default:
		moveEach[T](dst, x, rows, cols)
	}
}

func fill[T unsigned](row []T, value T) {
	for j := range 2 * shortRun {
		row[j] = value
	}
	for filled := 2 * shortRun; filled < len(row); filled *= 2 {
		copy(row[filled:], row[:filled])
	}
}

func moveEach[T unsigned](dst, x Tile, rows, cols int) {
	for i := range rows {
		moveRow[T](unsafe.Add(dst.P, i*dst.Row), unsafe.Add(x.P, i*x.Row), dst.Col, x.Col, cols)
	}
}

// moveRow is kept apart so that its loop has all its values in registers.
//
//go:noinline
func moveRow[T unsigned](dst, x unsafe.Pointer, dstStep, step, n int) {
	to, from := 0, 0
	for ; n >= 2; n, to, from = n-2, to+2*dstStep, from+2*step {
		*(*T)(unsafe.Add(dst, to)) = *(*T)(unsafe.Add(x, from))
		*(*T)(unsafe.Add(dst, to+dstStep)) = *(*T)(unsafe.Add(x, from+step))
	}
	if n > 0 {
		*(*T)(unsafe.Add(dst, to)) = *(*T)(unsafe.Add(x, from))
	}
}

func where[T unsigned](dst, condition, x, y Tile, rows, cols int) {
	for i := range rows {
		to, holds, then, otherwise := lineOf[T](dst, i), lineOf[uint8](condition, i), lineOf[T](x, i), lineOf[T](y, i)
		for j := range cols {
			mask := -T(*holds.at(j)) // a branch would be mispredicted on real masks
			*to.at(j) = *then.at(j)&mask | *otherwise.at(j)&^mask
		}
	}
}

// Gather sets each element of dst to the one that lies its int64 index times step bytes beyond that of x.
type Gather func(dst, x, indices Tile, step, rows, cols int)

// GatherOf returns the Gather for elements of a size.
func GatherOf(size int) Gather {
	return bySize[Gather](size, gather[uint8], gather[uint16], gather[uint32], gather[uint64])
}

func gather[T unsigned](dst, x, indices Tile, step, rows, cols int) {
	for i := range rows {
		to, picks := lineOf[T](dst, i), lineOf[int64](indices, i)
		if indices.Col == 0 {
			move[T](dst.From(i, 0), Tile{P: unsafe.Add(x.P, i*x.Row+int(*picks.at(0))*step), Col: x.Col}, 1, cols)
			continue
		}
		for j := range cols {
			*to.at(j) = *(*T)(unsafe.Add(x.P, i*x.Row+j*x.Col+int(*picks.at(j))*step))
		}
	}
}

// Scatter copies each element of the row x to the place in the row dst that its int64 index names, if that is in [from, to).
type Scatter func(dst, x, indices Tile, from, to, cols int)

// ScatterOf returns the Scatter for elements of a size.
func ScatterOf(size int) Scatter {
	return bySize[Scatter](size, scatter[uint8], scatter[uint16], scatter[uint32], scatter[uint64])
}

func scatter[T unsigned](dst, x, indices Tile, from, to, cols int) {
	places, updates, picks := lineOf[T](dst, 0), lineOf[T](x, 0), lineOf[int64](indices, 0)
	for j := range cols {
		if index := int(*picks.at(j)); index >= from && index < to {
			*places.at(index) = *updates.at(j)
		}
	}
}

// Count fills an int64 tile with first + i*rowStep + j*colStep.
func Count(dst Tile, first, rowStep, colStep, rows, cols int) {
	for i := range rows {
		to := lineOf[int64](dst, i)
		for j := range cols {
			*to.at(j) = int64(first + i*rowStep + j*colStep)
		}
	}
}

// CheckIndex is the primitive of that name. It reports whether all indices were in range.
func CheckIndex(dst, x Tile, size, rows, cols int) (ok bool) {
	ok = true
	for i := range rows {
		to, from := lineOf[int64](dst, i), lineOf[int64](x, i)
		for j := range cols {
			index := *from.at(j)
			if index < 0 {
				index += int64(size)
			}
			if uint64(index) >= uint64(size) {
				index, ok = 0, false
			}
			*to.at(j) = index
		}
	}
	return ok
}

// Drain adds float32 partial sums to their float64 totals, and clears them.
func Drain(totals, partial Tile, rows, cols int) {
	for i := range rows {
		to, from := lineOf[float64](totals, i), lineOf[float32](partial, i)
		for j := range cols {
			*to.at(j) += float64(*from.at(j))
			*from.at(j) = 0
		}
	}
}
