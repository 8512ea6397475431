package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// The platforms that are served.
const (
	PlatformONNX     = "onnxruntime_onnx"
	PlatformEnsemble = "ensemble"
	PlatformGraph    = "tensord_graph"
	BackendONNX      = "onnxruntime"
)

func (m *Model) tensors() []*Tensor {
	var all []*Tensor
	for i := range m.Inputs {
		all = append(all, &m.Inputs[i].Tensor)
	}
	for i := range m.Outputs {
		all = append(all, &m.Outputs[i].Tensor)
	}
	return all
}

// unsupported returns the first setting that cannot be honoured.
func (m *Model) unsupported() error {
	switch {
	case m.Backend != "" && m.Backend != BackendONNX:
		return fmt.Errorf("the backend %.40q is not supported; export the model to ONNX", m.Backend)
	case !slices.Contains([]string{"", PlatformONNX, PlatformEnsemble, PlatformGraph}, m.Platform):
		return fmt.Errorf("the platform %.40q is not supported; export the model to ONNX", m.Platform)
	case m.SequenceBatching != nil && m.SequenceBatching.Iterative:
		return errors.New("iterative_sequence is not supported: a request has one answer")
	case len(m.BatchInputs)+len(m.BatchOutputs) > 0:
		return errors.New("batch_input and batch_output are not supported; pad the inputs instead")
	case m.TransactionPolicy != nil && m.TransactionPolicy.Decoupled:
		return errors.New("a decoupled model_transaction_policy is not supported: a request has one answer")
	case m.RepositoryAgents != nil && len(m.RepositoryAgents.Agents) > 0:
		return errors.New("model_repository_agents are not supported; run their work before the model is loaded")
	case slices.ContainsFunc(m.Inputs, func(in Input) bool { return in.AllowRaggedBatch }):
		return errors.New("allow_ragged_batch is not supported; pad the inputs instead")
	}
	for _, t := range m.tensors() {
		if t.IsShapeTensor || t.IsNonLinear {
			return fmt.Errorf("%.100q is a shape tensor or has a non-linear format, which only TensorRT has", t.Name)
		}
	}
	return nil
}

func (m *Model) check() error {
	return cmp.Or(m.unsupported(), m.checkSchedulers(), m.SequenceBatching.check(), m.checkTensors(), m.VersionPolicy.check(), m.checkInstances())
}

func (m *Model) checkSchedulers() error {
	switch ensemble := m.Platform == PlatformEnsemble; {
	case m.MaxBatch() < 0:
		return errors.New("max_batch_size is negative")
	case ensemble != (m.Ensemble != nil) || ensemble && len(m.Ensemble.Steps) == 0:
		return errors.New(`an ensemble needs both platform "ensemble" and ensemble_scheduling with steps`)
	case ensemble && (m.DynamicBatching != nil || m.Backend != "" || len(m.InstanceGroups)+len(m.Warmups) > 0):
		return errors.New("an ensemble takes no dynamic_batching, backend, instance_group or model_warmup")
	case m.SequenceBatching != nil && (ensemble || m.DynamicBatching != nil):
		return errors.New("sequence_batching goes with neither dynamic_batching nor ensemble_scheduling")
	case m.DynamicBatching == nil:
		return nil
	}
	d := m.DynamicBatching
	for _, size := range d.PreferredBatchSizes {
		if size < 1 || m.MaxBatch() > 0 && int(size) > m.MaxBatch() {
			return fmt.Errorf("preferred_batch_size %d is not between 1 and max_batch_size", size)
		}
	}
	for _, level := range append(slices.Collect(maps.Keys(d.PriorityPolicies)), d.DefaultPriority) {
		if d.PriorityLevels > 0 && (level < 1 || level > d.PriorityLevels) {
			return fmt.Errorf("default_priority_level and the keys of priority_queue_policy must be in 1..%d, and one is %d", d.PriorityLevels, level)
		}
	}
	return nil
}

