package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tensord/tensord/bench/launch"
	"github.com/tensord/tensord/tensor"
)

const sentence = "How do I keep a large matrix on the GPU between two calls?"

const prose = `The harbour master, who had kept the tide tables since 1987, didn't trust forecasts. Each morning she walked
to the end of the breakwater and measured the swell herself; afterwards she telephoned the ferry company (or, on Sundays,
the lighthouse) with her verdict. Economists visiting from the university found this inefficient, and proposed sensors,
subscriptions and a dashboard. Nevertheless the insurance premiums of that small town were the lowest on the whole coast.`

// mixedTexts returns English words at lengths as real texts have them: a median of about 100 tokens, from 8 to 512.
func mixedTexts(count int) []string {
	const tokensPerWord = 1.25
	random, words, texts := rand.New(rand.NewPCG(1, 2)), strings.Fields(prose), make([]string, count)
	for i := range texts {
		chosen := make([]string, int(min(max(math.Exp(4.6+0.7*random.NormFloat64()), 8), 512)/tokensPerWord))
		for j := range chosen {
			chosen[j] = words[random.IntN(len(words))]
		}
		texts[i] = strings.Join(chosen, " ")
	}
	return texts
}

// embedding is the request that OpenAI's client makes.
func embedding(query string, texts ...string) []byte {
	return post("/v1/embeddings"+query, map[string]any{"input": texts, "encoding_format": "base64"}, "")
}

func firstVector(body []byte) ([]float32, error) {
	var answer struct{ Data [1]struct{ Embedding []byte } }
	err := json.Unmarshal(body, &answer)
	return tensor.As[float32](answer.Data[0].Embedding), err
}

// checkOnCPU returns a check that an answer's first vector is the one that the CPU computes for a text.
func (c *client) checkOnCPU(text string, vector func([]byte) ([]float32, error)) (func([]byte) error, error) {
	body, err := c.send(embedding("?device=cpu", text))
	want, decodeErr := firstVector(body)
	return func(body []byte) error {
		got, err := vector(body)
		return cmp.Or(err, sameDirection(got, want))
	}, cmp.Or(err, decodeErr)
}

func measureLatency(s *launch.Server) error {
	c, err := dial(s)
	if err != nil {
		return err
	}
	defer c.Close()
	check, err := c.checkOnCPU(sentence, firstVector)
	if err != nil {
		return err
	}
	took, err := c.median(embedding("", sentence))
	judge(took <= 0.35, "one sentence takes %.3f ms; at most 0.35. %s", took, c.header.Get("Server-Timing"))
	return cmp.Or(err, check(c.body.Bytes()))
}

// measureStart starts a second server, once the first has put the kernels into their cache.
func measureStart(s *launch.Server) error {
	ask := func(s *launch.Server) error {
		c, err := dial(s)
		if err != nil {
			return err
		}
		defer c.Close()
		_, err = c.send(embedding("", sentence))
		return err
	}
	if err := ask(s); err != nil {
		return err
	}
	start := time.Now()
	return serving(*small, func(s *launch.Server) error {
		ready := time.Since(start)
		err := ask(s)
		judge(time.Since(start) <= time.Second, "ready after %.2f s, and the first answer after %.2f s; at most 1", ready.Seconds(), time.Since(start).Seconds())
		return err
	})
}

// inference is the request for a text's vector from its token ids, in binary.
func inference(ids []int64) []byte {
	input := func(name string) string {
		return fmt.Sprintf(`{"name":%q,"datatype":"INT64","shape":[1,%d],"parameters":{"binary_data_size":%d}}`, name, len(ids), 8*len(ids))
	}
	head := `{"outputs":[{"name":"embedding","parameters":{"binary_data":true}}],"inputs":[` + input("input_ids") + "," + input("attention_mask") + "]}"
	body := slices.Concat([]byte(head), tensor.AsBytes(ids), tensor.AsBytes(slices.Repeat([]int64{1}, len(ids))))
	return post("/v2/models/m/infer", body, fmt.Sprintf("Inference-Header-Content-Length: %d\r\n", len(head)))
}

