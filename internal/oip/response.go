package oip

import (
	"strconv"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/tensor"
)

// Response is the answer to a request.
type Response struct {
	ID, ModelName, ModelVersion string
	Parameters                  []Parameter
	Outputs                     []Output
}

// Parameter is one of an answer's top-level parameters.
type Parameter struct{ Key, Value string }

// Output is a tensor, or the classes of one.
type Output struct {
	Name   string
	Binary bool
	// Tensor gives only the shape if there are Classes.
	*tensor.Tensor
	// Classes is not nil for an output of text.
	Classes []string
}

// maxValueText is the longest element in JSON, with its comma, by the element's size.
var maxValueText = [...]int{1: 6, 2: 16, 4: 23, 8: 26}

// JSONBytes bounds the text of the tensors that Encode writes as JSON.
func (r *Response) JSONBytes() (bytes int) {
	for _, out := range r.Outputs {
		if !out.Binary && out.Classes == nil {
			bytes += JSONBytes(out.Tensor)
		}
	}
	return bytes
}

// JSONBytes bounds the text of a tensor's values.
func JSONBytes(t *tensor.Tensor) int {
	if t.DType == tensor.String {
		return len(`\u0000`) * len(t.Data)
	}
	return t.Len() * maxValueText[t.DType.Size()]
}

// Encode returns the JSON, and the binary tensors that follow it. Those share their memory with the outputs.
func (r *Response) Encode() (text []byte, tensors [][]byte) {
	text = append(make([]byte, 0, 512), '{')
	if r.ID != "" {
		text = append(appendField(text, "id", r.ID), ',')
	}
	text = append(appendField(text, "model_name", r.ModelName), ',')
	text = append(appendField(text, "model_version", r.ModelVersion), `,"parameters":{`...)
	for i, p := range r.Parameters {
		text = appendField(comma(text, i), p.Key, p.Value)
	}
	text = append(text, `},"outputs":[`...)
	for i, out := range r.Outputs {
		text = out.appendHead(comma(text, i))
		if out.Binary {
			data := out.bytes()
			tensors = append(tensors, data)
			text = append(strconv.AppendInt(append(text, `"parameters":{"binary_data_size":`...), int64(len(data)), 10), "}}"...)
			continue
		}
		text = append(text, `"data":[`...)
		for j, class := range out.Classes {
			text = jsonscan.AppendString(comma(text, j), class)
		}
		if out.Classes == nil {
			text = out.AppendJSONValues(text, 0, out.Len())
		}
		text = append(text, "]}"...)
	}
	return append(text, "]}"...), tensors
}

func (out *Output) datatype() string {
	if out.Classes != nil {
		return "BYTES"
	}
	return out.DType.Protocol()
}

func (out *Output) appendHead(text []byte) []byte {
	text = append(appendField(append(text, '{'), "name", out.Name), ',')
	text = append(appendField(text, "datatype", out.datatype()), `,"shape":[`...)
	for axis, size := range out.Shape {
		text = strconv.AppendInt(comma(text, axis), int64(size), 10)
	}
	return append(text, "],"...)
}

func (out *Output) bytes() []byte {
	if out.Classes == nil {
		return out.Data
	}
	var data []byte
	for _, class := range out.Classes {
		data = tensor.AppendString(data, class)
	}
	return data
}

func comma(text []byte, position int) []byte {
	if position > 0 {
		return append(text, ',')
	}
	return text
}

func appendField(text []byte, key, value string) []byte {
	return jsonscan.AppendString(append(jsonscan.AppendString(text, key), ':'), value)
}
