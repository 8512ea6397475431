package gpu

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestDamagedOrUnwritableCacheOnlyMisses(t *testing.T) {
	key, image := [32]byte{1}, []byte("a kernel")
	cache := &diskCache{folder: t.TempDir(), limit: 1 << 20}
	cache.put(key, image)
	if !bytes.Equal(cache.get(key), image) {
		t.Fatal("the image did not come back")
	}
	file, _ := os.ReadFile(cache.path(key))
	for _, damaged := range [][]byte{nil, file[:10], file[:len(file)-1], append(file[:len(file)-1:len(file)-1], '!')} {
		if err := os.WriteFile(cache.path(key), damaged, 0o600); err != nil || cache.get(key) != nil {
			t.Errorf("a damaged file of %d bytes was used (%v)", len(damaged), err)
		}
	}
	blocked := &diskCache{folder: filepath.Join(cache.path(key), "below a file"), limit: 1 << 20}
	blocked.put(key, image)
	if blocked.get(key) != nil {
		t.Error("an unwritable cache had a hit")
	}
}

func TestCacheEvictsTheLeastRecentlyUsedOfItsOwnFiles(t *testing.T) {
	cache := &diskCache{folder: t.TempDir(), limit: 3500}
	foreign := filepath.Join(cache.folder, "notes.txt")
	if err := os.WriteFile(foreign, make([]byte, 9000), 0o600); err != nil {
		t.Fatal(err)
	}
	for i := range byte(3) {
		cache.put([32]byte{i}, make([]byte, 1000))
		if err := os.Chtimes(cache.path([32]byte{i}), time.Time{}, time.Unix(int64(i)+1, 0)); err != nil {
			t.Fatal(err)
		}
	}
	cache.get([32]byte{0})
	cache.put([32]byte{3}, make([]byte, 1000))
	for i, want := range []bool{true, false, true, true} {
		if kept := cache.get([32]byte{byte(i)}) != nil; kept != want {
			t.Errorf("kernel %d: kept is %v", i, kept)
		}
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Error(err)
	}
}
