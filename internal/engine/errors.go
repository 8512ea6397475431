package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// The codes that the engine adds to those of packages backend and store, each with its HTTP status.
const (
	Invalid                    = store.Invalid     // 400
	TooMuchWork   backend.Code = "too_much_work"   // 400
	DTypeChange   backend.Code = "dtype_change"    // 400
	UnknownOp     backend.Code = "unknown_op"      // 400, or 404 where the path names it
	ModelNotFound backend.Code = "model_not_found" // 404
	Timeout       backend.Code = "timeout"         // 504
	// StrictFallback wraps a *Refusal, whose reason decides the status: 422 for
	// unsupported work, 507 for memory, and else 503.
	StrictFallback backend.Code = "strict_fallback"
)

// The reasons for running on the CPU that are no backend's error.
const (
	InputsOnCPU backend.Code = "inputs_on_cpu"
	CPUFaster   backend.Code = "cpu_faster"
)

// Refusal is the error of a strict request that could not run wholly on a GPU.
type Refusal struct{ Decision }

func (r *Refusal) Error() string {
	return "strict rules out the CPU, and the request cannot be served wholly on a GPU: " + r.Reason
}

func invalidf(format string, args ...any) error { return backend.Errorf(Invalid, format, args...) }

// coded gives a code to the errors of the packages below that have none.
func (e *Engine) coded(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), errRunTime):
		return &backend.Error{Code: Timeout, Err: fmt.Errorf(
			"the run passed its time limit of %v (--max-run-time), and stored nothing: %w", e.limits.RunTime, context.DeadlineExceeded)}
	case backend.CodeOf(err) != "":
		return err
	case errors.Is(err, ir.ErrIndex):
		return &backend.Error{Code: backend.IndexOutOfRange, Err: err}
	case errors.Is(err, ir.ErrInvalid), errors.Is(err, ir.ErrNeedsData), errors.Is(err, tensor.ErrInvalid):
		return &backend.Error{Code: Invalid, Err: err}
	}
	return err
}

var errRunTime = errors.New("the time limit of a run has passed")
