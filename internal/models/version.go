package models

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/pastkv"
	"github.com/tensord/tensord/internal/sched"
	"github.com/tensord/tensord/internal/tasks"
	"github.com/tensord/tensord/tensor"
)

// Version is one loaded version of a model. Its exported fields never change.
// It stays usable until Release, whatever is loaded or unloaded meanwhile.
type Version struct {
	Model *engine.Model
	// Config is completed from the graph.
	Config   config.Model
	Defaults Defaults
	// Bytes is the size of the model's files.
	Bytes    int
	LoadedAt time.Time
	// Task is nil for a model that takes only tensors.
	Task *tasks.Model

	repository *Repository
	number     int
	refs       atomic.Int64
	// memory counts what the version holds on the host: its files, unless they are mapped, and its parsed graph.
	memory []*backend.Buffer
	// upload is nil for a folder's model. reconfigured says that a load request gave the configuration.
	upload       *upload
	reconfigured bool
	// usedAt is the time of the last request in lazy mode, in nanoseconds.
	usedAt atomic.Int64
	labels map[string][]string
	// maxRows is max_batch_size, or 0.
	maxRows   int
	unbatched bool
	// stateful is nil unless requests are steps of sequences.
	stateful *stateful
	// hasRows says that the first axis of inputs and outputs counts the items of a batch.
	hasRows   bool
	scheduler *sched.Scheduler
	stats     *Stats
	// stepper is set for a decoder whose caches can be paged.
	stepper *pastkv.Stepper
	// exportedTo is the folder of a decoder with past and present caches, if it has one. notGenerating says why such a decoder has no Task.
	exportedTo    *tasks.Folder
	notGenerating error
	// forImages, if set, runs the Task's graph, which otherwise is Model.
	forImages *Version
	// decoder is set if the Task is to generate.
	decoder *decoder.Model
}

func (v *Version) engine() *engine.Engine { return v.repository.Engine }

// Release gives the version back. After the last one it is freed.
func (v *Version) Release() {
	if v.refs.Add(-1) > 0 {
		return
	}
	if v.scheduler != nil {
		v.scheduler.Close()
	}
	if v.forImages != nil {
		v.forImages.Release()
	}
	if v.Task != nil && v.Task.Completer != nil && v.Task.Completer.Generator != nil {
		v.Task.Completer.Generator.Close()
	}
	if v.Model != nil {
		v.engine().Forget(v.Model)
	}
	for _, memory := range v.memory {
		memory.Release()
	}
	v.repository.collectSoon(v.Bytes)
}

func (v *Version) heldBytes() (bytes int) {
	for _, memory := range v.memory {
		bytes += memory.Size()
	}
	return bytes
}

func releaseAll(versions []*Version) {
	for _, v := range versions {
		v.Release()
	}
}

// Labels returns the lines of an output's label file.
func (v *Version) Labels(output string) []string { return v.labels[output] }

// CountsRows reports whether the first axis of an output of some rank counts the items of a batch.
func (v *Version) CountsRows(rank int) bool { return v.maxRows > 0 || v.hasRows && rank > 1 }

// Options returns a request's options with the model's defaults in their gaps. strict is nil if the request is silent.
func (v *Version) Options(o engine.Options, strict *bool) engine.Options {
	o.Device, o.Precision = cmp.Or(o.Device, v.Defaults.Device), cmp.Or(o.Precision, v.Defaults.Precision)
	o.Strict = *cmp.Or(strict, &v.Defaults.Strict)
	return o
}

// devices returns where requests that name no device may run: each GPU that gets a copy of the model, or else the default alone.
func (v *Version) devices() []string {
	placement, _ := v.engine().Defaults()
	device := cmp.Or(v.Defaults.Device, placement.Device)
	if device != "auto" && device != "cuda" {
		return []string{device}
	}
	var gpus []string
	for _, gpu := range v.engine().GPUs() {
		if id := gpu.Device().ID; gpu.Fault() == nil && (v.Model.GPUs == nil || slices.Contains(v.Model.GPUs, id)) {
			gpus = append(gpus, id)
		}
	}
	if len(gpus) < 2 {
		return []string{device}
	}
	return gpus
}

// CheckMembers fails while a model that one of the steps names is not served, or no longer fits.
func (v *Version) CheckMembers() error {
	_, err := v.engine().CheckModel(v.Model)
	return err
}

// sortInputs puts inputs in one order, so that equal requests share plans and batches.
func (v *Version) sortInputs(inputs []engine.Input) {
	slices.SortStableFunc(inputs, func(x, y engine.Input) int { return strings.Compare(x.Name, y.Name) })
}

// Inputs returns the inputs that the metadata shows.
func (v *Version) Inputs() []engine.Port {
	if v.stateful != nil {
		return v.stateful.inputs
	}
	return v.Model.Inputs[:len(v.Config.Inputs)]
}

