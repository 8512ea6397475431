package sched

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/tensor"
)

// rig schedules a model of one input, x [rows, length].
type rig struct {
	*Scheduler
	t      *testing.T
	traces atomic.Int64
	mu     sync.Mutex
	runs   []int // the rows of each
}

func start(t *testing.T, model func(b *ir.Builder, x *ir.Value) *ir.Value) *rig {
	t.Helper()
	r, log := &rig{t: t}, slog.New(slog.DiscardHandler)
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	e, err := engine.New(engine.Config{CPU: host, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	m := &engine.Model{
		Name: "m", Inputs: []ir.Port{{Name: "x", DType: tensor.Float32, Shape: tensor.Shape{-1, -1}}}, Outputs: []ir.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, inputs []*ir.Value) []*ir.Value {
			r.traces.Add(1)
			return []*ir.Value{model(b, inputs[0])}
		},
	}
	r.Scheduler = New(Config{
		Engine: e, Model: m, Settings: &config.Model{}, HasRows: true, Devices: 1, MaxTokens: 1024, Log: log,
		Generation: func() uint64 { return 0 },
		Ran: func(rows int, _ Phases) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.runs = append(r.runs, rows)
		},
	})
	t.Cleanup(func() {
		r.Close()
		_ = e.Close()
	})
	return r
}

func ones(length int) []engine.Input {
	return []engine.Input{{Name: "x", Operand: engine.Operand{Tensor: tensor.Of(tensor.Shape{1, length}, slices.Repeat([]float32{1}, length)...)}}}
}

// answer returns the first number that a row of ones gets.
func (r *rig) answer(length int) float64 {
	outcome, err := r.Infer(r.t.Context(), &Request{Inference: engine.Inference{Inputs: ones(length)}})
	if err != nil {
		r.t.Error(err)
		return 0
	}
	return outcome.Result.Outputs[0].Float(0)
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for end := time.Now().Add(30 * time.Second); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(end) {
			r.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// crowd has rows of these lengths wait in their order, then lets them run, and checks each answer.
func (r *rig) crowd(want func(length int) float64, lengths ...int) {
	r.t.Helper()
	r.queue.mu.Lock()
	r.queue.running = slices.Repeat([]string{"other"}, r.queue.parallel)
	r.queue.mu.Unlock()
	var clients sync.WaitGroup
	for i, length := range lengths {
		clients.Go(func() {
			if got := r.answer(length); got != want(length) {
				r.t.Errorf("a row of %d got %v, want %v", length, got, want(length))
			}
		})
		r.await("it waits", func() bool { return r.Pending() > i })
	}
	r.queue.mu.Lock()
	r.queue.running = nil
	r.queue.dispatch()
	r.queue.mu.Unlock()
	clients.Wait()
}

func (r *rig) expectRuns(want ...int) {
	r.t.Helper()
	if got := slices.Sorted(slices.Values(r.runs)); !slices.Equal(got, want) {
		r.t.Errorf("the runs had %v rows, want %v", got, want)
	}
}

func (r *rig) expectMode(mode Mode, reason string) {
	r.t.Helper()
	if b := r.Batching(r.t.Context(), [][]engine.Input{ones(8)}); b.Mode != mode || !strings.Contains(b.Reason, reason) || reason == "" && b.Reason != "" {
		r.t.Errorf("it is batched as %+v, want %s with %q", b, mode, reason)
	}
}

func total(b *ir.Builder, x *ir.Value) *ir.Value { return b.Reduce(ir.Sum, x, []int{1}, true) }
func itself(length int) float64                  { return float64(length) }

func TestModes(t *testing.T) {
	start(t, total).expectMode(Packed, "")
	start(t, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Softmax(x, 1) }).expectMode(Padded, "softmax mixes the tokens")
	start(t, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mean(x, []int{1}, true) }).expectMode(Rows, "depends on the length")
	start(t, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Softmax(x, 0) }).expectMode(None, "may mix rows")
}

func TestBatchesAreFilledByTokensAndTheLongestIsNotStarved(t *testing.T) {
	r := start(t, total)
	r.crowd(itself, 600, 500, 2000, 400, 24, 3)
	r.expectRuns(1, 2, 3)
}

