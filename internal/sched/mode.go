package sched

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

// Mode is how a model's requests share a run.
type Mode string

// The modes, the best first.
const (
	Packed Mode = "packed"
	Padded Mode = "padded"
	Rows   Mode = "rows"
	None   Mode = "none"
)

// Batching describes how a model is batched.
type Batching struct {
	Mode Mode
	// MaxTokens is 0 unless lengths are joined.
	MaxRows, MaxTokens int
	// Reason says why no better mode is used, or why some requests run one by one.
	Reason string
}

// sampleRows is the size at which rows are proved before any request has come. Models rarely have a 7 of their own.
const sampleRows = 7

// Batching proves what it can for requests of one row like the samples, of which it takes the first that the model does.
func (s *Scheduler) Batching(ctx context.Context, samples [][]engine.Input) Batching {
	if !s.config.HasRows || s.config.State != nil {
		return s.streamBatching(ctx, samples)
	}
	var jobs []*job
	for _, inputs := range samples {
		r := &Request{Inference: engine.Inference{Model: s.config.Model, Inputs: withRows(inputs, 1)}}
		jobs = append(jobs, &job{Request: r, ticket: ticket{ctx: ctx}, Outcome: Outcome{Rows: 1}})
	}
	var byLength string
	if s.texts != nil && len(jobs) > 0 {
		texts := s.textBatching(jobs[0])
		if texts.Mode != "" {
			return texts
		}
		byLength = texts.Reason
	}
	rows := s.rowBatching(jobs)
	rows.Reason = cmp.Or(rows.Reason, byLength)
	return rows
}

// textBatching returns no mode unless lengths are joined.
func (s *Scheduler) textBatching(sample *job) Batching {
	if reason := s.checks.failure(s.texts); reason != "" {
		return Batching{Reason: reason}
	}
	v := s.texts.variantFor(sample)
	if v == nil {
		return Batching{}
	}
	if err := v.prepare(sample.ctx); err != nil {
		return Batching{Reason: fmt.Sprintf("requests of different lengths are not joined: %.500s", err)}
	}
	b := Batching{Mode: Packed, MaxRows: s.texts.maxRows, MaxTokens: s.texts.tokens}
	if !v.packed {
		b.Mode, b.Reason = Padded, fmt.Sprintf("texts are not packed: %.500s", v.notPacked)
	}
	return b
}

func (s *Scheduler) rowBatching(samples []*job) Batching {
	b, proofs := Batching{Mode: Rows, MaxRows: s.rows.limit}, &s.rows.proofs
	if reason := s.checks.failure(s.rows); reason != "" {
		return Batching{Mode: None, MaxRows: b.MaxRows, Reason: reason}
	}
	for _, j := range samples {
		if s.rows.Admit(j) {
			if _, err := proofs.prove(j.ctx, j, []int{sampleRows}); err == nil {
				break
			}
		}
		if r, refused := proofs.refusal(j.signature); refused && r.ofModel {
			b.Mode = None
			break
		}
	}
	b.Reason = proofs.lastReason()
	return b
}

// AsBatch returns the run of a batch that holds only the texts of an inference, to be planned or timed.
func (s *Scheduler) AsBatch(ctx context.Context, r *engine.Inference) (*engine.Inference, error) {
	j := &job{Request: &Request{Inference: *r}, ticket: ticket{ctx: ctx}}
	if err := s.classify(j); err != nil {
		return nil, err
	}
	if j.variant == nil {
		return nil, fault.Errorf(fault.Invalid, "texts of this shape are neither packed nor padded: %s",
			cmp.Or(s.Batching(ctx, [][]engine.Input{r.Inputs}).Reason, "the model's inputs have no length of two tokens or more"))
	}
	run, err := j.batcher.Join(ctx, []*job{j})
	if err != nil {
		return nil, err
	}
	run.fill()
	return &run.Inference, nil
}

func (s *Scheduler) streamBatching(ctx context.Context, samples [][]engine.Input) Batching {
	none := Batching{Mode: None, Reason: "the model's configuration or shapes give it no batch axis"}
	if s.config.Unbatched || s.config.Model.Trace == nil {
		return none
	}
	if reason := s.checks.failure(s.streams); reason != "" {
		return Batching{Mode: None, Reason: reason}
	}
	proved, reason := s.streams.proofs.outcome()
	for _, inputs := range samples {
		j := &job{Request: &Request{}, stream: &streamJob{Inference: engine.Inference{Model: s.config.Model, Inputs: inputs}}}
		if _, found := j.stream.findRows(); proved || reason != "" || !found {
			break
		}
		s.streams.sign(j)
		_, err := s.streams.proofs.proveFor(ctx, j, sampleRows)
		proved = err == nil
		if errors.Is(err, ir.ErrNeedsData) {
			reason = "its graph depends on the values of inputs; if those are scalars, its first requests will show whether they can be joined"
		} else if err != nil {
			none.Reason = fmt.Sprintf("%.500s", err)
		}
	}
	if proved {
		return Batching{Mode: Rows, MaxRows: s.streams.limit, Reason: reason}
	}
	none.Reason = cmp.Or(reason, none.Reason)
	return none
}
