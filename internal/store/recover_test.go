package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/tensord/tensord/internal/backend"
)

// copyOf a folder that is in use is what kill -9 would leave of it.
func copyOf(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func contentOfFile(t *testing.T, dir, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	must(t, err)
	return content
}

func TestAStartRemovesOnlyWhatNobodyWasPromised(t *testing.T) {
	f := open(t, Config{DataDir: t.TempDir()})
	f.put("", "replaced", "old", persist)
	f.put("", "deleted", "gone", persist)
	for _, name := range []string{"replaced", "deleted"} { // as if their removal came too late
		held, err := f.Get("", name)
		must(t, err)
		defer held.files.retain().release()
		held.Release()
	}
	must(t, f.Delete(t.Context(), "", "deleted", Condition{}))
	f.put("", "replaced", "new", persist)
	current := f.tensors[key{name: "replaced"}].files.segments[0].Name

	dir := copyOf(t, f.config.DataDir)
	path := func(name string) string { return filepath.Join(dir, filesFolder, name) }
	unknown := strings.Repeat("1", 32) + ".model"
	must(t, os.Rename(path(current), path(current+partEnding))) // committed, and not yet answered
	for _, name := range []string{strings.Repeat("0", 32) + ".safetensors" + partEnding, unknown, "mine.safetensors"} {
		must(t, os.WriteFile(path(name), []byte("content"), 0o600))
	}
	f = open(t, Config{DataDir: dir})
	f.lists("", Page{}, "replaced", "")
	f.sees("", "replaced", "new")
	files, aside := filesIn(t, dir, filesFolder), filesIn(t, dir, damagedFolder)
	if len(files) != 2 || len(aside) != 1 || !strings.Contains(f.log.String(), unknown) {
		t.Errorf("the files are %v, with %v set aside, and the log is %q", files, aside, &f.log)
	}
}

func TestDamageToTheIndex(t *testing.T) {
	f := open(t, Config{DataDir: t.TempDir()})
	f.put("", "layer6", "6", persist)
	older := contentOfFile(t, f.config.DataDir, indexFile)
	f.put("", "layer7", "7", persist)
	index := contentOfFile(t, f.config.DataDir, indexFile)
	replaced := func(old, next string) []byte { return bytes.ReplaceAll(index, []byte(old), []byte(next)) }
	withoutNewestMeta := bytes.Clone(index)
	must(t, f.data.index.View(func(tx *bolt.Tx) error {
		withoutNewestMeta[tx.ID()%2*tx.DB().Info().PageSize+metaRootAt] ^= 1
		return nil
	}))
	for name, c := range map[string]struct {
		index   []byte
		refused bool
		served  string
	}{
		"a bucket's name":      {index: replaced("tensors\x00", "tensorr\x00"), refused: true},
		"cut short":            {index: index[:3*os.Getpagesize()], refused: true},
		"the newest meta page": {index: withoutNewestMeta, served: "layer6"},
		"an older copy":        {index: older, served: "layer6"},
		"a key":                {index: replaced("layer7", "layer5"), served: "layer6"},
		"the records":          {index: replaced(`"uint8"`, `"int16"`)},
		"empty":                {},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, f.config.DataDir)
			must(t, os.WriteFile(filepath.Join(dir, indexFile), c.index, 0o600))
			if c.refused {
				_, err := Open(Config{DataDir: dir})
				if err == nil || !strings.Contains(err.Error(), "index.db is damaged") || len(filesIn(t, dir, filesFolder)) != 2 ||
					!bytes.Equal(contentOfFile(t, dir, indexFile), c.index) {
					t.Errorf("got %v, and the files %v", err, filesIn(t, dir, filesFolder))
				}
				return
			}
			f := open(t, Config{DataDir: dir})
			f.lists("", Page{}, c.served, "")
			if want := 2 - len(strings.Fields(c.served)); len(filesIn(t, dir, damagedFolder)) != want || strings.Count(f.log.String(), "set aside") != want {
				t.Errorf("%v were set aside, and the log is %q", filesIn(t, dir, damagedFolder), &f.log)
			}
			if log := &f.reopen().log; log.Len() > 0 {
				t.Errorf("the next start logs %q", log)
			}
		})
	}
}

