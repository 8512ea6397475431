package cpu

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

// loaded is a graph with one output, ready to run on its inputs.
type loaded struct {
	*runner.Prepared
	inputs      []backend.Arg
	outputBytes int
}

func compiled(t *testing.T, b *Backend, g *ir.Graph, inputs int) *backend.Program {
	t.Helper()
	program, err := compile.Compile(t.Context(), g, b.Target(), compile.Options{HostInputs: slices.Repeat([]bool{true}, inputs), HostOutputs: []bool{true}})
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func load(t *testing.T, b *Backend, trace func(m *maker) *ir.Value) loaded {
	t.Helper()
	g, inputs := build(trace)
	prepared, err := runner.New(b, nil).Prepare(t.Context(), compiled(t, b, g, len(inputs)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(prepared.Release)
	l := loaded{Prepared: prepared, outputBytes: g.Outputs[0].Bytes()}
	for _, in := range inputs {
		l.inputs = append(l.inputs, backend.Arg{Host: in.Data})
	}
	return l
}

func (l loaded) run(ctx context.Context) ([]byte, error) {
	out := tensor.New(tensor.Uint8, tensor.Shape{l.outputBytes}).Data
	return out, l.Run(ctx, &backend.Run{Inputs: l.inputs, Outputs: []backend.Arg{{Host: out}}})
}

// layers goes so many times through each kind of kernel that models spend their time in.
func layers(count int) func(m *maker) *ir.Value {
	return func(m *maker) *ir.Value {
		const side, channels = 12, 32
		x := m.input(f32, 1, side, side, channels)
		conv := func(window, groups int) {
			each := func(n int) []int { return []int{n, n} }
			attr := ir.ConvAttr{Strides: each(1), Dilations: each(1), Before: each(window / 2), After: each(window / 2), Groups: groups}
			x = m.Standardize(m.Relu(m.ConvChannelsLast(x, m.weight(f32, channels, window, window, channels/groups), attr)), []int{3}, 1e-5)
		}
		for range count {
			conv(1, 1)
			conv(3, 1)
			conv(5, 1)
			conv(3, channels)
			x = m.Attention(x, x, x, nil, ir.AttentionAttr{Scale: 0.2})
		}
		return x
	}
}

func TestStepsAllocateNothing(t *testing.T) {
	allocations := func(count int) float64 {
		l := load(t, newBackend(t, Options{Threads: 1}), layers(count))
		return testing.AllocsPerRun(20, func() {
			if _, err := l.run(t.Context()); err != nil {
				t.Fatal(err)
			}
		})
	}
	if few, many := allocations(1), allocations(8); many > few {
		t.Errorf("a run allocates %v times with one layer, and %v times with eight", few, many)
	}
}

func TestAnswersDependNeitherOnThreadsNorOnOtherRuns(t *testing.T) {
	want, err := load(t, newBackend(t, Options{Threads: 1}), layers(2)).run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, threads := range []int{2, 5} {
		l := load(t, newBackend(t, Options{Threads: threads}), layers(2))
		for _, clients := range []int{1, 3, 12} {
			var runs sync.WaitGroup
			for range clients {
				runs.Go(func() {
					if got, err := l.run(t.Context()); err != nil || !bytes.Equal(got, want) {
						t.Errorf("one of %d runs on %d threads gave other bits, or failed: %v", clients, threads, err)
					}
				})
			}
			runs.Wait()
		}
	}
}

func TestCanceledRunGivesItsMemoryBack(t *testing.T) {
	b := newBackend(t, Options{Threads: 2})
	l := load(t, b, layers(1))
	before, _, _ := b.Memory().Usage()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 20 { // a run may notice it before or after it takes a seat
		if _, err := l.run(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
	if after, _, _ := b.Memory().Usage(); after != before || len(b.seats) > 0 {
		t.Errorf("%d bytes and %d seats are still held", after-before, len(b.seats))
	}
}

// Go sets GOMAXPROCS from a container's quota.
func TestDefaultThreadsFollowGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(7))
	if got := newBackend(t, Options{}).Info().Threads; got != 7 {
		t.Errorf("got %d threads", got)
	}
}

func TestEnvironmentForcesTheInstructionSet(t *testing.T) {
	for _, isa := range vec.Supported() {
		t.Setenv("TENSORD_CPU_ISA", isa)
		if newBackend(t, Options{}).Info().ISA != isa {
			t.Errorf("%s was not taken", isa)
		}
	}
	t.Setenv("TENSORD_CPU_ISA", "sse9")
	if _, err := New(Options{}); err == nil || !strings.Contains(err.Error(), "TENSORD_CPU_ISA") {
		t.Errorf("got %v", err)
	}
}
