package store

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/tensord/tensord/tensor"
)

var writeSample = flag.Bool("write-sample", false, "write the sample folder of the current format, if there is none")

const sampleModel = `{"inputs":{"x":{"dtype":"float32","shape":[-1,2]}},"steps":[{"op":"relu","inputs":["x"],"outputs":["y"]}],"fetch":["y"]}`

var matrix = tensor.Of(tensor.Shape{3, 2}, float32(1), 2, 3, 4, 5, 6)

// Every release must open these folders. A new format gets one of its own beside them.
func TestTheSampleOfEachFormatOpens(t *testing.T) {
	sample := fmt.Sprint("testdata/format-", formatVersion)
	if _, err := os.Stat(sample); *writeSample && errors.Is(err, fs.ErrNotExist) {
		f := open(t, Config{DataDir: sample})
		intent := Intent{Names: []string{"matrix"}, Keep: persist}
		_, err := f.write(intent, &tensor.Tensor{DType: tensor.Float32, Shape: tensor.Shape{2, 2}, Data: matrix.Data[:16]})
		must(t, err)
		_, err = f.write(intent, matrix)
		must(t, err)
		_, err = f.write(Intent{Names: []string{"count"}, Keep: Keep{Persist: new(true), TTL: new(200 * 365 * 24 * time.Hour)}}, tensor.Of(nil, int64(1<<53+1)))
		must(t, err)
		_, err = f.SaveModel(ModelFile{Name: "positive", Version: 1, Meta: []byte(`{"is_graph":true}`)}, true, strings.NewReader(sampleModel))
		must(t, errors.Join(err, f.Close()))
	}
	for format := 1; format <= formatVersion; format++ {
		f := open(t, Config{DataDir: copyOf(t, fmt.Sprint("testdata/format-", format))})
		holdsTheSample(t, f)
		holdsTheSample(t, f.reopen())
	}
}

// A migration writes FORMAT, and then commits one transaction, whose last write is a meta page.
func TestACrashInAMigrationLosesNothing(t *testing.T) {
	const sample = "testdata/format-1"
	migrated := copyOf(t, sample)
	f := open(t, Config{DataDir: migrated})
	before, after, metas := contentOfFile(t, sample, indexFile), contentOfFile(t, migrated, indexFile), 2*f.data.index.Info().PageSize
	mark := contentOfFile(t, migrated, formatFile)
	torn := slices.Clone(after)
	must(t, f.data.index.View(func(tx *bolt.Tx) error {
		clear(torn[tx.ID()%2*metas/2+metaTxAt:][:16])
		return nil
	}))
	for moment, files := range map[string]map[string][]byte{
		"writing FORMAT":        {formatFile + ".new": mark[:7]},
		"after FORMAT":          {formatFile: mark},
		"before the meta page":  {formatFile: mark, indexFile: slices.Concat(before[:metas], after[metas:])},
		"writing the meta page": {formatFile: mark, indexFile: torn},
		"after the meta page":   {formatFile: mark, indexFile: after},
	} {
		t.Run(moment, func(t *testing.T) {
			dir := copyOf(t, sample)
			for name, content := range files {
				must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
			}
			holdsTheSample(t, open(t, Config{DataDir: dir}))
			if got := string(contentOfFile(t, dir, formatFile)); got != "tensord data format 2\n" {
				t.Errorf("FORMAT reads %q", got)
			}
		})
	}
}

func holdsTheSample(t *testing.T, f *fixture) {
	t.Helper()
	f.sees("", "matrix", string(matrix.Data))
	f.sees("", "count", string(tensor.Of(nil, int64(1<<53+1)).Data))
	infos, _, _ := f.List("", Page{})
	if len(infos) != 2 || infos[0].DType != tensor.Int64 || len(infos[0].Shape) != 0 || infos[0].ExpiresAt.IsZero() || !infos[1].Shape.Equal(matrix.Shape) {
		t.Errorf("it holds %+v", infos)
	}
	models, err := f.Models()
	if err != nil || len(models) != 1 {
		t.Fatalf("got %v: %v", models, err)
	}
	if content, _ := os.ReadFile(models[0].Path); string(content) != sampleModel || f.log.Len() > 0 {
		t.Errorf("the model is %q, and the log %q", content, f.log.String())
	}
}
