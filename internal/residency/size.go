package residency

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/ir"
)

// Host memory is estimated from counts. The figures are twice what stays on the heap, since the collector
// lets the heap grow to twice that. TestPlansCountAsMuchAsTheyHold compares them with the real heap.
const (
	entryBytes          = 3 << 10
	tracedBytes         = 160 // for each primitive
	compiledBytes       = 256 // for each primitive
	stepBytes           = 1 << 10
	kernelBytes         = 6 << 10 // for each that differs from the others
	weightBytes         = 512
	gpuStepBytes        = 1 << 10 // more, for its nodes in CUDA graphs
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
		s.primitives += st.Graph.Len()
		s.bytes += st.Graph.Len() * tracedBytes
		for _, attr := range st.Graph.Attrs() {
			s.bytes += constantBytes(attr)
		}
	}
	return s
}

// constantBytes counts a value's attribute if it is a constant that belongs to the graph, and not to a model's file.
func constantBytes(attr any) int {
	if c, ok := attr.(*ir.Constant); ok && !c.IsWeight() {
		return constantBytesFactor * len(c.Tensor.Data)
	}
	return 0
}

func programBytes(p *backend.Program, primitives int, gpu bool) int {
	bytes := entryBytes + primitives*compiledBytes + len(p.Tasks)*stepBytes
	kernels := map[*backend.Kernel]bool{}
	for _, task := range p.Tasks {
		if task != nil {
			kernels[task.Kernel] = true
		}
	}
	bytes += len(kernels) * kernelBytes
	if gpu {
		bytes += len(p.Tasks) * gpuStepBytes
	}
	for _, w := range p.Weights {
		bytes += weightBytes
		for _, v := range w.Graph.Values {
			bytes += constantBytes(v.Attr)
		}
	}
	return bytes
}
