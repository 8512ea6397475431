package handlers

import (
	"net/http"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

func (s *Server) metricRoutes() []route {
	return []route{{"GET", "/metrics", service.RoleRead, "", s.serveMetrics}}
}

func (s *Server) serveMetrics(c *call) error {
	if s.Metrics == nil {
		return fault.Errorf(fault.NotFound, "this server has no metrics")
	}
	c.Status = http.StatusOK
	_ = http.NewResponseController(c.w).SetWriteDeadline(c.Start.Add(s.Limits.SlowClient))
	s.Metrics.ServeHTTP(c.w, c.r)
	return nil
}
