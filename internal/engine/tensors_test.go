package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

var persisted = engine.Options{Keep: store.Keep{Persist: new(true)}}

func TestDownloadsKeepTheirVersionAndTakeRows(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "x", tensor.Of(tensor.Shape{4, 2}, float32(0), 1, 2, 3, 4, 5, 6, 7))
		cases := []struct {
			rows *engine.Rows
			want []float64
		}{
			{&engine.Rows{Start: new(1), Stop: new(3)}, []float64{2, 3, 4, 5}},
			{&engine.Rows{Start: new(-1)}, []float64{6, 7}},
			{&engine.Rows{Start: new(3), Stop: new(99)}, []float64{6, 7}},
			{&engine.Rows{Start: new(-99), Stop: new(-3)}, []float64{0, 1}},
			{&engine.Rows{Start: new(3), Stop: new(1)}, nil},
		}
		var open []*engine.Download
		for _, c := range cases {
			d, err := r.Open(t.Context(), "", "x", c.rows)
			if err != nil {
				t.Fatal(err)
			}
			defer d.Close()
			open = append(open, d)
		}
		r.put("", "x", filled(9))
		for i, d := range open {
			got, err := d.ReadAll()
			if err != nil || got.Shape[1] != 2 {
				t.Fatal(got, err)
			}
			wantValues(t, got, cases[i].want...)
		}
		_, err := r.Open(t.Context(), "", "x", &engine.Rows{})
		wantError(t, err, fault.Invalid, "rank 0")
	})
}

func TestAFailedUploadLeavesTheOldTensor(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		subscription, err := r.hub.Subscribe(events.Filter{Types: []events.Type{events.TypeTensor}})
		if err != nil {
			t.Fatal(err)
		}
		defer subscription.Close()
		first, err := r.Put(t.Context(), upload("", "x", vector(1)))
		if err != nil || !first.Created {
			t.Fatal(first, err)
		}
		cutOff := errors.New("cut off")
		u := upload("", "x", vector(2, 3))
		u.Stream.Reader = io.MultiReader(bytes.NewReader(make([]byte, 4)), iotest.ErrReader(cutOff))
		if _, err := r.Put(t.Context(), u); !errors.Is(err, cutOff) {
			t.Errorf("got %v", err)
		}
		u.Condition.Absent = true // refused before the stream is read
		_, err = r.Put(t.Context(), u)
		wantError(t, err, fault.PreconditionFailed)
		r.holds("x", 1)

		u = upload("", "x", vector(4))
		u.Condition = store.IfVersion(first.Info.Version)
		if second, err := r.Put(t.Context(), u); err != nil || second.Created || second.Info.Version <= first.Info.Version {
			t.Errorf("got %+v, %v", second, err)
		}
		if got := r.published(events.TypeTensor); len(got) != 2 || got[0].Data["name"] != "x" {
			t.Errorf("published %v", got)
		}
	})
}

func TestAppendingCostsOnlyTheNewRows(t *testing.T) {
	const width, first, appends = 64, 4000, 300
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{}, gpu)
	r.put("", "x", filled(0, first, width))
	var early *engine.Download
	for i := 1; i <= appends; i++ {
		run := storing(defaults, "twice = mul rows 2", "x = concat x rows twice")
		run.Inputs = []engine.Input{{Name: "rows", Operand: engine.Operand{Tensor: filled(float32(i), 5, width)}}}
		result := r.must(run)
		info := result.Stored[0]
		if used, _, _ := gpu.Memory().Usage(); info.Shape[0] != first+10*i || float64(used) > 1.13*float64(info.Bytes) || result.CacheHit != (i > 1) {
			t.Fatalf("append %d gave %+v with %d bytes in use", i, result, used)
		}
		switch i {
		case 1:
			var err error
			early, err = r.Open(t.Context(), "", "x", &engine.Rows{Start: new(-1)})
			if err != nil {
				t.Fatal(err)
			}
		case 3:
			if last, err := early.ReadAll(); err != nil || last.Float(0) != 2 {
				t.Errorf("a reader of the first append got %v: %v", last, err)
			}
			early.Close()
		}
	}
	x, err := r.read(t.Context(), "x")
	if err != nil {
		t.Fatal(err)
	}
	for row := first; row < x.Shape[0]; row++ {
		if want := float64(((row-first)/10 + 1) * (1 + (row-first)%10/5)); x.Float(row*width) != want || x.Float(row*width+width-1) != want {
			t.Fatalf("row %d holds %v, not %v", row, x.Float(row*width), want)
		}
	}
	if copied := gpu.copied.Load(); copied > 6*int64(len(x.Data)) {
		t.Errorf("%d appends copied %d bytes for a tensor of %d", appends, copied, len(x.Data))
	}
}

