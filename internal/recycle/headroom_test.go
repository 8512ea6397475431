package recycle

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"
)

var garbage []byte

func liveBytes() int {
	runtime.GC()
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

func TestHeadroomLastsOnlyWhileTheProcessIsBusy(t *testing.T) {
	const limit = 256 << 20
	for gogc, wanted := range map[string]int{"": limit / 16, "200": 0} {
		t.Setenv("GOGC", gogc)
		synctest.Test(t, func(t *testing.T) {
			idle := liveBytes()
			expect := func(when string, intervals, headroom int) {
				time.Sleep(time.Duration(intervals) * interval)
				synctest.Wait()
				if added := liveBytes() - idle; max(added-headroom, headroom-added) > 1<<20 {
					t.Errorf("with GOGC=%q, %s the heap has %d more bytes, not %d", gogc, when, added, headroom)
				}
			}
			go KeepHeadroom(t.Context(), limit)
			expect("while idle", 2, 0)
			garbage = make([]byte, busyBytes)
			garbage = nil
			expect("under load", 1, wanted)
			expect("in a short pause", calmIntervals-1, wanted)
			expect("after the load", 1, 0)
		})
	}
}
