package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var onGPU = engine.Config{Placement: engine.Placement{Device: "cuda", Strict: true}}

// scaled returns model number i, which multiplies by i+1 and has 4000 bytes of weights.
func scaled(i int) *engine.Model {
	m := affine(float32(i + 1))
	m.Name = fmt.Sprint("m", i)
	return m
}

func (r *rig) bytesOf(m *engine.Model) (bytes int) {
	for _, s := range r.Residency(m) {
		bytes += s.Bytes
	}
	return bytes
}

func (r *rig) wantResident(all []*engine.Model, want ...int) {
	r.t.Helper()
	var got []int
	for i, m := range all {
		if r.bytesOf(m) > 0 {
			got = append(got, i)
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the models %v are resident, want %v", got, want)
	}
}

func TestTheModelThatIdledLongestIsEvictedAndComesBack(t *testing.T) {
	r := start(t, onGPU, newFakeGPU(t, 0, 14_000))
	all := []*engine.Model{scaled(0), scaled(1), scaled(2), scaled(3)}
	for _, i := range []int{1, 1, 1, 0, 2, 3} {
		wantValues(t, r.infer(inference(defaults, all[i], "[2]")).Outputs[0].Tensor, float64(2*i+2))
	}
	r.wantResident(all, 0, 2, 3)
	result := r.infer(inference(defaults, all[1], "[3]"))
	wantValues(t, result.Outputs[0].Tensor, 6)
	if !result.CacheHit || result.Load <= 0 || r.infer(inference(defaults, all[1], "[3]")).Load != 0 {
		t.Errorf("the way back was %+v", result.Report)
	}
	r.wantResident(all, 1, 2, 3)

	r.put("", "large", filled(1, 2000))
	r.wantResident(all, 1)
	var evicted []any
	for _, e := range r.published(events.TypeResidency) {
		if e.Data["action"] == "evicted" {
			evicted = append(evicted, e.Data["name"])
		}
	}
	if s := r.Residency(all[1])[0]; !slices.Equal(evicted, []any{"m1", "m0", "m2", "m3"}) || s.Loads != 2 || s.Evictions != 1 {
		t.Errorf("the events name %v, and m1 has %+v", evicted, s)
	}
}

func TestAModelThatCannotFitIsRefusedAndEvictsNothing(t *testing.T) {
	r := start(t, onGPU, newFakeGPU(t, 0, 10_000))
	pinned, other := scaled(0), scaled(1)
	pinned.Pin = true
	r.infer(inference(defaults, pinned, "[1]"))
	r.infer(inference(defaults, other, "[1]"))
	r.put("", "x", filled(1, 700))
	r.wantResident([]*engine.Model{pinned, other}, 0)
	_, err := r.Infer(t.Context(), inference(defaults, other, "[1]"))
	wantError(t, err, fault.StrictFallback, `"m1" take 4000 bytes`, "limit of 10000")
	wantValues(t, r.infer(inference(defaults, pinned, "[1,2]")).Outputs[0].Tensor, 1, 2)
}

func TestWeightsOutliveTheirPlansAndVariantsShareThem(t *testing.T) {
	config := onGPU
	config.Limits.Plans = 1
	r := start(t, config, newFakeGPU(t, 0, plenty))
	m := scaled(0)
	variant := &engine.Model{Name: "variant", Inputs: m.Inputs, Outputs: m.Outputs, Trace: m.Trace, Owner: m}
	for _, call := range []*engine.Inference{inference(defaults, m, "[1]"), inference(defaults, m, "[1,2]"), inference(defaults, variant, "[1,2,3]")} {
		r.infer(call)
	}
	if all := r.Residency(); len(all) != 1 || all[0].Bytes != 4000 || all[0].Loads != 1 {
		t.Errorf("got %+v", all)
	}
	r.Forget(m)
	if stats := r.Stats(); stats.Plans != 0 || stats.PlanBytes != 0 {
		t.Errorf("left: %+v", stats)
	}
}

func TestEachModelOfARunOwnsItsWeights(t *testing.T) {
	r := start(t, onGPU, newFakeGPU(t, 0, 10_000))
	all := []*engine.Model{scaled(1), scaled(2), scaled(3)}
	chain := &engine.Request{Steps: []engine.Step{
		{Pinned: all[0], Feed: map[string]engine.Operand{"x": operand("[1]")}},
		{Pinned: all[1], Feed: map[string]engine.Operand{"x": {Name: "y"}}},
	}}
	wantValues(t, r.must(chain).Outputs[0].Tensor, 6)
	if first, second := r.bytesOf(all[0]), r.bytesOf(all[1]); first != 4000 || second != 4000 {
		t.Errorf("they hold %d and %d bytes", first, second)
	}
	r.infer(inference(defaults, all[0], "[1]"))
	r.infer(inference(defaults, all[2], "[1]"))
	r.wantResident(all, 0, 2)
	wantValues(t, r.must(chain).Outputs[0].Tensor, 6)
}

func TestWeightsDerivedForEachLengthDoNotFillTheDevice(t *testing.T) {
	r := start(t, engine.Config{CPU: newCPU(t, 1<<20)})
	table := ir.NewWeight(filled(1, 256, 256))
	m := &engine.Model{
		Name: "m", Inputs: []engine.Port{{Name: "x", AnyRank: true}}, Outputs: []engine.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{b.MatMul(in[0], b.Slice(b.Weight(table), 0, 0, in[0].Shape[1], 1))}
		},
	}
	for length := 225; length <= 256; length++ {
		if got := r.infer(withShape(m, 8, length)).Outputs[0].Float(0); got != float64(length) {
			t.Errorf("length %d gave %v", length, got)
		}
	}
	r.put("", "large", filled(1, 150_000))
	if s := r.Residency(m)[0]; s.Evictions != 0 || s.Bytes == 0 {
		t.Errorf("the weights of the last length went too: %+v", s)
	}
}

