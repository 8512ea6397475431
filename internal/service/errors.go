package service

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

var errPanicked = fault.Errorf(fault.Internal, "the server hit a fault of its own; its log has the details")

// BadRequest gives the code invalid_request to an error that has none. It passes nil through.
func BadRequest(err error) error {
	if err == nil || CodeOf(err) != fault.Internal {
		return err
	}
	return &fault.Error{Code: fault.Invalid, Err: err}
}

// CodeOf returns the code that an error is answered with.
func CodeOf(err error) fault.Code {
	switch code := fault.CodeOf(err); {
	case code != "":
		return code
	case errors.Is(err, tensor.ErrInvalid):
		return fault.Invalid
	case errors.Is(err, context.DeadlineExceeded):
		return fault.Timeout
	case errors.Is(err, context.Canceled):
		return fault.Canceled
	}
	return fault.Internal
}

// Failure is an error as a client gets it.
type Failure struct {
	Message string
	Code    fault.Code
	Status  fault.Status
}

// Fail records the error that the call is answered with, and logs one that is the server's own.
func (sc *Scope) Fail(err error) Failure {
	const longest = 2000
	code := CodeOf(err)
	failure := Failure{Message: cutShort(err.Error(), longest), Code: code, Status: code.Status()}
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok {
		switch refusal.ReasonCode {
		case fault.UnsupportedOp, fault.UnsupportedDType, fault.OutOfMemory:
			failure.Status = refusal.ReasonCode.Status()
		}
	}
	sc.Failure, sc.Status = code, failure.Status.HTTP
	if sc.Status == http.StatusInternalServerError {
		sc.Logger().Error("a request failed", "error", failure.Message)
	}
	return failure
}

func cutShort(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length], "") + "..."
}
