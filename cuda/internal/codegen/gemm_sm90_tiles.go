package codegen

import (
	"fmt"
	"math"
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
	halo
)

// tiles lists the variants. Each is compiled for each epilogue of a model, so they are few.
var tiles = []tile{
	{1, 1, 32, 0}, {1, 1, 64, 0}, {1, 1, 96, 0}, {1, 1, 128, 0},
	{1, 2, 64, pingPong}, {1, 2, 96, pingPong}, {1, 2, 192, pingPong}, {1, 1, 128, pingPong},
	{2, 1, 96, 0}, {3, 1, 128, 0}, {3, 1, 192, 0},
	{1, 2, 128, pingPong},
	{1, 1, 32, halo}, {1, 1, 64, halo}, {1, 2, 32, pingPong | halo}, {1, 2, 64, pingPong | halo}, {1, 2, 128, pingPong | halo},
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
	return text
}

func (t tile) threads() int {
	if t.isLarge() {
		return 128 * (t.consumerGroups() + 1)
	}
	return 128*t.groups + 64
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

func (c tileConfig) fits(p *packedGemm) bool {
	hasLines := p.convolves && p.Taps[2] == haloTaps && p.Strides[2] == 1 && p.reach(2) <= haloPixels
	staysInSlab := !p.isGrouped() || p.slabPitch()%c.columns == 0
	return c.splitK <= p.kTiles && staysInSlab && (hasLines || !c.has(halo)) && (!p.gated || c.splitK == 1 && c.columns%64 == 0)
}

func (c tileConfig) aBytes() int { return 128 * c.fetchedRows() }

// weightBytes returns those of one step.
func (c tileConfig) weightBytes() int { return 128 * c.taps() * c.columns }

// workShare says how a product's tiles are dealt out.
type workShare struct {
	rowTiles, columnTiles, steps int
	blocks, stages, mostStages   int
	sharedBytes                  int
	// keepsWeights says that a block keeps its columns, and has all their weights in shared memory.
	keepsWeights bool
	// isAlone says that a small tile has a multiprocessor to itself, and all its shared memory.
	isAlone bool
}

func (w workShare) tiles() int { return w.rowTiles * w.columnTiles }

func (t *Target) share(p *packedGemm, c tileConfig) workShare {
	const barrierBytes, mostStages = 512, 16
	const aloneBytes = 180 << 10 // a block that fetches less gains more by starting early
	rows, columns := p.m, p.n
	if c.has(halo) {
		rows += p.m / p.width() * p.droppedPixels(c)
	}
	if p.isGrouped() {
		columns = p.b.Shape[1]
	}
	w := workShare{rowTiles: ceilDiv(rows, c.rows()), columnTiles: ceilDiv(columns, c.columns), steps: p.kTiles / c.taps(), sharedBytes: barrierBytes}
	room := t.arch.sharedBytes() / 2
	switch {
	case c.isLarge():
		w.blocks, room = min(w.tiles(), t.arch.Multiprocessors), t.arch.sharedBytes()
	case c.splitK > 1:
		w.blocks, w.sharedBytes = w.tiles(), barrierBytes+4*c.rows()*c.columns
	default:
		w.blocks = min(w.tiles(), 2*t.arch.Multiprocessors)
	}
	stageBytes, allWeights := c.aBytes()+c.weightBytes(), w.steps*c.weightBytes()
	if !c.isLarge() && t.arch.mayCrowd(w.blocks*c.splitK) && ceilDiv(w.steps, c.splitK)*stageBytes >= aloneBytes {
		w.isAlone, room = true, t.arch.sharedBytes()
	}
	keepsColumns := w.columnTiles == 1 || !p.rowsFirst() && w.blocks%w.columnTiles == 0
	if keepsColumns && w.tiles() > 2*w.blocks && w.sharedBytes+allWeights+4*c.aBytes() <= room {
		w.keepsWeights, w.sharedBytes, stageBytes = true, w.sharedBytes+allWeights, c.aBytes()
	}
	w.mostStages = min((room-w.sharedBytes)/stageBytes, mostStages)
	w.stages = min(w.mostStages, ceilDiv(w.tiles(), w.blocks)*ceilDiv(w.steps, c.splitK))
	w.sharedBytes += w.stages * stageBytes
	return w
}

// gemmSM90Cycles estimates a product's time. Its figures are fitted to BenchmarkConfigs on an H100.
func (t *Target) gemmSM90Cycles(p *packedGemm, c tileConfig) float64 {
	if !c.fits(p) {
		return math.Inf(1)
	}
	w := t.share(p, c)
	rows, columns := float64(c.rows()), float64(c.columns)
	load := float64(w.tiles()*c.splitK) / float64(t.arch.Multiprocessors)
	rounds := math.Ceil(load)

	fetched, perResult := float64(c.aBytes()), 1/7.02
	if p.convolves {
		fetched *= 1.243
	}
	if !w.keepsWeights {
		fetched += float64(c.weightBytes())
	}
	if p.loadsPoints && c.columns > 128 { // no registers are left to fetch them early
		perResult *= 2.08
	} else if p.loadsPoints {
		perResult *= 1.43
	}
	// A step waits for the tensor cores, for the cache that all blocks share, or for a stage to come free.
	step := 16.4 + max(float64(c.taps())*rows*max(columns, 66)/30.5, fetched*max(load/rounds, 0.155)/51.8, 1440/float64(w.mostStages))
	mainLoop, epilogue := float64(ceilDiv(w.steps, c.splitK))*step, 1070+rows*columns*perResult
	if c.splitK > 1 {
		epilogue += 184 + rows*columns/9.68 + 1130*load
	}
	switch {
	case !c.isLarge():
		return rounds*mainLoop + epilogue*(1+0.445*(rounds-1))
	case !c.has(pingPong):
		return 19 + rounds*(mainLoop+epilogue)
	default:
		epilogue *= 1.5
		return 19 + mainLoop + (rounds-1)*max(mainLoop, (mainLoop+epilogue)/2) + epilogue
	}
}
