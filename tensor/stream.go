package tensor

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

// chunkBytes is how much is converted at a time: small enough to stay in the processor's cache.
const chunkBytes = 256 << 10

// Stream is a tensor whose elements are still to be read.
//
// Reading yields exactly Shape.Bytes(DType) bytes, row-major and little-endian.
// A file that is cut off or goes on too long fails before the last of them is
// delivered, so a reader that got them all has a whole tensor.
// For strings it yields a Tensor's Data.
type Stream struct {
	DType DType
	Shape Shape
	io.Reader

	whole *Tensor // set if the elements are in memory already
}

// Stream returns t as a stream that shares its memory.
func (t *Tensor) Stream() *Stream {
	return &Stream{DType: t.DType, Shape: t.Shape, Reader: bytes.NewReader(t.Data), whole: t}
}

// ReadAll reads a stream, of which nothing was read yet, into host memory. It
// allocates what the header claims: check Shape first if the source is not trusted.
func (s *Stream) ReadAll() (*Tensor, error) {
	if s.whole != nil {
		return s.whole, nil
	}
	if s.DType == String {
		data, err := io.ReadAll(s)
		if err != nil {
			return nil, err
		}
		return ParseStrings(s.Shape, data)
	}
	t := New(s.DType, s.Shape)
	if _, err := io.ReadFull(s, t.Data); err != nil {
		return nil, err
	}
	return t, nil
}

// payload reads the elements of a binary file, and checks their number.
type payload struct {
	source     io.Reader
	size, left int
	// atEnd runs before the last bytes are delivered.
	atEnd func() error
	err   error
}

// newPayload returns the stream of a binary file's elements. If there are none it runs atEnd at once.
func newPayload(source io.Reader, dtype DType, shape Shape, atEnd func() error) (*Stream, error) {
	size := shape.Bytes(dtype)
	s := &Stream{DType: dtype, Shape: shape, Reader: &payload{source: source, size: size, left: size, atEnd: atEnd}}
	if size == 0 {
		return s, atEnd()
	}
	if dtype == Bool {
		s = s.mapChunks(Bool, func(out, in *Tensor, _ int) error {
			copy(out.Data, in.Data)
			normalizeBools(out.Data)
			return nil
		})
	}
	return s, nil
}

func (p *payload) Read(buffer []byte) (int, error) {
	if p.err != nil {
		return 0, p.err
	}
	if p.left == 0 {
		return 0, io.EOF
	}
	n, err := p.source.Read(buffer[:min(len(buffer), p.left)])
	p.left -= n
	switch {
	case err != nil && !isEnd(err):
		p.err = err
	case p.left == 0:
		p.err = p.atEnd()
	case err != nil:
		p.err = wrongSize(int64(p.size-p.left), int64(p.size))
	}
	if p.err != nil {
		return 0, p.err
	}
	return n, nil
}

func isEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func wrongSize(have, need int64) error {
	if have < need {
		return invalidf("the data is cut off: it has %d bytes, and its dtype and shape need %d", have, need)
	}
	return invalidf("the data goes on after the %d bytes that its dtype and shape need", need)
}

// expectEnd fails if source, which has delivered size bytes of data, holds more.
func expectEnd(source io.Reader, size int64) error {
	switch _, err := io.ReadFull(source, make([]byte, 1)); {
	case err == nil:
		return wrongSize(size+1, size)
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}

// chunkMapper passes a stream through a function, one chunk at a time.
type chunkMapper struct {
	source    *Stream
	in, out   *Tensor
	apply     func(out, in *Tensor, first int) error
	done, all int
	ready     []byte
	err       error
}

// mapChunks returns the stream of what apply makes of each chunk; first is the index of the chunk's first element.
func (s *Stream) mapChunks(dtype DType, apply func(out, in *Tensor, first int) error) *Stream {
	count := min(s.Shape.Elements(), chunkBytes/8)
	return &Stream{DType: dtype, Shape: s.Shape, Reader: &chunkMapper{
		source: s, in: New(s.DType, Shape{count}), out: New(dtype, Shape{count}), apply: apply, all: s.Shape.Elements(),
	}}
}

func (m *chunkMapper) Read(buffer []byte) (int, error) {
	if len(m.ready) == 0 && m.err == nil {
		m.err = m.nextChunk()
	}
	if m.err != nil {
		return 0, m.err
	}
	n := copy(buffer, m.ready)
	m.ready = m.ready[n:]
	return n, nil
}

func (m *chunkMapper) nextChunk() error {
	count := min(m.all-m.done, m.in.Len())
	if count == 0 {
		return io.EOF
	}
	in, out := m.in.head(count), m.out.head(count)
	if _, err := io.ReadFull(m.source, in.Data); err != nil {
		return err
	}
	if err := m.apply(out, in, m.done); err != nil {
		return err
	}
	m.done += count
	m.ready = out.Data
	return nil
}

// head returns the first count elements as a vector that shares t's memory.
func (t *Tensor) head(count int) *Tensor {
	return &Tensor{DType: t.DType, Shape: Shape{count}, Data: t.Data[:count*t.DType.Size()]}
}

func (s *Stream) convertedTo(dtype DType) *Stream {
	if dtype == 0 || dtype == s.DType {
		return s
	}
	return s.mapChunks(dtype, convertExact)
}

func (s *Stream) byteSwapped() *Stream {
	return s.mapChunks(s.DType, func(out, in *Tensor, _ int) error {
		copy(out.Data, in.Data)
		for element := range slices.Chunk(out.Data, s.DType.Size()) {
			slices.Reverse(element)
		}
		return nil
	})
}
