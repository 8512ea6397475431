package bind

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Script is a request with its names resolved to numbered registers, and its saved graphs written out.
type Script struct {
	Registers    []Register
	Instructions []Instruction
	Reads        []string       // the stored tensors
	readInto     map[string]int // their registers
	Models       []*Model
	Limits       Limits
	// Precision is that of the first task which has one.
	Precision string

	Fetches, Stores []Result
	// FetchFrom is negative, or the last instruction's outputs are fetched from this one on, under the operator's names.
	FetchFrom int
	// Resident keeps what is fetched on the device.
	Resident bool
	// HeldInputs are read as if they followed Reads. HeldOutputs counts the last of Fetches, which go to the caller on the device.
	HeldInputs  []*store.Tensor
	HeldOutputs int
	// Unnamed lists the fetched and stored names that no step gives, while the last step leaves its output without one.
	Unnamed []string
}

// Holds reports whether a fetched output is one of HeldOutputs.
func (s *Script) Holds(fetch int) bool {
	return fetch < len(s.Fetches) && fetch >= len(s.Fetches)-s.HeldOutputs
}

// Writes reports whether any of the script's outputs lasts on its device.
func (s *Script) Writes() bool { return len(s.Stores) > 0 || s.HeldOutputs > 0 }

// Limits bound a script's steps and the rank of its tensors.
type Limits struct{ Rank, Steps int }

// CheckRank refuses a shape with too many axes.
func (l Limits) CheckRank(shape tensor.Shape) error {
	if len(shape) > l.Rank {
		return invalidf("a tensor has rank %d, above the limit of %d (--max-rank)", len(shape), l.Rank)
	}
	return nil
}

// Absent is the register of an optional input that is left out.
const Absent = -1

// Register holds a stored tensor, a tensor, a literal, or with none of them an instruction's output.
type Register struct {
	Read    int // the index in Reads, plus one
	Tensor  *tensor.Tensor
	Literal *tensor.Literal
}

// Instruction fills the registers from Out on. For a model with Steps it only
// checks the inputs and passes them on, and the steps follow as instructions of their own.
type Instruction struct {
	Op    *ops.Operator
	Attrs ops.Attrs
	// Wanted is the number of an operator's outputs that have names, or zero for its usual ones.
	Wanted int
	Model  *Model
	// Task, if set, makes the model's inputs of In, and gives the only output.
	Task *Task
	// Vocabulary is the register of the model's vocabulary, if it has one.
	Vocabulary int

	In        []int
	Out, Outs int

	Name string // of the first output
	Site Site
}

// Site is a step's place, for errors.
type Site struct {
	graph *Model // nil in the request itself
	step  int    // negative where the request has no list of steps
}

// Wrap says in an error which step it is about.
func (s Site) Wrap(err error) error {
	switch {
	case s.step < 0:
		return err
	case s.graph != nil:
		return fmt.Errorf("model %q, steps[%d]: %w", s.graph.Name, s.step, err)
	}
	return fmt.Errorf("steps[%d]: %w", s.step, err)
}

// Result is a register that is fetched or stored under a name.
type Result struct {
	Name     string
	Register int
}

// StoredRegister returns the register through which the script reads a stored name, or Absent.
func (s *Script) StoredRegister(name string) int {
	if r, read := s.readInto[name]; read {
		return r
	}
	return Absent
}

// AppendSignature writes out all that the script's graphs depend on. Names are no part of
// it unless they are to show in a plan, so requests that differ only in them share their plans.
func (s *Script) AppendSignature(key []byte, stored []*store.Tensor, named bool) []byte {
	key = appendInts(key, len(s.Registers), len(s.Instructions), len(s.Fetches), len(s.Stores), s.FetchFrom, bit(s.Resident), s.HeldOutputs, bit(named))
	for _, r := range s.Registers {
		switch {
		case r.Read > 0:
			key = appendType(append(key, 's'), stored[r.Read-1].DType, stored[r.Read-1].Shape)
			if l := stored[r.Read-1].Layout; l != (store.Layout{}) {
				key = appendInts(append(key, 'p'), l.Axis, l.Page, l.Part, l.Parts)
			}
		case r.Tensor != nil:
			key = appendType(append(key, 't'), r.Tensor.DType, r.Tensor.Shape)
		case r.Literal != nil:
			key = appendType(append(key, 'l', byte(r.Literal.Kind), byte(bit(r.Literal.Bare)), byte(bit(r.Literal.HoldsText()))), r.Literal.DType, r.Literal.Shape)
		default:
			key = append(key, 'o')
		}
	}
	for i := range s.Instructions {
		in := &s.Instructions[i]
		key = appendInts(appendInts(key, in.Out, in.Outs, in.Wanted, len(in.In)), in.In...)
		if named {
			key = appendText(key, in.Name)
		}
		if in.Model != nil {
			key = binary.AppendUvarint(append(key, 'm'), in.Model.identity())
			if in.Task != nil {
				key = appendInts(appendText(append(key, 'k'), in.Task.Output), len(in.Task.Row))
			}
		} else {
			key = s.appendCall(append(key, 'c'), in)
		}
	}
	for _, fetch := range s.Fetches {
		key = appendInts(key, fetch.Register)
	}
	for _, st := range s.Stores {
		key = appendInts(key, st.Register, s.StoredRegister(st.Name))
	}
	return key
}

func (s *Script) appendCall(key []byte, in *Instruction) []byte {
	key = appendInts(appendText(key, in.Op.Name), len(in.Attrs))
	if len(in.Attrs) > 0 {
		for _, name := range slices.Sorted(maps.Keys(in.Attrs)) {
			key = appendText(appendText(key, name), in.Attrs[name])
		}
	}
	for _, r := range in.In {
		if r == Absent {
			continue
		}
		if l := s.Registers[r].Literal; l != nil && l.Bare && len(l.Shape) == 0 { // an operator makes a constant of a number
			key = appendText(key, l.String())
		}
	}
	return key
}

func appendInts(key []byte, values ...int) []byte {
	for _, n := range values {
		key = binary.AppendVarint(key, int64(n))
	}
	return key
}

func appendText[T string | []byte](key []byte, text T) []byte {
	return append(appendInts(key, len(text)), text...)
}

func appendType(key []byte, dtype tensor.DType, shape tensor.Shape) []byte {
	return appendInts(appendInts(key, int(dtype), len(shape)), shape...)
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

// LastUses returns, by register, the last instruction that reads it; for a result, one past the end.
func (s *Script) LastUses() []int {
	lastUse := make([]int, len(s.Registers))
	for i := range s.Instructions {
		for _, r := range s.Instructions[i].In {
			if r != Absent {
				lastUse[r] = i
			}
		}
	}
	for _, res := range slices.Concat(s.Fetches, s.Stores) {
		lastUse[res.Register] = len(s.Instructions)
	}
	return lastUse
}

// ExtraName names an output that FetchFrom stands for.
func (s *Script) ExtraName(i int) string {
	names := s.Instructions[len(s.Instructions)-1].Op.Outputs
	i += s.FetchFrom
	if i < len(names) {
		return names[i]
	}
	return names[len(names)-1] + "_" + strconv.Itoa(i)
}
