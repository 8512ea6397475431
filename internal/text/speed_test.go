//go:build unix

package text_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/tensord/tensord/internal/text"
)

func cpuSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// BenchmarkEncode encodes the paragraphs of the project's manual, and compares CPU times with the reference.
func BenchmarkEncode(b *testing.B) {
	python(b)
	var paragraphs []string
	size := 0.0
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, page := range pages {
		data, _ := os.ReadFile(page)
		paragraphs, size = append(paragraphs, strings.Split(string(data), "\n\n")...), size+float64(len(data))
	}
	asJSON, _ := json.Marshal(paragraphs)
	for name, file := range tokenizerFiles() {
		b.Run(name, func(b *testing.B) {
			path := file(b)
			var peer struct {
				IDs     [][]int32
				Seconds float64
			}
			reference := exec.Command(python(b), "testdata/speed.py", path)
			reference.Stdin = bytes.NewReader(asJSON)
			if out, err := reference.Output(); err != nil || json.Unmarshal(out, &peer) != nil {
				b.Fatal("the reference failed: ", err)
			}
			tokenizer, ids := load(b, path), make([][]int32, len(paragraphs))
			start := cpuSeconds()
			for b.Loop() {
				for i, paragraph := range paragraphs {
					e, _ := tokenizer.Encode(paragraph, text.Options{})
					ids[i] = e.IDs
				}
			}
			seconds := (cpuSeconds() - start) / float64(b.N)
			if !reflect.DeepEqual(ids, peer.IDs) {
				b.Fatal("the ids differ from the reference's")
			}
			b.ReportMetric(size/1e6/seconds, "MB/cpu-s")
			b.ReportMetric(peer.Seconds/seconds, "times-the-reference")
		})
	}
}
