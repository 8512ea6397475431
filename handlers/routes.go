package handlers

import (
	"cmp"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/tensord/tensord"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/store"
)

// route is one method on one path.
type route struct {
	method, pattern string
	// role is the least that a key must have.
	role service.Role
	// query names the parameters that the route takes, with spaces between and "..."
	// after one that may repeat. On /v1 any other is refused.
	query string
	// handle answers through the call, or returns an error for errors.go to answer.
	handle func(*call) error
}

func (rt *route) describe() service.Route {
	described := service.Route{Name: cmp.Or(rt.pattern, "unmatched"), Role: rt.role, Infers: strings.HasSuffix(rt.pattern, "/infer")}
	switch {
	case strings.HasPrefix(rt.pattern, "/v1/tensors/"):
		described.Subject = "tensor"
	case strings.Contains(rt.pattern, "/models/{name}"):
		described.Subject = "model"
	case strings.HasPrefix(rt.pattern, "/v1/ops/"):
		described.Subject = "op"
	}
	return described
}

// routes lists every route. openapi.yaml describes the same ones, which a test checks.
func (s *Server) routes() []route {
	return slices.Concat(
		s.tensorRoutes(),
		s.computeRoutes(),
		s.modelRoutes(),
		s.taskRoutes(),
		s.generateRoutes(),
		s.protocolRoutes(),
		s.deviceRoutes(),
		s.eventRoutes(),
		s.probeRoutes(),
		s.metricRoutes(),
		dashboardRoutes(),
		[]route{
			{"GET", "/v1/runtime", service.RoleRead, "", getRuntime},
			{"GET", "/openapi.yaml", service.RoleNone, "", serveSpec},
		},
	)
}

func serveSpec(c *call) error {
	_, err := io.WriteString(c.respond(http.StatusOK, "application/yaml", int64(len(tensord.OpenAPI))), tensord.OpenAPI)
	return err
}

// servingRoute matches TensorFlow Serving's routes, which look like ours.
var servingRoute = regexp.MustCompile(`^/v1/models/(.+):\w+$`)

func unknownRoute(c *call) error {
	if match := servingRoute.FindStringSubmatch(c.r.URL.Path); match != nil {
		return fault.Errorf(fault.NotFound, "there is no route %.200q; run a model with POST %.200q", c.r.URL.Path, "/v2/models/"+match[1]+"/infer")
	}
	if name, found := strings.CutPrefix(c.r.URL.Path, "/v1/tensors/"); found && (name == "" || c.r.Method == http.MethodPut) {
		if err := store.CheckName("tensor", name); err != nil {
			return err
		}
	}
	if clean := path.Clean(c.r.URL.EscapedPath()); clean != c.r.URL.EscapedPath() && len(c.server.methodsOf(clean)) > 0 {
		return fault.Errorf(fault.NotFound, "there is no route %.200q, but there is %.200q", c.r.URL.Path, clean)
	}
	return fault.Errorf(fault.NotFound, "there is no route %s %.200q; GET /openapi.yaml lists them", c.r.Method, c.r.URL.Path)
}

func (s *Server) methodsOf(escapedPath string) (allowed []string) {
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "DELETE"} {
		if s.router.Match(chi.NewRouteContext(), method, escapedPath) {
			allowed = append(allowed, method)
		}
	}
	return allowed
}

func (s *Server) wrongMethod(c *call) error {
	allowed := s.methodsOf(c.r.URL.EscapedPath())
	if len(allowed) == 0 || servingRoute.MatchString(c.r.URL.Path) {
		return unknownRoute(c)
	}
	c.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return fault.Errorf(fault.MethodNotAllowed, "%.200q takes %s, not %.20s", c.r.URL.Path, strings.Join(allowed, ", "), c.r.Method)
}
