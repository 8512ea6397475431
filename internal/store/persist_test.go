package store

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

var persist = Keep{Persist: new(true)}

func (f *fixture) reopen() *fixture {
	f.t.Helper()
	if err := f.Close(); err != nil {
		f.t.Fatal(err)
	}
	return open(f.t, Config{DataDir: f.config.DataDir})
}

func filesIn(t *testing.T, dir, folder string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, folder, "*"))
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsPersistedComesBack(t *testing.T) {
	dir := t.TempDir()
	f := open(t, Config{DataDir: dir})
	f.put("", "replaced", "first", persist)
	replaced := f.put("", "replaced", "second", Keep{})
	f.put("", "empty", "", persist)
	f.put("", "deleted", "x", persist)
	must(t, f.Delete(t.Context(), "", "deleted", Condition{}))
	f.put("", "dropped", "x", persist)
	f.put("", "dropped", "x", Keep{Persist: new(false)})
	f.put("", "grown", "in memory", Keep{})
	f.put("", "grown", "in memory, then on disk", persist)
	f.put("", "fleeting", "x", Keep{})
	timed := f.put("", "timed", "x", Keep{Persist: new(true), TTL: new(time.Hour)})
	brief := f.put("", "brief", "x", Keep{Persist: new(true), TTL: new(100 * time.Millisecond)})
	f.refuses(Intent{Session: "s", Names: []string{"x"}, Keep: persist}, fault.Invalid)
	f.version += int64(time.Hour / time.Microsecond) // as if the clock were set back before the next start
	highest := f.put("", "fleeting", "y", Keep{}).Version
	must(t, f.Close())
	time.Sleep(time.Until(brief.ExpiresAt))

	f = f.reopen()
	f.lists("", Page{}, "empty grown replaced timed", "")
	f.sees("", "replaced", "second")
	f.sees("", "grown", "in memory, then on disk")
	infos, _, _ := f.List("", Page{Prefix: "r"})
	if got := infos[0]; got.Version != replaced.Version || !got.Persisted {
		t.Errorf("got %+v for %+v", got, replaced)
	}
	if again := f.put("", "timed", "y", Keep{}); again.Version <= highest || !again.ExpiresAt.After(timed.ExpiresAt) {
		t.Errorf("got %+v after version %d", again, highest)
	}
	for end := time.Now().Add(10 * time.Second); len(filesIn(t, dir, filesFolder)) != 4; time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("four tensors have the files %v", filesIn(t, dir, filesFolder))
		}
	}
}

func TestAppendsWriteOnlyTheirRowsAndLeaveFewFiles(t *testing.T) {
	dir := t.TempDir()
	f := open(t, Config{DataDir: dir})
	content := strings.Repeat("0123456789", 10_000)
	f.put("", "x", content, persist)
	first := filesIn(t, dir, filesFolder)[0]
	for i := range 40 {
		content += string(rune('A'+i)) + "."
		f.put("", "x", content, Keep{})
	}
	files := filesIn(t, dir, filesFolder)
	if len(files) > 1+mergeWidth || !slices.Contains(files, first) {
		t.Errorf("the files are %v, and the first was %s", files, first)
	}
	for _, path := range files { // any safetensors reader opens each
		file, err := os.ReadFile(path)
		must(t, err)
		if part, err := tensor.Read(bytes.NewReader(file), tensor.ReadOptions{}); err != nil || !strings.Contains(content, string(part.Data)) {
			t.Errorf("%s: %v", path, err)
		}
	}
	f = f.reopen()
	f.sees("", "x", content)
	must(t, f.Close())

	// Without memory it stays on disk, where a reader outlives its deletion.
	f = openWithMemory(t, Config{DataDir: dir}, 100)
	reader, err := f.Get("", "x")
	must(t, err)
	must(t, f.Delete(t.Context(), "", "x", Condition{}))
	if reader.Device != Disk || contentOf(reader) != content {
		t.Errorf("on %s it reads otherwise", reader.Device)
	}
	reader.Release()
	if len(filesIn(t, dir, filesFolder)) != 0 {
		t.Error("its files are left")
	}
}

func TestMergingKeepsFilesFewAndWritesLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, size := range map[string]func() int{
		"100 rows": func() int { return 100 * 768 },
		"a number": func() int { return 4 },
		"mixed":    func() int { return 1 << random.IntN(20) },
	} {
		var segments []*segment
		total, written, most := 0, 0, 0
		for range 86_400 {
			added := size()
			kept := unmerged(segments, added)
			total += added
			for _, merged := range segments[len(kept):] {
				added += merged.Bytes
			}
			segments = append(segments[:len(kept)], &segment{fileRecord: fileRecord{Bytes: added}})
			written += added
			most = max(most, len(segments))
		}
		if written > 6*total || most > 100+total/(4<<20) {
			t.Errorf("%s: %d bytes took %d in writes and up to %d files", name, total, written, most)
		}
	}
}

