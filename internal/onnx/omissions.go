package onnx

import (
	"fmt"
	"slices"
)

// omission is the part of an operator that its lowering leaves out. A node that uses any of it is refused at load.
type omission struct {
	inputs, outputs []int
	// attributes may only have these values, which are their defaults.
	attributes map[string]int
}

var omissions = map[string]omission{
	"com.microsoft.Attention":  {inputs: []int{6}, attributes: map[string]int{"do_rotary": 0, "past_present_share_buffer": 0}},
	"com.microsoft.QAttention": {attributes: map[string]int{"do_rotary": 0, "past_present_share_buffer": 0}},
	"com.microsoft.CausalConvWithState": {outputs: []int{2}, attributes: map[string]int{
		"ndim": 1, "channels_last": 0, "state_channels_last": 0, "input_channel_offset": 0, "input_channels": 0,
		"state_length": 0, "state_update_capacity": 0, "state_window": 0,
	}},
	"com.microsoft.GatedAdd": {inputs: []int{3}},
	"com.microsoft.GroupQueryAttention": {inputs: []int{12, 13, 16}, outputs: []int{3}, attributes: map[string]int{
		"causal": 1, "kv_cache_bit_width": 0, "qk_output": 0,
	}},
	"com.microsoft.LinearAttention":                  {attributes: map[string]int{"state_window": 0}},
	"com.microsoft.MatMulNBits":                      {inputs: []int{4}, attributes: map[string]int{"weight_prepacked": 0}},
	"com.microsoft.MRotaryEmbedding":                 {attributes: map[string]int{"is_packed_batching": 0}},
	"com.microsoft.MultiHeadAttention":               {inputs: []int{8, 9}, outputs: []int{3}},
	"com.microsoft.RotaryEmbedding":                  {attributes: map[string]int{"is_packed_batching": 0}},
	"com.microsoft.SkipLayerNormalization":           {outputs: []int{1, 2}},
	"com.microsoft.SkipSimplifiedLayerNormalization": {outputs: []int{1, 2}},
}

// omitted lists what a node uses of the parts that its operator leaves out.
func (o *operator) omitted(given attributes, hasInput, wantsOutput func(int) bool) (parts []string) {
	lacking := omissions[o.Name]
	for _, i := range lacking.inputs {
		if hasInput(i) {
			parts = append(parts, "the input "+o.inputName(i))
		}
	}
	for _, i := range lacking.outputs {
		if wantsOutput(i) {
			parts = append(parts, "the output "+o.Outputs[i].Name)
		}
	}
	for key, allowed := range lacking.attributes {
		if a := given[key]; a != nil && a.reference == "" && !slices.Equal(a.ints, []int{allowed}) {
			parts = append(parts, fmt.Sprintf("%s other than %d", key, allowed))
		}
	}
	slices.Sort(parts)
	return parts
}

// refuseOmitted serves the nodes that linking has not seen whole: those outside a model, and those with a function's attributes.
func (n *call) refuseOmitted() {
	if parts := n.node.operator.omitted(n.attributes, n.has, n.wants); len(parts) > 0 {
		unsupportedf("%s is not supported", parts[0])
	}
}

// checkUses notes what the nodes of a pruned graph need that is not implemented, so that no request is the first to find out.
func (l *linker) checkUses(g *graph, defined map[name]*node) {
	for _, n := range g.nodes {
		if n.operator == nil {
			continue
		}
		named := func(list []name) func(int) bool {
			return func(i int) bool { return i < len(list) && list[i] != omitted }
		}
		for _, part := range n.operator.omitted(n.attributes, named(n.inputs), named(n.outputs)) {
			l.lack("%s with %s", n.versioned(), part)
		}
		switch n.operator.Name {
		case "Cast":
			if a := n.attributes["to"]; a != nil && slices.Equal(a.ints, []int{int(stringElement)}) && named(n.inputs)(0) && g.holdsNumbers(n.inputs[0], defined) {
				l.lack("a cast of numbers to strings")
			}
		case "Dropout":
			if named(n.inputs)(2) && g.isNonZero(n.inputs[2], defined) && (!named(n.inputs)(1) || g.isNonZero(n.inputs[1], defined)) {
				l.lack("Dropout in training mode (export the model for inference)")
			}
		case "Scan":
			if n.opset < 9 && named(n.inputs)(0) {
				l.lack("%s with sequence_lens (convert the model to opset 9 or later)", n.versioned())
			}
		}
	}
}

// isNonZero reports whether a name is a constant of one element that is not 0.
func (g *graph) isNonZero(id name, defined map[name]*node) bool {
	c := g.constants[id]
	if by := defined[id]; by != nil && by.id.op == "Constant" && by.attributes["value"] != nil {
		c = by.attributes["value"].constant
	}
	return c != nil && c.data != nil && c.data.Len() == 1 && c.data.Float(0) != 0
}

// holdsNumbers reports whether a name is certain to hold no strings.
func (g *graph) holdsNumbers(id name, defined map[name]*node) bool {
	by := defined[id]
	for by != nil && by.operator != nil && len(by.inputs) > 0 && by.id.op != "Where" && slices.Contains(stringMovers, by.operator.Name) {
		id = by.inputs[0]
		by = defined[id]
	}
	switch {
	case by == nil:
		at := slices.IndexFunc(g.inputs, func(info valueInfo) bool { return info.name == id })
		return at >= 0 && g.inputs[at].element.isPlain()
	case by.operator == nil:
		return false
	case by.id.op == "Cast":
		to := by.attributes["to"]
		return to != nil && len(to.ints) == 1 && elementType(to.ints[0]) != stringElement
	}
	return !by.operator.ModelsOnly && by.id.op != "Constant" && by.id.op != "Where"
}
