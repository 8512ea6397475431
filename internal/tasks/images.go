package tasks

import (
	"context"
	"math/bits"
	"runtime"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/picture"
	"github.com/tensord/tensord/internal/recycle"
	"github.com/tensord/tensord/tensor"
)

// A chunk of images has at most this many rows, and more than one only within this many bytes.
const (
	chunkImages = 16
	chunkBytes  = 32 << 20
)

// canvas is the height and width that images are padded to.
type canvas [2]int

// canvasFor rounds sides up to 256, 384, 512, 768 and so on. Small canvases are
// square, so that upright and wide photographs share plans and batches.
func canvasFor(height, width int) canvas {
	const smallest, largestSquare = 256, 1024
	if longer := max(height, width); longer <= largestSquare {
		height, width = longer, longer
	}
	round := func(side int) int {
		step := 1 << bits.Len(uint(max(side, smallest)-1)) / 4
		return (max(side, smallest) + step - 1) / step * step
	}
	return canvas{round(height), round(width)}
}

func (c canvas) bytes() int { return 3 * c[0] * c[1] }

// decoders has a place for each core. More would decode no faster, and hold more memory.
var decoders = semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))

func (m *Model) splitImages(files [][]byte, whole bool) ([]chunk, error) {
	pictures := make([]*picture.Picture, len(files))
	tallest, widest := 0, 0
	for i, file := range files {
		p, err := picture.Open(file, m.Limits.ImagePixels)
		if err != nil {
			return nil, invalidf("input %d: %w", i, err)
		}
		pictures[i], tallest, widest = p, max(tallest, p.Height), max(widest, p.Width)
	}
	if whole {
		return []chunk{imageChunk(pictures, upTo(len(files)), canvasFor(tallest, widest))}, nil
	}
	var canvases []canvas
	places := map[canvas][]int{}
	for i, p := range pictures {
		c := canvasFor(p.Height, p.Width)
		if places[c] == nil {
			canvases = append(canvases, c)
		}
		places[c] = append(places[c], i)
	}
	most := chunkImages
	if m.network.Inputs[m.imageInput].Shape[0] == 1 {
		most = 1
	}
	var chunks []chunk
	for _, c := range canvases {
		for some := range slices.Chunk(places[c], min(max(chunkBytes/c.bytes(), 1), most)) {
			chunks = append(chunks, imageChunk(pictures, some, c))
		}
	}
	return chunks, nil
}

func imageChunk(pictures []*picture.Picture, places []int, onto canvas) chunk {
	working, atOnce := 0, min(len(places), runtime.GOMAXPROCS(0))
	for _, place := range places {
		working = max(working, pictures[place].WorkingBytes())
	}
	feed := func(ctx context.Context) ([]engine.Input, error) {
		// What lies outside an image has the weight zero, so a canvas needs no clearing.
		pixels := &tensor.Tensor{DType: tensor.Uint8, Shape: tensor.Shape{len(places), onto[0], onto[1], 3}, Data: recycle.Get(len(places) * onto.bytes())}
		sizes := tensor.New(tensor.Int64, tensor.Shape{len(places), 2})
		err := each(ctx, len(places), atOnce, func(ctx context.Context, i int) error {
			if err := decoders.Acquire(ctx, 1); err != nil {
				return err
			}
			defer decoders.Release(1)
			p := pictures[places[i]]
			sizes.SetInt(2*i, int64(p.Height))
			sizes.SetInt(2*i+1, int64(p.Width))
			if err := p.Decode(pixels.Data[i*onto.bytes():][:onto.bytes()], 3*onto[1]); err != nil {
				return invalidf("input %d: %w", places[i], err)
			}
			return nil
		})
		return []engine.Input{input(pixelsInput, pixels), input(sizesInput, sizes)}, err
	}
	return chunk{places: places, bytes: len(places)*onto.bytes() + atOnce*working, feed: feed}
}
