package codegen

import (
	"fmt"
	"math"
)

// hopperSharedBytes is the shared memory that one block may have.
const hopperSharedBytes = 226 << 10

// Tile is one variant of packed.cu.
type Tile struct {
	// A team has Groups warpgroups, each with Slabs of 64 rows.
	Groups, Slabs, Columns, Teams int
}

// Tiles lists the variants. Each is compiled for each epilogue of a model, so they are few.
var Tiles = []Tile{
	{1, 1, 32, 1}, {1, 1, 64, 1}, {1, 1, 96, 1}, {1, 1, 128, 1},
	{1, 2, 64, 2}, {1, 2, 96, 2}, {1, 2, 192, 2}, {1, 1, 128, 2},
	{2, 1, 96, 1}, {3, 1, 128, 1}, {3, 1, 192, 1},
}

// isLarge says that a block takes a whole multiprocessor. The others leave half of it, for the next kernel to start in.
func (t Tile) isLarge() bool { return t.Groups*t.Teams > 1 }

// Rows returns the tile's height.
func (t Tile) Rows() int { return 64 * t.Groups * t.Slabs }

func (t Tile) String() string {
	if t.Teams > 1 {
		return fmt.Sprintf("%dx%dx%d", t.Teams, t.Rows(), t.Columns)
	}
	return fmt.Sprintf("%dx%d", t.Rows(), t.Columns)
}

func (t Tile) threads() int {
	if t.isLarge() {
		return 128 * (t.Groups*t.Teams + 1)
	}
	return 128*t.Groups + 32
}

// registers returns what each multiplying thread has.
func (t Tile) registers() int {
	if t.Groups*t.Teams == 2 {
		return 232
	}
	return 160
}

// Schedule is a way to run a packed product: with Splits blocks, 1, 2, 4 or 8, to each tile.
type Schedule struct {
	Tile   Tile
	Splits int
}

func (s Schedule) String() string { return fmt.Sprintf("%v:%d", s.Tile, s.Splits) }

// Schedules lists all the ways.
func Schedules() (all []Schedule) {
	for _, tile := range Tiles {
		for splits := 1; splits == 1 || splits <= 8 && !tile.isLarge(); splits *= 2 {
			all = append(all, Schedule{tile, splits})
		}
	}
	return all
}

var schedules = Schedules()

// WithSchedule returns a target that runs packed products in one way, as far as their depth allows. It serves tests and tuning.
func (t *Target) WithSchedule(s Schedule) *Target {
	forced := *t
	forced.forced = &s
	return &forced
}

func (s Schedule) stageBytes() int { return 128 * (s.Tile.Rows() + s.Tile.Columns) }

func (s Schedule) sharedBytes(stages int) int {
	const barrierBytes = 512
	if s.Splits > 1 {
		return stages*s.stageBytes() + 4*s.Tile.Rows()*s.Tile.Columns + barrierBytes
	}
	return stages*s.stageBytes() + barrierBytes
}

// occupy returns the blocks that share the tiles, and the stages of each.
func (t *Target) occupy(s Schedule, tiles, steps int) (blocks, stages int) {
	blocks, room := min(tiles, t.multiprocessors), hopperSharedBytes
	if !s.Tile.isLarge() {
		blocks, room = min(tiles, 2*t.multiprocessors), hopperSharedBytes/2
	}
	if s.Splits > 1 {
		blocks = tiles
	}
	return blocks, min((room-s.sharedBytes(0))/s.stageBytes(), ceilDiv(tiles, blocks)*ceilDiv(steps, s.Splits))
}

// schedule picks the way that should take the least time.
func (t *Target) schedule(p product) (best Schedule) {
	steps := p.b.Shape[0]
	if t.forced != nil {
		for best = *t.forced; best.Splits > steps; {
			best.Splits /= 2
		}
		return best
	}
	least := math.Inf(1)
	for _, s := range schedules {
		if cost := t.cycles(s, p.m, p.n, steps); s.Splits <= steps && cost < least {
			best, least = s, cost
		}
	}
	return best
}

// cycles estimates a product's time. Its figures are fitted to BenchmarkSchedules on an H200.
func (t *Target) cycles(s Schedule, m, n, steps int) float64 {
	tile := s.Tile
	rows, columns := float64(tile.Rows()), float64(tile.Columns)
	load := float64(ceilDiv(m, tile.Rows())*ceilDiv(n, tile.Columns)*s.Splits) / float64(t.multiprocessors)
	rounds := math.Ceil(load)
	_, stages := t.occupy(s, 1, math.MaxInt32)

	// A step waits for the tensor cores, for the cache that all blocks share, or for a stage to come free.
	step := 30 + max(rows*max(columns, 64)/35.7, float64(s.stageBytes())*load/rounds/69, 1250/float64(stages))
	multiplying, finishing := float64(ceilDiv(steps, s.Splits))*step, 950+rows*columns/7.8
	if s.Splits > 1 {
		finishing += 480 + rows*columns/4.8 + 480*load
	}
	switch {
	case !tile.isLarge():
		return rounds*multiplying + finishing*(1+0.29*(rounds-1))
	case tile.Teams == 1:
		return 90 + rounds*(multiplying+finishing)
	default:
		finishing *= 1.47
		return 90 + multiplying + (rounds-1)*max(multiplying, (multiplying+finishing)/2) + finishing
	}
}
