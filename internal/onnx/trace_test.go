package onnx_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

var loopInputs = slices.Concat(input("round", int64Type), input("going", boolType), input("state", float32Type))

// doubling doubles x while it is below 100, and lists the values on the way, less the outer x.
var doubling = unaryModel(initializer("limit", scalar[float32](100)), node("Less", "x limit", "start"),
	node("Loop", "_ start x", "last y", graphAttribute("body", loopInputs,
		node("Add", "state state", "twice"), node("Less", "twice limit", "again"), node("Sub", "twice x", "shown"),
		output("again", boolType), output("twice", float32Type), output("shown", float32Type))))

// appending puts x times the round into a sequence three times, and joins that.
var appending = unaryModel(initializer("trips", scalar[int64](3)), node("SequenceEmpty", "", "none"),
	node("Loop", "trips _ none", "all", graphAttribute("body", loopInputs,
		node("CastLike", "round x", "factor"), node("Mul", "x factor", "item"), node("SequenceInsert", "state item", "longer"),
		output("going", boolType), output("longer", float32Type))),
	node("ConcatFromSequence", "all", "y", intsAttribute("axis", 0)))

var branching = unaryModel(node("Exp", "x", "kept"), node("ReduceSum", "x", "total"), node("Cast", "total", "any", intsAttribute("to", boolType)),
	node("If", "any", "y",
		graphAttribute("then_branch", node("Log", "kept", "a"), output("a", float32Type)),
		graphAttribute("else_branch", node("Add", "x w", "b"), initializer("w", vector[float32](7, 8)), output("b", float32Type))))

// leaking calls a function three times: with an attribute, with its default, and through another function.
var leaking = slices.Concat(
	unaryModel(node("Leak", "x", "a", local, attribute("slope", floatField(0.25))), node("Leak", "a", "b", local),
		node("Outer", "b", "y", local, attribute("passed", floatField(3)))),
	function("Leak", "x", "y", message(11, text(1, "slope"), floatField(0.5)), message(7, nodeFields("LeakyRelu", "x", "y", attribute("alpha", text(21, "slope"))))),
	function("Outer", "x", "y", message(7, nodeFields("Leak", "x", "y", local, attribute("slope", text(21, "passed"))))))

var infinity = float32(math.Inf(1))

var workingModels = []struct {
	name    string
	file    []byte
	x, want *tensor.Tensor
}{
	{"while", doubling, scalar[float32](20), vector[float32](20, 60, 140)},
	{"while, never entered", doubling, scalar[float32](200), vector[float32]()},
	{"sequence in a loop", appending, vector[float32](1, 2), vector[float32](0, 0, 1, 2, 2, 4)},
	{"then", branching, vector[float32](1, 2), vector[float32](1, 2)},
	{"else", branching, vector[float32](1, -1), vector[float32](8, 7)},
	{"functions", leaking, vector[float32](-8, 1), vector[float32](-3, 1)},
	{"nodes out of order", unaryModel(node("Neg", "a", "y"), node("Abs", "x", "a")), vector[float32](-2, 3), vector[float32](-2, -3)},
	{"a dead node that cannot run", unaryModel(node("Not", "x", "dead"), node("Neg", "x", "y")), vector[float32](1), vector[float32](-1)},
	{"sequence map", unaryModel(node("SplitToSequence", "x", "parts"),
		node("SequenceMap", "parts x", "sums", graphAttribute("body", input("part", float32Type), input("whole", float32Type),
			node("Add", "part whole", "sum"), output("sum", float32Type))),
		node("ConcatFromSequence", "sums", "y", intsAttribute("axis", 0))), vector[float32](1, 10), vector[float32](2, 11, 11, 20)},
	{"optional", unaryModel(node("Optional", "", "none"), node("OptionalHasElement", "none", "has"), node("Optional", "x", "some"),
		node("OptionalGetElement", "some", "got"), node("Neg", "x", "minus"), node("Where", "has minus got", "y")), vector[float32](4), vector[float32](4)},
	{"an infinity under a transposed kernel", unaryModel(initializer("w", tensor.Of[float32](tensor.Shape{1, 1, 3}, 1, 1, 1)),
		node("ConvTranspose", "x w", "y", intsAttribute("strides", 2))),
		tensor.Of(tensor.Shape{1, 1, 3}, 1, infinity, 1), tensor.Of(tensor.Shape{1, 1, 7}, 1, 1, infinity, infinity, infinity, 1, 1)},
	{"a region of NaN beside another", unaryModel(initializer("image", tensor.Of[float32](tensor.Shape{1, 1, 1, 3}, 0, 0, 6)), initializer("of", vector[int64](0, 0)),
		node("RoiAlign", "image x of", "y")),
		tensor.Of(tensor.Shape{2, 4}, 0, 0, 3, 1, 0, 0, float32(math.NaN()), 1), tensor.Of[float32](tensor.Shape{2, 1, 1, 1}, 2, 0)},
	{"an output without a type", model(21, input("x", float32Type), node("ArgMax", "x", "y"), message(12, text(1, "y"))), vector[float32](1, 3), vector[int64](1)},
	{"four bits", unaryModel(initializer("scale", scalar[float32](0.5)), message(5, tensorFields("zero", int4Type, nil, text(9, "\x01"))),
		node("QuantizeLinear", "x scale zero", "q"), node("DequantizeLinear", "q scale zero", "y")), vector[float32](-9, 1.2, 9), vector[float32](-4.5, 1, 3)},
}

