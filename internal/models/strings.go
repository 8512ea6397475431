package models

import (
	"context"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/tasks"
	"github.com/tensord/tensord/tensor"
)

// step is the engine.Model.Task of a version.
func (v *Version) step(name string, attrs ops.Attrs) (*engine.Task, error) {
	if v.Task == nil {
		return nil, invalidf(`model %q takes only tensors, under "feed"; a task needs a tokenizer.json or a preprocessor_config.json beside it`, v.Model.Name)
	}
	step, err := v.Task.Step(name, attrs)
	if err != nil {
		return nil, err
	}
	step.Model, step.Precision = v.Model, string(v.Defaults.Precision)
	if v.forImages != nil {
		step.Model = v.forImages.Model
	}
	return step, nil
}

// bringsStrings reports whether an inference has the texts or images of the version's task, and not tensors for its graph.
func (v *Version) bringsStrings(r *Request) bool {
	return v.Task != nil && v.Task.Graph != nil && slices.ContainsFunc(r.Inputs, func(in engine.Input) bool {
		return (in.Name == "text" || in.Name == "image") && ir.PortIndex(v.Model.Inputs, in.Name) < 0
	})
}

// inferStrings answers such an inference as the task's own routes would.
func (v *Version) inferStrings(ctx context.Context, r *Request) (*engine.Result, error) {
	request, err := v.readStrings(r)
	if err != nil {
		return &engine.Result{}, err
	}
	out := engine.Output{Name: request.Output, Tensor: &tensor.Tensor{DType: tensor.Float32, Shape: tensor.Shape{len(request.Texts) + len(request.Images), v.Task.Width}}}
	if r.Check != nil {
		if err := r.Check([]engine.Output{out}); err != nil {
			return &engine.Result{}, err
		}
	}
	options := r.Options
	options.Check = nil
	result, err := v.RunTask(ctx, tasks.Caller{Options: options}, request)
	if err != nil {
		return &engine.Result{Report: result.Report}, err
	}
	out.Data = tensor.AsBytes(slices.Concat(result.Rows...))
	return &engine.Result{Report: result.Report, Outputs: []engine.Output{out}}, nil
}

func (v *Version) readStrings(r *Request) (*tasks.Request, error) {
	var names []string
	var operands []*tensor.Tensor
	for _, in := range slices.SortedFunc(slices.Values(r.Inputs), func(x, y engine.Input) int { return strings.Compare(x.Name, y.Name) }) {
		if in.Tensor != nil && in.Tensor.DType == tensor.String {
			operands = append(operands, in.Tensor)
		}
		names = append(names, in.Name)
	}
	given := strings.Join(names, " ")
	if len(operands) < len(names) || len(r.Store) > 0 || !slices.Contains([]string{"text", "image", "query text"}, given) {
		return nil, invalidf(`model %q takes BYTES as "text", as "query" and "text", or as "image"; to read or store tensors, use a step with "task"`, v.Model.Name)
	}
	reserve := r.Reserve
	if reserve == nil {
		reserve = func(int) error { return nil }
	}
	request, err := v.Task.ReadStrings(operands, given == "image" && v.Task.TakesImages(), reserve)
	switch {
	case err != nil:
		return nil, err
	case given == "image" && len(request.Texts) > 0:
		return nil, invalidf(`"image" needs a model that takes images, and the files of JPEG, PNG or WebP`)
	case len(r.Fetch) > 1 || slices.Contains(r.Fetch, tasks.TokenEmbeddings):
		return nil, invalidf("texts and images give one output, with a row for each")
	}
	request.Output = v.Task.Graph.Outputs[0].Name
	if len(r.Fetch) == 1 {
		request.Output = r.Fetch[0]
	}
	return request, nil
}
