package onnx_test

import (
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// overX is a model with a Loop of a round for each element of the vector x. Its body is given its inputs.
func overX(condition, first, outputs string, body []byte, more ...[]byte) []byte {
	return unaryModel(initializer("zero", scalar[float32](0)), initializer("yes", scalar(true)), initializer("one", vector[int64](1)),
		initializer("front", vector[int64](0)), node("Size", "x", "trips"), node("SequenceEmpty", "", "none"),
		node("Loop", "trips "+condition+" "+first, outputs, graphAttribute("body", loopInputs, body)), slices.Concat(more...))
}

var adding = slices.Concat(node("Gather", "x round", "item"), node("Add", "state item", "sum"))

// runningSums are ways to spell the running sum of x. The first four are one ir.Loop, and the others must be unrolled.
var runningSums = []struct {
	name string
	file []byte
}{
	{name: "loop", file: overX("yes", "zero", "last y",
		slices.Concat(adding, node("Identity", "going", "again"), output("again", boolType), output("sum", float32Type), output("sum", float32Type)))},
	{name: "scan", file: unaryModel(initializer("zero", scalar[float32](0)), node("Scan", "zero x", "last y", intsAttribute("num_scan_inputs", 1),
		graphAttribute("body", input("state", float32Type), input("item", float32Type), node("Add", "state item", "sum"),
			output("sum", float32Type), output("sum", float32Type))))},
	{name: "appended to a sequence", file: overX("_", "zero none", "last all",
		slices.Concat(input("list", float32Type), adding, node("SequenceInsert", "list sum", "longer"),
			output("going", boolType), output("sum", float32Type), output("longer", float32Type)),
		node("ConcatFromSequence", "all", "y", intsAttribute("axis", 0), intsAttribute("new_axis", 1)))},
	{name: "a branch on the request", file: overX("_", "zero", "last y",
		slices.Concat(adding, node("ReduceMax", "x", "most"), node("Cast", "most", "any", intsAttribute("to", boolType)),
			node("If", "any", "shown", graphAttribute("then_branch", output("sum", float32Type)), graphAttribute("else_branch", output("zero", float32Type))),
			output("going", boolType), output("sum", float32Type), output("shown", float32Type)))},
	{name: "a slice that grows", file: overX("_", "zero", "last y",
		slices.Concat(node("Add", "round one", "end"), node("Slice", "x front end", "head"), node("ReduceSum", "head", "sum", intsAttribute("keepdims", 0)),
			output("going", boolType), output("state", float32Type), output("sum", float32Type)))},
	{name: "a state that grows", file: overX("_", "zero empty", "last y",
		slices.Concat(input("list", float32Type), adding, node("Reshape", "sum one", "item1"), node("Concat", "list item1", "longer", intsAttribute("axis", 0)),
			output("going", boolType), output("sum", float32Type), output("longer", float32Type)), initializer("empty", vector[float32]()))},
	{name: "a sequence that is read", file: overX("_", "zero none", "last all",
		slices.Concat(input("list", float32Type), node("SequenceLength", "list", "count"), node("Gather", "x count", "item"), node("Add", "state item", "sum"),
			node("SequenceInsert", "list sum", "longer"), output("going", boolType), output("sum", float32Type), output("longer", float32Type)),
		node("ConcatFromSequence", "all", "y", intsAttribute("axis", 0), intsAttribute("new_axis", 1)))},
	{name: "a condition on the state", file: overX("yes", "zero", "last y",
		slices.Concat(adding, node("Less", "zero sum", "again"), output("again", boolType), output("sum", float32Type), output("sum", float32Type)))},
}

func TestLoopsGiveTheSameAtAnyCount(t *testing.T) {
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		for _, c := range runningSums {
			t.Run(c.name, func(t *testing.T) {
				for _, count := range []int{3, 40} {
					var x, want []float32
					for i := range count {
						x, want = append(x, float32(i+1)), append(want, float32((i+1)*(i+2)/2))
					}
					requireOutput(t, run, parse(t, c.file), vector(want...), vector(x...))
				}
			})
		}
	})
}

func plannedSteps(t *testing.T, e *engine.Engine, file []byte, device string, shape ...int) int {
	t.Helper()
	r := &engine.Inference{Model: served(parse(t, file)), Inputs: []engine.Input{shaped("x", tensor.Float32, shape...)}}
	r.Placement = engine.Placement{Device: device, Strict: true}
	defer e.Forget(r.Model)
	planned, err := e.PlanInference(t.Context(), r, map[string]int{"cuda": 90}[device])
	if err != nil {
		t.Fatal(err)
	}
	return len(planned.Plan.Steps)
}

func TestPlansDoNotGrowWithTheCount(t *testing.T) {
	e := startEngine(t, "cpu")
	layer := func(op string, gates int, more ...[]byte) []byte {
		return unaryModel(initializer("w", tensor.New(tensor.Float32, tensor.Shape{1, gates * 4, 4})), node(op, "x w w", "y", more...))
	}
	for _, device := range []string{"cpu", "cuda"} {
		compare := func(name string, file []byte, rest ...int) {
			few, many := plannedSteps(t, e, file, device, append([]int{50}, rest...)...), plannedSteps(t, e, file, device, append([]int{5000}, rest...)...)
			if many != few || few > 20 {
				t.Errorf("%s on %s: %d steps for 50 rounds, and %d for 5000", name, device, few, many)
			}
		}
		for _, c := range runningSums[:3] {
			compare(c.name, c.file)
		}
		compare("LSTM", layer("LSTM", 4), 2, 4)
		compare("GRU", layer("GRU", 3), 2, 4)
		compare("clipped RNN", layer("RNN", 1, attribute("clip", floatField(1))), 2, 4)
	}
}

func TestALoopOfNoRoundsHasItsBodysShapes(t *testing.T) {
	m := parse(t, unaryModel(node("Size", "x", "trips"), node("Loop", "trips _ x", "last y", graphAttribute("body", loopInputs,
		node("Gather", "x round", "row"), output("going", boolType), output("state", float32Type), output("row", float32Type)))))
	none := tensor.New(tensor.Float32, tensor.Shape{0, 3})
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) { requireOutput(t, run, m, none, none) })
}
