package service

import (
	"errors"
	"io"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/recycle"
)

// PaceBytes is what a client must move within Limits.SlowClient.
const PaceBytes = 1 << 20

// ReadAll returns all that r holds, which is said to be size bytes. The memory stays reserved
// for the request; its size is the result's capacity. With an error it returns what has come.
func (sc *Scope) ReadAll(r io.Reader, size, limit int, tooLarge func() error) ([]byte, error) {
	if size > limit {
		return nil, tooLarge()
	}
	// One byte beyond the length shows the end without a further step.
	return sc.readGrowing(r, limit, tooLarge, func(current int) int { return nextCapacity(current, size+1) })
}

// ReadRest is ReadAll for a size that can only be guessed.
func (sc *Scope) ReadRest(r io.Reader, guess, limit int, tooLarge func() error) ([]byte, error) {
	const spare, largestGuess = 128, 64 << 10
	return sc.readGrowing(r, limit, tooLarge, func(current int) int { return min(max(2*current, min(guess+spare, largestGuess)), limit+1) })
}

func (sc *Scope) readGrowing(r io.Reader, limit int, tooLarge func() error, next func(capacity int) int) ([]byte, error) {
	var whole []byte
	for {
		if len(whole) == cap(whole) {
			if err := sc.Grow(&whole, next(cap(whole))); err != nil {
				return whole, err
			}
		}
		n, err := r.Read(whole[len(whole):cap(whole)])
		whole = whole[:len(whole)+n]
		switch {
		case len(whole) > limit:
			return whole, tooLarge()
		case errors.Is(err, io.EOF):
			return whole, nil
		case err != nil:
			return whole, err
		}
	}
}

// nextCapacity approaches a claimed length in steps, so that a false claim holds little memory.
func nextCapacity(current, claimed int) int {
	const step, first = 8, 64 << 10
	for claimed > first && claimed/step > current {
		claimed /= step
	}
	return max(claimed, current+1)
}

// Grow moves a reserved buffer into a larger one.
func (sc *Scope) Grow(buffer *[]byte, capacity int) error {
	if err := sc.Reserve(capacity); err != nil {
		return err
	}
	before := cap(*buffer)
	*buffer = append(recycle.Get(capacity)[:0:capacity], *buffer...)
	sc.Release(before)
	return nil
}

// TextTooLarge is the error for a body above Limits.JSONBytes.
func (sc *Scope) TextTooLarge() error {
	return fault.Errorf(fault.BodyTooLarge, "the body is above the limit of %d bytes for JSON and CSV (--max-json-bytes); "+
		"send large tensors as npy or safetensors, with no JSON Content-Type", sc.service.Limits.JSONBytes)
}

// BinaryLimit returns the size of the largest binary body, which only the host's memory bounds, and the error for a larger one.
func (sc *Scope) BinaryLimit() (int, func() error) {
	_, kept, limit := sc.service.HostMemory.Usage()
	return limit - kept, func() error {
		return fault.Errorf(fault.OutOfMemory, "the body is larger than the %d bytes that are free under the host's memory limit (--memory-limit)", limit-kept)
	}
}