// Outputs returns the outputs. A saved graph declares none of their types, so it is
// traced at two sizes; one that cannot be, as when a stored tensor is missing, has no DType.
func (v *Version) Outputs(ctx context.Context, session string) []engine.Port {
	if v.stateful != nil {
		return v.stateful.outputs
	}
	outputs := slices.Clone(v.Model.Outputs)
	if !slices.ContainsFunc(outputs, func(p engine.Port) bool { return p.AnyRank && v.Model.Trace == nil || p.DType == 0 }) {
		return outputs
	}
	graphs, err := v.sketch(ctx, session, 61, 67)
	if err != nil && len(v.Model.Defaults) > 0 { // such an input may stand for none or one
		graphs, err = v.sketch(ctx, session, 0, 1)
	}
	if err != nil {
		return outputs
	}
	for i := range outputs {
		port, first, second := &outputs[i], graphs[0].Outputs[i], graphs[1].Outputs[i]
		port.DType = cmp.Or(port.DType, first.DType)
		if port.AnyRank && first.Rank() == second.Rank() {
			port.AnyRank, port.Shape = false, slices.Clone(first.Shape)
			for axis, size := range second.Shape {
				if size != port.Shape[axis] {
					port.Shape[axis] = -1
				}
			}
		}
	}
	return outputs
}

// sketch returns a graph for each size of the inputs' variable axes.
func (v *Version) sketch(ctx context.Context, session string, sizes ...int) (graphs []*ir.Graph, err error) {
	for i, size := range sizes {
		shapes := map[string]tensor.Shape{}
		for _, port := range v.Model.Inputs {
			if v.Model.Defaults[port.Name] != nil && !port.AnyRank {
				shapes[port.Name] = sampleShape(port, nil, size)
			}
		}
		inputs, err := v.SampleInputs(shapes, size)
		if err != nil {
			return nil, err
		}
		traced, err := v.engine().Sketch(ctx, &engine.Inference{Options: engine.Options{Session: session}, Model: v.Model, Inputs: inputs}, int64(i))
		if err != nil {
			return nil, err
		}
		graphs = append(graphs, traced.Graph)
	}
	return graphs, nil
}

// ParseShape reads NAME=1,128 or NAME:1,128 into shapes. A name may hold either sign itself.
func ParseShape(text string, shapes map[string]tensor.Shape) error {
	at := strings.LastIndexAny(text, ":=")
	if at < 1 {
		return invalidf("%.100q is no input's name and sizes, such as input_ids=1,128", text)
	}
	shape := tensor.Shape{}
	for field := range strings.FieldsFuncSeq(text[at+1:], func(c rune) bool { return strings.ContainsRune(",x[] ", c) }) {
		size, err := strconv.Atoi(field)
		if shape = append(shape, size); err != nil || shape.Check() != nil {
			return invalidf("%.100q is no list of sizes, such as 1,128", text[at+1:])
		}
	}
	shapes[text[:at]] = shape
	return nil
}

// SampleInputs returns inputs without data. An input that shapes leaves out takes each
// variable size from a given input's axis with the same symbol, and otherwise has open.
func (v *Version) SampleInputs(shapes map[string]tensor.Shape, open int) ([]engine.Input, error) {
	unknown, symbols := maps.Clone(shapes), map[string]int{}
	for _, port := range v.Model.Inputs {
		delete(unknown, port.Name)
		for axis, size := range shapes[port.Name] {
			if axis < len(port.Symbols) && port.Symbols[axis] != "" {
				symbols[port.Symbols[axis]] = size
			}
		}
	}
	for name := range unknown {
		return nil, invalidf("model %q has no input %.100q; it has %.500q", v.Model.Name, name, portNames(v.Inputs()))
	}
	var inputs []engine.Input
	for _, port := range v.Model.Inputs {
		shape, given := shapes[port.Name]
		switch {
		case given:
		case port.Optional:
			continue
		case port.AnyRank:
			return nil, invalidf("model %q declares no shape for its input %.100q; give one", v.Model.Name, port.Name)
		default:
			shape = sampleShape(port, symbols, open)
		}
		if err := shape.Check(); err != nil {
			return nil, invalidf("input %.100q: %w", port.Name, err)
		}
		inputs = append(inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: &tensor.Tensor{DType: port.DType, Shape: shape}}})
	}
	v.sortInputs(inputs)
	return inputs, nil
}

func sampleShape(port engine.Port, symbols map[string]int, open int) tensor.Shape {
	shape := slices.Clone(port.Shape)
	for axis, size := range shape {
		if size >= 0 {
			continue
		}
		shape[axis] = open
		if axis < len(port.Symbols) {
			if named, ok := symbols[port.Symbols[axis]]; ok {
				shape[axis] = named
			}
		}
	}
	return shape
}

// RawInput returns the input, without data, that a body of bare bytes stands for.
func (v *Version) RawInput(size int) (name string, t *tensor.Tensor, err error) {
	if len(v.Inputs()) != 1 || v.Inputs()[0].AnyRank {
		return "", nil, invalidf("a raw request needs a model with one input of a declared shape, and %q has %d inputs", v.Model.Name, len(v.Inputs()))
	}
	port := v.Inputs()[0]
	shape := slices.Clone(port.Shape)
	if v.maxRows > 0 || v.hasRows && slices.Contains(shape[1:], -1) {
		shape[0] = 1
	}
	if port.DType == tensor.String { // the body is one string
		return port.Name, &tensor.Tensor{DType: port.DType, Shape: sampleShape(port, map[string]int{}, 1)}, nil
	}
	if open := slices.Index(shape, -1); open >= 0 {
		shape[open] = 1
		if shape.Check() == nil {
			shape[open] = size / max(shape.Bytes(port.DType), 1)
		}
	}
	if shape.Check() != nil || shape.Bytes(port.DType) != size {
		return "", nil, invalidf("a raw request of %d bytes does not settle the shape %v of the %s input %.100q", size, port.Shape, port.DType.Protocol(), port.Name)
	}
	return port.Name, &tensor.Tensor{DType: port.DType, Shape: shape}, nil
}
