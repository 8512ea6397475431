package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// modelFile is what the commands that take a MODEL have in common.
type modelFile struct {
	engineOptions
	models modelOptions
	// inputs and shapes are the texts of --input and --shape.
	inputs, shapes []string
	packed         bool

	engine  *engine.Engine
	version *models.Version
	// given has the options that flags gave, which override the model's own.
	given engine.Options
}

const modelHelp = "MODEL is an .onnx file, a .json file that holds a saved graph, a model's folder, or a Hugging Face model's OWNER/NAME."

// command completes a command, whose work is called with the model loaded.
func (m *modelFile) command(command *cobra.Command, work func(*cobra.Command) error) *cobra.Command {
	flags := command.Flags()
	flags.SortFlags = false
	m.register(flags)
	m.models.registerFolders(flags)
	flags.StringVar(&m.config.TensorsDir, "tensors", "", "`DIR` of the .npy and .safetensors files that a saved graph reads")
	command.Long = strings.TrimSpace(command.Long + "\n" + modelHelp)
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("name one model, not %d", len(args))
		}
		return nil
	}
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		loaded := showProgress(command, "loading %s", filepath.Base(args[0]))
		defer loaded()
		m.engine, err = m.open(command.Context())
		if err != nil {
			return err
		}
		defer m.engine.Close()
		config := m.models.config()
		config.Engine, config.Log = m.engine, slog.New(slog.DiscardHandler)
		config.Pretrained = m.models.pretrainedConfig(&m.engineOptions, config.Log)
		repository := models.New(config)
		defer repository.Close()
		m.version, err = repository.LoadFile(command.Context(), args[0])
		if err != nil {
			return err
		}
		defer m.version.Release()
		loaded()
		m.noteGiven(flags)
		err = work(command)
		if missing, ok := errors.AsType[store.Missing](err); ok {
			return fmt.Errorf("%w; put %s.npy in a folder, and name that with --tensors", missing, string(missing))
		}
		return err
	}
	return command
}

func (m *modelFile) noteGiven(flags *pflag.FlagSet) {
	if flags.Changed("device") {
		m.given.Device = m.config.Device
	}
	if flags.Changed("precision") {
		m.given.Precision = m.config.Precision
	}
}

func (m *modelFile) registerInputs(flags *pflag.FlagSet) {
	flags.StringArrayVar(&m.inputs, "input", nil, "`NAME=FILE` with an input as npy, safetensors, JSON or CSV; may be repeated")
}

func (m *modelFile) registerShapes(flags *pflag.FlagSet) {
	flags.StringArrayVar(&m.shapes, "shape", nil, "`NAME=SIZES` of an input, such as input_ids=1,128; may be repeated. Variable sizes that none settles are 1")
	flags.BoolVar(&m.packed, "packed", false, "take the rows as texts, packed or padded as a server batches them")
}

func (m *modelFile) inference(inputs []engine.Input) *engine.Inference {
	return &engine.Inference{Options: m.version.Options(m.given, nil), Model: m.version.Model, Inputs: inputs}
}

// readInputs reads the files of --input, as the dtypes that the model takes.
func (m *modelFile) readInputs() ([]engine.Input, error) {
	var inputs []engine.Input
	ports := m.version.Model.Inputs
	for _, text := range m.inputs {
		name, path, found := strings.Cut(text, "=")
		if !found && len(m.version.Inputs()) == 1 {
			name, path = ports[0].Name, text
		} else if !found {
			return nil, usagef("--input %q: expected NAME=FILE", text)
		}
		var options tensor.ReadOptions
		if at := slices.IndexFunc(ports, func(p engine.Port) bool { return p.Name == name }); at >= 0 {
			options.DType = ports[at].DType
		}
		t, err := readTensorFile(path, options)
		if err != nil {
			return nil, fmt.Errorf("--input %s: %w", text, err)
		}
		inputs = append(inputs, engine.Input{Name: name, Operand: engine.Operand{Tensor: t}})
	}
	return inputs, nil
}

func readTensorFile(path string, options tensor.ReadOptions) (*tensor.Tensor, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		options.Size = info.Size()
	}
	return tensor.Read(file, options)
}

// sample returns the inference of --input, --shape and --packed. filled makes up the data that they do not give.
func (m *modelFile) sample(ctx context.Context, filled bool) (*engine.Inference, error) {
	inputs, err := m.sampleInputs()
	if err != nil {
		return nil, err
	}
	for _, in := range inputs {
		t := in.Tensor
		if t.Data != nil || !filled {
			continue
		}
		if _, _, limit := m.engine.CPU().Memory().Usage(); t.Shape.Bytes(t.DType) > limit {
			return nil, fmt.Errorf("an input of shape %v is above the host's memory limit (--memory-limit)", t.Shape)
		}
		models.FillRandom(t)
	}
	if m.packed {
		return m.version.AsBatch(ctx, m.inference(inputs))
	}
	return m.inference(inputs), nil
}

// sampleInputs returns those of --input, and the model's others without data, shaped by --shape.
func (m *modelFile) sampleInputs() ([]engine.Input, error) {
	shapes := map[string]tensor.Shape{}
	for _, text := range m.shapes {
		if err := models.ParseShape(text, shapes); err != nil {
			return nil, usagef("--shape: %w", err)
		}
	}
	read, err := m.readInputs()
	if err != nil {
		return nil, err
	}
	for _, in := range read {
		shapes[in.Name] = in.Tensor.Shape
	}
	inputs, err := m.version.SampleInputs(shapes, 1)
	for i, sample := range inputs {
		if at := slices.IndexFunc(read, func(in engine.Input) bool { return in.Name == sample.Name }); at >= 0 {
			inputs[i] = read[at]
		}
	}
	return inputs, err
}

func describeDecision(r *engine.Report) string {
	text := fmt.Sprintf("on %s, precision %s", r.Executed, r.Precision)
	if r.Reason != "" {
		text += fmt.Sprintf(" (%s was asked for: %s)", r.Requested, r.Reason)
	}
	return text
}
