package codegen

import (
	"github.com/tensord/tensord/internal/ir"
)

// window is a convolution's geometry along its depth, height and width. An axis that the image lacks has one tap.
type window struct{ Taps, Strides, Dilations, Before, After [3]int }

var pointwise = window{Taps: [3]int{1, 1, 1}, Strides: [3]int{1, 1, 1}, Dilations: [3]int{1, 1, 1}}

// windowOf describes a convolution over one to three axes.
func windowOf(conv *ir.Value) (window, bool) {
	attr, w := conv.Attr.(ir.ConvAttr), pointwise
	first := 5 - conv.Rank()
	if first < 0 || first > 2 {
		return w, false
	}
	copy(w.Taps[first:], conv.Args[1].Shape[1:])
	copy(w.Strides[first:], attr.Strides)
	copy(w.Dilations[first:], attr.Dilations)
	copy(w.Before[first:], attr.Before)
	copy(w.After[first:], attr.After)
	return w, true
}

// reach returns how far a window's last tap lies from its first.
func (w window) reach(axis int) int { return (w.Taps[axis] - 1) * w.Dilations[axis] }

// planar returns the attributes of a convolution over the height and the width, without groups.
func (w window) planar() ir.ConvAttr {
	return ir.ConvAttr{Strides: w.Strides[1:], Dilations: w.Dilations[1:], Before: w.Before[1:], After: w.After[1:], Groups: 1}
}
