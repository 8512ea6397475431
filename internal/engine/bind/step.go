// Package bind resolves the names of a request to numbered registers, and writes its saved graphs out.
package bind

import (
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Operand is one of a name, a typed tensor, and a tensor or number in JSON. The
// zero value leaves an optional input out.
type Operand struct {
	// Name is a step's output, else an input of the request, else a stored tensor.
	Name string
	// Tensor may lack Data in a request that is only planned.
	Tensor  *tensor.Tensor
	Literal *tensor.Literal
	// Held is a tensor on a device that the caller holds. Only an inference's input may be one.
	Held *store.Tensor
}

// Input is a named operand.
type Input struct {
	Name string
	Operand
}

// Step applies an operator or a model. The engine does not change it.
type Step struct {
	Op     string
	Inputs []Operand
	Attrs  ops.Attrs
	// Outputs default to the operator's own names.
	Outputs []string

	Model, Version string
	// Task, if set, has the model take Inputs of texts or images, with Attrs and Outputs as an operator has them.
	Task string
	// Pinned, if set, is the model itself, which the caller holds.
	Pinned *Model
	// Feed gives the model's inputs, and Take renames its outputs. What they leave out goes by the model's own names.
	Feed map[string]Operand
	Take map[string]string
}
