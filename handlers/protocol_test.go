package handlers

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/testing/onnxtest"
)

// loadScale serves a version of m, which multiplies rows of two values by the version's number.
func (h *harness) loadScale(version int, config string) {
	h.t.Helper()
	file := base64.StdEncoding.EncodeToString([]byte(onnxtest.Scale(float32(version))))
	h.do("POST /v2/repository/models/m/load", fmt.Sprintf(`{"parameters":{"config":%q,"file:%d/model.onnx":%q}}`, config, version, file)).expect(200)
}

// rowsOf is a request for m whose values are all the same.
func rowsOf(rows, value int) string {
	return fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"FP32","shape":[%d,2],"data":%s}]}`, rows, repeated(2*rows, value))
}

func repeated(count, value int) string {
	return "[" + strings.TrimSuffix(strings.Repeat(fmt.Sprint(value, ","), count), ",") + "]"
}

func TestProtocolRoutesAnswerAsTheSpecSays(t *testing.T) {
	h := newHarness(t)
	h.loadScale(2, "{}")
	h.do("GET /v2", "").expect(200, `"statistics"`)
	for _, model := range []string{"/v2/models/m", "/v2/models/m/versions/2"} {
		h.do("POST "+model+"/infer", rowsOf(1, 3)).expect(200, `"data":[6,6]`).expectHeaders("X-Backend-Executed: cpu")
		h.do("POST "+model+"/infer", "\x00\x00\x80\x3f\x00\x00\x00\x40", "Inference-Header-Content-Length: 0").expect(200, "\x00\x00\x00\x40\x00\x00\x80\x40")
		h.do("POST "+model+"/infer?device=cuda&strict=true", rowsOf(1, 3)).expect(503, "strict_fallback").expectHeaders("X-Backend-Executed: none")
		h.do("POST "+model+"/infer", rowsOf(1, 3), "Content-Encoding: br").expect(415)
		h.do("GET "+model, "").expect(200, `"shape":[-1,2]`)
		h.do("GET "+model+"/ready", "").expect(200)
		h.do("GET "+model+"/config", "").expect(200, "TYPE_FP32")
		h.do("GET "+model+"/stats", "").expect(200, `"batch_size":1`)
	}
	h.do("GET /v2/models/stats", "").expect(200, `"inference_count":4`)
	h.do("POST /v2/repository/index", `{"ready":true}`).expect(200, `"READY"`)
	h.do("POST /v2/repository/models/m/unload", "").expect(200)
	h.do("POST /v2/repository/index", "").expect(200, `"unloaded"`)
	h.do("POST /v2/repository/index", `{"ready":true}`).expect(200, "[]")
	h.do("GET /v2/models/m/ready", "").expect(400)
	h.do("POST /v2/models/m/versions/2/infer", rowsOf(1, 3)).expect(503)
	h.do("POST /v2/models/m/infer", rowsOf(1, 3)).expect(404, "Request for unknown model")
}

func TestUploadedModelsAndSavedGraphs(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/models/m", onnxtest.Scale(1)).expect(201)
	h.do("PUT /v1/models/m?device=cpu", onnxtest.Scale(2)).expect(200, `"device":"cpu"`, `"max_rows":32`)
	h.do("PUT /v1/models/m", "no model").expect(400, "invalid_model")
	h.do("PUT /v1/models/shifted", `{"inputs":{"x":{"dtype":"float32","shape":[-1,2]}},"fetch":["z"],
		"steps":[{"model":"m"},{"op":"add","inputs":["y","shift"],"outputs":["z"]}]}`).expect(201)
	h.do("POST /v2/models/shifted/infer", rowsOf(1, 3)).expect(404, "shift")
	for _, shift := range []int{10, 20} {
		h.do("PUT /v1/tensors/shift", repeated(2, shift))
		h.do("POST /v2/models/shifted/infer", rowsOf(1, 3)).expect(200, repeated(2, shift+6))
	}
	h.do("POST /v1/run", `{"inputs":{"x":[[1,1]]},"steps":[{"model":"shifted"}]}`).expect(200, "[22,22]")
	h.do("GET /v1/models", "").expect(200, `"name":"m"`, `"name":"shifted"`)
	h.do("GET /v1/models/shifted/plan?shape=x:5,2", "").expect(200, "kernel_launch")
	h.do("GET /v1/models/shifted/plan?shape=q:5,2", "").expect(400, `no input \"q\"`)
	h.do("DELETE /v1/models/m", "").expect(204)
	h.do("GET /v1/models/m", "").expect(404)
	h.do("GET /v2/models/shifted/ready", "").expect(400, "not ready")
}

