package sched

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// streamRig schedules a recurrent model, whose state [2, rows, 1] holds the sum of all x and that of all sums.
// It answers the second, times an int64 scalar that tracing needs.
type streamRig struct {
	rig
	engine *engine.Engine
}

func startStreams(t *testing.T, state *State, mixesRows bool) *streamRig {
	t.Helper()
	r, log := &streamRig{rig: rig{t: t}}, slog.New(slog.DiscardHandler)
	host, err := cpu.New(cpu.Options{})
	if err == nil {
		r.engine, err = engine.New(engine.Config{CPU: host, Log: log})
	}
	if err != nil {
		t.Fatal(err)
	}
	m := &engine.Model{
		Name: "m", Outputs: []ir.Port{{Name: "y"}, {Name: "next"}},
		Inputs: []ir.Port{
			{Name: "gain", DType: tensor.Int64, Shape: tensor.Shape{}},
			{Name: "state", DType: tensor.Float32, Shape: tensor.Shape{2, -1, 1}},
			{Name: "x", DType: tensor.Float32, Shape: tensor.Shape{-1, 1}},
		},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			gain, x := float64(b.NeedInts(in[0])[0]), in[2]
			if mixesRows {
				x = b.Add(b.Sub(x, x), b.Reduce(ir.Sum, x, []int{0}, true))
			}
			shape := tensor.Shape{1, x.Shape[0], 1}
			part := func(i int) *ir.Value {
				return b.View(in[1], shape, ir.Layout{Offset: i * shape[1], Strides: []int{0, 1, 1}})
			}
			sum := b.Add(part(0), b.Reshape(x, shape))
			sums := b.Add(part(1), sum)
			return []*ir.Value{b.Reshape(b.Mul(sums, b.Scalar(x.DType, gain)), x.Shape), b.Concat(0, sum, sums)}
		},
	}
	if state != nil {
		state.Inputs, state.Outputs = []string{"state"}, []string{"next"}
		state.Initial = func([]engine.Input, func(int) error) ([]engine.Input, error) { return []engine.Input{zeroState()}, nil }
	}
	r.Scheduler = New(Config{
		Engine: r.engine, Model: m, Settings: &config.Model{}, Devices: 1, Log: log, State: state,
		Generation: func() uint64 { return 0 },
		Ran: func(rows int, _ Phases) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.runs = append(r.runs, rows)
		},
	})
	t.Cleanup(func() {
		r.Close()
		_ = r.engine.Close()
		if used, _, _ := host.Memory().Usage(); used != 0 {
			t.Errorf("%d bytes were never released", used)
		}
	})
	return r
}

func inline(name string, t *tensor.Tensor) engine.Input {
	return engine.Input{Name: name, Operand: engine.Operand{Tensor: t}}
}

func zeroState() engine.Input {
	return inline("state", tensor.New(tensor.Float32, tensor.Shape{2, 1, 1}))
}

func chunk(gain int64, x float32, state ...engine.Input) *Request {
	inputs := slices.Concat([]engine.Input{inline("gain", tensor.Of(tensor.Shape{}, gain))}, state, []engine.Input{inline("x", tensor.Of(tensor.Shape{1, 1}, x))})
	return &Request{Inference: engine.Inference{Inputs: inputs, Fetch: []string{"y"}}}
}

func stepOf(id int, start bool, gain int64, x float32) *Request {
	request := chunk(gain, x)
	request.Sequence = Sequence{ID: fmt.Sprint(id), Start: start}
	return request
}

// together has requests wait in their order, then lets them run, and returns each one's y, or -1.
func (r *streamRig) together(requests ...*Request) []float64 {
	r.queue.mu.Lock()
	r.queue.running, r.runs = slices.Repeat([]string{"other"}, r.queue.parallel), nil
	r.queue.mu.Unlock()
	var clients sync.WaitGroup
	answers := slices.Repeat([]float64{-1}, len(requests))
	for i, request := range requests {
		clients.Go(func() {
			if outcome, err := r.Infer(r.t.Context(), request); err == nil {
				answers[i] = outcome.Result.Outputs[0].Float(0)
			}
		})
		r.await("it waits", func() bool { return r.Pending() > i })
	}
	r.queue.mu.Lock()
	r.queue.running = nil
	r.queue.dispatch()
	r.queue.mu.Unlock()
	clients.Wait()
	return answers
}

func (r *streamRig) expect(got []float64, want ...float64) {
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Errorf("the answers are %v, want %v", got, want)
	}
}

