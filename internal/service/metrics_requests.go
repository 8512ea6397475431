package service

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// secondsBuckets reach from a small operation to the time limit of a run.
var secondsBuckets = metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60)

// requestCounts are the instruments that every request touches. Sums are plain
// atomics that a scrape reads, and each set of labels is built once.
type requestCounts struct {
	duration, queue           metric.Float64Histogram
	modelDuration, modelQueue metric.Float64Histogram

	phaseNanos                 [len(phaseNames)]atomic.Int64
	hostToDevice, deviceToHost atomic.Int64

	mu     sync.RWMutex
	labels map[requestKind][]metric.RecordOption
}

type requestKind struct {
	method, route string
	status        int
	// model and version stand in for the others in a model's histograms.
	model, version string
}

const maxLabelSets = 4096

func (k requestKind) attributes() []attribute.KeyValue {
	if k.model != "" {
		return []attribute.KeyValue{attribute.String("model", k.model), attribute.String("version", k.version)}
	}
	return []attribute.KeyValue{
		attribute.String("http.request.method", k.method), attribute.String("http.route", k.route), attribute.Int("http.response.status_code", k.status),
	}
}

func newRequestCounts(meter metric.Meter) (*requestCounts, error) {
	n := &requestCounts{labels: map[requestKind][]metric.RecordOption{}}
	var errs [6]error
	n.duration, errs[0] = meter.Float64Histogram("http.server.request.duration", metric.WithUnit("s"), secondsBuckets,
		metric.WithDescription("Time from a request's headers to the end of its answer."))
	n.queue, errs[1] = meter.Float64Histogram("tensord.queue.duration", metric.WithUnit("s"), secondsBuckets,
		metric.WithDescription("Time that a run or upload waited for its batch, names, memory and device."))
	_, errs[2] = meter.Float64ObservableCounter("tensord.phase", metric.WithUnit("s"),
		metric.WithDescription("Time of runs and uploads, divided as in Server-Timing."), metric.WithFloat64Callback(n.observePhases))
	_, errs[3] = meter.Int64ObservableCounter("tensord.transfer", metric.WithUnit("By"),
		metric.WithDescription("Data that requests moved to and from GPUs."), metric.WithInt64Callback(n.observeTransfers))
	n.modelDuration, errs[4] = meter.Float64Histogram("tensord.model.request.duration", metric.WithUnit("s"), secondsBuckets,
		metric.WithDescription("Time from an inference's arrival to the end of its answer."))
	n.modelQueue, errs[5] = meter.Float64Histogram("tensord.model.queue.duration", metric.WithUnit("s"), secondsBuckets,
		metric.WithDescription("Time that an inference waited for its batch, memory and device."))
	return n, errors.Join(errs[:]...)
}

func (n *requestCounts) record(sc *Scope) {
	ctx := context.Background()
	if sc.span != nil {
		ctx = trace.ContextWithSpan(ctx, sc.span) // for exemplars
	}
	n.duration.Record(ctx, sc.Ended.Sub(sc.Start).Seconds(), n.labelsOf(requestKind{method: sc.Method, route: sc.Route.Name, status: sc.Status})...)
	if sc.Report.HostToDevice+sc.Report.DeviceToHost > 0 {
		n.hostToDevice.Add(int64(sc.Report.HostToDevice))
		n.deviceToHost.Add(int64(sc.Report.DeviceToHost))
	}
	if sc.Report.Started.IsZero() {
		return
	}
	n.queue.Record(ctx, sc.Report.Queue.Seconds())
	if sc.model != nil && sc.IsWork() {
		labels := n.labelsOf(requestKind{model: sc.model.Name, version: sc.model.Version})
		n.modelDuration.Record(ctx, sc.Ended.Sub(sc.Start).Seconds(), labels...)
		n.modelQueue.Record(ctx, sc.Report.Queue.Seconds(), labels...)
	}
	for i, took := range sc.phases() {
		n.phaseNanos[i].Add(int64(took))
	}
}

func (n *requestCounts) labelsOf(kind requestKind) []metric.RecordOption {
	n.mu.RLock()
	labels := n.labels[kind]
	n.mu.RUnlock()
	if labels == nil {
		labels = append(labels, metric.WithAttributes(kind.attributes()...))
		n.mu.Lock()
		defer n.mu.Unlock()
		if len(n.labels) == maxLabelSets { // models come and go
			clear(n.labels)
		}
		n.labels[kind] = labels
	}
	return labels
}

func (n *requestCounts) observePhases(_ context.Context, o metric.Float64Observer) error {
	for i, name := range phaseNames {
		o.Observe(time.Duration(n.phaseNanos[i].Load()).Seconds(), metric.WithAttributes(attribute.String("phase", name)))
	}
	return nil
}

func (n *requestCounts) observeTransfers(_ context.Context, o metric.Int64Observer) error {
	o.Observe(n.hostToDevice.Load(), metric.WithAttributes(attribute.String("direction", "h2d")))
	o.Observe(n.deviceToHost.Load(), metric.WithAttributes(attribute.String("direction", "d2h")))
	return nil
}
