package handlers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/tensord/tensord/internal/service"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
)

// recording holds a server's spans and its log, as JSON at the level debug.
type recording struct {
	*tracetest.SpanRecorder
	mu  sync.Mutex
	log bytes.Buffer
}

func (r *recording) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *recording) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

// everything returns the log and the spans as one text.
func (r *recording) everything(t *testing.T) string {
	t.Helper()
	spans, err := json.Marshal(tracetest.SpanStubsFromReadOnlySpans(r.Ended()))
	if err != nil {
		t.Fatal(err)
	}
	return r.logged() + string(spans)
}

func withTelemetry(t testing.TB, traces trace.TracerProvider) func(*setup) {
	t.Helper()
	metrics, err := service.NewMetrics()
	if err != nil {
		t.Fatal(err)
	}
	telemetry, err := service.NewTelemetry(metrics, traces, slog.LevelDebug)
	if err != nil {
		t.Fatal(err)
	}
	return func(s *setup) { s.Metrics, s.Telemetry = metrics, telemetry }
}

func newRecordedHarness(t *testing.T, adjust ...func(*setup)) (*harness, *recording) {
	t.Helper()
	r := &recording{SpanRecorder: tracetest.NewSpanRecorder()}
	h := newHarness(t, append(adjust, withTelemetry(t, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r))), r.takeLog)...)
	if err := h.Metrics.ObserveEngine(h.Engine, h.Models); err != nil {
		t.Fatal(err)
	}
	return h, r
}

