package engine

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/store"
)

// Config sets an engine up. Only CPU is required.
type Config struct {
	// CPU, like the GPUs, is closed with the engine.
	CPU backend.Backend
	// OpenGPUs is called once, in the background. Its error, with a code such as
	// fault.NoDriver, is the reason that answers give for running on the CPU.
	OpenGPUs func() ([]backend.Backend, error)
	// TargetFor returns the target of a GPU architecture, such as 90, for plans without a device.
	TargetFor func(arch int) (backend.Target, error)

	// Placement and Precision are the defaults. No request can switch Strict off.
	Placement
	Precision backend.Precision
	// CPUOps names operators that are kept off GPUs.
	CPUOps []string
	// Precompile has a model's kernels for other sizes built in the background, which pays in a process that lasts.
	Precompile bool

	// DataDir holds what is persisted, and TensorsDir files that are loaded at start.
	DataDir, TensorsDir string
	ReadOnly            bool
	Limits              Limits

	Hub     *events.Hub
	Monitor *events.Monitor
	Log     *slog.Logger
	// Observe, if set, is called on the request's goroutine at the end of each
	// run and inference. model is nil for a run.
	Observe func(ctx context.Context, model *Model, report *Report, err error)
}

// Limits bound what requests may ask. A zero field takes its default.
type Limits struct {
	Tensors, Sessions int
	SessionIdle       time.Duration
	Rank, Steps       int
	// Waiting bounds the requests that wait for a device, a name or memory.
	Waiting int
	RunTime time.Duration
	// MemoryWait is how long a request waits for memory that others in flight hold.
	MemoryWait time.Duration
	// Plans bounds the cached plans of all runs together, and those of each model. A large graph counts as several.
	Plans int
	// ModelIdle, if not zero, is the time after which unused weights and plans are dropped.
	ModelIdle time.Duration
}

// DefaultLimits returns the limits of a server with no flags.
func DefaultLimits() Limits { return Limits{}.filled() }

func (l Limits) filled() Limits {
	return Limits{
		Tensors:     cmp.Or(l.Tensors, store.DefaultMaxTensors),
		Sessions:    cmp.Or(l.Sessions, store.DefaultMaxSessions),
		SessionIdle: cmp.Or(l.SessionIdle, store.DefaultSessionIdle),
		Rank:        cmp.Or(l.Rank, 12),
		Steps:       cmp.Or(l.Steps, 10_000),
		Waiting:     cmp.Or(l.Waiting, 4096),
		RunTime:     cmp.Or(l.RunTime, time.Minute),
		MemoryWait:  cmp.Or(l.MemoryWait, 10*time.Second),
		Plans:       cmp.Or(l.Plans, 512),
		ModelIdle:   l.ModelIdle,
	}
}

func (l Limits) ofScripts() bind.Limits { return bind.Limits{Rank: l.Rank, Steps: l.Steps} }
