package service

import (
	"cmp"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
)

// ListModels describes every model, as GET /v1/models does.
func (sc *Scope) ListModels() ([]map[string]any, error) {
	session, err := sc.Session()
	if err != nil {
		return nil, err
	}
	infos := []map[string]any{}
	for _, status := range sc.service.Models.List() {
		infos = append(infos, sc.describeModel(status, session))
	}
	return infos, nil
}

// ListDownloads describes the models that are arriving from the Hub.
func (sc *Scope) ListDownloads() []map[string]any {
	downloads := []map[string]any{}
	for _, p := range sc.service.Models.Downloads() {
		downloads = append(downloads, map[string]any{"hub": p.Repo, "bytes": p.Done, "total_bytes": p.Total})
	}
	return downloads
}

// DescribeModel describes one model.
func (sc *Scope) DescribeModel(name string) (map[string]any, error) {
	session, sessionErr := sc.Session()
	status, err := sc.service.Models.Status(name)
	if err := cmp.Or(sessionErr, err); err != nil {
		return nil, err
	}
	return sc.describeModel(status, session), nil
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

func (sc *Scope) describeModel(status models.Status, session string) map[string]any {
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
	if status.Digests != nil {
		digests := map[string]string{}
		for version, digest := range status.Digests {
			digests[version] = "sha256:" + digest
		}
		info["digests"] = digests
	}
	info["resident"] = sc.describeResidence(status)
	v, err := sc.service.Models.Open(status.Name, "")
	if err != nil {
		return info
	}
	defer v.Release()
	joined := v.Batching(sc.ctx)
	batching := map[string]any{"mode": joined.Mode, "max_rows": joined.MaxRows}
	if joined.MaxTokens > 0 {
		batching["max_tokens"] = joined.MaxTokens
	}
	setText(batching, "reason", joined.Reason)
	setText(info, "device", v.Defaults.Device)
	setText(info, "precision", string(v.Defaults.Precision))
	describeTask(info, v)
	info["platform"], info["bytes"], info["strict"], info["batching"] = v.Config.Platform, v.Bytes, v.Defaults.Strict, batching
	info["pin"] = v.Model.Pin
	if v.Stateful() {
		state := map[string]string{}
		for _, pair := range v.Config.SequenceBatching.States {
			state[pair.InputName] = pair.OutputName
		}
		info["state_outputs"], info["sequences"] = state, v.Sequences()
	}
	if columns := v.TableColumns(); columns != nil {
		info["table_columns"] = columns
	}
	info["inputs"], info["outputs"] = describePorts(v.Inputs()), describePorts(v.Outputs(sc.ctx, session))
	return info
}

// describeResidence lists where the weights of a model's versions are.
func (sc *Scope) describeResidence(status models.Status) []map[string]any {
	resident := []map[string]any{}
	for _, version := range status.Versions {
		v, err := sc.service.Models.Open(status.Name, version)
		if err != nil {
			continue
		}
		for _, s := range sc.service.Engine.Residency(v.Model) {
			if s.Bytes > 0 {
				resident = append(resident, map[string]any{"version": version, "device": s.Device, "bytes": s.Bytes})
			}
		}
		v.Release()
	}
	return resident
}
