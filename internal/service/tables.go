package service

import (
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/tensor"
)

// InferTable runs a table through a model, or without a name through the only one that takes tables. Each output has a row for each of the table's.
func (sc *Scope) InferTable(name string, given *runjson.Given, t *tensor.Table) (v *models.Version, outputs []engine.Output, err error) {
	if name == "" {
		name, err = sc.service.Models.TableModel()
	}
	if err == nil {
		v, err = sc.OpenModel(name, "")
	}
	if err != nil {
		return nil, nil, err
	}
	sc.Subject, sc.Name = "model", name
	options, err := sc.Options(given)
	if err != nil {
		return nil, nil, err
	}
	inputs, warning, err := v.TableInputs(t)
	if err != nil {
		return nil, nil, err
	}
	r := &models.Request{Inference: engine.Inference{Options: v.Options(options, given.Strict), Inputs: inputs}}
	r.Check = func(outputs []engine.Output) error {
		values := 0
		for _, out := range outputs {
			if len(out.Shape) == 0 || out.Shape[0] != t.Rows {
				return fault.Errorf(fault.Invalid, "the output %.100q has the shape %v, and so no row for each of the table's", out.Name, out.Shape)
			}
			values += out.Shape.Elements()
		}
		return sc.checkTaskValues(values)
	}
	result, err := v.Infer(sc.ctx, r)
	sc.Report = result.Report
	sc.Report.Warning = warning
	if fault.CodeOf(err) == fault.IndexOutOfRange {
		err = fault.Errorf(fault.IndexOutOfRange, "%w; most likely the table has a category that the model has not seen, and was made to refuse", err)
	}
	return v, result.Outputs, err
}
