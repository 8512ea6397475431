//go:build unix

package onnx

import (
	"io"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// mapCopy maps a copy of f that no one else can reach.
func mapCopy(f *os.File, size int64) (*contents, error) {
	private, err := os.CreateTemp("", "tensord-model-")
	if err != nil {
		return nil, err
	}
	defer private.Close()
	if err := os.Remove(private.Name()); err != nil {
		return nil, err
	}
	if _, err := io.CopyN(private, f, size); err != nil {
		return nil, err
	}
	data, err := unix.Mmap(int(private.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	c := &contents{data: data, mapped: true}
	runtime.AddCleanup(c, func(data []byte) { _ = unix.Munmap(data) }, data)
	return c, nil
}

// evict takes a mapped file out of the process's memory. It takes the whole file,
// since reading one weight maps its neighbours too. They come back when they are read.
func (c *contents) evict() {
	if c.mapped {
		_ = unix.Madvise(c.data, unix.MADV_DONTNEED) // only advice
		runtime.KeepAlive(c)
	}
}
