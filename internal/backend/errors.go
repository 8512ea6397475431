package backend

import (
	"errors"
	"fmt"
)

// Code is the kind of an error, as the API's "code" field spells it. Other packages add codes of their own.
type Code string

// The codes of backends and the compiler.
const (
	NotBuilt         Code = "not_built"
	NoDriver         Code = "no_driver"
	NoDevice         Code = "no_device"
	MissingLibrary   Code = "missing_library"
	DeviceFailed     Code = "device_failed"
	UnsupportedOp    Code = "unsupported_op"
	UnsupportedDType Code = "unsupported_dtype"
	OutOfMemory      Code = "out_of_memory"
	Busy             Code = "busy"
	IndexOutOfRange  Code = "index_out_of_range"
)

// Error is an error with a code.
type Error struct {
	Code Code
	Err  error
}

// Errorf is fmt.Errorf with a code.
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
