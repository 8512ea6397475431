package residency

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/ir"
)

// Host memory is estimated from counts. The figures are twice what stays on the heap, since the collector
// lets the heap grow to twice that. TestPlansCountAsMuchAsTheyHold compares them with the real heap.
const (
	entryBytes          = 2 << 10
	tracedBytes         = 640     // for each primitive
	compiledBytes       = 1 << 10 // for each primitive
	stepBytes           = 5 << 10
	weightBytes         = 3 << 10 // for its expression
	gpuStepBytes        = 6 << 10 // more, for a kernel's source and its nodes in CUDA graphs
	derivationBytes     = 16 << 10
	compilingBytes      = 4 << 10 // for each primitive, while the compiler works
	constantBytesFactor = 2
)

// size is what a tree counts as: against MaxPlans, and against the memory limit.
type size struct{ primitives, bytes int }

func (s size) plus(other size) size {
	return size{s.primitives + other.primitives, s.bytes + other.bytes}
}

func stageSize(st *trace.Stage) size {
	s := size{primitives: 64 + st.Answer.Shape.Elements()/32, bytes: entryBytes}
	if st.Graph != nil {
		s.primitives += len(st.Graph.Values)
		s.bytes += len(st.Graph.Values)*tracedBytes + constantBytes(st.Graph)
	}
	return s
}

// constantBytes counts the constants that belong to a graph, and not to a model's file.
func constantBytes(g *ir.Graph) (bytes int) {
	for _, v := range g.Values {
		if c, ok := v.Attr.(*ir.Constant); ok && !c.IsWeight() {
			bytes += constantBytesFactor * len(c.Tensor.Data)
		}
	}
	return bytes
}

func programBytes(p *backend.Program, primitives int, gpu bool) int {
	bytes := entryBytes + primitives*compiledBytes + len(p.Tasks)*stepBytes
	if gpu {
		bytes += len(p.Tasks) * gpuStepBytes
	}
	for _, w := range p.Weights {
		bytes += weightBytes + constantBytes(w.Graph)
	}
	return bytes
}
