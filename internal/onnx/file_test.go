//go:build unix

package onnx_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, data, 0o644))
	return path
}

func counting(count int) *tensor.Tensor {
	t := tensor.New(tensor.Float32, tensor.Shape{count})
	for i := range count {
		tensor.As[float32](t.Data)[i] = float32(i)
	}
	return t
}

func TestExternalDataAtAnOddOffset(t *testing.T) {
	weights, folder := counting(100), t.TempDir()
	data := append([]byte("abc"), weights.Data...)
	file := addsWeight(external(100, "location", "./sub/w.bin", "offset", "3", "length", "400"))
	write(t, filepath.Join(folder, "sub/w.bin"), data)
	opened, err := onnx.Open(write(t, filepath.Join(folder, "m.onnx"), file), onnx.Options{})
	must(t, err)
	sent, err := onnx.Parse(file, onnx.Options{Files: map[string][]byte{"sub/w.bin": data}})
	must(t, err)
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		requireOutput(t, run, opened, weights, scalar[float32](0))
		requireOutput(t, run, sent, weights, scalar[float32](0))
	})
}

func TestExternalDataIsChecked(t *testing.T) {
	root := t.TempDir()
	outside, folder := write(t, filepath.Join(root, "outside"), make([]byte, 4)), filepath.Join(root, "model")
	write(t, filepath.Join(folder, "w"), make([]byte, 4))
	write(t, filepath.Join(folder, "large"), make([]byte, 2000))
	write(t, filepath.Join(folder, "pointer"), []byte("version https://git-lfs.github.com/spec/v1\n"))
	must(t, os.Symlink("../outside", filepath.Join(folder, "link")))
	must(t, os.Symlink(root, filepath.Join(folder, "up")))
	must(t, syscall.Mkfifo(filepath.Join(folder, "pipe"), 0o644))
	for _, c := range []struct{ location, key, value, says string }{
		{"../outside", "", "", "outside the model's folder"},
		{"sub/../../outside", "", "", "outside the model's folder"},
		{outside, "", "", "outside the model's folder"},
		{"", "", "", "outside the model's folder"},
		{"link", "", "", "escapes"},
		{"up/outside", "", "", "escapes"},
		{"pipe", "", "", "not a regular file"},
		{".", "", "", "not a regular file"},
		{"absent", "", "", "no such file"},
		{"large", "", "", "limit of 1000 bytes"},
		{"pointer", "offset", "500", "Git LFS pointer"},
		{"w", "offset", "1", "may be cut off"},
		{"w", "offset", "9223372036854775807", "may be cut off"},
		{"w", "offset", "-1", `offset "-1"`},
		{"w", "length", "2", "holds 2 bytes"},
	} {
		path := write(t, filepath.Join(folder, "m.onnx"), addsWeight(external(1, "location", c.location, c.key, c.value)))
		_, err := onnx.Open(path, onnx.Options{MaxBytes: 1000})
		requireError(t, err, c.says)
	}
}

func TestExternalDataMayLieBesideALinksTarget(t *testing.T) {
	weights, root := counting(3), t.TempDir()
	write(t, filepath.Join(root, "blobs/1"), addsWeight(external(3, "location", "w.bin")))
	write(t, filepath.Join(root, "blobs/2"), weights.Data)
	write(t, filepath.Join(root, "outside"), weights.Data)
	open := func(folder, data string) (*onnx.Model, error) {
		folder = filepath.Join(root, folder)
		must(t, errors.Join(os.Mkdir(folder, 0o755), os.Symlink("../blobs/1", filepath.Join(folder, "m.onnx"))))
		if data != "" {
			must(t, os.Symlink(data, filepath.Join(folder, "w.bin")))
		}
		return onnx.Open(filepath.Join(folder, "m.onnx"), onnx.Options{})
	}
	m, err := open("cache", "../blobs/2")
	must(t, err)
	requireOutput(t, onnxtest.Reference, m, weights, scalar[float32](0))
	_, err = open("elsewhere", "../outside")
	requireError(t, err, "escapes")

	write(t, filepath.Join(root, "blobs/w.bin"), weights.Data)
	m, err = open("only the model", "")
	must(t, err)
	requireOutput(t, onnxtest.Reference, m, weights, scalar[float32](0))
}

// largeModel is a file that Open maps. Its output is its weights.
func largeModel(t *testing.T) (path string, weights *tensor.Tensor) {
	weights = counting(1 << 21)
	return write(t, filepath.Join(t.TempDir(), "m.onnx"), model(21, output("w", float32Type), initializer("w", weights))), weights
}

func TestGraphOutlivesItsModelAndFile(t *testing.T) {
	path, weights := largeModel(t)
	m, err := onnx.Open(path, onnx.Options{})
	must(t, err)
	if m.HeldBytes() != 0 || m.Bytes() < int64(len(weights.Data)) {
		t.Errorf("%d of %d bytes are held, want a mapped file", m.HeldBytes(), m.Bytes())
	}
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value { return onnxtest.Trace(m)(b, nil) })
	must(t, err)
	constant := g.Outputs[0].Attr.(*ir.Constant)
	constant.Evict()
	kept := constant.Tensor
	write(t, path, []byte("overwritten, and much shorter"))
	for range 3 {
		runtime.GC()
		runtime.Gosched()
	}
	if !bytes.Equal(kept.Data, weights.Data) {
		t.Error("the weights changed")
	}
	runtime.KeepAlive(kept)
}

func TestMappingEndsWithTheModel(t *testing.T) {
	path, _ := largeModel(t)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	mapped := func() bool {
		maps, err := os.ReadFile("/proc/self/maps")
		if err != nil {
			t.Skip("needs /proc")
		}
		return strings.Contains(string(maps), temporary)
	}
	m, err := onnx.Open(path, onnx.Options{})
	must(t, err)
	if left, _ := os.ReadDir(temporary); !mapped() || len(left) > 0 {
		t.Fatalf("want a mapping and no file; mapped: %v, files: %v", mapped(), left)
	}
	runtime.KeepAlive(m)
	for deadline := time.Now().Add(time.Minute); mapped(); runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the file stays mapped")
		}
	}
}

func TestOpenNeedsNoTemporaryFolder(t *testing.T) {
	path, weights := largeModel(t)
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	m, err := onnx.Open(path, onnx.Options{})
	must(t, err)
	if m.HeldBytes() != m.Bytes() {
		t.Errorf("%d of %d bytes are held, want all", m.HeldBytes(), m.Bytes())
	}
	requireOutput(t, onnxtest.Reference, m, weights)
}
