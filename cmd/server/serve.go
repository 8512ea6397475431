package main

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tensord/tensord/internal/recycle"
	"github.com/tensord/tensord/internal/service"
)

// serveOptions are the flags of serve. Each part of the server keeps its own in a struct with a register method.
type serveOptions struct {
	addr        string
	metricsAddr string
	grpcAddr    string
	// grpcOptional lets the server start without gRPC if its port is taken.
	grpcOptional bool
	onlyGRPC     bool
	// grpcCert, if not nil, replaces the certificate of --tls-cert for gRPC.
	grpcCert    *certificate
	logLevel    slog.Level
	logJSON     bool
	logRequests bool
	logSlow     time.Duration
	// logTo is standard error if nil.
	logTo           io.Writer
	shutdownDelay   time.Duration
	shutdownTimeout time.Duration
	limits          service.Limits
	engine          engineOptions
	models          modelOptions
	access          accessOptions
	watch           watchOptions
	// triton is set by the tritonserver command.
	triton *tritonOptions
}

func newServeCommand() *cobra.Command {
	var options serveOptions
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long:  "Runs the server until SIGTERM or SIGINT. Any address but loopback needs keys, or --no-auth.",
		Example: "  tensord serve\n" +
			"  tensord serve --models ./models --data ./data --precision fp16\n" +
			"  tensord serve --addr 0.0.0.0:8000 --api-keys keys.txt --strict",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options.logTo = command.ErrOrStderr()
			return serve(command.Context(), &options)
		},
	}
	options.register(command.Flags())
	return command
}

func (o *serveOptions) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&o.addr, "addr", "127.0.0.1:8000", "`HOST:PORT` to listen on; port 0 takes a free one")
	flags.StringVar(&o.grpcAddr, "grpc-addr", "", "`HOST:PORT` that serves gRPC, with the same keys and TLS")
	flags.StringVar(&o.metricsAddr, "metrics-addr", "", "`HOST:PORT` that serves /metrics alone, without a key or TLS")
	inSection(flags, "Computing", o.engine.register)
	inSection(flags, "Tensors", o.engine.registerStore)
	inSection(flags, "Models", o.models.register)
	inSection(flags, "Access", o.access.register)
	inSection(flags, "Limits", o.registerLimits)
	inSection(flags, "Events", o.watch.register)
	inSection(flags, "Shutdown and log", o.registerShutdownAndLog)
}

func (o *serveOptions) registerShutdownAndLog(flags *pflag.FlagSet) {
	flags.DurationVar(&o.shutdownDelay, "shutdown-delay", 0, "time to go on serving after SIGTERM, with readiness failing")
	o.shutdownTimeout = 65 * time.Second
	flags.Var(durationFlag(&o.shutdownTimeout), "shutdown-timeout", "time that requests in flight get to finish at shutdown")
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "least `LEVEL` to log: debug, info, warn or error")
	flags.BoolVar(&o.logJSON, "log-json", false, "log JSON lines")
	flags.BoolVar(&o.logRequests, "log-requests", false, "log each request at the level info, not debug")
	flags.Var(durationFlag(&o.logSlow), "log-slow", "log each request that computes and takes so long, with its phases, shapes and batch (default: none)")
}

func (o *serveOptions) registerLimits(flags *pflag.FlagSet) {
	o.limits = service.DefaultLimits()
	flags.Var(sizeFlag(&o.limits.JSONBytes), "max-json-bytes", "largest JSON or CSV body, after decompression")
	flags.Var(countFlag(&o.limits.JSONDepth), "max-json-depth", "deepest nesting of JSON")
	flags.Var(countFlag(&o.limits.JSONValues), "max-json-values", "most tensor values in a JSON answer")
	flags.Var(countFlag(&o.limits.Waiting), "max-waiting", "most requests that wait or run at once")
	flags.Var(countFlag(&o.limits.Streams), "max-streams", "most open sockets for work and gRPC streams, and most open sequences of a model")
	flags.Var(durationFlag(&o.limits.SlowClient), "slow-client-timeout", "time in which a client must send its headers, and move each MiB")
	flags.Var(durationFlag(&o.limits.MemoryWait), "memory-wait", "time that a request waits for host memory which others hold")
	o.models.registerLimits(flags)
}

func (o *serveOptions) logger() *slog.Logger {
	out, options := cmp.Or[io.Writer](o.logTo, os.Stderr), &slog.HandlerOptions{Level: o.logLevel}
	if o.logJSON {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// serve puts the server together, and runs it until a signal or a fatal fault.
func serve(ctx context.Context, o *serveOptions) error {
	proc := newProcess(o)
	defer proc.close()
	address, err := net.ResolveTCPAddr("tcp", o.addr)
	if err != nil {
		return usagef("--addr %q: %w", o.addr, err)
	}
	proc.access, proc.config.Keys, err = o.access.open(address)
	if err != nil {
		return err
	}
	if keys := proc.config.Keys; keys != nil {
		proc.onHangUp("the API keys", keys.Reload)
	}
	// Each part fills its fields of proc.config, and may use the parts before it.
	for _, attach := range []func(context.Context, *process) error{
		attachTelemetry,
		attachEvents,
		attachEngine,
		attachModels,
		attachTriton,
		attachMetricsPort,
	} {
		if err := attach(ctx, proc); err != nil {
			return err
		}
	}
	if err := proc.config.Metrics.ObserveEngine(proc.config.Engine, proc.config.Models); err != nil {
		return err
	}
	_, _, memoryLimit := proc.config.HostMemory.Usage()
	go recycle.KeepHeadroom(ctx, memoryLimit)
	return proc.run(ctx, address)
}
