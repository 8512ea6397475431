package cpu

import (
	"math"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// forestLanes is the number of trees that are walked side by side, so that each one's loads hide behind the others'.
const forestLanes = 8

// forest is the kernel of ir.Forest. An item takes a block of rows through a few trees at a time, which then stay in the cache.
type forest struct {
	operands                    []backend.Operand
	x                           matrix.Operand
	result                      int
	rows, groups, width, height int
	combine                     ir.Combine
	identity                    float64
	widen                       vec.Unary
}

func newForest(k *backend.Kernel, set *vec.Set, threads int) *forest {
	const (
		maxRows = 256
		// maxOrdinals keeps a block's features in the second-level cache.
		maxOrdinals = 1 << 14
		// itemSteps is work that is worth handing to another core.
		itemSteps = 1 << 13
	)
	x, shape, combine := k.Operands[ir.ForestX], k.Anchor.Shape, k.Anchor.Attr.(ir.Combine)
	f := &forest{
		operands: k.Operands, x: matrix.Operand{Operand: x}, result: k.Result, rows: shape[0], groups: shape[1], width: shape[2],
		combine: combine, identity: combine.Identity(tensor.Float64).Float(0), widen: set.Cast(x.DType, tensor.Float64),
	}
	cores := max(int(min(float64(threads), k.Anchor.MatrixOps()/itemSteps)), 1)
	f.height = team.Blocks(f.rows, team.RoundUp(team.Blocks(f.rows, min(max(maxOrdinals/(2*x.Shape[1]), 1), maxRows)), cores))
	return f
}

func (f *forest) Scratch() int       { return 0 }
func (f *forest) Launch(r *team.Run) { r.Each(f, team.Blocks(f.rows, f.height)) }

// tableOf returns one of the primitive's tables, which are whole weights.
func tableOf[T any](f *forest, w *team.Worker, operand int) []T {
	o := &f.operands[operand]
	return unsafe.Slice((*T)(w.Buffers[o.Buffer]), o.Shape.Bytes(o.DType)/int(unsafe.Sizeof(*new(T))))
}

type treeRoot struct{ node, depth int32 }

func (f *forest) Do(w *team.Worker, item int) {
	first, columns := item*f.height, 2*f.x.Shape[1]
	rows := min(f.height, f.rows-first)
	ordinals := f.ordinals(w, first, rows)
	nodes, roots := tableOf[ir.PackedNode](f, w, ir.ForestNodes), tableOf[treeRoot](f, w, ir.ForestRoots)
	starts, leaves := tableOf[int32](f, w, ir.ForestGroups), tableOf[float64](f, w, ir.ForestLeaves)
	totals := unsafe.Slice((*float64)(w.Buffers[f.result]), f.rows*f.groups*f.width)[first*f.groups*f.width:][:rows*f.groups*f.width]
	for i := range totals {
		totals[i] = f.identity
	}
	for group := range f.groups {
		for rest := roots[starts[group]:starts[group+1]]; len(rest) > 0 && !w.Canceled(); rest = rest[min(forestLanes, len(rest)):] {
			var tops [forestLanes]int32
			trees := rest[:min(forestLanes, len(rest))]
			for lane := range tops {
				tops[lane] = trees[min(lane, len(trees)-1)].node
			}
			for row := range rows {
				at := tops
				walkToLeaves(nodes, &ordinals[row*columns], &at, int(trees[len(trees)-1].depth))
				f.join(totals[(row*f.groups+group)*f.width:][:f.width], leaves, nodes, at[:len(trees)])
			}
		}
	}
}

// ordinals returns two for each feature of some rows: with a NaN as the lowest, and as the highest.
func (f *forest) ordinals(w *team.Worker, first, rows int) []int64 {
	features := f.x.Shape[1]
	memory := w.Temp(16 * rows * features)
	f.widen(vec.Tile{P: memory, Row: 16 * features, Col: 16}, f.x.Matrix(w.Run, 0).From(first, 0), rows, features)
	ordinals := unsafe.Slice((*int64)(memory), 2*rows*features)
	for i := 0; i < len(ordinals); i += 2 {
		x := math.Float64frombits(uint64(ordinals[i]))
		ordinals[i], ordinals[i+1] = ir.Ordinal(x), ir.Ordinal(x)
		if math.IsNaN(x) {
			ordinals[i], ordinals[i+1] = -ir.HighestOrdinal, ir.HighestOrdinal
		}
	}
	return ordinals
}

// walkToLeaves takes at most depth steps. Deep trees are mostly shallower than their deepest leaf, so it looks now and then.
func walkToLeaves(nodes []ir.PackedNode, ordinals *int64, at *[forestLanes]int32, depth int) {
	const atFirst, thenEach = 10, 4
	for steps := atFirst; ; steps = thenEach {
		walkTrees(unsafe.Pointer(&nodes[0]), unsafe.Pointer(ordinals), at, min(steps, depth))
		depth -= steps
		ended := true
		for lane := 0; depth > 0 && ended && lane < len(at); lane++ {
			ended = nodes[at[lane]].IsLeaf()
		}
		if ended {
			return
		}
	}
}

// walkTrees has each lane in a register of its own, and no branch that depends on the data.
func walkTrees(nodes, ordinals unsafe.Pointer, at *[forestLanes]int32, steps int) {
	a, b, c, d, e, f, g, h := int(at[0]), int(at[1]), int(at[2]), int(at[3]), int(at[4]), int(at[5]), int(at[6]), int(at[7])
	for ; steps > 0; steps-- {
		a, b, c, d = nextNode(nodes, ordinals, a), nextNode(nodes, ordinals, b), nextNode(nodes, ordinals, c), nextNode(nodes, ordinals, d)
		e, f, g, h = nextNode(nodes, ordinals, e), nextNode(nodes, ordinals, f), nextNode(nodes, ordinals, g), nextNode(nodes, ordinals, h)
	}
	*at = [forestLanes]int32{int32(a), int32(b), int32(c), int32(d), int32(e), int32(f), int32(g), int32(h)}
}

func nextNode(nodes, ordinals unsafe.Pointer, at int) int {
	n := (*ir.PackedNode)(unsafe.Add(nodes, at*int(unsafe.Sizeof(ir.PackedNode{}))))
	right := 0
	if *(*int64)(unsafe.Add(ordinals, 8*int(n.Column))) > n.Cut {
		right = 1
	}
	return int(n.Left) + right
}

// join combines the values of some leaves into a row's totals.
func (f *forest) join(totals, leaves []float64, nodes []ir.PackedNode, reached []int32) {
	if f.combine == ir.Sum && len(totals) == 1 { // as in boosting
		sum := totals[0]
		for _, at := range reached {
			sum += leaves[nodes[at].Leaf()]
		}
		totals[0] = sum
		return
	}
	for _, at := range reached {
		for j, value := range leaves[nodes[at].Leaf()*len(totals):][:len(totals)] {
			switch f.combine {
			case ir.Sum:
				totals[j] += value
			case ir.Largest:
				totals[j] = max(totals[j], value)
			default:
				totals[j] = min(totals[j], value)
			}
		}
	}
}
