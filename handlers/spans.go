package handlers

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/tensord/tensord/internal/engine"
)

// caller returns a context with the span that traceparent names, if any.
func (c *call) caller() context.Context {
	return propagation.TraceContext{}.Extract(c.context(), propagation.HeaderCarrier(c.r.Header))
}

// spanContext is the request's span, or without an exporter its caller's.
func (c *call) spanContext() trace.SpanContext {
	if c.span != nil {
		return c.span.SpanContext()
	}
	return trace.SpanContextFromContext(c.caller())
}

func (c *call) startSpan(tracer trace.Tracer) {
	method, route := c.method(), c.routeName()
	_, c.span = tracer.Start(c.caller(), method+" "+route, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(c.start),
		trace.WithAttributes(attribute.String("http.request.method", method), attribute.String("http.route", route)))
}

func (c *call) endSpan(tracer trace.Tracer) {
	defer c.span.End(trace.WithTimestamp(c.ended))
	if !c.span.IsRecording() {
		return
	}
	c.span.SetAttributes(
		attribute.Int("http.response.status_code", c.status),
		attribute.String("client.address", hostName(c.r.RemoteAddr)),
		attribute.String("tensord.request.id", c.id[0]),
	)
	if kind, name := c.subject(); kind != "" {
		c.span.SetAttributes(attribute.String("tensord."+kind, name))
	}
	if c.failure != "" {
		c.span.SetAttributes(attribute.String("error.type", string(c.failure)))
	}
	if c.status >= http.StatusInternalServerError {
		c.span.SetStatus(codes.Error, string(c.failure))
	}
	c.span.SetAttributes(decisionAttributes(&c.ran)...)
	if c.ran.Started.IsZero() {
		return
	}
	// The engine sums each phase's time, so the children are laid end to end from those sums.
	parent, start := trace.ContextWithSpan(c.context(), c.span), c.start
	for i, took := range c.phases() {
		end := start.Add(took)
		_, child := tracer.Start(parent, phaseNames[i], trace.WithTimestamp(start))
		child.End(trace.WithTimestamp(end))
		start = end
	}
}

var phaseNames = [...]string{"decode", "queue", "compile", "run"}

// phases divides the time up to the engine's result, as Server-Timing does.
func (c *call) phases() [len(phaseNames)]time.Duration {
	return [...]time.Duration{max(c.ran.Started.Sub(c.start), 0), c.ran.Queue, c.ran.Compile, c.ran.Run}
}

func decisionAttributes(r *engine.Report) (all []attribute.KeyValue) {
	if r.Executed != "" {
		all = append(all, attribute.String("tensord.backend.requested", r.Requested), attribute.String("tensord.backend.executed", r.Executed))
	}
	if r.ReasonCode != "" {
		all = append(all, attribute.String("tensord.backend.reason_code", string(r.ReasonCode)), attribute.String("tensord.backend.reason", headerText(r.Reason)))
	}
	if r.Precision != "" {
		all = append(all, attribute.String("tensord.precision", string(r.Precision)), attribute.Bool("tensord.plan_cache.hit", r.CacheHit))
	}
	if r.Executed != "" || r.DeviceToHost > 0 {
		all = append(all, attribute.Int("tensord.transfer.h2d_bytes", r.HostToDevice), attribute.Int("tensord.transfer.d2h_bytes", r.DeviceToHost))
	}
	return all
}