func (m *Model) checkTensors() error {
	type port struct {
		name   string
		output bool
	}
	seen := map[port]bool{}
	for i, t := range m.tensors() {
		key := port{t.Name, i >= len(m.Inputs)}
		if t.Name == "" || seen[key] {
			return fmt.Errorf("the name %.100q of an input or output is empty or given twice", t.Name)
		}
		seen[key] = true
		if slices.ContainsFunc(t.Dims, func(size int) bool { return size < -1 }) {
			return fmt.Errorf("%.100q has the dims %v; each is a size, or -1 for any", t.Name, t.Dims)
		}
		if t.Reshape != nil && !slices.Equal(fixedRuns(t.Dims), fixedRuns(t.Reshape.Shape)) {
			return fmt.Errorf("%.100q has the dims %v and the reshape %v, which hold different numbers of elements", t.Name, t.Dims, t.Reshape.Shape)
		}
	}
	return nil
}

// fixedRuns returns the number of elements before, between and after a shape's variable sizes.
func fixedRuns(shape []int) []int {
	runs := []int{1}
	for _, size := range shape {
		if size == -1 {
			runs = append(runs, 1)
		} else {
			runs[len(runs)-1] *= size
		}
	}
	return runs
}

func (m *Model) checkInstances() error {
	for _, group := range m.InstanceGroups {
		if group.Count < 0 || slices.ContainsFunc(group.GPUs, func(gpu int32) bool { return gpu < 0 }) {
			return errors.New("an instance_group has a negative count or GPU")
		}
		if group.Kind == KindCPU && len(group.GPUs) > 0 {
			return errors.New("an instance_group of KIND_CPU lists gpus")
		}
	}
	return nil
}

func (p *VersionPolicy) check() error {
	if p != nil && (p.Latest != nil && p.All != nil || p.Specific != nil && (p.Latest != nil || p.All != nil)) {
		return errors.New("version_policy takes only one of latest, all and specific")
	}
	return nil
}

// Select returns those of the versions, given in rising order, that the policy serves. A nil policy serves the highest.
func (p *VersionPolicy) Select(versions []int) []int {
	count := 1
	switch {
	case p == nil:
	case p.All != nil:
		return versions
	case p.Specific != nil:
		return slices.DeleteFunc(slices.Clone(versions), func(v int) bool { return !slices.Contains(p.Specific.Versions, v) })
	case p.Latest != nil:
		count = int(p.Latest.NumVersions)
	}
	return versions[max(len(versions)-count, 0):]
}

// Ignored names the settings that are accepted and have no effect.
func (m *Model) Ignored() []string {
	group := func(has func(InstanceGroup) bool) bool { return slices.ContainsFunc(m.InstanceGroups, has) }
	given := map[string]bool{
		"sequence_batching.direct":                  m.SequenceBatching != nil && m.SequenceBatching.Direct != nil,
		"sequence_batching.oldest":                  m.SequenceBatching != nil && m.SequenceBatching.Oldest != nil,
		"runtime":                                   m.Runtime != "",
		"optimization":                              m.Optimization != nil,
		"response_cache":                            m.ResponseCache != nil && m.ResponseCache.Enable,
		"cc_model_filenames":                        len(m.CCModelFilenames) > 0,
		"metric_tags":                               len(m.MetricTags) > 0,
		"model_operations":                          m.Operations != nil,
		"model_metrics":                             m.Metrics != nil,
		"dynamic_batching.preserve_ordering":        m.DynamicBatching != nil && m.DynamicBatching.PreserveOrdering,
		"ensemble_scheduling.max_inflight_requests": m.Ensemble != nil && m.Ensemble.MaxInflightRequests > 0,
		"instance_group.rate_limiter":               group(func(g InstanceGroup) bool { return g.RateLimiter != nil }),
		"instance_group.profile":                    group(func(g InstanceGroup) bool { return len(g.Profile) > 0 }),
		"instance_group.host_policy":                group(func(g InstanceGroup) bool { return g.HostPolicy != "" }),
		"instance_group.secondary_devices":          group(func(g InstanceGroup) bool { return len(g.SecondaryDevices) > 0 }),
	}
	for key := range m.Parameters {
		given[fmt.Sprintf("parameters.%.60s", key)] = key != "device" && key != "precision" && key != "strict" && key != "pin"
	}
	maps.DeleteFunc(given, func(_ string, isGiven bool) bool { return !isGiven })
	return slices.Sorted(maps.Keys(given))
}