func TestModelsOfEachKind(t *testing.T) {
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		for _, c := range workingModels {
			t.Run(c.name, func(t *testing.T) { requireOutput(t, run, parse(t, c.file), c.want, c.x) })
		}
	})
}

var endless = unaryModel(node("Loop", "_ _ x", "y", graphAttribute("body", loopInputs, output("going", boolType), output("state", float32Type))))

// forking calls a function that calls the next one twice, forty deep.
func forking() []byte {
	file := slices.Concat(unaryModel(node("F0", "x", "y", local)), function("F40", "x", "x"))
	for depth := range 40 {
		next := fmt.Sprint("F", depth+1)
		file = append(file, function(fmt.Sprint("F", depth), "x", "y", message(7, nodeFields(next, "x", "a", local)), message(7, nodeFields(next, "a", "y", local)))...)
	}
	return file
}

func stretched(sizes ...int64) []byte {
	return slices.Concat(initializer("sizes", vector(sizes...)), node("Expand", "x sizes", "vast"))
}

func TestModelsThatCannotRunAreStopped(t *testing.T) {
	for name, c := range map[string]struct {
		file []byte
		says string
	}{
		"endless loop":      {endless, "has not ended after"},
		"forking functions": {forking(), "steps once its loops and functions are unrolled"},
		"long RNN":          {unaryModel(stretched(1<<40, 1, 1), initializer("w", tensor.New(tensor.Float32, tensor.Shape{1, 1, 1})), node("RNN", "vast w w", "y")), "steps"},
		"long sequence":     {unaryModel(stretched(1<<40), node("SplitToSequence", "vast", "parts"), node("SequenceAt", "parts sizes", "y")), "over the limit"},
		"large determinant": {unaryModel(stretched(1<<20, 1<<20), node("Det", "vast", "y")), "steps"},
		"long shape":        {unaryModel(stretched(1<<40), node("Reshape", "x vast", "y")), "too large for a list of sizes"},
		"uncountable":       {unaryModel(stretched(1<<40, 1<<40), node("Neg", "vast", "y")), "too many elements"},
		"range by 0":        {unaryModel(initializer("zero", scalar[float32](0)), node("Range", "zero x zero", "y")), "no end"},
		"missing input":     {unaryModel(node("Add", "x", "y", text(3, "sum"))), `the Add node "sum": its input B is missing`},
		"short bias": {unaryModel(stretched(1, 1, 1), initializer("w", tensor.New(tensor.Float32, tensor.Shape{3, 1, 1})),
			initializer("bias", vector[float32](1, 2)), node("Conv", "vast w bias", "y")), "2 values for 3 channels"},
		"wrong output": {unaryModel(node("Shape", "x", "y")), "declares its output"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := onnxtest.Reference(parse(t, c.file), []*tensor.Tensor{vector[float32](1)})
			requireError(t, err, c.says)
		})
	}
}

func TestTraceEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		return parse(t, endless).Trace(ctx, b, map[string]*ir.Value{"x": b.Input(tensor.Float32, nil)})
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestFeedIsChecked(t *testing.T) {
	m := parse(t, model(9, input("x", float32Type, -1, 2), input("w", float32Type, 2), output("y", float32Type),
		node("Add", "x w", "y"), initializer("w", vector[float32](1, 2))))
	run := func(feed map[string]*tensor.Tensor) ([]*tensor.Tensor, error) {
		return ir.Interpret(nil, func(b *ir.Builder, _ []*ir.Value) []*ir.Value {
			values := map[string]*ir.Value{}
			for name, given := range feed {
				values[name] = b.Const(given)
			}
			return m.Trace(t.Context(), b, values)
		})
	}
	x := tensor.New(tensor.Float32, tensor.Shape{1, 2})
	for says, feed := range map[string]map[string]*tensor.Tensor{
		`"x" is missing`:           {},
		`no input "z"`:             {"x": x, "z": x},
		"takes float32, not int64": {"x": x.Cast(tensor.Int64)},
		"[batch,2], not [2]":       {"x": vector[float32](1, 2)},
	} {
		_, err := run(feed)
		requireError(t, err, says)
	}
	if got, err := run(map[string]*tensor.Tensor{"x": x, "w": vector[float32](5, 6)}); err != nil || got[0].Float(1) != 6 {
		t.Errorf("a fed default gave %v, %v", got, err)
	}
}

// A cut must carry over what later nodes read, so that the next graph does not compute it again.
func TestCutCarriesLiveValuesOnly(t *testing.T) {
	var carried []ir.Op
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		b.Resolver = func(cut ir.GraphBreak) (*tensor.Tensor, error) {
			for _, v := range cut.Graph.Outputs[1:] {
				carried = append(carried, v.Op)
			}
			return vector(true), nil
		}
		return onnxtest.Trace(parse(t, branching))(b, []*ir.Value{b.Input(tensor.Float32, tensor.Shape{2})})
	})
	if err != nil || !slices.Equal(carried, []ir.Op{ir.Exp}) || len(g.Values) != 2 {
		t.Errorf("carried %v into\n%v\n%v", carried, g, err)
	}
}

// This is how exporters spell mask[rows, columns].
func TestGatherAtRangesIsAView(t *testing.T) {
	m := parse(t, unaryModel(initializer("zero", scalar[int64](0)), initializer("one", scalar[int64](1)),
		initializer("down", vector[int64](1, 2)), initializer("across", vector[int64](0, 2)), initializer("last", vector[int64](1)),
		node("Shape", "x", "shape"), node("Concat", "shape last", "grid", intsAttribute("axis", 0)),
		node("Gather", "shape zero", "height"), node("Range", "zero height one", "r"), node("Unsqueeze", "r down", "r3"), node("Expand", "r3 grid", "rows"),
		node("Gather", "shape one", "width"), node("Range", "zero width one", "c"), node("Unsqueeze", "c across", "c3"), node("Expand", "c3 grid", "columns"),
		node("Concat", "rows columns", "places", intsAttribute("axis", -1)), node("GatherND", "x places", "y")))
	for _, shape := range []tensor.Shape{{1, 1}, {1, 7}, {3, 1}, {3, 500}} {
		g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
			return onnxtest.Trace(m)(b, []*ir.Value{b.Input(tensor.Float32, shape)})
		})
		if err != nil || g.Outputs[0].Op != ir.Input {
			t.Errorf("%v: want the input itself, got\n%v\n%v", shape, g, err)
		}
	}
}

// RoBERTa spells the lookup of its token types so. Batching needs one row to be treated as many are.
func TestLookupInARepeatedTableIsTheSameForOneRow(t *testing.T) {
	m := parse(t, unaryModel(initializer("table", vector[float32](10, 20, 30)),
		node("Cast", "x", "places", intsAttribute("to", int64Type)), node("Shape", "x", "rows", intsAttribute("end", 1)),
		initializer("one", vector[int64](1)), node("Concat", "rows one", "shape", intsAttribute("axis", 0)),
		node("Expand", "table shape", "repeated"), node("GatherElements", "repeated places", "y", intsAttribute("axis", 1))))
	requireOutput(t, onnxtest.Reference, m, tensor.Of[float32](tensor.Shape{2, 2}, 30, 10, 20, 30), tensor.Of[float32](tensor.Shape{2, 2}, 2, 0, 1, -1))
	trace := func(rows int) *ir.Graph {
		g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
			return onnxtest.Trace(m)(b, []*ir.Value{b.Input(tensor.Float32, tensor.Shape{rows, 2})})
		})
		if err != nil {
			t.Fatal(err)
		}
		return g
	}
	if err := axes.CompareRows(trace(7), trace(1), 7, map[int]int{0: 0}, []int{0}); err != nil {
		t.Error(err)
	}
}

