package cpu

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// cacheWrite is the kernel of ir.CacheWrite. An item has some of the tokens.
type cacheWrite struct {
	halves                     [2]matrix.Operand
	slots                      matrix.Operand
	cache                      int
	tokens, perItem            int
	pages, groups, size, depth int
	copy                       vec.Unary
}

func newCacheWrite(k *backend.Kernel, set *vec.Set) *cacheWrite {
	shape := k.Anchor.Shape
	c := &cacheWrite{
		halves: [2]matrix.Operand{{Operand: k.Operands[1]}, {Operand: k.Operands[2]}}, cache: k.Result,
		pages: shape[0], groups: shape[2], size: shape[3], depth: shape[4], copy: set.Copy(k.Anchor.DType.Size()),
	}
	c.slots, _, c.tokens = rowsOf(k.Operands[3])
	c.perItem = team.Blocks(itemElements, 2*c.groups*c.depth)
	return c
}

func (c *cacheWrite) Scratch() int       { return 0 }
func (c *cacheWrite) Launch(r *team.Run) { r.Each(c, team.Blocks(c.tokens, c.perItem)) }

func (c *cacheWrite) Do(w *team.Worker, item int) {
	slots, element := c.slots.Matrix(w.Run, 0), c.halves[0].DType.Size()
	row := c.depth * element
	for token := item * c.perItem; token < min((item+1)*c.perItem, c.tokens); token++ {
		slot := int(*(*int32)(slots.From(0, token).P))
		if slot < 0 || slot >= c.pages*c.size {
			continue
		}
		for half := range c.halves {
			start := (slot/c.size*2+half)*c.groups*c.size + slot%c.size
			heads := vec.Tile{P: unsafe.Add(w.Buffers[c.cache], start*row), Row: c.size * row, Col: element}
			c.copy(heads, c.halves[half].Matrix(w.Run, token), c.groups, c.depth)
		}
	}
}
