package service

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/residency"
)

// ObserveEngine adds the instruments for the queue, the plan cache, the store, the models' memory and their tokens.
func (m *Metrics) ObserveEngine(e *engine.Engine, repository *models.Repository) error {
	meter := m.OwnMeter()
	var errs []error
	gauge := func(name, unit, help string, observe func(metric.Int64Observer)) {
		_, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(help), atEachScrape(observe))
		errs = append(errs, err)
	}
	gauge("tensord.requests.running", "", "Runs in flight, waiting ones included.", func(o metric.Int64Observer) { o.Observe(int64(e.Stats().Running)) })
	gauge("tensord.requests.waiting", "", "Requests that wait in a queue.", func(o metric.Int64Observer) { o.Observe(int64(e.Stats().Waiting)) })
	gauge("tensord.tensors", "", "Stored tensors, those of sessions included.", func(o metric.Int64Observer) { o.Observe(int64(e.Stats().Tensors)) })
	gauge("tensord.sessions", "", "Sessions that have not ended.", func(o metric.Int64Observer) { o.Observe(int64(e.Stats().Sessions)) })
	gauge("tensord.plan_cache.plans", "", "Cached plans.", func(o metric.Int64Observer) { o.Observe(int64(e.Stats().Plans)) })
	gauge("tensord.model.file", "By", "Size of a loaded model's files.", func(o metric.Int64Observer) {
		for _, t := range repository.Totals() {
			o.Observe(int64(t.Bytes), metric.WithAttributes(attribute.String("model", t.Name), attribute.String("version", t.Version)))
		}
	})
	gauge("tensord.plan_cache.memory", "By", "Host memory that cached plans and graphs count as.", func(o metric.Int64Observer) { o.Observe(int64(e.Stats().PlanBytes)) })
	gauge("tensord.model.memory", "By", "A model's weights on a device.", byResidence(e, func(s residency.Status) int64 { return int64(s.Bytes) }))
	counter := func(name, help string, of func(residency.Status) int64) {
		_, err := meter.Int64ObservableCounter(name, metric.WithDescription(help), atEachScrape(byResidence(e, of)))
		errs = append(errs, err)
	}
	counter("tensord.model.loads", "Times that a model's weights were placed on a device.", func(s residency.Status) int64 { return s.Loads })
	counter("tensord.model.evictions", "Times that they were evicted.", func(s residency.Status) int64 { return s.Evictions })
	_, err := meter.Int64ObservableCounter("tensord.plan_cache.lookups", metric.WithDescription("Runs that found their plan cached, or had to compile it."),
		atEachScrape(func(o metric.Int64Observer) {
			stats := e.Stats()
			o.Observe(stats.PlanHits, metric.WithAttributes(attribute.String("result", "hit")))
			o.Observe(stats.PlanMisses, metric.WithAttributes(attribute.String("result", "miss")))
		}))
	return errors.Join(append(errs, err, observeGenerating(meter, repository))...)
}

// byResidence observes a figure for each version on each device. A reload has two models under one label for a moment.
func byResidence(e *engine.Engine, of func(residency.Status) int64) func(metric.Int64Observer) {
	return func(o metric.Int64Observer) {
		sums := map[[3]string]int64{}
		for _, s := range e.Residency() {
			sums[[3]string{s.Model.Name, s.Model.Version, s.Device}] += of(s)
		}
		for at, sum := range sums {
			o.Observe(sum, metric.WithAttributes(attribute.String("model", at[0]), attribute.String("version", at[1]), attribute.String("device", at[2])))
		}
	}
}

func atEachScrape(observe func(metric.Int64Observer)) metric.Int64ObservableOption {
	return metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
		observe(o)
		return nil
	})
}
