// Package runjson reads the JSON of runs, single operators and their steps into the engine's types.
package runjson

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

// Decoder reads values from a scanner. What it returns shares memory with the scanner's text.
type Decoder struct {
	*jsonscan.Scanner
	// MaxSteps bounds a list of steps; zero takes the engine's default.
	MaxSteps int
	// Reserve, if set, counts the memory of the decoded structure as it grows.
	Reserve func(bytes int) error
	// Enveloped says that the object is a socket's message, whose id and type the caller reads.
	Enveloped bool
	// Binary holds the raw tensors that operands have not yet taken. It is nil but in a binary message.
	Binary []byte

	items int
}

// maxItems bounds the operands, names and attrs of one request, at ten for each step that it may have.
func (d *Decoder) maxItems() int { return 10 * max(d.maxSteps(), engine.DefaultLimits().Steps) }

func (d *Decoder) maxSteps() int { return cmp.Or(d.MaxSteps, engine.DefaultLimits().Steps) }

// countItem accounts for a decoded item, which takes far more memory than its few bytes of JSON.
func (d *Decoder) countItem() error {
	const batch, itemBytes = 256, 256
	d.items++
	if d.items%batch != 0 {
		return nil
	}
	if d.items > d.maxItems() {
		return fmt.Errorf("the request has more than the limit of %d operands, names and attrs (ten times --max-steps); "+
			`a tensor is one operand, so write "inputs": [[1, 2, 3]]`, d.maxItems())
	}
	if d.Reserve == nil {
		return nil
	}
	return d.Reserve(batch * itemBytes)
}

const runFields = "inputs, steps, fetch, store, " + optionFields

// Run reads the body of a run into request, and its options into given, which holds those of the query.
func (d *Decoder) Run(request *engine.Request, given *Given) error {
	known := runFields
	if d.Enveloped {
		known = "id, type, " + runFields
	}
	return d.Fields(known, func(field string) (err error) {
		switch field {
		case "id", "type":
			err = d.Skip()
		case "inputs":
			err = d.entries(func(name string) error {
				operand, err := d.Operand()
				request.Inputs = append(request.Inputs, engine.Input{Name: name, Operand: operand})
				return err
			})
		case "steps":
			request.Steps, err = d.Steps()
		case "fetch":
			request.Fetch, err = d.Names()
		case "store":
			request.Store, err = d.Names()
		default:
			err = d.Option(field, given)
		}
		return err
	})
}

// Op is the body of a request for one operator.
type Op struct {
	Inputs []engine.Operand
	Attrs  ops.Attrs
	Store  []string
}

// Op reads the body of a request for one operator.
func (d *Decoder) Op(op *Op, given *Given) error {
	return d.Fields("inputs, attrs, store, "+optionFields, func(field string) (err error) {
		switch field {
		case "inputs":
			op.Inputs, err = list(d, d.Operand)
		case "attrs":
			op.Attrs, err = table(d, d.Raw)
		case "store":
			op.Store, err = d.Names()
		default:
			err = d.Option(field, given)
		}
		return err
	})
}

// Steps reads a list of steps.
func (d *Decoder) Steps() ([]engine.Step, error) {
	count := 0
	return list(d, func() (engine.Step, error) {
		count++
		if count > d.maxSteps() {
			return engine.Step{}, fmt.Errorf("there are more steps than the limit of %d (--max-steps)", d.maxSteps())
		}
		return d.step()
	})
}

func (d *Decoder) step() (step engine.Step, err error) {
	err = d.Fields("op, inputs, attrs, outputs, model, version, task, feed, take", func(field string) (err error) {
		switch field {
		case "op":
			step.Op, err = d.Text()
		case "inputs":
			step.Inputs, err = list(d, d.Operand)
		case "attrs":
			step.Attrs, err = table(d, d.Raw)
		case "outputs":
			step.Outputs, err = d.Names()
		case "model":
			step.Model, err = d.Text()
		case "version":
			step.Version, err = d.version()
		case "task":
			step.Task, err = d.name()
		case "feed":
			step.Feed, err = table(d, d.Operand)
		case "take":
			step.Take, err = table(d, d.name)
		}
		return err
	})
	switch {
	case err != nil:
	case (step.Op == "") == (step.Model == ""):
		err = errors.New(`a step needs exactly one of "op" and "model"`)
	case step.Task != "" && step.Op == "": // the engine checks the rest
	case step.Op != "" && (step.Version != "" || step.Task != "" || step.Feed != nil || step.Take != nil):
		err = errors.New(`"version", "task", "feed" and "take" go with "model"; a step with "op" takes "inputs", "attrs" and "outputs"`)
	case step.Model != "" && (step.Inputs != nil || step.Attrs != nil || step.Outputs != nil):
		err = errors.New(`"inputs", "attrs" and "outputs" go with "op" or "task"; any other step with "model" takes "version", "feed" and "take"`)
	}
	return step, err
}

func (d *Decoder) version() (string, error) {
	if d.Peek() == '"' {
		return d.Text()
	}
	number, err := d.Int()
	return strconv.FormatInt(number, 10), err
}

// Operand reads a name, a tensor or a number, or null for an optional input that
// is left out. A string is always a name: "NaN" is a number only inside an array.
func (d *Decoder) Operand() (operand engine.Operand, err error) {
	switch {
	case d.Peek() == '"':
		operand.Name, err = d.name()
	case d.Binary != nil && d.atRawTensor():
		operand.Tensor, err = d.rawTensor()
	case !d.Null():
		var length int
		operand.Literal, length, err = tensor.ScanLiteral(d.Rest())
		d.Advance(length)
	}
	return operand, err
}

// Names reads a list of names.
func (d *Decoder) Names() ([]string, error) { return list(d, d.name) }

func (d *Decoder) name() (string, error) {
	const longest = 4096 // a model's outputs may have longer names than stored tensors
	name, err := d.Bytes()
	if err == nil && (len(name) == 0 || len(name) > longest) {
		return "", fmt.Errorf("%.40q is no name: one has 1 to %d bytes", name, longest)
	}
	return string(name), err
}

// list reads an array, and gives a slice that is not nil.
func list[T any](d *Decoder, element func() (T, error)) ([]T, error) {
	all := make([]T, 0, 2)
	err := d.Array(func() error {
		value, err := element()
		if err != nil {
			return err
		}
		all = append(all, value)
		return d.countItem()
	})
	return all, err
}

func table[T any](d *Decoder, value func() (T, error)) (map[string]T, error) {
	all := map[string]T{}
	err := d.entries(func(name string) (err error) {
		all[name], err = value()
		return err
	})
	return all, err
}

func (d *Decoder) entries(entry func(name string) error) error {
	return d.Object(func(name string) error {
		if err := entry(name); err != nil {
			return err
		}
		return d.countItem()
	})
}