func TestIdleModelsGiveTheirMemoryBack(t *testing.T) {
	config := onGPU
	config.Limits.ModelIdle = 30 * time.Millisecond
	r := start(t, config, newFakeGPU(t, 0, plenty))
	all := []*engine.Model{scaled(0), scaled(1)}
	all[0].Pin = true
	r.infer(inference(defaults, all[0], "[1]"))
	r.infer(inference(defaults, all[1], "[1]"))
	eventually(func() bool { return r.bytesOf(all[1]) == 0 && r.Stats().Plans == 1 })
	r.wantResident(all, 0)
	wantValues(t, r.infer(inference(defaults, all[1], "[1]")).Outputs[0].Tensor, 2)
}

func TestRunningWorkIsNeverEvicted(t *testing.T) {
	gpu := newFakeGPU(t, 0, 6000)
	r := start(t, onGPU, gpu)
	all := []*engine.Model{scaled(0), scaled(1)}
	unblock := blockRuns(gpu)
	var clients sync.WaitGroup
	for i, m := range all {
		clients.Go(func() { wantValues(t, r.infer(inference(defaults, m, "[1]")).Outputs[0].Tensor, float64(i+1)) })
		eventually(func() bool { return gpu.runs.Load() == 1 })
	}
	eventually(gpu.Memory().HasWaiters)
	r.wantResident(all, 0)
	unblock()
	clients.Wait()
	r.wantResident(all, 1)
}

// hammer has clients call the models that pick chooses, and checks each answer.
func hammer(t *testing.T, r *rig, all []*engine.Model, clients, rounds int, pick func(client int, random *rand.Rand) int) {
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), 1))
			for range rounds {
				i := pick(client, random)
				result, err := r.Infer(t.Context(), inference(defaults, all[i], []string{"[3]", "[3,1]"}[random.IntN(2)]))
				if err != nil || result.Outputs[0].Float(0) != float64(3*i+3) {
					t.Errorf("model %d gave %v: %v", i, result.Outputs, err)
					return
				}
			}
		})
	}
	running.Wait()
}

