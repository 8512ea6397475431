// Package compile turns a graph into a program for one target.
package compile

import (
	"errors"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// Options are what a program is specialised to, besides its graph and target.
type Options struct {
	Precision backend.Precision
	// HostInputs and HostOutputs say, by number, which are in host memory. The
	// others, and those beyond the lists, are in buffers on the device.
	HostInputs, HostOutputs []bool
	// OnHost, if not nil, names the operators (by ir.Origin's Op) that run as host callbacks.
	OnHost func(op string) bool
	// Unfused gives each primitive a kernel of its own, for tests to compare with.
	Unfused bool
}

// Compile returns g's program.
func Compile(g *ir.Graph, target backend.Target, options Options) (*backend.Program, error) {
	return nil, errors.ErrUnsupported
}
