package handlers

import (
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// Telemetry gives each request an id, counts it, and reports it as a span and in the log.
type Telemetry struct {
	counts *requestCounts
	// tracer is nil without an exporter, and requests then pay nothing for spans.
	tracer   trace.Tracer
	logLevel slog.Level
}

// NewTelemetry counts requests in metrics, and logs each at logLevel. traces may be nil.
func NewTelemetry(metrics *Metrics, traces trace.TracerProvider, logLevel slog.Level) (*Telemetry, error) {
	counts, err := newRequestCounts(metrics.OwnMeter())
	t := &Telemetry{counts: counts, logLevel: logLevel}
	if traces != nil {
		t.tracer = traces.Tracer(scopeName)
	}
	return t, err
}

func (t *Telemetry) begin(c *call) {
	if c.id[0] = c.r.Header.Get("X-Request-Id"); !isRequestID(c.id[0]) {
		c.id[0] = strconv.FormatUint(rand.Uint64()|1<<63, 16)
	}
	c.w.Header()["X-Request-Id"] = c.id[:]
	if t.tracer != nil {
		c.startSpan(t.tracer)
	}
}

// isRequestID reports whether a client's own id is fit for headers and logs.
func isRequestID(id string) bool {
	const longest = 128
	return id != "" && len(id) <= longest && !strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' })
}

func (t *Telemetry) end(c *call) {
	if c.ended.IsZero() {
		c.ended = time.Now()
	}
	t.counts.record(c)
	if c.span != nil {
		c.endSpan(t.tracer)
	}
	if c.server.Log.Enabled(c.context(), t.logLevel) {
		c.logger().LogAttrs(c.context(), t.logLevel, "request", c.outcome()...)
	}
}

// method and routeName come from closed sets, so that labels and the names of spans stay few.
func (c *call) method() string {
	switch c.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions, http.MethodPatch:
		return c.r.Method
	}
	return "_OTHER"
}

func (c *call) routeName() string {
	if c.route.pattern == "" {
		return "unmatched"
	}
	return c.route.pattern
}

// subject returns the tensor, model or operator that the path names, or nothing. Logs and spans
// have it in place of the URL, which may hold a session's id, or a key that was put there by mistake.
func (c *call) subject() (kind, name string) {
	switch pattern := c.route.pattern; {
	case strings.HasPrefix(pattern, "/v1/tensors/"):
		kind, name = "tensor", c.param("name")
	case strings.Contains(pattern, "/models/{name}"):
		kind, name = "model", c.param("name")
	case strings.HasPrefix(pattern, "/v1/ops/"):
		kind, name = "op", c.param("op")
	}
	return kind, cutShort(strings.ToValidUTF8(name, "?"), 200)
}

// logger returns the log, with what identifies the request on each line.
func (c *call) logger() *slog.Logger {
	fields := []any{"method", c.method(), "route", c.routeName()}
	if kind, name := c.subject(); kind != "" {
		fields = append(fields, kind, name)
	}
	if c.id[0] != "" {
		fields = append(fields, "request_id", c.id[0])
	}
	if span := c.spanContext(); span.IsValid() {
		fields = append(fields, "trace_id", span.TraceID().String(), "span_id", span.SpanID().String())
	}
	return c.server.Log.With(fields...)
}

// outcome has an error's code and not its message, which may repeat what the client sent.
func (c *call) outcome() []slog.Attr {
	fields := []slog.Attr{slog.Int("status", c.status), slog.Float64("duration_ms", float64(c.ended.Sub(c.start).Microseconds())/1e3)}
	for _, field := range [][2]string{
		{"code", string(c.failure)}, {"backend", c.ran.Executed}, {"reason_code", string(c.ran.ReasonCode)}, {"client", hostName(c.r.RemoteAddr)},
	} {
		if field[1] != "" {
			fields = append(fields, slog.String(field[0], field[1]))
		}
	}
	return fields
}
