package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/service"
)

// fatalNotice is how long the server goes on answering after a fatal fault, so
// that probes and clients can learn the reason.
const fatalNotice = 3 * time.Second

// watchOptions are the flags for events and health.
type watchOptions struct {
	hub          events.HubConfig
	policy       string
	pollInterval time.Duration
	library      string
}

func (o *watchOptions) register(flags *pflag.FlagSet) {
	o.hub = events.HubConfig{MaxSubscribers: events.DefaultMaxSubscribers, Queue: events.DefaultQueue, History: events.DefaultHistory}
	o.pollInterval = events.DefaultPollInterval
	flags.StringVar(&o.policy, "health-policy", "", "`FAULT=HEALTH,...` in place of the defaults, such as xid:63=unhealthy,slowdown=healthy")
	flags.Var(durationFlag(&o.pollInterval), "poll-interval", "time between readings of each device")
	registerNVML(flags, &o.library)
	flags.Var(countFlag(&o.hub.MaxSubscribers), "max-subscribers", "most WebSockets and long polls on events")
	flags.Var(countFlag(&o.hub.Queue), "event-queue", "most events that one subscriber holds, and that are kept of tensor and of telemetry")
	flags.Var(countFlag(&o.hub.History), "event-history", "most events that are kept of all other types")
}

func registerNVML(flags *pflag.FlagSet, library *string) {
	flags.StringVar(library, "nvml-library", "", "`PATH` of libnvidia-ml.so.1, if it is not where libcuda is sought")
}

// findNVML loads no library if one is given, since the first to be loaded would stand in for all of its name.
func findNVML(given string) string {
	if given != "" {
		return given
	}
	return gpu.FindNVML()
}

// attachEvents sets up the hub and the monitor.
func attachEvents(_ context.Context, proc *process) error {
	o := proc.options.watch
	policy, err := events.ParsePolicy(o.policy)
	if err != nil {
		return usagef("--health-policy: %w", err)
	}
	o.hub.Logger = proc.log
	hub := events.NewHub(o.hub)
	monitor := events.NewMonitor(hub, events.MonitorConfig{Policy: policy, PollInterval: o.pollInterval, Library: findNVML(o.library)})
	proc.config.Devices = service.NewDevices(hub, monitor)
	proc.onClose(monitor.Close)
	return proc.config.Metrics.ObserveDevices(proc.config.Devices)
}

// watched wraps the function that opens the GPUs, so that the engine gets none
// whose health has not been judged. From then on a fatal fault ends the process.
func (p *process) watched(cpu backend.Backend, open func() ([]backend.Backend, error)) func() ([]backend.Backend, error) {
	ctx, stop := context.WithCancel(context.Background())
	p.onClose(stop)
	late := false
	return func() ([]backend.Backend, error) {
		gpus, err := open()
		devices := p.config.Devices
		switch notYet := errors.Is(err, backend.ErrNotYet); {
		case notYet && late:
			return nil, err
		case notYet:
			devices.WatchHost(ctx, cpu)
			late = true
		case late:
			devices.Watch(ctx, gpus)
			p.log.Info("the wait for the NVIDIA driver is over", "gpus", len(gpus), "error", err)
		default:
			devices.Watch(ctx, append(slices.Clone(gpus), cpu))
		}
		if err := devices.Monitor.NVML().Err; err != nil {
			p.log.Info("there will be no GPU events or telemetry", "reason", err)
		}
		if len(gpus) > 0 {
			go p.abortOnFatalFault(ctx)
		}
		return gpus, err
	}
}

func (p *process) abortOnFatalFault(ctx context.Context) {
	fault := p.config.AwaitFatalFault(ctx)
	if fault == nil {
		return
	}
	select {
	case <-time.After(fatalNotice):
		p.abort(fault)
	case <-ctx.Done():
	}
}
