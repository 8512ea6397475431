package models_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// files maps paths within a repository to their contents.
type files map[string]string

var scale = onnxtest.Scale

// graph is a saved graph from x, which has rows of two values, to y.
func graph(steps string) string {
	return `{"inputs":{"x":{"dtype":"float32","shape":[-1,2]}},"steps":[` + steps + `],"fetch":["y"]}`
}

// rig is a started repository on the CPU. When it stops, all its memory must be free.
type rig struct {
	*models.Repository
	t      testing.TB
	folder string
	stop   func()

	// gate keeps runs from ending while it is locked.
	gate sync.RWMutex
	mu   sync.Mutex
	log  strings.Builder
	// leaders has the label of each run's first request.
	leaders []string
}

type labelKey struct{}

func start(t testing.TB, content files, adjust ...func(*engine.Config, *models.Config)) *rig {
	t.Helper()
	r := &rig{t: t, folder: t.TempDir()}
	r.write(content)
	host, err := cpu.New(cpu.Options{MemoryLimit: 256 << 20})
	r.must(err)
	log := slog.New(slog.NewTextHandler(r, nil))
	engineConfig, config := engine.Config{CPU: host, Log: log, Observe: r.observe}, models.Config{Folders: []string{r.folder}, Log: log}
	for _, change := range adjust {
		change(&engineConfig, &config)
	}
	config.Engine, err = engine.New(engineConfig)
	r.must(err)
	r.Repository = models.New(config)
	r.stop = sync.OnceFunc(func() {
		r.Close()
		r.must(config.Engine.Close())
		r.await("memory is free", func() bool { used, _, _ := engineConfig.CPU.Memory().Usage(); return used == 0 })
	})
	t.Cleanup(r.stop)
	r.must(r.Start(t.Context()))
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) observe(ctx context.Context, _ *engine.Model, _ *engine.Report, _ error) {
	label, _ := ctx.Value(labelKey{}).(string)
	r.mu.Lock()
	r.leaders = append(r.leaders, label)
	r.mu.Unlock()
	r.gate.RLock()
	defer r.gate.RUnlock()
}

func (r *rig) runs() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.leaders)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for end := time.Now().Add(30 * time.Second); !holds(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(end) {
			r.t.Fatalf("waited in vain until %s", what)
		}
	}
}

func (r *rig) write(content files) {
	r.t.Helper()
	for name, text := range content {
		path := filepath.Join(r.folder, name)
		r.must(os.MkdirAll(filepath.Dir(path), 0o700))
		r.must(os.WriteFile(path, []byte(text), 0o600))
	}
}

func (r *rig) put(session, name string, t *tensor.Tensor) {
	r.t.Helper()
	_, err := r.Engine.Put(r.t.Context(), engine.Upload{Session: session, Name: name, Stream: t.Stream()})
	r.must(err)
}

func pairs(values ...float32) *tensor.Tensor {
	return tensor.Of(tensor.Shape{len(values) / 2, 2}, values...)
}

// request feeds x.
func request(x *tensor.Tensor, adjust ...func(*models.Request)) *models.Request {
	r := &models.Request{Inference: engine.Inference{Inputs: []engine.Input{{Name: "x", Operand: engine.Operand{Tensor: x}}}}}
	for _, change := range adjust {
		change(r)
	}
	return r
}

// infer runs NAME or NAME/VERSION.
func (r *rig) infer(ctx context.Context, model string, request *models.Request) (*engine.Result, error) {
	name, version, _ := strings.Cut(model, "/")
	v, err := r.Open(name, version)
	if err != nil {
		return nil, err
	}
	defer v.Release()
	return v.Infer(ctx, request)
}

// reply is a request's outcome, once done is closed.
type reply struct {
	t      testing.TB
	done   chan struct{}
	hangUp func()
	result *engine.Result
	err    error
}

func (r *rig) send(model, label string, request *models.Request) *reply {
	ctx, hangUp := context.WithCancel(context.WithValue(r.t.Context(), labelKey{}, label))
	p := &reply{t: r.t, done: make(chan struct{}), hangUp: hangUp}
	go func() {
		defer close(p.done)
		p.result, p.err = r.infer(ctx, model, request)
	}()
	return p
}

// ask sends the row 1, 2.
func (r *rig) ask(model string) *reply { return r.send(model, "", request(pairs(1, 2))) }

// enqueue returns once the request waits in the model's queue.
func (r *rig) enqueue(model, label string, request *models.Request) *reply {
	r.t.Helper()
	before := r.totals(model).Pending
	p := r.send(model, label, request)
	r.await("the request waits", func() bool { return r.totals(model).Pending > before })
	return p
}

// occupy starts up to two runs of one row each, which last until release. Two fill a model that has no queue policy.
func (r *rig) occupy(model string, runs int) (release func()) {
	r.t.Helper()
	r.gate.Lock()
	var running []*reply
	release = sync.OnceFunc(func() {
		r.gate.Unlock()
		for _, p := range running {
			<-p.done
		}
	})
	r.t.Cleanup(release)
	for _, precision := range []backend.Precision{"", backend.TF32}[:runs] {
		before := r.runs()
		running = append(running, r.send(model, "first", request(pairs(0, 0), func(r *models.Request) { r.Precision = precision })))
		r.await("the run has begun", func() bool { return r.runs() > before })
	}
	return release
}

func (r *rig) totals(model string) models.Totals {
	r.t.Helper()
	v, err := r.Open(model, "")
	r.must(err)
	defer v.Release()
	return v.Totals()
}

// expectBatches checks the number of successful runs by their rows, such as "map[1:2 4:1]".
func (r *rig) expectBatches(model, want string) {
	r.t.Helper()
	counts := map[int]uint64{}
	for rows, batch := range r.totals(model).Batches {
		counts[rows] = batch.Infer.Count
	}
	if got := fmt.Sprint(counts); got != want {
		r.t.Errorf("the runs by their rows are %s, want %s", got, want)
	}
}

func (p *reply) gives(want ...float32) {
	p.t.Helper()
	<-p.done
	if p.err != nil {
		p.t.Fatal(p.err)
	}
	if got := tensor.As[float32](p.result.Outputs[0].Data); fmt.Sprint(got) != fmt.Sprint(want) {
		p.t.Errorf("got %v, want %v", got, want)
	}
}

func (p *reply) fails(code fault.Code, words string) {
	p.t.Helper()
	<-p.done
	expectError(p.t, p.err, code, words)
}

func expectError(t testing.TB, err error, code fault.Code, words string) {
	t.Helper()
	if err == nil || fault.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v with the code %q, want %q with %q", err, fault.CodeOf(err), words, code)
	}
}

// expectStatus checks a state with the served and the retired versions, such as "READY [2] [1]", and the reason.
func (r *rig) expectStatus(name, want string, reasonWords ...string) {
	r.t.Helper()
	s, err := r.Status(name)
	if got := fmt.Sprint(s.State, " ", s.Versions, " ", s.Retired); err != nil || got != want || (s.Reason == "") != (len(reasonWords) == 0) {
		r.t.Errorf("%s is %s for the reason %q, want %s: %v", name, got, s.Reason, want, err)
	}
	for _, words := range reasonWords {
		if !strings.Contains(s.Reason, words) {
			r.t.Errorf("the reason of %s is %q, without %q", name, s.Reason, words)
		}
	}
}
