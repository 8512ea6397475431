package service

import (
	"cmp"
	"runtime"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/internal/tasks"
)

var taskVerbs = map[tasks.Task]string{"": "takes", tasks.Embed: "embeds", tasks.Classify: "classifies", tasks.Rerank: "reranks", tasks.Generate: "generates"}

// OpenTask is OpenModel for a task, which may be empty for any. The name may be a Hub id,
// or empty where only one model does the task on that kind of input.
func (sc *Scope) OpenTask(name string, task tasks.Task, images bool) (*models.Version, error) {
	takes := func(m *tasks.Model) bool {
		return task == tasks.Generate || images && m.TakesImages() || !images && m.TakesText()
	}
	does := func(m *tasks.Model) bool { return task == "" || m.Does(task) }
	kind := "texts"
	if images {
		kind = "images"
	}
	v, err := sc.service.Models.OpenTask(sc.ctx, name, taskVerbs[task]+" "+kind,
		func(m *tasks.Model) bool { return m.Task == task && takes(m) },
		func(m *tasks.Model) bool { return does(m) && takes(m) },
		does)
	if err != nil {
		return nil, err
	}
	sc.version, sc.model, sc.Subject, sc.Name = v, v.Model, "model", v.Model.Name
	if !does(v.Task) {
		return nil, fault.Errorf(fault.Invalid, "model %q %s, and this route needs one that %s", sc.Name, taskVerbs[v.Task.Task], taskVerbs[task])
	}
	return v, nil
}

// RunTask runs texts or images through a model that OpenTask returned, for an answer in JSON.
func (sc *Scope) RunTask(v *models.Version, given *runjson.Given, r *tasks.Request) (*tasks.Result, error) {
	options, err := sc.Options(given)
	if err != nil {
		return nil, err
	}
	result, err := v.RunTask(sc.ctx, tasks.Caller{Options: v.Options(options, given.Strict), CheckValues: sc.checkTaskValues}, r)
	sc.Report = result.Report
	return result, err
}

func (sc *Scope) checkTaskValues(count int) error {
	if limit := sc.service.Limits.JSONValues; count > limit {
		return fault.Errorf(fault.AnswerTooLarge, "the answer would hold %d values, above the limit of %d (--max-json-values); send fewer inputs at once", count, limit)
	}
	return nil
}

// describeTask adds a model's task to its description, and the fields by which OpenAI's clients list it.
func describeTask(info map[string]any, v *models.Version) {
	m := v.Task
	if m == nil {
		return
	}
	owner, _, hasOwner := strings.Cut(m.ID, "/")
	if !hasOwner {
		owner = "tensord"
	}
	info["id"], info["object"], info["created"], info["owned_by"] = v.Model.Name, "model", v.LoadedAt.Unix(), owner
	task := map[string]any{"name": m.Task, "text": m.TakesText(), "images": m.TakesImages(), "width": m.Width}
	if m.TakesText() {
		task["max_tokens"] = m.MaxTokens
	}
	if m.Task == tasks.Generate {
		task["chat"], task["max_tokens"] = m.Completer.Chats() == nil, m.Completer.Context
	}
	if m.ID != "" {
		info["hub"] = m.ID + "@" + m.Revision
	}
	info["task"] = task
}

// TaskInfo describes a model that OpenTask returned, as Text Embeddings Inference does.
func (sc *Scope) TaskInfo(v *models.Version) map[string]any {
	m, s := v.Task, sc.service
	kind, details := "embedding", map[string]any{"pooling": strings.ReplaceAll(strings.Join(m.Pooling, "+"), "lasttoken", "last_token")}
	if m.Task != tasks.Embed {
		byID, byLabel := map[string]string{}, map[string]int{}
		for i, label := range m.Labels {
			byID[strconv.Itoa(i)], byLabel[label] = label, i
		}
		kind, details = "classifier", map[string]any{"id2label": byID, "label2id": byLabel}
	}
	switch m.Task {
	case tasks.Rerank:
		kind = "reranker"
	case tasks.Generate:
		kind, details = "generator", map[string]any{}
	}
	dtype := "float32"
	if half, ok := halfTypes[v.Defaults.Precision]; ok && v.PrefersGPU() {
		dtype = half
	}
	info := map[string]any{
		"model_id": cmp.Or(m.ID, v.Model.Name), "served_model_name": v.Model.Name, "model_dtype": dtype, "model_type": map[string]any{kind: details},
		"max_input_length": m.MaxTokens, "max_batch_tokens": m.Limits.BatchTokens, "max_client_batch_size": m.Limits.Inputs,
		"max_concurrent_requests": s.Limits.Waiting, "auto_truncate": true, "tokenization_workers": runtime.GOMAXPROCS(0), "version": s.Version,
	}
	if m.Revision != "" {
		info["model_sha"] = m.Revision
	}
	return info
}

var halfTypes = map[backend.Precision]string{backend.FP16: "float16", backend.BF16: "bfloat16"}
