package generate_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
)

// reference is a text that testdata/reference.py wrote. Ties has, by position, the runner-up where it is nearly as likely.
type reference struct {
	Prompt, Tokens []int32
	Ties           map[int]int32
}

// eachTrained visits those of the models that $TENSORD_DECODERS has a folder of.
func eachTrained(t testing.TB, visit func(name, folder string)) {
	found := false
	for _, name := range []string{"distilgpt2", "gpt2", "SmolLM2-135M-Instruct"} {
		folder := filepath.Join(os.Getenv("TENSORD_DECODERS"), name)
		if _, err := os.Stat(folder); err == nil {
			found = true
			visit(name, folder)
		}
	}
	if !found {
		t.Skip("set TENSORD_DECODERS to a folder with distilgpt2, gpt2 or SmolLM2-135M-Instruct in it")
	}
}

// TestTrainedModels takes longer references than testdata's from $TENSORD_DECODER_REFERENCES.
func TestTrainedModels(t *testing.T) {
	eachTrained(t, func(name, folder string) {
		t.Run(name, func(t *testing.T) {
			var texts []reference
			file := filepath.Join(cmp.Or(os.Getenv("TENSORD_DECODER_REFERENCES"), "testdata"), name+".json")
			if err := json.Unmarshal(must(os.ReadFile(file)), &texts); err != nil {
				t.Fatal(err)
			}
			e, model, owner := newEngine(t, 0, engine.Config{}), openDecoder(folder), &engine.Model{Name: name}
			with := func(t *testing.T, config generate.Config) rig { return rigOf(t, generate.New(e, owner, model, config)) }
			t.Run("alone", func(t *testing.T) {
				for i := range texts {
					r := with(t, generate.Config{Streams: 1})
					r.follow(texts[i : i+1])
					r.Close()
				}
			})
			crowded := with(t, generate.Config{})
			t.Run("in a crowd", func(t *testing.T) { rig{crowded.Generator, t}.follow(texts) })
			t.Run("with a shared prefix", func(t *testing.T) {
				if cached := (rig{crowded.Generator, t}).follow(texts); cached == 0 {
					t.Error("no page was shared")
				}
			})
			t.Run("after waiting for memory", func(t *testing.T) {
				total := 0
				for _, text := range texts {
					total += len(text.Prompt) + len(text.Tokens)
				}
				with(t, generate.Config{CacheTokens: total / 2}).follow(texts)
			})
		})
	})
}

// follow generates the texts together, and returns the prompts' tokens that were cached. Where one takes the
// other side of a near tie, it goes on from the reference's, so that all its tokens are compared.
func (r rig) follow(texts []reference) (cached int) {
	from := func(text reference, at int) *generate.Stream {
		return r.start(generate.Request{Prompt: slices.Concat(text.Prompt, text.Tokens[:at]), MaxTokens: len(text.Tokens) - at})
	}
	var streams []*generate.Stream
	for _, text := range texts {
		streams = append(streams, from(text, 0))
	}
	for i, text := range texts {
		s := streams[i]
		for at, want := range text.Tokens {
			got := must(s.Next()).ID
			if got == want {
				continue
			}
			s.Close()
			if other, near := text.Ties[at]; !near || got != other {
				r.t.Errorf("text %d has %d at %d, want %d", i, got, at, want)
				break
			}
			r.t.Logf("text %d takes the other side of a near tie at %d", i, at)
			if at+1 < len(text.Tokens) {
				s = from(text, at+1)
			}
		}
		cached += streams[i].CachedTokens()
	}
	return cached
}

// BenchmarkTrainedModels times a step of decoding, and a prompt.
func BenchmarkTrainedModels(b *testing.B) {
	eachTrained(b, func(name, folder string) {
		b.Run(name, func(b *testing.B) {
			r, fresh := newRig(b, openDecoder(folder), generate.Config{}), int32(0)
			requests := func(streams, prompt, tokens int) (all []generate.Request) {
				for range streams {
					fresh++
					all = append(all, generate.Request{Prompt: slices.Repeat([]int32{fresh}, prompt), MaxTokens: tokens})
				}
				return all
			}
			for _, streams := range []int{1, 4, 8, 16, 32} {
				b.Run(fmt.Sprint("streams=", streams), func(b *testing.B) {
					r.together(requests(streams, 1, 3))
					b.ResetTimer()
					for left := b.N; left > 0; left -= 200 {
						r.together(requests(streams, 1, min(left, 200)))
					}
				})
			}
			b.Run("prompt=512", func(b *testing.B) {
				r.together(requests(1, 512, 1))
				for b.Loop() {
					r.together(requests(1, 512, 1))
				}
			})
		})
	})
}
