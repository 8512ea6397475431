package handlers

import (
	"cmp"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/tensor"
)

// readTable reads a body that is a list of records, or a CSV. It leaves any other to the caller.
func (c *call) readTable(data []byte) (t *tensor.Table, err error) {
	data, err = jsonscan.UTF8(data, c.Reserve)
	if err != nil {
		return nil, service.BadRequest(err)
	}
	switch jsonscan.New(data, 1).Peek() {
	case '{', 0:
	case '[':
		err = c.scanJSON(data, func(s *jsonscan.Scanner) error {
			t, err = tensor.ReadRecords(s, c.Reserve)
			return err
		})
	default:
		t, err = tensor.ReadCSVTable(data, c.Reserve)
	}
	return t, service.BadRequest(err)
}

// usualNames gives the outputs of a ZipMap the names that the same converters use without one.
var usualNames = map[string]string{"output_label": "label", "output_probability": "probabilities"}

// predictTable answers with a record for each row, which has a field for each of the model's outputs.
func predictTable(c *call, b *taskBody) error {
	given, err := c.givenOptions()
	if err != nil {
		return err
	}
	v, outputs, err := c.InferTable(b.model, &given, b.table)
	if err != nil {
		return err
	}
	c.w.Header()["X-Model"] = []string{v.Model.Name}
	fields := make([]func(text []byte, row int) []byte, len(outputs))
	for i, out := range outputs {
		at := slices.IndexFunc(v.Model.Outputs, func(p engine.Port) bool { return p.Name == out.Name })
		fields[i] = fieldOf(out, v.Model.Outputs[at].Labels)
	}
	a := c.textAnswer(typeJSON)
	return a.end(a.list(b.table.Rows, func(row int) error {
		separator := byte('{')
		for _, field := range fields {
			a.text, separator = field(append(a.text, separator), row), ','
		}
		a.text = append(a.text, '}')
		return nil
	}))
}

// fieldOf returns the function that writes a row of an output: one value, an object by the labels of its classes, or a list.
func fieldOf(out engine.Output, labels []string) func(text []byte, row int) []byte {
	name, width := append(jsonscan.AppendString(nil, cmp.Or(usualNames[out.Name], out.Name)), ':'), out.Shape[1:].Elements()
	value := func(text []byte, i int) []byte { return out.AppendJSONValues(text, i, i+1) }
	if out.DType == tensor.String {
		strings := out.Strings()
		value = func(text []byte, i int) []byte { return jsonscan.AppendString(text, strings[i]) }
	}
	brackets := "[]"
	if len(labels) == width {
		brackets = "{}"
	}
	return func(text []byte, row int) []byte {
		text = append(text, name...)
		if width == 1 && len(labels) != 1 {
			return value(text, row)
		}
		text = append(text, brackets[0])
		for i := range width {
			if i > 0 {
				text = append(text, ',')
			}
			if len(labels) == width {
				text = append(jsonscan.AppendString(text, labels[i]), ':')
			}
			text = value(text, row*width+i)
		}
		return append(text, brackets[1])
	}
}