func TestAppendingAlongALaterAxis(t *testing.T) {
	const first, appends = 400, 60
	for axis := 1; axis <= 2; axis++ {
		gpu := newFakeGPU(t, 0, plenty)
		r := start(t, engine.Config{}, gpu)
		// Each element is made of its three indices.
		part := func(from, to int) *tensor.Tensor {
			shape := tensor.Shape{3, 2, 2}
			shape[axis] = to - from
			x := tensor.New(tensor.Float32, shape)
			for i := range x.Len() {
				at := []int{i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]}
				at[axis] += from
				x.SetFloat(i, float64(at[0]*1e6+at[1]*1e3+at[2]))
			}
			return x
		}
		r.put("", "x", part(0, first))
		var early *engine.Download
		for length := first; length < first+2*appends; length += 2 {
			run := storing(defaults, fmt.Sprintf(`x = concat x more @{"axis":%d}`, axis))
			run.Inputs = []engine.Input{{Name: "more", Operand: engine.Operand{Tensor: part(length, length+2)}}}
			if result := r.must(run); result.CacheHit != (length > first+4) {
				t.Fatalf("at %d: %+v", length, result.Report)
			}
			if length == first+6 {
				early, _ = r.Open(t.Context(), "", "x", nil)
			}
		}
		want := part(0, first+2*appends)
		if copied := gpu.copied.Load(); copied > 3*int64(len(want.Data)) {
			t.Errorf("%d appends copied %d bytes for a tensor of %d", appends, copied, len(want.Data))
		}
		old, err := early.ReadAll()
		early.Close()
		if err != nil {
			t.Fatal(err)
		}
		wantValues(t, old, valuesOf(part(0, first+8))...)
		r.holds("x", valuesOf(want)...)
		for _, options := range []engine.Options{defaults, on("cpu")} {
			wantValues(t, r.must(request(options, "mul x 1")).Outputs[0].Tensor, valuesOf(want)...)
		}
		r.must(storing(defaults, "x = concat x x"))
		r.holds("x", slices.Repeat(valuesOf(want), 2)...)
	}
}

func TestConcatsThatAreNoPlainAppend(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "x", tensor.Of(tensor.Shape{1, 1}, float32(1)))
		r.must(storing(defaults, "x = concat x [[2]]")) // now it has spare room
		r.must(storing(defaults, "y = concat x [[3]]"))
		r.must(storing(defaults, "x = concat x [[4]]"))
		r.holds("y", 1, 2, 3)

		failing := storing(defaults, "bad = gather x [7]", "x = concat x bad")
		r.refuses(failing, fault.IndexOutOfRange)
		run := storing(defaults, "x = concat x x", "x = concat x [[5]]")
		run.Fetch = run.Store
		wantValues(t, r.must(run).Outputs[0].Tensor, 1, 2, 4, 1, 2, 4, 5)
		r.holds("x", 1, 2, 4, 1, 2, 4, 5)

		r.must(storing(defaults, "y = concat [[0]] y"))
		r.must(storing(defaults, `y = concat y y @{"axis":1}`))
		r.must(storing(on("cpu"), "y = concat y [[8,9]]"))
		r.must(storing(defaults, "y = concat y"+strings.Repeat(" [[6,7]]", 20)))
		r.holds("y", append([]float64{0, 0, 1, 1, 2, 2, 3, 3, 8, 9}, slices.Repeat([]float64{6, 7}, 20)...)...)
	})
}

func TestAnAppendNearTheLimitTakesLessSpareRoom(t *testing.T) {
	r := start(t, engine.Config{CPU: newCPU(t, 8600)})
	r.put("", "x", filled(1, 1000))
	for range 10 {
		r.must(storing(defaults, "x = concat x [2]"))
	}
	wantValues(t, r.must(request(defaults, "sum x")).Outputs[0].Tensor, 1020)
}

func TestALargeTensorIsNeverHeldTwice(t *testing.T) {
	const width, first = 1024, backend.GrowableFrom / 4 / 1024
	appendTo := func(t *testing.T, r *rig, device string) {
		r.put(device, "x", filled(1, first, width))
		for range 8 {
			r.must(storing(strictly(device), `rows = full @{"shape":[250,1024],"value":3}`, "x = concat x rows"))
		}
		wantValues(t, r.must(request(strictly(device), `y = sum x @{"axis":0}`, "min y")).Outputs[0].Tensor, first+3*2000)
		r.refuses(storing(on(device), `rows = full @{"shape":[1000,1024],"value":3}`, "x = concat x rows"), fault.OutOfMemory)
	}
	const limit = backend.GrowableFrom * 14 / 10
	t.Run("cpu", func(t *testing.T) {
		host := newCPU(t, limit)
		if _, grows := any(host).(backend.Grower); !grows {
			t.Skip("buffers grow in place on Linux only")
		}
		appendTo(t, start(t, engine.Config{CPU: host}), "cpu")
	})
	t.Run("gpu", func(t *testing.T) { appendTo(t, start(t, engine.Config{}, realGPUs(t, limit)...), "cuda") })
}

