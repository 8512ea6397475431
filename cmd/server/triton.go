package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ignoredTritonFlags take a value, and have no meaning here.
const ignoredTritonFlags = `
	grpc-header-forward-pattern grpc-infer-allocation-pool-size grpc-infer-thread-count
	grpc-infer-response-compression-level grpc-max-response-pool-size
	grpc-root-cert grpc-keepalive-time grpc-keepalive-timeout grpc-keepalive-permit-without-calls
	grpc-http2-max-pings-without-data grpc-http2-min-recv-ping-interval-without-data grpc-http2-max-ping-strikes
	grpc-max-connection-age grpc-max-connection-age-grace reuse-grpc-port
	http-thread-count http-header-forward-pattern http-max-input-size reuse-http-port
	allow-gpu-metrics allow-cpu-metrics metrics-interval-ms metrics-config allow-sagemaker allow-vertex-ai allow-client-shm
	id exit-on-error model-namespacing strict-model-config model-load-thread-count model-load-retry-count model-load-gpu-limit
	sagemaker-port sagemaker-safe-port-range sagemaker-thread-count vertex-ai-port vertex-ai-thread-count vertex-ai-default-model
	trace-file trace-level trace-rate trace-count trace-log-frequency
	log-info log-warning log-error log-format log-file trace-config cache-config cache-directory response-cache-byte-size
	backend-config backend-directory repoagent-directory host-policy rate-limit rate-limit-resource buffer-manager-thread-count
	pinned-memory-pool-byte-size cuda-memory-pool-byte-size cuda-virtual-address-size min-supported-compute-capability enable-peer-access`

// tritonOptions are the flags that tritonserver has beyond those of serve.
type tritonOptions struct {
	httpHost, metricsHost   string
	httpPort, metricsPort   uint16
	allowHTTP, allowMetrics bool
	verbose                 bool
	grpc                    tritonGRPCOptions
	exitSeconds             uint32
	// ignored names the flags that were given and change nothing.
	ignored []string
}

func newTritonCommand() *cobra.Command { return tritonCommand(serve) }

func tritonCommand(run func(context.Context, *serveOptions) error) *cobra.Command {
	options := serveOptions{triton: &tritonOptions{}}
	command := &cobra.Command{
		Use:   "tritonserver",
		Short: "Run the server with Triton's flags and defaults",
		Long: "Runs the server on all addresses, with gRPC on a second port, and /metrics alone and without a key on a third.\n" +
			"It takes the flags of serve too. Triton's flags that have no meaning here are logged and ignored.",
		Example: "  TENSORD_NO_AUTH=1 tensord tritonserver --model-repository=/models",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := options.triton.apply(command.Flags(), &options); err != nil {
				return err
			}
			return run(command.Context(), &options)
		},
	}
	options.triton.register(command.Flags())
	options.register(command.Flags())
	command.Flags().Lookup("addr").Hidden = true
	readiness := command.Flags().Lookup("strict-readiness")
	readiness.Value, readiness.NoOptDefVal = switchFlag(&options.models.strictReadiness), ""
	return command
}

func parseSwitch(text string) (bool, error) {
	text = strings.ToLower(text)
	return strconv.ParseBool(cmp.Or(map[string]string{"on": "1", "off": "0"}[text], text))
}

// switchFlag takes its value as the next word too, as Triton's switches do and a plain boolean flag would not.
func switchFlag(target *bool) pflag.Value {
	return checkedFlag[bool]{target: target, typeName: "true|false", parse: parseSwitch}
}

func (o *tritonOptions) register(flags *pflag.FlagSet) {
	o.allowHTTP, o.allowMetrics = true, true
	flags.StringVar(&o.httpHost, "http-address", "0.0.0.0", "`HOST` to listen on")
	flags.Uint16Var(&o.httpPort, "http-port", 8000, "`PORT` to listen on")
	flags.Var(switchFlag(&o.allowHTTP), "allow-http", "open the port for HTTP")
	o.grpc.register(flags)
	flags.StringVar(&o.metricsHost, "metrics-address", "", "`HOST` for /metrics (default: that of --http-address)")
	flags.Uint16Var(&o.metricsPort, "metrics-port", 8002, "`PORT` for /metrics")
	flags.Var(switchFlag(&o.allowMetrics), "allow-metrics", "open the port for /metrics")
	flags.Uint32Var(&o.exitSeconds, "exit-timeout-secs", 30, "seconds that requests in flight get to finish at shutdown")
	flags.Var(checkedFlag[bool]{target: &o.verbose, typeName: "level", parse: func(text string) (bool, error) {
		if level, err := strconv.Atoi(text); err == nil {
			return level > 0, nil
		}
		return parseSwitch(text)
	}}, "log-verbose", "above 0, log at the level debug")
	for name := range strings.FieldsSeq(ignoredTritonFlags) {
		flags.StringArray(name, nil, "")
		flags.Lookup(name).Hidden = true
	}
	flags.Func("http-restricted-api", "refused", func(string) error {
		return errors.New("ignoring it would open what it closes; give keys their roles with --api-keys")
	})
	flags.Lookup("http-restricted-api").Hidden = true
	flags.Bool("disable-auto-complete-config", false, "")
	flags.Lookup("disable-auto-complete-config").Hidden = true
}

// apply turns Triton's flags into those of serve. Where both are given, Triton's win.
func (o *tritonOptions) apply(flags *pflag.FlagSet, into *serveOptions) error {
	host, port := o.httpHost, strconv.Itoa(int(o.httpPort))
	if flags.Changed("addr") {
		addrHost, addrPort, err := net.SplitHostPort(into.addr)
		if err != nil {
			return fmt.Errorf("--addr: %w", err)
		}
		if !flags.Changed("http-address") {
			host = addrHost
		}
		if !flags.Changed("http-port") {
			port = addrPort
		}
	}
	into.addr = net.JoinHostPort(host, port)
	if err := o.grpc.apply(flags, host, into); err != nil {
		return err
	}
	if !o.allowHTTP {
		if into.grpcAddr == "" {
			return errors.New("--allow-http=false leaves nothing to serve without gRPC")
		}
		into.addr, into.grpcOptional, into.onlyGRPC = into.grpcAddr, false, true
	}
	o.metricsHost = cmp.Or(o.metricsHost, host)
	switch {
	case !o.allowMetrics:
		into.metricsAddr = ""
	case into.metricsAddr == "" || flags.Changed("metrics-address") || flags.Changed("metrics-port"):
		into.metricsAddr = net.JoinHostPort(o.metricsHost, strconv.Itoa(int(o.metricsPort)))
	}
	if flags.Changed("exit-timeout-secs") || !flags.Changed("shutdown-timeout") {
		into.shutdownTimeout = time.Duration(o.exitSeconds) * time.Second
	}
	if o.verbose {
		into.logLevel = slog.LevelDebug
	}
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Hidden && flag.Usage == "" {
			o.ignored = append(o.ignored, "--"+flag.Name)
		}
	})
	return nil
}

func attachTriton(_ context.Context, proc *process) error {
	o := proc.options.triton
	if o == nil {
		return nil
	}
	if o.grpc.unguarded() {
		proc.log.Warn("going on without gRPC, since --grpc-use-ssl-mutual and --grpc-restricted-protocol are not supported; guard it with --api-keys")
	}
	if len(o.ignored) > 0 {
		proc.log.Info("ignoring Triton's flags that have no meaning here", "flags", strings.Join(o.ignored, " "))
	}
	return nil
}
