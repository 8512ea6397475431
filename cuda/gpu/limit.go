package gpu

import (
	"log/slog"
	"os"
	"regexp"
	"strconv"

	"github.com/tensord/tensord/cuda/internal/driver"
)

// memoryLimit returns the limit that was asked for, as far as the GPU can honor it, or 90% of what it has free.
func (d *device) memoryLimit(p driver.Properties, free int) int {
	most := free
	if p.Integrated { // its memory is the host's, and the driver counts the page cache as used
		free, most = min(max(free, hostAvailable()), p.MemoryBytes), p.MemoryBytes
	}
	switch asked := d.options.MemoryLimit; {
	case asked == 0:
		return free / 10 * 9
	case asked > most:
		slog.Warn("the memory limit is more than the GPU has, and was lowered", "device", d.info.ID, "asked_bytes", asked, "limit_bytes", most)
		return most
	default:
		return asked
	}
}

// hostAvailable returns the bytes that the host could give without swapping, or 0.
func hostAvailable() int {
	text, _ := os.ReadFile("/proc/meminfo")
	match := regexp.MustCompile(`MemAvailable:\s*(\d+) kB`).FindSubmatch(text)
	if match == nil {
		return 0
	}
	kibibytes, _ := strconv.Atoi(string(match[1]))
	return kibibytes << 10
}
