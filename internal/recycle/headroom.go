package recycle

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// mostHeadroom bounds the further garbage between two collections of a busy process.
	mostHeadroom = 32 << 20
	// busyBytes is what a busy process allocates in each interval, at least.
	busyBytes, interval = 8 << 20, 250 * time.Millisecond
	// calmIntervals in a row end a busy time.
	calmIntervals = 4
)

// KeepHeadroom spaces out garbage collections for as long as the process allocates quickly, and returns when ctx ends.
//
// Stored tensors and weights lie outside Go's heap, which is therefore small. A busy server would collect it dozens of
// times a second, and each time hand pages to the system that the next request faults in again. GOGC, if set, rules alone.
func KeepHeadroom(ctx context.Context, memoryLimit int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	// A ballast counts as live memory. Unlike a higher GOGC, it adds the same to a heap of any size.
	var ballast []byte
	for before, calm := allocated(), 0; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			runtime.KeepAlive(ballast)
			return
		}
		isBusy := allocated()-before >= busyBytes
		calm++
		if isBusy {
			calm = 0
		}
		switch {
		case isBusy && ballast == nil:
			ballast = make([]byte, min(memoryLimit/16, mostHeadroom))
		case calm == calmIntervals && ballast != nil:
			ballast = nil
			debug.FreeOSMemory()
		}
		before = allocated()
	}
}

func allocated() uint64 {
	sample := [1]metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample[:])
	return sample[0].Value.Uint64()
}