func TestPersistedTensorsArePlacedAnew(t *testing.T) {
	dir := t.TempDir()
	r := start(t, engine.Config{DataDir: dir}, newFakeGPU(t, 0, plenty), newFakeGPU(t, 1, plenty))
	for name, device := range map[string]string{"first": "cuda:0", "second": "cuda:1", "host": "cpu"} {
		options := persisted
		options.Device = device
		r.must(storing(options, name+" = relu [1,2]"))
	}
	r.must(storing(persisted, `large = arange @{"stop":5000}`))
	r.must(storing(defaults, "large = concat large [7]"))
	r.put("", "fleeting", vector(1))
	r.Close()

	for _, c := range []struct {
		gpus []backend.Backend
		want string
	}{
		{[]backend.Backend{newFakeGPU(t, 0, 1000)}, "first cuda:0, host cpu, large disk, second cuda:0"},
		{nil, "first cpu, host cpu, large disk, second cpu"},
		{[]backend.Backend{newFakeGPU(t, 0, plenty), newFakeGPU(t, 1, plenty)}, "first cuda:0, host cpu, large cuda:0, second cuda:1"},
	} {
		r := start(t, engine.Config{DataDir: dir, CPU: newCPU(t, 1000)}, c.gpus...)
		infos, _, err := r.List(t.Context(), "", store.Page{})
		var places []string
		for _, info := range infos {
			places = append(places, info.Name+" "+info.Device)
		}
		if got := strings.Join(places, ", "); got != c.want || err != nil {
			t.Errorf("got %s, want %s: %v", got, c.want, err)
		}
		r.holds("second", 1, 2)
		d, err := r.Open(t.Context(), "", "large", &engine.Rows{Start: new(4998)})
		if err != nil {
			t.Fatal(err)
		}
		if tail, err := d.ReadAll(); err != nil || !slices.Equal(valuesOf(tail), []float64{4998, 4999, 7}) {
			t.Errorf("the large tensor ends in %v: %v", tail, err)
		}
		d.Close()
		if d.Info.Device == store.Disk {
			r.refuses(request(defaults, "max large"), fault.OutOfMemory)
		}
		r.Close()
	}
}

func writeFile(t *testing.T, path string, format tensor.Format, tensors map[string]*tensor.Tensor) {
	t.Helper()
	var named []tensor.Named
	for name, content := range tensors {
		named = append(named, tensor.Named{Name: name, Stream: content.Stream()})
	}
	file, err := tensor.NewFile(format, named...)
	var content bytes.Buffer
	if err != nil || errors.Join(file.Write(&content), os.WriteFile(path, content.Bytes(), 0o600)) != nil {
		t.Fatal("cannot write", path, err)
	}
}

func TestATensorsFolderLoadsAtStart(t *testing.T) {
	data, folder := t.TempDir(), t.TempDir()
	r := start(t, engine.Config{DataDir: data})
	r.must(storing(persisted, "wins = relu [9]"))
	r.Close()
	writeFile(t, filepath.Join(folder, "wins.npy"), tensor.NPY, map[string]*tensor.Tensor{"": vector(1)})
	writeFile(t, filepath.Join(folder, "v1.0.npy"), tensor.NPY, map[string]*tensor.Tensor{"": vector(2)})
	writeFile(t, filepath.Join(folder, "single.safetensors"), tensor.Safetensors, map[string]*tensor.Tensor{"key": vector(3)})
	writeFile(t, filepath.Join(folder, "pair.safetensors"), tensor.Safetensors, map[string]*tensor.Tensor{"a": vector(4), "b": vector(5)})
	for _, ignored := range []string{"README.txt", "._wins.npy"} {
		writeFile(t, filepath.Join(folder, ignored), tensor.JSON, map[string]*tensor.Tensor{"": vector(6)})
	}

	r = start(t, engine.Config{DataDir: data, TensorsDir: folder, ReadOnly: true})
	for name, want := range map[string]float64{"wins": 9, "v1.0": 2, "single": 3, "pair.a": 4, "pair.b": 5} {
		r.holds(name, want)
	}
	r.refuses(storing(defaults, "y = relu single"), fault.ReadOnly)
	r.must(storing(engine.Options{Session: "s"}, "y = relu single"))
	r.refuses(storing(engine.Options{Session: "s"}, "single = concat single [1]"), fault.NameTaken)

	writeFile(t, filepath.Join(folder, "text.npy"), tensor.JSON, map[string]*tensor.Tensor{"": vector(6)})
	if err := start(t, engine.Config{TensorsDir: folder}).Wait(t.Context()); !strings.Contains(fmt.Sprint(err), "text.npy") {
		t.Errorf("a file that is no npy gives %v", err)
	}
}
