package tensor

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// MaxElements bounds a shape, so that its size in bytes and any sum of a few
// such sizes fit an int.
const MaxElements = 1 << 56

// Shape holds a tensor's sizes, outermost first. Rank 0 is a single value.
type Shape []int

// Check refuses negative sizes and shapes too large to count. A size of zero
// does not excuse the others, since strides are their products.
func (s Shape) Check() error {
	product := 1
	for _, size := range s {
		if size < 0 {
			return fmt.Errorf("shape %v has a negative size", slices.Clone(s)) // a copy lets s stay on the stack
		}
		if high, low := bits.Mul64(uint64(product), uint64(size)); high > 0 || low > MaxElements {
			return fmt.Errorf("shape %v has too many elements", slices.Clone(s))
		}
		product *= max(size, 1)
	}
	return nil
}

// Elements returns the number of values in a shape that passed Check.
func (s Shape) Elements() int {
	product := 1
	for _, size := range s {
		product *= size
	}
	return product
}

// Bytes returns the size of a tensor of this shape, and 0 for strings, whose size it cannot tell.
func (s Shape) Bytes(d DType) int { return s.Elements() * d.Size() }

// Equal reports whether both shapes have the same rank and sizes.
func (s Shape) Equal(other Shape) bool { return slices.Equal(s, other) }

// Strides returns the row-major distance, in elements, between neighbours on each axis.
func (s Shape) Strides() []int {
	strides := make([]int, len(s))
	step := 1
	for axis := len(s) - 1; axis >= 0; axis-- {
		strides[axis] = step
		step *= max(s[axis], 1)
	}
	return strides
}

func (s Shape) String() string {
	sizes := make([]string, len(s))
	for i, size := range s {
		sizes[i] = strconv.Itoa(size)
	}
	return "[" + strings.Join(sizes, ",") + "]"
}
