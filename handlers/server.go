// Package handlers is tensord's HTTP and WebSocket interface. A handler decodes,
// calls and encodes; access, limits and errors are each dealt with in one place.
//
// It serves cmd/server, and is not promised to other programs.
package handlers

import (
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/go-chi/chi/v5"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
)

// Config is what a Server is made of.
type Config struct {
	Version string
	Log     *slog.Logger
	Access  Access
	Limits  Limits
	Engine  *engine.Engine
	Models  *models.Repository
	// CPUOps are the operators that the engine keeps off GPUs.
	CPUOps []string
	// CPU and CUDA describe the processors.
	CPU  CPUInfo
	CUDA func() CUDAInfo
	// HostMemory is the account that bodies, decoded inputs and unsent answers count against.
	HostMemory *backend.Account
	*Devices
	// NeedGPU makes readiness depend on a usable GPU, as --strict does.
	NeedGPU bool
	Metrics *Metrics
	// Telemetry may be nil.
	Telemetry *Telemetry
}

// Server answers HTTP requests. Until Started is called, those that compute or touch tensors wait.
type Server struct {
	Config
	lifecycle
	router *chi.Mux
	// memoryTurn is held by the one request that may wait for memory while it holds much.
	memoryTurn sync.Mutex
	// garbage is the memory that requests have released since it last went back to the system.
	garbage atomic.Int64
}

// New returns a server with all routes.
func New(config Config) *Server {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	if config.Devices == nil {
		config.Devices = noDevices()
	}
	config.Limits.fillDefaults()
	s := &Server{Config: config, router: chi.NewRouter()}
	s.init()
	for _, rt := range s.routes() {
		handler := s.handler(rt)
		s.router.Method(rt.method, rt.pattern, handler)
		if rt.method == http.MethodGet {
			s.router.Method(http.MethodHead, rt.pattern, handler)
		}
	}
	s.router.NotFound(s.handler(route{role: roleNone, handle: unknownRoute}))
	s.router.MethodNotAllowed(s.handler(route{role: roleNone, handle: s.wrongMethod}))
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.router.ServeHTTP(w, r) }

// handler wraps a route in all that every request goes through.
func (s *Server) handler(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := s.newCall(w, r, &rt)
		defer s.leave(s.enter(rt.isWork()))
		defer c.releaseAll()
		if s.Telemetry != nil {
			s.Telemetry.begin(c)
			defer s.Telemetry.end(c)
		}
		if err := s.dispatch(c, &rt); err != nil {
			c.fail(err)
		}
	}
}

func (s *Server) dispatch(c *call, rt *route) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if cause == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				panic(cause)
			}
			c.logger().Error("a request panicked", "panic", cause, "stack", string(debug.Stack()))
			err = errPanicked
		}
	}()
	if answered, err := s.Access.checkBrowser(c, rt.role); answered || err != nil {
		return err
	}
	if err := s.Access.checkKey(c, rt.role); err != nil {
		return err
	}
	if err := firstError(c.parseQuery(rt), c.refuseIgnoredCondition(rt)); err != nil {
		return err
	}
	if rt.isWork() {
		if err := s.admit(c); err != nil {
			return err
		}
	}
	return rt.handle(c)
}
