package main

import (
	"context"
	"encoding/hex"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	collectormetrics "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	collectortrace "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// collector receives OTLP.
type collector struct {
	collectortrace.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []*tracepb.Span
	// text is all that arrived, metrics too.
	text string
}

func (c *collector) take(message proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text += strings.Join(strings.Fields(prototext.Format(message)), "")
	if traces, ok := message.(*collectortrace.ExportTraceServiceRequest); ok {
		for _, resource := range traces.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				c.spans = append(c.spans, scope.GetSpans()...)
			}
		}
	}
}

func (c *collector) Export(_ context.Context, request *collectortrace.ExportTraceServiceRequest) (*collectortrace.ExportTraceServiceResponse, error) {
	c.take(request)
	return &collectortrace.ExportTraceServiceResponse{}, nil
}

type metricsCollector struct {
	collectormetrics.UnimplementedMetricsServiceServer
	into *collector
}

func (c metricsCollector) Export(_ context.Context, request *collectormetrics.ExportMetricsServiceRequest) (*collectormetrics.ExportMetricsServiceResponse, error) {
	c.into.take(request)
	return &collectormetrics.ExportMetricsServiceResponse{}, nil
}

// listen returns the endpoint.
func (c *collector) listen(t *testing.T, protocol string) string {
	t.Helper()
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		collectortrace.RegisterTraceServiceServer(server, c)
		collectormetrics.RegisterMetricsServiceServer(server, metricsCollector{into: c})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return "http://" + listener.Addr().String()
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		message := map[string]proto.Message{
			"/v1/traces": &collectortrace.ExportTraceServiceRequest{}, "/v1/metrics": &collectormetrics.ExportMetricsServiceRequest{},
		}[r.URL.Path]
		if body, _ := io.ReadAll(r.Body); message == nil || proto.Unmarshal(body, message) != nil {
			t.Errorf("%s got no OTLP", r.URL)
			return
		}
		c.take(message)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// setOTel makes the given NAME=VALUE pairs the only OTEL_* variables.
func setOTel(t *testing.T, pairs ...string) {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

// startServing runs serve in this process. stop returns its log once it has ended.
func startServing(t *testing.T, arguments ...string) (url string, stop func() string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	log := &watchedLog{url: make(chan string, 1)}
	root := newRootCommand()
	root.SetArgs(append([]string{"serve", "--addr", "127.0.0.1:0", "--device", "cpu"}, arguments...))
	root.SetErr(log)
	ended := make(chan error, 1)
	go func() { ended <- root.ExecuteContext(ctx) }()
	select {
	case url = <-log.url:
	case err := <-ended:
		t.Fatal(err)
	}
	return url, func() string {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		log.mu.Lock()
		defer log.mu.Unlock()
		return log.text.String()
	}
}

type watchedLog struct {
	url  chan string
	mu   sync.Mutex
	text strings.Builder
}

func (w *watchedLog) Write(line []byte) (int, error) {
	if match := regexp.MustCompile(`listening.*?(http://[\d.:]+)`).FindSubmatch(line); match != nil {
		w.url <- string(match[1])
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(line)
}

func TestCollectorGetsTheSpanTreeAndMetrics(t *testing.T) {
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			var c collector
			setOTel(t, "EXPORTER_OTLP_ENDPOINT="+c.listen(t, protocol), "EXPORTER_OTLP_PROTOCOL="+protocol, "METRICS_EXPORTER=otlp", "SERVICE_NAME=search")
			t.Setenv("TENSORD_API_KEY", "secret-key")
			url, stop := startServing(t, "--log-json", "--log-level", "debug")
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/v1/ops/neg", strings.NewReader(`{"inputs":[1]}`))
			request.Header.Set("Authorization", "Bearer secret-key")
			request.Header.Set("Traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			_ = response.Body.Close()
			log := stop() // which exports what is left

			c.mu.Lock()
			defer c.mu.Unlock()
			var names []string
			for _, span := range c.spans {
				root := c.spans[len(c.spans)-1]
				names = append(names, span.GetName())
				if hex.EncodeToString(span.GetTraceId()) != traceID || span != root && !slices.Equal(span.GetParentSpanId(), root.GetSpanId()) {
					t.Errorf("%v is not in the tree of %v", span, root)
				}
			}
			if want := []string{"decode", "queue", "compile", "run", "POST /v1/ops/{op}"}; !slices.Equal(names, want) {
				t.Errorf("the spans are %q", names)
			}
			for _, want := range []string{`"service.name"value:{string_value:"search"`, `"tensord.backend.executed"value:{string_value:"cpu"`, "http.server.request.duration", "tensord.plan_cache.lookups"} {
				if !strings.Contains(c.text, want) {
					t.Errorf("the collector lacks %s: %s", want, c.text)
				}
			}
			if !strings.Contains(log, `"trace_id":"`+traceID) || strings.Contains(log, "not exported") || strings.Contains(log+c.text, "secret") {
				t.Errorf("the log is:\n%s", log)
			}
		})
	}
}

// No exporter is made here, so nothing is sent to these endpoints.
func TestWhatIsExported(t *testing.T) {
	const endpoint, plain = "EXPORTER_OTLP_ENDPOINT=http://collector.invalid ", "http/protobuf"
	for variables, want := range map[string][2]string{
		"":                                {"", ""},
		"EXPORTER_OTLP_ENDPOINT=":         {"", ""},
		endpoint:                          {plain, ""},
		endpoint + "SDK_DISABLED=TRUE":    {"", ""},
		endpoint + "TRACES_EXPORTER=none": {"", ""},
		"TRACES_EXPORTER=zipkin":          {"", ""},
		"TRACES_EXPORTER=otlp METRICS_EXPORTER=prometheus,otlp EXPORTER_OTLP_TRACES_PROTOCOL=grpc": {"grpc", plain},
		"EXPORTER_OTLP_METRICS_ENDPOINT=http://collector.invalid":                                  {"", plain},
	} {
		setOTel(t, strings.Fields(variables)...)
		log := slog.New(slog.DiscardHandler)
		if got := [2]string{otlpProtocol("TRACES", log), otlpProtocol("METRICS", log)}; got != want {
			t.Errorf("%s: traces and metrics go by %q, want %q", variables, got, want)
		}
	}
}
