package pastkv

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

const (
	pageSize = generate.PageSize
	// leastPages is the room that a stored cache starts with. It doubles from there.
	leastPages = 16
)

// The inputs of a Stepper's graph. The caches follow them.
var stepInputs = []string{"tokens", "positions", "slots", "table", "starts", "lengths"}

// Stepper serves a client that steps a decoder itself, with its caches in the store. A layer's keys and values
// are then two tensors in one paged buffer, and a step writes after their end, where no reader of theirs looks.
type Stepper struct {
	*Decoder
	engine *engine.Engine
	step   *engine.Model
}

// NewStepper returns the stepper of a decoder. Its plans count as the model's own.
func NewStepper(e *engine.Engine, d *Decoder) *Stepper {
	step := &engine.Model{Name: d.model.Name, Version: d.model.Version, Owner: d.model.Root()}
	for _, name := range stepInputs {
		step.Inputs = append(step.Inputs, ir.Port{Name: name, AnyRank: true})
	}
	for i := range d.layers {
		step.Inputs = append(step.Inputs, ir.Port{Name: fmt.Sprint("cache.", i), AnyRank: true})
	}
	for _, place := range d.results {
		step.Outputs = append(step.Outputs, d.model.Outputs[place])
	}
	step.Trace = func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
		return d.build(b, &decoder.Step{Tokens: in[0], Positions: in[1], Slots: in[2], Table: in[3], Starts: in[4], Lengths: in[5], Caches: in[len(stepInputs):]})
	}
	return &Stepper{Decoder: d, engine: e, step: step}
}

// Offer sets r.Instead if r reads each cache from the store, and stores each. Where that finds it to be no plain step, r runs as it is.
func (s *Stepper) Offer(r *engine.Inference) {
	if len(r.Store) != 2*len(s.layers) || len(r.Hold) > 0 || r.Resident {
		return
	}
	c := &call{Stepper: s, request: r, fetch: slices.Clone(r.Fetch), inputs: make([]engine.Operand, len(s.roles))}
	for _, in := range r.Inputs {
		at := ir.PortIndex(s.model.Inputs, in.Name)
		if at < 0 || s.roles[at] == leftOut {
			return
		}
		c.inputs[at] = in.Operand
	}
	for at, role := range s.roles {
		in, port := c.inputs[at], s.model.Inputs[at]
		isInline := in.Tensor != nil && in.Tensor.DType == port.DType && port.Accepts(in.Tensor.Shape)
		if role == pastCache && in.Name == "" || role != pastCache && role != leftOut && !isInline {
			return
		}
	}
	for _, l := range s.layers {
		if c.storedAs(l, 0) == "" || c.storedAs(l, 1) == "" {
			return
		}
	}
	if !slices.ContainsFunc(r.Fetch, func(name string) bool { return ir.PortIndex(s.step.Outputs, name) < 0 }) {
		r.Instead = c.substitute
	}
}

// call is a request that may be a step.
type call struct {
	*Stepper
	request *engine.Inference
	// fetch is a copy of the request's, which planning ahead outlives.
	fetch []string
	// inputs are in the model's order.
	inputs []engine.Operand
}

func (c *call) storedAs(l layer, part int) string {
	return c.request.Store[c.model.Outputs[l.present[part]].Name]
}

func (c *call) tokens() *tensor.Tensor { return c.inputs[slices.Index(c.roles, tokenIDs)].Tensor }

