package handlers

import (
	"net/http"

	"github.com/tensord/tensord/internal/service"
)

func (s *Server) probeRoutes() []route {
	return []route{
		{"GET", "/v2/health/live", service.RoleNone, "", probe("live", s.Live)},
		{"GET", "/v2/health/ready", service.RoleNone, "", probe("ready", s.Ready)},
	}
}

func probe(field string, check func() error) func(*call) error {
	return func(c *call) error {
		if err := check(); err != nil {
			return err
		}
		return c.json(http.StatusOK, map[string]bool{field: true})
	}
}
