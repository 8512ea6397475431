package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func invalidf(format string, args ...any) error { return fault.Errorf(fault.Invalid, format, args...) }

// coded gives a code to the errors of the packages below that have none.
func coded(ctx context.Context, err error, runTime time.Duration) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), errRunTime):
		return &fault.Error{Code: fault.Timeout, Err: fmt.Errorf(
			"the run passed its time limit of %v (--max-run-time), and stored nothing: %w", runTime, context.DeadlineExceeded)}
	case fault.CodeOf(err) != "":
		return err
	case errors.As(err, new(runtime.Error)): // a lowering has panicked
		return &fault.Error{Code: fault.Internal, Err: err}
	case errors.Is(err, ir.ErrIndex):
		return &fault.Error{Code: fault.IndexOutOfRange, Err: err}
	case errors.Is(err, ir.ErrInvalid), errors.Is(err, ir.ErrNeedsData), errors.Is(err, tensor.ErrInvalid):
		return &fault.Error{Code: fault.Invalid, Err: err}
	}
	return err
}

// compilerError blames the server for a pass that fails: the graph was checked when it was traced.
// Only a target's refusal, a constant index out of range and a graph that outgrows its limit are not its fault.
func compilerError(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || fault.CodeOf(err) != "" || errors.Is(err, ir.ErrIndex) || errors.Is(err, ir.ErrTooLarge) {
		return err
	}
	return &fault.Error{Code: fault.Internal, Err: err}
}

var errRunTime = errors.New("the time limit of a run has passed")

// finalError is an error that neither waiting nor another device would mend.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func isFinal(err error) bool {
	_, final := errors.AsType[finalError](err)
	return final
}
