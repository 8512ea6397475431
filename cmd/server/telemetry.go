package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/tensord/tensord/internal/service"
)

// flushTime is what a collector gets at exit to take the last spans and metrics.
const flushTime = 2 * time.Second

// attachTelemetry comes first. Later parts add their instruments to proc.config.Metrics.
func attachTelemetry(ctx context.Context, proc *process) error {
	otel.SetLogger(logr.FromSlogHandler(proc.log.Handler()))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { proc.log.Warn("telemetry was not exported", "error", err) }))
	identity := resource.NewSchemaless(attribute.String("service.name", "tensord"), attribute.String("service.version", proc.config.Version))
	identity, err := resource.Merge(identity, resource.Environment())
	if err != nil {
		return err
	}
	proc.config.Metrics, err = openMetrics(ctx, identity, proc.log)
	if err != nil {
		return err
	}
	traces, err := openTraces(ctx, identity, proc.log)
	if err != nil {
		return err
	}
	var provider trace.TracerProvider
	proc.flushers = append(proc.flushers, proc.config.Metrics.Shutdown)
	if traces != nil {
		provider, proc.flushers = traces, append(proc.flushers, traces.Shutdown)
	}
	level := slog.LevelDebug
	if proc.options.logRequests {
		level = slog.LevelInfo
	}
	proc.config.Telemetry, err = service.NewTelemetry(proc.config.Metrics, provider, level)
	proc.config.Telemetry.Slow = proc.options.logSlow
	return err
}

// flushTelemetry runs before the engine closes, since a last push of metrics reads from it.
func (p *process) flushTelemetry() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	var flushing sync.WaitGroup
	for _, flush := range p.flushers {
		flushing.Go(func() {
			if err := flush(ctx); err != nil {
				otel.Handle(err)
			}
		})
	}
	flushing.Wait()
}

func openMetrics(ctx context.Context, identity *resource.Resource, log *slog.Logger) (_ *service.Metrics, err error) {
	var exporter sdkmetric.Exporter
	switch otlpProtocol("METRICS", log) {
	case "":
		return service.NewMetrics(sdkmetric.WithResource(identity))
	case "grpc":
		exporter, err = otlpmetricgrpc.New(ctx)
	default:
		exporter, err = otlpmetrichttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the OTLP exporter of metrics: %w", err)
	}
	return service.NewMetrics(sdkmetric.WithResource(identity), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
}

// openTraces returns nil if no exporter is asked for.
func openTraces(ctx context.Context, identity *resource.Resource, log *slog.Logger) (_ *sdktrace.TracerProvider, err error) {
	var exporter sdktrace.SpanExporter
	switch otlpProtocol("TRACES", log) {
	case "":
		return nil, nil //nolint:nilnil // no exporter is no error
	case "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	default:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("the OTLP exporter of traces: %w", err)
	}
	return sdktrace.NewTracerProvider(sdktrace.WithResource(identity), sdktrace.WithBatcher(exporter)), nil
}

// otlpProtocol returns the protocol by which TRACES or METRICS are to be exported, or "" for none.
// The exporters read the other OTEL_* variables themselves. The common endpoint turns on traces
// alone: metrics are scraped by default, and trace viewers answer a push of them with errors.
func otlpProtocol(signal string, log *slog.Logger) string {
	get := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	variable := "OTEL_" + signal + "_EXPORTER"
	wanted := get(variable) == "" && (get("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT") != "" || signal == "TRACES" && get("OTEL_EXPORTER_OTLP_ENDPOINT") != "")
	for name := range strings.SplitSeq(get(variable), ",") {
		name = strings.TrimSpace(name)
		switch name {
		case "otlp":
			wanted = true
		case "", "none", "prometheus":
		default:
			log.Warn("ignoring an exporter other than otlp", "variable", variable, "exporter", name)
		}
	}
	if !wanted || get("OTEL_SDK_DISABLED") == "true" {
		return ""
	}
	protocol := cmp.Or(get("OTEL_EXPORTER_OTLP_"+signal+"_PROTOCOL"), get("OTEL_EXPORTER_OTLP_PROTOCOL"), "http/protobuf")
	log.Info("exporting "+strings.ToLower(signal)+" over OTLP", "protocol", protocol)
	return protocol
}
