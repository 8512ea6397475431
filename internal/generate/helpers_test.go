package generate_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/testing/tinymodels"
	"github.com/tensord/tensord/internal/transformer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openDecoder(folder string) *decoder.Model {
	config := must(transformer.ParseConfig(must(os.ReadFile(filepath.Join(folder, transformer.ConfigFile)))))
	return must(transformer.Open(folder, config, &mapped.Reader{})).Decoder()
}

func tiny(t testing.TB, name string) *decoder.Model { return openDecoder(tinymodels.Folder(t, name)) }

func newEngine(t testing.TB, memoryLimit int, config engine.Config) *engine.Engine {
	config.CPU = must(cpu.New(cpu.Options{MemoryLimit: memoryLimit}))
	e := must(engine.New(config))
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
		if used, _, _ := config.CPU.Memory().Usage(); used != 0 {
			t.Errorf("%d bytes are still counted", used)
		}
	})
	return e
}

// rig is a generator that must end without a stream or a used page.
type rig struct {
	*generate.Generator
	t testing.TB
}

func rigOn(t testing.TB, e *engine.Engine, model *decoder.Model, config generate.Config) rig {
	return rigOf(t, generate.New(e, &engine.Model{Name: "decoder"}, model, config))
}

func rigOf(t testing.TB, g *generate.Generator) rig {
	r := rig{g, t}
	t.Cleanup(func() {
		if s := r.Stats(); s.UsedPages+s.Running+s.Waiting > 0 {
			t.Errorf("at the end: %+v", s)
		}
		r.Close()
	})
	return r
}

func newRig(t testing.TB, model *decoder.Model, config generate.Config) rig {
	return rigOn(t, newEngine(t, 0, engine.Config{}), model, config)
}

func (r rig) start(request generate.Request) *generate.Stream {
	r.t.Helper()
	s, err := r.Start(r.t.Context(), request)
	if err != nil {
		r.t.Fatal(err)
	}
	return s
}

func readAll(s *generate.Stream) (tokens []generate.Token, err error) {
	for {
		token, err := s.Next()
		if errors.Is(err, io.EOF) {
			return tokens, nil
		} else if err != nil {
			return tokens, err
		}
		tokens = append(tokens, token)
	}
}

func (r rig) read(s *generate.Stream) []generate.Token {
	r.t.Helper()
	tokens, err := readAll(s)
	if err != nil {
		r.t.Fatal(err)
	}
	return tokens
}

func (r rig) run(request generate.Request) []generate.Token {
	r.t.Helper()
	return r.read(r.start(request))
}

// together starts all the requests before it reads any.
func (r rig) together(requests []generate.Request) (answers [][]generate.Token) {
	r.t.Helper()
	var streams []*generate.Stream
	for _, request := range requests {
		streams = append(streams, r.start(request))
	}
	for _, s := range streams {
		answers = append(answers, r.read(s))
	}
	return answers
}

func ids(tokens []generate.Token) (list []int32) {
	for _, token := range tokens {
		list = append(list, token.ID)
	}
	return list
}

// tinyVocabulary is that of the tiny models.
const tinyVocabulary = 64

func randomPrompt(rng *rand.Rand, length int) []int32 {
	prompt := make([]int32, length)
	for i := range prompt {
		prompt[i] = rng.Int32N(tinyVocabulary)
	}
	return prompt
}
