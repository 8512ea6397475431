package ir

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/tensor"
)

// Port is an input or an output, as a model declares it.
type Port struct {
	Name  string
	DType tensor.DType
	// Shape has -1 for each size that the model leaves open.
	Shape tensor.Shape
	// Symbols, if set, has each open size's name, such as "batch", and otherwise "".
	Symbols []string
	// Labels, if set, names the entries of the last axis: classes or features.
	Labels []string
	// AnyRank means that the model declares no shape.
	AnyRank  bool
	Optional bool
}

// Accepts reports whether a tensor of this shape fits the port.
func (p Port) Accepts(shape tensor.Shape) bool {
	return p.AnyRank || slices.EqualFunc(p.Shape, shape, func(declared, size int) bool { return declared < 0 || declared == size })
}

// ShapeText writes the declared shape, with open sizes by their names.
func (p Port) ShapeText() string {
	sizes := make([]string, len(p.Shape))
	for axis, size := range p.Shape {
		sizes[axis] = strconv.Itoa(max(size, -1))
		if size < 0 && axis < len(p.Symbols) && p.Symbols[axis] != "" {
			sizes[axis] = strings.Trim(fmt.Sprintf("%.40q", p.Symbols[axis]), `"`)
		}
	}
	return "[" + strings.Join(sizes, ",") + "]"
}

// PortIndex returns the place of the port with a name, or -1.
func PortIndex(ports []Port, name string) int {
	for i := range ports {
		if ports[i].Name == name {
			return i
		}
	}
	return -1
}
