package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// The zoo's inputs have this many tokens, of which the last are masked.
const (
	sequence   = 128
	unmasked   = 120
	vocabulary = 30000
)

// tolerance bounds the relative distance between two float16 computations of one answer.
const tolerance = 1e-2

// question is a request of one row, and the answer that it got when it ran alone.
type question struct {
	request []byte
	answer  []float32
	// size is its tokens, where they are counted.
	size int
}

// bodyRequest returns a request whose JSON may be followed by binary tensors.
func bodyRequest(route, text string, tensors []byte) []byte {
	request := fmt.Appendf(nil, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n", route, len(text)+len(tensors))
	if tensors != nil {
		request = fmt.Appendf(request, "Inference-Header-Content-Length: %d\r\n", len(text))
	}
	return fmt.Appendf(request, "\r\n%s%s", text, tensors)
}

func textRequest(model string, seed uint64, length, unmasked int) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	tokens := make([]int64, 2*length)
	for i := range length {
		tokens[i] = random.Int64N(vocabulary)
		if i < unmasked {
			tokens[length+i] = 1
		}
	}
	const input = `{"name":%q,"shape":[1,%d],"datatype":"INT64","parameters":{"binary_data_size":%d}}`
	text := fmt.Sprintf(`{"inputs":[`+input+`,`+input+`],"parameters":{"binary_data_output":true}}`,
		"input_ids", length, 8*length, "attention_mask", length, 8*length)
	return bodyRequest("POST /v2/models/"+model+"/infer", text, tensor.Of(tensor.Shape{len(tokens)}, tokens...).Data)
}

// askAlone sends the question, and keeps its answer.
func (q *question) askAlone(c *client) (sample, error) {
	got, err := c.timed(q.request)
	if err := cmp.Or(err, c.reply.refusal()); err != nil {
		return got, err
	}
	answer := tensor.New(tensor.Float32, tensor.Shape{(len(c.reply.body) - c.reply.tensorsAt) / 4})
	copy(answer.Data, c.reply.body[c.reply.tensorsAt:])
	q.answer = tensor.As[float32](answer.Data)
	return got, nil
}

// prepareQuestions asks each question alone. Their answers must lie far enough apart for a check to tell them apart.
func prepareQuestions(c *client, model string, count int) ([]question, error) {
	questions := make([]question, count)
	for i := range questions {
		q := &questions[i]
		q.request = textRequest(model, uint64(i), sequence, unmasked)
		if _, err := q.askAlone(c); err != nil {
			return nil, fmt.Errorf("%s: %w", model, err)
		}
		if other := slices.IndexFunc(questions[:i], func(other question) bool { return other.distance(&c.reply) <= 2*tolerance }); other >= 0 {
			return nil, fmt.Errorf("%s gives nearly one answer to the inputs %d and %d", model, other, i)
		}
	}
	return questions, nil
}

func (q *question) distance(r *reply) float64 {
	data := r.body[min(r.tensorsAt, len(r.body)):]
	if len(data) != 4*len(q.answer) {
		return math.Inf(1)
	}
	var difference, norm float32
	for i, want := range q.answer {
		got := math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		difference, norm = difference+(got-want)*(got-want), norm+want*want
	}
	return math.Sqrt(float64(difference / norm))
}

// check refuses a reply that is not the question's own answer.
func (q *question) check(r *reply) error {
	if err := r.refusal(); err != nil {
		return err
	}
	if distance := q.distance(r); math.IsNaN(distance) || distance > tolerance {
		return fmt.Errorf("an answer lies %.2g from the one that tensord gave to the request alone, above %g", distance, tolerance)
	}
	return nil
}