func slowGPU(t *testing.T, number, limit int) *fakeGPU {
	gpu := newFakeGPU(t, number, limit)
	gpu.onRun(func(context.Context) error {
		time.Sleep(200 * time.Microsecond)
		return nil
	})
	return gpu
}

func TestTwoModelsThatDoNotFitTogetherTakeTurns(t *testing.T) {
	const clients, rounds = 16, 50
	r := start(t, onGPU, slowGPU(t, 0, 7900))
	all := []*engine.Model{scaled(0), scaled(1)}
	hammer(t, r, all, clients, rounds, func(client int, _ *rand.Rand) int { return client % 2 })
	if loads := r.Residency(all[0])[0].Loads; loads > clients/2*rounds/3 {
		t.Errorf("%d loads served %d requests", loads, clients/2*rounds)
	}
}

func TestTheHottestOfManyModelsStays(t *testing.T) {
	r := start(t, onGPU, slowGPU(t, 0, 50_000))
	var all []*engine.Model
	for i := range 30 {
		all = append(all, scaled(i))
	}
	hammer(t, r, all, 32, 100, func(_ int, random *rand.Rand) int { return int(rand.NewZipf(random, 1.1, 1, 29).Uint64()) })
	if hot, cold := r.Residency(all[0])[0], r.Residency(all[20])[0]; hot.Evictions > 3 || cold.Evictions == 0 {
		t.Errorf("the hottest has %+v, and a cold one %+v", hot, cold)
	}
}

func TestModelsGoWhereTheyAreAndSpreadWhenHot(t *testing.T) {
	first, second := slowGPU(t, 0, plenty), slowGPU(t, 1, plenty)
	r := start(t, onGPU, first, second)
	all := []*engine.Model{scaled(0), scaled(1)}
	for range 20 {
		wantDecision(t, r.infer(inference(defaults, all[0], "[1]")).Decision, "cuda:0", "")
		wantDecision(t, r.infer(inference(defaults, all[1], "[1]")).Decision, "cuda:1", "")
	}
	hammer(t, r, all, 8, 20, func(int, *rand.Rand) int { return 0 })
	if r.bytesOf(all[0]) != 8000 || r.bytesOf(all[1]) != 4000 {
		t.Errorf("got %+v", r.Residency())
	}

	confined := scaled(2)
	confined.GPUs = []string{"cuda:1"}
	r.put("cuda:0", "x", vector(1))
	wantDecision(t, r.must(&engine.Request{Steps: []engine.Step{{Pinned: confined}}}).Decision, "cuda:1", "")
}

func TestAFullOrSickGPUPassesWorkToTheNext(t *testing.T) {
	full, sick, last := newFakeGPU(t, 0, 1<<20), newFakeGPU(t, 1, 1<<19), newFakeGPU(t, 2, 1<<18)
	r := start(t, engine.Config{Placement: engine.Placement{Device: "cuda"}}, full, sick, last)
	r.put("cuda:0", "x", vector(1))
	r.put("cuda:0", "filler", filled(1, 1<<18-500))
	sick.onRun(func(context.Context) error {
		sticky := errors.New("CUDA_ERROR_ILLEGAL_ADDRESS")
		sick.fault.Store(&sticky)
		return sticky
	})
	result := r.infer(inference(defaults, scaled(1), "x"))
	wantDecision(t, result.Decision, "cuda:2", "")
	wantValues(t, result.Outputs[0].Tensor, 2)
}

// layers returns a small network with a plan of some dozen steps.
func layers(count int) *engine.Model {
	var weights []*ir.Constant
	for range count {
		weights = append(weights, ir.NewWeight(filled(0.1, 16, 16)))
	}
	return &engine.Model{
		Name: "layers", Inputs: []engine.Port{{Name: "x", AnyRank: true}}, Outputs: []engine.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			x := in[0]
			for _, w := range weights {
				x = b.Add(x, b.Softmax(b.Relu(b.MatMul(x, b.Weight(w))), 1))
			}
			return []*ir.Value{x}
		},
	}
}

