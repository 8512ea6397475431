package gpu_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// workload is a small program with steps of every kind, and a way to run and check it.
type workload struct {
	device   backend.Backend
	graph    *ir.Graph
	prepared *runner.Prepared
}

func newWorkload(ctx context.Context, device backend.Backend, withCallback bool) (*workload, error) {
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		x, rows := b.Input(tensor.Int32, tensor.Shape{4, 6}), b.Input(tensor.Int64, tensor.Shape{3})
		weights := tensor.New(tensor.Int32, tensor.Shape{6, 20})
		for i := range weights.Len() {
			weights.SetInt(i, int64(i%7))
		}
		left := b.Reduce(ir.Sum, b.MatMul(b.Gather(x, rows, 0), b.Const(weights)), []int{1}, false)
		squares := b.Mul(x, x)
		b.Origin.Op = "cumsum"
		right := b.Scan(ir.Sum, squares, 1)
		b.Origin.Op = "add"
		return []*ir.Value{b.Add(b.Unsqueeze(left, 1, 2), right), left, b.Full(tensor.Int32, tensor.Shape{2}, -1)}
	})
	if err != nil {
		return nil, err
	}
	options := compile.Options{HostInputs: []bool{false, true}, HostOutputs: []bool{false, true, true},
		OnHost: func(op string) bool { return withCallback && op == "cumsum" }}
	program, err := compile.Compile(ctx, g, device.Target(), options)
	if err != nil {
		return nil, err
	}
	prepared, err := runner.New(device, runner.New(host(), nil)).Prepare(ctx, program)
	return &workload{device, g, prepared}, err
}

// buffers returns the device's side of a run: its stored input and output.
func (w *workload) buffers() (in, out *backend.Buffer, err error) {
	in, err = w.device.Alloc(4 * 6 * 4)
	if err != nil {
		return nil, nil, err
	}
	out, err = w.device.Alloc(w.graph.Outputs[0].Bytes())
	if err != nil {
		in.Release()
		return nil, nil, err
	}
	return in, out, nil
}

// run computes on new random data, and compares the answer with the reference evaluator's.
func (w *workload) run(ctx context.Context, in, out *backend.Buffer, profile []plan.Timing, rows ...int64) error {
	x := tensor.New(tensor.Int32, tensor.Shape{4, 6})
	for i := range x.Len() {
		x.SetInt(i, rand.Int64N(1000))
	}
	if err := w.device.Upload(ctx, in, 0, len(x.Data), bytes.NewReader(x.Data)); err != nil {
		return err
	}
	indices, sums := tensor.Of(tensor.Shape{3}, rows...), tensor.New(tensor.Int32, tensor.Shape{3})
	filled := tensor.New(tensor.Int32, tensor.Shape{2})
	err := w.prepared.Run(ctx, &backend.Run{Profile: profile,
		Inputs: []backend.Arg{{Buffer: in}, {Host: indices.Data}}, Outputs: []backend.Arg{{Buffer: out}, {Host: sums.Data}, {Host: filled.Data}}})
	if err != nil {
		return err
	}
	var stored bytes.Buffer
	if err := w.device.Download(ctx, &stored, out, 0, out.Size()); err != nil {
		return err
	}
	want, err := ir.Eval(w.graph, []*tensor.Tensor{x, indices})
	if err == nil && (!bytes.Equal(stored.Bytes(), want[0].Data) || !bytes.Equal(sums.Data, want[1].Data) || !bytes.Equal(filled.Data, want[2].Data)) {
		return errors.New("wrong answer")
	}
	return err
}

func startWorkload(t *testing.T, device backend.Backend, withCallback bool) (w *workload, in, out *backend.Buffer) {
	t.Helper()
	w, err := newWorkload(t.Context(), device, withCallback)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.prepared.Release)
	in, out, err = w.buffers()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(in.Release)
	t.Cleanup(out.Release)
	return w, in, out
}

