package ops

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// evaluate runs a request's body as the engine would, with its arrays as inputs.
func evaluate(op, body string) ([]*tensor.Tensor, error) {
	var request struct {
		Inputs []json.RawMessage
		Attrs  map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(body), &request); err != nil {
		return nil, err
	}
	call := Call{Op: op, Attrs: Attrs{}, Operands: make([]Operand, len(request.Inputs))}
	for name, text := range request.Attrs {
		call.Attrs[name] = text
	}
	for i, text := range request.Inputs {
		if string(text) == "null" {
			continue
		}
		var err error
		call.Operands[i].Literal, err = tensor.ParseLiteral(text)
		if err != nil {
			return nil, err
		}
	}
	var inputs []*tensor.Tensor
	b := &ir.Builder{Resolver: func(cut ir.GraphBreak) (*tensor.Tensor, error) {
		outputs, err := ir.Eval(cut.Graph, inputs)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, outputs[1:]...)
		return outputs[0], nil
	}}
	call.Enter = func(l *tensor.Literal, as Conversion) *ir.Value {
		t, err := as.Apply(l)
		if err != nil {
			ir.Failf("%v", err)
		}
		inputs = append(inputs, t)
		return b.Input(t.DType, t.Shape)
	}
	outputs, err := Lower(b, call)
	if err != nil {
		return nil, err
	}
	g := ir.Extract(outputs...)
	if err := ir.Check(g); err != nil {
		return nil, err
	}
	return ir.Eval(g, inputs)
}

// show writes tensors as "float32[2] 1 2", with four digits of each float.
func show(tensors []*tensor.Tensor) string {
	var words []string
	for _, t := range tensors {
		words = append(words, fmt.Sprintf("%v%v", t.DType, t.Shape))
		for i := range t.Len() {
			switch {
			case t.DType.IsFloat():
				words = append(words, fmt.Sprintf("%.4g", t.Float(i)))
			case t.DType.IsUnsigned():
				words = append(words, fmt.Sprint(t.Bits(i)))
			default:
				words = append(words, fmt.Sprint(t.Int(i)))
			}
		}
	}
	return strings.Join(words, " ")
}

var exampleAnswers = map[string]string{
	"add": "float32[3] 5 7 6", "sub": "float32[3] -3 3 0", "mul": "float32[3] 4 10 9", "div": "float32[3] 0.25 2.5 1",
	"pow": "float32[3] 1 25 27", "mod": "float32[3] 1 1 0", "minimum": "float32[3] 1 2 3", "maximum": "float32[3] 4 5 3",
	"equal": "bool[3] 0 0 1", "not_equal": "bool[3] 1 1 0", "less": "bool[3] 1 0 0", "less_equal": "bool[3] 1 0 1",
	"greater": "bool[3] 0 1 0", "greater_equal": "bool[3] 0 1 1",
	"and": "bool[3] 1 0 0", "or": "bool[3] 1 1 0", "not": "bool[2] 0 1", "where": "float32[2] 1 0", "clip": "float32[3] 0 0.5 1",

	"neg": "float32[3] 1.5 -0 -2.5", "abs": "float32[3] 1.5 0 2.5", "sign": "float32[3] -1 0 1",
	"floor": "float32[3] -2 0 2", "ceil": "float32[3] -1 0 3", "round": "float32[3] -2 0 2",
	"exp": "float32[3] 0.2231 1 12.18", "log": "float32[3] 0 1.386 2.197", "sqrt": "float32[3] 1 2 3", "rsqrt": "float32[3] 1 0.5 0.3333",
	"sin": "float32[3] -0.9975 0 0.5985", "cos": "float32[3] 0.07074 1 -0.8011", "tanh": "float32[3] -0.9051 0 0.9866",
	"erf": "float32[3] -0.9661 0 0.9996", "sigmoid": "float32[3] 0.1824 0.5 0.9241", "gelu": "float32[3] -0.1002 0 2.484",
	"silu": "float32[3] -0.2736 0 2.31", "relu": "float32[3] 0 0 2.5", "isnan": "bool[2] 0 1",

	"sum": "float32[2] 9 12", "prod": "float32[2] 15 48", "mean": "float32[2] 3 4", "var": "float32[2] 2.667 2.667",
	"std": "float32[2] 1.633 1.633", "norm": "float32[2] 5.916 7.483", "max": "float32[2] 5 6", "min": "float32[2] 1 2",
	"argmax": "int64[2] 1 2", "argmin": "int64[2] 0 1", "any": "bool[2] 1 1", "all": "bool[2] 0 1",

	"softmax":     "float32[2,3] 0.01588 0.8668 0.1173 0.1173 0.01588 0.8668",
	"log_softmax": "float32[2,3] -4.143 -0.1429 -2.143 -2.143 -4.143 -0.1429",
	"normalize":   "float32[2,3] 0.169 0.8452 0.5071 0.5345 0.2673 0.8018",
	"layer_norm":  "float32[2,3] -1.225 1.225 1 0 -1.225 3.449",
	"cumsum":      "float32[2,3] 1 6 9 4 6 12", "sort": "float32[2,3] 1 3 5 2 4 6", "argsort": "int64[2,3] 0 2 1 1 0 2",
	"topk":   "float32[2,2] 5 3 6 4 int64[2,2] 1 2 2 0",
	"matmul": "float32[2,2] 19 22 43 50", "einsum": "float32[2,2] 17 23 39 53",

	"concat": "float32[6] 1 5 3 4 2 3", "stack": "float32[2,3] 1 5 3 4 2 3", "squeeze": "float32[3] 1 2 3", "unsqueeze": "float32[1,3] 1 4 9",
	"slice": "float32[2,2] 5 3 2 6", "reshape": "float32[3,2] 1 5 3 4 2 6", "transpose": "float32[3,2] 1 4 5 2 3 6",
	"cast": "int32[3] -1 0 2", "copy": "float32[3] 1 4 9",
	"gather": "float32[2] 30 10", "scatter": "float32[3] 2 20 1", "delete": "float32[1] 20",
	"full": "float32[2,3] 7 7 7 7 7 7", "arange": "int64[5] 0 1 2 3 4",
	"randn": "float32[2,3] -1.355 0.02152 0.8097 -0.6323 1.718 -0.4562",
}

func TestExamples(t *testing.T) {
	for _, op := range All() {
		isONNX := strings.HasPrefix(op.Name, "onnx.")
		if isONNX && op.Example == "" {
			continue
		}
		outputs, err := evaluate(op.Name, op.Example)
		if err != nil {
			t.Error(err)
		} else if isONNX {
			continue
		} else if got := show(outputs); got != exampleAnswers[op.Name] || len(outputs) != len(op.Outputs) {
			t.Errorf("%s gave %s, want %s", op.Name, got, exampleAnswers[op.Name])
		}
	}
}
