package mapped

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
)

// Spool reads a stream to its end. A large one goes to a nameless temporary file, which is mapped.
// reserve is asked before memory is taken for a small one, or for one that finds no room on disk.
func Spool(r io.Reader, reserve func(bytes int) error) (*File, error) {
	head, err := io.ReadAll(io.LimitReader(r, smallestMapped))
	if err != nil {
		return nil, err
	}
	if len(head) < smallestMapped {
		return &File{Data: head}, reserve(len(head))
	}
	private, err := createPrivate()
	if err != nil {
		return inMemory(io.MultiReader(bytes.NewReader(head), r), reserve)
	}
	defer private.Close()
	var size int64
	for chunk := head; len(chunk) > 0; {
		if _, err := private.Write(chunk); err != nil {
			return inMemory(io.MultiReader(io.NewSectionReader(private, 0, size), bytes.NewReader(chunk), r), reserve)
		}
		size += int64(len(chunk))
		chunk, err = fill(r, head)
		if err != nil {
			return nil, err
		}
	}
	if file, err := mapFile(private, size); err == nil {
		return file, nil
	}
	return inMemory(io.NewSectionReader(private, 0, size), reserve)
}

// fill reads until the buffer is full or r has ended. Unlike io.ReadFull it tells that end from r's own io.ErrUnexpectedEOF.
func fill(r io.Reader, buffer []byte) ([]byte, error) {
	for done := 0; done < len(buffer); {
		n, err := r.Read(buffer[done:])
		done += n
		if errors.Is(err, io.EOF) {
			return buffer[:done], nil
		} else if err != nil {
			return nil, err
		}
	}
	return buffer, nil
}

func inMemory(r io.Reader, reserve func(bytes int) error) (*File, error) {
	var chunks [][]byte
	for {
		chunk, err := fill(r, make([]byte, smallestMapped))
		if err == nil {
			err = reserve(len(chunk))
		}
		if err != nil {
			return nil, err
		}
		if len(chunk) == 0 {
			return &File{Data: slices.Concat(chunks...)}, nil
		}
		chunks = append(chunks, chunk)
	}
}

func createPrivate() (*os.File, error) {
	private, err := os.CreateTemp("", "tensord-model-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(private.Name()); err != nil {
		return nil, errors.Join(err, private.Close())
	}
	return private, nil
}

// ReadAt copies from the file. Read from end to end, only a few MiB of a mapped one are in memory at a time.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	const stretch = 4 << 20
	n, err := bytes.NewReader(f.Data).ReadAt(p, offset)
	if offset/stretch != (offset+int64(n))/stretch {
		f.Evict()
	}
	runtime.KeepAlive(f)
	return n, err
}

// Reader returns the file's bytes from its start.
func (f *File) Reader() *io.SectionReader { return io.NewSectionReader(f, 0, int64(len(f.Data))) }
