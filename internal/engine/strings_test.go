package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

func texts(values ...string) *tensor.Tensor {
	return tensor.FromStrings(tensor.Shape{len(values)}, values...)
}

// show spells a tensor as its shape and its values.
func show(t *tensor.Tensor) string {
	if t.DType == tensor.String {
		return fmt.Sprint(t.Shape, " ", t.Strings())
	}
	return fmt.Sprint(t.Shape, " ", valuesOf(t))
}

func (r *rig) holdsStrings(name string, want ...string) {
	r.t.Helper()
	d, err := r.Open(r.t.Context(), "", name, nil)
	if err != nil {
		r.t.Fatal(err)
	}
	defer d.Close()
	if got, _ := d.ReadAll(); !slices.Equal(got.Strings(), want) || d.Info.Device != "cpu" || d.Info.Bytes != len(got.Data) {
		r.t.Fatalf("%s is %+v and holds %.300q, want %.300q", name, d.Info, got.Strings(), want)
	}
}

func TestOperatorsOnStrings(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "pets", texts("cat", "dog", "", "eel"))
		for lines, want := range map[string]string{
			"copy pets":                                                   "[4] [cat dog  eel]",
			"gather pets [[3,0],[-3,0]]":                                  "[2,2] [eel cat dog cat]",
			`slice pets @{"step":-2}`:                                     "[2] [eel dog]",
			"delete pets [0,2]":                                           "[2] [dog eel]",
			`m = equal pets ["dog"]; delete pets m`:                       "[3] [cat  eel]",
			`concat ["NaN"] pets [] ["ox"]`:                               "[6] [NaN cat dog  eel ox]",
			`where [true,false,true,false] ["x"] pets`:                    "[4] [x dog x eel]",
			`scatter pets [1] ["pug"]`:                                    "[4] [cat pug  eel]",
			`m = reshape pets @{"shape":[2,2]}; transpose m`:              "[2,2] [cat  dog eel]",
			`m = reshape pets @{"shape":[2,2]}; gather m [1] @{"axis":1}`: "[2,1] [dog eel]",
			`not_equal [["eel"],["cat"]] pets`:                            "[2,4] [1 1 1 0 0 1 1 1]",
			`none = slice pets @{"stop":0}; equal none ["cat"]`:           "[0] []",
			`v,i = topk [1,9,2,7] @{"k":2}; best = gather pets i; m = equal best ["eel"]; where m v 0`:                      "[2] [0 7]",
			`v,i = topk [1,9,2,7] @{"k":3}; a = gather pets i; b = slice pets @{"start":1}; m = equal a b; where m a ["-"]`: "[3] [dog - -]",
			`v,i = topk [1,9,2,7] @{"k":9,"at_most":true}; gather pets i`:                                                   "[4] [dog eel  cat]",
			`v,i = topk [[1,9,2,7]] @{"k":9,"threshold":2}; gather pets i`:                                                  "[1,2] [dog eel]",
			`v,i = topk [1,9,2,7] @{"k":3,"threshold":0.5,"largest":false}; gather pets i`:                                  "[0] []",
		} {
			if got := show(r.must(request(engine.Options{}, strings.Split(lines, "; ")...)).Outputs[0].Tensor); got != want {
				t.Errorf("%s: got %s, want %s", lines, got, want)
			}
		}
		for line, words := range map[string]string{
			"add pets 1":                            "add does not take strings",
			`cast pets @{"dtype":"int64"}`:          "cast does not take strings",
			`cast [1] @{"dtype":"string"}`:          "strings are not computed",
			`onnx.Cast [1] @{"to":"string"}`:        "no dtype",
			"concat pets [1]":                       "needs strings where it got numbers",
			"equal pets":                            "input 1 is missing",
			"gather pets pets":                      "does not take strings as its input 1",
			`topk [[1],[2]] @{"k":1,"threshold":0}`: "a threshold takes one row",
		} {
			r.refuses(request(engine.Options{}, line), fault.Invalid, words)
		}
		r.refuses(request(engine.Options{}, "gather pets [4]"), fault.IndexOutOfRange)
		r.refuses(storing(engine.Options{}, "pets = copy [1]"), fault.DTypeChange)
		r.must(storing(engine.Options{}, "read = copy pets", `n = arange @{"stop":4,"dtype":"int64"}`, `pets = cast n @{"dtype":"int64"}`))
		r.holds("pets", 0, 1, 2, 3)
	})
}

