package sched

import (
	"context"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/tensor"
)

const (
	// defaultBatchTexts bounds the rows of a packed batch, unless max_batch_size does.
	defaultBatchTexts = 1024
	// leastTokens is the smallest size that texts are packed or padded to.
	leastTokens = 16
	// Plans are made for texts of usualLength on average, and of usualLongest at most.
	usualLength, usualLongest = 64, 512
	// maxVariants bounds the sets of inputs and outputs for which one model is packed.
	maxVariants = 16
)

// textBatcher joins requests that differ in their length too: packed end to end, or else padded to a few lengths.
type textBatcher struct {
	config          *Config
	tokens, maxRows int
	// ahead runs work until the scheduler is closed.
	ahead func(work func(context.Context))

	mu       sync.Mutex
	variants map[string]*variant // by signature
	// plannedAhead holds the keys whose usual sizes have been planned.
	plannedAhead map[string]bool
}

// hasTokens reports whether a port's second axis may count tokens.
func hasTokens(port ir.Port) bool {
	return len(port.Shape) > 1 && port.Shape[1] < 0 && !slices.Contains(port.Shape[2:], -1)
}

// isPerText reports whether a port has rows, and no other open size but a length.
func isPerText(p ir.Port) bool {
	return !p.AnyRank && len(p.Shape) > 0 && (hasTokens(p) || !slices.Contains(p.Shape[1:], -1))
}

// takesTexts reports whether the only open sizes of a model's inputs are their rows and one length.
func takesTexts(m *engine.Model) bool {
	isOther := func(p ir.Port) bool { return !p.Optional && !isPerText(p) }
	isString := func(p ir.Port) bool { return p.DType == tensor.String }
	return m.Trace != nil && !slices.ContainsFunc(slices.Concat(m.Inputs, m.Outputs), isString) &&
		slices.ContainsFunc(m.Inputs, hasTokens) && !slices.ContainsFunc(m.Inputs, isOther)
}

// lengthOf returns a job's length, or 0 unless all its inputs are inline, fit the model and agree on one.
func lengthOf(j *job) (length int) {
	for _, in := range j.Inputs {
		at := ir.PortIndex(j.Model.Inputs, in.Name)
		if at < 0 || in.Tensor == nil {
			return 0
		}
		port, shape := j.Model.Inputs[at], in.Tensor.Shape
		if port.Optional && (!isPerText(port) || port.Shape[0] >= 0) || port.DType != in.Tensor.DType || !port.Accepts(shape) {
			return 0
		}
		if !hasTokens(port) {
			continue
		}
		if length != 0 && length != shape[1] || shape[1] == 0 {
			return 0
		}
		length = shape[1]
	}
	return length
}

func (b *textBatcher) Admit(j *job) bool {
	j.length = lengthOf(j)
	if j.length == 0 {
		return false
	}
	v := b.variantFor(j)
	if v == nil || v.prepare(j.ctx) != nil || !v.takes(j) {
		return false
	}
	j.variant = v
	j.terms = terms{key: j.key, limit: b.tokens, enough: b.tokens / 2, maxRows: b.maxRows}
	switch {
	case !v.packed:
		j.paddedLength = max(roundUp(j.length, 2), leastTokens)
	case v.byLength:
		j.paddedLength = pairWidth(j.length)
	}
	if j.paddedLength > 0 {
		j.key = string(appendSizes([]byte(j.key), []int{j.paddedLength}))
	}
	j.cost = j.Rows * j.paddedLength
	if v.packed {
		j.cost, j.fit = 0, fitTokens
		for row := range j.Rows {
			j.cost += j.lengthAt(row)
		}
	}
	if j.cost > j.limit { // shorter texts could never join it, and so need not wait for it
		j.key += "+"
	}
	return true
}

// pairWidth returns the keys that each token has room for, in a value with an entry for each pair of tokens.
func pairWidth(longest int) int {
	const least = 128
	return max(roundUp(longest, 1), least)
}

// lengthAt returns the tokens of one of a job's rows that count.
func (j *job) lengthAt(row int) int {
	if j.Lengths != nil {
		return j.Lengths[row]
	}
	return j.length
}

// variantFor signs a job, and returns the variant for its inputs and outputs, or nil.
func (b *textBatcher) variantFor(j *job) *variant {
	j.sign('t', func(engine.Input) []int { return nil }) // the ports settle all other sizes
	b.mu.Lock()
	defer b.mu.Unlock()
	if v := b.variants[j.signature]; v != nil || len(b.variants) == maxVariants {
		return v
	}
	v := newVariant(b.config, j)
	if v != nil {
		remember(&b.variants, j.signature, v)
	}
	return v
}

// JoinsLone is true on a GPU, where planning a new length would take many times as long as running it.
func (b *textBatcher) JoinsLone(j *job) bool {
	return j.Lengths != nil || j.cost <= 4*b.tokens && b.config.Engine.LeadsToGPU(j.Placement)
}

// packedTokens returns the size that a packed batch is run at: 16, 32 ... 128, 160, 192, 224, 256, 320...
func packedTokens(tokens int) int {
	return max(roundUp(tokens, 4), (tokens+leastTokens-1)/leastTokens*leastTokens)
}

// fitTokens returns the largest size that the waiting tokens fill.
func fitTokens(waiting int) int {
	size := packedTokens(waiting/2 + 1)
	for packedTokens(size+1) <= waiting {
		size = packedTokens(size + 1)
	}
	return size
}

