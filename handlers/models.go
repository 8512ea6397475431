package handlers

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/tensor"
)

func (s *Server) modelRoutes() []route {
	return []route{
		{"GET", "/v1/models", service.RoleRead, "", listModels},
		{"PUT", "/v1/models/{name}", service.RoleAdmin, "device strict precision version pin state...", putModel},
		{"GET", "/v1/models/{name}", service.RoleRead, "", getModel},
		{"DELETE", "/v1/models/{name}", service.RoleAdmin, "version", deleteModel},
		{"GET", "/v1/models/{name}/plan", service.RoleRead, "shape... version device strict precision arch format", planModel},
	}
}

func listModels(c *call) error {
	infos, err := c.ListModels()
	if err != nil {
		return err
	}
	// OpenAI's clients read only data.
	withTasks := slices.DeleteFunc(slices.Clone(infos), func(info map[string]any) bool { return info["task"] == nil })
	return c.json(http.StatusOK, map[string]any{"models": infos, "object": "list", "data": withTasks, "downloads": c.ListDownloads()})
}

func getModel(c *call) error {
	info, err := c.DescribeModel(c.Name)
	if err != nil {
		return err
	}
	return c.json(http.StatusOK, info)
}

func putModel(c *call) error {
	_, sessionErr := c.Session()
	given, err := c.givenOptions()
	options := given.Options()
	upload := models.Upload{Defaults: models.Defaults{Device: options.Device, Strict: options.Strict, Precision: options.Precision}}
	upload.State = c.query["state"]
	err = firstError(sessionErr, err, queryValue(c, "version", &upload.Version, models.ParseVersion), queryValue(c, "pin", &upload.Pin, parseBool))
	if err := firstError(err, c.CheckChange(c.Name)); err != nil {
		return err
	}
	body, err := c.content()
	if err != nil {
		return err
	}
	body.stream()
	upload.Body, upload.Size = &modelBody{content: body}, body.size
	var form *formBody
	if c.isForm() {
		form = &formBody{Reader: upload.Body}
		upload.Body = form
	}
	done, err := c.PutModel(c.Name, upload)
	if err != nil {
		return form.explain(err)
	}
	info, err := c.DescribeModel(c.Name)
	if err != nil {
		return err
	}
	if len(done.Broken) > 0 {
		info["breaks"] = done.Broken
		c.warn(fmt.Sprintf("the model no longer fits %s, which cannot answer now", strings.Join(done.Broken, ", ")))
	}
	if done.Created {
		return c.json(http.StatusCreated, info)
	}
	return c.json(http.StatusOK, info)
}

func deleteModel(c *call) error {
	version := 0
	if err := queryValue(c, "version", &version, models.ParseVersion); err != nil {
		return err
	}
	if err := c.DeleteModel(c.Name, version); err != nil {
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
