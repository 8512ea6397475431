package onnx

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// smallestMapped is the size from which a file is worth mapping.
const smallestMapped = 8 << 20

// contents holds the bytes of a file. A mapping lasts while its contents are reachable.
type contents struct {
	data   []byte
	mapped bool
}

// weight returns a constant for t, whose data lies within c.
func (c *contents) weight(t tensor.Tensor) *ir.Constant {
	// A pointer to the tensor keeps all of this struct alive, and with it the mapping,
	// so plans and runs may outlive the model.
	held := &struct {
		tensor.Tensor
		file *contents
	}{t, c}
	weight := ir.NewWeight(&held.Tensor)
	if c.mapped {
		weight.Evict = func() { held.file.evict() }
	}
	return weight
}

// Open loads a model from a file, with its external data, which must lie within
// the file's folder. The files may change or vanish afterwards.
//
// A large file is copied to a nameless temporary one, which is mapped: weights
// then take memory only while a device reads them. Mapping the original would
// let whoever overwrites it change the answers, or crash the process. Where
// there is no room for the copy, the file is read into memory.
func Open(path string, options Options) (*Model, error) {
	reader := fileReader{limit: options.MaxBytes}
	main, err := reader.read(os.OpenFile, path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", quote(filepath.Base(path)), err)
	}
	defer main.evict()
	return load(main, func(location string) (*contents, error) {
		folder, err := os.OpenRoot(filepath.Dir(path)) // refuses symbolic links that lead out
		if err != nil {
			return nil, withoutPath(err)
		}
		defer folder.Close()
		return reader.read(folder.OpenFile, location)
	}, options)
}

type fileReader struct{ total, limit int64 }

func (r *fileReader) read(open func(string, int, fs.FileMode) (*os.File, error), path string) (*contents, error) {
	f, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a named pipe would wait
	if err != nil {
		return nil, withoutPath(err)
	}
	defer f.Close()
	before, err := f.Stat()
	if err != nil {
		return nil, withoutPath(err)
	}
	if !before.Mode().IsRegular() {
		return nil, invalidf("it is not a regular file")
	}
	r.total += before.Size()
	if r.limit > 0 && r.total > r.limit {
		return nil, invalidf("the model's files take more than the limit of %d bytes", r.limit)
	}
	c, err := snapshot(f, before.Size())
	if after, statErr := f.Stat(); statErr == nil && (after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())) {
		return nil, invalidf("it changed while it was read; load it again once it is complete")
	}
	return c, withoutPath(err)
}

func snapshot(f *os.File, size int64) (*contents, error) {
	if size >= smallestMapped {
		if c, err := mapCopy(f, size); err == nil {
			return c, nil
		}
	}
	data := make([]byte, size)
	_, err := io.ReadFull(io.NewSectionReader(f, 0, size), data)
	return &contents{data: data}, err
}

// withoutPath drops the path from an error, since a model's text must be escaped and a server's folders are its own.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
