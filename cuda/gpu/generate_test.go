package gpu_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/testing/tinymodels"
	"github.com/tensord/tensord/internal/transformer"
)

// TestGenerating has streams of several lengths continue one text, each from another of its tokens.
func TestGenerating(t *testing.T) {
	for _, c := range []struct {
		model     string
		precision backend.Precision
		tolerance float64
	}{{"qwen3-chat", backend.Exact, 1e-4}, {"gpt2", backend.Exact, 1e-4}, {"mistral", backend.FP16, 2e-2}} {
		t.Run(c.model, func(t *testing.T) {
			onBoth(t, func(t *testing.T, device backend.Backend) {
				wantsAll := os.Getenv("TENSORD_REQUIRE_GPU") == "1" || setting("TENSORD_EMULATE_EVERY", 0) == 1
				if !wantsAll && (testing.Short() || c.model != "gpt2") {
					t.Skip("takes seconds on the emulator; set TENSORD_EMULATE_EVERY=1")
				}
				g, want := generatorOn(t, device, c.model), tinymodels.Decoders()[c.model]
				streams := map[int]*generate.Stream{}
				for _, from := range []int{0, 3, 20} {
					request := generate.Request{Precision: c.precision, Prompt: slices.Concat(want.Prompt, want.Tokens[:from]), MaxTokens: 5, Logprobs: from > 0}
					s, err := g.Start(t.Context(), request)
					if err != nil || s.Report.Executed != "cuda:0" || s.Report.Precision != c.precision {
						t.Fatalf("got %+v: %v", s.Report, err)
					}
					streams[from] = s
				}
				for from, s := range streams {
					for at := from; at < from+5; at++ {
						got, err := s.Next()
						if err != nil || got.ID != want.Tokens[at] || from > 0 && math.Abs(float64(got.Logprob)-want.Logprobs[at]) > c.tolerance {
							t.Fatalf("token %d is %+v, want %d with %v: %v", at, got, want.Tokens[at], want.Logprobs[at], err)
						}
					}
				}
			})
		})
	}
}

func TestEachTokenIsOneGraph(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles two plans")
	}
	const tokens = 8
	device, fake := emulatedGPU(t, gpu.Options{})
	want := tinymodels.Decoders()["llama"]
	s, err := generatorOn(t, device, "llama").Start(t.Context(), generate.Request{Precision: backend.FP16, Prompt: want.Prompt, MaxTokens: tokens})
	if err != nil {
		t.Fatal(err)
	}
	for i, id := range want.Tokens[:tokens] {
		if token, err := s.Next(); err != nil || token.ID != id {
			t.Fatalf("token %d is %d, not %d: %v", i, token.ID, id, err)
		}
	}
	// The prompt and the first step are each their plan's first run.
	if graphs := fake.Ask("count", "cuGraphLaunch"); graphs != fmt.Sprint(tokens-2) {
		t.Errorf("%d tokens took %s graphs", tokens, graphs)
	}
}

func generatorOn(t *testing.T, device backend.Backend, name string) *generate.Generator {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	folder := tinymodels.Folder(t, name)
	text, err := os.ReadFile(filepath.Join(folder, transformer.ConfigFile))
	check(err)
	config, err := transformer.ParseConfig(text)
	check(err)
	model, err := transformer.Open(folder, config, &mapped.Reader{})
	check(err)
	processor, err := cpu.New(cpu.Options{})
	check(err)
	e, err := engine.New(engine.Config{CPU: processor, Limits: engine.Limits{RunTime: time.Hour}, OpenGPUs: func() ([]backend.Backend, error) {
		return []backend.Backend{unclosed{device, device.(backend.BlockCopier)}}, nil
	}})
	check(err)
	g := generate.New(e, &engine.Model{Name: name}, model.Decoder(), generate.Config{CacheTokens: 1024})
	t.Cleanup(func() {
		g.Close()
		check(e.Close())
	})
	return g
}
