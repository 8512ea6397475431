package sched

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/tensor"
)

// tracedRows is the fewest rows whose axis can be followed: any two steps are evenly spaced.
const tracedRows = 3

// variant is a model's graph for texts of many lengths at once, and what is proved of it.
type variant struct {
	config *Config
	inputs []variantInput
	// outputs are places among the model's.
	outputs []int

	// proving is held through each proof, so that a crowd does not repeat one.
	proving  *semaphore.Weighted
	prepared atomic.Bool
	// These are set before prepared is. If refusal is nil, notPacked says why the texts are padded.
	refusal, notPacked error
	packed, pairs      bool
	// byLength says that pairs of tokens are so much of the work that long texts would slow short ones down.
	byLength        bool
	outputHasTokens []bool
	text            axes.Text
	// reference is the graph for probeLayout, which that of every other length must equal.
	reference *ir.Graph
	model     *engine.Model

	mu      sync.RWMutex
	lengths map[int]*provedLengths // by the rows of a request
}

type variantInput struct {
	ir.Port
	place     int // among the model's inputs
	hasTokens bool
}

// newVariant returns nil if a job lacks an input, or names an output that the model lacks.
func newVariant(config *Config, j *job) *variant {
	m := config.Model
	v := &variant{config: config, proving: semaphore.NewWeighted(1), lengths: map[int]*provedLengths{}}
	for _, in := range j.Inputs {
		at := ir.PortIndex(m.Inputs, in.Name)
		v.inputs = append(v.inputs, variantInput{m.Inputs[at], at, hasTokens(m.Inputs[at])})
	}
	lacks := slices.ContainsFunc(m.Inputs, func(p ir.Port) bool {
		return !p.Optional && !slices.ContainsFunc(v.inputs, func(in variantInput) bool { return in.Name == p.Name })
	})
	distinct := slices.CompactFunc(slices.Clone(v.inputs), func(x, y variantInput) bool { return x.place == y.place })
	v.outputs = ir.AllAxes(len(m.Outputs))
	if j.Fetch != nil {
		v.outputs = nil
	}
	for _, name := range j.Fetch {
		v.outputs = append(v.outputs, ir.PortIndex(m.Outputs, name))
	}
	if lacks || len(distinct) != len(v.inputs) || len(v.outputs) == 0 || slices.Contains(v.outputs, -1) {
		return nil
	}
	return v
}

// prove runs a proof in its turn and within the time limit of a run. Its verdict counts only if this returns nil.
func (v *variant) prove(ctx context.Context, proof func(context.Context)) error {
	ctx, cancel := context.WithTimeout(ctx, v.config.Engine.Limits().RunTime)
	defer cancel()
	if err := v.proving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer v.proving.Release(1)
	proof(ctx)
	return ctx.Err()
}

// prepare returns why texts of different lengths cannot share a run, or nil.
func (v *variant) prepare(ctx context.Context) error {
	if !v.prepared.Load() {
		err := v.prove(ctx, func(ctx context.Context) {
			if !v.prepared.Load() {
				v.refusal = v.chooseLayout(ctx)
				v.prepared.Store(ctx.Err() == nil)
			}
		})
		if err != nil {
			return err
		}
	}
	return v.refusal
}

func (v *variant) chooseLayout(ctx context.Context) (err error) {
	// Short texts hide wide windows, and small models take no long ones.
	for _, length := range []int{131, 29, 13} {
		v.text, err = v.traceText(ctx, length, nil)
		if err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	for _, v.packed = range []bool{true, false} {
		v.notPacked = err
		err = v.tryLayout(ctx)
		if err == nil {
			v.model = v.newModel()
			return nil
		}
	}
	return err
}

// tryLayout builds the reference, and proves that it holds for another length too.
func (v *variant) tryLayout(ctx context.Context) (err error) {
	var joined axes.Joined
	v.reference, joined, err = v.probe(v.text)
	if err != nil {
		return err
	}
	v.pairs, v.outputHasTokens = joined.Pairs, joined.HasTokens
	v.byLength = joined.Biases > 2 // one for each layer, as DeBERTa has
	return v.compareLength(ctx, 1, v.text.Length-2)
}

// trace returns the model's graph at a size. Its inputs are numbered as the variant's are.
func (v *variant) trace(ctx context.Context, rows, length int, decisions *axes.Decisions) (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) []*ir.Value {
		if decisions != nil {
			b.Watch = decisions.Watch
		}
		feed := make([]*ir.Value, len(v.config.Model.Inputs))
		for _, in := range v.inputs {
			feed[in.place] = b.Input(in.DType, axes.Layout{Rows: rows, Length: length}.Shape(in.Shape, in.hasTokens))
		}
		made := v.config.Model.Trace(ctx, b, feed)
		outputs := make([]*ir.Value, len(v.outputs))
		for i, place := range v.outputs {
			outputs[i] = made[place]
		}
		return outputs
	})
}

