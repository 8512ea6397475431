package tensor

import (
	"errors"
	"fmt"
)

// ErrInvalid matches, under errors.Is, the errors of Open, Read, a Stream and a
// Literal's conversions that the content caused, as opposed to its reader.
var ErrInvalid = errors.New("invalid tensor")

type invalidError struct{ error }

func (e invalidError) Is(target error) bool { return target == ErrInvalid }
func (e invalidError) Unwrap() error        { return e.error }

func invalid(err error) error { return invalidError{err} }

func invalidf(format string, args ...any) error { return invalid(fmt.Errorf(format, args...)) }
