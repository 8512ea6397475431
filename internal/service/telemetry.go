package service

import (
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// Telemetry gives each request an id, counts it, and reports it as a span and in the log.
type Telemetry struct {
	// Slow, if not zero, is the time from which a request that computes is logged with its details.
	Slow time.Duration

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

func (t *Telemetry) begin(sc *Scope) {
	if !isRequestID(sc.RequestID) {
		sc.RequestID = strconv.FormatUint(rand.Uint64()|1<<63, 16)
	}
	if t.tracer != nil {
		sc.startSpan(t.tracer)
	}
}

// isRequestID reports whether a client's own id is fit for headers and logs.
func isRequestID(id string) bool {
	const longest = 128
	return id != "" && len(id) <= longest && !strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' })
}

func (t *Telemetry) end(sc *Scope) {
	if sc.Ended.IsZero() {
		sc.Ended = time.Now()
	}
	t.counts.record(sc)
	if sc.span != nil {
		sc.endSpan(t.tracer)
	}
	if t.Slow > 0 && sc.Ended.Sub(sc.Start) >= t.Slow && !sc.Report.Started.IsZero() {
		sc.Logger().LogAttrs(sc.ctx, slog.LevelWarn, "slow request", append(sc.outcome(), sc.details()...)...)
	} else if sc.service.Log.Enabled(sc.ctx, t.logLevel) {
		sc.Logger().LogAttrs(sc.ctx, t.logLevel, "request", sc.outcome()...)
	}
}

func (sc *Scope) subjectName() string { return cutShort(strings.ToValidUTF8(sc.Name, "?"), 200) }

// Logger returns the log, with what identifies the request on each line.
func (sc *Scope) Logger() *slog.Logger {
	fields := []any{"method", sc.Method, "route", sc.Route.Name}
	if sc.Subject != "" {
		fields = append(fields, sc.Subject, sc.subjectName())
	}
	if sc.RequestID != "" {
		fields = append(fields, "request_id", sc.RequestID)
	}
	if span := sc.spanContext(); span.IsValid() {
		fields = append(fields, "trace_id", span.TraceID().String(), "span_id", span.SpanID().String())
	}
	return sc.service.Log.With(fields...)
}

// outcome has an error's code and not its message, which may repeat what the client sent.
func (sc *Scope) outcome() []slog.Attr {
	fields := []slog.Attr{slog.Int("status", sc.Status), milliseconds("duration", sc.Ended.Sub(sc.Start))}
	for _, field := range [][2]string{
		{"code", string(sc.Failure)}, {"backend", sc.Report.Executed}, {"reason_code", string(sc.Report.ReasonCode)}, {"client", HostName(sc.Client)},
	} {
		if field[1] != "" {
			fields = append(fields, slog.String(field[0], field[1]))
		}
	}
	return fields
}

// HostName returns an address without its port.
func HostName(hostPort string) string {
	if host, _, err := net.SplitHostPort(hostPort); err == nil {
		hostPort = host
	}
	return strings.TrimSuffix(strings.Trim(hostPort, "[]"), ".")
}
