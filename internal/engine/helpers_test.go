package engine_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

const plenty = 1 << 30

// rig is an engine under test. When the test ends, all its memory must be free.
type rig struct {
	*engine.Engine
	t   testing.TB
	hub *events.Hub
	mon *events.Monitor
}

func start(t testing.TB, config engine.Config, gpus ...backend.Backend) *rig {
	t.Helper()
	r := &rig{t: t, hub: events.NewHub(events.HubConfig{})}
	var watched []events.Device
	for _, gpu := range gpus {
		watched = append(watched, events.Device{ID: gpu.Device().ID})
	}
	r.mon = events.NewMonitor(r.hub, events.MonitorConfig{Devices: watched})
	config.Hub, config.Monitor, config.Log = r.hub, r.mon, slog.New(slog.DiscardHandler)
	if config.CPU == nil {
		config.CPU = newCPU(t, plenty)
	}
	if config.OpenGPUs == nil {
		config.OpenGPUs = func() ([]backend.Backend, error) {
			if len(gpus) == 0 {
				return nil, fault.Errorf(fault.NoDriver, "libcuda.so.1 was not found")
			}
			return gpus, nil
		}
	}
	var err error
	r.Engine, err = engine.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
		for _, b := range append(gpus, config.CPU) {
			if !eventually(func() bool { used, kept, _ := b.Memory().Usage(); return used == 0 && kept == 0 }) {
				used, kept, _ := b.Memory().Usage()
				t.Errorf("%s still has %d bytes in use, %d of them kept", b.Device().ID, used, kept)
			}
		}
	})
	return r
}

func eventually(holds func() bool) bool {
	for end := time.Now().Add(10 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func on(device string) engine.Options {
	return engine.Options{Placement: engine.Placement{Device: device}}
}

func strictly(device string) engine.Options {
	return engine.Options{Placement: engine.Placement{Device: device, Strict: true}}
}

// operand reads JSON as a literal, and anything else as a name.
func operand(text string) engine.Operand {
	if l, err := tensor.ParseLiteral([]byte(text)); err == nil {
		return engine.Operand{Literal: l}
	}
	return engine.Operand{Name: text}
}

// steps reads lines such as `v,i = topk scores @{"k":2}`. Words hold no spaces.
func steps(lines ...string) (list []engine.Step) {
	for _, line := range lines {
		words := strings.Fields(line)
		var step engine.Step
		if words[1] == "=" {
			step.Outputs, words = strings.Split(words[0], ","), words[2:]
		}
		step.Op = words[0]
		for _, word := range words[1:] {
			text, isAttrs := strings.CutPrefix(word, "@")
			if !isAttrs {
				step.Inputs = append(step.Inputs, operand(word))
				continue
			}
			var attrs map[string]json.RawMessage
			if err := json.Unmarshal([]byte(text), &attrs); err != nil {
				panic(err)
			}
			step.Attrs = ops.Attrs{}
			for name, value := range attrs {
				step.Attrs[name] = value
			}
		}
		list = append(list, step)
	}
	return list
}

// request fetches the last step's outputs.
func request(options engine.Options, lines ...string) *engine.Request {
	return &engine.Request{Options: options, Steps: steps(lines...)}
}

// storing stores the last step's outputs.
func storing(options engine.Options, lines ...string) *engine.Request {
	r := request(options, lines...)
	r.Store = r.Steps[len(r.Steps)-1].Outputs
	return r
}

func (r *rig) must(request *engine.Request) *engine.Result {
	r.t.Helper()
	result, err := r.Run(r.t.Context(), request)
	if err != nil {
		r.t.Fatal(err)
	}
	return result
}

// refuses checks a run's code, and that its message has some words.
func (r *rig) refuses(request *engine.Request, code fault.Code, words ...string) *engine.Result {
	r.t.Helper()
	result, err := r.Run(r.t.Context(), request)
	wantError(r.t, err, code, words...)
	return result
}

func wantError(t testing.TB, err error, code fault.Code, words ...string) {
	t.Helper()
	if err == nil || fault.CodeOf(err) != code {
		t.Fatalf("got %v (code %q), want the code %q", err, fault.CodeOf(err), code)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error %q does not say %q", err, word)
		}
	}
}

func vector(values ...float32) *tensor.Tensor { return tensor.Of(tensor.Shape{len(values)}, values...) }

func filled(value float32, shape ...int) *tensor.Tensor {
	return tensor.Of(shape, slices.Repeat([]float32{value}, tensor.Shape(shape).Elements())...)
}

func upload(device, name string, t *tensor.Tensor) engine.Upload {
	return engine.Upload{Placement: engine.Placement{Device: device}, Name: name, Stream: t.Stream()}
}

func (r *rig) put(device, name string, t *tensor.Tensor) store.Info {
	r.t.Helper()
	result, err := r.Put(r.t.Context(), upload(device, name, t))
	if err != nil {
		r.t.Fatal(err)
	}
	return result.Info
}

func (r *rig) read(ctx context.Context, name string) (*tensor.Tensor, error) {
	d, err := r.Open(ctx, "", name, nil)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.ReadAll()
}

func (r *rig) holds(name string, want ...float64) {
	r.t.Helper()
	got, err := r.read(r.t.Context(), name)
	if err != nil {
		r.t.Fatal(err)
	}
	wantValues(r.t, got, want...)
}

func valuesOf(t *tensor.Tensor) []float64 {
	values := make([]float64, t.Len())
	for i := range values {
		values[i] = t.Float(i)
	}
	return values
}

func wantValues(t testing.TB, got *tensor.Tensor, want ...float64) {
	t.Helper()
	if values := valuesOf(got); !slices.Equal(values, want) {
		t.Errorf("got the values %v, want %v", values, want)
	}
}

func wantDecision(t testing.TB, got engine.Decision, executed string, code fault.Code) {
	t.Helper()
	if got.Executed != executed || got.ReasonCode != code || (got.Reason == "") != (code == "") {
		t.Errorf("got the decision %+v, want %s with the reason %q", got, executed, code)
	}
}

func (r *rig) published(kind events.Type) []*events.Event {
	found, _ := r.hub.History(events.Filter{Types: []events.Type{kind}})
	return found
}

// eachBackend runs a test on the CPU, and on a fake GPU.
func eachBackend(t *testing.T, config engine.Config, test func(*testing.T, *rig)) {
	t.Run("cpu", func(t *testing.T) {
		config.Device = "cpu"
		test(t, start(t, config))
	})
	t.Run("gpu", func(t *testing.T) {
		config.Device, config.Strict = "cuda", true
		test(t, start(t, config, newFakeGPU(t, 0, plenty)))
	})
}
