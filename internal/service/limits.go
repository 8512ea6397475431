package service

import (
	"cmp"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
)

// Limits bound what one request may ask of a transport. A zero field takes its default.
type Limits struct {
	// JSONBytes bounds a body that is read whole, JSON or CSV, after decompression.
	JSONBytes int
	// JSONDepth bounds how deep arrays and objects nest.
	JSONDepth int
	// JSONValues bounds the tensor values in a JSON answer.
	JSONValues int
	// Waiting bounds the requests that have arrived and are not yet answered.
	Waiting int
	// Streams bounds the open sockets for work and gRPC streams.
	Streams int
	// SlowClient is the time in which a client must send or take each MiB, and send its headers.
	SlowClient time.Duration
	// MemoryWait is how long a request waits for host memory that others in flight hold.
	MemoryWait time.Duration
}

// DefaultLimits returns the limits of a server with no flags.
func DefaultLimits() Limits {
	return Limits{
		JSONBytes:  256 << 20,
		JSONDepth:  jsonscan.DefaultMaxDepth,
		JSONValues: 16_000_000,
		Waiting:    4096,
		Streams:    10_000,
		SlowClient: 30 * time.Second,
		MemoryWait: 10 * time.Second,
	}
}

func (l *Limits) fillDefaults() {
	defaults := DefaultLimits()
	l.JSONBytes = cmp.Or(l.JSONBytes, defaults.JSONBytes)
	l.JSONDepth = cmp.Or(l.JSONDepth, defaults.JSONDepth)
	l.JSONValues = cmp.Or(l.JSONValues, defaults.JSONValues)
	l.Waiting = cmp.Or(l.Waiting, defaults.Waiting)
	l.Streams = cmp.Or(l.Streams, defaults.Streams)
	l.SlowClient = cmp.Or(l.SlowClient, defaults.SlowClient)
	l.MemoryWait = cmp.Or(l.MemoryWait, defaults.MemoryWait)
}

// CheckJSONValues refuses a JSON answer with too many values.
func (sc *Scope) CheckJSONValues(count int) error {
	if limit := sc.service.Limits.JSONValues; count > limit {
		return fault.Errorf(fault.AnswerTooLarge, "the answer would hold %d values, above the limit of %d for JSON (--max-json-values); "+
			"keep the result on the server with store, download a part with ?rows=, or ask for ?format=npy", count, limit)
	}
	return nil
}