// sizes returns those of the call, if its inputs are the ones that the decoder is proved for.
func (c *call) sizes(at engine.Placed) (s sizes, proved bool) {
	first := at.Stored(c.inputs[c.layers[0].past[0]].Name)
	if len(first.Shape) <= lengthAxis {
		return s, false
	}
	s = sizes{rows: c.tokens().Shape[0], past: first.Shape[lengthAxis], fresh: c.tokens().Shape[1]}
	proved = s.rows*s.fresh > 0 && s.total() <= c.context
	for i, in := range c.inputs {
		switch c.roles[i] {
		case pastCache:
			t := at.Stored(in.Name)
			proved = proved && t.DType == c.model.Inputs[i].DType && t.Shape.Equal(c.cacheShape(i, s.rows, s.past))
		case attentionMask:
			proved = proved && counts(in.Tensor, tensor.Shape{s.rows, s.total()}, 1, 0)
		case positionIDs:
			proved = proved && counts(in.Tensor, tensor.Shape{s.rows, s.fresh}, s.past, 1)
		case cacheBranch:
			proved = proved && in.Tensor.Float(0) == float64(min(s.past, 1))
		}
	}
	return s, proved
}

// counts reports whether t has a shape, and each of its rows goes from first on in steps.
func counts(t *tensor.Tensor, shape tensor.Shape, first, step int) bool {
	if !t.Shape.Equal(shape) {
		return false
	}
	for i := range t.Len() {
		if t.Float(i) != float64(first+i%shape[1]*step) {
			return false
		}
	}
	return true
}

func (c *call) substitute(ctx context.Context, at engine.Placed) (*engine.Substitute, error) {
	s, proved := c.sizes(at)
	if !proved {
		return nil, nil
	}
	sub := &engine.Substitute{Stores: map[string]store.Content{}}
	pages, buffers := pagesFor(s.total()), make([]*backend.Buffer, len(c.layers))
	for i, l := range c.layers {
		var err error
		buffers[i], err = c.roomFor(ctx, at, l, c.bufferShape(l, s.rows, pages).Bytes(c.dtypeOf(l)))
		if err != nil {
			return nil, err
		}
		for part, input := range l.past {
			sub.Stores[c.storedAs(l, part)] = store.Content{
				DType: c.dtypeOf(l), Shape: c.cacheShape(input, s.rows, s.total()), Backend: at.Device(), Buffer: buffers[i], Layout: layoutOf(part),
			}
		}
	}
	sub.Inference = c.inference(s, pages, at.Device(), buffers)
	copy(sub.Inputs[0].Tensor.Data, c.tokens().Data)
	for _, name := range sub.Fetch {
		result := ir.PortIndex(c.step.Outputs, name)
		shape := slices.Clone(c.text.Graph.Outputs[result].Shape)
		shape[0] = s.rows
		if c.hasTokens[result] {
			shape[1] = s.fresh
		}
		sub.Shapes = append(sub.Shapes, shape)
	}
	if next := pagesFor(s.total() * 4 / 3); next > pages && pages*pageSize < c.context {
		c.planAhead(s.rows, next, at.Device())
	}
	return sub, nil
}

func pagesFor(tokens int) int {
	return max(leastPages, 1<<bits.Len(uint(tokens-1))/pageSize)
}

// paddedTokens leaves four sizes in each octave, so that prompts share plans.
func paddedTokens(tokens int) int {
	unit := max(1<<bits.Len(uint(tokens))/8, 1)
	return (tokens + unit - 1) / unit * unit
}

func layoutOf(part int) store.Layout {
	return store.Layout{Axis: lengthAxis, Page: pageSize, Part: part, Parts: 2}
}

func (s *Stepper) dtypeOf(l layer) tensor.DType { return s.model.Inputs[l.past[0]].DType }

// bufferShape is that of ir.PagedCache. The rows' pages take turns, so that a longer cache starts with the shorter one.
func (*Stepper) bufferShape(l layer, rows, pages int) tensor.Shape {
	return tensor.Shape{pages * rows, 2, l.Heads, pageSize, l.Size}
}