func TestNoFlippedBitLosesOrRenamesData(t *testing.T) {
	f := open(t, Config{DataDir: t.TempDir()})
	want := map[string]string{}
	for i := range 14 { // long names, for a tree with a branch
		name := fmt.Sprintf("%s%d", strings.Repeat("layer", 30), i%12)
		want[name] = fmt.Sprint(i, " is its value")
		f.put("", name, want[name], persist)
	}
	_, err := f.SaveModel(ModelFile{Name: "model", Version: 1, Meta: nil}, true, strings.NewReader("a model"))
	must(t, err)
	files := filesIn(t, f.config.DataDir, filesFolder)
	index := contentOfFile(t, f.config.DataDir, indexFile)

	// Most of the file is unused, so the places are drawn from what is not zero, and from the pages' starts.
	var places []int
	for at, b := range index {
		if b != 0 || at%os.Getpagesize() < 160 {
			places = append(places, at)
		}
	}
	random, flips := rand.New(rand.NewPCG(1, 2)), 2000
	random.Shuffle(len(places), func(i, j int) { places[i], places[j] = places[j], places[i] })
	if testing.Short() {
		flips = 100
	}
	dir, err := os.MkdirTemp("/dev/shm", "tensord-") // on a disk, the starts' syncs take half a minute
	if err != nil {
		dir = t.TempDir()
	}
	defer os.RemoveAll(dir)
	must(t, os.CopyFS(dir, os.DirFS(f.config.DataDir)))
	outcomes := map[string]int{}
	for _, at := range places[:flips] {
		bit := byte(1) << random.IntN(8)
		index[at] ^= bit
		must(t, os.WriteFile(filepath.Join(dir, indexFile), index, 0o600))
		index[at] ^= bit
		outcome, err := startAfterDamage(t, dir, want)
		for _, file := range files {
			name := filepath.Base(file)
			_ = os.Rename(filepath.Join(dir, damagedFolder, name), filepath.Join(dir, filesFolder, name))
			_, missing := os.Stat(filepath.Join(dir, filesFolder, name))
			err = errors.Join(err, missing)
		}
		if err != nil {
			t.Fatalf("byte %d, bit %#x: %v", at, bit, err)
		}
		outcomes[outcome]++
	}
	if len(outcomes) != 3 {
		t.Errorf("the flips reach only %v", outcomes)
	}
	t.Log(outcomes)
}

// startAfterDamage returns an error unless a start refuses, or serves what is wanted, or logs what it lacks.
func startAfterDamage(t *testing.T, dir string, want map[string]string) (outcome string, err error) {
	var log bytes.Buffer
	s, err := Open(Config{DataDir: dir, Log: slog.New(slog.NewTextHandler(&log, nil))})
	if err != nil {
		if strings.Contains(err.Error(), "index.db is damaged") {
			return "refused", nil
		}
		return "", err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	host := &hostMemory{account: backend.NewAccount("cpu", 1<<20)}
	if err := s.Restore(t.Context(), func(string) []backend.Backend { return []backend.Backend{host} }); err != nil {
		return "", err
	}
	models, err := s.Models()
	if err != nil || len(models) > 0 && models[0].Name != "model" {
		return "", fmt.Errorf("the models are %v: %w", models, err)
	}
	for k, stored := range s.tensors {
		if got := contentOf(stored); got != want[k.name] {
			return "", fmt.Errorf("%q holds %q", k.name, got)
		}
	}
	// Later commits must find sound pages too.
	err = s.data.index.View(func(tx *bolt.Tx) error {
		file, err := os.Open(tx.DB().Path())
		if err != nil {
			return err
		}
		defer file.Close()
		if misplaced, err := checkPages(file, tx.Size(), tx.DB().Info().PageSize, tx.ID()); err != nil || misplaced {
			return fmt.Errorf("the start left a damaged index: %w", err)
		}
		return nil
	})
	switch lacking := len(want) + 1 - len(s.tensors) - len(models); {
	case lacking == 0:
		return "whole", err
	case strings.Count(log.String(), "set aside") < lacking:
		return "", fmt.Errorf("%d names are gone, and the log is %q", lacking, &log)
	}
	return "set aside", err
}

// bbolt's pages must never look damaged when they are not.
func TestAnIndexInUsePassesItsCheck(t *testing.T) {
	f := open(t, Config{DataDir: t.TempDir()})
	f.data.index.NoSync = true
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 60 {
		must(t, f.data.index.Update(func(tx *bolt.Tx) (err error) {
			for range 300 {
				name := fmt.Sprint(strings.Repeat("n", 150), random.IntN(2000))
				if random.IntN(60) < round {
					err = errors.Join(err, deleteRecord(tx, modelsBucket, name))
				} else {
					err = errors.Join(err, putRecord(tx, modelsBucket, name, strings.Repeat("x", 1<<random.IntN(14))))
				}
			}
			return err
		}))
		must(t, f.data.index.View(func(tx *bolt.Tx) error {
			index := contentOfFile(t, f.config.DataDir, indexFile)
			misplaced, err := checkPages(bytes.NewReader(index), int64(len(index)), tx.DB().Info().PageSize, tx.ID())
			if misplaced {
				t.Errorf("round %d has misplaced keys", round)
			}
			return err
		}))
	}
}