func TestStoredStringsFollowAList(t *testing.T) {
	config := engine.Config{DataDir: t.TempDir(), Placement: engine.Placement{Device: "cuda", Strict: true}}
	r := start(t, config, newFakeGPU(t, 0, plenty))
	random := rand.New(rand.NewPCG(1, 1))
	some := func(count int) (values []string) {
		for range count {
			values = append(values, strings.Repeat(fmt.Sprint(random.IntN(200), "\xff"), random.IntN(4)))
		}
		return values
	}
	want := some(5000)
	first := upload("", "list", texts(want...))
	first.Persist = new(true)
	if _, err := r.Put(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	old, _ := r.Open(t.Context(), "", "list", &engine.Rows{Start: new(-2)})
	last := slices.Clone(want[4998:])
	for round := range 40 {
		given := some(random.IntN(200))
		run := storing(engine.Options{}, "list = concat list given")
		if round%8 == 7 {
			run = storing(engine.Options{}, `column = unsqueeze given @{"axis":1}`, "same = equal list column", `gone = any same @{"axis":0}`, "list = delete list gone")
			want = slices.DeleteFunc(want, func(s string) bool { return slices.Contains(given, s) })
		} else {
			want = append(want, given...)
		}
		run.Inputs = []engine.Input{{Name: "given", Operand: engine.Operand{Tensor: texts(given...)}}}
		if result := r.must(run); round == 0 && result.DeviceToHost+result.HostToDevice > 0 {
			t.Errorf("an append moved bytes: %+v", result.Report)
		}
		r.holdsStrings("list", want...)
	}
	if got, _ := old.ReadAll(); !slices.Equal(got.Strings(), last) {
		t.Errorf("an open download now has %q, and had %q", got.Strings(), last)
	}
	old.Close()
	r.Close()
	start(t, config, newFakeGPU(t, 0, plenty)).holdsStrings("list", want...)
}

func manyTags(count int) *tensor.Tensor {
	tags := make([]string, count)
	for i := range tags {
		tags[i] = fmt.Sprint("tag", i%11)
	}
	return texts(tags...)
}

func TestEqualOnManyStrings(t *testing.T) {
	r := start(t, engine.Config{})
	r.put("cpu", "tags", manyTags(100_003))
	for _, wanted := range []string{`["tag1"]`, `[["tag1"],["tag"]]`} {
		for i, same := range valuesOf(r.must(request(on("cpu"), "equal tags "+wanted)).Outputs[0].Tensor) {
			if (same == 1) != (i%11 == 1 && i < 100_003) {
				t.Fatalf("%s: element %d is %v", wanted, i, same)
			}
		}
	}
}

func BenchmarkEqualOnAMillionStrings(b *testing.B) {
	r := start(b, engine.Config{})
	r.put("cpu", "tags", manyTags(1_000_000))
	for b.Loop() {
		r.must(request(on("cpu"), `equal tags ["tag1"]`))
	}
}

func TestGatheredStringsCountAsMemory(t *testing.T) {
	r := start(t, engine.Config{CPU: newCPU(t, 4<<20)})
	r.put("cpu", "long", texts(strings.Repeat("x", 1<<20)))
	r.refuses(request(on("cpu"), "gather long [0,0,0,0]"), fault.OutOfMemory)
}

// lengths is a model whose task gives each text's length, twice.
func lengths() *engine.Model {
	feed := func(_ context.Context, operands []*tensor.Tensor, _ func(int) error) ([]engine.Input, int, error) {
		sizes := tensor.New(tensor.Float32, tensor.Shape{operands[0].Len()})
		for i, s := range operands[0].Strings() {
			sizes.SetInt(i, int64(len(s)))
		}
		return []engine.Input{{Name: "sizes", Operand: engine.Operand{Tensor: sizes}}}, 1, nil
	}
	m := &engine.Model{
		Name: "lengths", Inputs: []engine.Port{{Name: "unused", Optional: true}, {Name: "sizes"}}, Outputs: []engine.Port{{Name: "twice"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{b.Add(in[1], in[1])}
		},
	}
	m.Task = func(string, ops.Attrs) (*engine.Task, error) {
		return &engine.Task{Model: m, Operands: []string{"texts"}, Output: "twice", Feed: feed}, nil
	}
	return m
}

func TestTaskPlansServeAllTexts(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "words", texts("a", "bb", "ccc", "dddd"))
		model := lengths()
		for i, c := range []struct{ query, scores, want string }{
			{`["xx"]`, "[1,9,2,7]", "[2] [17 19]"},
			{`["x"]`, "[8,0,9,1]", "[2] [17 12]"},
		} {
			task := func(input, output string) []engine.Step {
				return []engine.Step{{Pinned: model, Task: "embed", Inputs: []engine.Operand{operand(input)}, Outputs: []string{output}}}
			}
			result := r.must(&engine.Request{Steps: slices.Concat(
				task(c.query, "q"), steps("s = add q "+c.scores, `v,i = topk s @{"k":2}`, "hits = gather words i"), task("hits", "h"), steps("add v h"))})
			if got := show(result.Outputs[0].Tensor); got != c.want || result.CacheHit != (i > 0) || result.Truncated != 2 {
				t.Errorf("got %s, want %s; %+v", got, c.want, result.Report)
			}
		}
	})
}

