package completion

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/text"
)

func smallTokenizer(t testing.TB, name string) *text.Tokenizer {
	tokenizer, err := text.Load("../text/testdata/small/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

// deltasOf returns what a stream of some tokens is given as.
func deltasOf(tokenizer *text.Tokenizer, ids []int32, stops []string) (deltas []Delta) {
	a := &answer{decoder: tokenizer.NewStream(true), stops: stops}
	for i, id := range ids {
		var finish generate.Finish
		if i == len(ids)-1 {
			finish = generate.Length
		}
		a.add(generate.Token{ID: id})
		deltas = append(deltas, a.delta(finish))
		if deltas[i].Finish != "" {
			break
		}
	}
	return deltas
}

// One tokenizer spells characters in bytes everywhere, and the other where it lacks them.
func TestAStreamIsTheWholeTextUpToItsFirstStop(t *testing.T) {
	random, pieces := rand.New(rand.NewPCG(1, 2)), []string{"a", "aa", "b", "the", " the", " ", "\n", "é", "世", "界", "😀", "👩‍👧"}
	some := func(most int) (s string) {
		for range 1 + random.IntN(most) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	for _, name := range []string{"llama3", "llama2"} {
		tokenizer, stopped, split := smallTokenizer(t, name), 0, 0
		for range 2000 {
			stops := []string{some(3), some(4)}[:random.IntN(3)]
			e, _ := tokenizer.Encode("x"+some(20), text.Options{NoSpecial: true})
			want, finish := "", generate.Length
			for count := 1; count <= len(e.IDs) && finish == generate.Length; count++ {
				sofar, _ := tokenizer.Decode(e.IDs[:count], true)
				want = sofar
				if !utf8.ValidString(string(tokenizer.Bytes(e.IDs[count-1]))) {
					split++
				}
				for _, stop := range stops {
					if at := strings.Index(sofar, stop); at >= 0 && !strings.HasSuffix(sofar, "\ufffd") {
						want, finish = sofar[:min(at, len(want))], generate.Stop
					}
				}
			}
			deltas := deltasOf(tokenizer, e.IDs, stops)
			var got, spelled string
			for _, d := range deltas {
				got += d.Text
				for _, token := range d.Tokens {
					spelled += string(tokenizer.Bytes(token.ID))
				}
				ahead := len(strings.TrimPrefix(spelled, " ")) > len(got)
				if strings.Contains(d.Text, "\ufffd") || !utf8.ValidString(d.Text) || ahead && d.Finish != generate.Stop {
					t.Fatalf("%s: a delta %q splits a character, or the tokens %q are ahead of %q", name, d.Text, spelled, got)
				}
			}
			if last := deltas[len(deltas)-1]; got != want || last.Finish != finish || !strings.HasPrefix(strings.TrimPrefix(spelled, " "), got) {
				t.Fatalf("%s, with the stops %q: got %q, %s, spelled %q; want %q, %s", name, stops, got, last.Finish, spelled, want, finish)
			}
			if finish == generate.Stop {
				stopped++
			}
		}
		if stopped < 100 || split < 100 {
			t.Errorf("%s: only %d texts stop, and %d tokens split a character", name, stopped, split)
		}
	}
}

func TestOnlyWhatMayStartAStopIsHeld(t *testing.T) {
	tokenizer := smallTokenizer(t, "llama3")
	var ids []int32
	for _, c := range "x<<e<" {
		id, _ := tokenizer.ID(string(c))
		ids = append(ids, id)
	}
	var texts []string
	for _, d := range deltasOf(tokenizer, ids, []string{"<end>"}) {
		texts = append(texts, d.Text)
	}
	if got := strings.Join(texts, "|"); got != "x||<||<e<" {
		t.Error(got)
	}
}

func TestAContinuedTextKeepsItsFirstSpace(t *testing.T) {
	tokenizer := smallTokenizer(t, "llama2")
	e, _ := tokenizer.Encode("the", text.Options{NoSpecial: true})
	stream, got := tokenizer.NewStream(true), ""
	stream.Continue()
	for _, id := range e.IDs {
		got += stream.Next(id)
	}
	if got != " the" {
		t.Errorf("%q", got)
	}
}
