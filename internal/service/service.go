// Package service is what every transport calls. A codec (HTTP, WebSocket, gRPC) opens a Scope for
// each message, decodes it, makes a typed call, and encodes the result. Roles, admission, host
// memory, errors and telemetry are dealt with here, once.
package service

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
)

// Config is what a Service is made of.
type Config struct {
	Version string
	Log     *slog.Logger
	// Keys is nil for a server that needs none.
	Keys   *Keys
	Limits Limits
	Engine *engine.Engine
	Models *models.Repository
	// CPUOps are the operators that the engine keeps off GPUs.
	CPUOps []string
	// CPU and CUDA describe the processors.
	CPU  CPUInfo
	CUDA func() CUDAInfo
	// HostMemory is the account that bodies, decoded inputs and unsent answers count against.
	HostMemory *backend.Account
	*Devices
	// NeedGPU makes readiness depend on a usable GPU, as --strict does.
	NeedGPU bool
	// NeedModels makes it depend on every model of the first load, as --strict-readiness does.
	NeedModels bool
	Metrics    *Metrics
	// Telemetry may be nil.
	Telemetry *Telemetry
}

// Service serves calls. Until Started is called, those that compute or touch tensors wait.
type Service struct {
	Config
	lifecycle
	// largeWaiter is held by the one request that may wait for memory while it holds much.
	largeWaiter sync.Mutex
	// garbage is the memory that requests have released since it last went back to the system.
	garbage                atomic.Int64
	streams, streamsOpened atomic.Int64
}

// New returns a service that waits for Started.
func New(config Config) *Service {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	if config.Devices == nil {
		config.Devices = noDevices()
	}
	config.Limits.fillDefaults()
	s := &Service{Config: config}
	s.init()
	return s
}
