package pastkv_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/testing/toydecoder"
	"github.com/tensord/tensord/tensor"
)

func newEngine(t *testing.T, config engine.Config) *engine.Engine {
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	config.CPU = host
	e, err := engine.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		err := e.Close()
		if used, _, _ := host.Memory().Usage(); err != nil || used != 0 {
			t.Errorf("%d bytes are still counted: %v", used, err)
		}
	})
	return e
}

func newClient(t *testing.T, rows int) (*toydecoder.Client, *engine.Engine) {
	e := newEngine(t, engine.Config{})
	return toydecoder.NewClient(t, e, toydecoder.New(toydecoder.Quirks{}), rows), e
}

func firstBuffer(t *testing.T, e *engine.Engine) *backend.Buffer {
	stored, err := e.Store().Get("", "cache.0")
	if err != nil {
		t.Fatal(err)
	}
	defer stored.Release()
	return stored.Buffer
}

func TestANewLengthNeedsNoPlanAndNoCopy(t *testing.T) {
	for _, rows := range []int{1, 3} {
		c, e := newClient(t, rows)
		c.Step(221)
		c.Step(1)
		for length := 223; length <= 270; length++ {
			before := firstBuffer(t, e)
			result, outgrown := c.Step(1), length == 257
			if result.CacheHit == outgrown || (firstBuffer(t, e) == before) == outgrown {
				t.Fatalf("%d rows of %d tokens: %+v", rows, length, result.Report)
			}
		}
		c.CheckCaches()
		c.Step(9)
		if !c.Step(9).CacheHit || rows == 1 && !c.Step(10).CacheHit {
			t.Error("prompts of like lengths do not share a plan")
		}
	}
}

func TestTheNextSizeOfCacheIsPlannedAhead(t *testing.T) {
	e := newEngine(t, engine.Config{Precompile: true})
	c := toydecoder.NewClient(t, e, toydecoder.New(toydecoder.Quirks{}), 1)
	c.Step(256)
	for start := time.Now(); e.Stats().Plans < 2; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("nothing was planned")
		}
	}
	c.Step(1)
	if plans := e.Stats().Plans; plans != 2 {
		t.Errorf("the step needed a plan of its own, and there are %d", plans)
	}
}

func TestAReaderKeepsItsVersion(t *testing.T) {
	c, e := newClient(t, 2)
	c.Step(20)
	var open [2]*engine.Download
	for i := range open {
		var err error
		open[i], err = e.Open(t.Context(), "", "cache.1", &engine.Rows{Start: new(1)})
		if err != nil {
			t.Fatal(err)
		}
		defer open[i].Close()
	}
	before, _ := open[0].ReadAll()
	c.Step(3)
	after, err := open[1].ReadAll()
	if err != nil || !after.Shape.Equal(tensor.Shape{1, 2, 20, 16}) || !bytes.Equal(before.Data, after.Data) {
		t.Errorf("got %v, %v; want %v", after, err, before)
	}
}

func TestAForkLeavesItsSourceAlone(t *testing.T) {
	c, _ := newClient(t, 1)
	c.Step(20)
	fork := *c
	fork.Send(c.Request(2, "fork."))
	fork.Prefix = "fork."
	for range 3 {
		c.Step(1)
		fork.Step(1)
	}
	c.CheckCaches()
	fork.CheckCaches()
}

func TestStepsMixWithOtherUsesOfTheCaches(t *testing.T) {
	c, _ := newClient(t, 2)
	c.Step(19)
	for range 3 { // padding is no plain step, so these read the pages as any graph does, and then append in their own way
		padded := c.Request(1, c.Prefix)
		padded.Inputs[1].Tensor.SetInt(0, 0)
		c.Send(padded)
		c.CheckCaches()
	}
	c.Step(2)
	c.Caches[0].SetFloat(5, 9)
	c.Upload(0) // its values stay in their pages
	c.Step(1)
	silent := c.Request(4, c.Prefix)
	silent.Fetch, silent.Instead = []string{}, nil
	c.Offer(silent)
	if outputs := c.Send(silent).Outputs; len(outputs) > 0 {
		t.Errorf("got %v", outputs)
	}
	c.CheckCaches()
}

func TestAFailedStepStoresNothing(t *testing.T) {
	c, e := newClient(t, 1)
	c.Step(5)
	before, unknown := firstBuffer(t, e), c.Request(1, c.Prefix)
	unknown.Inputs[0].Tensor.SetInt(0, 1<<32)
	if _, err := e.Infer(t.Context(), unknown); fault.CodeOf(err) != fault.IndexOutOfRange {
		t.Errorf("got %v", err)
	}
	if _, err := e.Infer(t.Context(), c.Request(toydecoder.Context, c.Prefix)); err == nil {
		t.Error("a step beyond the table of positions was answered")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := e.Infer(ended, c.Request(1, c.Prefix)); err == nil {
		t.Error("a step without a caller was answered")
	}
	c.CheckCaches()
	c.Step(1)
	if firstBuffer(t, e) == before {
		t.Error("a buffer that a failed run wrote to is written again")
	}
	c.CheckCaches()
}
