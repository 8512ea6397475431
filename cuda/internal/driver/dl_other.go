//go:build !cgo || !unix

package driver

import "errors"

// Built reports whether this build can open libraries at all.
const Built = false

// No library opens, so nothing reaches the other functions.
func dlopen(string) (uintptr, error) { return 0, errors.ErrUnsupported }

func dlsym(uintptr, string) uintptr               { return 0 }
func invoke(_, _, _ uintptr, _ []uintptr) uintptr { return 0 }
func goString(uintptr) string                     { return "" }
func goBytes(uintptr, int) []byte                 { return nil }

func keepingSignals(f func()) { f() }
