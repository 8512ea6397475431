//go:build !linux && !darwin

package cpu

import "github.com/tensord/tensord/internal/cpu/team"

func mapMemory(size int) (block, error) { return block{team.Aligned(size), func() {}}, nil }
func hostMemory() int                   { return assumedMemory }
func processorName() string             { return unnamedProcessor }
