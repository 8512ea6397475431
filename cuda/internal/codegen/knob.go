package codegen

import (
	"os"
	"strconv"
)

// Knob is a temporary tuning switch.
func Knob(name string, fallback int) int {
	if n, err := strconv.Atoi(os.Getenv("K_" + name)); err == nil {
		return n
	}
	return fallback
}
