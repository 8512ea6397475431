package bind

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
)

// maxNesting bounds saved graphs within saved graphs.
const maxNesting = 16

// Binder writes a script. It holds the models that steps name until Release.
type Binder struct {
	Script
	// finder resolves the steps at hand: the request's, or those of the innermost saved graph.
	finder   Models
	acquired map[[2]string]*Model
	releases []func()
	nesting  []*Model
	steps    int
	// OwnReads are the stored tensors that the outermost saved graph's own steps read. Only Alone sets them.
	OwnReads []string
	checking bool

	// top is the request's own scope, and operands holds the inputs of all instructions.
	top      scope
	operands []int
}

// binders are used again with their slices and maps, so that binding a usual request allocates nothing.
var binders = sync.Pool{New: func() any { return &Binder{Script: Script{readInto: map[string]int{}}, top: scope{}} }}

// New returns an empty binder, which the caller releases.
func New(limits Limits) *Binder {
	b := binders.Get().(*Binder)
	b.Limits = limits
	return b
}

// scope maps the names of inputs and outputs to registers.
type scope map[string]int

// Release ends the use of the binder and of its script.
func (b *Binder) Release() {
	for _, release := range b.releases {
		release()
	}
	const usual = 256
	if max(len(b.Registers), len(b.operands), len(b.top), len(b.Fetches), len(b.Stores)) > usual {
		return
	}
	clear(b.readInto)
	clear(b.top)
	*b = Binder{top: b.top, operands: b.operands[:0], Script: Script{
		Registers: emptied(b.Registers), Instructions: emptied(b.Instructions), Reads: emptied(b.Reads), readInto: b.readInto,
		Models: emptied(b.Models), Fetches: emptied(b.Fetches), Stores: emptied(b.Stores),
	}}
	binders.Put(b)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// registerList returns room for some register numbers.
func (b *Binder) registerList(count int) []int {
	from := len(b.operands)
	b.operands = append(b.operands, make([]int, count)...)
	return slices.Clip(b.operands[from:])
}

func (b *Binder) add(r Register) int {
	b.Registers = append(b.Registers, r)
	return len(b.Registers) - 1
}

func (b *Binder) lookup(names scope, name string) (int, error) {
	if r, ok := names[name]; ok {
		return r, nil
	}
	if err := b.noteRead(name); err != nil {
		return Absent, err
	}
	if r, ok := b.readInto[name]; ok {
		return r, nil
	}
	if store.CheckName("tensor", name) != nil && name != "" {
		return Absent, fault.Errorf(fault.TensorNotFound, "no step, input or stored tensor has the name %.100q", name)
	}
	b.Reads = append(b.Reads, name)
	b.readInto[name] = b.add(Register{Read: len(b.Reads)})
	return b.readInto[name], nil
}

// noteRead refuses a name that a saved graph takes for a stored tensor only since one of its members has changed.
func (b *Binder) noteRead(name string) error {
	if len(b.nesting) == 0 {
		return nil
	}
	graph := b.nesting[len(b.nesting)-1]
	if graph.Reads != nil && !slices.Contains(graph.Reads, name) {
		var members []string
		for _, step := range graph.Steps {
			if step.Model != "" && !slices.Contains(members, strconv.Quote(step.Model)) {
				members = append(members, strconv.Quote(step.Model))
			}
		}
		return fault.Errorf(fault.ModelNotReady, "model %.300s no longer fits %q, in which nothing gives %.100q; restore that model, or upload %[2]q anew",
			strings.Join(members, " or "), graph.Name, name)
	}
	if len(b.nesting) == 1 && b.checking && !slices.Contains(b.OwnReads, name) {
		b.OwnReads = append(b.OwnReads, name)
	}
	return nil
}

func (b *Binder) operand(names scope, o Operand) (int, error) {
	switch {
	case o.Tensor != nil:
		return b.add(Register{Tensor: o.Tensor}), b.Limits.CheckRank(o.Tensor.Shape)
	case o.Literal != nil:
		return b.add(Register{Literal: o.Literal}), b.Limits.CheckRank(o.Literal.Shape)
	case o.Held != nil:
		b.HeldInputs = append(b.HeldInputs, o.Held)
		return b.add(Register{Read: -len(b.HeldInputs)}), nil // see Hold
	case o.Name != "":
		return b.lookup(names, o.Name)
	}
	return Absent, nil
}

// inputs returns the scope of a request's inputs, whose names mean stored tensors.
func (b *Binder) inputs(inputs []Input) (scope, error) {
	names := b.top
	for _, in := range inputs {
		if _, twice := names[in.Name]; twice || in.Name == "" {
			return nil, invalidf("the input name %.100q is empty or given twice", in.Name)
		}
		r, err := b.operand(nil, in.Operand)
		if err != nil {
			return nil, err
		}
		if r != Absent {
			names[in.Name] = r
		}
	}
	return names, nil
}

// Steps binds a run. With neither fetch nor store, the last step's outputs are fetched.
func (b *Binder) Steps(finder Models, inputs []Input, steps []Step, fetch, store []string) error {
	b.finder = finder
	if len(steps) == 0 && len(fetch) == 0 && len(store) == 0 {
		return invalidf(`the run has no "steps"`)
	}
	names, err := b.inputs(inputs)
	if err != nil {
		return err
	}
	last, err := b.stepList(names, steps, nil)
	if err != nil {
		return err
	}
	b.FetchFrom = -1
	if len(fetch) == 0 && len(store) == 0 {
		if step := steps[len(steps)-1]; step.Op != "" && len(step.Outputs) == 0 {
			b.FetchFrom = 0
			return nil
		}
		fetch = last
	}
	b.Fetches, err = b.appendResults(b.Fetches, names, fetch)
	if err != nil {
		return err
	}
	b.Stores, err = b.appendResults(b.Stores, names, store)
	if len(steps) > 0 && steps[len(steps)-1].Op != "" && len(steps[len(steps)-1].Outputs) == 0 {
		b.noteUnnamed()
	}
	return err
}

// noteUnnamed sets Unnamed, unless the last step's output is used.
func (b *Binder) noteUnnamed() {
	last := b.Instructions[len(b.Instructions)-1].Out
	for _, results := range [][]Result{b.Fetches, b.Stores} {
		for _, res := range results {
			if res.Register >= last && b.Registers[res.Register].Read == 0 {
				b.Unnamed = nil
				return
			}
			if res.Register == b.StoredRegister(res.Name) {
				b.Unnamed = append(b.Unnamed, res.Name)
			}
		}
	}
}

func (b *Binder) appendResults(results []Result, names scope, wanted []string) ([]Result, error) {
	if len(wanted) > b.Limits.Steps {
		return nil, invalidf("the run asks for %d outputs, above the limit of %d (--max-steps)", len(wanted), b.Limits.Steps)
	}
	for _, name := range wanted {
		r, err := b.lookup(names, name)
		if err != nil {
			return nil, err
		}
		results = append(results, Result{name, r})
	}
	return results, nil
}

// Call binds one operator, of whose outputs the first are stored and the others fetched.
func (b *Binder) Call(step *Step) error {
	names := b.top
	if _, err := b.operator(names, step, Site{step: -1}); err != nil {
		return err
	}
	in := &b.Instructions[0]
	if in.Wanted <= len(in.Op.Outputs) {
		in.Wanted = 0
	}
	b.FetchFrom = len(step.Outputs)
	var err error
	b.Stores, err = b.appendResults(b.Stores, names, step.Outputs)
	return err
}

// Inference binds one run of a model. store maps outputs to stored names, and a nil fetch stands for all others.
func (b *Binder) Inference(m *Model, given []Input, fetch []string, store map[string]string) error {
	names, err := b.inputs(given)
	if err != nil {
		return err
	}
	for _, in := range given {
		if ir.PortIndex(m.Inputs, in.Name) < 0 {
			return unknownPort(m, "input", in.Name, m.Inputs)
		}
	}
	inputs := b.registerList(len(m.Inputs))
	for i, port := range m.Inputs {
		inputs[i] = Absent
		if r, ok := names[port.Name]; ok {
			inputs[i] = r
		}
	}
	outputs, err := b.apply(m, inputs, Site{step: -1})
	if err != nil {
		return err
	}
	b.FetchFrom = -1
	for _, name := range fetch {
		at := ir.PortIndex(m.Outputs, name)
		if at < 0 {
			return unknownPort(m, "output", name, m.Outputs)
		}
		b.Fetches = append(b.Fetches, Result{name, outputs[at]})
	}
	for name := range store {
		if ir.PortIndex(m.Outputs, name) < 0 {
			return unknownPort(m, "output", name, m.Outputs)
		}
	}
	for i, port := range m.Outputs {
		if name, stored := store[port.Name]; stored {
			b.Stores = append(b.Stores, Result{name, outputs[i]})
		} else if fetch == nil {
			b.Fetches = append(b.Fetches, Result{port.Name, outputs[i]})
		}
	}
	return nil
}

// Hold follows Inference. It has the last few fetched outputs stay on the device, and numbers the held inputs after the stored ones.
func (b *Binder) Hold(outputs int) {
	b.HeldOutputs = outputs
	for i, r := range b.Registers {
		if r.Read < 0 {
			b.Registers[i].Read = len(b.Reads) - r.Read
		}
	}
}

// stepList binds the steps of a request or a saved graph, and returns the names that the last one gave.
func (b *Binder) stepList(names scope, steps []Step, graph *Model) (last []string, err error) {
	b.steps += len(steps)
	if b.steps > b.Limits.Steps {
		return nil, invalidf("the run has %d steps or more, above the limit of %d (--max-steps)", b.steps, b.Limits.Steps)
	}
	for i := range steps {
		step, at := &steps[i], Site{graph, i}
		switch isModel := step.Model != "" || step.Pinned != nil; {
		case isModel == (step.Op != ""):
			err = invalidf(`a step needs exactly one of "op" and "model"`)
		case step.Task != "":
			last, err = b.task(names, step, at)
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
			return nil, at.Wrap(err)
		}
	}
	return last, nil
}

func (b *Binder) operator(names scope, step *Step, at Site) ([]string, error) {
	op, err := ops.Find(step.Op)
	if err != nil {
		return nil, &fault.Error{Code: fault.UnknownOp, Err: err}
	}
	if limit := b.Limits.Steps; len(step.Inputs) > limit || len(step.Outputs) > limit {
		return nil, invalidf("the step has more than %d inputs or outputs, which is the limit (--max-steps)", limit)
	}
	inputs := b.registerList(len(step.Inputs))
	for i, o := range step.Inputs {
		inputs[i], err = b.operand(names, o)
		if err != nil {
			return nil, err
		}
	}
	outputs := step.Outputs
	if len(outputs) == 0 {
		outputs = op.Outputs
	}
	first := b.emit(Instruction{Op: op, Attrs: step.Attrs, Wanted: len(step.Outputs), In: inputs, Outs: len(outputs), Name: outputs[0], Site: at})
	for i, name := range outputs {
		if earlier, named := names[name]; name == "" || named && earlier >= first {
			return nil, invalidf("the output name %.100q is empty or given twice", name)
		}
		names[name] = first + i
	}
	return outputs, nil
}

// emit adds an instruction and its output registers, of which it returns the first.
func (b *Binder) emit(in Instruction) int {
	in.Out = len(b.Registers)
	b.Registers = append(b.Registers, make([]Register, in.Outs)...)
	b.Instructions = append(b.Instructions, in)
	return in.Out
}

// find returns the same version of a model for all the steps of one run.
func (b *Binder) find(step *Step) (*Model, error) {
	if step.Pinned != nil {
		return step.Pinned, nil
	}
	id := [2]string{step.Model, step.Version}
	if m := b.acquired[id]; m != nil {
		return m, nil
	}
	if b.finder == nil {
		return nil, fault.Errorf(fault.ModelNotFound, "there is no model named %.100q", step.Model)
	}
	m, release, err := b.finder.Acquire(step.Model, step.Version)
	if err != nil {
		return nil, err
	}
	if b.acquired == nil {
		b.acquired = map[[2]string]*Model{}
	}
	b.acquired[id], b.releases = m, append(b.releases, release)
	return m, nil
}

func (b *Binder) model(names scope, step *Step, at Site) (taken []string, err error) {
	m, err := b.find(step)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(step.Feed)) {
		if ir.PortIndex(m.Inputs, name) < 0 {
			return nil, unknownPort(m, "input", name, m.Inputs)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(step.Take)) {
		if ir.PortIndex(m.Outputs, name) < 0 {
			return nil, unknownPort(m, "output", name, m.Outputs)
		}
	}
	inputs := b.registerList(len(m.Inputs))
	for i, port := range m.Inputs {
		o, fed := step.Feed[port.Name]
		if _, named := names[port.Name]; !fed && (named || !port.Optional) {
			o = Operand{Name: port.Name}
		}
		inputs[i], err = b.operand(names, o)
		if err != nil {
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

func (b *Binder) use(m *Model) {
	if !slices.Contains(b.Models, m.Root()) {
		b.Models = append(b.Models, m.Root())
	}
}

// apply binds a model to the registers of its inputs, and returns those of its outputs.
func (b *Binder) apply(m *Model, inputs []int, at Site) ([]int, error) {
	for i, port := range m.Inputs {
		if standIn := m.Defaults[port.Name]; inputs[i] == Absent && standIn != nil {
			inputs[i] = b.add(Register{Literal: standIn})
		}
		if inputs[i] == Absent && !port.Optional {
			return nil, invalidf("model %q needs the input %.100q", m.Name, port.Name)
		}
	}
	b.use(m)
	outputs := b.registerList(len(m.Outputs))
	if m.Trace != nil {
		in := Instruction{Model: m, In: inputs, Outs: len(outputs), Name: m.Name, Site: at}
		if m.Vocabulary != nil {
			in.Vocabulary = b.add(Register{Tensor: m.Vocabulary.strings})
		}
		first := b.emit(in)
		for i := range outputs {
			outputs[i] = first + i
		}
		return outputs, nil
	}

	if len(b.nesting) == maxNesting || slices.Contains(b.nesting, m) {
		return nil, invalidf("model %q runs itself, or lies more than %d saved graphs deep", m.Name, maxNesting)
	}
	outer := b.finder
	b.nesting, b.finder = append(b.nesting, m), m.Members
	defer func() { b.nesting, b.finder = b.nesting[:len(b.nesting)-1], outer }()
	first := b.emit(Instruction{Model: m, In: inputs, Outs: len(inputs), Name: m.Name, Site: at})
	names := scope{}
	for i, port := range m.Inputs {
		names[port.Name] = first + i
		if inputs[i] == Absent {
			names[port.Name] = Absent
		}
	}
	if _, err := b.stepList(names, m.Steps, m); err != nil {
		return nil, err
	}
	for i, port := range m.Outputs {
		var err error
		outputs[i], err = b.lookup(names, port.Name)
		if err != nil {
			return nil, err
		} else if outputs[i] == Absent {
			return nil, invalidf("model %q needs the input %.100q, which is also its output", m.Name, port.Name)
		}
	}
	return outputs, nil
}

// Alone binds a model to inputs of no value, which checks its steps.
func (b *Binder) Alone(m *Model) error {
	b.checking = true
	inputs := b.registerList(len(m.Inputs))
	for i := range inputs {
		inputs[i] = b.add(Register{})
	}
	_, err := b.apply(m, inputs, Site{step: -1})
	return err
}