// A model that writes strings chooses its own device, and the run's decision must not hide that.
func TestARunReportsWhereItsStringsWereWritten(t *testing.T) {
	r := start(t, engine.Config{}, newFakeGPU(t, 0, 1<<26))
	for _, c := range []struct {
		device, wroteOn string
		why             fault.Code
		alone           bool
		want            string
	}{
		{"cuda", "cuda:0", "", false, "cuda:0"},
		{"cuda", "cpu", fault.OutOfMemory, false, "cuda:0+cpu"},
		{"cuda", "cpu", fault.OutOfMemory, true, "cpu"},
		{"cpu", "cpu", "", false, "cpu"},
	} {
		m := &engine.Model{Name: "writer"}
		m.Task = func(string, ops.Attrs) (*engine.Task, error) {
			write := func(_ context.Context, run engine.TaskRun, operands []*tensor.Tensor) (*engine.Written, error) {
				return &engine.Written{Strings: []string{operands[0].Strings()[0] + run.Device}, Executed: c.wroteOn, ReasonCode: c.why}, nil
			}
			return &engine.Task{Model: m, Operands: []string{"prompts"}, Output: "text", Write: write}, nil
		}
		run := &engine.Request{Options: on(c.device), Fetch: []string{"text", "n"}}
		run.Steps = append(steps("n = neg [1]"), engine.Step{Pinned: m, Task: "generate", Inputs: []engine.Operand{operand(`["on "]`)}})
		if c.alone {
			run.Steps, run.Fetch = run.Steps[1:], nil
		}
		result := r.must(run)
		if got := show(result.Outputs[0].Tensor); got != "[1] [on "+c.device+"]" || result.Executed != c.want || result.ReasonCode != c.why {
			t.Errorf("%+v: got %s, %+v", c, got, result.Decision)
		}
	}
}

func TestModelWithAVocabulary(t *testing.T) {
	port := []engine.Port{{Name: "word", DType: tensor.String, AnyRank: true}}
	next := &engine.Model{
		Name: "next", Inputs: port, Outputs: port, Vocabulary: engine.NewVocabulary([]string{"one", "two", "three"}),
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{b.Add(in[0], b.Cast(b.Less(in[0], b.Int(tensor.Int64, 3)), tensor.Int64))}
		},
	}
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		run := func(words string) *engine.Request {
			return &engine.Request{Steps: []engine.Step{{Pinned: next, Feed: map[string]engine.Operand{"word": operand(words)}}}}
		}
		if got := show(r.must(run(`["two","zero","one"]`)).Outputs[0].Tensor); got != "[3] [three zero two]" {
			t.Errorf("got %s", got)
		}
		r.refuses(run(`["three"]`), fault.Invalid, "does not know")
		r.refuses(run(`[1]`), fault.Invalid, "takes string, not float32")
	})
}
