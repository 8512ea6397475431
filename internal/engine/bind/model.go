package bind

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

// Models finds the models that steps name.
type Models interface {
	// Acquire returns a model, for an empty version its newest, and keeps it
	// usable until release is called. Its errors carry a fault.Code.
	Acquire(name, version string) (model *Model, release func(), err error)
}

// Model is one loaded version of a model. Plans are cached under its identity,
// so it must not change after its first use, nor be copied.
type Model struct {
	Name, Version string
	// Inputs are checked before Trace sees them. Of Outputs only the names are used, and whether they are strings.
	Inputs, Outputs []ir.Port

	// Trace lowers the model. It gets a value for each input, nil for an optional
	// one that is left out, and returns one for each output. It fails as the
	// builder does, and watches ctx in loops that make no graph break. Equal inputs and
	// equal answers to its graph breaks must give equal graphs.
	Trace func(ctx context.Context, b *ir.Builder, inputs []*ir.Value) []*ir.Value
	// Steps stand in for Trace in a saved graph or an ensemble. They see the
	// inputs by name, and any other name is a stored tensor, read at each run.
	// Outputs name what is fetched from them.
	Steps []Step
	// Defaults stand in for optional inputs of Steps that are left out.
	Defaults map[string]*tensor.Literal
	// Vocabulary is set if Trace has strings among its inputs or outputs. It takes and gives them as int64
	// positions in the vocabulary, which a run extends by the strings that are not there.
	Vocabulary *Vocabulary
	// Task, if set, returns a way to feed the model with texts or images, or says why there is none of that name.
	Task func(name string, attrs ops.Attrs) (*Task, error)
	// Members finds the models that Steps name.
	Members Models
	// Reads, if not nil, are the only stored tensors that Steps may read. Any other is a name that a member once gave or took.
	Reads []string
	// GPUs, if not nil, are the only ones that auto and cuda choose for an inference.
	GPUs []string
	// Pin keeps the weights on a device once they are there.
	Pin bool
	// Owner, if set, is the model that this one is a variant of. The two share their
	// weights, count and are evicted as one, and the variant is forgotten with its owner.
	Owner *Model

	id atomic.Uint64
}

var modelCount atomic.Uint64

func (m *Model) identity() uint64 {
	if m.id.Load() == 0 {
		m.id.CompareAndSwap(0, modelCount.Add(1))
	}
	return m.id.Load()
}

// Root returns the model's owner, or else the model itself, which may be nil.
func (m *Model) Root() *Model {
	if m != nil && m.Owner != nil {
		return m.Owner
	}
	return m
}

// Owners says which model each constant of a graph belongs to.
type Owners struct {
	// ByConstant is set where a graph has several models. Default, which may be nil, has the others.
	ByConstant map[*ir.Constant]*Model
	Default    *Model
}

// Of returns the owner of what is derived from a graph's constants.
func (o Owners) Of(g *ir.Graph) *Model {
	for _, v := range g.Values {
		if c, ok := v.Attr.(*ir.Constant); ok && o.ByConstant[c] != nil {
			return o.ByConstant[c]
		}
	}
	return o.Default
}

// unknownPort says that a model lacks an input or an output, and which it has.
func unknownPort(m *Model, kind, name string, ports []ir.Port) error {
	const shown = 12
	var names []string
	for _, p := range ports[:min(len(ports), shown)] {
		names = append(names, fmt.Sprintf("%.60q", p.Name))
	}
	if len(ports) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(ports)-shown))
	}
	return invalidf("model %q has no %s %.100q; it has %s", m.Name, kind, name, strings.Join(names, ", "))
}

func invalidf(format string, args ...any) error { return fault.Errorf(fault.Invalid, format, args...) }
