package models

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

func fromONNX(m *onnx.Model) *engine.Model {
	inputs := slices.Concat(m.Inputs, m.Defaults)
	for i := len(m.Inputs); i < len(inputs); i++ {
		inputs[i].Optional = true
	}
	model := byNames(inputs, m.Outputs, m.Trace)
	model.Vocabulary = engine.VocabularyFor(model, m.Strings)
	return model
}

// binding is a port as a configuration shows it to clients.
type binding struct {
	engine.Port
	// index is the port's place in the graph.
	index int
	// inner is the shape in the graph where that is another, and nil otherwise.
	inner []int
}

// configure returns the model that clients see, and fills in the inputs and outputs that c leaves out.
func configure(graph *engine.Model, c *config.Model) (*engine.Model, error) {
	complete, batched := len(c.Inputs) > 0 && len(c.Outputs) > 0, c.MaxBatch() > 0
	if !complete && !batched && leavesOutBatchAxis(graph, c) {
		addBatchAxis(c)
	}
	var inputs, outputs []binding
	for _, port := range graph.Inputs {
		if !port.Optional && !slices.ContainsFunc(c.Inputs, func(in config.Input) bool { return in.Name == port.Name }) {
			c.Inputs = append(c.Inputs, config.Input{Tensor: config.Tensor{Name: port.Name}})
		}
	}
	for _, port := range graph.Outputs {
		if !complete && !slices.ContainsFunc(c.Outputs, func(out config.Output) bool { return out.Name == port.Name }) {
			c.Outputs = append(c.Outputs, config.Output{Tensor: config.Tensor{Name: port.Name}})
		}
	}
	for i := range c.Inputs {
		in := &c.Inputs[i]
		b, err := bind(&in.Tensor, graph.Inputs, batched)
		if err != nil {
			return nil, fmt.Errorf("input %.100q: %w", in.Name, err)
		} else if in.Optional && (batched || !b.Optional) {
			return nil, fmt.Errorf("input %.100q cannot be optional: that takes an initializer of its name, and no max_batch_size", in.Name)
		}
		inputs = append(inputs, b)
	}
	for index, port := range graph.Inputs { // initializers may be fed, although the metadata leaves them out
		if port.Optional && !batched && !slices.ContainsFunc(inputs[:len(c.Inputs)], func(b binding) bool { return b.index == index }) {
			inputs = append(inputs, binding{Port: port, index: index})
		}
	}
	for i := range c.Outputs {
		b, err := bind(&c.Outputs[i].Tensor, graph.Outputs, batched)
		if err != nil {
			return nil, fmt.Errorf("output %.100q: %w", c.Outputs[i].Name, err)
		}
		outputs = append(outputs, b)
	}
	return wrap(graph, inputs, outputs)
}

// configuredTensors returns the inputs and outputs whose sizes c gives.
func configuredTensors(c *config.Model) (tensors []*config.Tensor) {
	for i := range c.Inputs {
		tensors = append(tensors, &c.Inputs[i].Tensor)
	}
	for i := range c.Outputs {
		tensors = append(tensors, &c.Outputs[i].Tensor)
	}
	return slices.DeleteFunc(tensors, func(t *config.Tensor) bool { return len(t.Dims) == 0 })
}

// leavesOutBatchAxis reports whether a partial configuration gives the sizes of one row, which Triton takes for a model that batches.
func leavesOutBatchAxis(graph *engine.Model, c *config.Model) bool {
	ports := slices.Concat(graph.Inputs, graph.Outputs)
	return hasBatchAxis(graph) && slices.ContainsFunc(configuredTensors(c), func(t *config.Tensor) bool {
		row := t.Dims
		if t.Reshape != nil {
			row = t.Reshape.Shape
		}
		return slices.ContainsFunc(ports, func(p engine.Port) bool {
			return p.Name == t.Name && len(p.Shape) > 0 && slices.EqualFunc(row, p.Shape[1:], sizesAgree)
		})
	})
}

func sizesAgree(given, own int) bool { return given == own || given < 0 || own < 0 }

// addBatchAxis sets no max_batch_size, so that the model takes any number of rows, as one without a configuration does.
func addBatchAxis(c *config.Model) {
	for _, t := range configuredTensors(c) {
		t.Dims = slices.Concat([]int{-1}, t.Dims)
		if t.Reshape != nil {
			t.Reshape = &config.Reshape{Shape: slices.Concat([]int{-1}, t.Reshape.Shape)}
		}
	}
}

