package service

import (
	"errors"
	"maps"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/runjson"
)

// touches holds the stored names that a message may read and write. Too many cost only concurrency.
type touches struct {
	reads, writes []string
	// readsAny is for a saved graph, whose steps may name any tensor.
	readsAny bool
}

// mostCompared bounds the names that are compared one by one. A message with more conflicts with every writer.
const mostCompared = 32

func (t *touches) conflictsWith(other *touches) bool {
	return t.overwrites(other) || other.overwrites(t)
}

// overwrites reports whether t may write what other touches.
func (t *touches) overwrites(other *touches) bool {
	if len(t.writes) == 0 {
		return false
	}
	if other.readsAny || len(t.writes) > mostCompared || len(other.reads)+len(other.writes) > mostCompared {
		return true
	}
	return slices.ContainsFunc(t.writes, func(name string) bool {
		return slices.Contains(other.reads, name) || slices.Contains(other.writes, name)
	})
}

func (t *touches) read(operand engine.Operand) {
	if operand.Name != "" {
		t.reads = append(t.reads, operand.Name)
	}
}

// WillRun says what the message is going to run, so that it keeps its place among others.
func (m *Message) WillRun(request *engine.Request) {
	m.writes = request.Store
	m.reads = slices.AppendSeq(slices.Clone(request.Fetch), maps.Keys(request.IfVersion))
	for _, in := range request.Inputs {
		m.read(in.Operand)
	}
	for _, step := range request.Steps {
		m.readsAny = m.readsAny || step.Model != ""
		for _, operand := range step.Inputs {
			m.read(operand)
		}
	}
}

// WillInfer is WillRun for an inference.
func (m *Message) WillInfer(asked *oip.Request) {
	m.Subject, m.Infers, m.Name, m.Version = "model", true, asked.Model, asked.Version
	if len(asked.Stored)+len(asked.Store) > 0 {
		m.reads, m.writes = slices.Collect(maps.Values(asked.Stored)), slices.Collect(maps.Values(asked.Store))
	}
	v, err := m.service.Models.Open(asked.Model, asked.Version)
	if err != nil {
		m.readsAny, m.writes = true, append(m.writes, sequenceName(asked)) // it may be loaded by then
		return
	}
	defer v.Release()
	m.readsAny = v.Model.Trace == nil
	if v.Stateful() {
		m.writes = append(m.writes, sequenceName(asked))
	}
}

// sequenceName is one that no tensor has, which keeps the steps of a sequence in order.
func sequenceName(asked *oip.Request) string { return asked.Model + "/" + asked.SequenceID }

func (st *Stream) hasBegun(asked *oip.Request) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.begun[[2]string{asked.Model, asked.Version}]
}

// noteStep follows a step of the socket's own sequence, so that one which was lost is not started anew in silence.
func (st *Stream) noteStep(asked *oip.Request, err error) {
	if err != nil && !errors.Is(err, models.ErrNoSequence) {
		return
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.begun[[2]string{asked.Model, asked.Version}] = err == nil && !asked.SequenceEnd
}

// Infer answers the request that WillInfer has seen.
func (m *Message) Infer(asked *oip.Request) (*oip.Response, error) {
	v, err := m.OpenModel(asked.Model, asked.Version)
	if err != nil {
		return nil, err
	}
	response, err := m.Scope.Infer(v, asked, runjson.Given{})
	if v.Stateful() && asked.SequenceID == "" {
		m.stream.noteStep(asked, err)
	}
	return response, err
}
