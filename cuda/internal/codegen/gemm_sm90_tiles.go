package codegen

import (
	"fmt"
	"math"
	"slices"
)

// tile is one variant of gemm_sm90.cu. A consumer has groups warpgroups, each with mTiles of 64 rows.
type tile struct {
	groups, mTiles, columns int
	options                 tileOption
}

// tileOption is a set of the ways that gemm_sm90.cu describes.
type tileOption uint8

const (
	pingPong tileOption = 1 << iota
	multicast
	halo
)

// tiles lists the variants. Each is compiled for each epilogue of a model, so they are few.
var tiles = []tile{
	{1, 1, 32, 0}, {1, 1, 64, 0}, {1, 1, 96, 0}, {1, 1, 128, 0},
	{1, 2, 64, pingPong}, {1, 2, 96, pingPong}, {1, 2, 192, pingPong}, {1, 1, 128, pingPong},
	{2, 1, 96, 0}, {3, 1, 128, 0}, {3, 1, 192, 0},
	{1, 2, 128, pingPong}, {2, 1, 256, 0},
	{1, 2, 192, pingPong | multicast}, {1, 2, 128, pingPong | multicast}, {2, 1, 256, multicast}, {3, 1, 192, multicast},
	{1, 1, 32, halo}, {1, 1, 64, halo}, {1, 2, 32, pingPong | halo}, {1, 2, 64, pingPong | halo}, {1, 2, 128, pingPong | halo}, {2, 2, 128, halo},
	{1, 2, 128, pingPong | halo | multicast},
}

func (t tile) has(option tileOption) bool { return t.options&option != 0 }

func (t tile) consumerGroups() int {
	if t.has(pingPong) {
		return 2 * t.groups
	}
	return t.groups
}

// isLarge says that a block takes a whole multiprocessor. The others leave half of it, for the next kernel to start in.
func (t tile) isLarge() bool { return t.consumerGroups() > 1 }

func (t tile) rows() int { return 64 * t.groups * t.mTiles }

// A halo serves lines of haloTaps taps, which reach over haloPixels at most.
const haloTaps, haloPixels = 3, 8

// taps returns the K tiles of one stage.
func (t tile) taps() int {
	if t.has(halo) {
		return haloTaps
	}
	return 1
}

func (t tile) fetchedRows() int {
	if t.has(halo) {
		return t.rows() + haloPixels
	}
	return t.rows()
}

func (t tile) String() string {
	text := fmt.Sprintf("%dx%d", t.rows(), t.columns)
	if t.has(pingPong) {
		text = "2x" + text
	}
	if t.has(halo) {
		text += "_halo"
	}
	if t.has(multicast) {
		text += "_multicast"
	}
	return text
}

func (t tile) threads() int {
	if t.isLarge() {
		return 128 * (t.consumerGroups() + 1)
	}
	return 128*t.groups + 32
}

// registers returns what each consumer thread has.
func (t tile) registers() int {
	if t.consumerGroups() == 2 {
		return 232
	}
	return 160
}

// tileConfig is a tile, and how many blocks (1, 2, 4 or 8) split its K.
type tileConfig struct {
	tile
	splitK int
}

func (c tileConfig) String() string { return fmt.Sprintf("%v:%d", c.tile, c.splitK) }

var tileConfigs = func() (all []tileConfig) {
	for _, t := range tiles {
		all = append(all, tileConfig{t, 1})
		for splitK := 2; splitK <= 8 && !t.isLarge() && !t.has(halo); splitK *= 2 {
			all = append(all, tileConfig{t, splitK})
		}
	}
	return all
}()

func (c tileConfig) fits(p packedGemm) bool {
	hasLines := p.convolves && p.Taps[2] == haloTaps && p.Strides[2] == 1 && p.reach(2) <= haloPixels
	return c.splitK <= p.kTiles && (hasLines || !c.has(halo)) && (!p.gated || c.splitK == 1 && c.columns%64 == 0)
}

