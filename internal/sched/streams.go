package sched

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"strconv"
	"sync"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

const (
	// defaultBatchStreams is higher than the default of rows, since the models of streams are small.
	defaultBatchStreams = 256
	// maxStreamBytes bounds what one request has copied into a batch.
	maxStreamBytes = 8 << 20
	// maxScalarBytes bounds an input that has no rows, and whose value all requests of a batch share.
	maxScalarBytes = 256
	// whole is the axis of an input that has no rows.
	whole = -1
)

// streamBatcher joins what the rowBatcher cannot: requests whose rows lie on any axis, beside
// scalars that agree, and whose inputs and outputs may stay on the device, as state or as stored tensors.
type streamBatcher struct {
	config       *Config
	limit        int
	givesStrings bool
	scalars      scalarVariants
	proofs       streamProofs
	// ahead runs work until the scheduler is closed.
	ahead func(work func(context.Context))

	mu           sync.Mutex
	plannedAhead map[string]bool // by key
}

// streamJob is the streamBatcher's side of a job.
type streamJob struct {
	// Inference gives the job's answer, with held tensors in place of stored ones.
	engine.Inference
	// axes holds the axis of each input's rows.
	axes []int
	// read holds the stored inputs.
	read []*store.Tensor
	// stores holds the name that each of Hold is stored under, if the job stores.
	stores []string
}

func newStreamBatcher(config *Config) *streamBatcher {
	return &streamBatcher{
		config: config, limit: cmp.Or(config.Settings.MaxBatch(), defaultBatchStreams), proofs: streamProofs{config: config},
		givesStrings: slices.ContainsFunc(config.Model.Outputs, func(p ir.Port) bool { return p.DType == tensor.String }),
	}
}

func (b *streamBatcher) Admit(j *job) bool {
	if j.Model.Trace == nil || b.givesStrings || len(j.Store) > 0 && len(j.Hold) > 0 {
		return false
	}
	sj := &streamJob{Inference: engine.Inference{Model: j.Model, Inputs: j.Inputs, Fetch: j.Fetch, Hold: j.Hold}}
	sj.Placement, sj.Precision = j.Placement, j.Precision
	j.stream = sj
	if !b.holdStored(j) {
		return false
	}
	b.scalars.specialise(j.ctx, b.config, &sj.Inference)
	rows, found := sj.findRows()
	isStep := len(j.Hold) > 0
	if isStep { // a step's request is the scheduler's own, and gains from the variant alone too
		j.Model, j.Inputs = sj.Model, sj.Inputs
	}
	j.bytes = sj.joinedBytes()
	if j.bytes > maxStreamBytes {
		return false
	}
	b.sign(j)
	if found && rows <= b.limit && !b.proofs.isRefused(j.signature) {
		j.Rows = rows
		j.terms = terms{key: j.key, cost: rows, limit: b.limit, enough: b.limit, maxRows: b.limit}
		return true
	}
	j.terms = terms{key: j.key, cost: 1, limit: 1, enough: 1, maxRows: 1}
	return b.JoinsLone(j)
}

// JoinsLone copies a step's state on a GPU, where a run is replayed as a CUDA graph only at addresses that it has had before.
func (b *streamBatcher) JoinsLone(j *job) bool {
	return len(j.Hold) > 0 && slices.ContainsFunc(j.Inputs, func(in engine.Input) bool { return in.Held != nil && in.Held.Backend.Device().GPU })
}

// findRows returns the number of rows, and sets the axis that counts them in each input. It goes by the
// variable axes that the model declares, and is only a guess: the proof decides.
func (sj *streamJob) findRows() (rows int, found bool) {
	ports := make([]*ir.Port, len(sj.Inputs))
	sj.axes = slices.Repeat([]int{whole}, len(sj.Inputs))
	model := -1 // the input that the others are matched with: state if there is any, whose first variable axis is no time axis
	for i, in := range sj.Inputs {
		at := ir.PortIndex(sj.Model.Inputs, in.Name)
		if at < 0 || !sj.Model.Inputs[at].Accepts(shapeOf(in)) || dtypeOf(in) == tensor.String {
			return 0, false
		}
		ports[i] = &sj.Model.Inputs[at]
		if slices.Contains(ports[i].Shape, -1) && sj.isOwn(in) && (model < 0 || in.Held != nil) {
			model = i
		}
	}
	if model < 0 {
		return 0, false
	}
	axis := slices.Index(ports[model].Shape, -1)
	rows, symbol := shapeOf(sj.Inputs[model])[axis], symbolOf(ports[model], axis)
	for i, in := range sj.Inputs {
		sj.axes[i] = rowAxis(ports[i], shapeOf(in), rows, symbol)
		isShared := isStored(in) || in.Held == nil && shapeOf(in).Bytes(dtypeOf(in)) <= maxScalarBytes
		if sj.axes[i] == whole && !isShared {
			return 0, false
		}
	}
	return rows, rows > 0
}

