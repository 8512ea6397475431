package onnx

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// convertAttributes turns the Go values of a Node into attributes.
func (o *operator) convertAttributes(given map[string]any) attributes {
	converted := attributes{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		at := slices.IndexFunc(o.Attributes, func(a Attribute) bool { return a.Name == key })
		if at < 0 {
			known := generate(len(o.Attributes), func(i int) string { return o.Attributes[i].Name })
			ir.Failf("%s has no attribute %s; it has [%s]", o.Name, quote(key), strings.Join(known, ", "))
		}
		a := &attribute{}
		if list := reflect.ValueOf(given[key]); list.Kind() == reflect.Slice {
			for i := range list.Len() {
				a.add(o.Attributes[at], list.Index(i).Interface())
			}
		} else {
			a.add(o.Attributes[at], given[key])
		}
		if o.Attributes[at].Type == "tensor" && a.constant == nil {
			a.constant = constantOf(tensor.Of(tensor.Shape{len(a.floats)}, a.floats...).Cast(tensor.Float32))
		}
		converted[key] = a
	}
	return converted
}

func (a *attribute) add(described Attribute, given any) {
	takesInts := strings.HasPrefix(described.Type, "int")
	switch v := given.(type) {
	case *tensor.Tensor:
		a.constant = constantOf(v)
	case string:
		a.texts = append(a.texts, v)
	case bool:
		a.add(described, bit(v))
	case int64:
		a.add(described, int(v))
	case int:
		if takesInts {
			a.ints = append(a.ints, v)
		} else {
			a.floats = append(a.floats, float64(v))
		}
	case float64:
		if takesInts && v == math.Trunc(v) && math.Abs(v) < 1<<63 {
			a.ints = append(a.ints, int(v))
		} else {
			a.floats = append(a.floats, v)
		}
	default:
		ir.Failf("the attribute %s must be of type %s", described.Name, described.Type)
	}
}
