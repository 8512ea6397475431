package gpu

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// cacheSuffix marks our files, which are the only ones that eviction deletes.
const cacheSuffix = ".kernel"

// diskCache keeps compiled kernels, each in a file behind its checksum. It is
// only an optimisation: whatever goes wrong with it costs a compilation.
type diskCache struct {
	folder string
	limit  int64

	mu      sync.Mutex
	size    int64
	counted bool
	warned  sync.Once
}

func (c *diskCache) path(key [sha256.Size]byte) string {
	return filepath.Join(c.folder, hex.EncodeToString(key[:20])+cacheSuffix)
}

func (c *diskCache) get(key [sha256.Size]byte) []byte {
	if c.folder == "" {
		return nil
	}
	file, err := os.ReadFile(c.path(key))
	if err != nil || len(file) <= sha256.Size {
		return nil
	}
	image := file[sha256.Size:]
	if sum := sha256.Sum256(image); !bytes.Equal(sum[:], file[:sha256.Size]) {
		return nil
	}
	_ = os.Chtimes(c.path(key), time.Time{}, time.Now()) // for eviction; a read-only cache evicts nothing
	return append(image, 0)[:len(image)]                 // PTX is read up to a zero byte
}

func (c *diskCache) put(key [sha256.Size]byte, image []byte) {
	if c.folder == "" {
		return
	}
	if err := c.write(key, image); err != nil {
		c.warned.Do(func() { slog.Warn("compiled kernels cannot be kept, so each start compiles them again", "error", err) })
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.size += int64(sha256.Size + len(image))
	if !c.counted || c.size > c.limit {
		c.evict()
	}
}

// write renames a finished file into place, since other processes may share the folder.
func (c *diskCache) write(key [sha256.Size]byte, image []byte) error {
	if err := os.MkdirAll(c.folder, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(c.folder, "partial-*"+cacheSuffix)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(image)
	_, err = file.Write(append(sum[:], image...))
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), c.path(key))
	}
	if err != nil {
		_ = os.Remove(file.Name()) // eviction gets it otherwise
	}
	return err
}

// evict counts the folder, and past the limit deletes the least recently used until a tenth is free.
func (c *diskCache) evict() {
	entries, _ := os.ReadDir(c.folder)
	var files []fs.FileInfo
	c.size, c.counted = 0, true
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), cacheSuffix) {
			files, c.size = append(files, info), c.size+info.Size()
		}
	}
	if c.size <= c.limit {
		return
	}
	slices.SortFunc(files, func(x, y fs.FileInfo) int { return x.ModTime().Compare(y.ModTime()) })
	for _, file := range files {
		if c.size > c.limit/10*9 && os.Remove(filepath.Join(c.folder, file.Name())) == nil {
			c.size -= file.Size()
		}
	}
}
