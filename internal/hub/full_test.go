//go:build linux

package hub_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/hub"
)

func TestFullDiskIsNamedAndLosesNothing(t *testing.T) {
	h := newHub(t)
	large := strings.Repeat("w", 3<<20)
	h.Put(id, map[string]string{"config.json": "{}", "model.safetensors": large})
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}
	limit := func(bytes uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: bytes, Max: usual.Max}); err != nil {
			t.Fatal(err)
		}
	}
	limit(2 << 20)
	wantFailure(t, hub.FromEnv(), id, fault.DiskFull, "free some space")
	limit(usual.Cur)
	h.Downloads()
	wantWeights(t, pull(t, id), large)
	wantDownloads(t, h, "model.safetensors bytes=2097152-")
}
