package events

import (
	"math"
	"os"
	"strconv"
	"strings"
	"time"
)

const hostID = "cpu"

// hostSensor reads the machine's memory and processor use from /proc. Where
// that is absent its readings are empty.
type hostSensor struct{ busy, total uint64 }

func (*hostSensor) reconnect() error { return nil }

func (h *hostSensor) poll() Telemetry {
	t := Telemetry{Time: time.Now().UTC()}
	if text, err := os.ReadFile("/proc/meminfo"); err == nil {
		total, free := numbersAfter(string(text), "MemTotal:"), numbersAfter(string(text), "MemAvailable:")
		if len(total) == 1 && len(free) == 1 && free[0] <= total[0] {
			t.MemoryTotal, t.MemoryFree, t.MemoryUsed = new(total[0]<<10), new(free[0]<<10), new((total[0]-free[0])<<10)
		}
	}
	if text, err := os.ReadFile("/proc/stat"); err == nil {
		t.Utilization = h.utilization(numbersAfter(string(text), "cpu "))
	}
	return t
}

// utilization returns the busy share of the ticks since the last reading.
func (h *hostSensor) utilization(ticks []uint64) *float64 {
	// Later columns count guests, whose ticks the first eight already include.
	const idle, ioWait, columns = 3, 4, 8
	if len(ticks) < columns {
		return nil
	}
	before := *h
	h.total = 0
	for _, n := range ticks[:columns] {
		h.total += n
	}
	h.busy = h.total - ticks[idle] - ticks[ioWait]
	if h.total <= before.total || h.busy < before.busy {
		return nil
	}
	return new(min(100, math.Round(100*float64(h.busy-before.busy)/float64(h.total-before.total))))
}

// numbersAfter returns the numbers on the first line that starts with prefix.
func numbersAfter(text, prefix string) (numbers []uint64) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			for field := range strings.FieldsSeq(rest) {
				if n, err := strconv.ParseUint(field, 10, 64); err == nil {
					numbers = append(numbers, n)
				}
			}
			break
		}
	}
	return numbers
}