func measureTexts(s *launch.Server) error {
	const perRequest, checked = 256, 256
	c, err := dial(s)
	if err != nil {
		return err
	}
	defer c.Close()
	var info struct {
		MaxTokens int `json:"max_input_length"`
	}
	var tokens [][]struct{ ID int64 }
	var width [][]float32
	texts := mixedTexts(8 * perRequest)
	err = cmp.Or(
		c.decode([]byte("GET /info HTTP/1.1\r\nHost: localhost\r\n\r\n"), &info),
		c.decode(post("/embed", map[string]any{"inputs": sentence}, ""), &width),
		c.decode(post("/tokenize", map[string]any{"inputs": texts}, ""), &tokens),
	)
	if err != nil {
		return err
	}
	lastBytes := func(body []byte) ([]float32, error) { return tensor.As[float32](body[len(body)-4*len(width[0]):]), nil }
	var fromIDs, singles, batches []question
	for i, text := range texts {
		var ids []int64
		for _, token := range tokens[i] {
			ids = append(ids, token.ID)
		}
		ids = slices.Delete(ids, min(len(ids), info.MaxTokens)-1, len(ids)-1)
		unchecked := func([]byte) error { return nil }
		fromIDs, singles = append(fromIDs, question{inference(ids), len(ids), unchecked}), append(singles, question{embedding("", text), len(ids), unchecked})
		if i%checked == 0 {
			singles[i].check, err = c.checkOnCPU(text, firstVector)
			if err == nil {
				fromIDs[i].check, err = c.checkOnCPU(text, lastBytes)
			}
			if err != nil {
				return err
			}
		}
		if i%perRequest == 0 {
			batches = append(batches, question{embedding("", texts[i:i+perRequest]...), 0, singles[i].check})
		}
		batches[len(batches)-1].work += len(ids)
	}
	reference, err := rate(s, *clients, fromIDs)
	if err != nil {
		return err
	}
	fmt.Printf("         from token ids, %d clients: %.0f tokens a second\n", *clients, reference)
	for _, load := range []struct {
		clients, texts int
		questions      []question
	}{{*clients, 1, singles}, {4, perRequest, batches}} {
		got, err := rate(s, load.clients, load.questions)
		if err != nil {
			return err
		}
		judge(got >= 0.85*reference && got >= 1.6e6, "%d clients with requests of %d: %.0f tokens a second, %.0f%% of that; at least 85%%, and 1,600,000",
			load.clients, load.texts, got, 100*got/reference)
	}
	return nil
}

// measureSearch hides the sentence's own vector among a million others, where the search must find it.
func measureSearch(s *launch.Server) error {
	const rows = 1_000_000
	c, err := dial(s)
	if err != nil {
		return err
	}
	defer c.Close()
	var vector [][]float32
	if err := c.decode(post("/embed?device=cpu", map[string]any{"inputs": sentence}, ""), &vector); err != nil {
		return err
	}
	own, _ := json.Marshal(vector)
	_, err = c.send(post("/v1/run", fmt.Appendf(nil, `{"store": ["docs"], "steps": [
		{"op": "randn", "attrs": {"shape": [%d, %d], "seed": 1}, "outputs": ["drawn"]},
		{"op": "concat", "inputs": ["drawn", %s], "attrs": {"axis": 0}, "outputs": ["all"]},
		{"op": "normalize", "inputs": ["all"], "outputs": ["unit"]},
		{"op": "cast", "inputs": ["unit"], "attrs": {"dtype": "float16"}, "outputs": ["docs"]}]}`, rows-1, len(vector[0]), own), ""))
	if err != nil {
		return err
	}
	request := post("/v1/run", fmt.Appendf(nil, `{"inputs": {"text": {"dtype": "string", "data": [%q]}}, "steps": [
		{"model": "m", "task": "embed", "inputs": ["text"], "outputs": ["wide"]},
		{"op": "cast", "inputs": ["wide"], "attrs": {"dtype": "float16"}, "outputs": ["query"]},
		{"op": "transpose", "inputs": ["docs"], "outputs": ["columns"]},
		{"op": "matmul", "inputs": ["query", "columns"], "outputs": ["scores"]},
		{"op": "topk", "inputs": ["scores"], "attrs": {"k": 10}}]}`, sentence), "")
	took, err := c.median(request)
	var answer struct{ Outputs [2]struct{ Data []float64 } }
	if err := cmp.Or(err, json.Unmarshal(c.body.Bytes(), &answer)); err != nil {
		return err
	}
	if found := answer.Outputs[1].Data[0]; found != rows-1 {
		return fmt.Errorf("the search finds row %v, not %d", found, rows-1)
	}
	judge(took <= 0.7, "embedding and the top 10 of %d rows take %.3f ms; at most 0.7. %s", rows, took, c.header.Get("Server-Timing"))
	return nil
}