func TestADamagedFileIsSetAsideAndTheRestServed(t *testing.T) {
	flip := func(back int) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path)
			content[len(content)-back] ^= 1
			return errors.Join(err, os.WriteFile(path, content, 0o600))
		}
	}
	for name, damage := range map[string]func(path string) error{
		"last bit": flip(1), "earlier bit": flip(12), "missing": os.Remove,
		"cut off": func(path string) error { return os.Truncate(path, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			f := open(t, Config{DataDir: dir})
			f.put("", "hurt", "content", persist)
			_, err := f.SaveModel(ModelFile{Name: "broken", Version: 1, Meta: nil}, true, strings.NewReader("the bytes of a model"))
			must(t, err)
			victims := filesIn(t, dir, filesFolder)
			f.put("", "whole", "content", persist)
			must(t, f.Close())
			for _, path := range victims {
				must(t, damage(path))
			}

			f = f.reopen()
			f.lists("", Page{}, "whole", "")
			if models, err := f.Models(); len(models) != 0 || err != nil {
				t.Errorf("got the models %v: %v", models, err)
			}
			if log := f.log.String(); !strings.Contains(log, "name=hurt") || !strings.Contains(log, "name=broken") {
				t.Errorf("the log is %q", log)
			}
			if aside := filesIn(t, dir, damagedFolder); len(aside) != 4 && name != "missing" {
				t.Errorf("set aside: %v", aside)
			}
			if f = f.reopen(); f.log.Len() > 0 {
				t.Errorf("the next start logs %q", f.log.String())
			}
		})
	}
}

func TestAFolderThatCannotBeUsedStopsTheStart(t *testing.T) {
	refused := func(dir, says string) {
		t.Helper()
		if _, err := Open(Config{DataDir: dir}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want it to say %q", err, says)
		}
	}
	dir := t.TempDir()
	f := open(t, Config{DataDir: dir})
	refused(dir, "another server")
	must(t, f.Close())
	must(t, os.WriteFile(filepath.Join(dir, indexFile), bytes.Repeat([]byte("x"), 1<<16), 0o600))
	refused(dir, indexFile)

	newer := t.TempDir()
	must(t, os.WriteFile(filepath.Join(newer, formatFile), []byte("tensord data format 3\n"), 0o600))
	refused(newer, "newer tensord")
	if len(filesIn(t, newer, "")) != 1 {
		t.Errorf("the newer folder now holds %v", filesIn(t, newer, ""))
	}
}

func TestAFailedCommitLeavesEveryOldValue(t *testing.T) {
	dir := t.TempDir()
	f := open(t, Config{DataDir: dir})
	f.put("", "a", "old a", persist)
	f.put("", "b", "old b", persist)
	short := &tensor.Tensor{DType: tensor.Uint8, Shape: tensor.Shape{3}, Data: []byte("new")}
	must(t, f.data.index.Close())
	if _, err := f.write(Intent{Names: []string{"a", "b"}}, short, short); err == nil {
		t.Fatal("a commit without an index succeeded")
	}
	f.sees("", "a", "old a")
	if f.Close() == nil {
		t.Error("closing did not fail too")
	}
	f = f.reopen()
	f.sees("", "a", "old a")
	f.sees("", "b", "old b")
	if files := filesIn(t, dir, filesFolder); len(files) != 2 {
		t.Errorf("the files are %v", files)
	}
}

func TestModels(t *testing.T) {
	dir := t.TempDir()
	f := open(t, Config{DataDir: dir})
	for _, m := range [][2]string{{"kept", "first"}, {"kept", "second"}, {"gone", "x"}} {
		_, err := f.SaveModel(ModelFile{Name: m[0], Version: 1, Meta: []byte("about " + m[1])}, true, strings.NewReader(m[1]))
		must(t, err)
	}
	must(t, errors.Join(f.DeleteModel("gone", 0), f.DeleteModel("never", 0), f.Close()))

	f = open(t, Config{DataDir: dir, ReadOnly: true})
	models, err := f.Models()
	if err != nil || len(models) != 1 || len(filesIn(t, dir, filesFolder)) != 1 {
		t.Fatalf("got %v: %v", models, err)
	}
	if content, _ := os.ReadFile(models[0].Path); string(content) != "second" || string(models[0].Meta) != "about second" {
		t.Errorf("got %+v with %q", models[0], content)
	}
	if err := f.DeleteModel("kept", 0); fault.CodeOf(err) != fault.ReadOnly {
		t.Errorf("a read-only store gives %v", err)
	}
}
