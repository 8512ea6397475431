package models

import (
	"context"
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/fault"
)

func invalidf(format string, args ...any) error {
	return fault.Errorf(fault.Invalid, format, args...)
}

// unknownModel starts as Triton's message does, which scripts match.
func unknownModel(name, detail string) error {
	return fault.Errorf(fault.ModelNotFound, "Request for unknown model: %.200q %s", name, detail)
}

// loadError blames the model for all but what another try, or another server, might not meet.
func loadError(name string, err error) error {
	err = fmt.Errorf("model %q failed to load: %w", name, err)
	switch fault.CodeOf(err) {
	case fault.OutOfMemory, fault.Busy, fault.DeviceFailed, fault.BodyTooLarge, fault.Internal:
		return err
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	return &fault.Error{Code: fault.InvalidModel, Err: err}
}
