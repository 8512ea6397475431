package models

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/tensord/tensord/internal/engine"
)

// Request is one inference.
type Request struct {
	// Inference has the options that Version.Options returns, and needs no Model.
	engine.Inference
	// Priority and Timeout, in microseconds, act as the model's dynamic_batching says.
	Priority, Timeout uint64
}

// job is a request on its way through the queue.
type job struct {
	*Request
	ticket
	// signature holds all that decides the graph, but for the number of rows.
	signature string

	result *engine.Result
	phases phases
	// shared says that the result is a part of a batch's.
	shared bool
	err    error
}

var errAbandoned = errors.New("the batch that held this request hit a fault of the server's own; its log has the details")

// Infer answers a request, in a batch with others where that is proved to give
// the same answer. As with the engine, the result is never nil.
func (v *Version) Infer(ctx context.Context, r *Request) (*engine.Result, error) {
	r.Model = v.Model
	v.sortInputs(r.Inputs)
	j := &job{Request: r, ticket: ticket{ctx: ctx, arrived: time.Now()}}
	if j.err = v.describe(j); j.err == nil {
		for batch := v.queue.enter(j); batch != nil; {
			batch = v.lead(batch)
		}
	}
	if j.err == nil && j.shared {
		j.err = v.acceptShare(j)
	}
	v.stats.answered(j, j.err)
	if j.result == nil {
		j.result = &engine.Result{}
	}
	return j.result, j.err
}

// describe counts a job's rows, and gives it a key if it may share a batch.
func (v *Version) describe(j *job) error {
	j.rows = 1
	if !v.hasRows {
		return nil
	}
	rows, even := -1, true
	for _, in := range j.Inputs {
		if t := in.Tensor; t != nil {
			even = even && len(t.Shape) > 0 && (rows < 0 || t.Shape[0] == rows)
			if j.bytes += len(t.Data); even {
				rows = t.Shape[0]
			}
		}
	}
	switch {
	case v.maxRows > 0 && !even:
		return invalidf("model %q has a max_batch_size, so all its inputs need a first axis of one size", v.Model.Name)
	case v.maxRows > 0 && rows > v.maxRows:
		return invalidf("the request has %d rows, above the max_batch_size of %d of model %q", rows, v.maxRows, v.Model.Name)
	case !even || rows < 0:
		return nil
	}
	// A store names one request's rows, and a guard or a profile belongs to one run.
	if j.rows = rows; rows == 0 || j.bytes == 0 || len(j.Store)+len(j.IfVersion) > 0 || j.Profile || j.Resident {
		return nil
	}
	key := j.appendSignature(make([]byte, 0, 128))
	length := len(key)
	if key = appendText(appendText(key, j.Device), string(j.Precision)); j.Strict {
		key = append(key, 1)
	}
	j.key = string(key)
	if j.signature = j.key[:length]; v.proofs.isRefused(j.signature, v.membersGeneration()) {
		j.key = ""
	}
	return nil
}

func (j *job) appendSignature(key []byte) []byte {
	key = binary.AppendUvarint(key, uint64(len(j.Inputs)))
	for _, in := range j.Inputs {
		key = appendText(appendText(key, in.Name), in.Operand.Name)
		if t := in.Tensor; t != nil {
			key = appendSizes(append(key, byte(t.DType)), t.Shape[1:])
		}
	}
	key = binary.AppendUvarint(key, uint64(len(j.Fetch)))
	for _, name := range j.Fetch {
		key = appendText(key, name)
	}
	return appendText(key, j.storeSession())
}

// storeSession returns the job's session if it may read stored tensors, and else none.
func (j *job) storeSession() string {
	reads := j.Model.Trace == nil
	for _, in := range j.Inputs {
		reads = reads || in.Tensor == nil
	}
	if reads {
		return j.Session
	}
	return ""
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func appendSizes(key []byte, sizes []int) []byte {
	key = binary.AppendUvarint(key, uint64(len(sizes)))
	for _, size := range sizes {
		key = binary.AppendUvarint(key, uint64(size))
	}
	return key
}

// lead runs a batch for all its jobs. It returns nil once the first has its outcome, or else the batch that it leads next.
func (v *Version) lead(batch []*job) []*job {
	retried, outcome := false, errAbandoned
	defer func() { // also after a panic, which must not strand the others
		if !retried {
			v.queue.leave(batch)
			for _, j := range batch[1:] {
				j.finish(outcome)
			}
		}
	}()
	if len(batch) == 1 {
		v.runAlone(batch[0])
		return nil
	}
	if outcome = v.runTogether(batch); outcome == nil {
		return nil
	}
	retried = true
	return v.queue.retry(batch, errors.Is(outcome, errUnproved))
}

func (v *Version) runAlone(j *job) {
	if j.err = j.ctx.Err(); j.err != nil {
		return
	}
	waited := time.Since(j.arrived)
	j.result, j.err = v.engine().Infer(j.ctx, &j.Inference)
	j.result.Started = j.arrived
	j.result.Queue += waited
	if j.phases = (phases{input: j.result.Compile, infer: j.result.Run}); j.err == nil {
		v.stats.ran(j.rows, j.phases)
	}
}

// acceptShare does for a job's part of a batch what the engine does for a run of its own.
func (v *Version) acceptShare(j *job) error {
	if j.Session != "" { // reading no names still counts as the session's activity
		if _, err := v.engine().Store().Snapshot(j.Session, nil); err != nil {
			return err
		}
	}
	if j.Check != nil {
		if err := j.Check(j.result.Outputs); err != nil {
			return err
		}
	}
	if j.Reserve == nil {
		return nil
	}
	size := 0
	for _, out := range j.result.Outputs {
		size += len(out.Data)
	}
	return j.Reserve(size)
}
