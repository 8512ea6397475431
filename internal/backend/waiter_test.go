package backend_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// served returns the order in which waiters of some sizes get memory, while 90 of 100 bytes are held for a time.
func served(t *testing.T, held time.Duration, sizes ...int) (order []int) {
	synctest.Test(t, func(t *testing.T) {
		account := backend.NewAccount("cpu", 100)
		account.Charge(90)
		var mu sync.Mutex
		var waiters sync.WaitGroup
		for i, size := range sizes {
			waiters.Go(func() {
				if err := account.Await(t.Context(), size, time.Second); fault.CodeOf(err) == fault.Busy {
					return
				} else if err != nil {
					t.Error(err)
				}
				mu.Lock()
				order = append(order, i)
				mu.Unlock()
				time.Sleep(600 * time.Millisecond)
				account.Release(size)
			})
			synctest.Wait()
		}
		time.Sleep(held)
		account.Release(90)
		waiters.Wait()
	})
	return order
}

func TestWaitersAreServedInOrderForAsLongAsTheQueueMoves(t *testing.T) {
	if order := served(t, time.Millisecond, 80, 60, 95, 51); !slices.Equal(order, []int{0, 1, 2, 3}) {
		t.Errorf("the order was %v", order)
	}
}

func TestAStuckWaiterIsPassedAndGivesUp(t *testing.T) {
	if order := served(t, time.Minute, 80, 5); !slices.Equal(order, []int{1}) {
		t.Errorf("the order was %v", order)
	}
}
