package engine

import (
	"context"
	"errors"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// checkStores keeps promotion from changing a stored name's dtype unnoticed.
func (a *attempt) checkStores(st *trace.Stage) error {
	for i, out := range st.Stores {
		if err := a.checkDType(a.script.Stores[i].Name, out.DType); err != nil && !out.Cast {
			return err
		}
	}
	return nil
}

func (a *attempt) checkDType(name string, dtype tensor.DType) error {
	if old, replaced := a.writer.Replaces(name); replaced && old.DType != dtype {
		return fault.Errorf(fault.DTypeChange, "the run would change the dtype of tensor %q from %v to %v; "+
			"add a cast step to the dtype that you want, or store under another name", name, old.DType, dtype)
	}
	return nil
}

func (a *attempt) commit(ctx context.Context, st *trace.Stage, outputs []backend.Arg) (infos []store.Info, err error) {
	contents := make([]store.Content, len(st.Stores))
	for i, out := range st.Stores {
		c := &contents[i]
		*c = store.Content{DType: out.DType, Shape: out.Shape, Backend: a.device.Backend, Layout: out.Layout, Extends: a.storedAt(out.Base)}
		if out.Output != bind.Absent {
			c.Buffer = outputs[out.Output].Buffer
		}
		switch {
		case out.DType == tensor.String:
			err = a.fillStrings(c, out.Result, outputs)
		case c.Extends != nil:
			c.Buffer, err = a.extend(ctx, c.Extends.Raw(), c.Buffer, out.Bytes())
		case c.Buffer == nil:
			c.Buffer, err = a.alloc(0, false)
		}
		if err != nil {
			return nil, err
		}
	}
	return a.store(ctx, contents)
}

func (a *attempt) store(ctx context.Context, contents []store.Content) ([]store.Info, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	infos, err := a.writer.Commit(ctx, contents)
	if err != nil {
		return nil, finalError{err}
	}
	return infos, nil
}

// extend returns a buffer of at least size bytes with base's elements, and then those of rest, which may be nil.
//
// Where base's own buffer has room or can grow, that is it: readers of base never
// look past its end, and only the holder of the name's lock writes there.
func (a *attempt) extend(ctx context.Context, base *store.Tensor, rest *backend.Buffer, size int) (*backend.Buffer, error) {
	buffer, err := base.Buffer, backend.ErrCannotGrow
	if a.replaces(base) && base.Backend == a.device.Backend {
		err = a.grow(buffer, size)
	}
	if errors.Is(err, backend.ErrCannotGrow) {
		buffer, err = a.allocWithSpare(size, rest != nil)
		if err == nil {
			err = a.move(ctx, base, buffer)
		}
	}
	if err == nil && rest != nil {
		err = a.device.Copy(ctx, buffer, base.Bytes, rest, 0, size-base.Bytes)
	}
	return buffer, err
}

// replaces reports whether the attempt's write is the next version of a tensor, and so may add to its buffer.
func (a *attempt) replaces(t *store.Tensor) bool {
	replaced, _ := a.writer.Replaces(t.Name)
	return replaced.Version == t.Version
}

func (a *attempt) grow(buffer *backend.Buffer, size int) error {
	more := size - buffer.Size()
	if more <= 0 {
		return nil
	}
	if err := checkFits(a.device, a.held+more); err != nil {
		return err
	}
	if buffer.Grow(size+a.affordable(size/64, more)) == nil { // in steps, so that the driver has few pieces to track
		return nil
	}
	return buffer.Grow(size)
}

// allocWithSpare doubles a small tensor's room and adds an eighth to a larger
// one's, so that a row is copied nine times at most on average, and little memory lies idle.
func (a *attempt) allocWithSpare(size int, appending bool) (*backend.Buffer, error) {
	if err := checkFits(a.device, a.held+size); err != nil {
		return nil, err
	}
	if spare := a.affordable(max(size/8, min(size, 64<<10)), size); appending && spare > 0 {
		if buffer, err := a.alloc(size+spare, true); err == nil {
			return buffer, nil
		}
	}
	return a.alloc(size, true)
}

// affordable cuts spare room down to half of the memory that is left once some needed bytes are taken.
func (a *attempt) affordable(spare, needed int) int {
	used, _, limit := a.device.Memory().Usage()
	return max(min(spare, (limit-used-needed)/2), 0)
}
