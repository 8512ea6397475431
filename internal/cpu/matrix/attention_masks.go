package matrix

import (
	"math"
	"unsafe"

	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
)

// maskOf returns the block's mask, by query and by key of its text, and how many columns it has.
func (h *head) maskOf(r *team.Run) (mask vec.Tile, columns int) {
	if !h.masked {
		return vec.Tile{}, 0
	}
	mask = h.mask.Matrix(r, h.matrix)
	if h.mask.Shape[2] < h.m {
		mask.Row = 0
		return mask.From(0, h.start), h.length
	}
	return mask.From(h.start+h.row, 0), h.mask.Shape[3]
}

func floatAt(t vec.Tile, row, col int) *float32 { return (*float32)(t.From(row, col).P) }

// band returns the keys that any query from the first to the last sees.
func (h *head) band(first, last int) (from, to int) {
	if !h.IsBanded() {
		return 0, h.length
	}
	before, after := h.Reach(h.length)
	return max(h.position+first-before, 0), min(h.position+last+after+1, h.length)
}

// bandWithin returns the part of count keys from the first on that a query sees, counted from the first.
func (h *head) bandWithin(query, first, count int) (from, to int) {
	from, to = h.band(query, query)
	return min(max(from-first, 0), count), min(max(to-first, 0), count)
}

// needsExact reports whether hidden keys may weigh something. They cannot for a query whose own key is not masked.
func (h *head) needsExact(r *team.Run) bool {
	if !h.masked || !h.IsBanded() && !h.Selects {
		return false
	}
	if h.fill > ir.MaxFill || h.position < 0 {
		return true
	}
	mask, columns := h.maskOf(r)
	for i := range h.rows {
		if !(*floatAt(mask, i, min(h.position+i, columns-1)) >= h.fill/2) {
			return true
		}
	}
	return false
}

// addMask adds to dst the mask of some queries and keys.
func (h *head) addMask(r *team.Run, dst vec.Tile, query, rows, first, count int) {
	if !h.masked {
		return
	}
	mask, columns := h.maskOf(r)
	present := min(max(columns-first, 0), count)
	if present > 0 {
		h.add(dst, dst, mask.From(query, first), rows, present)
	}
	if present < count {
		last := vec.Tile{P: mask.From(query, columns-1).P, Row: mask.Row}
		h.add(dst.From(0, present), dst.From(0, present), last, rows, count-present)
	}
}

var minusInfinity = float32(math.Inf(-1))

func (h *head) hideOutsideBand(first, count int) {
	for i := 0; h.IsBanded() && i < h.rows; i++ {
		from, to := h.bandWithin(i, first, count)
		if from > 0 {
			h.put(h.scores.From(i, 0), scalar(&minusInfinity), 1, from)
		}
		if to < count {
			h.put(h.scores.From(i, to), scalar(&minusInfinity), 1, count-to)
		}
	}
}

// maskExactly makes each query's mask, with the fill outside its band, and applies it.
func (h *head) maskExactly(r *team.Run, first, count int) {
	line := vec.Tile{P: h.room.spare, Col: floatBytes}
	mask := unsafe.Slice((*float32)(line.P), count)
	for i := range h.rows {
		clear(mask)
		h.addMask(r, line, i, 1, first, count)
		from, to := h.bandWithin(i, first, count)
		for _, outside := range [...][2]int{{0, from}, {to, count}} {
			switch part, keys := line.From(0, outside[0]), outside[1]-outside[0]; {
			case keys == 0:
			case h.FillAdds:
				h.add(part, part, scalar(&h.fill), 1, keys)
			default:
				h.put(part, scalar(&h.fill), 1, keys)
			}
		}
		h.add(h.scores.From(i, 0), h.scores.From(i, 0), line, 1, count)
		for j := 0; h.Selects && j < count; j++ {
			if mask[j] <= h.fill {
				*floatAt(h.scores, i, j) = mask[j]
			}
		}
	}
}