// slowModel is a server whose model m has a run of one row under way, until release.
type slowModel struct {
	*harness
	clients sync.WaitGroup
	release func()
}

func newSlowModel(t *testing.T, config string, adjust ...func(*setup)) *slowModel {
	t.Helper()
	var runs atomic.Int64
	gate := make(chan struct{})
	m := &slowModel{harness: newHarness(t, append(adjust, func(s *setup) {
		s.engine.Observe = func(context.Context, *engine.Model, *engine.Report, error) { runs.Add(1); <-gate }
	})...)}
	m.release = sync.OnceFunc(func() { close(gate); m.clients.Wait() })
	t.Cleanup(m.release)
	m.loadScale(2, config)
	m.ask(1, 0)
	m.until(func() bool { return runs.Load() == 1 })
	return m
}

func (m *slowModel) ask(rows, value int) {
	m.clients.Go(func() { m.do("POST /v2/models/m/infer", rowsOf(rows, value)).expect(200, repeated(2*rows, 2*value)) })
}

func (m *slowModel) totals() models.Totals { return m.Models.Totals()[0] }

func (m *slowModel) until(holds func() bool) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), time.Minute)
	defer cancel()
	for !holds() && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	if !holds() {
		m.t.Fatalf("waited in vain, at %+v", m.totals())
	}
}

func (m *slowModel) untilWaiting(count int) {
	m.t.Helper()
	m.until(func() bool { return m.totals().Pending == count })
}

func TestNoRunExceedsMaxBatchSize(t *testing.T) {
	m := newSlowModel(t, `{"max_batch_size":4}`)
	for client := range 6 {
		m.ask(3, client)
	}
	m.untilWaiting(5) // one has begun beside the first, since no other can join it
	m.do("POST /v2/models/m/infer", rowsOf(5, 1)).expect(400, "max_batch_size of 4")
	m.release()
	if batches := m.totals().Batches; len(batches) != 2 || batches[3].Infer.Count != 6 {
		t.Errorf("the runs by their rows are %v", batches)
	}
}

func TestHangingUpInTheQueueSparesTheOthers(t *testing.T) {
	m := newSlowModel(t, "{}")
	ctx, hangUp := context.WithCancel(t.Context())
	m.clients.Go(func() {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, m.URL+"/v2/models/m/infer", strings.NewReader(rowsOf(7, 1)))
		if response, err := http.DefaultClient.Do(request); err == nil {
			t.Error("it was answered", response.Body.Close())
		}
	})
	m.untilWaiting(1)
	m.ask(2, 5)
	m.untilWaiting(2)
	hangUp()
	m.untilWaiting(1)
	m.release()
	m.do("POST /v2/models/m/infer", rowsOf(1, 3)).expect(200, "[6,6]")
	if totals := m.totals(); totals.Rows != 4 || len(totals.Batches) != 2 {
		t.Errorf("the rows of the client that had gone were run: %+v", totals)
	}
}

func TestQueueTimeoutIsA503(t *testing.T) {
	m := newSlowModel(t, `{"max_batch_size":4,"dynamic_batching":{"default_queue_policy":{"default_timeout_microseconds":100000}}}`)
	start := time.Now()
	m.do("POST /v2/models/m/infer", rowsOf(1, 3)).expect(503, "timed out after 100ms").expectHeaders("Retry-After: 1")
	if took := time.Since(start); took < 100*time.Millisecond {
		t.Errorf("it was refused after only %v", took)
	}
	m.release()
}

func TestOverloadIsA503AndCountsAsRejected(t *testing.T) {
	m := newSlowModel(t, "{}", func(s *setup) { s.Limits.Waiting = 3 })
	m.ask(1, 1)
	m.ask(1, 2)
	m.untilWaiting(2)
	m.do("POST /v2/models/m/infer", rowsOf(1, 3)).expect(503, "--max-waiting").expectHeaders("Retry-After: 1")
	m.release()
	m.do("POST /v2/models/m/infer", rowsOf(1, 3)).expect(200, "[6,6]")
	if failures := m.totals().Failures; fmt.Sprint(failures) != "[1 0 0 0]" {
		t.Errorf("the failures by %v are %v", models.FailureReasons, failures)
	}
}
