// Package fault holds the error codes of the API, and the status that each has over HTTP and gRPC.
package fault

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Error is an error with a code.
type Error struct {
	Code Code
	Err  error
}

// Errorf is fmt.Errorf with a code. Text from a request goes in as %.200q or shorter.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// CodeOf returns the outermost code in err's chain, or "".
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return ""
}

// Recover is deferred to keep a panic in one of a request's goroutines from ending the process, as the request's own recovery would.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("a part of the request panicked: %v\n%s", cause, debug.Stack())
	}
}
