package handlers

import (
	"net/http"

	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/tensor"
)

func (s *Server) modelRoutes() []route {
	return []route{
		{"GET", "/v1/models", service.RoleRead, "", listModels},
		{"PUT", "/v1/models/{name}", service.RoleAdmin, "device strict precision", putModel},
		{"GET", "/v1/models/{name}", service.RoleRead, "", func(c *call) error { return sendModel(c, http.StatusOK) }},
		{"DELETE", "/v1/models/{name}", service.RoleAdmin, "", deleteModel},
		{"GET", "/v1/models/{name}/plan", service.RoleRead, "shape... version device strict precision arch format", planModel},
	}
}

func listModels(c *call) error {
	infos, err := c.ListModels()
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, map[string]any{"models": infos})
}

func sendModel(c *call, status int) error {
	info, err := c.DescribeModel(c.Name)
	if err != nil {
		return err
	}
	return c.json(status, info)
}

func putModel(c *call) error {
	_, sessionErr := c.Session()
	given, err := c.givenOptions()
	if err := firstError(sessionErr, err, c.CheckChange(c.Name)); err != nil {
		return err
	}
	data, err := c.readModel()
	if err != nil {
		return err
	}
	var form formBody
	if c.isForm() {
		form.watch(data)
	}
	options := given.Options()
	created, err := c.PutModel(c.Name, data, models.Defaults{Device: options.Device, Strict: options.Strict, Precision: options.Precision})
	switch {
	case err != nil:
		return form.explain(err)
	case created:
		return sendModel(c, http.StatusCreated)
	}
	return sendModel(c, http.StatusOK)
}

func deleteModel(c *call) error {
	if err := c.DeleteModel(c.Name); err != nil {
		return err
	}
	return c.noContent()
}

func planModel(c *call) error {
	given, givenErr := c.givenOptions()
	query, err := c.planQuery()
	shapes := map[string]tensor.Shape{}
	for _, text := range c.query["shape"] {
		err = firstError(err, models.ParseShape(text, shapes))
	}
	if err := firstError(givenErr, err); err != nil {
		return err
	}
	v, err := c.OpenModel(c.Name, c.query.Get("version"))
	if err != nil {
		return err
	}
	planned, err := c.PlanModel(v, &given, shapes, query.arch)
	if err != nil {
		return err
	}
	return c.sendPlan(planned, query.format)
}
