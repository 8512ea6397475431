package models_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func (r *rig) tryUpload(name string, version int, file string) (models.Uploaded, error) {
	return r.Put(r.t.Context(), name, models.Upload{Body: strings.NewReader(file), Version: version})
}

func (r *rig) upload(name string, version int, file string) models.Uploaded {
	r.t.Helper()
	done, err := r.tryUpload(name, version, file)
	r.must(err)
	return done
}

func (r *rig) status(name string) models.Status {
	r.t.Helper()
	status, err := r.Status(name)
	r.must(err)
	return status
}

func withData(folder string) func(*engine.Config, *models.Config) {
	return func(c *engine.Config, _ *models.Config) { c.DataDir = folder }
}

func lazy(_ *engine.Config, c *models.Config) { c.Lazy = true }

func TestVersionsStandSideBySideAndRollBack(t *testing.T) {
	data := t.TempDir()
	r := start(t, files{"m.onnx": scale(9)}, withData(data))
	for _, version := range []int{2, 10, 1} {
		if done := r.upload("m", version, scale(float32(version))); !done.Created {
			t.Errorf("version %d replaced one", version)
		}
	}
	if r.upload("m", 2, scale(3)).Created {
		t.Error("version 2 was new twice")
	}
	_, err := r.tryUpload("m", 11, "no model")
	expectError(t, err, fault.InvalidModel, "")
	r.ask("m").gives(10, 20)
	r.stop()

	r = start(t, nil, withData(data))
	status := r.status("m")
	if !slices.Equal(status.Versions, []string{"1", "2", "10"}) || status.Digests["2"] != fmt.Sprintf("%x", sha256.Sum256([]byte(scale(3)))) {
		t.Errorf("it came back as %+v", status)
	}
	r.ask("m/1").gives(1, 2)
	r.must(r.Delete(t.Context(), "m", 10))
	expectError(t, r.Delete(t.Context(), "m", 10), fault.ModelNotFound, "version 10")
	r.ask("m").gives(3, 6)
	r.ask("m/10").fails(fault.ModelNotFound, "")
	r.stop()

	r = start(t, nil, withData(data))
	r.ask("m").gives(3, 6)
	r.upload("m", 0, scale(7))
	r.stop()
	r = start(t, nil, withData(data))
	r.ask("m").gives(7, 14)
	r.ask("m/2").fails(fault.ModelNotFound, "")
}

// wide is a model from [n,2] to [n,1<<16] that gives factor times the first input everywhere. Its weights take 512 KiB.
func wide(factor float32) string {
	return string(onnxtest.Dense(tensor.Of(tensor.Shape{2, 1 << 16}, append(slices.Repeat([]float32{factor}, 1<<16), make([]float32, 1<<16)...)...)))
}

