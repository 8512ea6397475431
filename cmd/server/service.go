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
	"slices"
	"syscall"
	"time"

	"github.com/tensord/tensord/handlers"
)

// fatalDrain bounds the shutdown after a fatal fault, so that the process is gone within 30 s.
const fatalDrain = 20 * time.Second

// service is a server from its assembly to its exit. Its parts hook in before run.
type service struct {
	options *serveOptions
	log     *slog.Logger
	config  handlers.Config

	loaders   []func(context.Context) error
	reloaders []func()
	closers   []func()
	flushers  []func(context.Context) error
	signals   chan os.Signal
	hangUps   chan os.Signal
	fatal     chan error
}

func newService(o *serveOptions) *service {
	s := &service{options: o, log: o.logger(), signals: make(chan os.Signal, 2), hangUps: make(chan os.Signal, 1), fatal: make(chan error, 1)}
	s.config = handlers.Config{Version: version(), Log: s.log, Limits: o.limits}
	slog.SetDefault(s.log)
	signal.Notify(s.signals, syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(s.hangUps, syscall.SIGHUP)
	return s
}

// onLoad adds a step to the first load, which runs in order while the probes
// already answer. An error ends the process.
func (s *service) onLoad(load func(context.Context) error) { s.loaders = append(s.loaders, load) }

// onHangUp adds something to read again on SIGHUP.
func (s *service) onHangUp(what string, reload func() error) {
	s.reloaders = append(s.reloaders, func() {
		if err := reload(); err != nil {
			s.log.Error("could not reload "+what+"; the earlier ones stay in force", "error", err)
			return
		}
		s.log.Info("reloaded " + what)
	})
}

// onClose adds a step for after the last request. Steps run in reverse order.
func (s *service) onClose(closePart func()) { s.closers = append(s.closers, closePart) }

// abort makes the server drain and exit with an error. Any goroutine may call it.
func (s *service) abort(err error) {
	select {
	case s.fatal <- err:
	default:
	}
}

func (s *service) close() {
	signal.Stop(s.signals)
	s.flushTelemetry()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, closePart := range slices.Backward(s.closers) {
			closePart()
		}
	}()
	select {
	case <-done:
	case <-time.After(5 * time.Second): // a stuck GPU never lets go, and all that was promised is on disk already
		s.log.Warn("exiting before everything was released")
	}
}

// listen serves a handler, and returns the server and the URL that it really has.
func (s *service) listen(address *net.TCPAddr, handler http.Handler, cert *certificate) (*http.Server, string, error) {
	network := "tcp"
	if address.IP.To4() != nil {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	var listener net.Listener
	listener, err := net.ListenTCP(network, address)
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
		ReadHeaderTimeout: s.options.limits.SlowClient,
		IdleTimeout:       5 * time.Minute, // longer than a proxy's, so that the proxy is the one to close
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.abort(err)
		}
	}()
	return server, url, nil
}

func (s *service) run(ctx context.Context, address *net.TCPAddr) error {
	cert, err := s.options.access.certificate()
	if err != nil {
		return err
	}
	if cert != nil {
		s.onHangUp("the TLS certificate and key", cert.reload)
	}
	api := handlers.New(s.config)
	server, url, err := s.listen(address, api, cert)
	if err != nil {
		return err
	}
	s.log.Info("listening", "url", url, "version", s.config.Version, "keys", s.config.Access.Keys != nil)

	loading, stopLoading := context.WithCancel(ctx)
	loaded := make(chan struct{})
	go func() {
		defer close(loaded)
		s.load(loading, api)
	}()
	s.onClose(func() { <-loaded })

	err = s.awaitEnd(ctx)
	stopLoading()
	s.shutDown(context.WithoutCancel(ctx), server, api, err != nil)
	return err
}

func (s *service) load(ctx context.Context, api *handlers.Server) {
	stop := every(5*time.Second, func(took time.Duration) {
		s.log.Info("still loading", "for", took, "tensors", s.config.Engine.Stats().Tensors, "models", len(s.config.Models.Totals()))
	})
	defer stop()
	for _, load := range s.loaders {
		if err := load(ctx); err != nil {
			s.abort(err)
			return
		}
	}
	api.Started()
	s.log.Info("ready")
}

// awaitEnd serves SIGHUP until it is time to stop, and returns the fault if that is the reason.
func (s *service) awaitEnd(ctx context.Context) error {
	for {
		select {
		case <-s.hangUps:
			for _, reload := range s.reloaders {
				reload()
			}
		case received := <-s.signals:
			s.log.Info("shutting down", "signal", received.String())
			return nil
		case <-ctx.Done():
			return nil
		case err := <-s.fatal:
			return err
		}
	}
}

// shutDown fails readiness, lets work finish, stops listening, and then closes subscribers. A second signal cuts it short.
func (s *service) shutDown(ctx context.Context, server *http.Server, api *handlers.Server, failed bool) {
	delay, timeout := s.options.shutdownDelay, s.options.shutdownDelay+s.options.shutdownTimeout
	if failed {
		delay, timeout = min(delay, fatalDrain/2), min(timeout, fatalDrain)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	go func() {
		select {
		case <-s.signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	api.Drain(ctx, delay)
	api.Hub.Close() // sends the bursts that it holds back
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		api.Close(ctx)
	}()
	if server.Shutdown(ctx) != nil {
		s.log.Warn("closing connections whose requests did not finish in time")
		_ = server.Close()
	}
	<-closed
}
