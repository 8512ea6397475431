package store

import (
	"fmt"
	"strings"

	"github.com/tensord/tensord/internal/fault"
)

const maxNameLength = 200

// CheckName refuses what may not name a tensor, a model or a session. kind says which it is.
func CheckName(kind, name string) error {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '_' && c != '.' && c != '-'
	}
	if name == "" || len(name) > maxNameLength || name[0] == '.' || strings.ContainsFunc(name, foreign) {
		return fault.Errorf(fault.Invalid, "%.80q cannot name a %s; use 1 to %d of A-Z a-z 0-9 _ . - and no dot at the start",
			name, kind, maxNameLength)
	}
	return nil
}

func checkSession(id string) error {
	if id == "" {
		return nil
	}
	if CheckName("session", id) != nil { // the id itself stays out of errors
		return fault.Errorf(fault.Invalid, "a session's id takes 1 to %d of A-Z a-z 0-9 _ . - and no dot at the start", maxNameLength)
	}
	return nil
}

func notFound(name string) error {
	if err := CheckName("tensor", name); err != nil {
		return err
	}
	if name == "NaN" || name == "Infinity" || name == "-Infinity" {
		return fault.Errorf(fault.TensorNotFound, `%w; a string is a name, so write that number as {"data": %q}`, Missing(name), name)
	}
	return fault.Errorf(fault.TensorNotFound, "%w; upload it with PUT /v1/tensors/%s", Missing(name), name)
}

// Missing is the name in a NotFound error, for callers that have other advice than to upload it.
type Missing string

func (name Missing) Error() string { return fmt.Sprintf("there is no tensor named %q", string(name)) }
