// Package vec holds the CPU backend's inner loops: routines over small
// two-dimensional tiles, in plain Go for every dtype and in generated assembly
// for the ones that models spend their time in.
//
// Nothing here checks bounds: callers derive tiles from a checked graph.
package vec

import "unsafe"

// Tile is a matrix in memory whose size is passed beside it. Row and Col are
// the bytes between neighbours; a stride of zero repeats a value.
type Tile struct {
	P        unsafe.Pointer
	Row, Col int
}

// From returns the tile that starts at row i and column j of t.
func (t Tile) From(i, j int) Tile { return Tile{unsafe.Add(t.P, i*t.Row+j*t.Col), t.Row, t.Col} }

// Transposed returns t with rows and columns exchanged.
func (t Tile) Transposed() Tile { return Tile{t.P, t.Col, t.Row} }

// Gapless reports whether each row of so many columns starts where the one before ends, so that all can go as one.
func (t Tile) Gapless(cols int) bool { return t.Row == cols*t.Col }

// Routines go through the rows in order, so dst may be an argument too, even with a row stride of zero.
type (
	// Unary sets dst from x.
	Unary func(dst, x Tile, rows, cols int)
	// Binary sets dst from x and y.
	Binary func(dst, x, y Tile, rows, cols int)
	// Ternary sets dst from x, y and z.
	Ternary func(dst, x, y, z Tile, rows, cols int)
)

type (
	signed interface {
		int8 | int16 | int32 | int64
	}
	unsigned interface {
		uint8 | uint16 | uint32 | uint64
	}
	integer interface{ signed | unsigned }
	float   interface{ float32 | float64 }
	number  interface{ integer | float }
)

// line is one row of a tile.
type line[T any] struct {
	p    unsafe.Pointer
	step int
}

func lineOf[T any](t Tile, i int) line[T] { return line[T]{unsafe.Add(t.P, i*t.Row), t.Col} }

// at multiplies where it could step, since the collector must never see a pointer past the end of an object.
func (l line[T]) at(j int) *T { return (*T)(unsafe.Add(l.p, j*l.step)) }

func unaryOf[D, S any](row func(dst line[D], x line[S], n int)) Unary {
	return func(dst, x Tile, rows, cols int) {
		for i := range rows {
			row(lineOf[D](dst, i), lineOf[S](x, i), cols)
		}
	}
}

func binaryOf[D, S any](row func(dst line[D], x, y line[S], n int)) Binary {
	return func(dst, x, y Tile, rows, cols int) {
		for i := range rows {
			row(lineOf[D](dst, i), lineOf[S](x, i), lineOf[S](y, i), cols)
		}
	}
}

// mapUnary costs a call for each element, so it is for functions that are slow or rare anyway.
func mapUnary[D, S any](f func(S) D) Unary {
	return unaryOf(func(dst line[D], x line[S], n int) {
		for j := range n {
			*dst.at(j) = f(*x.at(j))
		}
	})
}

func mapBinary[T any](f func(x, y T) T) Binary {
	return binaryOf(func(dst, x, y line[T], n int) {
		for j := range n {
			*dst.at(j) = f(*x.at(j), *y.at(j))
		}
	})
}

func truth(holds bool) uint8 {
	if holds {
		return 1
	}
	return 0
}
