package store

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/tensor"
)

// Disk is the device of a persisted tensor that fits in no memory.
const Disk = "disk"

// Info describes a stored tensor.
type Info struct {
	Name      string
	DType     tensor.DType
	Shape     tensor.Shape
	Device    string
	Bytes     int
	Version   int64
	ExpiresAt time.Time // zero without a ttl
	Persisted bool
}

// Tensor is one version of a stored tensor. It never changes.
type Tensor struct {
	Info
	// Backend and Buffer are nil on Disk. The elements are at the buffer's start, as Layout has them.
	// What follows them belongs to later versions that append to this one.
	Backend backend.Backend
	Buffer  *backend.Buffer
	Layout  Layout

	sealed bool
	ttl    time.Duration
	expiry *time.Timer // under the store's lock
	files  *fileSet    // nil unless persisted
}

func (t *Tensor) retain() *Tensor {
	if t.Buffer != nil {
		t.Buffer.Retain()
	} else {
		t.files.retain()
	}
	return t
}

// Release ends a read that Get or Snapshot began.
func (t *Tensor) Release() {
	if t.Buffer != nil {
		t.Buffer.Release()
	} else {
		t.files.release()
	}
}

func (t *Tensor) expired() bool { return t.ttl != 0 && !time.Now().Before(t.ExpiresAt) }

// readChunk is how much a reader takes from a GPU at a time. Between chunks it
// holds nothing of the device, so a slow client delays nobody.
const readChunk = 4 << 20

// Reader reads size bytes of the elements from offset on. It is valid until Release.
func (t *Tensor) Reader(ctx context.Context, offset, size int) io.Reader {
	switch {
	case size == 0:
		return bytes.NewReader(nil)
	case t.Buffer == nil:
		return t.files.reader(offset, size)
	case t.Buffer.Host != nil && !t.Layout.IsPaged():
		return bytes.NewReader(t.Buffer.Host[offset : offset+size])
	}
	return bufio.NewReaderSize(&deviceReader{ctx: ctx, tensor: t, at: offset, end: offset + size}, min(size, readChunk))
}

// CopyTo copies the elements to the start of a buffer on any device, in row-major order.
func (t *Tensor) CopyTo(ctx context.Context, device backend.Backend, dst *backend.Buffer) error {
	switch {
	case t.Bytes == 0:
		return nil
	case t.Layout.IsPaged():
	case device == t.Backend:
		return device.Copy(ctx, dst, 0, t.Buffer, 0, t.Bytes)
	case dst.Host != nil && t.Buffer != nil:
		return t.Backend.Download(ctx, &sliceWriter{dst.Host[:t.Bytes]}, t.Buffer, 0, t.Bytes)
	}
	return device.Upload(ctx, dst, 0, t.Bytes, t.Reader(ctx, 0, t.Bytes))
}

type deviceReader struct {
	ctx     context.Context
	tensor  *Tensor
	at, end int
}

func (r *deviceReader) Read(p []byte) (int, error) {
	if r.at == r.end {
		return 0, io.EOF
	}
	n := min(len(p), r.end-r.at)
	var err error
	if r.tensor.Layout.IsPaged() {
		n, err = r.tensor.readPages(r.ctx, p[:n], r.at)
	} else {
		err = r.tensor.Backend.Download(r.ctx, &sliceWriter{p}, r.tensor.Buffer, r.at, n)
	}
	if err != nil {
		return 0, err
	}
	r.at += n
	return n, nil
}

type sliceWriter struct{ room []byte }

func (w *sliceWriter) Write(p []byte) (int, error) {
	n := copy(w.room, p)
	w.room = w.room[n:]
	if n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}
