package backend

import "errors"

// Grower is a Backend that can map more memory behind a buffer, so that
// appending to a large tensor neither copies it nor holds it twice.
type Grower interface {
	// AllocGrowable is Alloc for a buffer that can Grow to reach bytes.
	AllocGrowable(size, reach int) (*Buffer, error)
}

// GrowableFrom is the size from which mapping a buffer costs little beside filling it.
const GrowableFrom = 32 << 20

// addressBudget is a quarter of the addresses that a device's growable buffers may take together.
const addressBudget = 8 << 40

// AllocLasting is Alloc for a tensor that is to stay, and may be appended to.
// It is slower for large buffers, which it makes growable where the device can.
func AllocLasting(b Backend, size int) (*Buffer, error) {
	if grower, ok := b.(Grower); ok && size >= GrowableFrom {
		// A buffer that outgrows its addresses is a quarter of the limit at most, and so leaves room for its copy.
		_, _, reach := b.Memory().Usage()
		if growth := max(8, addressBudget/max(reach, 1)); size < reach/4/growth {
			reach = growth * size
		}
		if buffer, err := grower.AllocGrowable(size, reach); err == nil {
			return buffer, nil
		} // Alloc may do without what was lacking, or else has the better error
	}
	return b.Alloc(size)
}

// ErrCannotGrow means that a buffer is not growable, or not that far.
var ErrCannotGrow = errors.New("the buffer cannot grow in place")

// SetGrowth is for a Grower's alloc function. grow makes the first size bytes
// usable, up to reach, and moves nothing. On the CPU, Host is reach bytes long.
func (b *Buffer) SetGrowth(reach int, grow func(size int) error) { b.reach, b.grow = reach, grow }

// Grow raises the buffer's size, while others may read it. Its content and its address stay.
func (b *Buffer) Grow(size int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	more := size - b.size
	switch {
	case more <= 0:
		return nil
	case size > b.reach:
		return ErrCannotGrow
	}
	if err := b.account.Reserve(more); err != nil {
		return err
	}
	if err := b.grow(size); err != nil {
		b.account.Release(more)
		return err
	}
	b.size = size
	if b.kept {
		b.account.Keep(more)
	}
	return nil
}
