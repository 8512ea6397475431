package models

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/tensor"
)

// parseGraph reads a saved graph. The model shares its memory with text.
func parseGraph(text []byte, limits engine.Limits) (*engine.Model, error) {
	text, err := jsonscan.UTF8(text, nil)
	if err != nil {
		return nil, err
	}
	d := &runjson.Decoder{Scanner: jsonscan.New(text, jsonscan.DefaultMaxDepth), MaxSteps: limits.Steps}
	model := &engine.Model{Defaults: map[string]*tensor.Literal{}}
	var fetch []string
	err = d.Fields("inputs, steps, fetch", func(field string) (err error) {
		switch field {
		case "inputs":
			err = d.Object(func(name string) error {
				port, err := parsePort(d, name, limits.Rank, model.Defaults)
				if model.Inputs = append(model.Inputs, port); len(model.Inputs) > limits.Steps {
					return errors.New("there are more inputs than the limit on steps (--max-steps)")
				}
				return err
			})
		case "steps":
			model.Steps, err = d.Steps()
		case "fetch":
			fetch, err = d.Names()
		}
		return err
	})
	if err == nil {
		err = d.End()
	}
	if err != nil {
		return nil, err
	} else if len(model.Steps) == 0 {
		return nil, errors.New(`a saved graph needs "steps"`)
	}
	if len(fetch) == 0 {
		last := model.Steps[len(model.Steps)-1]
		fetch = slices.Concat(last.Outputs, slices.Sorted(maps.Values(last.Take)))
	}
	if len(fetch) == 0 {
		return nil, errors.New(`a saved graph needs "fetch", which names its outputs`)
	}
	for _, name := range fetch {
		model.Outputs = append(model.Outputs, engine.Port{Name: name, AnyRank: true})
	}
	return model, nil
}

func parsePort(d *runjson.Decoder, name string, maxRank int, defaults map[string]*tensor.Literal) (engine.Port, error) {
	port := engine.Port{Name: name, DType: tensor.Float32, AnyRank: true}
	if name == "" {
		return port, errors.New("an input's name is never empty")
	}
	err := d.Fields("dtype, shape, default", func(field string) error {
		if field == "default" {
			literal, length, err := tensor.ScanLiteral(d.Rest())
			d.Advance(length)
			defaults[name], port.Optional = literal, true
			return err
		}
		if field == "dtype" {
			text, err := d.Text()
			if err == nil {
				port.DType, err = tensor.ParseDType(text)
			}
			return err
		}
		port.AnyRank = false
		return d.Array(func() error {
			size, err := d.Int()
			if port.Shape = append(port.Shape, int(size)); err == nil && (size < -1 || len(port.Shape) > maxRank) {
				return errors.New("a shape has sizes, or -1 for any, and no more axes than --max-rank")
			}
			return err
		})
	})
	if err == nil && port.Optional {
		err = checkDefault(&port, defaults[name])
	}
	return port, err
}

func checkDefault(port *engine.Port, value *tensor.Literal) error {
	if !port.Accepts(value.Shape) || value.DType != 0 && value.DType != port.DType {
		return fmt.Errorf("the default is not of the input's dtype and shape, %v %s", port.DType, port.ShapeText())
	}
	_, err := value.As(port.DType)
	return err
}
