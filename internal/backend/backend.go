// Package backend holds what the engine, the compiler and the backends share.
package backend

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/tensord/tensord/plan"
)

// Device names a backend's processor.
type Device struct {
	ID   string // "cpu" or "cuda:N"
	UUID string // as NVML writes it; empty for the CPU
	Name string
	GPU  bool
}

// Backend is one device. All its methods are safe for concurrent use, and each
// returns only when the device has finished with the memory that it was given.
type Backend interface {
	Device() Device
	Target() Target
	// Memory counts the device's buffers and the working memory of its runs.
	Memory() *Account

	// Alloc returns a buffer of undefined content with one reference, aligned to 64 bytes at least.
	Alloc(size int) (*Buffer, error)
	// Upload fills size bytes of dst from r, and never holds them whole on the host.
	Upload(ctx context.Context, dst *Buffer, offset, size int, r io.Reader) error
	// Download writes size bytes of src to w, likewise.
	Download(ctx context.Context, w io.Writer, src *Buffer, offset, size int) error
	// Copy copies between two of this device's buffers.
	Copy(ctx context.Context, dst *Buffer, dstOffset int, src *Buffer, srcOffset, size int) error

	// Load builds the kernels of a program that was compiled for this backend's Target.
	Load(ctx context.Context, p *Program) (Executable, error)

	// Check runs a small kernel and compares its answer.
	Check(ctx context.Context) error
	// Fault returns the error, if any, that this process cannot recover the device from. It never blocks.
	Fault() error
	Close() error
}

// ErrReplan marks the error of a Load or a Run that the device has learnt from. Its Target has changed, and a program
// that is compiled anew goes without what failed. The run may have written to its outputs.
var ErrReplan = errors.New("a part of the plan was refused")

// ErrNotYet marks a failure to open devices that can pass by itself, so that it is worth trying again.
var ErrNotYet = errors.New("has not started yet")

// Precompiler is a Backend whose kernels are slow to build, and can be built before they are needed.
type Precompiler interface {
	// Precompile starts on the kernels that a Load of the program would build, and returns at once.
	Precompile(p *Program)
}

// Executable is a loaded program. Any number of runs may use it at once.
type Executable interface {
	// Run executes the plan's steps. If ctx ends first it may return at once with
	// ctx's error; it has then retained the run's buffers until the device is done,
	// and no longer touches the run's host memory.
	Run(ctx context.Context, run *Run) error
	// Close frees the executable once its runs have ended.
	Close()
}

// Run binds a program's memory for one execution.
type Run struct {
	// Inputs and Outputs are indexed as in the graph. The caller allocates the
	// outputs. An input that the graph does not read may be left empty.
	Inputs, Outputs []Arg
	// Weights holds the buffer of each of Program.Weights.
	Weights []*Buffer
	// Call serves the HostCallback at an index of the plan's steps. It is called on
	// the goroutine of Run, with the bytes of the step's Reads and Writes.
	Call func(ctx context.Context, step int, reads, writes [][]byte) error
	// Profile, if not nil, has an entry for each step, which Run fills.
	Profile []plan.Timing
	// Frugal says that the run is one of a steady many, so that processor time counts for more than its last microseconds.
	Frugal bool
	// Queued is set to the time that the run waited for the device.
	Queued time.Duration
}

// Arg is a tensor's bytes: at the start of a Buffer, or in Host, as the
// program's placement says. Host is aligned to the tensor's element size.
type Arg struct {
	Buffer *Buffer
	Host   []byte
}
