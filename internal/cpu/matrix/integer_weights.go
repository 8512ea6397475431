package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// bytePanels takes 8-bit weights [groups, n, k] and their zero points [groups, n], and gives
// [groups, panels, bytes]. Like all work on constants, it runs once. It has a bytePanel.
const bytePanels = "pack_bytes"

// bytePanel is the layout of a panel of 8-bit weights, all made signed: the quads
// that vec.IntPanel describes, each column's int32 sum, its int32 zero point, the limits, and whether
// any zero point is not 0. Its methods return where each part starts.
type bytePanel struct{ Width, Quads int }

func newBytePanel(set *vec.Set, depth int) bytePanel {
	return bytePanel{set.IntKernel().Width, team.RoundUp(team.Blocks(depth, vec.Quad), 2)}
}

func (p bytePanel) sums() int     { return p.Quads * p.Width * vec.Quad }
func (p bytePanel) zeros() int    { return p.sums() + 4*p.Width }
func (p bytePanel) limits() int   { return p.zeros() + 4*p.Width }
func (p bytePanel) hasZeros() int { return p.limits() + vec.BoundsRow(p.Quads) }
func (p bytePanel) size() int     { return team.RoundUp(p.hasZeros()+1, team.CacheLine) }

func inBytePanels(b *ir.Builder, weights, zeros *ir.Value, set *vec.Set) *ir.Value {
	layout := newBytePanel(set, weights.Shape[2])
	shape := tensor.Shape{weights.Shape[0], team.Blocks(weights.Shape[1], layout.Width), layout.size()}
	return b.Native(ir.NativeAttr{Name: bytePanels, Params: layout}, tensor.Uint8, shape, weights, b.Reshape(zeros, weights.Shape[:2]))
}

// signFlip returns the bits to turn over in a byte of one dtype, to move it and its zero point into the range of another.
func signFlip(from, to tensor.DType) byte {
	if from == to {
		return 0
	}
	return 0x80
}

// bytePacking writes a panel for each item.
type bytePacking struct {
	bytePanel
	weights, zeroPoints Operand
	result, panels      int
}

func newBytePacking(k *backend.Kernel) *bytePacking {
	return &bytePacking{k.Anchor.Attr.(ir.NativeAttr).Params.(bytePanel), Operand{k.Operands[0]}, Operand{k.Operands[1]}, k.Result, k.Anchor.Shape[1]}
}

func (p *bytePacking) Scratch() int       { return 0 }
func (p *bytePacking) Launch(r *team.Run) { r.Each(p, p.weights.Shape[0]*p.panels) }

func (p *bytePacking) Do(w *team.Worker, item int) {
	panel := unsafe.Slice((*byte)(unsafe.Add(w.Buffers[p.result], item*p.size())), p.size())
	clear(panel)
	quads, sums, zeros := tensor.As[int8](panel[:p.sums()]), tensor.As[int32](panel[p.sums():p.zeros()]), tensor.As[int32](panel[p.zeros():p.limits()])
	group, first, flip := item/p.panels, item%p.panels*p.Width, signFlip(p.weights.DType, tensor.Int8)
	weights := p.weights.Matrix(w.Run, group)
	for j := range min(p.Width, p.weights.Shape[1]-first) {
		zeros[j] = int32(int8(*(*byte)(p.zeroPoints.Matrix(w.Run, 0).From(group, first+j).P) ^ flip))
		if zeros[j] != 0 {
			panel[p.hasZeros()] = 1
		}
		sum := int32(0)
		for k := range p.weights.Shape[2] {
			weight := int8(*(*byte)(weights.From(first+j, k).P) ^ flip)
			quads[(k/vec.Quad*p.Width+j)*vec.Quad+k%vec.Quad] = weight
			sum += int32(weight)
		}
		sums[j] = sum
	}
	vec.SetLimits(unsafe.Slice((*vec.Bounds)(unsafe.Pointer(&panel[p.limits()])), vec.BoundsRow(p.Quads)/4), quads, p.Width)
}
