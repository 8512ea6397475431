package store

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/tensor"
)

// Layout says how a tensor that grows along a later axis than the first lies in its buffer. It is
// in pages that each hold some places of that axis, so that what is appended comes after all that is there.
type Layout struct {
	Axis int
	// Page is the places in a page. With 0 the tensor is row-major, and Axis only tells where it last grew.
	Page int
	// Parts tensors of one shape share the buffer, as keys and values do, and this is the one numbered Part.
	Part, Parts int
}

// IsPaged reports whether a tensor is not row-major.
func (l Layout) IsPaged() bool { return l.Page > 0 }

// Shape returns that of the buffer of a paged tensor: [pages, first axis, Parts, axes before Axis..., Page, axes after it...].
func (l Layout) Shape(shape tensor.Shape) tensor.Shape {
	pages := (shape[l.Axis] + l.Page - 1) / l.Page
	return slices.Concat(tensor.Shape{pages, shape[0], l.Parts}, shape[1:l.Axis], tensor.Shape{l.Page}, shape[l.Axis+1:])
}

// Raw returns the tensor's buffer as a row-major tensor, which for most is the tensor itself. It is valid while t is.
func (t *Tensor) Raw() *Tensor {
	if !t.Layout.IsPaged() {
		return t
	}
	raw := &Tensor{Info: t.Info, Backend: t.Backend, Buffer: t.Buffer}
	raw.Shape = t.Layout.Shape(t.Shape)
	raw.Bytes = raw.Shape.Bytes(t.DType)
	return raw
}

// Seal has later versions leave t's buffer, to which a run that was given up may still be appending. The caller has the turn at t's name.
func (t *Tensor) Seal() { t.sealed = true }

// IsSealed reports whether Seal was called. The caller has the turn at t's name.
func (t *Tensor) IsSealed() bool { return t.sealed }

// blocks returns the copies of size bytes of a tensor's elements, from offset on, out of its pages and to the start of dense.
func (l Layout) blocks(info Info, offset, size int, dense, paged backend.Arg) (blocks []backend.Block) {
	line, linesPerRow := info.Shape[l.Axis:].Bytes(info.DType), info.Shape[1:l.Axis].Elements()
	run := l.Page * info.Shape[l.Axis+1:].Bytes(info.DType) // of a line in a page
	pageBytes := info.Shape[0] * l.Parts * linesPerRow * run
	for at, end := offset, offset+size; at < end; {
		number, inLine := at/line, at%line
		left := min(line-inLine, end-at)
		b := backend.Block{Size: min(run-inLine%run, left), Count: 1}
		if b.Size == run {
			b.Count = left / run
		}
		inPage := ((number/linesPerRow*l.Parts+l.Part)*linesPerRow + number%linesPerRow) * run
		b.Src = backend.Place{Arg: paged, Offset: inLine/run*pageBytes + inPage + inLine%run, Stride: pageBytes}
		b.Dst = backend.Place{Arg: dense, Offset: at - offset, Stride: run}
		blocks, at = append(blocks, b), at+b.Size*b.Count
	}
	return blocks
}

// CopyToPages copies the elements into a buffer on any device, as a layout has them.
func (t *Tensor) CopyToPages(ctx context.Context, device backend.Backend, dst *backend.Buffer, l Layout) error {
	if t.Bytes == 0 {
		return nil
	}
	dense := t.Buffer
	if t.Backend != device || t.Layout.IsPaged() {
		var err error
		dense, err = device.Alloc(t.Bytes)
		if err != nil {
			return err
		}
		defer dense.Release()
		if err := t.CopyTo(ctx, device, dense); err != nil {
			return err
		}
	}
	blocks := l.blocks(t.Info, 0, t.Bytes, backend.Arg{Buffer: dense}, backend.Arg{Buffer: dst})
	for i, b := range blocks {
		blocks[i].Dst, blocks[i].Src = b.Src, b.Dst
	}
	return backend.CopyBlocks(ctx, device, blocks)
}

// linesPerRead bounds the copies behind one read of a paged tensor.
const linesPerRead = 4096

// readPages is a read of a paged tensor's elements at an offset. A GPU puts them in order itself, so only they cross to the host.
func (t *Tensor) readPages(ctx context.Context, p []byte, offset int) (int, error) {
	size := min(len(p), readChunk, linesPerRead*t.Shape[t.Layout.Axis:].Bytes(t.DType))
	if t.Buffer.Host != nil {
		for _, b := range t.Layout.blocks(t.Info, offset, size, backend.Arg{Host: p}, backend.Arg{Host: t.Buffer.Host}) {
			b.CopyOnHost()
		}
		return size, nil
	}
	ordered, err := t.Backend.Alloc(size)
	if err != nil {
		return 0, err
	}
	defer ordered.Release()
	err = backend.CopyBlocks(ctx, t.Backend, t.Layout.blocks(t.Info, offset, size, backend.Arg{Buffer: ordered}, backend.Arg{Buffer: t.Buffer}))
	if err != nil {
		return 0, err
	}
	return size, t.Backend.Download(ctx, &sliceWriter{p}, ordered, 0, size)
}