// packedLayout returns that of a batch. All its sizes but the tokens are coarse, so that they seldom add a plan.
func (b *textBatcher) packedLayout(v *variant, tokens, texts, longest int) axes.Layout {
	l := axes.Layout{Packed: true, Tokens: packedTokens(tokens)}
	if tokens <= b.tokens {
		l.Tokens = min(l.Tokens, b.tokens)
	}
	l.Rows = 1
	if texts > 1 {
		l.Rows = max(l.Tokens/usualLength, 4)
	}
	for l.Rows < texts {
		l.Rows *= 4
	}
	l.Length = l.Tokens
	switch {
	case texts > 1 && v.byLength:
		l.Length = min(l.Tokens, pairWidth(longest))
	case texts > 1 && v.pairs:
		l.Length = min(l.Tokens, max(pairWidth(longest), usualLongest))
	}
	return l
}

func (b *textBatcher) Join(_ context.Context, batch []*job) (*joinedRun, error) {
	first, v := batch[0], batch[0].variant
	var lengths []int
	tokens := 0
	for _, j := range batch {
		for row := range j.Rows {
			lengths = append(lengths, j.lengthAt(row))
			tokens += j.lengthAt(row)
		}
	}
	l := axes.Layout{Rows: roundUp(len(lengths), 2), Length: first.paddedLength}
	if v.packed {
		l = b.packedLayout(v, tokens, len(lengths), slices.Max(lengths))
	}
	run := &joinedRun{Inference: v.inference(first.sharedOptions(), l)}
	run.fill = func() {
		for i, in := range v.inputs {
			joinTexts(run.Inputs[i].Tensor, l, batch, i, in.hasTokens)
		}
		run.Inputs[len(v.inputs)].Tensor = l.Describe(lengths)
	}
	run.split = func(outputs []engine.Output) ([][]engine.Output, error) {
		b.planAhead(first)
		return splitTexts(outputs, l, batch), nil
	}
	run.trim = clearPadding
	return run, nil
}

// planAhead plans the usual sizes of a packed batch in the background, once for each key.
func (b *textBatcher) planAhead(j *job) {
	v, options, longest := j.variant, j.sharedOptions(), j.paddedLength
	b.mu.Lock()
	done := b.plannedAhead[j.key]
	remember(&b.plannedAhead, j.key, true)
	b.mu.Unlock()
	if done || !v.packed || !b.config.Engine.Precompiles() || !b.config.Engine.LeadsToGPU(j.Placement) {
		return
	}
	b.ahead(func(ctx context.Context) {
		for texts, most := range []int{1: min(usualLongest, b.tokens), 2: b.tokens} {
			for tokens := 0; tokens < most; {
				l := b.packedLayout(v, tokens+1, texts, longest)
				inference := v.inference(options, l)
				if b.config.Engine.Warm(ctx, &inference) != nil { // a request that needs the plan meets the same error
					return
				}
				tokens = l.Tokens
			}
		}
	})
}

// joinTexts fills t with one input of each job. The filling is zeros, which the graph keeps from all that could fail.
func joinTexts(t *tensor.Tensor, l axes.Layout, batch []*job, input int, hasTokens bool) {
	*t = *tensor.New(t.DType, t.Shape)
	rest := t.Data
	for _, j := range batch {
		from := j.Inputs[input].Tensor.Data
		if !hasTokens {
			rest = rest[copy(rest, from):]
			continue
		}
		size := len(from) / j.Rows / j.length
		for row := range j.Rows {
			copy(rest, from[row*j.length*size:][:j.lengthAt(row)*size])
			rest = rest[roomOf(l, j, row)*size:]
		}
	}
}

// roomOf returns the tokens that one of a job's rows takes in a layout.
func roomOf(l axes.Layout, j *job, row int) int {
	if l.Packed {
		return j.lengthAt(row)
	}
	return l.Length
}

// splitTexts returns each job's part of a batch's outputs.
func splitTexts(outputs []engine.Output, l axes.Layout, batch []*job) [][]engine.Output {
	parts := make([][]engine.Output, len(batch))
	for i, out := range outputs {
		row, rest := 0, out.Data
		for n, j := range batch {
			part := engine.Output{Name: out.Name}
			if j.variant.outputHasTokens[i] {
				part.Tensor, rest = takeTokens(out.Tensor, rest, l, j)
			} else {
				part.Tensor = sliceRows(out.Tensor, row, j.Rows)
			}
			parts[n] = append(parts[n], part)
			row += j.Rows
		}
	}
	return parts
}

// takeTokens returns a job's rows from the start of what is left of an output, and what follows them.
func takeTokens(out *tensor.Tensor, data []byte, l axes.Layout, j *job) (part *tensor.Tensor, rest []byte) {
	shape, size := slices.Concat(tensor.Shape{j.Rows, j.length}, out.Shape[2:]), out.Shape[2:].Bytes(out.DType)
	if l.Packed && j.Lengths == nil {
		end := shape.Bytes(out.DType)
		return &tensor.Tensor{DType: out.DType, Shape: shape, Data: data[:end:end]}, data[end:]
	}
	part = tensor.New(out.DType, shape)
	for row := range j.Rows {
		copy(part.Data[row*j.length*size:], data[:j.lengthAt(row)*size])
		data = data[roomOf(l, j, row)*size:]
	}
	return part, data
}

// clearPadding zeroes what lies beyond a job's Lengths in the outputs of its lone run, as a batch does.
func clearPadding(j *job, outputs []engine.Output) {
	for i, out := range outputs {
		if !j.variant.outputHasTokens[i] {
			continue
		}
		size := len(out.Data) / j.Rows / j.length
		for row, length := range j.Lengths {
			clear(out.Data[(row*j.length+length)*size : (row+1)*j.length*size])
		}
	}
}
