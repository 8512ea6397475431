package codegen

import (
	"fmt"
	"math"
)

// Tile is one variant of gemm_sm90.cu.
type Tile struct {
	// A consumer has Groups warpgroups, each with MTiles of 64 rows.
	Groups, MTiles, Columns int
	// PingPong has two consumers take turns, so that one's epilogue overlaps the other's main loop.
	PingPong bool
}

// Tiles lists the variants. Each is compiled for each epilogue of a model, so they are few.
var Tiles = []Tile{
	{1, 1, 32, false}, {1, 1, 64, false}, {1, 1, 96, false}, {1, 1, 128, false},
	{1, 2, 64, true}, {1, 2, 96, true}, {1, 2, 192, true}, {1, 1, 128, true},
	{2, 1, 96, false}, {3, 1, 128, false}, {3, 1, 192, false},
}

func (t Tile) consumerGroups() int {
	if t.PingPong {
		return 2 * t.Groups
	}
	return t.Groups
}

// isLarge says that a block takes a whole multiprocessor. The others leave half of it, for the next kernel to start in.
func (t Tile) isLarge() bool { return t.consumerGroups() > 1 }

// Rows returns the tile's height.
func (t Tile) Rows() int { return 64 * t.Groups * t.MTiles }

func (t Tile) String() string {
	if t.PingPong {
		return fmt.Sprintf("2x%dx%d", t.Rows(), t.Columns)
	}
	return fmt.Sprintf("%dx%d", t.Rows(), t.Columns)
}

func (t Tile) threads() int {
	if t.isLarge() {
		return 128 * (t.consumerGroups() + 1)
	}
	return 128*t.Groups + 32
}

// registers returns what each consumer thread has.
func (t Tile) registers() int {
	if t.consumerGroups() == 2 {
		return 232
	}
	return 160
}

// TileConfig is a tile, and how many blocks (1, 2, 4 or 8) split its K.
type TileConfig struct {
	Tile   Tile
	SplitK int
}

func (s TileConfig) String() string { return fmt.Sprintf("%v:%d", s.Tile, s.SplitK) }

// TileConfigs lists all configurations.
func TileConfigs() (all []TileConfig) {
	for _, tile := range Tiles {
		for splitK := 1; splitK == 1 || splitK <= 8 && !tile.isLarge(); splitK *= 2 {
			all = append(all, TileConfig{tile, splitK})
		}
	}
	return all
}

var tileConfigs = TileConfigs()

// WithTileConfig returns a target that runs GEMMs in one configuration, as far as their K allows. It serves tests and tuning.
func (t *Target) WithTileConfig(s TileConfig) *Target {
	forced := *t
	forced.forced = &s
	return &forced
}

func (s TileConfig) stageBytes() int { return 128 * (s.Tile.Rows() + s.Tile.Columns) }

func (s TileConfig) sharedBytes(stages int) int {
	const barrierBytes = 512
	if s.SplitK > 1 {
		return stages*s.stageBytes() + 4*s.Tile.Rows()*s.Tile.Columns + barrierBytes
	}
	return stages*s.stageBytes() + barrierBytes
}

// occupy returns the blocks that share the tiles, and the stages of each.
func (t *Target) occupy(s TileConfig, tiles, kTiles int) (blocks, stages int) {
	blocks, room := min(tiles, t.arch.Multiprocessors), t.arch.sharedBytes()
	if !s.Tile.isLarge() {
		blocks, room = min(tiles, 2*t.arch.Multiprocessors), t.arch.sharedBytes()/2
	}
	if s.SplitK > 1 {
		blocks = tiles
	}
	return blocks, min((room-s.sharedBytes(0))/s.stageBytes(), ceilDiv(tiles, blocks)*ceilDiv(kTiles, s.SplitK))
}

// tileConfig picks the configuration that should take the least time.
func (t *Target) tileConfig(p gemm) (best TileConfig) {
	kTiles := p.b.Shape[0]
	if t.forced != nil {
		for best = *t.forced; best.SplitK > kTiles; {
			best.SplitK /= 2
		}
		return best
	}
	least := math.Inf(1)
	for _, s := range tileConfigs {
		if cost := t.cycles(s, p.m, p.n, kTiles); s.SplitK <= kTiles && cost < least {
			best, least = s, cost
		}
	}
	return best
}

// cycles estimates a product's time. Its figures are fitted to BenchmarkTileConfigs on an H200.
func (t *Target) cycles(s TileConfig, m, n, kTiles int) float64 {
	tile := s.Tile
	rows, columns := float64(tile.Rows()), float64(tile.Columns)
	load := float64(ceilDiv(m, tile.Rows())*ceilDiv(n, tile.Columns)*s.SplitK) / float64(t.arch.Multiprocessors)
	rounds := math.Ceil(load)
	_, stages := t.occupy(s, 1, math.MaxInt32)

	// A K tile waits for the tensor cores, for the cache that all blocks share, or for a stage to come free.
	perKTile := 30 + max(rows*max(columns, 64)/35.7, float64(s.stageBytes())*load/rounds/69, 1250/float64(stages))
	mainLoop, epilogue := float64(ceilDiv(kTiles, s.SplitK))*perKTile, 950+rows*columns/7.8
	if s.SplitK > 1 {
		epilogue += 480 + rows*columns/4.8 + 480*load
	}
	switch {
	case !tile.isLarge():
		return rounds*mainLoop + epilogue*(1+0.29*(rounds-1))
	case !tile.PingPong:
		return 90 + rounds*(mainLoop+epilogue)
	default:
		epilogue *= 1.47
		return 90 + mainLoop + (rounds-1)*max(mainLoop, (mainLoop+epilogue)/2) + epilogue
	}
}
