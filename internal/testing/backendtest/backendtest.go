// Package backendtest checks a backend against the reference evaluator, with one
// table of cases and with seeded random graphs. It is for tests only.
//
// Wherever it takes a host backend, that one serves host callbacks; if it is
// nil, the device serves them itself.
package backendtest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

// Case is a graph with inputs on which rounding stays within the tolerances.
type Case struct {
	Name string
	// Large marks a case that reaches a backend's paths for large tensors, and is slow on an emulated device.
	Large bool
	// Build returns the same graph and inputs each time.
	Build func() (*ir.Graph, []*tensor.Tensor)
}

// Cases returns the table.
func Cases() []Case {
	return slices.Concat(elementwiseCases(), movementCases(), rowCases(), matrixCases(), quantizedCases(), loopCases(), forestCases(), programCases(), decodingCases())
}

// SmallCases returns the table without its Large cases.
func SmallCases() []Case { return slices.DeleteFunc(Cases(), func(c Case) bool { return c.Large }) }

// RunCases runs the table; with -short, only its small cases.
func RunCases(t *testing.T, device, host backend.Backend) {
	if testing.Short() {
		Run(t, device, host, SmallCases())
	} else {
		Run(t, device, host, Cases())
	}
}

// RunRandom runs the random graphs of count seeds.
func RunRandom(t *testing.T, device, host backend.Backend, firstSeed, count int) {
	cases := make([]Case, count)
	for i := range cases {
		cases[i] = Random(firstSeed + i)
	}
	Run(t, device, host, cases)
}

// Run compares the cases as parallel subtests of "case", and returns when all have ended.
// For a run under a slow tool, TENSORD_SHARD=2/8 keeps an eighth of them, and runs each only once.
func Run(t *testing.T, device, host backend.Backend, cases []Case) {
	var shard, shards uint32
	_, _ = fmt.Sscanf(os.Getenv("TENSORD_SHARD"), "%d/%d", &shard, &shards) // without it both stay 0
	t.Run("case", func(t *testing.T) {
		for _, c := range cases {
			if shards > 0 && crc32.ChecksumIEEE([]byte(t.Name()+c.Name))%shards != shard {
				continue
			}
			t.Run(c.Name, func(t *testing.T) {
				t.Parallel()
				g, inputs := c.Build()
				ways := waysFor(g)
				if c.Large || shards > 0 {
					ways = []way{onDevice}
				}
				if shards > 0 {
					ways[0].runs = 1
				}
				compare(t, device, host, g, inputs, ways)
			})
		}
	})
}

// Compare runs a graph in several ways, and fails the test unless each gives
// what the reference evaluator gives, its ir.ErrIndex included.
func Compare(t testing.TB, device, host backend.Backend, g *ir.Graph, inputs []*tensor.Tensor) {
	t.Helper()
	compare(t, device, host, g, inputs, waysFor(g))
}

// way is one way to compile and run a graph.
type way struct {
	name    string
	inHost  func(number int) bool // the placement of an input or output
	options compile.Options
	// runs is above 1 where state that outlasts a run should show: a used arena, a captured graph.
	runs int
}

var onDevice = way{name: "in device buffers", inHost: func(int) bool { return false }, runs: 3}

func waysFor(g *ir.Graph) []way {
	// The key is no seed: it differs between runs for graphs with weights.
	seed := len(g.Values) + len(g.Outputs)
	alternate := func(number int) bool { return (number+seed)%2 == 0 }
	ways := []way{
		onDevice,
		{name: "in host memory", inHost: func(int) bool { return true }, runs: 2},
		{name: "unfused", inHost: alternate, options: compile.Options{Unfused: true}, runs: 1},
	}
	if seed%3 == 0 {
		onHost := func(op string) bool { return (int(crc32.ChecksumIEEE([]byte(op))>>8)+seed/3)%3 == 0 }
		ways = append(ways, way{name: "with host callbacks", inHost: alternate, options: compile.Options{OnHost: onHost}, runs: 2})
	}
	return ways
}

func compare(t testing.TB, device, host backend.Backend, g *ir.Graph, inputs []*tensor.Tensor, ways []way) {
	t.Helper()
	want, err := ir.Eval(g, inputs)
	if err != nil && !errors.Is(err, ir.ErrIndex) {
		t.Fatalf("the reference evaluator: %v", err)
	}
	var hostRunner *runner.Runner
	if host != nil {
		hostRunner = runner.New(host, nil)
	}
	trial := trial{ctx: t.Context(), runner: runner.New(device, hostRunner), graph: g, inputs: inputs, want: want, badIndex: err != nil}
	if err := trial.evalWrites(); err != nil {
		t.Fatalf("the reference evaluator: %v", err)
	}
	for _, w := range ways {
		if err := trial.try(w); err != nil {
			t.Fatalf("%s: %v\n%.6000s", w.name, err, g)
		}
	}
}
