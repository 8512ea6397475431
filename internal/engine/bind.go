package engine

import (
	"maps"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
)

// maxNesting bounds saved graphs within saved graphs.
const maxNesting = 16

// binder writes a script. It holds the models that steps name until release.
type binder struct {
	script
	engine   *Engine
	acquired map[[2]string]*Model
	releases []func()
	nesting  []*Model
	steps    int

	// top is the request's own scope, and operands holds the inputs of all instructions.
	top      scope
	operands []int
}

// binders are used again with their slices and maps, so that binding a usual request allocates nothing.
var binders = sync.Pool{New: func() any { return &binder{script: script{readInto: map[string]int{}}, top: scope{}} }}

func newBinder(e *Engine) *binder {
	b := binders.Get().(*binder)
	b.engine = e
	return b
}

// scope maps the names of inputs and outputs to registers.
type scope map[string]int

// release ends the use of the binder and of its script.
func (b *binder) release() {
	for _, release := range b.releases {
		release()
	}
	const usual = 256
	if max(len(b.registers), len(b.operands), len(b.top), len(b.fetches), len(b.stores)) > usual {
		return
	}
	clear(b.readInto)
	clear(b.top)
	*b = binder{top: b.top, operands: b.operands[:0], script: script{
		registers: emptied(b.registers), instructions: emptied(b.instructions), reads: emptied(b.reads), readInto: b.readInto,
		models: emptied(b.models), fetches: emptied(b.fetches), stores: emptied(b.stores),
	}}
	binders.Put(b)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// registerList returns room for some register numbers.
func (b *binder) registerList(count int) []int {
	from := len(b.operands)
	b.operands = append(b.operands, make([]int, count)...)
	return slices.Clip(b.operands[from:])
}

func (b *binder) add(r register) int {
	b.registers = append(b.registers, r)
	return len(b.registers) - 1
}

func (b *binder) lookup(names scope, name string) (int, error) {
	if r, ok := names[name]; ok {
		return r, nil
	}
	if r, ok := b.readInto[name]; ok {
		return r, nil
	}
	if store.CheckName("tensor", name) != nil && name != "" {
		return absent, fault.Errorf(fault.TensorNotFound, "no step, input or stored tensor has the name %.100q", name)
	}
	b.reads = append(b.reads, name)
	b.readInto[name] = b.add(register{read: len(b.reads)})
	return b.readInto[name], nil
}

func (b *binder) operand(names scope, o Operand) (int, error) {
	switch {
	case o.Tensor != nil:
		return b.add(register{tensor: o.Tensor}), b.engine.checkRank(o.Tensor.Shape)
	case o.Literal != nil:
		return b.add(register{literal: o.Literal}), b.engine.checkRank(o.Literal.Shape)
	case o.Name != "":
		return b.lookup(names, o.Name)
	}
	return absent, nil
}

// inputs returns the scope of a request's inputs, whose names mean stored tensors.
func (b *binder) inputs(inputs []Input) (scope, error) {
	names := b.top
	for _, in := range inputs {
		if _, twice := names[in.Name]; twice || in.Name == "" {
			return nil, invalidf("the input name %.100q is empty or given twice", in.Name)
		}
		r, err := b.operand(nil, in.Operand)
		if err != nil {
			return nil, err
		}
		if r != absent {
			names[in.Name] = r
		}
	}
	return names, nil
}

func (b *binder) request(r *Request) error {
	if len(r.Steps) == 0 && len(r.Fetch) == 0 && len(r.Store) == 0 {
		return invalidf(`the run has no "steps"`)
	}
	names, err := b.inputs(r.Inputs)
	if err != nil {
		return err
	}
	last, err := b.stepList(names, r.Steps, nil)
	if err != nil {
		return err
	}
	fetch := r.Fetch
	b.fetchFrom = -1
	if len(fetch) == 0 && len(r.Store) == 0 {
		if step := r.Steps[len(r.Steps)-1]; step.Op != "" && len(step.Outputs) == 0 {
			b.fetchFrom = 0
			return nil
		}
		fetch = last
	}
	if b.fetches, err = b.appendResults(b.fetches, names, fetch); err != nil {
		return err
	}
	b.stores, err = b.appendResults(b.stores, names, r.Store)
	return err
}

func (b *binder) appendResults(results []result, names scope, wanted []string) ([]result, error) {
	if len(wanted) > b.engine.limits.Steps {
		return nil, invalidf("the run asks for %d outputs, above the limit of %d (--max-steps)", len(wanted), b.engine.limits.Steps)
	}
	for _, name := range wanted {
		r, err := b.lookup(names, name)
		if err != nil {
			return nil, err
		}
		results = append(results, result{name, r})
	}
	return results, nil
}

// call binds one operator, of whose outputs the first are stored and the others fetched.
func (b *binder) call(step *Step) error {
	names := b.top
	if _, err := b.operator(names, step, site{step: -1}); err != nil {
		return err
	}
	in := &b.instructions[0]
	if in.wanted <= len(in.op.Outputs) {
		in.wanted = 0
	}
	b.fetchFrom = len(step.Outputs)
	var err error
	b.stores, err = b.appendResults(b.stores, names, step.Outputs)
	return err
}

func (b *binder) inference(r *Inference) error {
	m := r.Model
	names, err := b.inputs(r.Inputs)
	if err != nil {
		return err
	}
	for _, in := range r.Inputs {
		if portIndex(m.Inputs, in.Name) < 0 {
			return unknownPort(m, "input", in.Name, m.Inputs)
		}
	}
	inputs := b.registerList(len(m.Inputs))
	for i, port := range m.Inputs {
		var given bool
		if inputs[i], given = names[port.Name]; !given {
			inputs[i] = absent
		}
	}
	outputs, err := b.apply(m, inputs, site{step: -1})
	if err != nil {
		return err
	}
	b.fetchFrom, b.resident = -1, r.Resident
	for _, name := range r.Fetch {
		at := portIndex(m.Outputs, name)
		if at < 0 {
			return unknownPort(m, "output", name, m.Outputs)
		}
		b.fetches = append(b.fetches, result{name, outputs[at]})
	}
	for name := range r.Store {
		if portIndex(m.Outputs, name) < 0 {
			return unknownPort(m, "output", name, m.Outputs)
		}
	}
	for i, port := range m.Outputs {
		if name, stored := r.Store[port.Name]; stored {
			b.stores = append(b.stores, result{name, outputs[i]})
		} else if r.Fetch == nil {
			b.fetches = append(b.fetches, result{port.Name, outputs[i]})
		}
	}
	return nil
}

// stepList binds the steps of a request or a saved graph, and returns the names that the last one gave.
func (b *binder) stepList(names scope, steps []Step, graph *Model) (last []string, err error) {
	if b.steps += len(steps); b.steps > b.engine.limits.Steps {
		return nil, invalidf("the run has %d steps or more, above the limit of %d (--max-steps)", b.steps, b.engine.limits.Steps)
	}
	for i := range steps {
		step, at := &steps[i], site{graph, i}
		switch isModel := step.Model != "" || step.Pinned != nil; {
		case isModel == (step.Op != ""):
			err = invalidf(`a step needs exactly one of "op" and "model"`)
		case isModel && (len(step.Inputs) > 0 || len(step.Outputs) > 0 || len(step.Attrs) > 0):
			err = invalidf(`a model step takes "feed" and "take", not "inputs", "outputs" or "attrs"`)
		case isModel:
			last, err = b.model(names, step, at)
		case len(step.Feed) > 0 || len(step.Take) > 0 || step.Version != "":
			err = invalidf(`an operator's step takes "inputs" and "outputs", not "feed", "take" or "version"`)
		default:
			last, err = b.operator(names, step, at)
		}
		if err != nil {
			return nil, at.wrap(err)
		}
	}
	return last, nil
}

func (b *binder) operator(names scope, step *Step, at site) ([]string, error) {
	op, err := ops.Find(step.Op)
	if err != nil {
		return nil, &fault.Error{Code: fault.UnknownOp, Err: err}
	}
	if limit := b.engine.limits.Steps; len(step.Inputs) > limit || len(step.Outputs) > limit {
		return nil, invalidf("the step has more than %d inputs or outputs, which is the limit (--max-steps)", limit)
	}
	inputs := b.registerList(len(step.Inputs))
	for i, o := range step.Inputs {
		if inputs[i], err = b.operand(names, o); err != nil {
			return nil, err
		}
	}
	outputs := step.Outputs
	if len(outputs) == 0 {
		outputs = op.Outputs
	}
	first := b.emit(instruction{op: op, attrs: step.Attrs, wanted: len(step.Outputs), in: inputs, outs: len(outputs), name: outputs[0], site: at})
	for i, name := range outputs {
		if earlier, named := names[name]; name == "" || named && earlier >= first {
			return nil, invalidf("the output name %.100q is empty or given twice", name)
		}
		names[name] = first + i
	}
	return outputs, nil
}

// emit adds an instruction and its output registers, of which it returns the first.
func (b *binder) emit(in instruction) int {
	in.out = len(b.registers)
	b.registers = append(b.registers, make([]register, in.outs)...)
	b.instructions = append(b.instructions, in)
	return in.out
}

// find returns the same version of a model for all the steps of one run.
func (b *binder) find(step *Step) (*Model, error) {
	if step.Pinned != nil {
		return step.Pinned, nil
	}
	id := [2]string{step.Model, step.Version}
	if m := b.acquired[id]; m != nil {
		return m, nil
	}
	models := b.engine.models.Load()
	if models == nil {
		return nil, fault.Errorf(fault.ModelNotFound, "there is no model named %.100q", step.Model)
	}
	m, release, err := (*models).Acquire(step.Model, step.Version)
	if err != nil {
		return nil, err
	}
	if b.acquired == nil {
		b.acquired = map[[2]string]*Model{}
	}
	b.acquired[id], b.releases = m, append(b.releases, release)
	return m, nil
}

func (b *binder) model(names scope, step *Step, at site) (taken []string, err error) {
	m, err := b.find(step)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(step.Feed)) {
		if portIndex(m.Inputs, name) < 0 {
			return nil, unknownPort(m, "input", name, m.Inputs)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(step.Take)) {
		if portIndex(m.Outputs, name) < 0 {
			return nil, unknownPort(m, "output", name, m.Outputs)
		}
	}
	inputs := b.registerList(len(m.Inputs))
	for i, port := range m.Inputs {
		o, fed := step.Feed[port.Name]
		if _, named := names[port.Name]; !fed && (named || !port.Optional) {
			o = Operand{Name: port.Name}
		}
		if inputs[i], err = b.operand(names, o); err != nil {
			return nil, err
		}
	}
	outputs, err := b.apply(m, inputs, at)
	if err != nil {
		return nil, err
	}
	for i, port := range m.Outputs {
		if _, renamed := step.Take[port.Name]; !renamed {
			names[port.Name] = outputs[i]
		}
	}
	for i, port := range m.Outputs {
		name, renamed := step.Take[port.Name]
		switch {
		case len(step.Take) == 0:
			taken = append(taken, port.Name)
		case renamed && (name == "" || slices.Contains(taken, name)):
			return nil, invalidf(`the name %.100q under "take" is empty or given twice`, name)
		case renamed:
			names[name], taken = outputs[i], append(taken, name)
		}
	}
	return taken, nil
}

// apply binds a model to the registers of its inputs, and returns those of its outputs.
func (b *binder) apply(m *Model, inputs []int, at site) ([]int, error) {
	for i, port := range m.Inputs {
		if inputs[i] == absent && !port.Optional {
			return nil, invalidf("model %q needs the input %.100q", m.Name, port.Name)
		}
	}
	if !slices.Contains(b.models, m) {
		b.models = append(b.models, m)
	}
	outputs := b.registerList(len(m.Outputs))
	if m.Trace != nil {
		first := b.emit(instruction{model: m, in: inputs, outs: len(outputs), name: m.Name, site: at})
		for i := range outputs {
			outputs[i] = first + i
		}
		return outputs, nil
	}

	if len(b.nesting) == maxNesting || slices.Contains(b.nesting, m) {
		return nil, invalidf("model %q runs itself, or lies more than %d saved graphs deep", m.Name, maxNesting)
	}
	b.nesting = append(b.nesting, m)
	defer func() { b.nesting = b.nesting[:len(b.nesting)-1] }()
	first := b.emit(instruction{model: m, in: inputs, outs: len(inputs), name: m.Name, site: at})
	names := scope{}
	for i, port := range m.Inputs {
		if names[port.Name] = first + i; inputs[i] == absent {
			names[port.Name] = absent
		}
	}
	if _, err := b.stepList(names, m.Steps, m); err != nil {
		return nil, err
	}
	for i, port := range m.Outputs {
		var err error
		if outputs[i], err = b.lookup(names, port.Name); err != nil {
			return nil, err
		} else if outputs[i] == absent {
			return nil, invalidf("model %q needs the input %.100q, which is also its output", m.Name, port.Name)
		}
	}
	return outputs, nil
}

// CheckModel binds a saved graph's steps as a run would, so the models that they name must be
// loaded. It returns the stored tensors that a run reads, which need not exist yet.
func (e *Engine) CheckModel(m *Model) (reads []string, err error) {
	b := newBinder(e)
	defer b.release()
	inputs := b.registerList(len(m.Inputs))
	for i := range inputs {
		inputs[i] = b.add(register{})
	}
	_, err = b.apply(m, inputs, site{step: -1})
	return slices.Clone(b.reads), err
}
