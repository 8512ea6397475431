// Package onnxtest runs folders in the layout of ONNX's test cases: a model.onnx,
// and test_data_set_N/{input,output}_I.pb.
package onnxtest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/tensor"
)

// Tolerance bounds the error of a float by Absolute + Relative*|expected|. Other values must be exact.
type Tolerance struct {
	Relative float64 `json:"rtol"`
	Absolute float64 `json:"atol"`
}

// The tolerances of ONNX's own cases, and of whole models.
var (
	Conformance = Tolerance{1e-3, 1e-7}
	Models      = Tolerance{1e-3, 1e-4}
)

// ErrWrong marks an answer that differs from the expected one.
var ErrWrong = errors.New("wrong answer")

// Run computes a model's outputs from a tensor for each of its Inputs.
type Run func(m *onnx.Model, inputs []*tensor.Tensor) ([]*tensor.Tensor, error)

// Trace returns the model's graph as a function of a value for each of its Inputs.
func Trace(m *onnx.Model) func(b *ir.Builder, inputs []*ir.Value) []*ir.Value {
	return func(b *ir.Builder, inputs []*ir.Value) []*ir.Value {
		feed := map[string]*ir.Value{}
		for i, input := range inputs {
			feed[m.Inputs[i].Name] = input
		}
		return m.Trace(context.Background(), b, feed)
	}
}

// Reference is the Run of the reference evaluator.
func Reference(m *onnx.Model, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	words := vocabulary(slices.Clone(m.Strings))
	numbers := make([]*tensor.Tensor, len(inputs))
	for i, in := range inputs {
		numbers[i] = words.positions(in)
	}
	outputs, err := ir.Interpret(numbers, func(b *ir.Builder, values []*ir.Value) []*ir.Value {
		b.Host = func(f ir.StringFunc, positions []*ir.Value) []ir.HostResult { return words.call(b, f, positions) }
		return Trace(m)(b, values)
	})
	for i, out := range outputs {
		if m.Outputs[i].DType == tensor.String {
			outputs[i] = words.spell(out)
		}
	}
	return outputs, err
}

// Cases lists the cases within a folder.
func Cases(folder string) []string {
	cases, _ := filepath.Glob(filepath.Join(folder, "*", "model.onnx"))
	for i, model := range cases {
		cases[i] = filepath.Dir(model)
	}
	return cases
}

// ReadTensors reads the first count of a data set's "input" or "output" files.
func ReadTensors(set, kind string, count int) ([]*tensor.Tensor, error) {
	tensors := make([]*tensor.Tensor, count)
	for i := range tensors {
		data, err := os.ReadFile(filepath.Join(set, fmt.Sprintf("%s_%d.pb", kind, i)))
		if err != nil {
			return nil, err
		}
		tensors[i], err = onnx.ParseTensor(data)
		if err != nil {
			return nil, err
		}
	}
	return tensors, nil
}

// Check runs all of a case's data sets. The case's data.json overrides the tolerance.
func Check(folder string, tolerance Tolerance, run Run) error {
	if settings, err := os.ReadFile(filepath.Join(folder, "data.json")); !errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(err, json.Unmarshal(settings, &tolerance)); err != nil {
			return err
		}
	}
	m, err := onnx.Open(filepath.Join(folder, "model.onnx"), onnx.Options{})
	if err != nil {
		return err
	}
	sets, _ := filepath.Glob(filepath.Join(folder, "test_data_set_*"))
	if len(sets) == 0 {
		return fmt.Errorf("%s has no data set", folder)
	}
	for _, set := range sets {
		if err := checkSet(m, set, tolerance, run); err != nil {
			return err
		}
	}
	return nil
}

func checkSet(m *onnx.Model, set string, tolerance Tolerance, run Run) error {
	inputs, err := ReadTensors(set, "input", len(m.Inputs))
	if err != nil {
		return err
	}
	want, err := ReadTensors(set, "output", len(m.Outputs))
	if err != nil {
		return err
	}
	got, err := run(m, inputs)
	if err != nil {
		return err
	}
	for i, port := range m.Outputs {
		if err := tolerance.Compare(got[i], want[i]); err != nil {
			return fmt.Errorf("%s, %s: %w", filepath.Base(set), port.Name, err)
		}
	}
	return nil
}

// Compare returns an ErrWrong that says how got differs, or nil.
func (t Tolerance) Compare(got, want *tensor.Tensor) error {
	if got.DType != want.DType || !got.Shape.Equal(want.Shape) {
		return fmt.Errorf("%w: %v%v, expected %v%v", ErrWrong, got.DType, got.Shape, want.DType, want.Shape)
	}
	if want.DType == tensor.String {
		if !bytes.Equal(got.Data, want.Data) {
			return fmt.Errorf("%w: %.20q, expected %.20q", ErrWrong, got.Strings(), want.Strings())
		}
		return nil
	}
	if want.DType == tensor.BFloat16 && t == Conformance { // two roundings, as ONNX's own runner allows
		t.Relative = 1.0 / 64
	}
	differing, first := 0, 0
	for i := want.Len() - 1; i >= 0; i-- {
		if got.Bits(i) != want.Bits(i) && (!want.DType.IsFloat() || !t.close(got.Float(i), want.Float(i))) {
			differing, first = differing+1, i
		}
	}
	if differing > 0 {
		return fmt.Errorf("%w: %d of %d differ; [%d] is %v, expected %v", ErrWrong, differing, want.Len(), first, got.Float(first), want.Float(first))
	}
	return nil
}

func (t Tolerance) close(got, want float64) bool {
	if math.IsNaN(want) || math.IsInf(want, 0) {
		return got == want || math.IsNaN(got) && math.IsNaN(want)
	}
	return math.Abs(got-want) <= t.Absolute+t.Relative*math.Abs(want)
}
