package service

import (
	"maps"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
)

var protocolExtensions = []string{
	"binary_tensor_data", "classification", "model_configuration", "model_repository",
	"model_repository(unload_dependents)", "schedule_policy", "sequence", "parameters", "statistics",
}

// TensorMetadata describes a model's input or output.
type TensorMetadata struct {
	Name     string `json:"name"`
	Datatype string `json:"datatype"`
	Shape    []int  `json:"shape"`
	// Labels names the entries of the last axis.
	Labels []string `json:"labels,omitempty"`
}

func describeForProtocol(ports []engine.Port) []TensorMetadata {
	described := make([]TensorMetadata, len(ports))
	for i, port := range ports {
		described[i] = TensorMetadata{port.Name, "INVALID", append([]int{}, port.Shape...), port.Labels}
		if port.DType.Valid() {
			described[i].Datatype = port.DType.Protocol()
		}
		if port.AnyRank { // the protocol has no way to say so
			described[i].Shape = []int{-1}
		}
	}
	return described
}

// ServerMetadata describes the server in the inference protocol.
type ServerMetadata struct {
	Extensions []string `json:"extensions"`
	Name       string   `json:"name"`
	Version    string   `json:"version"`
}

// ServerMetadata describes the server.
func (sc *Scope) ServerMetadata() ServerMetadata {
	return ServerMetadata{Name: "tensord", Version: sc.service.Version, Extensions: protocolExtensions}
}

// ModelMetadata describes a model in the inference protocol.
type ModelMetadata struct {
	Inputs   []TensorMetadata `json:"inputs"`
	Name     string           `json:"name"`
	Outputs  []TensorMetadata `json:"outputs"`
	Platform string           `json:"platform"`
	Versions []string         `json:"versions"`
}

// ModelMetadata describes a version, or with none the newest.
func (sc *Scope) ModelMetadata(name, version string) (*ModelMetadata, error) {
	v, err := sc.OpenModel(name, version)
	if err != nil {
		return nil, err
	}
	session, err := sc.Session()
	if err != nil {
		return nil, err
	}
	versions := []string{v.Model.Version}
	if status, _ := sc.service.Models.Status(name); version == "" && len(status.Versions) > 0 {
		versions = status.Versions
	}
	return &ModelMetadata{
		Name: v.Model.Name, Versions: versions, Platform: v.Config.Platform,
		Inputs: describeForProtocol(v.Inputs()), Outputs: describeForProtocol(v.Outputs(sc.ctx, session)),
	}, nil
}

// ModelReady returns why a version cannot answer, or nil.
func (sc *Scope) ModelReady(name, version string) error {
	v, err := sc.OpenModel(name, version)
	if err == nil {
		if err := v.CheckMembers(); err != nil {
			return fault.Errorf(fault.ModelNotReady, "model %q is not ready: %w", name, err)
		}
		return nil
	}
	if status, unknown := sc.service.Models.Status(name); unknown != nil || len(status.Versions) > 0 && !slices.Contains(status.Retired, version) {
		return err
	}
	return fault.Errorf(fault.ModelNotReady, "%w", err)
}

// ModelConfig returns a version's configuration, as the JSON of Triton's ModelConfig.
func (sc *Scope) ModelConfig(name, version string) ([]byte, error) {
	v, err := sc.OpenModel(name, version)
	if err != nil {
		return nil, err
	}
	return v.Config.MarshalJSON()
}

// Stats returns the counts of the versions that match. An empty name or version matches all.
func (sc *Scope) Stats(name, version string) (map[string]any, error) {
	totals := slices.DeleteFunc(sc.service.Models.Totals(), func(t models.Totals) bool {
		return name != "" && t.Name != name || version != "" && t.Version != version
	})
	if name != "" && len(totals) == 0 {
		return nil, fault.Errorf(fault.ModelNotReady, "requested model %.200q is not available in that version, so it has no statistics", name)
	}
	entries := make([]map[string]any, len(totals))
	for i := range totals {
		entries[i] = describeTotals(&totals[i])
	}
	return map[string]any{"model_stats": entries}, nil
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
