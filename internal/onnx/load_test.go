package onnx_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func addsWeight(weight []byte) []byte { return unaryModel(node("Add", "x w", "y"), weight) }

func nestedIfs(depth int) []byte {
	graph := node("Neg", "x", "y")
	for range depth {
		graph = node("If", "x", "y", graphAttribute("then_branch", graph, output("y", float32Type)))
	}
	return unaryModel(graph)
}

func inDomain(domain, op, inputs string, attributes ...[]byte) []byte {
	return append(unaryModel(node(op, inputs, "y", append(attributes, text(7, domain))...)), message(8, text(1, domain), numbers(2, 1))...)
}

var brokenFiles = []struct {
	name string
	file []byte
	says string
}{
	{"empty", nil, "empty"},
	{"LFS pointer", []byte("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"), "Git LFS pointer"},
	{"PyTorch archive", []byte("PK\x03\x04\x00\x00\x08\x08archive/data.pkl"), ".pt file"},
	{"PyTorch pickle", []byte("\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."), ".pt file"},
	{"safetensors", []byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"), "safetensors"},
	{"web page", []byte("<!DOCTYPE html><html>"), "web page"},
	{"no outputs", model(21, input("x", float32Type)), "no outputs"},
	{"cycle", unaryModel(node("Add", "x y", "a"), node("Neg", "a", "y")), "cycle"},
	{"cycle through a subgraph", unaryModel(node("If", "x", "y", graphAttribute("then_branch", output("y", float32Type)))), "cycle"},
	{"unknown name", unaryModel(node("Add", "x ghost", "y")), `reads "ghost"`},
	{"name defined twice", unaryModel(node("Neg", "x", "y"), node("Abs", "x", "y")), `"y" twice`},
	{"wrong byte count", addsWeight(message(5, tensorFields("w", float32Type, []int{3}, text(9, "12345678")))), "holds 8 bytes, but float32[3] takes 12"},
	{"huge constant", addsWeight(message(5, tensorFields("w", float32Type, []int{1 << 40}, text(9, "1234")))), "holds 4 bytes"},
	{"huge list", addsWeight(message(5, tensorFields("w", int64Type, []int{1 << 40}, numbers(7, 1)))), "does not hold"},
	{"long list", addsWeight(message(5, tensorFields("w", int64Type, []int{1}, numbers(7, 1, 2)))), "does not hold"},
	{"overflowing shape", addsWeight(message(5, tensorFields("w", float32Type, []int{1 << 32, 1 << 32}))), "too many elements"},
	{"negative size", addsWeight(message(5, tensorFields("w", float32Type, []int{-1}))), "negative size"},
	{"high rank", addsWeight(message(5, tensorFields("w", float32Type, make([]int, 13)))), "rank 13"},
	{"external data", addsWeight(external(1, "location", "load_test.go")), "not sent with the model"},
	{"deep nesting", nestedIfs(100), "nested more than"},
	{"recursion", append(unaryModel(node("F", "x", "y", local)), function("F", "a", "b", message(7, nodeFields("F", "a", "b", local)))...), "calls itself"},
	{"future opset", model(99, input("x", float32Type), output("y", float32Type), node("Neg", "x", "y")), "Neg (opset 99)"},
	{"future opset's remedy", model(99, input("x", float32Type), output("y", float32Type), node("Neg", "x", "y")), "export it with an older one"},
	{"blocked layout", inDomain("com.microsoft.nchwc", "ReorderInput", "x"), "ORT_ENABLE_EXTENDED"},
	{"omitted input", inDomain("com.microsoft", "GatedAdd", "x x x x"), "GatedAdd (opset 1) with the input gate_weight"},
	{"omitted attribute", inDomain("com.microsoft", "Attention", "x x", intsAttribute("do_rotary", 1)), "with do_rotary other than 0"},
	{"numbers to strings", unaryModel(node("Neg", "x", "a"), node("Identity", "a", "b"), node("Cast", "b", "y", intsAttribute("to", 8))), "numbers to strings"},
	{"training", unaryModel(node("Dropout", "x p on", "y"), initializer("p", scalar[float32](0.5)), initializer("on", scalar[int64](1))), "training mode"},
	{"ancient opset", model(4, input("x", float32Type), output("y", float32Type), node("Reshape", "x", "y")), "Reshape (opset 4)"},
}

func TestBrokenFilesAreRefusedWithTheCause(t *testing.T) {
	for _, c := range brokenFiles {
		t.Run(c.name, func(t *testing.T) {
			_, err := onnx.Parse(c.file, onnx.Options{})
			requireError(t, err, c.says)
		})
	}
}

func TestEveryPrefixIsCalledCutOff(t *testing.T) {
	file := addsWeight(initializer("w", vector[float32](1, 2, 3)))
	for length := 1; length < len(file); length++ {
		_, err := onnx.Parse(file[:length], onnx.Options{})
		requireError(t, err, "cut off")
	}
}

func TestOneRefusalListsAllThatIsMissing(t *testing.T) {
	file := slices.Concat(model(17, input("x", float32Type), input("waves", complexType), output("y", float32Type),
		node("Frobnicate", "x", "a"), node("Frobnicate", "a", "b"), node("Custom", "b", "c", text(7, "org.example")),
		node("If", "c", "d", graphAttribute("then_branch", node("Hidden", "x", "e"), output("e", float32Type))),
		node("F", "d", "f", local), node("Cast", "f", "g", intsAttribute("to", exponentType)),
		node("Relu", "g", "y", intsAttribute("leak", 1))),
		function("F", "a", "b", message(7, nodeFields("Inner", "a", "b"))), message(8, text(1, "org.example"), numbers(2, 3)))
	_, err := onnx.Parse(file, onnx.Options{})
	requireError(t, err, "Frobnicate (opset 17)", "org.example.Custom (opset 3)", "Hidden (opset 17)", "Inner (opset 18)",
		"float8e8m0", `Relu (opset 17) with the attribute "leak"`, `"waves", whose elements are complex64`)
	if !errors.Is(err, onnx.ErrUnsupported) || strings.Count(err.Error(), "Frobnicate") != 1 {
		t.Errorf("got %v, want an ErrUnsupported that names each lack once", err)
	}
}

func TestNodeLimit(t *testing.T) {
	file := unaryModel(node("Neg", "x", "a"), node("Neg", "a", "b"), node("Neg", "b", "y"))
	_, err := onnx.Parse(file, onnx.Options{MaxNodes: 2})
	requireError(t, err, "limit of 2")
	if _, err := onnx.Parse(file, onnx.Options{MaxNodes: 3}); err != nil {
		t.Error(err)
	}
}

func TestModelTextIsEscapedAndShort(t *testing.T) {
	nasty := "a\"\n*/\x1b[2J\xff" + strings.Repeat("é", 1<<19)
	_, loading := onnx.Parse(unaryModel(node(nasty, "x", "y", text(7, nasty))), onnx.Options{})
	_, running := onnxtest.Reference(parse(t, unaryModel(node("Not", "x", "y", text(3, nasty)))), []*tensor.Tensor{vector[float32](1)})
	for _, err := range []error{loading, running} {
		requireError(t, err, `a\"\n*/\x1b[2J\xff`)
		if message := err.Error(); len(message) > 1000 || strings.ContainsFunc(message, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%.1000q is long or not plain ASCII", message)
		}
	}
}

// Floats of eight bits are compared with ONNX Runtime's, which has none of four.
func TestFourBitFloats(t *testing.T) {
	const float4Type = 23
	rounds := unaryModel(node("Cast", "x", "small", intsAttribute("to", float4Type)), node("Cast", "small", "y", intsAttribute("to", float32Type)))
	requireOutput(t, onnxtest.Reference, parse(t, rounds), vector[float32](0, 1, -2, 4, 6), vector[float32](0.25, 0.75, -2.5, 5, 99))
	reads := model(23, output("y", float32Type), node("Cast", "w", "y", intsAttribute("to", float32Type)),
		message(5, tensorFields("w", float4Type, []int{3}, text(9, "\xf1\x05"))))
	requireOutput(t, onnxtest.Reference, parse(t, reads), vector[float32](0.5, -6, 3))
}

func TestPorts(t *testing.T) {
	m := parse(t, model(9, input("x", float32Type, -1, 3), input("w", float32Type, 3), output("y", float32Type),
		node("Add", "x w", "y"), initializer("w", vector[float32](1, 2, 3))))
	want := [][]ir.Port{
		{{Name: "x", DType: tensor.Float32, Shape: tensor.Shape{-1, 3}, Symbols: []string{"batch", ""}}},
		{{Name: "w", DType: tensor.Float32, Shape: tensor.Shape{3}, Symbols: []string{""}}},
		{{Name: "y", DType: tensor.Float32, AnyRank: true}},
	}
	if got := [][]ir.Port{m.Inputs, m.Defaults, m.Outputs}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestWaysToStoreAConstant(t *testing.T) {
	cast := func(weight []byte) []byte {
		return model(21, output("y", float32Type), node("Cast", "w", "y", intsAttribute("to", float32Type)), weight)
	}
	values := message(1, tensorFields("w", int64Type, []int{2}, numbers(7, 5, 6)))
	for name, c := range map[string]struct {
		weight []byte
		want   *tensor.Tensor
	}{
		"list":     {message(5, tensorFields("w", int64Type, []int{2}, numbers(7, -3, 300))), vector[float32](-3, 300)},
		"any true": {message(5, tensorFields("w", boolType, []int{3}, text(9, "\x00\x01\xfe"))), vector[float32](0, 1, 1)},
		"int4":     {message(5, tensorFields("w", int4Type, []int{3}, text(9, "\x8f\x07"))), vector[float32](-1, -8, 7)},
		"sparse": {
			message(15, values, message(2, tensorFields("", int64Type, []int{2, 2}, numbers(7, 0, 1, 1, 0))), numbers(3, 2, 2)),
			tensor.Of[float32](tensor.Shape{2, 2}, 0, 5, 6, 0),
		},
	} {
		t.Run(name, func(t *testing.T) { requireOutput(t, onnxtest.Reference, parse(t, cast(c.weight)), c.want) })
	}
}
