package generate_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/testing/tinymodels"
)

// posingGPU is a CPU that says that it is a GPU, and asks before each run.
type posingGPU struct {
	backend.Backend
	before func() error
}

func (posingGPU) Device() backend.Device { return backend.Device{ID: "cuda:0", GPU: true} }

func (g posingGPU) Load(ctx context.Context, p *backend.Program) (backend.Executable, error) {
	e, err := g.Backend.Load(ctx, p)
	if len(p.Plan.InPlace) == 0 { // it computes a weight
		return e, err
	}
	return askingStep{e, g.before}, err
}

type askingStep struct {
	backend.Executable
	before func() error
}

func (e askingStep) Run(ctx context.Context, run *backend.Run) error {
	if err := e.before(); err != nil {
		return err
	}
	return e.Executable.Run(ctx, run)
}

func withGPU(t *testing.T, memoryLimit int, before func() error) *engine.Engine {
	return newEngine(t, 0, engine.Config{OpenGPUs: posing(memoryLimit, before)})
}

func posing(memoryLimit int, before func() error) func() ([]backend.Backend, error) {
	return func() ([]backend.Backend, error) {
		return []backend.Backend{&posingGPU{must(cpu.New(cpu.Options{MemoryLimit: memoryLimit})), before}}, nil
	}
}

func TestAServerPlansAGPUsShapesAhead(t *testing.T) {
	e := newEngine(t, 0, engine.Config{Precompile: true, OpenGPUs: posing(0, func() error { return nil })})
	r := rigOn(t, e, tiny(t, "llama"), generate.Config{})
	r.run(generate.Request{Prompt: []int32{1}, MaxTokens: 1})
	const shapes = 1 + 2*5 + 3*12
	for deadline := time.Now().Add(time.Minute); e.Stats().Plans <= shapes && time.Now().Before(deadline); { // the first knew no size of the cache
		time.Sleep(time.Millisecond)
	}
	before := e.Stats().PlanMisses
	r.together(slices.DeleteFunc(crowd(24), func(r generate.Request) bool { return r.FrequencyPenalty != 0 }))
	if misses := e.Stats().PlanMisses - before; misses > 1 { // the last may not have been compiled yet
		t.Errorf("%d steps had to plan", misses)
	}
}

func TestACacheThatDoesNotFitTheGPUFallsBack(t *testing.T) {
	e, model := withGPU(t, 1<<20, func() error { return nil }), tiny(t, "llama")
	fitting, large := rigOn(t, e, model, generate.Config{}), rigOn(t, e, model, generate.Config{CacheTokens: 1 << 14})
	for _, c := range []struct {
		rig      rig
		asked    engine.Placement
		executed string
		reason   fault.Code
	}{
		{fitting, engine.Placement{}, "cuda:0", ""},
		{fitting, engine.Placement{Device: "cpu"}, "cpu", ""},
		{large, engine.Placement{}, "cpu", fault.OutOfMemory},
		{large, engine.Placement{Strict: true}, engine.None, fault.OutOfMemory},
	} {
		s, err := c.rig.Start(t.Context(), generate.Request{Placement: c.asked, Prompt: []int32{1}, MaxTokens: 2})
		if s.Report.Executed != c.executed || s.Report.ReasonCode != c.reason || (fault.CodeOf(err) == fault.StrictFallback) != c.asked.Strict {
			t.Fatalf("%+v: got %+v and %v", c.asked, s.Report.Decision, err)
		}
		if err == nil {
			c.rig.read(s)
		}
	}
}

func TestAFailedStepEndsItsStreamsAndSpoilsNoPrefix(t *testing.T) {
	var broken atomic.Bool
	known := tinymodels.Decoders()["llama"]
	r := rigOn(t, withGPU(t, 0, func() error {
		if broken.Load() {
			return fault.Errorf(fault.DeviceFailed, "the launch failed")
		}
		return nil
	}), tiny(t, "llama"), generate.Config{})
	request := generate.Request{Prompt: known.Prompt, MaxTokens: len(known.Tokens)}
	broken.Store(true)
	if tokens, err := readAll(r.start(request)); len(tokens) > 0 || fault.CodeOf(err) != fault.DeviceFailed {
		t.Errorf("got %v and %v, where the CPU must not stand in", tokens, err)
	}
	broken.Store(false)
	if got := ids(r.run(request)); !slices.Equal(got, known.Tokens) {
		t.Errorf("afterwards: got %v, want %v", got, known.Tokens)
	}
}

// stepping returns a rig whose steps each wait for a value.
func stepping(t *testing.T, config generate.Config) (rig, chan<- struct{}) {
	steps := make(chan struct{})
	r := rigOn(t, withGPU(t, 0, func() error {
		<-steps
		return nil
	}), tiny(t, "llama"), config)
	t.Cleanup(func() { close(steps) })
	return r, steps
}

func TestARunningStreamGetsATokenAtEachStepOfALongPrompt(t *testing.T) {
	r, steps := stepping(t, generate.Config{})
	running := r.start(generate.Request{Prompt: []int32{1}})
	defer running.Close()
	steps <- struct{}{}
	must(running.Next())
	joining := r.start(generate.Request{Prompt: make([]int32, 1020), MaxTokens: 1})
	for range 5 { // up to two are prepared already, and the prompt takes two or three
		steps <- struct{}{}
		must(running.Next())
	}
	if token := must(joining.Next()); token.Finish != generate.Length {
		t.Errorf("got %+v", token)
	}
}

func TestAHangUpFreesItsPagesWhileAStepRuns(t *testing.T) {
	r, steps := stepping(t, generate.Config{CacheTokens: 320})
	first := r.start(generate.Request{Prompt: make([]int32, 100)})
	second := r.start(generate.Request{Prompt: slices.Repeat([]int32{1}, 100), MaxTokens: 1})
	steps <- struct{}{}
	must(first.Next())
	if s := r.Stats(); s.Running != 1 || s.Waiting != 1 || s.UsedPages != 7 {
		t.Errorf("with a cache that has room for one: %+v", s)
	}
	second.Close()
	first.Close()
	if s := r.Stats(); s.Running+s.Waiting+s.UsedPages != 0 {
		t.Errorf("after the hang-ups: %+v", s)
	}
}
