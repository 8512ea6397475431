// Package mapped reads models' files so that their weights take memory only while a device reads them.
package mapped

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// smallestMapped is the size from which a file is worth mapping.
const smallestMapped = 256 << 10

// File holds the bytes of a file. A mapping lasts while its File is reachable.
type File struct {
	Data   []byte
	mapped bool
}

// HeldBytes returns how much of Data stays in memory.
func (f *File) HeldBytes() int {
	if f.mapped {
		return 0
	}
	return len(f.Data)
}

// Weight returns a constant for t, whose data lies within f.
func (f *File) Weight(t tensor.Tensor) *ir.Constant {
	// A pointer to the tensor keeps all of this struct alive, and with it the mapping,
	// so plans and runs may outlive the model.
	held := &struct {
		tensor.Tensor
		file *File
	}{t, f}
	weight := ir.NewWeight(&held.Tensor)
	if f.mapped {
		weight.Evict = func() { held.file.Evict() }
	}
	return weight
}

// Reader reads the files of one model, which may change or vanish afterwards.
//
// A large file is copied to a nameless temporary one, which is mapped. Mapping the
// original would let whoever overwrites it change the answers, or crash the process.
// Where there is no room for the copy, the file is read into memory.
type Reader struct {
	// Limit bounds the files together. Zero means no bound.
	Limit int64
	// Immutable maps the originals. It is for files that are named by their content, and so never overwritten.
	Immutable bool

	total int64
}

// Read reads a file through open, which is os.OpenFile or that of an os.Root. Its errors hold no path.
func (r *Reader) Read(open func(string, int, fs.FileMode) (*os.File, error), path string) (*File, error) {
	f, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a named pipe would wait
	if err != nil {
		return nil, WithoutPath(err)
	}
	defer f.Close()
	before, err := f.Stat()
	if err != nil {
		return nil, WithoutPath(err)
	}
	if !before.Mode().IsRegular() {
		return nil, refusal("it is not a regular file")
	}
	r.total += before.Size()
	if r.Limit > 0 && r.total > r.Limit {
		return nil, refusal(fmt.Sprintf("the model's files take more than the limit of %d bytes", r.Limit))
	}
	file, err := r.snapshot(f, before.Size())
	if after, statErr := f.Stat(); statErr == nil && (after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())) {
		return nil, refusal("it changed while it was read; load it again once it is complete")
	}
	return file, WithoutPath(err)
}

func refusal(text string) error { return ir.Try(func() { ir.Failf("%s", text) }) }

func (r *Reader) snapshot(f *os.File, size int64) (*File, error) {
	if size >= smallestMapped {
		open := mapCopy
		if r.Immutable {
			open = mapFile
		}
		if file, err := open(f, size); err == nil {
			return file, nil
		}
	}
	data := make([]byte, size)
	_, err := io.ReadFull(io.NewSectionReader(f, 0, size), data)
	return &File{Data: data}, err
}

// mapCopy maps a copy of f that no one else can reach.
func mapCopy(f *os.File, size int64) (*File, error) {
	private, err := createPrivate()
	if err != nil {
		return nil, err
	}
	defer private.Close()
	if _, err := io.CopyN(private, f, size); err != nil {
		return nil, err
	}
	return mapFile(private, size)
}

// WithoutPath drops the path from an error, since a model's text must be escaped and a server's folders are its own.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
