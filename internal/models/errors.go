package models

import (
	"context"
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
)

// The codes that this package adds to the engine's, each with its HTTP status.
const (
	InvalidModel backend.Code = "invalid_model"     // 400
	Unavailable  backend.Code = "model_unavailable" // 503
)

func invalidf(format string, args ...any) error {
	return backend.Errorf(engine.Invalid, format, args...)
}

// unknownModel starts as Triton's message does, which scripts match.
func unknownModel(name, detail string) error {
	return backend.Errorf(engine.ModelNotFound, "Request for unknown model: %.200q %s", name, detail)
}

// loadError blames the model for all but what another try, or another server, might not meet.
func loadError(name string, err error) error {
	err = fmt.Errorf("model %q failed to load: %w", name, err)
	switch backend.CodeOf(err) {
	case backend.OutOfMemory, backend.Busy, backend.DeviceFailed:
		return err
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	return &backend.Error{Code: InvalidModel, Err: err}
}