// bind checks a configured tensor against the graph's, and fills in what it leaves out.
func bind(t *config.Tensor, ports []engine.Port, batched bool) (binding, error) {
	index := slices.IndexFunc(ports, func(p engine.Port) bool { return p.Name == t.Name })
	if index < 0 {
		return binding{}, fmt.Errorf("the model has none of that name; it has %.500q", portNames(ports))
	}
	port := ports[index]
	b := binding{Port: port, index: index}
	switch {
	case t.DataType == 0:
		t.DataType = config.DataTypeOf(port.DType)
	case !port.DType.Valid():
		b.DType = t.DataType.DType()
	case t.DataType.DType() != port.DType:
		return b, fmt.Errorf("the configuration says %v, and the model has %v", t.DataType, config.DataTypeOf(port.DType))
	}
	var batch []int
	if batched {
		batch = []int{-1}
		if !port.AnyRank && (len(port.Shape) == 0 || port.Shape[0] >= 0) {
			return b, fmt.Errorf("max_batch_size needs a variable first axis, and the model has the shape %v", port.Shape)
		}
	}
	if len(t.Dims) == 0 && t.Reshape == nil {
		if port.AnyRank {
			return b, nil
		}
		if t.Dims = port.Shape[len(batch):]; !batched || len(t.Dims) > 0 {
			return b, nil
		}
		t.Dims = []int{1}
	}
	if t.Reshape == nil && !port.AnyRank && len(port.Shape) == len(batch) && slices.Equal(t.Dims, []int{1}) {
		t.Reshape = &config.Reshape{} // a configuration spells a scalar so
	}
	b.Shape, b.AnyRank = slices.Concat(batch, t.Dims), false
	inner := b.Shape
	if t.Reshape != nil {
		inner = append(append([]int{}, batch...), t.Reshape.Shape...)
		b.inner, b.Symbols = inner, nil
	}
	if !port.AnyRank && !slices.EqualFunc(inner, port.Shape, sizesAgree) {
		return b, fmt.Errorf("the configuration gives the shape %v, and the model has %v", inner, port.Shape)
	}
	return b, nil
}

func portNames(ports []engine.Port) []string {
	names := make([]string, min(len(ports), 12))
	for i := range names {
		names[i] = ports[i].Name
	}
	return names
}

func wrap(graph *engine.Model, inputs, outputs []binding) (*engine.Model, error) {
	model := &engine.Model{Defaults: graph.Defaults, Vocabulary: graph.Vocabulary}
	for _, in := range inputs {
		model.Inputs = append(model.Inputs, in.Port)
	}
	for _, out := range outputs {
		model.Outputs = append(model.Outputs, out.Port)
	}
	if graph.Trace == nil {
		before, err := reshapeSteps(inputs, func(b binding) []int { return b.inner })
		if err != nil {
			return nil, err
		}
		after, err := reshapeSteps(outputs, func(b binding) []int { return b.Shape })
		model.Steps = slices.Concat(before, graph.Steps, after)
		return model, err
	}
	model.Trace = func(ctx context.Context, b *ir.Builder, values []*ir.Value) []*ir.Value {
		feed := make([]*ir.Value, len(graph.Inputs))
		for i, in := range inputs {
			feed[in.index] = values[i]
			if in.inner != nil && values[i] != nil {
				feed[in.index] = reshape(b, values[i], in.Shape, in.inner)
			}
		}
		made, results := graph.Trace(ctx, b, feed), make([]*ir.Value, len(outputs))
		for i, out := range outputs {
			results[i] = made[out.index]
			if out.inner != nil {
				results[i] = reshape(b, results[i], out.inner, out.Shape)
			}
		}
		return results
	}
	return model, nil
}

// reshape takes v from one pattern to another, whose variable sizes are the first one's, in their order.
func reshape(b *ir.Builder, v *ir.Value, from, to []int) *ir.Value {
	if !(&engine.Port{Shape: from}).Accepts(v.Shape) {
		ir.Failf("the configuration reshapes from %v, and the tensor has the shape %v", from, v.Shape)
	}
	shape := tensor.Shape(slices.Clone(to))
	for axis, size := range from {
		if size < 0 {
			shape[slices.Index(shape, -1)] = v.Shape[axis]
		}
	}
	return b.Reshape(v, shape)
}

func reshapeSteps(bindings []binding, target func(binding) []int) (steps []engine.Step, err error) {
	for _, b := range bindings {
		if b.inner == nil {
			continue
		}
		shape := target(b)
		if slices.Contains(shape[slices.Index(shape, -1)+1:], -1) {
			return nil, fmt.Errorf("the reshape of %.100q has several variable sizes, which only an ONNX model's may have", b.Name)
		}
		text, _ := json.Marshal(shape)
		steps = append(steps, engine.Step{Op: "reshape", Inputs: []engine.Operand{{Name: b.Name}}, Attrs: ops.Attrs{"shape": text}, Outputs: []string{b.Name}})
	}
	return steps, nil
}

// hasBatchAxis reports whether, by their declared shapes, all the required inputs and the outputs may count rows first.
func hasBatchAxis(m *engine.Model) bool {
	variable := func(p engine.Port) bool { return len(p.Shape) > 0 && p.Shape[0] < 0 }
	return slices.ContainsFunc(m.Inputs, variable) &&
		!slices.ContainsFunc(m.Inputs, func(p engine.Port) bool { return !p.Optional && !variable(p) }) &&
		!slices.ContainsFunc(m.Outputs, func(p engine.Port) bool { return !p.AnyRank && !variable(p) })
}
