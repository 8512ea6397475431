package handlers

import (
	"net/http"

	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
)

// protocolRoutes are those of the Open Inference Protocol, apart from the probes.
func (s *Server) protocolRoutes() []route {
	routes := []route{
		{"GET", "/v2", service.RoleRead, "", serverMetadata},
		{"GET", "/v2/", service.RoleRead, "", serverMetadata},
		{"GET", "/v2/models/stats", service.RoleRead, "", statistics},
		{"POST", "/v2/repository/index", service.RoleRead, "", repositoryIndex},
		{"POST", "/v2/repository/models/{name}/load", service.RoleAdmin, "", loadModel},
		{"POST", "/v2/repository/models/{name}/unload", service.RoleAdmin, "", unloadModel},
	}
	for _, model := range []string{"/v2/models/{name}", "/v2/models/{name}/versions/{version}"} {
		routes = append(routes,
			route{"GET", model, service.RoleRead, "", modelMetadata},
			route{"GET", model + "/ready", service.RoleRead, "", modelReady},
			route{"GET", model + "/config", service.RoleRead, "", modelConfig},
			route{"GET", model + "/stats", service.RoleRead, "", statistics},
			route{"POST", model + "/infer", service.RoleUse, "", infer},
		)
	}
	return routes
}

// openModel opens the version that the path names.
func (c *call) openModel() (*models.Version, error) { return c.OpenModel(c.Name, c.Version) }

func serverMetadata(c *call) error { return c.json(http.StatusOK, c.ServerMetadata()) }

func modelMetadata(c *call) error {
	metadata, err := c.ModelMetadata(c.Name, c.Version)
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, metadata)
}

func modelReady(c *call) error {
	if err := c.ModelReady(c.Name, c.Version); err != nil {
		return err
	}
	return c.json(http.StatusOK, map[string]any{"name": c.Name, "ready": true})
}

func modelConfig(c *call) error {
	text, err := c.ModelConfig(c.Name, c.Version)
	if err != nil {
		return err
	}
	return c.send(http.StatusOK, typeJSON, append(text, '\n'))
}

func statistics(c *call) error {
	stats, err := c.Stats(c.Name, c.Version)
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, stats)
}
