package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The reasons for running on the CPU that are no backend's error.
const (
	InputsOnCPU fault.Code = "inputs_on_cpu"
	CPUFaster   fault.Code = "cpu_faster"
)

// Refusal is the error of a strict request that could not run wholly on a GPU.
type Refusal struct{ Decision }

func (r *Refusal) Error() string {
	return "strict rules out the CPU, and the request cannot be served wholly on a GPU: " + r.Reason
}

func invalidf(format string, args ...any) error { return fault.Errorf(fault.Invalid, format, args...) }

// coded gives a code to the errors of the packages below that have none.
func (e *Engine) coded(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), errRunTime):
		return &fault.Error{Code: fault.Timeout, Err: fmt.Errorf(
			"the run passed its time limit of %v (--max-run-time), and stored nothing: %w", e.limits.RunTime, context.DeadlineExceeded)}
	case fault.CodeOf(err) != "":
		return err
	case errors.Is(err, ir.ErrIndex):
		return &fault.Error{Code: fault.IndexOutOfRange, Err: err}
	case errors.Is(err, ir.ErrInvalid), errors.Is(err, ir.ErrNeedsData), errors.Is(err, tensor.ErrInvalid):
		return &fault.Error{Code: fault.Invalid, Err: err}
	}
	return err
}

var errRunTime = errors.New("the time limit of a run has passed")