// isStored tells a stored tensor from a sequence's state, which has no version.
func isStored(in engine.Input) bool { return in.Held != nil && in.Held.Version != 0 }

// isOwn reports whether an input is surely one request's, and not a stored tensor that many read.
func (sj *streamJob) isOwn(in engine.Input) bool {
	return !isStored(in) || slices.Contains(sj.stores, in.Held.Name)
}

func rowAxis(port *ir.Port, shape tensor.Shape, rows int, symbol string) int {
	found := whole
	for axis, declared := range port.Shape {
		switch {
		case declared >= 0 || shape[axis] != rows:
		case symbol != "" && symbolOf(port, axis) == symbol:
			return axis
		case found == whole:
			found = axis
		}
	}
	return found
}

func symbolOf(port *ir.Port, axis int) string {
	if axis < len(port.Symbols) {
		return port.Symbols[axis]
	}
	return ""
}

func shapeOf(in engine.Input) tensor.Shape {
	if in.Held != nil {
		return in.Held.Shape
	}
	return in.Tensor.Shape
}

func dtypeOf(in engine.Input) tensor.DType {
	if in.Held != nil {
		return in.Held.DType
	}
	return in.Tensor.DType
}

// copies reports whether a batch gets a copy of an input, where it could not read it in place.
func (sj *streamJob) copies(input int) bool {
	in := sj.Inputs[input]
	return sj.axes[input] != whole || in.Held != nil && !isStored(in)
}

func (sj *streamJob) joinedBytes() (size int) {
	for i, in := range sj.Inputs {
		if sj.copies(i) {
			size += shapeOf(in).Bytes(dtypeOf(in))
		}
	}
	return size
}

// sign sets the job's signature, and a key that also has where its inputs are, and the values of those that are shared.
func (b *streamBatcher) sign(j *job) {
	sj := j.stream
	key := appendText(append(make([]byte, 0, 192), 's'), b.scalars.nameOf(sj.Model))
	key = binary.AppendUvarint(key, uint64(len(sj.Inputs)))
	for i, in := range sj.Inputs {
		key = append(appendText(key, in.Name), byte(dtypeOf(in)), byte(sj.axes[i]), byte(len(shapeOf(in))))
		for axis, size := range shapeOf(in) {
			if axis != sj.axes[i] {
				key = binary.AppendUvarint(key, uint64(size))
			}
		}
	}
	key = appendSizes(key, []int{len(sj.Fetch), len(sj.Hold)})
	for _, names := range [][]string{sj.Fetch, sj.Hold} {
		for _, name := range names {
			key = appendText(key, name)
		}
	}
	length := len(key)
	for i, in := range sj.Inputs {
		switch {
		case in.Held != nil && sj.copies(i):
			key = appendText(append(key, 'd'), in.Held.Device)
		case in.Held != nil:
			key = binary.AppendVarint(append(key, 'v'), in.Held.Version)
		case sj.axes[i] == whole && len(in.Tensor.Data) <= maxScalarBytes:
			key = append(append(key, 's'), in.Tensor.Data...)
		default:
			key = append(key, 'h')
		}
	}
	key = appendText(appendText(key, j.Device), string(j.Precision))
	j.key = string(strconv.AppendBool(key, j.Strict))
	j.signature = j.key[:length]
}

func (b *streamBatcher) Join(ctx context.Context, batch []*job) (*joinedRun, error) {
	joined := &streamRun{ctx: ctx, batch: batch, rows: batch[0].Rows}
	if len(batch) > 1 {
		rows, sizes := 0, make([]int, 0, len(batch)+1)
		for _, j := range batch {
			rows += j.Rows
			sizes = append(sizes, j.Rows)
		}
		joined.rows = min(roundUp(rows, 2), b.limit)
		var err error
		joined.outputAxes, err = b.proofs.prove(ctx, batch[0], append(slices.Compact(sizes), joined.rows))
		if err != nil {
			return nil, err
		}
		b.planAhead(batch[0])
	}
	run := &joinedRun{Inference: batch[0].stream.Inference, streams: joined}
	inputs, err := joined.gather()
	if err != nil {
		joined.release()
		return nil, errUnproved // alone, each waits for memory as it should
	}
	run.Inputs, run.split = inputs, joined.split
	run.fill = func() { joined.fill(inputs) }
	return run, nil
}
