package cpu

import (
	"slices"
	"sync"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/fault"
)

// mapFrom is the size from which memory comes straight from the system, and goes
// back soon after it is freed: the collector would let the process grow to twice its data.
const mapFrom = 128 << 10

type block struct {
	bytes []byte
	free  func()
}

func allocate(size int) (block, error) {
	if size < mapFrom {
		return block{team.Aligned(size), func() {}}, nil
	}
	b, err := mapMemory(size)
	if err != nil {
		return b, fault.Errorf(fault.OutOfMemory, "the system refused %d bytes (%w); delete a tensor or lower --memory-limit", size, err)
	}
	return b, nil
}

// arenaLinger is how long working memory waits for another run.
const arenaLinger = time.Second

// arenas keeps the working memory of runs that have just ended, since touching
// fresh pages takes longer than most steps. Only memory in use is counted in the account.
type arenas struct {
	account *backend.Account

	mu    sync.Mutex
	idle  []idleArena // oldest first
	timer *time.Timer
}

type idleArena struct {
	block
	since time.Time
}

func (a *arenas) get(size int) (block, error) {
	if size == 0 {
		return block{}, nil
	}
	if err := a.account.Reserve(size); err != nil {
		return block{}, err
	}
	b, err := a.take(size, 2*size)
	if err != nil {
		a.account.Release(size)
	}
	return b, err
}

// take returns memory that the caller has reserved: an idle block of up to so many bytes, or a new one.
func (a *arenas) take(size, most int) (block, error) {
	if b, ok := a.reuse(size, most); ok {
		return b, nil
	}
	a.makeRoom()
	return allocate(size)
}

// buffer returns memory for a tensor that the caller has reserved. Results of a
// middling size come and go with each request, so they take turns in the same pages.
func (a *arenas) buffer(size int) (block, error) {
	const maxReused = 32 << 20
	if size < mapFrom || size > maxReused {
		a.makeRoom()
		return allocate(size)
	}
	b, err := a.take(size, size)
	return block{b.bytes, func() { a.keep(b) }}, err
}

// reuse returns the latest idle block of a size in the range.
func (a *arenas) reuse(size, most int) (block, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, idle := range slices.Backward(a.idle) {
		if room := cap(idle.bytes); room >= size && room <= most {
			a.idle = slices.Delete(a.idle, i, i+1)
			return block{idle.bytes[:size], idle.free}, true
		}
	}
	return block{}, false
}

func (a *arenas) put(b block) {
	if b.bytes == nil {
		return
	}
	a.account.Release(len(b.bytes))
	a.keep(b)
}

func (a *arenas) keep(b block) {
	const maxIdle = 64
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.idle) == maxIdle {
		a.dropOldest()
	}
	a.idle = append(a.idle, idleArena{b, time.Now()})
	if a.timer == nil {
		a.timer = time.AfterFunc(arenaLinger, a.expire)
	}
}

func (a *arenas) dropOldest() {
	a.idle[0].free()
	a.idle = slices.Delete(a.idle, 0, 1)
}

func (a *arenas) expire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.idle) > 0 && time.Since(a.idle[0].since) >= arenaLinger {
		a.dropOldest()
	}
	a.timer = nil
	if len(a.idle) > 0 {
		a.timer = time.AfterFunc(arenaLinger, a.expire)
	}
}

// close also stops the timer, which would keep the account alive, and all that it refers to.
func (a *arenas) close() {
	a.shrink(0)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
	}
}

// makeRoom frees idle arenas until they fit under the limit beside what is in use.
func (a *arenas) makeRoom() {
	used, _, limit := a.account.Usage()
	a.shrink(limit - used)
}

func (a *arenas) shrink(room int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, idle := range a.idle {
		room -= cap(idle.bytes)
	}
	for len(a.idle) > 0 && room < 0 {
		room += cap(a.idle[0].bytes)
		a.dropOldest()
	}
}
