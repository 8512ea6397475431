package handlers

import (
	"bytes"
	"io"
	"os"
)

// spoolHeadBytes is how much of a spool stays in memory.
const spoolHeadBytes = 8 << 20

// spool keeps a body whose length is not known yet, so that one which proves too long has taken little memory.
// What follows its head goes to a nameless temporary file, or back to memory where that fails.
// The file counts against the host's memory all the same, which bounds the disk that bodies take.
type spool struct {
	c          *call
	head, tail []byte
	file       *os.File
	fileBytes  int
}

func (s *spool) Write(data []byte) (int, error) {
	if s.size() == len(s.head) && len(s.head)+len(data) <= spoolHeadBytes {
		return s.hold(&s.head, data)
	}
	if s.tail == nil {
		if err := s.c.Reserve(len(data)); err != nil {
			return 0, err
		}
		if s.writeFile(data) == nil {
			s.fileBytes += len(data)
			return len(data), nil
		}
		s.c.Release(len(data))
	}
	return s.hold(&s.tail, data)
}

func (s *spool) hold(buffer *[]byte, data []byte) (int, error) {
	if need := len(*buffer) + len(data); need > cap(*buffer) {
		if err := s.c.Grow(buffer, 2*need); err != nil {
			return 0, err
		}
	}
	*buffer = append(*buffer, data...)
	return len(data), nil
}

func (s *spool) writeFile(data []byte) (err error) {
	if s.file == nil {
		s.file, err = os.CreateTemp("", "tensord-body-")
		if err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	_, err = s.file.Write(data)
	return err
}

func (s *spool) size() int { return len(s.head) + s.fileBytes + len(s.tail) }

// reader returns all that has been written.
func (s *spool) reader() io.Reader {
	return io.MultiReader(bytes.NewReader(s.head), io.NewSectionReader(s.file, 0, int64(s.fileBytes)), bytes.NewReader(s.tail))
}

// empty frees what the spool holds.
func (s *spool) empty() {
	if s.file != nil {
		s.file.Close()
	}
	s.c.Release(cap(s.head) + s.fileBytes + cap(s.tail))
	*s = spool{c: s.c}
}
