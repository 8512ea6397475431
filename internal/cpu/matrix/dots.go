package matrix

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// fewVectors is the most rows or columns of a result that is computed as dot products.
const fewVectors = 4

// dots is a thin product whose large operand lies along the depth, as a
// search's stored rows do. It reads that operand once, in order, and where it is.
type dots struct {
	blocking
	dot            vec.Binary
	size, k, depth int
	a, b           Operand
	readA, readB   reader
	out            output
}

func wantsDots(k *backend.Kernel) bool {
	const minDepth = 16
	a, b, last := k.Operands[0], k.Operands[1], k.Anchor.Rank()-1
	return a.Shape[last] >= minDepth &&
		(a.Shape[last-1] <= fewVectors && b.Strides[last-1] == 1 || b.Shape[last] <= fewVectors && a.Strides[last] == 1)
}

func newDots(k *backend.Kernel, set *vec.Set, threads int) (*dots, error) {
	const maxDepth, maxVectors = 2048, 1024
	shape, dtype := k.Anchor.Shape, k.Anchor.DType
	last := len(shape) - 1
	d := &dots{
		blocking: blocking{batch: shape[:last-1].Elements(), m: shape[last-1], n: shape[last]},
		dot:      set.Kernel(computedIn(dtype)).Dot, size: computedIn(dtype).Size(), k: k.Operands[0].Shape[last],
		a: Operand{k.Operands[0]}, b: Operand{k.Operands[1]},
		readA: newReader(set, k.Operands[0].DType, dtype), readB: newReader(set, k.Operands[1].DType, dtype),
	}
	d.depth = evenDepth(d.k, maxDepth)
	d.choose(1, 1, maxVectors, maxVectors*fewVectors, threads, costs{depth: 4 * d.k, perRow: 1, perCol: 1})
	var err error
	d.out, err = newOutput(k, d.width, set)
	return d, err
}

func (d *dots) Scratch() int       { return 0 }
func (d *dots) Launch(r *team.Run) { r.Each(d, d.items()) }

func (d *dots) Do(w *team.Worker, item int) {
	const bandBytes = 16 << 10 // stays in the first-level cache for all of the few vectors
	at := d.block(item)
	result := tempTile(w, at.rows, at.cols, d.size)
	zero(result, at.rows)
	type side struct {
		vec.Tile
		*reader
		count int
	}
	many := side{d.a.Matrix(w.Run, at.batch).From(at.row, 0), &d.readA, at.rows}
	few := side{d.b.Matrix(w.Run, at.batch).Transposed().From(at.col, 0), &d.readB, at.cols}
	sums := result
	if d.m < d.n {
		many, few, sums = few, many, sums.Transposed()
	}
	band := max(bandBytes/(d.depth*d.size), 1)
	roomMany, roomFew := tempTile(w, band, d.depth, d.size), tempTile(w, few.count, d.depth, d.size)
	for k := 0; k < d.k && !w.Canceled(); k += d.depth {
		depth := min(d.depth, d.k-k)
		y := few.rows(roomFew, few.From(0, k), few.count, depth)
		for i := 0; i < many.count; i += band {
			rows := min(band, many.count-i)
			x := many.rows(roomMany, many.From(i, k), rows, depth)
			for j := range few.count {
				d.dot(sums.From(i, j), x, vec.Tile{P: y.From(j, 0).P, Col: d.size}, rows, depth)
			}
		}
	}
	out := d.out.open(w)
	out.put(result, at.batch*d.m+at.row, at.col, at.rows, at.cols)
}
