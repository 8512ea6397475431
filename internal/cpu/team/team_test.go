package team

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"
)

type jobFunc func(w *Worker, item int)

func (f jobFunc) Do(w *Worker, item int) { f(w, item) }

func newTeam(t *testing.T, threads int) *Team {
	team := New(threads)
	t.Cleanup(team.Close)
	return team
}

func begin(t *testing.T, team *Team, done <-chan struct{}) *Run {
	r := team.Begin(done)
	t.Cleanup(r.End)
	return r
}

func eventually(t *testing.T, what string, holds func() bool) {
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("it never came about that %s", what)
			return
		}
	}
}

func (t *Team) allAsleep() bool {
	for i := range t.sleepers {
		if !t.sleepers[i].asleep.Load() {
			return false
		}
	}
	return true
}

// together returns a job whose items each wait until so many have started, and then go on to a function.
func together(t *testing.T, items int32, then func(w *Worker)) Job {
	var started atomic.Int32
	return jobFunc(func(w *Worker, _ int) {
		started.Add(1)
		eventually(t, "all items ran at once", func() bool { return started.Load() == items })
		then(w)
	})
}

func TestConcurrentRunsDoEachItemOnce(t *testing.T) {
	team := newTeam(t, 4)
	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() {
			for items := range 200 {
				r, counts := team.Begin(nil), make([]int, items)
				for round := 1; round <= 3; round++ {
					r.Each(jobFunc(func(_ *Worker, item int) { counts[item]++ }), items)
					for item, count := range counts {
						if count != round {
							t.Errorf("item %d of %d was done %d times in %d jobs", item, items, count, round)
						}
					}
				}
				r.End()
			}
		})
	}
	runs.Wait()
}

func TestHelpersWakeForAJobAndSleepAfterIt(t *testing.T) {
	team := newTeam(t, 3)
	for range 3 {
		eventually(t, "the helpers slept", team.allAsleep)
		r := team.Begin(nil)
		r.Each(together(t, 3, func(*Worker) {}), 3)
		r.End()
	}
}

func TestEachRunTakesACoreFromTheHelpers(t *testing.T) {
	team := newTeam(t, 2)
	r := begin(t, team, nil)
	begin(t, team, nil)
	r.Each(jobFunc(func(w *Worker, item int) {
		time.Sleep(time.Millisecond)
		if w != &r.owner {
			t.Errorf("a helper took item %d, although both cores have a run", item)
		}
	}), 20)
}

func TestHelpersPanicReachesTheOwner(t *testing.T) {
	r := begin(t, newTeam(t, 2), nil)
	func() {
		defer func() {
			if text, _ := recover().(string); !strings.Contains(text, "broken item") {
				t.Errorf("the owner recovered %q", text)
			}
		}()
		r.Each(together(t, 2, func(w *Worker) {
			if w != &r.owner {
				panic("broken item")
			}
		}), 2)
	}()
	r.Each(together(t, 2, func(*Worker) {}), 2) // the helper lives on
}

func TestCancelEndsAJobEarly(t *testing.T) {
	const threads = 2
	done := make(chan struct{})
	cancel, started := sync.OnceFunc(func() { close(done) }), atomic.Int32{}
	begin(t, newTeam(t, threads), done).Each(jobFunc(func(*Worker, int) {
		started.Add(1)
		cancel()
	}), 1000)
	if n := started.Load(); n < 1 || n > threads {
		t.Errorf("%d items were started", n)
	}
}

func TestRunsGoOnAfterClose(t *testing.T) {
	team, count := New(3), 0
	team.Close()
	begin(t, team, nil).Each(jobFunc(func(*Worker, int) { count++ }), 10)
	if count != 10 {
		t.Errorf("%d of 10 items were done", count)
	}
}

func TestTempMemoryIsAlignedAndApart(t *testing.T) {
	var w Worker
	var blocks [][]byte
	for i, size := range []int{1, 100, 5000, 3, 70_000, 64} {
		start := w.Temp(size)
		if uintptr(start)%CacheLine != 0 {
			t.Errorf("block %d starts at %p", i, start)
		}
		blocks = append(blocks, unsafe.Slice((*byte)(start), size))
		for j := range size {
			blocks[i][j] = byte(i)
		}
	}
	for i, block := range blocks {
		if strings.Count(string(block), string(rune(i))) != len(block) {
			t.Errorf("block %d was overwritten", i)
		}
	}
}
