package cpu

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

func (a *arenas) idleBytes() (total int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, idle := range a.idle {
		total += cap(idle.bytes)
	}
	return total
}

func mustGet(t *testing.T, a *arenas, size int) block {
	t.Helper()
	b, err := a.get(size)
	if err != nil || len(b.bytes) != size {
		t.Fatalf("got %d of %d bytes: %v", len(b.bytes), size, err)
	}
	return b
}

func TestArenaServesTheNextRunAndThenExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &arenas{account: backend.NewAccount(deviceID, 64<<20)}
		first := mustGet(t, a, 4<<20)
		a.put(first)
		second := mustGet(t, a, 3<<20)
		if &second.bytes[0] != &first.bytes[0] {
			t.Error("the second run got fresh memory")
		}
		a.put(second)
		time.Sleep(3 * arenaLinger)
		if used, _, _ := a.account.Usage(); used != 0 || a.idleBytes() != 0 {
			t.Errorf("%d bytes are counted, and %d idle", used, a.idleBytes())
		}
	})
}

func TestIdleArenasStayUnderTheLimit(t *testing.T) {
	a := &arenas{account: backend.NewAccount(deviceID, 8<<20)}
	defer a.shrink(0)
	a.put(mustGet(t, a, 3<<20))
	large := mustGet(t, a, 7<<20)
	defer a.put(large)
	if idle := a.idleBytes(); idle != 0 {
		t.Errorf("%d bytes lie idle beside 7 MiB of 8", idle)
	}
	if _, err := a.get(2 << 20); fault.CodeOf(err) != fault.Busy {
		t.Errorf("got %v", err)
	}
}
