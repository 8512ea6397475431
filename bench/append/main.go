// Command append measures a search over a persisted matrix, first alone and then
// while rows are appended to it, and the memory that the matrix takes meanwhile.
//
//	append [-device cuda] [-rows 1000000] [-seconds 10]
//
// Each append is a run that stores a concat of 100 rows, once a second. Every
// search looks for the row that was acknowledged last, and must find it.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/bench/rig"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

const width, rowsPerAppend = 384, 100

var (
	rows     = flag.Int("rows", 1_000_000, "rows to start with")
	seconds  = flag.Float64("seconds", 10, "length of each of the two phases")
	interval = flag.Duration("interval", time.Second, "time between appends")
)

type phase struct {
	Searches int     `json:"searches"`
	Median   float64 `json:"median_ms"`
	P99      float64 `json:"p99_ms"`
	Slowest  float64 `json:"slowest_ms"`
	// Memory and PeakMemory are the device's bytes in use, over the matrix's: at the end, and at their most.
	Memory     float64 `json:"memory_ratio"`
	PeakMemory float64 `json:"peak_memory_ratio"`
}

type figures struct {
	Idle         phase   `json:"idle"`
	Appending    phase   `json:"appending"`
	P99Ratio     float64 `json:"p99_ratio"`
	Appends      int     `json:"appends"`
	AppendMedian float64 `json:"append_median_ms"`
}

// target is a row of the matrix, and its number.
type target struct {
	row   *tensor.Tensor
	index int
}

type bench struct {
	*engine.Engine
	memory *backend.Account
	newest atomic.Pointer[target]
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	folder, err := os.MkdirTemp("", "tensord-append")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	e, err := rig.Open(ctx, folder)
	if err != nil {
		return err
	}
	defer e.Close()
	made, err := e.Run(ctx, &engine.Request{
		Options: engine.Options{Keep: store.Keep{Persist: new(true)}}, Steps: rig.UnitRows("rows", 0, *rows, width), Store: []string{"rows"},
	})
	if err != nil {
		return err
	}
	b := &bench{Engine: e, memory: e.CPU().Memory()}
	for _, gpu := range e.GPUs() {
		if gpu.Device().ID == made.Executed {
			b.memory = gpu.Memory()
		}
	}
	if err := b.aimAtLastRow(ctx); err != nil {
		return err
	}

	var f figures
	f.Idle, err = b.search(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	searched := make(chan struct{})
	group.Go(func() (err error) {
		defer close(searched)
		f.Appending, err = b.search(ctx)
		return err
	})
	group.Go(func() error { return b.appendUntil(ctx, searched, &f) })
	if err := group.Wait(); err != nil {
		return err
	}
	f.P99Ratio = f.Appending.P99 / f.Idle.P99
	return json.NewEncoder(os.Stdout).Encode(f)
}

func (b *bench) aimAtLastRow(ctx context.Context) error {
	d, err := b.Open(ctx, "", "rows", &engine.Rows{Start: new(-1)})
	if err != nil {
		return err
	}
	defer d.Close()
	row, err := d.ReadAll()
	if err == nil {
		b.newest.Store(&target{row, d.Info.Shape[0] - 1})
	}
	return err
}

func (b *bench) appendUntil(ctx context.Context, end <-chan struct{}, f *figures) error {
	var times []time.Duration
	ticker := time.NewTicker(*interval)
	defer ticker.Stop()
	for {
		f.Appends++
		drawn, err := b.Run(ctx, &engine.Request{Options: engine.Options{Placement: engine.Placement{Device: "cpu"}}, Steps: rig.UnitRows("new", f.Appends, rowsPerAppend, width)})
		if err != nil {
			return err
		}
		start := time.Now()
		_, err = b.Run(ctx, &engine.Request{
			Inputs: []engine.Input{{Name: "new", Operand: engine.Operand{Tensor: drawn.Outputs[0].Tensor}}},
			Steps:  []engine.Step{rig.Step("rows", "concat", nil, "rows", "new")}, Store: []string{"rows"},
		})
		times = append(times, time.Since(start))
		if err != nil {
			return err
		}
		if err := b.aimAtLastRow(ctx); err != nil {
			return err
		}
		select {
		case <-end:
			f.AppendMedian = rig.Percentile(times, 0.5)
			return nil
		case <-ticker.C:
		}
	}
}

// search runs one search after another for a phase.
func (b *bench) search(ctx context.Context) (p phase, err error) {
	var times []time.Duration
	steps := rig.Search()
	var end time.Time
	for end.IsZero() || time.Now().Before(end) {
		want := b.newest.Load()
		start := time.Now()
		result, err := b.Run(ctx, &engine.Request{Inputs: []engine.Input{{Name: "x", Operand: engine.Operand{Tensor: want.row}}}, Steps: steps})
		times = append(times, time.Since(start))
		if err != nil {
			return p, err
		}
		if end.IsZero() { // the first search may compile
			end = time.Now().Add(time.Duration(*seconds * float64(time.Second)))
		}
		if found := int(result.Outputs[1].Int(0)); found != want.index {
			return p, fmt.Errorf("a search for row %d found row %d", want.index, found)
		}
		used, _, _ := b.memory.Usage()
		p.Memory = float64(used) / float64((b.newest.Load().index+1)*len(want.row.Data))
		p.PeakMemory = max(p.PeakMemory, p.Memory)
	}
	p.Searches, p.Median, p.P99, p.Slowest = len(times), rig.Percentile(times, 0.5), rig.Percentile(times, 0.99), rig.Percentile(times, 1)
	return p, nil
}
