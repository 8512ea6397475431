//go:build cgo && linux

package events

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// fakeNative waits as NVML does, on synctest's clock.
type fakeNative struct {
	nvml.EventSet
	t                     *testing.T
	answers               chan nativeAnswer
	running, calls, freed atomic.Int32
	lastTimeout           atomic.Uint32
}

type nativeAnswer struct {
	xid uint64
	ret nvml.Return
}

func (f *fakeNative) Wait(ms uint32) (nvml.EventData, nvml.Return) {
	if f.running.Add(1) > 1 || f.freed.Load() > 0 {
		f.t.Error("a native wait ran beside another, or after Free")
	}
	defer f.running.Add(-1)
	f.calls.Add(1)
	f.lastTimeout.Store(ms)
	var answer nativeAnswer
	select {
	case answer = <-f.answers:
	default:
		select {
		case answer = <-f.answers:
		case <-time.After(time.Duration(ms) * time.Millisecond):
			answer.ret = nvml.ERROR_TIMEOUT
		}
	}
	return nvml.EventData{EventType: nvml.EventTypeXidCriticalError, EventData: answer.xid}, answer.ret
}

func (f *fakeNative) Free() nvml.Return {
	if f.running.Load() > 0 {
		f.t.Error("Free ran during a native wait")
	}
	f.freed.Add(1)
	return nvml.SUCCESS
}

func (f *fakeNative) after(d time.Duration, answer nativeAnswer) {
	time.AfterFunc(d, func() { f.answers <- answer })
}

// outcome is how a wait ended, and how long it took.
type outcome struct {
	xid  uint64
	err  error
	took time.Duration
}

const ms = time.Millisecond

func withSet(t *testing.T, test func(*testing.T, *fakeNative, waiter)) {
	synctest.Test(t, func(t *testing.T) {
		native := &fakeNative{t: t, answers: make(chan nativeAnswer, 1000)}
		test(t, native, waiter{&Set{native: native, slice: waitSlice, turn: make(chan struct{}, 1), closing: make(chan struct{})}})
	})
}

// waiter starts waits, and returns once they are asleep or over.
type waiter struct{ *Set }

func (w waiter) blocking(timeout time.Duration) <-chan outcome {
	return startWait(func() (Record, error) { return w.Wait(timeout) })
}

func (w waiter) cancellable(ctx context.Context, timeout time.Duration) <-chan outcome {
	return startWait(func() (Record, error) { return w.WaitContext(ctx, timeout) })
}

func startWait(wait func() (Record, error)) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		start := time.Now()
		record, err := wait()
		done <- outcome{record.Xid, err, time.Since(start)}
	}()
	synctest.Wait()
	return done
}

func cancelledAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

func TestRule02WaitYieldsOneEventAndCountsMilliseconds(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		native.answers <- nativeAnswer{xid: 13}
		native.answers <- nativeAnswer{xid: 31}
		equal(t, <-w.blocking(7*ms), outcome{xid: 13})
		equal(t, native.lastTimeout.Load(), 7)
		equal(t, <-w.cancellable(t.Context(), 2500*time.Microsecond), outcome{xid: 31})
		equal(t, native.lastTimeout.Load(), 3)
	})
}

func TestRule03ExpiryIsATimeoutError(t *testing.T) {
	withSet(t, func(t *testing.T, _ *fakeNative, w waiter) {
		equal(t, <-w.blocking(250*ms), outcome{err: ErrTimeout, took: 250 * ms})
		equal(t, <-w.cancellable(t.Context(), 250*ms), outcome{err: ErrTimeout, took: 250 * ms})
	})
}

func TestRule05WaitsTakeTurns(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		first, second, third := w.cancellable(t.Context(), 0), w.cancellable(t.Context(), 0), w.blocking(0)
		native.after(time.Second, nativeAnswer{xid: 13})
		native.after(2*time.Second, nativeAnswer{xid: 31})
		equal(t, <-first, outcome{xid: 13, took: time.Second})
		equal(t, <-second, outcome{xid: 31, took: 2 * time.Second})
		equal(t, <-third, outcome{err: ErrTimeout, took: 2 * time.Second})
	})
}

func TestRule06BlockingWaitReturnsAsSoonAsThereIsAnEvent(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		native.answers <- nativeAnswer{xid: 13}
		equal(t, <-w.blocking(time.Minute), outcome{xid: 13})
		native.after(350*ms, nativeAnswer{xid: 31})
		equal(t, <-w.blocking(time.Minute), outcome{xid: 31, took: 350 * ms})
	})
}

func TestRule07BlockingWaitWithZeroDoesNotWait(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		equal(t, <-w.blocking(0), outcome{err: ErrTimeout})
		native.answers <- nativeAnswer{xid: 13}
		equal(t, <-w.blocking(0), outcome{xid: 13})
	})
}