func TestAllSevenKindsOfStepRunAndAreProfiled(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		w, in, out := startWorkload(t, device, true)
		steps, kinds := w.prepared.Program.Plan.Steps, map[string]bool{}
		for _, step := range steps {
			kinds[fmt.Sprintf("%T", step)] = true
		}
		if len(kinds) != 7 {
			t.Fatalf("the plan has only %v:\n%v", kinds, w.prepared.Program.Plan)
		}
		profile := make([]plan.Timing, len(steps))
		if err := w.run(t.Context(), in, out, profile, 3, 0, -1); err != nil {
			t.Fatal(err)
		}
		for i, step := range steps {
			if _, isLaunch := step.(plan.KernelLaunch); isLaunch && profile[i].Duration <= 0 {
				t.Errorf("step %d took %v", i, profile[i].Duration)
			}
		}
	})
}

func TestReplaysFollowNewDataAndNewAddresses(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		w, _, _ := startWorkload(t, device, false)
		for range 7 { // more sets of addresses than a lane keeps graphs for
			in, out, err := w.buffers()
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(in.Release)
			t.Cleanup(out.Release)
			for range 3 {
				if err := w.run(t.Context(), in, out, nil, rand.Int64N(4), rand.Int64N(4), 2); err != nil {
					t.Fatal(err)
				}
			}
			if err := w.run(t.Context(), in, out, nil, 0, 4, 0); fault.CodeOf(err) != fault.IndexOutOfRange {
				t.Fatalf("an index out of range gave %v", err)
			}
			if err := w.run(t.Context(), in, out, nil, 0, 1, 2); err != nil {
				t.Fatalf("after an index out of range: %v", err)
			}
		}
	})
}

func TestSecondRunBecomesOneGraph(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{})
	w, in, out := startWorkload(t, device, false)
	for range 5 {
		if err := w.run(t.Context(), in, out, nil, 0, 1, 2); err != nil {
			t.Fatal(err)
		}
	}
	if got := []string{fake.Ask("count cuGraphInstantiateWithFlags"), fake.Ask("count cuGraphLaunch")}; !slices.Equal(got, []string{"1", "4"}) {
		t.Errorf("five runs made and replayed %v graphs, want 1 and 4", got)
	}
}

func TestABrokenCaptureCostsNoAnswer(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{})
	w, in, out := startWorkload(t, device, false)
	for run := range 3 {
		if run == 1 {
			fake.Ask("fail", 7, 901)
		}
		if err := w.run(t.Context(), in, out, nil, 0, 1, 2); err != nil {
			t.Fatalf("run %d: %v", run, err)
		}
	}
	if got := []string{fake.Ask("count cuStreamEndCapture"), fake.Ask("count cuGraphLaunch")}; !slices.Equal(got, []string{"2", "1"}) {
		t.Errorf("captures and replays are %v, want 2 and 1", got)
	}
}

func TestTransfersCrossChunks(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		data := make([]byte, 5<<20+13)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		buffer, err := device.Alloc(2 * len(data))
		if err != nil {
			t.Fatal(err)
		}
		defer buffer.Release()
		var back bytes.Buffer
		err = errors.Join(
			device.Upload(t.Context(), buffer, 0, len(data), bytes.NewReader(data)),
			device.Copy(t.Context(), buffer, len(data), buffer, 0, len(data)),
			device.Download(t.Context(), &back, buffer, len(data)+7, len(data)-7))
		if err != nil || !bytes.Equal(back.Bytes(), data[7:]) {
			t.Fatalf("the bytes came back changed (%v)", err)
		}
		if err := device.Upload(t.Context(), buffer, 0, len(data), bytes.NewReader(data[1:])); err == nil {
			t.Error("a short upload succeeded")
		}
	})
}

