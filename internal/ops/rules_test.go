package ops

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func typed(dtype, data string) string { return fmt.Sprintf(`{"dtype": %q, "data": %s}`, dtype, data) }

func request(attrs string, inputs ...string) string {
	return `{"inputs": [` + strings.Join(inputs, ",") + `], "attrs": {` + attrs + `}}`
}

func of(inputs ...string) string { return request("", inputs...) }

func TestAnswers(t *testing.T) {
	const square = "[[1,2],[3,4]]"
	for _, c := range []struct{ op, body, want string }{
		{"add", of(typed("int8", "[127]"), "1"), "int8[1] -128"},
		{"add", of(typed("int8", "[1]"), "[0.5]"), "float32[1] 1.5"},
		{"add", of(typed("float16", "[1]"), "2049"), "float16[1] 2048"},
		{"add", of(typed("bool", "[true]"), "2"), "int64[1] 3"},
		{"add", of("[true,false]", "[true,false]"), "bool[2] 1 0"},
		{"add", of("[true]", "2"), "float32[1] 3"},
		{"add", of(typed("int64", "[9007199254740993]"), "[9007199254740995]"), "int64[1] 18014398509481988"},
		{"add", of(typed("uint8", "[200]"), typed("int8", "[100]")), "int16[1] 300"},
		{"add", of(typed("uint32", "[1]"), typed("int8", "[-2]")), "int64[1] -1"},
		{"add", of(typed("uint64", "[1]"), typed("int8", "[-2]")), "float64[1] -1"},
		{"add", of(typed("int64", "[1]"), typed("float16", "[2]")), "float16[1] 3"},
		{"add", of(typed("bfloat16", "[1]"), typed("float16", "[2]")), "float32[1] 3"},
		{"add", of(typed("float16", "[1]"), typed("float64", "2")), "float16[1] 3"},
		{"add", of(typed("int8", "[1]"), typed("float64", "2")), "float64[1] 3"},
		{"concat", of(typed("bool", "[true]"), "[]"), "bool[1] 1"},
		{"div", of(typed("uint8", "[150]"), "300"), "float32[1] 0.5"},
		{"div", of(typed("int32", "[0,1,-1]"), "0"), "float32[3] NaN +Inf -Inf"},
		{"mod", of("[-4,4,-1,1]", "[2,-2,3,-3]"), "float32[4] 0 -0 2 -2"},
		{"mod", of(typed("int8", "[-4,5,-1]"), "[-2,0,3]"), "int8[3] 0 0 2"},
		{"less", of(typed("uint8", "[255]"), "300"), "bool[1] 1"},
		{"greater", of(typed("uint64", "[0,18446744073709551615]"), "-1"), "bool[2] 1 1"},
		{"equal", of(typed("int8", "[44]"), typed("int64", "300")), "bool[1] 0"},
		{"less", of(typed("int64", "[-1,9007199254740992]"), typed("uint64", "[0,9007199254740993]")), "bool[2] 1 1"},
		{"equal", of(typed("bool", "[true,false]"), "1"), "bool[2] 1 0"},
		{"and", of("[1e-60,0]", typed("int8", "[2,2]")), "bool[2] 1 0"},
		{"clip", of("[-2,7]", "null", "1"), "float32[2] -2 1"},
		{"cast", request(`"dtype": "INT64"`, "[9007199254740993]"), "int64[1] 9007199254740993"},
		{"cast", request(`"dtype": "uint8"`, "[-1,256]"), "uint8[2] 255 0"},

		{"sum", of(typed("uint8", "[200,200]")), "uint64[] 400"},
		{"sum", request(`"dtype": "float32", "axis": null`, typed("float16", "[60000,60000]")), "float32[] 1.2e+05"},
		{"sum", request(`"axis": []`, "[1,2]"), "float32[2] 1 2"},
		{"mean", of(typed("float16", "[60000,60000]")), "float16[] 6e+04"},
		{"mean", of("[]"), "float32[] NaN"},
		{"var", of(typed("int32", "[1000000001,1000000003]")), "float32[] 1"},
		{"argmax", request(`"keepdims": true`, square), "int64[1,1] 3"},
		{"layer_norm", request(`"axis": 0`, square, "[1,10]"), "float32[2,2] -1 -1 10 10"},
		{"normalize", of("[0,0]"), "float32[2] 0 0"},
		{"topk", request(`"k": 2, "largest": false`, "[2,1,1]"), "float32[2] 1 1 int64[2] 1 2"},
		{"einsum", request(`"equation": "ii"`, square), "float32[] 5"},
		{"einsum", request(`"equation": "ba"`, square), "float32[2,2] 1 3 2 4"},
		{"einsum", request(`"equation": "...i, ...i"`, square, "[10,1]"), "float32[2] 12 34"},

		{"slice", request(`"step": -2`, "[0,1,2,3,4]"), "float32[3] 4 2 0"},
		{"slice", request(`"start": -9223372036854775808, "step": 9223372036854775807`, "[5,6]"), "float32[1] 5"},
		{"slice", request(`"start": 2, "stop": 1, "step": 3`, "[5,6,7]"), "float32[0]"},
		{"gather", of(square, "-1"), "float32[2] 3 4"},
		{"scatter", of(typed("int8", "[1,2]"), "[0,0]", "[5,6]"), "int8[2] 6 2"},
		{"delete", of("[1,2,3]", "-1"), "float32[2] 1 2"},
		{"delete", of("[1,2,3]", "[]"), "float32[3] 1 2 3"},
		{"delete", of("[1,2]", "[0,1,0]"), "float32[0]"},
		{"delete", request(`"axis": 1`, square, "[true,false]"), "float32[2,1] 2 4"},
		{"arange", request(`"start": 9223372036854775807, "stop": -9223372036854775808, "step": -9223372036854775808`), "int64[2] 9223372036854775807 -1"},
		{"arange", request(`"stop": 1, "step": 0.4`), "float32[3] 0 0.4 0.8"},
		{"full", request(`"shape": [], "value": true`), "bool[] 1"},

		{"onnx.Conv", request(`"strides": [2]`, typed("float16", "[[[1,2,3,4]]]"), "[[[1,10]]]", "[0.5]"), "float16[1,1,2] 21.5 43.5"},
		{"onnx.Resize", request(`"mode": "linear"`, "[[1,2]]", "null", "[1,2]"), "float32[1,4] 1 1.25 1.75 2"},
		{"onnx.ReduceSum", request(`"keepdims": false`, square, "[1]"), "float32[2] 3 7"},
		{"onnx.LeakyRelu", request(`"alpha": 2`, "[-1]"), "float32[1] -2"},
		{"onnx.Split", of("[1,2,3]", "[1,2]"), "float32[1] 1 float32[2] 2 3"},
		{"onnx.Constant", request(`"value": ` + typed("int8", "[7]")), "int8[1] 7"},
	} {
		outputs, err := evaluate(c.op, c.body)
		if got := show(outputs); err != nil || got != c.want {
			t.Errorf("%s %s gave %s (%v), want %s", c.op, c.body, got, err, c.want)
		}
	}
}

func TestRefusalsSayWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ op, body, want string }{
		{"add", of("1"), "add: it takes the inputs (x, y), but input 1 is missing"},
		{"clip", of("1", "2", "3", "4"), "(x, min?, max?), but got 4"},
		{"concat", of("[1]", "null"), "input 1 is missing"},
		{"add", of("[1,2]", "[1,2,3]"), "do not broadcast"},
		{"add", of(typed("uint8", "[1]"), "300"), "uint8 cannot hold 300"},
		{"add", of("[16777217]", "1"), "ask for dtype int64"},
		{"neg", of("[true]"), "cast to an integer"},
		{"pow", of(typed("int32", "[2]"), "-1"), "negative power"},
		{"sum", request(`"dim": 0`, "[1]"), `unknown attr "dim"; it takes axis, keepdims, dtype`},
		{"sum", request(`"axis": "0"`, "[1]"), `"axis" must be a whole number or a list`},
		{"sum", request(`"axis": [0,-1]`, "[1]"), "named twice"},
		{"sum", request(`"keepdims": 1`, "[1]"), "true or false"},
		{"softmax", request(`"axis": [0]`, "[1]"), "must be a whole number"},
		{"softmax", request(`"axis": 1`, "[1]"), "out of range for rank 1"},
		{"mean", request(`"dtype": "int8"`, "[1]"), "must be a float"},
		{"max", of("[]"), "is empty"},
		{"topk", of("[1]"), `the attr "k" is missing`},
		{"topk", request(`"k": 2`, "[1]"), "from 0 to 1"},
		{"cast", request(`"dtype": "float"`, "[1]"), "unknown dtype"},
		{"gather", of("[1]", "[0.5]"), "whole numbers"},
		{"gather", of("[1]", typed("float32", "[0]")), "dtype int64"},
		{"delete", of("[1,2]", "[true]"), "must have the shape [2]"},
		{"stack", of("[1]", "[1,2]"), "one shape"},
		{"slice", request(`"step": 0`, "[1]"), "must not be 0"},
		{"reshape", request(`"shape": [-1,-1]`, "[1]"), "cannot reshape"},
		{"einsum", request(`"equation": "i,i"`, "[1]"), "for 2 operands"},
		{"einsum", request(`"equation": "i->j"`, "[1]"), "'j' after"},
		{"einsum", request(`"equation": "i,i"`, "[1,2]", "[1,2,3]"), "size 2 with one of size 3"},
		{"full", request(`"shape": [4294967296,4294967296], "value": 0`), "too many elements"},
		{"arange", request(`"stop": 300, "dtype": "uint8"`), "uint8 cannot hold 299"},
		{"arange", request(`"stop": "Infinity"`), "not finite"},
		{"randn", request(`"shape": [1], "dtype": "int8"`), "must be a float"},
		{"onnx.Flatten", request(`"axis": [1,2]`, "[1]"), "must be a whole number"},
		{"onnx.Relu", request(`"alpha": 1`, "[1]"), "unknown attr"},
	} {
		if _, err := evaluate(c.op, c.body); !errors.Is(err, ir.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s gave %v, want %q", c.op, c.body, err, c.want)
		}
	}
	for op, body := range map[string]string{"gather": of("[1]", "[1]"), "scatter": of("[1]", "-2", "0"), "delete": of("[1]", "[0,1]")} {
		if _, err := evaluate(op, body); !errors.Is(err, ir.ErrIndex) {
			t.Errorf("%s %s gave %v", op, body, err)
		}
	}
	if _, err := evaluate("onnx.Loop", of()); !errors.Is(err, ErrUnknown) {
		t.Errorf("an operator on subgraphs gave %v", err)
	}
}