func TestRule08BlockingWaitMayReturnEarly(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		native.after(30*ms, nativeAnswer{ret: nvml.ERROR_TIMEOUT})
		equal(t, <-w.blocking(time.Minute), outcome{err: ErrTimeout, took: 30 * ms})
	})
}

func TestRule12OtherWorkRunsDuringACancellableWait(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		waiting := w.cancellable(t.Context(), 0)
		otherNative := &fakeNative{t: t, answers: make(chan nativeAnswer, 1)}
		other := waiter{&Set{native: otherNative, slice: waitSlice, turn: make(chan struct{}, 1)}}
		otherNative.after(10*ms, nativeAnswer{xid: 31})
		equal(t, <-other.blocking(time.Second), outcome{xid: 31, took: 10 * ms})
		native.answers <- nativeAnswer{xid: 13}
		equal(t, <-waiting, outcome{xid: 13, took: 10 * ms})
	})
}

func TestRule13CancellableWaitWithZeroHasNoLimit(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		native.after(10*time.Minute, nativeAnswer{xid: 13})
		equal(t, <-w.cancellable(t.Context(), 0), outcome{xid: 13, took: 10 * time.Minute})
	})
}

func TestRule14NegativeTimeoutIsRefused(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		equal(t, <-w.cancellable(t.Context(), -1), outcome{err: ErrNegativeTimeout})
		equal(t, <-w.blocking(-1), outcome{err: ErrNegativeTimeout})
		equal(t, native.calls.Load(), 0)
	})
}

func TestRule15CancellingEndsTheWaitWithinOneSlice(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		running, queued := w.cancellable(cancelledAfter(t, 210*ms), time.Hour), w.cancellable(cancelledAfter(t, 50*ms), 0)
		equal(t, <-queued, outcome{err: context.Canceled, took: 50 * ms})
		equal(t, <-running, outcome{err: context.Canceled, took: 300 * ms})
		equal(t, native.running.Load(), 0)
	})
}

func TestRule16EventOfACancelledSliceGoesToTheNextWait(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		for _, next := range []func() <-chan outcome{
			func() <-chan outcome { return w.blocking(0) },
			func() <-chan outcome { return w.cancellable(t.Context(), 0) },
		} {
			native.after(20*ms, nativeAnswer{xid: 13})
			equal(t, <-w.cancellable(cancelledAfter(t, 10*ms), 0), outcome{err: context.Canceled, took: 20 * ms})
			native.answers <- nativeAnswer{xid: 31}
			equal(t, <-next(), outcome{xid: 13})
			equal(t, <-next(), outcome{xid: 31})
		}
	})
}

func TestRule17TimeInTheQueueIsChargedToTheTimeout(t *testing.T) {
	withSet(t, func(t *testing.T, _ *fakeNative, w waiter) {
		w.blocking(400 * ms)
		short, long := w.cancellable(t.Context(), 150*ms), w.cancellable(t.Context(), 550*ms)
		equal(t, <-short, outcome{err: ErrTimeout, took: 150 * ms})
		equal(t, <-long, outcome{err: ErrTimeout, took: 550 * ms})
	})
}

func TestRule18ErrorOfACancelledSliceGoesToTheNextWait(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		native.after(20*ms, nativeAnswer{ret: nvml.ERROR_GPU_IS_LOST})
		equal(t, <-w.cancellable(cancelledAfter(t, 10*ms), 0), outcome{err: context.Canceled, took: 20 * ms})
		if got := <-w.blocking(0); !errors.Is(got.err, ErrGPULost) {
			t.Errorf("got %v, want ErrGPULost", got.err)
		}
		equal(t, <-w.blocking(0), outcome{err: ErrTimeout})
	})
}

func TestInterruptionsNeitherEndACancellableWaitNorSpin(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		for range 1000 {
			native.answers <- nativeAnswer{ret: nvml.ERROR_TIMEOUT}
		}
		equal(t, <-w.cancellable(t.Context(), time.Second), outcome{err: ErrTimeout, took: time.Second})
		equal(t, native.calls.Load(), 11)
	})
}

func TestCloseEndsWaitsAndFreesTheSetOnce(t *testing.T) {
	withSet(t, func(t *testing.T, native *fakeNative, w waiter) {
		running, queued := w.blocking(time.Hour), w.cancellable(t.Context(), 0)
		equal(t, w.Close(), nil)
		equal(t, w.Close(), nil)
		equal(t, <-running, outcome{err: ErrClosed, took: waitSlice})
		equal(t, <-queued, outcome{err: ErrClosed})
		equal(t, <-w.blocking(0), outcome{err: ErrClosed})
		equal(t, native.freed.Load(), 1)
	})
}
