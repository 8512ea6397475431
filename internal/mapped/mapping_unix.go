//go:build unix

package mapped

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

func mapFile(f *os.File, size int64) (*File, error) {
	data, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	file := &File{Data: data, mapped: true}
	runtime.AddCleanup(file, func(data []byte) { _ = unix.Munmap(data) }, data)
	return file, nil
}

// Evict takes a mapped file out of the process's memory. It takes the whole file,
// since reading one weight maps its neighbours too. They come back when they are read.
func (f *File) Evict() {
	if f.mapped {
		_ = unix.Madvise(f.Data, unix.MADV_DONTNEED) // only advice
		runtime.KeepAlive(f)
	}
}
