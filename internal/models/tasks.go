package models

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/tasks"
)

// TaskLimits returns the limits on requests of texts and images.
func (r *Repository) TaskLimits() tasks.Limits {
	limits := r.Pretrained.Limits
	limits.BatchTokens = r.batchTokens()
	return limits.OrDefaults()
}

// RunTask answers a request of texts or images. The version must have a Task.
func (v *Version) RunTask(ctx context.Context, caller tasks.Caller, r *tasks.Request) (*tasks.Result, error) {
	caller.Infer = v.Infer
	if v.forImages != nil {
		caller.Infer = v.forImages.Infer
	}
	return v.Task.Run(ctx, caller, r)
}

// takeImages gives an ONNX model of a repository a task, if a preprocessor_config.json lies beside its file or its
// versions. The model's own inputs stay as they are, so images go through a second graph with a queue of its own.
func (v *Version) takeImages(network *engine.Model, from source) {
	var folders []string
	switch from := from.(type) {
	case file:
		folders = []string{filepath.Dir(from.path)}
	case folder:
		folders = []string{filepath.Join(string(from), v.Model.Version), string(from)}
	}
	at := slices.IndexFunc(folders, func(folder string) bool { return exists(filepath.Join(folder, tasks.PreprocessorFile)) })
	if at < 0 || v.Config.Platform != config.PlatformONNX {
		return
	}
	described, err := tasks.ReadFolder(folders[at], &mapped.Reader{})
	if err == nil {
		v.Task, err = tasks.New(described, network, v.repository.TaskLimits())
	}
	if err != nil {
		v.repository.Log.Warn("a model has no route for images", "model", v.Model.Name, "reason", err)
		return
	}
	for _, labels := range v.labels {
		if len(v.labels) == 1 && len(labels) == len(v.Task.Labels) {
			v.Task.Labels = labels
		}
	}
	graph := v.Task.Graph
	graph.Name, graph.Version, graph.GPUs = v.Model.Name, v.Model.Version, v.Model.GPUs
	v.forImages = &Version{
		repository: v.repository, number: v.number, Model: graph, Config: config.Model{Name: graph.Name},
		Defaults: v.Defaults, hasRows: hasBatchAxis(graph), stats: v.stats,
	}
	v.forImages.refs.Store(1)
	v.forImages.scheduler = v.forImages.newScheduler()
}

// OpenTask returns a model that has a task, by its name or its id on the Hub. Without either it returns the only
// loaded one that fits, trying each test in turn. does completes "a model that". The caller releases the version.
func (r *Repository) OpenTask(ctx context.Context, name, does string, fits ...func(*tasks.Model) bool) (*Version, error) {
	r.mu.RLock()
	known := r.entries[name] != nil
	r.mu.RUnlock()
	if !known && (name == "" || !r.Lazy || !r.isUnread(name)) {
		return r.chooseTask(name, does, fits)
	}
	v, err := r.Use(ctx, name, "")
	if err == nil && v.Task == nil {
		defer v.Release()
		if v.notGenerating != nil {
			return nil, invalidf("model %q takes only tensors, at POST /v2/models/%s/infer; it cannot generate: %v", name, name, v.notGenerating)
		}
		return nil, invalidf("model %q takes only tensors, at POST /v2/models/%s/infer", name, name)
	}
	return v, err
}

func (r *Repository) chooseTask(id, does string, fits []func(*tasks.Model) bool) (*Version, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	served := func(test func(*tasks.Model) bool) (versions []*Version) {
		for _, e := range r.entries {
			if last := len(e.versions) - 1; last >= 0 && e.versions[last].Task != nil && test(e.versions[last].Task) {
				versions = append(versions, e.versions[last])
			}
		}
		slices.SortFunc(versions, func(x, y *Version) int { return strings.Compare(x.Model.Name, y.Model.Name) })
		return versions
	}
	list := func(versions []*Version) string {
		var names []string
		for _, v := range versions {
			names = append(names, v.Model.Name)
		}
		return fmt.Sprintf("%.500s", strings.Join(names, ", "))
	}
	tests := fits
	if id != "" {
		tests = []func(*tasks.Model) bool{func(m *tasks.Model) bool { return strings.EqualFold(m.ID, id) }}
	}
	for _, test := range tests {
		switch versions := served(test); len(versions) {
		case 0:
		case 1:
			versions[0].refs.Add(1)
			versions[0].usedAt.Store(time.Now().UnixNano())
			return versions[0], nil
		default:
			return nil, invalidf(`more than one model %s; name one as "model" or with ?model=: %s`, does, list(versions))
		}
	}
	if others := served(fits[len(fits)-1]); len(others) > 0 {
		return nil, unknownModel(id, "is not loaded; the models for this route are: "+list(others))
	}
	return nil, fault.Errorf(fault.ModelNotFound, "no model is loaded that %s; serve one with --model OWNER/NAME", does)
}

// PrefersGPU reports whether a request that names no device would go to a GPU.
func (v *Version) PrefersGPU() bool {
	return v.devices()[0] != "cpu" && len(v.engine().GPUs()) > 0
}