func TestPaddedTextsShareARunWithThoseOfAboutTheirLength(t *testing.T) {
	r := start(t, func(b *ir.Builder, x *ir.Value) *ir.Value {
		return b.Reduce(ir.Largest, b.Scan(ir.Sum, x, 1), []int{1}, true)
	})
	r.crowd(itself, 50, 5, 64, 16, 49)
	r.expectRuns(2, 3)
}

func TestALengthThatTheModelTreatsApartIsNotJoined(t *testing.T) {
	for name, c := range map[string]struct {
		holds func(b *ir.Builder, length *ir.Value) *ir.Value
		at    []int
	}{
		"equal":     {func(b *ir.Builder, n *ir.Value) *ir.Value { return b.Equal(b.Add(n, n), b.Ints(74)) }, []int{37}},
		"between":   {func(b *ir.Builder, n *ir.Value) *ir.Value { return b.And(b.Less(b.Ints(30), n), b.Less(n, b.Ints(50))) }, []int{37, 38}},
		"remainder": {func(b *ir.Builder, n *ir.Value) *ir.Value { return b.Equal(b.Apply(ir.Rem, n, b.Ints(19)), b.Ints(0)) }, []int{38}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, func(b *ir.Builder, x *ir.Value) *ir.Value {
				if b.Need(c.holds(b, b.Ints(x.Shape[1]))).Int(0) != 0 {
					return b.Apply(ir.Neg, total(b, x))
				}
				return total(b, x)
			})
			r.crowd(func(length int) float64 {
				if slices.Contains(c.at, length) {
					return -itself(length)
				}
				return itself(length)
			}, 20, 37, 38, 60, 9)
			r.expectRuns(append(slices.Repeat([]int{1}, len(c.at)), 5-len(c.at))...)
		})
	}
}

func TestANewLengthNeedsNoProof(t *testing.T) {
	r := start(t, total)
	r.crowd(itself, 20, 30)
	before := r.traces.Load()
	r.crowd(itself, 7, 333, 100)
	if traces := r.traces.Load() - before; traces > 0 {
		t.Errorf("the model was traced %d times more", traces)
	}
}

func TestABatchThatDiffersFromALoneRunEndsThatWayOfJoining(t *testing.T) {
	r := start(t, func(b *ir.Builder, x *ir.Value) *ir.Value {
		if x.Shape[1] == 37 { // no proof sees a decision that the builder does not make
			return b.Apply(ir.Neg, total(b, x))
		}
		return total(b, x)
	})
	want := func(length int) float64 { return map[int]float64{20: 20, 37: -37}[length] }
	r.crowd(want, 20, 37)
	r.expectRuns(1, 1)
	r.expectMode(Rows, "differed from its lone answer")
	r.crowd(want, 37, 20, 37)
	r.expectRuns(1, 1, 1, 2)
}

func TestBatchesThatHaveAPlanGoOnWhileOthersArePlanned(t *testing.T) {
	var planning atomic.Int64
	release := make(chan struct{})
	r := start(t, func(b *ir.Builder, x *ir.Value) *ir.Value {
		if x.Shape[1] > 1000 {
			planning.Add(1)
			<-release
		}
		return b.Mean(x, []int{1}, true)
	})
	r.answer(5)
	var slow sync.WaitGroup
	for i := range 12 {
		slow.Go(func() { r.answer(1001 + i) })
	}
	r.await("more are planned than may run", func() bool { return planning.Load() > int64(r.queue.overlap) })
	if got := r.answer(5); got != 1 {
		t.Errorf("got %v", got)
	}
	close(release)
	slow.Wait()
}

func TestSizes(t *testing.T) {
	for size, want := range map[int][3]int{1: {1, 16, 16}, 5: {6, 16, 16}, 17: {24, 32, 16}, 129: {192, 160, 128}, 5000: {6144, 5120, 4096}} {
		if got := [3]int{roundUp(size, 2), packedTokens(size), fitTokens(size)}; got != want {
			t.Errorf("%d gives %v, want %v", size, got, want)
		}
	}
}
