package handlers

import (
	"maps"
	"net/http"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
)

// protocolRoutes are those of the Open Inference Protocol, apart from the probes.
func (s *Server) protocolRoutes() []route {
	routes := []route{
		{"GET", "/v2", roleRead, "", s.serverMetadata},
		{"GET", "/v2/", roleRead, "", s.serverMetadata},
		{"GET", "/v2/models/stats", roleRead, "", s.statistics},
		{"POST", "/v2/repository/index", roleRead, "", s.repositoryIndex},
		{"POST", "/v2/repository/models/{name}/load", roleAdmin, "", s.loadModel},
		{"POST", "/v2/repository/models/{name}/unload", roleAdmin, "", s.unloadModel},
	}
	for _, model := range []string{"/v2/models/{name}", "/v2/models/{name}/versions/{version}"} {
		routes = append(routes,
			route{"GET", model, roleRead, "", s.withVersion(s.modelMetadata)},
			route{"GET", model + "/ready", roleRead, "", s.modelReady},
			route{"GET", model + "/config", roleRead, "", s.withVersion(modelConfig)},
			route{"GET", model + "/stats", roleRead, "", s.statistics},
			route{"POST", model + "/infer", roleUse, "", s.withVersion(s.infer)},
		)
	}
	return routes
}

// withVersion holds the version that the path names for as long as the request lasts.
func (s *Server) withVersion(handle func(*call, *models.Version) error) func(*call) error {
	return func(c *call) error {
		v, err := s.Models.Open(c.param("name"), c.param("version"))
		if err != nil {
			return err
		}
		defer v.Release()
		return handle(c, v)
	}
}

var protocolExtensions = []string{
	"binary_tensor_data", "classification", "model_configuration", "model_repository",
	"model_repository(unload_dependents)", "schedule_policy", "parameters", "statistics",
}

func (s *Server) serverMetadata(c *call) error {
	return c.json(http.StatusOK, map[string]any{"name": "tensord", "version": s.Version, "extensions": protocolExtensions})
}

type tensorMetadata struct {
	Name     string `json:"name"`
	Datatype string `json:"datatype"`
	Shape    []int  `json:"shape"`
}

func describeForProtocol(ports []engine.Port) []tensorMetadata {
	described := make([]tensorMetadata, len(ports))
	for i, port := range ports {
		described[i] = tensorMetadata{port.Name, "INVALID", append([]int{}, port.Shape...)}
		if port.DType.Valid() {
			described[i].Datatype = port.DType.Protocol()
		}
		if port.AnyRank { // the protocol has no way to say so
			described[i].Shape = []int{-1}
		}
	}
	return described
}

func (s *Server) modelMetadata(c *call, v *models.Version) error {
	session, err := c.session()
	if err != nil {
		return err
	}
	versions := []string{v.Model.Version}
	if status, _ := s.Models.Status(v.Model.Name); c.param("version") == "" && len(status.Versions) > 0 {
		versions = status.Versions
	}
	return c.json(http.StatusOK, map[string]any{
		"name": v.Model.Name, "versions": versions, "platform": v.Config.Platform,
		"inputs": describeForProtocol(v.Inputs()), "outputs": describeForProtocol(v.Outputs(c.context(), session)),
	})
}

func (s *Server) modelReady(c *call) error {
	name, version := c.param("name"), c.param("version")
	v, err := s.Models.Open(name, version)
	if err == nil {
		defer v.Release()
		if err := v.CheckMembers(); err != nil {
			return fault.Errorf(fault.ModelNotReady, "model %q is not ready: %w", name, err)
		}
		return c.json(http.StatusOK, map[string]any{"name": name, "ready": true})
	}
	if status, unknown := s.Models.Status(name); unknown != nil || len(status.Versions) > 0 && !slices.Contains(status.Retired, version) {
		return err
	}
	return fault.Errorf(fault.ModelNotReady, "%w", err)
}

func modelConfig(c *call, v *models.Version) error {
	text, err := v.Config.MarshalJSON()
	if err != nil {
		return err
	}
	return c.send(http.StatusOK, typeJSON, append(text, '\n'))
}

func (s *Server) statistics(c *call) error {
	name, version := c.param("name"), c.param("version")
	entries := []map[string]any{}
	for _, t := range s.Models.Totals() {
		if (name == "" || t.Name == name) && (version == "" || t.Version == version) {
			entries = append(entries, describeTotals(&t))
		}
	}
	if name != "" && len(entries) == 0 {
		return fault.Errorf(fault.ModelNotReady, "requested model %.200q is not available in that version, so it has no statistics", name)
	}
	return c.json(http.StatusOK, map[string]any{"model_stats": entries})
}

func describeTotals(t *models.Totals) map[string]any {
	withCompute := func(compute models.Compute, fields map[string]any) map[string]any {
		fields["compute_input"], fields["compute_infer"], fields["compute_output"] = compute.Input, compute.Infer, compute.Output
		return fields
	}
	batches := []map[string]any{}
	for _, size := range slices.Sorted(maps.Keys(t.Batches)) {
		batches = append(batches, withCompute(t.Batches[size], map[string]any{"batch_size": size}))
	}
	return map[string]any{
		"name": t.Name, "version": t.Version, "last_inference": max(t.Last.UnixMilli(), 0), "inference_count": t.Rows, "execution_count": t.Runs,
		"inference_stats": withCompute(t.Compute, map[string]any{
			"success": t.Success, "fail": t.Fail, "queue": t.Queue, "cache_hit": models.Tally{}, "cache_miss": models.Tally{},
		}),
		"batch_stats": batches, "response_stats": struct{}{}, "memory_usage": []struct{}{},
	}
}
