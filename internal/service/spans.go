package service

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
func (sc *Scope) caller() context.Context {
	if sc.Trace == nil {
		return sc.ctx
	}
	return propagation.TraceContext{}.Extract(sc.ctx, sc.Trace)
}

// spanContext is the request's span, or without an exporter its caller's.
func (sc *Scope) spanContext() trace.SpanContext {
	if sc.span != nil {
		return sc.span.SpanContext()
	}
	return trace.SpanContextFromContext(sc.caller())
}

func (sc *Scope) startSpan(tracer trace.Tracer) {
	method, route := sc.Method, sc.Route.Name
	_, sc.span = tracer.Start(sc.caller(), method+" "+route, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(sc.Start),
		trace.WithAttributes(attribute.String("http.request.method", method), attribute.String("http.route", route)))
}

func (sc *Scope) endSpan(tracer trace.Tracer) {
	defer sc.span.End(trace.WithTimestamp(sc.Ended))
	if !sc.span.IsRecording() {
		return
	}
	sc.span.SetAttributes(
		attribute.Int("http.response.status_code", sc.Status),
		attribute.String("client.address", HostName(sc.Client)),
		attribute.String("tensord.request.id", sc.RequestID),
	)
	if sc.Subject != "" {
		sc.span.SetAttributes(attribute.String("tensord."+sc.Subject, sc.subjectName()))
	}
	if sc.Failure != "" {
		sc.span.SetAttributes(attribute.String("error.type", string(sc.Failure)))
	}
	if sc.Status >= http.StatusInternalServerError {
		sc.span.SetStatus(codes.Error, string(sc.Failure))
	}
	sc.span.SetAttributes(decisionAttributes(&sc.Report)...)
	if sc.Report.Started.IsZero() {
		return
	}
	// The engine sums each phase's time, so the children are laid end to end from those sums.
	parent, start := trace.ContextWithSpan(sc.ctx, sc.span), sc.Start
	for i, took := range sc.phases() {
		if took == 0 && phaseNames[i] == "load" {
			continue
		}
		end := start.Add(took)
		_, child := tracer.Start(parent, phaseNames[i], trace.WithTimestamp(start))
		child.End(trace.WithTimestamp(end))
		start = end
	}
}

var phaseNames = [...]string{"decode", "queue", "compile", "load", "run"}

// phases divides the time up to the engine's result, as Server-Timing does.
func (sc *Scope) phases() [len(phaseNames)]time.Duration {
	return [...]time.Duration{max(sc.Report.Started.Sub(sc.Start), 0), sc.Report.Queue, sc.Report.Compile, sc.Report.Load, sc.Report.Run}
}

func decisionAttributes(r *engine.Report) (all []attribute.KeyValue) {
	if r.Executed != "" {
		all = append(all, attribute.String("tensord.backend.requested", r.Requested), attribute.String("tensord.backend.executed", r.Executed))
	}
	if r.ReasonCode != "" {
		all = append(all, attribute.String("tensord.backend.reason_code", string(r.ReasonCode)), attribute.String("tensord.backend.reason", HeaderText(r.Reason)))
	}
	if r.Precision != "" {
		all = append(all, attribute.String("tensord.precision", string(r.Precision)), attribute.Bool("tensord.plan_cache.hit", r.CacheHit))
	}
	if r.Executed != "" || r.DeviceToHost > 0 {
		all = append(all, attribute.Int("tensord.transfer.h2d_bytes", r.HostToDevice), attribute.Int("tensord.transfer.d2h_bytes", r.DeviceToHost))
	}
	return all
}
