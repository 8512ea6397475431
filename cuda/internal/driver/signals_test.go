//go:build cgo && linux

package driver

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// A handler without SA_ONSTACK crashes the process when its signal finds a thread in Go code.
func TestSignalsStillArriveAfterCompiling(t *testing.T) {
	nvrtc, err := OpenNVRTC(nil, 0)
	if err != nil {
		t.Skipf("needs NVRTC, whose folder %s can name", PathVariable)
	}
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ)
	defer signal.Stop(arrived)
	compile := func() {
		if _, err := nvrtc.Compile("__global__ void k(int *x) { *x = 1; }", 80); err != nil {
			t.Error(err)
		}
	}
	compile()

	var others sync.WaitGroup
	var thread atomic.Int64
	for range 3 {
		others.Go(compile)
	}
	others.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		thread.Store(int64(syscall.Gettid()))
		for thread.Load() != 0 { //nolint:revive // it must be running Go code
		}
	})
	for thread.Load() == 0 {
		runtime.Gosched()
	}
	for range 10 {
		for _, number := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ} {
			if err := syscall.Tgkill(os.Getpid(), int(thread.Load()), number); err != nil {
				t.Fatal(err)
			}
			if got := <-arrived; got != number {
				t.Errorf("sent %v, got %v", number, got)
			}
		}
	}
	thread.Store(0)
	others.Wait()
}