func TestAMisspeltOperatorGetsANearMatch(t *testing.T) {
	for name, want := range map[string]string{"matmull": `did you mean "matmul"?`, "SoftMax": `did you mean "softmax"?`, "frobnicate": `"frobnicate"; GET`} {
		if _, err := Find(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRandnIsStandardNormal(t *testing.T) {
	const count = 40000
	draw := func(seed int) []float64 {
		outputs, err := evaluate("randn", request(fmt.Sprintf(`"shape": [%d], "seed": %d`, count, seed)))
		if err != nil {
			t.Fatal(err)
		}
		return tensor.As[float64](outputs[0].Cast(tensor.Float64).Data)
	}
	x, y := draw(0), draw(1)
	for _, c := range []struct {
		name            string
		term            func(i int) float64
		mean, deviation float64
	}{
		{"mean", func(i int) float64 { return x[i] }, 0, 1},
		{"variance", func(i int) float64 { return x[i] * x[i] }, 1, math.Sqrt2},
		{"fourth moment", func(i int) float64 { return math.Pow(x[i], 4) }, 3, math.Sqrt(96)},
		{"correlation of neighbours", func(i int) float64 { return x[i] * x[(i+1)%count] }, 0, 1},
		{"correlation of seeds", func(i int) float64 { return x[i] * y[i] }, 0, 1},
	} {
		mean := 0.0
		for i := range count {
			mean += c.term(i) / count
		}
		if !(math.Abs(mean-c.mean) < 4*c.deviation/math.Sqrt(count)) {
			t.Errorf("the %s is %v", c.name, mean)
		}
	}
}

// FuzzLower holds that whatever a request says, lowering ends in a sound graph or in an error.
func FuzzLower(f *testing.F) {
	var own []*Operator
	for _, op := range All() {
		if !strings.HasPrefix(op.Name, "onnx.") {
			own = append(own, op)
		}
	}
	hostile := []string{"0", "-1", "1", "[]", "[0]", "[1,0]", "[-1,2]", "9223372036854775807", "-9223372036854775808", "0.5", "true", `"bool"`, `"...,...->"`, `"NaN"`}
	for i := range 40 * len(own) {
		f.Add(uint8(i/40), uint64(i)*goldenRatio, hostile[i%len(hostile)], hostile[i/3%len(hostile)])
	}
	shapes := []tensor.Shape{{}, {0}, {1}, {2}, {2, 0}, {0, 2}, {2, 2}, {1, 2, 2}}
	f.Fuzz(func(t *testing.T, which uint8, choices uint64, first, second string) {
		choose := func(n int) int {
			chosen := choices % uint64(n)
			choices /= uint64(n)
			return int(chosen)
		}
		op, b := own[int(which)%len(own)], &ir.Builder{}
		call := Call{Op: op.Name, Attrs: Attrs{}}
		for range op.Inputs {
			if l, err := tensor.ParseLiteral([]byte(first)); err == nil && choose(3) == 0 {
				call.Operands = append(call.Operands, Operand{Literal: l})
			} else {
				call.Operands = append(call.Operands, Operand{Value: b.Input(tensor.DTypes()[choose(13)], shapes[choose(len(shapes))])})
			}
		}
		for _, attr := range op.Attrs {
			call.Attrs[attr.Name] = []byte([]string{"null", first, second}[choose(3)])
		}
		outputs, err := Lower(b, call)
		if err == nil {
			err = ir.Check(ir.Extract(outputs...))
		} else if errors.Is(err, ir.ErrInvalid) || errors.Is(err, ir.ErrIndex) || errors.Is(err, ir.ErrNeedsData) {
			return
		}
		if err != nil {
			t.Errorf("%s: %v", op.Name, err)
		}
	})
}
