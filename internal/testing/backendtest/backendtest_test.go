package backendtest

import (
	"bytes"
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

func TestRandomGraphsDrawOnEverything(t *testing.T) {
	seen := map[string]int{}
	for seed := range 300 {
		g, inputs := Random(seed).Build()
		if err := ir.Check(g); err != nil {
			t.Fatal(err)
		}
		if nodes := countNodes(g.Outputs); nodes < minNodes || nodes > maxNodes {
			t.Errorf("seed %d has %d nodes", seed, nodes)
		}
		for _, v := range g.Values {
			seen[v.Op.String()]++
			seen[v.DType.String()]++
			_, l := v.Source()
			for what, holds := range map[string]bool{"empty": v.Elements() == 0, "rank 0": v.Rank() == 0 && len(v.Args) > 0, "offset": l.Offset > 0} {
				if holds {
					seen[what]++
				}
			}
		}
		for _, in := range inputs {
			if slices.ContainsFunc(floatsOf(in), math.IsNaN) {
				seen["NaN"]++
			}
		}
	}
	wanted := []string{"empty", "rank 0", "offset", "NaN"}
	for op := ir.Input; op < ir.Native; op++ {
		if op != ir.CacheWrite && op != ir.PagedAttention && op != ir.Sample { // a decoder's steps are drawn in decodingCases
			wanted = append(wanted, op.String())
		}
	}
	for _, d := range allTypes {
		wanted = append(wanted, d.String())
	}
	for _, what := range wanted {
		if seen[what] < 5 {
			t.Errorf("%s appears only %d times", what, seen[what])
		}
	}
}

func TestASeedRepeats(t *testing.T) {
	answer := func() (all []byte) {
		outputs, err := ir.Eval(Random(7).Build())
		if err != nil {
			t.Fatal(err)
		}
		for _, out := range outputs {
			all = append(all, out.Data...)
		}
		return all
	}
	if first := answer(); len(first) == 0 || !bytes.Equal(first, answer()) {
		t.Error("one seed gave two answers, or none")
	}
}

func TestAnalysisRejectsWhatRoundingDecides(t *testing.T) {
	third := func(m *maker) *ir.Value {
		return m.Div(m.input(tensor.Of[float32](tensor.Shape{2}, 1, 2)), m.Scalar(f32, 3))
	}
	one := func(m *maker) *ir.Value { return m.Mul(third(m), m.Scalar(f32, 3)) }
	for _, c := range []struct {
		name  string
		sound bool
		trace func(m *maker) *ir.Value
	}{
		{"floor far from a step", true, func(m *maker) *ir.Value { return m.Apply(ir.Floor, third(m)) }},
		{"floor at a step", false, func(m *maker) *ir.Value { return m.Apply(ir.Floor, one(m)) }},
		{"cast at a step", false, func(m *maker) *ir.Value { return m.Cast(one(m), tensor.Int8) }},
		{"comparison at a tie", false, func(m *maker) *ir.Value { return m.Less(one(m), m.Scalar(f32, 1)) }},
		{"sort of distinct values", true, func(m *maker) *ir.Value { return m.ArgSort(third(m), 0, 2, false) }},
		{"sort at a tie", false, func(m *maker) *ir.Value {
			return m.ArgSort(m.Concat(0, one(m), m.Full(f32, tensor.Shape{1}, 2)), 0, 3, false)
		}},
		{"sine of a huge value", false, func(m *maker) *ir.Value { return m.Apply(ir.Sin, m.Mul(third(m), m.Scalar(f32, 1e6))) }},
		{"half precision passed off as single", false, func(m *maker) *ir.Value { return m.Cast(m.Cast(third(m), f16), f32) }},
	} {
		m := newMaker(0)
		v := c.trace(m)
		a := analysis{inputs: m.inputs, known: map[*ir.Value]*bounded{}}
		if err := ir.Try(func() { a.require(v) }); (err == nil) != c.sound {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

// spoiling is a backend that damages each run's memory.
type spoiling struct {
	backend.Backend
	spoil func(in, out []byte)
}

type spoilingExecutable struct {
	backend.Executable
	spoil func(in, out []byte)
}

func (s spoiling) Load(ctx context.Context, p *backend.Program) (backend.Executable, error) {
	loaded, err := s.Backend.Load(ctx, p)
	return spoilingExecutable{loaded, s.spoil}, err
}

func (s spoilingExecutable) Run(ctx context.Context, run *backend.Run) error {
	err := s.Executable.Run(ctx, run)
	s.spoil(run.Inputs[0].Buffer.Host, run.Outputs[0].Buffer.Host)
	return err
}

func TestFaultsAreCaught(t *testing.T) {
	device, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	scale := func(factor float32) func(_, _ []byte) {
		return func(_, out []byte) { tensor.As[float32](out)[3] *= factor }
	}
	for _, c := range []struct {
		op    ir.Op
		spoil func(in, out []byte)
		want  string
	}{
		{ir.Exp, scale(1 + 0x1p-22), ""},
		{ir.Exp, scale(1.0005), "1 of 8 elements are wrong"},
		{ir.Exp, scale(float32(nan)), "1 of 8 elements are wrong"},
		{ir.Neg, scale(1 + 0x1p-22), "1 of 8 elements are wrong"},
		{ir.Neg, func(_, out []byte) { out[32] = 0 }, "past its end"},
		{ir.Neg, func(in, _ []byte) { in[0]++ }, "was changed"},
	} {
		m := newMaker(0)
		g, inputs := m.finish(values(m.Apply(c.op, m.normal(f32, 8))))
		want, err := ir.Eval(g, inputs)
		if err != nil {
			t.Fatal(err)
		}
		trial := trial{ctx: t.Context(), runner: runner.New(spoiling{device, c.spoil}, nil), graph: g, inputs: inputs, want: want}
		if err := trial.try(onDevice); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v, want %q", c.op, err, c.want)
		}
	}
}