func TestStepsShareRunsWhereTheirScalarsAgree(t *testing.T) {
	for _, mixesRows := range []bool{false, true} {
		r := startStreams(t, &State{Idle: time.Hour, Limit: 10}, mixesRows)
		r.together(stepOf(99, true, 1, 1))
		for gain := range int64(2 * maxScalarVariants) { // bad requests take no room from good ones
			bad := stepOf(99, true, 100+gain, 1)
			bad.Fetch = []string{"none"}
			if _, err := r.Infer(t.Context(), bad); err == nil {
				t.Error("an unknown output was answered")
			}
		}
		for step, total := range []float64{1, 3, 6, 10} {
			var requests []*Request
			for id, gain := range []int64{1, 1, 10, 1, 1, 1, 10} {
				requests = append(requests, stepOf(id, step == 0, gain, float32(id+1)))
			}
			r.expect(r.together(requests...), total, 2*total, 30*total, 4*total, 5*total, 6*total, 70*total)
			if mixesRows {
				r.expectRuns(1, 1, 1, 1, 1, 1, 1)
			} else {
				r.expectRuns(2, 5)
			}
		}
	}
}

func TestAStepThatFailsLeavesTheState(t *testing.T) {
	r := startStreams(t, &State{Idle: time.Hour, Limit: 10}, false)
	r.together(stepOf(1, true, 1, 1), stepOf(2, true, 1, 1))
	for _, start := range []bool{false, false, true} {
		refused := stepOf(1, start, 1, 100)
		refused.Sequence.End, refused.Check = true, func([]engine.Output) error { return errors.New("refused after the run") }
		r.together(refused, stepOf(2, false, 1, 0))
	}
	r.expect(r.together(stepOf(1, false, 1, 1), stepOf(2, false, 1, 1)), 3, 6)
	r.expect(r.together(stepOf(1, true, 1, 5)), 5)
}

func TestSequencesEnd(t *testing.T) {
	r := startStreams(t, &State{Idle: 500 * time.Millisecond, Limit: 2}, false)
	code := func(request *Request) fault.Code {
		_, err := r.Infer(t.Context(), request)
		return fault.CodeOf(err)
	}
	owner, leave := context.WithCancel(t.Context())
	owned, last := stepOf(1, true, 1, 1), stepOf(2, false, 1, 1)
	owned.Sequence.Owner, last.Sequence.End = owner, true
	got := []fault.Code{
		code(stepOf(2, false, 1, 1)), code(owned), code(stepOf(2, true, 1, 1)), code(stepOf(3, true, 1, 1)),
		code(last), code(stepOf(2, false, 1, 1)), code(stepOf(3, true, 1, 1)),
	}
	if want := []fault.Code{fault.Invalid, "", "", fault.Busy, "", fault.Invalid, ""}; !slices.Equal(got, want) {
		t.Errorf("the codes are %q, want %q", got, want)
	}
	r.await("the idle one ends", func() bool { return r.Sequences() == 1 })
	r.expect(r.together(stepOf(1, false, 1, 1)), 3)
	leave()
	r.await("the owned one ends", func() bool { return r.Sequences() == 0 })
}

func TestRequestsThatStoreShareRuns(t *testing.T) {
	r := startStreams(t, nil, false)
	storing := func(name string, x float32, state engine.Input) *Request {
		request := chunk(1, x, state)
		request.Store = map[string]string{"next": name}
		return request
	}
	next := func(name string, x float32) *Request {
		return storing(name, x, engine.Input{Name: "state", Operand: engine.Operand{Name: name}})
	}
	r.expect(r.together(storing("a", 1, zeroState()), storing("b", 2, zeroState()), storing("c", 3, zeroState())), 1, 2, 3)
	r.expectRuns(3)
	r.expect(r.together(next("a", 1), next("b", 2), next("c", 3)), 3, 6, 9)
	r.expectRuns(3)

	// Of two that replace what they read, the second runs again on what the first has stored.
	r.expect(slices.Sorted(slices.Values(r.together(next("a", 1), next("a", 1), next("b", 2)))), 6, 10, 12)
	refused := next("c", 3)
	refused.Keep = store.Keep{Persist: new(true)}
	r.expect(r.together(next("a", 1), refused), 15, -1)
	r.expect(r.together(next("c", 3), chunk(1, 7, zeroState()), chunk(1, 8, zeroState())), 18, 7, 8)
	r.expectRuns(1, 2)
}
