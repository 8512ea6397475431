package trace

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
)

// Work is what a graph asks of a processor.
type Work struct{ Elements, MatrixOps float64 }

// WorkOf counts a graph's work.
func WorkOf(g *ir.Graph) (w Work) {
	for _, v := range g.Values {
		if v.Op == ir.Input || v.Op == ir.Const || v.Op == ir.View {
			continue
		}
		elements := v.Elements()
		for _, arg := range v.Args {
			if v.Op != ir.Gather {
				elements = max(elements, arg.Elements())
			}
		}
		cost := float64(elements)
		if v.Op == ir.ArgSort {
			cost *= math.Log2(float64(2 + elements))
		}
		if body, rounds := v.Inner(); body != nil {
			cost += float64(rounds) * WorkOf(body).Elements
		}
		w.Elements, w.MatrixOps = w.Elements+cost, w.MatrixOps+v.MatrixOps()
	}
	for _, out := range g.Outputs {
		w.Elements += float64(out.Elements())
	}
	return w
}

// IsLight reports whether any CPU could finish the work in about the time that a GPU takes to answer at all.
func (w Work) IsLight() bool { return w.Elements <= 1<<18 && w.MatrixOps <= 1<<23 }
