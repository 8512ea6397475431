package nap_test

import (
	"testing"
	"time"

	"github.com/tensord/tensord/internal/nap"
)

func TestANapIsNeverShort(t *testing.T) {
	for _, length := range []time.Duration{-time.Hour, 0, 200 * time.Microsecond, nap.TimerSlack, 3500 * time.Microsecond} {
		end := time.Now().Add(length)
		nap.Until(end)
		if time.Now().Before(end) {
			t.Errorf("a nap of %v ended early", length)
		}
	}
}

func BenchmarkSleepOf200Microseconds(b *testing.B) {
	const length = 200 * time.Microsecond
	b.Run("nap", func(b *testing.B) {
		for b.Loop() {
			nap.Until(time.Now().Add(length))
		}
	})
	b.Run("timer", func(b *testing.B) {
		for b.Loop() {
			time.Sleep(length)
		}
	})
}
