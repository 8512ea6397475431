package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// script is a request with its names resolved to numbered registers, and its saved graphs written out.
type script struct {
	registers    []register
	instructions []instruction
	reads        []string       // the stored tensors
	readInto     map[string]int // their registers
	models       []*Model

	fetches, stores []result
	// fetchFrom is negative, or the last instruction's outputs are fetched from this one on, under the operator's names.
	fetchFrom int
	// resident keeps what is fetched on the device.
	resident bool
}

// absent is the register of an optional input that is left out.
const absent = -1

// register holds a stored tensor, a tensor, a literal, or with none of them an instruction's output.
type register struct {
	read    int // the index in reads, plus one
	tensor  *tensor.Tensor
	literal *tensor.Literal
}

// instruction fills the registers from out on. For a model with Steps it only
// checks the inputs and passes them on, and the steps follow as instructions of their own.
type instruction struct {
	op    *ops.Operator
	attrs ops.Attrs
	// wanted is the number of an operator's outputs that have names, or zero for its usual ones.
	wanted int
	model  *Model

	in        []int
	out, outs int

	name string // of the first output
	site site
}

// site is a step's place, for errors.
type site struct {
	graph *Model // nil in the request itself
	step  int    // negative where the request has no list of steps
}

func (s site) wrap(err error) error {
	switch {
	case s.step < 0:
		return err
	case s.graph != nil:
		return fmt.Errorf("model %q, steps[%d]: %w", s.graph.Name, s.step, err)
	}
	return fmt.Errorf("steps[%d]: %w", s.step, err)
}

type result struct {
	name     string
	register int
}

// storedRegister returns the register through which the script reads a stored name, or absent.
func (s *script) storedRegister(name string) int {
	if r, read := s.readInto[name]; read {
		return r
	}
	return absent
}

type digest = [sha256.Size]byte

// appendSignature writes out all that the script's graphs depend on. Names are no part of
// it unless they are to show in a plan, so requests that differ only in them share their plans.
func (s *script) appendSignature(key []byte, stored []*store.Tensor, named bool) []byte {
	key = appendInts(key, len(s.registers), len(s.instructions), len(s.fetches), len(s.stores), s.fetchFrom, bit(s.resident), bit(named))
	for _, r := range s.registers {
		switch {
		case r.read > 0:
			key = appendType(append(key, 's'), stored[r.read-1].DType, stored[r.read-1].Shape)
		case r.tensor != nil:
			key = appendType(append(key, 't'), r.tensor.DType, r.tensor.Shape)
		case r.literal != nil:
			key = appendType(append(key, 'l', byte(r.literal.Kind), byte(bit(r.literal.Bare))), r.literal.DType, r.literal.Shape)
		default:
			key = append(key, 'o')
		}
	}
	for i := range s.instructions {
		in := &s.instructions[i]
		key = appendInts(appendInts(key, in.out, in.outs, in.wanted, len(in.in)), in.in...)
		if named {
			key = appendText(key, in.name)
		}
		if in.model != nil {
			key = binary.AppendUvarint(append(key, 'm'), in.model.identity())
		} else {
			key = s.appendCall(append(key, 'c'), in)
		}
	}
	for _, fetch := range s.fetches {
		key = appendInts(key, fetch.register)
	}
	for _, st := range s.stores {
		key = appendInts(key, st.register, s.storedRegister(st.name))
	}
	return key
}

func (s *script) appendCall(key []byte, in *instruction) []byte {
	key = appendInts(appendText(key, in.op.Name), len(in.attrs))
	if len(in.attrs) > 0 {
		for _, name := range slices.Sorted(maps.Keys(in.attrs)) {
			key = appendText(appendText(key, name), in.attrs[name])
		}
	}
	for _, r := range in.in {
		if r == absent {
			continue
		}
		if l := s.registers[r].literal; l != nil && l.Bare && len(l.Shape) == 0 { // an operator makes a constant of a number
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