func lower(given onnx.Node, inputs ...*tensor.Tensor) ([]*tensor.Tensor, error) {
	return ir.Interpret(inputs, func(b *ir.Builder, values []*ir.Value) []*ir.Value {
		given.Inputs = values
		return onnx.Lower(b, given)
	})
}

func TestLower(t *testing.T) {
	type settings = map[string]any
	x, minus := vector[float32](1, 3, 2, 4), float32(math.Inf(-1))
	row := func(values ...float32) *tensor.Tensor { return tensor.Of(tensor.Shape{1, 1, len(values)}, values...) }
	column := func(values ...float32) *tensor.Tensor {
		return tensor.Of(tensor.Shape{1, 1, len(values), 1}, values...)
	}
	for _, c := range []struct {
		node         onnx.Node
		inputs, want []*tensor.Tensor
	}{
		{onnx.Node{Op: "Cast", Attributes: settings{"to": "int64"}}, []*tensor.Tensor{x}, []*tensor.Tensor{x.Cast(tensor.Int64)}},
		{onnx.Node{Op: "TopK"}, []*tensor.Tensor{x, vector[int64](2)}, []*tensor.Tensor{vector[float32](4, 3), vector[int64](3, 1)}},
		{onnx.Node{Op: "Split", Attributes: settings{"num_outputs": 2.0}}, []*tensor.Tensor{x}, []*tensor.Tensor{vector[float32](1, 3), vector[float32](2, 4)}},
		{onnx.Node{Op: "ConstantOfShape", Attributes: settings{"value": 2}}, []*tensor.Tensor{vector[int64](2)}, []*tensor.Tensor{vector[float32](2, 2)}},
		{ // wrapping more than once
			onnx.Node{Op: "Pad", Attributes: settings{"mode": "wrap"}},
			[]*tensor.Tensor{vector[float32](1, 2), vector[int64](3, 0)}, []*tensor.Tensor{vector[float32](2, 1, 2, 1, 2)},
		},
		{ // padding never wins, even against its own value
			onnx.Node{Op: "MaxPool", Attributes: settings{"kernel_shape": []any{2}, "pads": []int{1, 0}}, Outputs: 2},
			[]*tensor.Tensor{row(minus, 5)}, []*tensor.Tensor{row(minus, 5), row(0, 1).Cast(tensor.Int64)},
		},
		{ // the cap does not lift the mask
			onnx.Node{Op: "Attention", Attributes: settings{"softcap": 1, "is_causal": true}},
			[]*tensor.Tensor{column(1), column(1, 1), column(3, 100)}, []*tensor.Tensor{column(3)},
		},
		{
			onnx.Node{Op: "Reshape"},
			[]*tensor.Tensor{tensor.New(tensor.Bool, tensor.Shape{2, 0, 6}), vector[int64](0, 0, -1, 2)},
			[]*tensor.Tensor{tensor.New(tensor.Bool, tensor.Shape{2, 0, 3, 2})},
		},
	} {
		got, err := lower(c.node, c.inputs...)
		if err != nil || len(got) != len(c.want) {
			t.Fatalf("%s: %d outputs, %v", c.node.Op, len(got), err)
		}
		for i := range got {
			if err := onnxtest.Conformance.Compare(got[i], c.want[i]); err != nil {
				t.Errorf("%s: %v", c.node.Op, err)
			}
		}
	}
	for says, given := range map[string]onnx.Node{
		"not supported":           {Op: "Frobnicate"},
		"only inside a model":     {Op: "Loop"},
		`no attribute "axes"`:     {Op: "Softmax", Attributes: settings{"axes": 0}},
		"must hold whole numbers": {Op: "Softmax", Attributes: settings{"axis": 0.5}},
		"cannot give 2 outputs":   {Op: "Relu", Outputs: 2},
		"its input B is missing":  {Op: "Add"},
	} {
		_, err := lower(given, x)
		requireError(t, err, says)
	}
}
