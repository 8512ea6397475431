package matrix

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	// sideBySide is the panels of an item. A core fetches half as much again from several places as from one.
	sideBySide = 8
	// prefetchDistance is in bytes, along each panel.
	prefetchDistance = 512
	// maxPasses bounds how often a panel of half precision is widened. Beyond that it is cheaper to store it wide.
	maxPasses = 6
)

// fewRows is a product with packed weights that so few rows pass that reading them takes most
// of the time, as in decoding. It reads several panels side by side, and widens them in registers.
type fewRows struct {
	multiply      vec.FewRows
	a, b          Operand
	readA         reader
	m, n, k       int
	height, panel int
	// width is the columns of an item.
	width int
	out   output
}

// narrowWeights returns float32 weights in the half precision that they are stored in, if they are.
// Widening is exact, so a product that does it as it reads gives the same for half the bytes.
func narrowWeights(b *ir.Builder, y *ir.Value) *ir.Value {
	source, l := y.Source()
	if source.Op == ir.Cast && y.DType == tensor.Float32 && source.Args[0].DType.IsHalf() {
		return b.View(source.Args[0], y.Shape, l)
	}
	return y
}

func hasFewRows(k *backend.Kernel, set *vec.Set) bool {
	const minBytes, maxDepth = 64 << 10, 1 << 15
	kernel, weights, passes := set.Kernel(tensor.Float32), k.Operands[1], 1
	if weights.DType.IsHalf() {
		passes = maxPasses
	}
	return set.FewRows(weights.DType) != nil && k.Anchor.Shape[0] <= passes*kernel.Height && weights.Shape[1] <= maxDepth &&
		weights.Shape[2] == kernel.Width && weights.IsDense(weights.Shape) && weights.Shape.Bytes(weights.DType) >= minBytes
}

func newFewRows(k *backend.Kernel, set *vec.Set, threads int) (f *fewRows, err error) {
	weights := k.Operands[1]
	f = &fewRows{
		multiply: set.FewRows(weights.DType), a: Operand{k.Operands[0]}, b: Operand{weights}, readA: newReader(set, k.Operands[0].DType, k.Anchor.DType),
		m: k.Anchor.Shape[0], n: k.Anchor.Shape[1], k: weights.Shape[1], panel: weights.Shape[2],
	}
	f.height = team.Blocks(f.m, team.Blocks(f.m, set.Kernel(tensor.Float32).Height))
	panels := weights.Shape[0]
	f.width = team.Blocks(panels, team.RoundUp(team.Blocks(panels, sideBySide), threads)) * f.panel
	f.out, err = newOutput(k, f.width, set)
	return f, err
}

func (f *fewRows) Scratch() int       { return 0 }
func (f *fewRows) Launch(r *team.Run) { r.Each(f, team.Blocks(f.n, f.width)) }

func (f *fewRows) Do(w *team.Worker, item int) {
	col := item * f.width
	cols := min(f.width, f.n-col)
	x, sums := f.a.Matrix(w.Run, 0), tempTile(w, f.m, f.width, floatBytes)
	if !f.readA.inPlace(x, f.k) {
		x = f.readA.rows(tempTile(w, f.m, f.k, floatBytes), x, f.m, f.k)
	}
	zero(sums, f.m)
	panels := f.b.Matrix(w.Run, col/f.panel)
	turn, ahead := 4*f.m, prefetchDistance // a turn loads and stores all the sums
	panels.Row *= f.k
	count := team.Blocks(cols, f.panel)
	if f.m > f.height { // the work is long enough to fetch the next item's weights meanwhile
		turn, ahead = 64, count*panels.Row
	}
	for row := 0; row < f.m; row += f.height {
		f.multiply(sums.From(row, 0), x.From(row, 0), panels, min(f.height, f.m-row), count, f.k, turn, ahead)
	}
	out := f.out.open(w)
	out.put(sums, 0, col, f.m, cols)
}