// cluster returns the blocks that run together.
func (c tileConfig) cluster() int {
	if c.has(multicast) {
		return 2
	}
	return c.splitK
}

func (c tileConfig) stageBytes() int { return 128 * (c.fetchedRows() + c.taps()*c.columns) }

func (c tileConfig) sharedBytes(stages int) int {
	const barrierBytes = 512
	if c.splitK > 1 {
		return stages*c.stageBytes() + 4*c.rows()*c.columns + barrierBytes
	}
	return stages*c.stageBytes() + barrierBytes
}

// workShare says how a product's tiles are dealt out. With multicast, a row of tiles is that of both blocks.
type workShare struct {
	rowTiles, columnTiles, steps int
	clusters, stages, mostStages int
	// keepsWeights says that each stage always has the same weights, which are then fetched once.
	keepsWeights bool
}

func (w workShare) tiles() int { return w.rowTiles * w.columnTiles }

func (t *Target) share(p packedGemm, c tileConfig) workShare {
	rows := p.m
	if c.has(halo) {
		rows += p.m / p.width() * p.droppedPixels(c)
	}
	w := workShare{rowTiles: ceilDiv(rows, c.rows()), columnTiles: ceilDiv(p.n, c.columns), steps: p.kTiles / c.taps()}
	room := t.arch.sharedBytes()
	switch {
	case c.has(multicast):
		w.rowTiles = ceilDiv(w.rowTiles, 2)
		w.clusters = min(w.tiles(), max(t.arch.Multiprocessors/2, 1))
	case c.isLarge():
		w.clusters = min(w.tiles(), t.arch.Multiprocessors)
	case c.splitK > 1:
		w.clusters, room = w.tiles(), room/2
	default:
		w.clusters, room = min(w.tiles(), 2*t.arch.Multiprocessors), room/2
	}
	w.mostStages = (room - c.sharedBytes(0)) / c.stageBytes()
	w.stages = min(w.mostStages, ceilDiv(w.tiles(), w.clusters)*ceilDiv(w.steps, c.splitK))
	keepsColumns := w.columnTiles == 1 || !p.rowsFirst() && w.clusters%w.columnTiles == 0
	if whole := w.stages / w.steps * w.steps; keepsColumns && c.cluster() == 1 && whole >= 3 && w.tiles() > 2*w.clusters {
		w.stages, w.keepsWeights = whole, true
	}
	return w
}

// gemmSM90Cycles estimates a product's time. Its figures are fitted to BenchmarkConfigs on an H200.
func (t *Target) gemmSM90Cycles(p packedGemm, c tileConfig) float64 {
	if !c.fits(p) {
		return math.Inf(1)
	}
	if slices.Index(tiles, c.tile) > 10 { // not yet measured
		return math.MaxFloat32
	}
	w := t.share(p, c)
	rows, columns := float64(c.rows()), float64(c.columns)
	load := float64(w.tiles()*c.cluster()) / float64(t.arch.Multiprocessors)
	rounds := math.Ceil(load)

	// A step waits for the tensor cores, for the cache that all blocks share, or for a stage to come free.
	step := 30 + max(rows*max(columns, 64)/35.7, float64(c.stageBytes())*load/rounds/69, 1250/float64(w.mostStages))
	mainLoop, epilogue := float64(ceilDiv(w.steps, c.splitK))*step, 950+rows*columns/7.8
	if c.splitK > 1 {
		epilogue += 480 + rows*columns/4.8 + 480*load
	}
	switch {
	case !c.isLarge():
		return rounds*mainLoop + epilogue*(1+0.29*(rounds-1))
	case !c.has(pingPong):
		return 90 + rounds*(mainLoop+epilogue)
	default:
		epilogue *= 1.47
		return 90 + mainLoop + (rounds-1)*max(mainLoop, (mainLoop+epilogue)/2) + epilogue
	}
}