// liveHeap collects until the heap stops shrinking, since cleanups free more some time after a collection.
func liveHeap() int {
	for least := math.MaxInt; ; {
		var stats runtime.MemStats
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
		runtime.GC()
		runtime.ReadMemStats(&stats)
		if int(stats.HeapAlloc) >= least-1<<10 {
			return int(stats.HeapAlloc)
		}
		least = int(stats.HeapAlloc)
	}
}

func TestPlansCountAsMuchAsTheyHold(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		for _, depth := range []int{1, 20} {
			// An engine that stayed open would free its idle arenas while the next is measured.
			t.Run(fmt.Sprint(device, ", ", depth, " layers"), func(t *testing.T) {
				r, m := start(t, engine.Config{Placement: engine.Placement{Device: device}}, newIdleGPU(t)), layers(depth)
				r.infer(withShape(m, 200, 16))
				heap, counted := liveHeap(), r.Stats().PlanBytes
				for rows := range 400 / depth {
					r.infer(withShape(m, 2+rows, 16))
				}
				heap, counted = liveHeap()-heap, r.Stats().PlanBytes-counted
				if counted < heap*3/2 || counted > 8*heap {
					t.Errorf("plans hold %d bytes of the heap, and count as %d", heap, counted)
				}
			})
		}
	}
}

func TestPlansKeepToTheirShareAndYieldToTensors(t *testing.T) {
	const limit = 8 << 20
	r, m := start(t, engine.Config{CPU: newCPU(t, limit)}), layers(20)
	for rows := range 150 {
		r.infer(withShape(m, 2+rows, 16))
	}
	used, _, _ := r.CPU().Memory().Usage()
	if plans := r.Stats().Plans; plans == 150 || used < limit/8 || used > limit/3 {
		t.Errorf("%d plans take %d bytes of the account", plans, used)
	}
	r.put("", "large", tensor.New(tensor.Uint8, tensor.Shape{limit - 1<<19}))
	if !r.infer(withShape(m, 151, 16)).CacheHit {
		t.Error("the newest plan went too")
	}
}

// stalling is a device whose compiling lasts until a context has ended.
type stalling struct {
	backend.Backend
	until *atomic.Pointer[context.Context]
	fail  bool
}

func (s stalling) Target() backend.Target { return stallingTarget{s.Backend.Target(), s} }

type stallingTarget struct {
	backend.Target
	device stalling
}

func (t stallingTarget) Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, p backend.Precision) *ir.Value {
	if t.device.fail {
		return b.Reshape(args[0], tensor.Shape{7})
	}
	<-(*t.device.until.Load()).Done()
	return t.Target.Rewrite(b, old, args, p)
}

func TestCompilingEndsWithItsCallerAndTheNextTriesAgain(t *testing.T) {
	ctx, leave := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer leave()
	host := stalling{Backend: newCPU(t, plenty), until: &atomic.Pointer[context.Context]{}}
	host.until.Store(&ctx)
	r, m := start(t, engine.Config{CPU: host}), layers(1)
	if _, err := r.Infer(ctx, withShape(m, 2, 16)); !errors.Is(err, context.DeadlineExceeded) || len(r.Residency()) > 0 {
		t.Errorf("got %v, and %+v", err, r.Residency())
	}
	r.infer(withShape(m, 2, 16))
}

func TestAFaultOfTheCompilerIsTheServers(t *testing.T) {
	r := start(t, engine.Config{CPU: stalling{Backend: newCPU(t, plenty), fail: true}})
	_, err := r.Infer(t.Context(), withShape(layers(1), 2, 16))
	wantError(t, err, fault.Internal, "compiler pass")
}