func (r *recording) takeLog(s *setup) {
	s.Log = slog.New(slog.NewJSONHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// settle waits for the handlers, which report on a request after its client has the answer.
func (h *harness) settle() {
	h.t.Helper()
	h.eventually("the handlers have returned", func() bool {
		all, _ := h.InFlight()
		return all == 0
	})
}

const (
	callerTrace = "0af7651916cd43dd8448eb211c80319c"
	callerSpan  = "b7ad6b7169203331"
	traceparent = "Traceparent: 00-" + callerTrace + "-" + callerSpan + "-01"
	doubleGraph = `{"inputs":{"x":{"dtype":"float32","shape":[-1]}},"steps":[{"op":"mul","inputs":["x",2],"outputs":["y"]}],"fetch":["y"]}`
)

func expectAttributes(t *testing.T, span sdktrace.ReadOnlySpan, pairs ...string) {
	t.Helper()
	have := attribute.NewSet(span.Attributes()...)
	for _, pair := range pairs {
		key, want, _ := strings.Cut(pair, "=")
		if got, _ := have.Value(attribute.Key(key)); fmt.Sprint(got.AsInterface()) != want {
			t.Errorf("%s: %s is %v, want %s", span.Name(), key, got.AsInterface(), want)
		}
	}
}

func TestSpanTree(t *testing.T) {
	h, r := newRecordedHarness(t)
	h.do("PUT /v1/models/double", doubleGraph).expect(201)
	for _, c := range []struct{ line, body, name, subject string }{
		{"POST /v1/ops/neg?device=cuda", `{"inputs":[1]}`, "POST /v1/ops/{op}", "tensord.op=neg"},
		{"PUT /v1/tensors/a?device=cuda", `[1]`, "PUT /v1/tensors/{name}", "tensord.tensor=a"},
		{"POST /v2/models/double/infer?device=cuda", `{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[1]}]}`, "POST /v2/models/{name}/infer", "tensord.model=double"},
	} {
		h.settle()
		r.Reset()
		got := h.do(c.line, c.body, traceparent)
		h.settle()
		spans := r.Ended()
		if len(spans) != 5 {
			t.Fatalf("%s: %d spans: %s", c.line, len(spans), got.body)
		}
		root := spans[4]
		if root.Name() != c.name || root.SpanKind() != trace.SpanKindServer || root.SpanContext().TraceID().String() != callerTrace || root.Parent().SpanID().String() != callerSpan {
			t.Errorf("%s: the span %q has the parent %v", c.line, root.Name(), root.Parent())
		}
		expectAttributes(t, root, c.subject, "tensord.backend.requested=cuda", "tensord.backend.executed=cpu", "tensord.backend.reason_code=no_driver",
			"tensord.request.id="+got.Header.Get("X-Request-Id"), fmt.Sprint("http.response.status_code=", got.StatusCode))
		var timing []byte
		at := root.StartTime()
		for _, child := range spans[:4] {
			if !child.Parent().Equal(root.SpanContext()) || !child.StartTime().Equal(at) || child.EndTime().After(root.EndTime()) {
				t.Errorf("%s: %s is not the next part of the request's span", c.line, child.Name())
			}
			at = child.EndTime()
			timing = fmt.Appendf(timing, ", %s;dur=%.3f", child.Name(), float64(at.Sub(child.StartTime()).Microseconds())/1e3)
		}
		got.expectHeaders("Server-Timing:" + string(timing[1:]))
	}
}

func TestSpansOfFailuresAndOfUnsampledCallers(t *testing.T) {
	h, r := newRecordedHarness(t)
	last := func() sdktrace.ReadOnlySpan {
		h.settle()
		return r.Ended()[len(r.Ended())-1]
	}
	h.do("POST /v1/ops/neg?strict=true", `{"inputs":[1]}`).expect(503)
	expectAttributes(t, last(), "error.type=strict_fallback", "tensord.backend.executed=none")
	if last().Status().Code != codes.Error {
		t.Errorf("a 503 has the status %v", last().Status())
	}
	h.do("GET /v1/tensors/b", "", "Traceparent: 00-nonsense").expect(404)
	expectAttributes(t, last(), "error.type=tensor_not_found")
	if last().Status().Code != codes.Unset || last().Parent().IsValid() {
		t.Errorf("a 404 has the status %v and the parent %v", last().Status(), last().Parent())
	}
	r.Reset()
	h.do("POST /v1/ops/neg", `{"inputs":[1]}`, strings.TrimSuffix(traceparent, "1")+"0").expect(200)
	h.settle()
	if len(r.Ended()) > 0 {
		t.Errorf("a caller that samples nothing got %d spans", len(r.Ended()))
	}
}

func TestLogHasRequestAndTraceIDsWithoutAnExporter(t *testing.T) {
	var r recording
	h := newHarness(t, withTelemetry(t, nil), r.takeLog)
	h.do("GET /v1/tensors/b", "", traceparent, "X-Request-Id: job-7").expect(404).expectHeaders("X-Request-Id: job-7")
	h.settle()
	for _, field := range []string{`"request_id":"job-7"`, `"trace_id":"` + callerTrace, `"route":"/v1/tensors/{name}"`, `"tensor":"b"`, `"status":404`, `"code":"tensor_not_found"`} {
		if !strings.Contains(r.logged(), field) {
			t.Errorf("the log lacks %s: %s", field, r.logged())
		}
	}
	seen := map[string]bool{}
	for _, unfit := range []string{"", "two words", "é", strings.Repeat("x", 129)} {
		id := h.do("GET /v2/health/live", "", "X-Request-Id: "+unfit).Header.Get("X-Request-Id")
		if !regexp.MustCompile(`^[0-9a-f]{16}$`).MatchString(id) || seen[id] {
			t.Errorf("%q was answered with the id %q", unfit, id)
		}
		seen[id] = true
	}
}

func TestPanicIsLoggedWithItsRequestAndCounted(t *testing.T) {
	h, r := newRecordedHarness(t)
	h.router.Get("/fault", h.handler(route{pattern: "/fault", handle: func(*call) error { panic("a fault") }}))
	id := h.do("GET /fault", "").expect(500, `"code":"internal"`).Header.Get("X-Request-Id")
	h.settle()
	if !regexp.MustCompile(`"a request panicked".*"request_id":"` + id + `".*"trace_id"`).MatchString(r.logged()) {
		t.Errorf("the log is %s", r.logged())
	}
	h.do("GET /metrics", "").expect(200, `_count{http_request_method="GET",http_response_status_code="500",http_route="/fault"} 1`)
}

func TestMetricsCountAndTakeNoUserText(t *testing.T) {
	h, _ := newRecordedHarness(t)
	for i := range 3 {
		h.do(fmt.Sprint("PUT /v1/tensors/chosen", i), "[1]", "X-Session: chosen").expect(201)
		h.do("POST /v1/ops/neg", `{"inputs":[[1]]}`).expect(200)
		h.do(fmt.Sprint("POST /v1/ops/chosen", i), "{}").expect(404)
		h.do(fmt.Sprint("GET /v2/models/chosen", i), "")
		h.do(fmt.Sprint("GET /chosen", i), "").expect(404)
		h.do(fmt.Sprint("CHOSEN", i, " /v1/run"), "").expect(405)
	}
	h.settle()
	scrape := h.do("GET /metrics", "").expect(200,
		`http_server_request_duration_seconds_count{http_request_method="PUT",http_response_status_code="201",http_route="/v1/tensors/{name}"} 3`,
		`http_server_request_duration_seconds_count{http_request_method="_OTHER",http_response_status_code="405",http_route="unmatched"} 3`,
		`tensord_plan_cache_lookups_total{result="hit"} 2`, `tensord_plan_cache_lookups_total{result="miss"} 1`, "tensord_plan_cache_plans 1\n",
		"tensord_tensors 3\n", "tensord_sessions 1\n", "tensord_queue_duration_seconds_count ", `tensord_transfer_bytes_total{direction="h2d"} 0`)
	if strings.Contains(strings.ToLower(scrape.body), "chosen") {
		t.Errorf("a client's text is in the metrics:\n%s", scrape.body)
	}
}

func TestTransfersAreSummed(t *testing.T) {
	h, _ := newRecordedHarness(t)
	h.router.Get("/moves", h.handler(route{pattern: "/moves", handle: func(c *call) error {
		c.Report.HostToDevice, c.Report.DeviceToHost = 100, 7
		return c.noContent()
	}}))
	h.do("GET /moves", "")
	h.do("GET /moves", "")
	h.settle()
	h.do("GET /metrics", "").expect(200, `tensord_transfer_bytes_total{direction="h2d"} 200`, `tensord_transfer_bytes_total{direction="d2h"} 14`)
}

// BenchmarkTelemetry times a small operation in the handler alone, and through a loopback connection.
// Servers with and without telemetry take turns, so that both see the same machine.
func BenchmarkTelemetry(b *testing.B) {
	const body = `{"inputs":["a","a"]}`
	for name, send := range map[string]func(*harness) int{
		"handler": func(h *harness) int {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequestWithContext(b.Context(), http.MethodPost, "/v1/ops/add", strings.NewReader(body)))
			return w.Code
		},
		"loopback": func(h *harness) int {
			response, err := http.Post(h.URL+"/v1/ops/add", "", strings.NewReader(body))
			if err != nil {
				b.Fatal(err)
			}
			defer response.Body.Close()
			_, _ = io.Copy(io.Discard, response.Body)
			return response.StatusCode
		},
	} {
		b.Run(name, func(b *testing.B) {
			servers := [2]*harness{newHarness(b), newHarness(b, withTelemetry(b, nil))}
			var times [2][]time.Duration
			for _, h := range servers {
				h.do("PUT /v1/tensors/a", "[1,2,3,4]").expect(201)
				h.do("POST /v1/ops/add", body).expect(200, "[2,4,6,8]")
			}
			for i := 0; b.Loop(); i ^= 1 {
				start := time.Now()
				if status := send(servers[i]); status != http.StatusOK {
					b.Fatal(status)
				}
				times[i] = append(times[i], time.Since(start))
			}
			median := func(all []time.Duration) float64 {
				slices.Sort(all)
				return float64(all[len(all)/2])
			}
			if len(times[1]) > 0 {
				without, with := median(times[0]), median(times[1])
				b.ReportMetric(without, "ns-without")
				b.ReportMetric(with, "ns-with")
				b.ReportMetric(100*(with/without-1), "%-added")
			}
		})
	}
}