// traceText returns the model at a length with its attention whole. traced, if not nil, is its trace there.
func (v *variant) traceText(ctx context.Context, length int, traced *ir.Graph) (text axes.Text, err error) {
	if traced == nil {
		traced, err = v.trace(ctx, tracedRows, length, nil)
		if err != nil {
			return text, err
		}
	}
	text = axes.Text{Rows: tracedRows, Length: length}
	for _, in := range v.inputs {
		text.HasTokens = append(text.HasTokens, in.hasTokens)
	}
	text.Graph, err = compile.Recognise(ctx, traced)
	return text, cmp.Or(err, axes.CheckPositions(traced, length))
}

// probe builds a text's graph for one layout, whose sizes are like no others.
func (v *variant) probe(text axes.Text) (g *ir.Graph, joined axes.Joined, err error) {
	l := axes.Layout{Packed: v.packed, Rows: 5, Tokens: 1009, Length: 83}
	g, err = ir.Build(func(b *ir.Builder) []*ir.Value {
		var inputs []*ir.Value
		for _, in := range v.inputs {
			inputs = append(inputs, b.Input(in.DType, l.Shape(in.Shape, in.hasTokens)))
		}
		joined = text.Build(b, l, inputs, b.Input(tensor.Int32, tensor.Shape{l.DescriptionSize()}))
		return joined.Outputs
	})
	return g, joined, err
}

var errLengthMatters = errors.New("its arithmetic depends on the length, as a mean that ignores the mask does")

// compareLength proves that the variant gives each row of a request of this size what the request gets alone.
func (v *variant) compareLength(ctx context.Context, rows, length int) error {
	traced, err := v.trace(ctx, tracedRows, length, nil)
	if err != nil {
		return err
	}
	text, err := v.traceText(ctx, length, traced)
	if err != nil {
		return err
	}
	g, joined, err := v.probe(text)
	if err != nil {
		return err
	}
	if !slices.Equal(joined.HasTokens, v.outputHasTokens) || !axes.Equivalent(g, v.reference) {
		return errLengthMatters
	}
	if rows == tracedRows {
		return nil
	}

	one, err := v.trace(ctx, 1, length, nil)
	if err != nil {
		return err
	}
	inputAxes, outputAxes := map[int]int{}, make([]int, len(v.outputs))
	for i := range v.inputs {
		inputAxes[i] = 0
	}
	if err := axes.CompareRows(traced, one, tracedRows, inputAxes, outputAxes); err != nil || rows == 1 {
		return err
	}
	own, err := v.trace(ctx, rows, length, nil)
	if err != nil {
		return err
	}
	return axes.CompareRows(own, one, rows, inputAxes, outputAxes)
}

// newModel returns the variant as the engine runs it. After the model's own inputs come
// the layout's description, and one that is never read and whose shape is the layout's.
func (v *variant) newModel() *engine.Model {
	own := v.config.Model
	m := &engine.Model{Name: own.Name, Version: own.Version, GPUs: own.GPUs, Owner: own}
	for i := range len(v.inputs) + 2 {
		m.Inputs = append(m.Inputs, ir.Port{Name: fmt.Sprint(i), AnyRank: true})
	}
	for _, place := range v.outputs {
		m.Outputs = append(m.Outputs, own.Outputs[place])
	}
	m.Trace = func(_ context.Context, b *ir.Builder, inputs []*ir.Value) []*ir.Value {
		description, sizes := inputs[len(v.inputs)], inputs[len(v.inputs)+1].Shape
		return v.text.Build(b, axes.Layout{Packed: v.packed, Rows: sizes[1], Tokens: sizes[2], Length: sizes[3]}, inputs, description).Outputs
	}
	return m
}

// inference returns a run of the variant, whose inputs have no data yet.
func (v *variant) inference(options engine.Options, l axes.Layout) engine.Inference {
	r := engine.Inference{Options: options, Model: v.model}
	add := func(dtype tensor.DType, shape tensor.Shape) {
		name := v.model.Inputs[len(r.Inputs)].Name
		r.Inputs = append(r.Inputs, engine.Input{Name: name, Operand: engine.Operand{Tensor: &tensor.Tensor{DType: dtype, Shape: shape}}})
	}
	for _, in := range v.inputs {
		add(in.DType, l.Shape(in.Shape, in.hasTokens))
	}
	add(tensor.Int32, tensor.Shape{l.DescriptionSize()})
	add(tensor.Bool, tensor.Shape{0, l.Rows, l.Tokens, l.Length})
	return r
}
