package store

import (
	"encoding/binary"
	"fmt"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// Strings is the host buffer of a stored tensor of strings. Their data grows from its start, and
// the offsets of their ends from its end, so an append changes nothing that a reader sees.
type Strings []byte

const offsetBytes = 8

func stringsIn(buffer *backend.Buffer) Strings { return buffer.Host[:buffer.Size()] }

// Strings returns the elements of a tensor of that dtype. They are valid until Release.
func (t *Tensor) Strings() (Strings, error) {
	if t.Buffer == nil {
		return nil, fault.Errorf(fault.OutOfMemory, "the strings of tensor %q are on disk, since they did not fit at the start; raise --memory-limit", t.Name)
	}
	return stringsIn(t.Buffer), nil
}

// start returns where an element starts, which is where the one before it ends.
func (s Strings) start(i int) int {
	if i == 0 {
		return 0
	}
	return int(binary.NativeEndian.Uint64(s[len(s)-i*offsetBytes:]))
}

// Data returns the elements from first up to end, as a tensor's Data.
func (s Strings) Data(first, end int) []byte { return s[s.start(first):s.start(end)] }

// index records the ends of the elements of data, which lies where element first starts.
func (s Strings) index(first int, data []byte) {
	end := s.start(first)
	for element := range (&tensor.Tensor{Data: data}).Elements() {
		first, end = first+1, end+tensor.LengthBytes+len(element)
		binary.NativeEndian.PutUint64(s[len(s)-first*offsetBytes:], uint64(end))
	}
}

func (c *Content) bytes() int {
	if c.DType == tensor.String {
		return stringsIn(c.Buffer).start(c.Shape.Elements())
	}
	return c.Shape.Bytes(c.DType)
}

// FillStrings gives the content a buffer on its Backend, which is the host, for the caller to release. It
// has the strings of Extends, if that is set, and then those of data. With inPlace it may be that of Extends.
func (c *Content) FillStrings(data []byte, inPlace bool) (err error) {
	var kept []byte
	count, base := 0, c.Extends
	if base != nil {
		strings, err := base.Strings()
		if err != nil {
			return err
		}
		count = base.Shape.Elements()
		kept = strings.Data(0, count)
	}
	size := len(kept) + len(data) + offsetBytes*c.Shape.Elements()
	if base != nil && inPlace && size <= base.Buffer.Size() {
		c.Buffer = base.Buffer.Retain()
	} else {
		c.Buffer, err = allocWithSpare(c.Backend, size, base != nil)
		if err != nil {
			return err
		}
		copy(c.Buffer.Host, kept)
		stringsIn(c.Buffer).index(0, kept)
	}
	copy(c.Buffer.Host[len(kept):], data)
	stringsIn(c.Buffer).index(count, data)
	return nil
}

// allocWithSpare gives a tensor that grows a quarter more, if there is room.
func allocWithSpare(host backend.Backend, size int, grows bool) (*backend.Buffer, error) {
	if grows {
		if buffer, err := host.Alloc(size + max(size/4, 4096)); err == nil {
			return buffer, nil
		}
	}
	return host.Alloc(size)
}

// allocOn returns the memory that a persisted tensor is loaded into.
func (t *Tensor) allocOn(device backend.Backend) (*backend.Buffer, error) {
	switch {
	case t.DType != tensor.String:
		return backend.AllocLasting(device, t.Bytes)
	case device.Device().GPU:
		return nil, fault.Errorf(fault.UnsupportedDType, "strings stay on the host")
	}
	return device.Alloc(t.Bytes + offsetBytes*t.Shape.Elements())
}

func indexLoaded(t *Tensor, buffer *backend.Buffer) error {
	data := buffer.Host[:t.Bytes]
	if _, err := tensor.ParseStrings(t.Shape, data); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	stringsIn(buffer).index(0, data)
	return nil
}
