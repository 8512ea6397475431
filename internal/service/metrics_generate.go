package service

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/models"
)

// observeGenerating adds the instruments for the pace, the streams and the caches of the models that generate.
func observeGenerating(meter metric.Meter, repository *models.Repository) error {
	var errs [7]error
	var toFirst, between metric.Float64Histogram
	toFirst, errs[0] = meter.Float64Histogram("tensord.generate.time_to_first_token", metric.WithUnit("s"), secondsBuckets,
		metric.WithDescription("Time from a request's prompt to an answer's first token."))
	between, errs[1] = meter.Float64Histogram("tensord.generate.time_between_tokens", metric.WithUnit("s"), secondsBuckets,
		metric.WithDescription("Time from one token of an answer to the next."))
	repository.ObserveTokens(func(name, version string) func(bool, time.Duration) {
		labels := []metric.RecordOption{metric.WithAttributes(requestKind{model: name, version: version}.attributes()...)}
		return func(first bool, took time.Duration) {
			histogram := between
			if first {
				histogram = toFirst
			}
			histogram.Record(context.Background(), took.Seconds(), labels...)
		}
	})

	// byModel observes each figure under its value of the label, or without a label the only one.
	byModel := func(label string, figures func(completion.Stats) map[string]int) metric.Int64ObservableOption {
		return atEachScrape(func(o metric.Int64Observer) {
			for _, g := range repository.Generating() {
				for value, figure := range figures(g.Stats) {
					labels := requestKind{model: g.Name, version: g.Version}.attributes()
					if label != "" {
						labels = append(labels, attribute.String(label, value))
					}
					o.Observe(int64(figure), metric.WithAttributes(labels...))
				}
			}
		})
	}
	_, errs[2] = meter.Int64ObservableCounter("tensord.generate.tokens", metric.WithDescription("Tokens of prompts, those of them that were cached, and those of answers."),
		byModel("kind", func(s completion.Stats) map[string]int {
			return map[string]int{"prompt": s.PromptTokens, "cached": s.CachedTokens, "answer": s.AnswerTokens}
		}))
	_, errs[3] = meter.Int64ObservableGauge("tensord.generate.streams", metric.WithDescription("Answers that are being generated, or wait for their turn."),
		byModel("state", func(s completion.Stats) map[string]int {
			return map[string]int{"running": s.Running, "waiting": s.Waiting}
		}))
	_, errs[4] = meter.Int64ObservableGauge("tensord.generate.cache.pages", metric.WithDescription("Pages that streams use, that only keep a prefix for later ones, and that are free."),
		byModel("state", func(s completion.Stats) map[string]int {
			return map[string]int{"used": s.UsedPages, "kept": s.KeptPages, "free": s.Pages - s.UsedPages - s.KeptPages}
		}))
	_, errs[5] = meter.Int64ObservableGauge("tensord.generate.cache", metric.WithUnit("By"), metric.WithDescription("Memory of a model's caches of keys and values."),
		byModel("", func(s completion.Stats) map[string]int { return map[string]int{"": s.CacheBytes} }))
	_, errs[6] = meter.Int64ObservableCounter("tensord.generate.preemptions", metric.WithDescription("Times that a stream gave its pages to an older one, and computed them again."),
		byModel("", func(s completion.Stats) map[string]int { return map[string]int{"": int(s.Preemptions)} }))
	return errors.Join(errs[:]...)
}
