package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/bench/launch"
	"github.com/tensord/tensord/internal/picture"
)

// madeUpPhoto has waves and grain, and the size of a photograph's file.
func madeUpPhoto() ([]byte, error) {
	m, random := image.NewRGBA(image.Rect(0, 0, 500, 375)), rand.New(rand.NewPCG(1, 2))
	for y := range m.Rect.Dy() {
		for x := range m.Rect.Dx() {
			grain := 30 * random.Float64()
			level := func(period float64) uint8 {
				return uint8(110 + 90*math.Sin(float64(x)/period)*math.Cos(float64(y)/17) + grain)
			}
			m.SetRGBA(x, y, color.RGBA{level(11), level(23), level(47), 255})
		}
	}
	var file bytes.Buffer
	err := jpeg.Encode(&file, m, &jpeg.Options{Quality: 90})
	return file.Bytes(), err
}

// decodeRate returns the files that all cores decode to RGB in a second, with nothing else to do.
func decodeRate(file []byte) (float64, error) {
	p, err := picture.Open(file, math.MaxInt)
	if err != nil {
		return 0, err
	}
	var group errgroup.Group
	var count atomic.Int64
	start := time.Now()
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() (err error) {
			for rgb := make([]byte, 3*p.Width*p.Height); err == nil && time.Since(start) < *span; count.Add(1) {
				err = p.Decode(rgb, 3*p.Width)
			}
			return err
		})
	}
	err = group.Wait()
	return float64(count.Load()) / time.Since(start).Seconds(), err
}

func measureImages(s *launch.Server) error {
	file, err := madeUpPhoto()
	if *photo != "" {
		file, err = os.ReadFile(*photo)
	}
	if err != nil {
		return err
	}
	c, err := dial(s)
	if err != nil {
		return err
	}
	defer c.Close()
	type best [1]struct {
		Label string
		Score float64
	}
	var want best
	if err := c.decode(post("/predict?device=cpu", file, ""), &want); err != nil {
		return err
	}
	questions := []question{{post("/predict?top_k=5", file, ""), 1, func(body []byte) error {
		var got best
		err := json.Unmarshal(body, &got)
		if got[0].Label != want[0].Label || math.Abs(got[0].Score/want[0].Score-1) > 0.03 {
			return cmp.Or(err, fmt.Errorf("the best label is %v, and on the CPU %v", got, want))
		}
		return nil
	}}}
	const turns = 3 // a shared machine's speed drifts
	var decoded, served float64
	for turn := range 2*turns + 1 {
		var measured float64
		if turn%2 == 0 {
			measured, err = decodeRate(file)
			decoded += measured / (turns + 1)
		} else {
			measured, err = rate(s, *clients, questions)
			served += measured / turns
		}
		if err != nil {
			return err
		}
	}
	judge(served >= 0.8*decoded, "%.0f JPEGs of %d kB a second, %.1f%% of the %.0f that %d cores decode; at least 80%%",
		served, len(file)/1000, 100*served/decoded, decoded, runtime.GOMAXPROCS(0))
	return nil
}
