package generate

import (
	"cmp"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// history has the tokens whose logits a request changes, each once.
type history struct {
	tokens []seenToken
	places map[int32]int
}

type seenToken struct {
	id       int32
	inPrompt bool
	drawn    int
	bias     float64
}

func newHistory(r *Request) *history {
	h := &history{places: map[int32]int{}}
	for id, bias := range r.LogitBias {
		h.at(id).bias = bias
	}
	for i := 0; r.penalizesRepetition() && i < len(r.Prompt); i++ {
		h.at(r.Prompt[i]).inPrompt = true
	}
	return h
}

func (h *history) at(id int32) *seenToken {
	place, ok := h.places[id]
	if !ok {
		place = len(h.tokens)
		h.places[id], h.tokens = place, append(h.tokens, seenToken{id: id})
	}
	return &h.tokens[place]
}

// changes are the last three inputs of detailModel.
type changes struct {
	places            []int64
	penalties, shifts []float32
}

func (c *changes) add(place int64, penalty, shift float32) {
	c.places, c.penalties, c.shifts = append(c.places, place), append(c.penalties, penalty), append(c.shifts, shift)
}

func (c *changes) addRow(start int, q *sequence) {
	for _, t := range q.seen.tokens {
		penalty, shift := 1.0, t.bias
		if t.inPrompt || t.drawn > 0 {
			penalty = cmp.Or(q.RepetitionPenalty, 1)
		}
		if t.drawn > 0 {
			shift -= q.PresencePenalty + q.FrequencyPenalty*float64(t.drawn)
		}
		c.add(int64(start)+int64(t.id), float32(penalty), float32(shift))
	}
}

// pad repeats the first change up to one of a few counts.
func (c *changes) pad() {
	if len(c.places) == 0 {
		c.add(0, 1, 0)
	}
	count := 64
	for count < len(c.places) {
		count *= 4
	}
	for len(c.places) < count {
		c.add(c.places[0], c.penalties[0], c.shifts[0])
	}
}

// drawInDetail draws a step's tokens from its logits, which are on the device.
func (l *loop) drawInDetail(st *step, logits *store.Tensor) error {
	var c changes
	fetch := []string{outTokens}
	for row, p := range st.parts {
		q := p.sequence
		if !p.draws {
			continue
		}
		if q.seen == nil {
			q.seen = newHistory(q.Request)
		}
		c.addRow(row*l.decoder.Vocabulary, q)
		if q.wantsLogprobs() && len(fetch) == 1 {
			fetch = append(fetch, outLogprobs, outTopTokens, outTopLogprobs)
		}
	}
	c.pad()
	count := tensor.Shape{len(c.places)}
	r := &engine.Inference{Options: l.options, Model: l.detail, Fetch: fetch}
	for i, operand := range [...]engine.Operand{
		{Held: logits}, {Tensor: st.inputs[inSettings]},
		{Tensor: tensor.Of(count, c.places...)}, {Tensor: tensor.Of(count, c.penalties...)}, {Tensor: tensor.Of(count, c.shifts...)},
	} {
		r.Inputs = append(r.Inputs, engine.Input{Name: detailInputNames[i], Operand: operand})
	}
	result, err := l.infer(r)
	if err != nil {
		return err
	}
	st.setTokens(result.Outputs[0])
	for row, p := range st.parts {
		q, token := p.sequence, &st.drawn[row]
		if p.draws && q.penalizes() && token.ID != noToken {
			q.seen.at(token.ID).drawn++
		}
		if p.draws && q.wantsLogprobs() {
			token.setLogprobs(result.Outputs[1:], row, q.TopLogprobs)
		}
	}
	return nil
}

func (t *Token) setLogprobs(outputs []engine.Output, row, top int) {
	own, ids, logprobs := outputs[0], outputs[1], outputs[2]
	t.Logprob = float32(own.Float(row))
	for i := range min(top, ids.Shape[1]) {
		at := row*ids.Shape[1] + i
		t.Top = append(t.Top, Candidate{int32(ids.Int(at)), float32(logprobs.Float(at))})
	}
}
