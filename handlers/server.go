// Package handlers is tensord's HTTP and WebSocket interface: a codec over package service.
// A handler decodes, calls and encodes.
//
// It serves cmd/server, and is not promised to other programs.
package handlers

import (
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/tensord/tensord/internal/service"
)

// Server answers HTTP requests.
type Server struct {
	*service.Service
	access Access
	router *chi.Mux
}

// New returns a server with all routes.
func New(svc *service.Service, access Access) *Server {
	s := &Server{Service: svc, access: access, router: chi.NewRouter()}
	for _, rt := range s.routes() {
		handler := s.handler(rt)
		s.router.Method(rt.method, rt.pattern, handler)
		if rt.method == http.MethodGet {
			s.router.Method(http.MethodHead, rt.pattern, handler)
		}
	}
	s.router.NotFound(s.handler(route{role: service.RoleNone, handle: unknownRoute}))
	s.router.MethodNotAllowed(s.handler(route{role: service.RoleNone, handle: s.wrongMethod}))
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.router.ServeHTTP(w, r) }

// handler wraps a route in all that every request goes through.
func (s *Server) handler(rt route) http.HandlerFunc {
	described := rt.describe()
	return func(w http.ResponseWriter, r *http.Request) {
		c := s.newCall(w, r, described)
		defer c.End()
		if err := s.dispatch(c, &rt); err != nil {
			c.fail(err)
		}
	}
}

func (s *Server) dispatch(c *call, rt *route) error {
	if answered, err := s.access.checkBrowser(c, rt.role); answered || err != nil {
		return err
	}
	// A malformed request does not wait for admission, but only a valid key learns what is wrong with it.
	if err := firstError(c.parseQuery(rt), c.refuseIgnoredCondition(rt)); err != nil {
		return firstError(c.Authorize(), err)
	}
	return c.Serve(func() error { return rt.handle(c) })
}
