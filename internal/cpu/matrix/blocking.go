package matrix

import (
	"math"

	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// These keep a block of A, one of the result and two panels of B in the second-level cache.
const (
	// depthBytes is the length of the rows of A in one call of the kernel.
	depthBytes = 1536
	maxHeight  = 144
	maxBlock   = 144 * 256
)

// panelWidth returns the width of the fewest equal panels that hold n columns.
func panelWidth(kernel vec.Kernel, n int) int {
	return team.RoundUp(team.Blocks(n, team.Blocks(n, kernel.Width)), kernel.Lanes)
}

// blocking cuts a stack of results into the blocks that are a job's items. How
// it does has no effect on the order of any sum.
type blocking struct {
	batch, m, n   int
	height, width int
}

func (b *blocking) items() int {
	return b.batch * team.Blocks(b.m, b.height) * team.Blocks(b.n, b.width)
}

// block is an item's part of the result.
type block struct{ batch, row, col, rows, cols int }

func (b *blocking) block(item int) block {
	down, across := team.Blocks(b.m, b.height), team.Blocks(b.n, b.width)
	row, col := item/across%down*b.height, item%across*b.width
	return block{item / across / down, row, col, min(b.height, b.m-row), min(b.width, b.n-col)}
}

// costs are what an item takes, counted in multiplications of the kernel.
type costs struct {
	depth int
	// perRow and perCol are for fetching one element of A and one of B.
	perRow, perCol float64
}

// choose sets the size of block, in multiples of the kernel's and within limits, with which the threads end soonest.
func (b *blocking) choose(unitHeight, unitWidth, heightLimit, areaLimit, threads int, c costs) {
	const (
		perItem    = 20_000
		candidates = 24
	)
	even := func(size, parts, unit int) int { return team.RoundUp(team.Blocks(size, parts), unit) }
	best, soonest := *b, math.Inf(1)
	fewestDown := team.Blocks(b.m, heightLimit)
	for down := fewestDown; down < fewestDown+candidates; down++ {
		height := min(even(b.m, down, unitHeight), b.m)
		if down > fewestDown && height == b.height {
			continue
		}
		b.height, b.width = height, 0
		fewestAcross := team.Blocks(b.n, max(areaLimit/b.height/unitWidth, 1)*unitWidth)
		for across := fewestAcross; across < fewestAcross+candidates+threads; across++ {
			if b.width == unitWidth {
				break
			}
			if b.width > 0 && (b.width-unitWidth)*across < b.n { // the same width again
				continue
			}
			b.width = even(b.n, across, unitWidth)
			rows, cols := float64(b.m)/float64(team.Blocks(b.m, b.height)), float64(b.n)/float64(team.Blocks(b.n, b.width))
			item := float64(c.depth)*(rows*cols+rows*c.perRow+cols*c.perCol) + perItem
			rounds := float64(team.Blocks(b.items(), threads))
			if threads > 1 {
				rounds += 0.25 // threads differ in speed, so one waits for part of an item
			}
			if item*rounds < soonest {
				best, soonest = *b, item*rounds
			}
		}
	}
	*b = best
}

// evenDepth returns the length, up to a limit, that cuts k into blocks of about one size.
func evenDepth(k, limit int) int {
	const unit = 16
	return min(team.RoundUp(team.Blocks(k, team.Blocks(k, limit)), unit), k)
}
