package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tensord/tensord/handlers"
	"github.com/tensord/tensord/internal/grpcapi"
	"github.com/tensord/tensord/internal/service"
)

// fatalDrain bounds the shutdown after a fatal fault, so that the process is gone within 30 s.
const fatalDrain = 20 * time.Second

// process is a server from its assembly to its exit. Its parts hook in before run.
type process struct {
	options *serveOptions
	log     *slog.Logger
	config  service.Config
	access  handlers.Access
	// grpc is nil unless its port is open.
	grpc *grpcapi.Server

	loaders   []func(context.Context) error
	reloaders []func()
	closers   []func()
	flushers  []func(context.Context) error
	signals   chan os.Signal
	hangUps   chan os.Signal
	fatal     chan error
}

func newProcess(o *serveOptions) *process {
	p := &process{options: o, log: o.logger(), signals: make(chan os.Signal, 2), hangUps: make(chan os.Signal, 1), fatal: make(chan error, 1)}
	p.config = service.Config{Version: version(), Log: p.log, Limits: o.limits}
	slog.SetDefault(p.log)
	signal.Notify(p.signals, syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(p.hangUps, syscall.SIGHUP)
	return p
}

// onLoad adds a step to the first load, which runs in order while the probes
// already answer. An error ends the process.
func (p *process) onLoad(load func(context.Context) error) { p.loaders = append(p.loaders, load) }

// onHangUp adds something to read again on SIGHUP.
func (p *process) onHangUp(what string, reload func() error) {
	p.reloaders = append(p.reloaders, func() {
		if err := reload(); err != nil {
			p.log.Error("could not reload "+what+"; the earlier ones stay in force", "error", err)
			return
		}
		p.log.Info("reloaded " + what)
	})
}

// onClose adds a step for after the last request. Steps run in reverse order.
func (p *process) onClose(closePart func()) { p.closers = append(p.closers, closePart) }

// abort makes the server drain and exit with an error. Any goroutine may call it.
func (p *process) abort(err error) {
	select {
	case p.fatal <- err:
	default:
	}
}

func (p *process) close() {
	signal.Stop(p.signals)
	p.flushTelemetry()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, closePart := range slices.Backward(p.closers) {
			closePart()
		}
	}()
	select {
	case <-done:
	case <-time.After(5 * time.Second): // a stuck GPU never lets go, and all that was promised is on disk already
		p.log.Warn("exiting before everything was released")
	}
}

func listenTCP(address *net.TCPAddr) (net.Listener, error) {
	network := "tcp"
	if address.IP.To4() != nil {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	return net.ListenTCP(network, address)
}

// listen serves a handler, and returns the server and the URL that it really has.
func (p *process) listen(address *net.TCPAddr, handler http.Handler, cert *certificate) (*http.Server, string, error) {
	listener, err := listenTCP(address)
	if err != nil {
		return nil, "", fmt.Errorf("%w; choose another address with --addr", err)
	}
	url := "http://" + listener.Addr().String()
	if cert != nil {
		listener, url = cert.secure(listener), "https://"+listener.Addr().String()
	}
	server := &http.Server{
		Handler:           handler,
		ConnState:         newLinger(),
		ReadHeaderTimeout: p.options.limits.SlowClient,
		IdleTimeout:       5 * time.Minute, // longer than a proxy's, so that the proxy is the one to close
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.abort(err)
		}
	}()
	return server, url, nil
}

func (p *process) run(ctx context.Context, address *net.TCPAddr) error {
	cert, err := p.options.access.certificate()
	if err != nil {
		return err
	}
	if cert != nil {
		p.onHangUp("the TLS certificate and key", cert.reload)
	}
	svc := service.New(p.config)
	server := &http.Server{}
	if !p.options.onlyGRPC {
		var url string
		server, url, err = p.listen(address, handlers.New(svc, p.access), cert)
		if err != nil {
			return err
		}
		p.log.Info("listening", "url", url, "version", p.config.Version, "keys", p.config.Keys != nil)
	}
	if err := p.serveGRPC(svc, cert); err != nil {
		_ = server.Close()
		return err
	}

	loading, stopLoading := context.WithCancel(ctx)
	loaded := make(chan struct{})
	go func() {
		defer close(loaded)
		p.load(loading, svc)
	}()
	p.onClose(func() { <-loaded })

	err = p.awaitEnd(ctx)
	stopLoading()
	p.shutDown(context.WithoutCancel(ctx), server, svc, err != nil)
	return err
}

func (p *process) load(ctx context.Context, svc *service.Service) {
	stop := every(5*time.Second, func(took time.Duration) {
		p.log.Info("still loading", "for", took, "tensors", p.config.Engine.Stats().Tensors, "models", len(p.config.Models.Totals()))
	})
	defer stop()
	for _, load := range p.loaders {
		if err := load(ctx); err != nil {
			p.abort(err)
			return
		}
	}
	svc.Started()
	p.log.Info("ready")
	debug.FreeOSMemory() // what starting left behind, which an idle server would keep for minutes
}

// awaitEnd serves SIGHUP until it is time to stop, and returns the fault if that is the reason.
func (p *process) awaitEnd(ctx context.Context) error {
	for {
		select {
		case <-p.hangUps:
			for _, reload := range p.reloaders {
				reload()
			}
		case received := <-p.signals:
			p.log.Info("shutting down", "signal", received.String())
			return nil
		case <-ctx.Done():
			return nil
		case err := <-p.fatal:
			return err
		}
	}
}

// shutDown fails readiness, lets work finish, stops listening, and then closes subscribers. A second signal cuts it short.
func (p *process) shutDown(ctx context.Context, server *http.Server, svc *service.Service, failed bool) {
	delay, timeout := p.options.shutdownDelay, p.options.shutdownDelay+p.options.shutdownTimeout
	if failed {
		delay, timeout = min(delay, fatalDrain/2), min(timeout, fatalDrain)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	go func() {
		select {
		case <-p.signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	svc.Drain(ctx, delay)
	svc.Hub.Close() // sends the bursts that it holds back
	var closing sync.WaitGroup
	closing.Go(func() { svc.Close(ctx) })
	if p.grpc != nil {
		closing.Go(func() { p.grpc.Shutdown(ctx) })
	}
	if server.Shutdown(ctx) != nil {
		p.log.Warn("closing connections whose requests did not finish in time")
		_ = server.Close()
	}
	closing.Wait()
}