// roomFor returns a buffer of a size with a layer's past. It is the past's own if that has the room, and this call replaces it.
func (c *call) roomFor(ctx context.Context, at engine.Placed, l layer, size int) (*backend.Buffer, error) {
	past := [2]*store.Tensor{at.Stored(c.inputs[l.past[0]].Name), at.Stored(c.inputs[l.past[1]].Name)}
	isPair := past[0].Layout == layoutOf(0) && past[1].Layout == layoutOf(1) && past[0].Buffer == past[1].Buffer && past[0].Backend == at.Device()
	isOwn := func(part int) bool { return past[part].Name == c.storedAs(l, part) && at.MayAppend(past[part]) }
	if isPair && isOwn(0) && isOwn(1) && past[0].Buffer.Size() >= size {
		return past[0].Buffer, nil
	}
	buffer, err := at.Alloc(size)
	if err != nil {
		return nil, err
	}
	if isPair {
		return buffer, past[0].Raw().CopyTo(ctx, at.Device(), buffer)
	}
	for part, t := range past {
		if err := at.CopyToPages(ctx, t, buffer, layoutOf(part)); err != nil {
			return nil, err
		}
	}
	return buffer, nil
}

// inference returns the run of a step, whose tokens are yet to be filled in.
func (c *call) inference(s sizes, pages int, device backend.Backend, buffers []*backend.Buffer) engine.Inference {
	count := paddedTokens(s.rows * s.fresh)
	positions, slots := make([]int32, count), slices.Repeat([]int32{-1}, count)
	table, starts := make([]int32, s.rows*pages), make([]int32, s.rows+1)
	for row := range s.rows {
		for page := range pages {
			table[row*pages+page] = int32(page*s.rows + row)
		}
		for i := range s.fresh {
			at, position := row*s.fresh+i, s.past+i
			positions[at], slots[at] = int32(position), table[row*pages+position/pageSize]*pageSize+int32(position%pageSize)
		}
		starts[row+1] = int32((row + 1) * s.fresh)
	}
	vector := func(values []int32) *tensor.Tensor { return tensor.Of(tensor.Shape{len(values)}, values...) }
	r := engine.Inference{Model: c.step, Fetch: append([]string{}, c.fetch...)}
	for i, t := range []*tensor.Tensor{
		tensor.New(c.model.Inputs[slices.Index(c.roles, tokenIDs)].DType, tensor.Shape{count}), vector(positions), vector(slots),
		tensor.Of(tensor.Shape{s.rows, pages}, table...), vector(starts), vector(slices.Repeat([]int32{int32(s.total())}, s.rows)),
	} {
		r.Inputs = append(r.Inputs, engine.Input{Name: stepInputs[i], Operand: engine.Operand{Tensor: t}})
	}
	for i, l := range c.layers {
		cache := engine.Held("cache", c.dtypeOf(l), c.bufferShape(l, s.rows, pages), device, buffers[i])
		r.Inputs = append(r.Inputs, engine.Input{Name: c.step.Inputs[len(r.Inputs)].Name, Operand: engine.Operand{Held: cache}})
	}
	for _, port := range c.step.Outputs {
		if c.fetch == nil {
			r.Fetch = append(r.Fetch, port.Name)
		} else if !slices.Contains(r.Fetch, port.Name) {
			r.Hold = append(r.Hold, port.Name) // a cache is written only if an output needs it
		}
	}
	return r
}

// planAhead plans the step of one token for a cache that is about to be needed. Nothing runs, so an empty buffer stands in for it.
func (c *call) planAhead(rows, pages int, device backend.Backend) {
	options := engine.Options{Placement: engine.Placement{Device: device.Device().ID}, Precision: c.request.Precision}
	c.engine.PlanAhead(c.step, fmt.Sprint("step ", rows, pages, options.Device, options.Precision, c.fetch), func(ctx context.Context) {
		empty, err := device.Alloc(0)
		if err != nil {
			return
		}
		defer empty.Release()
		r := c.inference(sizes{rows: rows, fresh: 1}, pages, device, slices.Repeat([]*backend.Buffer{empty}, len(c.layers)))
		r.Options = options
		_ = c.engine.Warm(ctx, &r) // the step that needs the plan meets the same error
	})
}
