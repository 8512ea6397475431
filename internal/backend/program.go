package backend

import (
	"fmt"
	"time"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// Precision says how float32 matrix work may be computed.
type Precision string

// The precisions.
const (
	Exact Precision = "exact"
	TF32  Precision = "tf32"
	FP16  Precision = "fp16"
	BF16  Precision = "bf16"
)

// ParsePrecision reads a precision's name.
func ParsePrecision(name string) (Precision, error) {
	switch p := Precision(name); p {
	case Exact, TF32, FP16, BF16:
		return p, nil
	default:
		return "", fmt.Errorf("unknown precision %.40q; use exact, tf32, fp16 or bf16", name)
	}
}

// Target is what the compiler knows of a device. It needs no hardware.
// It never changes, and can be a map's key: the programs of equal targets share their kernels.
type Target interface {
	Traits() Traits
	// Rewrite returns what replaces a MatMul, Conv, Attention, PagedAttention, Sample or Recurrent over args, or nil to
	// keep it. It may decompose the value, fix its operands' layouts with Copy, or
	// make a Native value. What it derives from weights is computed once per device.
	// A product's weights may be an ir.QuantizedMatrix, which are expanded to floats unless it takes their codes.
	Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, precision Precision) *ir.Value
	// Fuses reports whether the target can run k, a MatMul, Conv or Native kernel with an epilogue.
	Fuses(k *Kernel) bool
	// Lower returns the launches that carry out k, one after another, and the
	// bytes of scratch memory that they share.
	Lower(k *Kernel) (launches []Launch, scratch int, err error)
}

// Traits are a target's figures.
type Traits struct {
	Device string // the plan's Backend
	// SharesHostMemory lets kernels use HostInput and HostOutput regions directly.
	SharesHostMemory bool
	// ReducedPrecision says that precisions other than Exact are honoured.
	ReducedPrecision bool
	// WritesHostFlag says that kernels set HostFlag themselves, and the backend clears it.
	WritesHostFlag bool
	// StridedStores says that a Store may have a layout, and so a kernel may read and write disjoint parts of a buffer.
	StridedStores bool
	// GatedEpilogues says that Fuses may be asked about a Kernel that IsGated.
	GatedEpilogues bool
	// EagerEpilogues says that elementwise work costs less as an epilogue than inside the reduction that reads it.
	EagerEpilogues bool
	// RewritesReductions says that Rewrite is also asked about each Reduce.
	RewritesReductions bool
	// FoldsNorms says that the target runs Moments and RowStat, and has them cheaply in epilogues.
	FoldsNorms bool
	// IntegerProducts says that Rewrite replaces each IntMatMul and IntConv, and that the QDQ form should become those.
	IntegerProducts bool
	Streams         int
	// LooseArenaBytes is how far the arena may grow so that memory is reused only by values of one size. Each
	// core then writes the part that it has in its cache, where taking a line from another costs more than computing it.
	LooseArenaBytes int
	// MaxRow is the longest row of which one kernel may both reduce and then use the result on each element.
	MaxRow int
	// MaxRecompute is the number of primitives that are worth computing again to save a kernel.
	MaxRecompute int
	// Rates returns those of work in a dtype.
	Rates func(tensor.DType, Precision) Rates
}

// Rates are operations a second that a device does not beat.
type Rates struct{ Ops, MatrixOps float64 }

// Launch is one KernelLaunch step.
type Launch struct {
	Name   string
	Config plan.LaunchConfig
	// Impl is the backend's own description of the work.
	Impl any
}

// Program is a plan and what stands behind its steps. It never changes.
//
// Regions of the arenas start at multiples of 256 bytes. When HostFlag is not
// zero after the final Barrier, the run fails with IndexOutOfRange. If the plan
// has a Flag, a Memset clears it, and the last Memcpy copies it to HostFlag.
type Program struct {
	Plan *plan.Plan
	// Tasks has an entry for each step, nil but for KernelLaunch and HostCallback.
	Tasks   []*Task
	Weights []Weight

	ArenaBytes, HostArenaBytes int
	// Events is the number of events; steps count them from 0.
	Events int
	// HostToDevice and DeviceToHost are the bytes that a run transfers, without the flag.
	HostToDevice, DeviceToHost int
	// Precision is the one in effect.
	Precision Precision
	// MinDuration is a time that no run can beat, by its counted work.
	MinDuration time.Duration
}

// Task is the work of one step.
type Task struct {
	// Kernel and Launch are set for a KernelLaunch.
	Kernel *Kernel
	Launch Launch
	// Buffers holds the region behind each of the kernel's buffer numbers.
	Buffers []plan.Region
	Scratch plan.Region

	// Graph is set for a HostCallback. Its inputs are the step's Reads, its output the step's Writes.
	Graph *ir.Graph
}

// Weight is a constant that a program reads on the device: the only output of a graph without inputs.
type Weight struct {
	Key   ir.Key
	Graph *ir.Graph
}
