package service

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

// scopeName names the origin of instruments and spans.
const scopeName = "github.com/tensord/tensord"

// Metrics serves the instruments of its MeterProvider in Prometheus's format.
type Metrics struct {
	*sdkmetric.MeterProvider
	http.Handler
}

// NewMetrics returns Metrics that have the Go runtime's and the process's own.
// options may add further readers, views and a resource.
func NewMetrics(options ...sdkmetric.Option) (*Metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	return &Metrics{
		MeterProvider: sdkmetric.NewMeterProvider(append(options, sdkmetric.WithReader(exporter))...),
		// A scrape is small, and a compressor costs megabytes.
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
	}, nil
}

// OwnMeter returns the meter for tensord's instruments. The instrument
// "tensord.xid", if a counter, is scraped as tensord_xid_total.
func (m *Metrics) OwnMeter() metric.Meter { return m.Meter(scopeName) }
