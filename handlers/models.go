package handlers

import (
	"net/http"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/tensor"
)

func (s *Server) modelRoutes() []route {
	return []route{
		{"GET", "/v1/models", roleRead, "", s.listModels},
		{"PUT", "/v1/models/{name}", roleAdmin, "device strict precision", s.putModel},
		{"GET", "/v1/models/{name}", roleRead, "", func(c *call) error { return s.sendModel(c, http.StatusOK) }},
		{"DELETE", "/v1/models/{name}", roleAdmin, "", s.deleteModel},
		{"GET", "/v1/models/{name}/plan", roleRead, "shape... version device strict precision arch format", s.planModel},
	}
}

func describePorts(ports []engine.Port) []map[string]any {
	described := make([]map[string]any, len(ports))
	for i, port := range ports {
		fields := map[string]any{"name": port.Name}
		if port.DType.Valid() {
			fields["dtype"] = port.DType.String()
		}
		if !port.AnyRank {
			fields["shape"] = append([]int{}, port.Shape...)
		}
		if slices.ContainsFunc(port.Symbols, func(symbol string) bool { return symbol != "" }) {
			fields["symbols"] = port.Symbols
		}
		if port.Optional {
			fields["optional"] = true
		}
		described[i] = fields
	}
	return described
}

func (s *Server) describeModel(c *call, status models.Status, session string) map[string]any {
	info := map[string]any{"name": status.Name, "state": status.State, "versions": status.Versions, "persisted": status.Persisted}
	if status.State == "" {
		info["state"], status.Reason = models.StateUnavailable, "it is in a repository, and was not loaded"
	}
	setText := func(in map[string]any, key, text string) {
		if text != "" {
			in[key] = text
		}
	}
	setText(info, "reason", status.Reason)
	v, err := s.Models.Open(status.Name, "")
	if err != nil {
		return info
	}
	defer v.Release()
	maxRows, reason := v.Batching()
	batching := map[string]any{"max_rows": maxRows}
	setText(batching, "reason", reason)
	setText(info, "device", v.Defaults.Device)
	setText(info, "precision", string(v.Defaults.Precision))
	info["platform"], info["bytes"], info["strict"], info["batching"] = v.Config.Platform, v.Bytes, v.Defaults.Strict, batching
	info["inputs"], info["outputs"] = describePorts(v.Inputs()), describePorts(v.Outputs(c.context(), session))
	return info
}

func (s *Server) listModels(c *call) error {
	session, err := c.session()
	if err != nil {
		return err
	}
	infos := []map[string]any{}
	for _, status := range s.Models.List() {
		infos = append(infos, s.describeModel(c, status, session))
	}
	return c.json(http.StatusOK, map[string]any{"models": infos})
}

func (s *Server) sendModel(c *call, code int) error {
	session, sessionErr := c.session()
	status, err := s.Models.Status(c.param("name"))
	if err := firstError(sessionErr, err); err != nil {
		return err
	}
	return c.json(code, s.describeModel(c, status, session))
}

func (s *Server) putModel(c *call) error {
	_, sessionErr := c.session()
	given, err := c.givenOptions()
	if err := firstError(sessionErr, err, s.Models.CheckChange(c.param("name"))); err != nil {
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
	c.releaseAll() // the repository counts the bytes from here on
	options := given.Options()
	created, err := s.Models.Put(c.context(), c.param("name"), data, models.Defaults{Device: options.Device, Strict: options.Strict, Precision: options.Precision})
	switch {
	case err != nil:
		return form.explain(err)
	case created:
		return s.sendModel(c, http.StatusCreated)
	}
	return s.sendModel(c, http.StatusOK)
}

func (s *Server) deleteModel(c *call) error {
	if err := s.Models.Delete(c.context(), c.param("name")); err != nil {
		return err
	}
	return c.noContent()
}

func (s *Server) planModel(c *call) error {
	session, sessionErr := c.session()
	given, givenErr := c.givenOptions()
	query, err := c.planQuery()
	shapes := map[string]tensor.Shape{}
	for _, text := range c.query["shape"] {
		err = firstError(err, models.ParseShape(text, shapes))
	}
	if err := firstError(sessionErr, givenErr, err); err != nil {
		return err
	}
	v, err := s.Models.Open(c.param("name"), c.query.Get("version"))
	if err != nil {
		return err
	}
	defer v.Release()
	inference := &engine.Inference{Options: v.Options(given.Options(), given.Strict), Model: v.Model}
	inference.Session = session
	if inference.Inputs, err = v.SampleInputs(shapes, 1); err != nil {
		return err
	}
	planned, err := s.Engine.PlanInference(c.context(), inference, query.arch)
	return c.sendPlan(planned, err, query.format)
}