func TestUploadsEvictionsAndRollbacksRaceWithRequests(t *testing.T) {
	r := start(t, nil, withData(t.TempDir()), hostLimit(t, 3<<20))
	names := []string{"a", "b", "c", "d"}
	for _, name := range names {
		r.upload(name, 1, wide(1))
	}
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), 0))
			for range 25 {
				name, version := names[random.IntN(len(names))], 2+random.IntN(2)
				var err error
				switch random.IntN(6) {
				case 0:
					_, err = r.tryUpload(name, version, wide(float32(version)))
				case 1:
					if deleted := r.Delete(t.Context(), name, version); fault.CodeOf(deleted) != fault.ModelNotFound {
						err = deleted
					}
				default:
					err = answersAsItsVersion(t.Context(), r, name)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
}

func answersAsItsVersion(ctx context.Context, r *rig, name string) error {
	v, err := r.Open(name, "")
	if err != nil {
		return err
	}
	defer v.Release()
	result, err := v.Infer(ctx, request(pairs(1, 5)))
	if err == nil && fmt.Sprint(result.Outputs[0].Float(777)) != v.Model.Version {
		return fmt.Errorf("version %s gave %v", v.Model.Version, result.Outputs[0].Float(777))
	}
	return err
}

func TestAPinnedModelIsPlacedAtOnceOrRefused(t *testing.T) {
	r := start(t, files{"m/1/model.onnx": wide(1), "m/config.pbtxt": `parameters {key: "pin" value {string_value: "true"}}`}, hostLimit(t, 1<<20))
	if all := r.Engine.Residency(); len(all) != 1 || all[0].Bytes < 512<<10 {
		t.Errorf("resident: %+v", all)
	}
	_, err := r.Put(t.Context(), "other", models.Upload{Body: strings.NewReader(wide(2)), Pin: true})
	expectError(t, err, fault.OutOfMemory, "pinned models")
}

func tarOf(t *testing.T, content files, more ...tar.Header) string {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(content)) {
		more = append(more, tar.Header{Name: name, Size: int64(len(content[name]))})
	}
	for _, header := range more {
		if err := w.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(w, content[header.Name])
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return packed.String()
}

func zipOf(t *testing.T, content files) string {
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	for name, text := range content {
		entry, _ := w.Create(name)
		_, _ = io.WriteString(entry, text)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return packed.String()
}

func gzipOf(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

func TestArchives(t *testing.T) {
	data := t.TempDir()
	r := start(t, nil, withData(data), hostLimit(t, 4<<20))
	model, weights := onnxtest.ExternalScale("net.onnx.data", 4)
	flat := files{"net.onnx": model, "net.onnx.data": weights}
	good := map[string]string{
		"tar":     tarOf(t, files{"./net.onnx": model, "./net.onnx.data": weights, "./._net.onnx": "x"}, tar.Header{Name: "./", Typeflag: tar.TypeDir}),
		"tgz":     gzipOf(tarOf(t, flat)),
		"zip":     zipOf(t, files{"out/net.onnx": model, "out/net.onnx.data": weights, "__MACOSX/out/._net.onnx": "x", "README": ""}),
		"windows": zipOf(t, files{`out\net.onnx`: model, `out\net.onnx.data`: weights}),
		"triton":  tarOf(t, files{"m/config.pbtxt": "max_batch_size: 1", "m/7/model.onnx": model, "m/7/net.onnx.data": weights}),
	}
	for name, packed := range good {
		r.upload(name, 0, packed)
	}
	for says, packed := range map[string]string{
		"leads out":         tarOf(t, files{"../net.onnx": model}),
		`"/net.onnx" leads`: zipOf(t, files{"/net.onnx": model}),
		"is a link":         tarOf(t, files{"net.onnx": model}, tar.Header{Name: "net.onnx.data", Typeflag: tar.TypeSymlink, Linkname: "../other"}),
		"hard-dereference":  tarOf(t, flat, tar.Header{Name: "copy", Typeflag: tar.TypeLink, Linkname: "net.onnx"}),
		"was not sent":      tarOf(t, files{"a/net.onnx": model, "net.onnx.data": weights}),
		"several models":    zipOf(t, files{"a.onnx": model, "b.onnx": model}),
		"no .onnx file":     zipOf(t, files{"notes.txt": ""}),
		"PyTorch":           zipOf(t, files{"archive/data.pkl": ""}),
		"holds no tar":      gzipOf(model),
		"unexpected EOF":    tarOf(t, files{"net.onnx": wide(1)})[:400_000],
	} {
		_, err := r.tryUpload("tar", 0, packed)
		expectError(t, err, fault.InvalidModel, says)
	}
	_, err := r.tryUpload("tar", 0, zipOf(t, files{"net.onnx": model, "zeros": strings.Repeat("0", 5<<20)}))
	expectError(t, err, fault.BodyTooLarge, "unpacks to more")
	r.stop()

	r = start(t, nil, withData(data))
	for name := range good {
		r.ask(name).gives(4, 8)
	}
	r.send("triton", "", request(pairs(1, 2, 3, 4))).fails(fault.Invalid, "max_batch_size of 1")
}

func TestAnUploadWorksWithoutATemporaryFolder(t *testing.T) {
	r := start(t, nil)
	t.Setenv("TMPDIR", r.folder+"/missing")
	r.upload("m", 0, wide(1))
	if _, kept, _ := r.Engine.CPU().Memory().Usage(); kept < 512<<10 {
		t.Errorf("%d bytes are counted", kept)
	}
	r.must(answersAsItsVersion(t.Context(), r, "m"))
}

func TestACallerSaysWhenItsMemberNoLongerFitsAndRecovers(t *testing.T) {
	data := t.TempDir()
	r := start(t, nil, withData(data))
	r.upload("z", 0, scale(2))
	r.upload("g", 0, graph(`{"model":"z"}`))
	r.upload("top", 0, graph(`{"model":"g"}`))
	_, err := r.tryUpload("z", 0, graph(`{"model":"top"}`))
	expectError(t, err, fault.InvalidModel, "runs itself, through top, g, z")
	r.ask("top").gives(2, 4)

	renamed := `{"inputs":{"other":{}},"steps":[{"op":"neg","inputs":["other"],"outputs":["y"]}]}`
	if done := r.upload("z", 0, renamed); !slices.Equal(done.Broken, []string{"g", "top"}) {
		t.Errorf("it broke %v", done.Broken)
	}
	r.ask("g").fails(fault.ModelNotReady, `"z" no longer fits`)
	for range 2 {
		if status := r.status("g"); status.State != models.StateUnavailable || !strings.Contains(status.Reason, `"z" no longer fits`) {
			t.Errorf("g is %+v", status)
		}
		r.stop()
		r = start(t, nil, withData(data))
	}
	r.must(r.Delete(t.Context(), "z", 0))
	r.stop()
	r = start(t, nil, withData(data))
	r.upload("z", 0, scale(5))
	r.ask("top").gives(5, 10)
}

func (r *rig) use(name string) {
	r.t.Helper()
	v, err := r.Use(r.t.Context(), name, "")
	r.must(err)
	v.Release()
}

func TestLazyModeReadsAModelOnItsFirstRequest(t *testing.T) {
	r := start(t, files{"a.onnx": scale(2), "g.json": graph(`{"model":"a"}`), "bad.onnx": "no model"}, lazy)
	if status := r.status("bad"); status.State != models.StateReady || r.logged("loaded a model") > 0 {
		t.Errorf("at start: %+v", status)
	}
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() { r.use("g") })
	}
	clients.Wait()
	r.ask("g").gives(2, 4)
	for range 2 {
		_, err := r.Use(t.Context(), "bad", "")
		expectError(t, err, fault.ModelNotFound, "no available versions")
	}
	if loads, failures := r.logged("loaded a model"), r.logged("failed to load"); loads != 2 || failures != 1 {
		t.Errorf("%d loads and %d failures", loads, failures)
	}
	r.write(files{"bad.onnx": scale(3), "new.onnx": scale(4)})
	r.use("bad")
	r.use("new")

	go r.PutAwayIdle(t.Context(), 20*time.Millisecond)
	r.await("idle models are put away", func() bool { return len(r.Totals()) == 0 })
	r.use("g")
	if totals := r.Totals(); len(totals) != 2 || totals[1].Success.Count != 1 {
		t.Errorf("it came back with %+v", totals)
	}
}

func TestLazyModelsKeepToTheirShareOfMemory(t *testing.T) {
	content := files{}
	for i := range 200 {
		content[fmt.Sprintf("m%d.onnx", i)] = scale(float32(i))
	}
	const limit = 128 << 10
	r := start(t, content, lazy, hostLimit(t, limit))
	for i := range 200 {
		r.use(fmt.Sprint("m", i))
	}
	if _, kept, _ := r.Engine.CPU().Memory().Usage(); kept > limit/6 {
		t.Errorf("they keep %d bytes", kept)
	}
	r.ask("m199").gives(199, 398)
}

func hostLimit(t *testing.T, limit int) func(*engine.Config, *models.Config) {
	return func(c *engine.Config, _ *models.Config) {
		host, err := cpu.New(cpu.Options{MemoryLimit: limit})
		if err := errors.Join(err, c.CPU.Close()); err != nil {
			t.Fatal(err)
		}
		c.CPU = host
	}
}
