package compile_test

import (
	"context"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

const side = 64

// layers is a chain of products, each of which needs a kernel and a buffer.
func (b tracer) layers(x *ir.Value, count int) *ir.Value {
	for range count {
		x = b.MatMul(x, b.Mul(b.weight(side, side), b.number(0.25)))
	}
	return x
}

func threeBranches(b tracer) *ir.Value {
	x := b.layers(b.input(side, side), 1)
	return b.Relu(b.Concat(0, b.layers(x, 3), b.layers(x, 3), b.layers(x, 3)))
}

func TestBranchesRunOnStreamsJoinedByEvents(t *testing.T) {
	p := compiled(t, build(t, threeBranches), hopper(t)).Plan
	launches := map[int]int{}
	for _, launch := range stepsOf[plan.KernelLaunch](p) {
		launches[launch.Stream()]++
	}
	if p.Streams != 3 || min(launches[0], launches[1], launches[2]) < 3 {
		t.Fatalf("want a stream for each branch:\n%v", p)
	}
	if waits := len(stepsOf[plan.EventWait](p)); waits != 4 {
		t.Errorf("two forks and two joins take %d waits:\n%v", waits, p)
	}
	for i, step := range p.Steps {
		if _, isWait := step.(plan.EventWait); isWait {
			broken := p.Clone()
			broken.Steps = slices.Delete(broken.Steps, i, i+1)
			if broken.Validate() == nil {
				t.Errorf("the plan is valid without step %d:\n%v", i, p)
			}
		}
	}
}

func TestATrifleGetsNoStreamOfItsOwn(t *testing.T) {
	g := buildAll(t, func(b tracer) []*ir.Value {
		return []*ir.Value{b.layers(b.input(side, side), 4), b.Relu(b.input(3))}
	})
	if p := compiled(t, g, hopper(t)).Plan; p.Streams != 1 {
		t.Errorf("want one stream:\n%v", p)
	}
}

func TestChainTakesTurnsInTwoBuffersOnOneStream(t *testing.T) {
	g := build(t, func(b tracer) *ir.Value { return b.layers(b.input(side, side), 12) })
	short := build(t, func(b tracer) *ir.Value { return b.layers(b.input(side, side), 4) })
	onBothTargets(t, func(t *testing.T, target backend.Target) {
		p := compiled(t, g, target)
		if p.Plan.Streams != 1 || p.Events != 0 {
			t.Errorf("a chain has %d streams and %d events", p.Plan.Streams, p.Events)
		}
		// A kernel's scratch memory comes on top, and is reused too.
		scratch := kernelsOf(p)[0].Scratch.Size
		if peak := p.Plan.PeakBytes; peak > 2*(4*side*side+scratch) || peak != compiled(t, short, target).Plan.PeakBytes {
			t.Errorf("the chain takes %d bytes:\n%v", peak, p.Plan)
		}
	})
}

// streamed is the CPU with a GPU's streams. It runs the steps in the order least
// like the plan's that the events allow, so memory that is shared too early spoils the answer.
type streamed struct{ backend.Backend }

type streamedTarget struct{ backend.Target }

func (s streamed) Target() backend.Target { return streamedTarget{s.Backend.Target()} }

func (s streamedTarget) Traits() backend.Traits {
	traits := s.Target.Traits()
	traits.Streams = 4
	return traits
}

func (s streamed) Load(ctx context.Context, p *backend.Program) (backend.Executable, error) {
	reordered := *p
	reordered.Plan, reordered.Tasks = p.Plan.Clone(), slices.Clone(p.Tasks)
	order := latestFirst(p.Plan.Steps)
	for to, from := range order {
		reordered.Plan.Steps[to], reordered.Tasks[to] = p.Plan.Steps[from], p.Tasks[from]
	}
	repeats := reordered.Plan.Repeats
	for i, r := range repeats { // a repeat has no event in it, so its steps stay together
		repeats[i].First, repeats[i].End = slices.Index(order, r.First), slices.Index(order, r.End-1)+1
	}
	slices.SortStableFunc(repeats, func(x, y plan.Repeat) int { return x.First - y.First })
	return s.Backend.Load(ctx, &reordered)
}

// latestFirst returns the order in which, of the steps that may start, the last one always does.
func latestFirst(steps []plan.Step) (order []int) {
	done, recorded := make([]bool, len(steps)), map[int]bool{}
	for len(order) < len(steps) {
		next, busy := -1, map[int]bool{}
	scan:
		for i, step := range steps {
			if done[i] {
				continue
			}
			ready := !busy[step.Stream()]
			switch s := step.(type) {
			case plan.EventWait:
				ready = ready && recorded[s.EventID]
			case plan.HostCallback, plan.Barrier: // they keep their places
				if next < 0 {
					next = i
				}
				break scan
			}
			busy[step.Stream()] = true
			if ready {
				next = i
			}
		}
		if record, ok := steps[next].(plan.EventRecord); ok {
			recorded[record.EventID] = true
		}
		done[next], order = true, append(order, next)
	}
	return order
}

func TestAnyOrderThatEventsAllowGivesTheRightAnswer(t *testing.T) {
	device, g := streamed{newCPU(t)}, build(t, threeBranches)
	if steps := compiled(t, g, device.Target()).Plan.Steps; slices.IsSorted(latestFirst(steps)) {
		t.Fatal("the steps were not reordered")
	}
	expectRightAnswer(t, device, g)
	backendtest.RunRandom(t, device, nil, 9000, 150)
}

// The GPU's test of the same is in cuda/gpu.
func TestCPUExecutesAllSevenKindsOfStep(t *testing.T) {
	g := buildAll(t, func(b tracer) []*ir.Value {
		x, rows := b.Input(tensor.Int32, tensor.Shape{3, 2}), b.Input(tensor.Int64, tensor.Shape{2})
		left := b.Scan(ir.Sum, b.Gather(x, rows, 0), 0)
		right := b.Scan(ir.Sum, b.Slice(x, 0, 0, 2, 1), 1)
		b.Origin.Op = "mul"
		return []*ir.Value{b.Mul(left, right), x}
	})
	device := streamed{newCPU(t)}
	options := compile.Options{OnHost: func(op string) bool { return op == "mul" }}
	p, err := compile.Compile(t.Context(), g, device.Target(), options)
	if err != nil {
		t.Fatal(err)
	}
	kinds := map[string]bool{}
	for _, step := range p.Plan.Steps {
		kinds[step.Tag()] = true
	}
	if len(kinds) != 7 {
		t.Fatalf("the plan has only %v:\n%v", kinds, p.Plan)
	}

	x := []int32{1, 2, 3, 4, 5, 6}
	run := func(rows ...int64) ([]*tensor.Tensor, error) {
		inputs := []*tensor.Tensor{tensor.Of(tensor.Shape{3, 2}, x...), tensor.Of(tensor.Shape{2}, rows...)}
		return runner.New(device, nil).Eval(t.Context(), g, inputs, options)
	}
	if _, err := run(0, 3); fault.CodeOf(err) != fault.IndexOutOfRange {
		t.Errorf("an index out of range gave %v", err)
	}
	got, err := run(2, 0)
	if err != nil {
		t.Fatal(err)
	}
	products, copied := tensor.As[int32](got[0].Data), tensor.As[int32](got[1].Data)
	if !slices.Equal(products, []int32{5 * 1, 6 * 3, 6 * 3, 8 * 7}) || !slices.Equal(copied, x) {
		t.Errorf("got %v and %v", products, copied)
	}
}