func TestHostTensorsBeyondTheStaging(t *testing.T) {
	device := realGPU(t, gpu.Options{})
	x := tensor.New(tensor.Int64, tensor.Shape{9 << 20})
	for i := range x.Len() {
		x.SetInt(i, int64(i))
	}
	g, _ := ir.Build(func(b *ir.Builder) []*ir.Value { return []*ir.Value{b.Flip(b.Input(x.DType, x.Shape), 0)} })
	got, err := runner.New(device, nil).Eval(t.Context(), g, []*tensor.Tensor{x}, compile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for i, v := range tensor.As[int64](got[0].Data) {
		if v != int64(x.Len()-1-i) {
			t.Fatalf("element %d is %d", i, v)
		}
	}
}

func TestMoreThanTwoBillionElements(t *testing.T) {
	const count, period = 1<<31 + 4096 + 3, 251
	g, _ := ir.Build(func(b *ir.Builder) []*ir.Value {
		pattern := b.Cast(b.Apply(ir.Rem, b.Iota(count), b.Int(tensor.Int64, period)), tensor.Uint8)
		// A scatter has its operand and its result in memory, so they are both written and read at 64-bit offsets.
		x := b.Scatter(pattern, b.Int(tensor.Int64, count-2), b.Int(tensor.Uint8, 255), 0, ir.Replace)
		return []*ir.Value{
			b.Reduce(ir.Sum, b.Cast(x, tensor.Int64), []int{0}, false),
			b.Reduce(ir.ArgMax, x, []int{0}, false),
			b.ArgSort(x, 0, 2, true),
			b.Cast(b.Gather(x, b.Ints(count-1, 1<<31), 0), tensor.Int64),
		}
	})
	got, err := runner.New(realGPU(t, gpu.Options{}), nil).Eval(t.Context(), g, nil, compile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	const rest = count % period
	want := [][]int64{
		{count/period*(period*(period-1)/2) + rest*(rest-1)/2 - (count-2)%period + 255},
		{count - 2},
		{count - 2, period - 1},
		{(count - 1) % period, (1 << 31) % period},
	}
	for i := range want {
		if values := tensor.As[int64](got[i].Data); !slices.Equal(values, want[i]) {
			t.Errorf("output %d is %v, want %v", i, values, want[i])
		}
	}
}

func TestCheckPasses(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		if err := device.Check(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

// In float64 a recurrent layer is a loop, whose body takes in the constants that it reads.
func TestALoopReadsWhatTheHostMakesOfConstants(t *testing.T) {
	ramp := func(shape ...int) *tensor.Tensor {
		ramp := tensor.New(tensor.Float64, shape)
		for i := range ramp.Len() {
			ramp.SetFloat(i, float64(i%7)/9)
		}
		return ramp
	}
	inputs := []*tensor.Tensor{ramp(3, 2, 4), ramp(2, 1, 9)}
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		x, first := b.Input(tensor.Float64, inputs[0].Shape), b.Input(tensor.Float64, inputs[1].Shape)
		b.Origin.Op = "neg"
		r := b.Apply(ir.Neg, b.Const(ramp(1, 9, 9)))
		b.Origin.Op = "rnn"
		return []*ir.Value{b.Recurrent(ir.RecurrentAttr{History: true}, x, b.Const(ramp(1, 4, 9)), r, b.Const(ramp(1, 2, 9)), nil, first)}
	})
	if err != nil {
		t.Fatal(err)
	}
	want, err := ir.Eval(g, inputs)
	if err != nil {
		t.Fatal(err)
	}
	onBoth(t, func(t *testing.T, device backend.Backend) {
		options := compile.Options{OnHost: func(op string) bool { return op == "neg" }}
		got, err := runner.New(device, runner.New(host(), nil)).Eval(t.Context(), g, inputs, options)
		if err == nil {
			err = onnxtest.Tolerance{Absolute: 1e-12}.Compare(got[0], want[0])
		}
		if err != nil {
			t.Error(err)
		}
	})
}
