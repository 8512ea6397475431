package ir

import (
	"slices"
	"strings"

	"github.com/tensord/tensord/tensor"
)

// label names an axis in an equation: a letter, or for those under an ellipsis -1 for the last, -2...
type label = int

// term is a tensor with a label for each axis.
type term struct {
	*Value
	labels []label
}

// Einsum is NumPy's einsum for numbers. It contracts the operands from left to right.
func (b *Builder) Einsum(equation string, operands ...*Value) *Value {
	terms, result := parseEinsum(equation, operands)
	dtype := sameDType(operands...)
	sizes, lastUse := map[label]int{}, map[label]int{}
	for i, t := range terms {
		t = b.diagonal(t)
		for axis, l := range t.labels {
			size, seen := sizes[l]
			if seen && size != 1 && t.Shape[axis] != 1 && size != t.Shape[axis] {
				Failf("the equation joins an axis of size %d with one of size %d", size, t.Shape[axis])
			}
			if !seen || size == 1 {
				sizes[l] = t.Shape[axis]
			}
			lastUse[l] = i
		}
		terms[i] = t
	}
	for _, l := range result {
		lastUse[l] = len(terms)
	}
	total := terms[0].stretched(b, sizes)
	for i := 1; i < len(terms); i++ {
		if len(terms) > 2 { // half precision is rounded once, at the end
			total.Value, terms[i].Value = b.Widen(total.Value), b.Widen(terms[i].Value)
		}
		total = b.contract(total, terms[i].stretched(b, sizes), func(l label) bool { return lastUse[l] > i })
	}
	return b.Cast(total.summedTo(b, result).Value, dtype)
}

func parseEinsum(equation string, operands []*Value) (terms []term, result []label) {
	left, right, explicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	if count := strings.Count(left, ",") + 1; count != len(operands) {
		Failf("the equation %.80q is for %d operands, but there are %d", equation, count, len(operands))
	}
	uses, dots := map[label]int{}, 0
	for i, text := range strings.Split(left, ",") {
		hidden := max(operands[i].Rank()-len(text)+len("..."), 0)
		labels := parseLabels(text, hidden)
		if len(labels) != operands[i].Rank() {
			Failf("%.80q in the equation does not fit the shape %v", text, operands[i].Shape)
		}
		if strings.Contains(text, "...") {
			dots = max(dots, hidden)
		}
		for _, l := range labels {
			uses[l]++
		}
		terms = append(terms, term{operands[i], labels})
	}
	if !explicit {
		right = "..."
		for letter := 'A'; letter <= 'z'; letter++ {
			if uses[label(letter)] == 1 {
				right += string(letter)
			}
		}
	}
	result = parseLabels(right, dots)
	for i, l := range result {
		if uses[l] == 0 || slices.Contains(result[:i], l) {
			Failf("%q after the equation's arrow must be there once, and in an operand too", rune(l))
		}
	}
	return terms, result
}

// parseLabels reads one side's letters, where an ellipsis stands for the given number of axes.
func parseLabels(text string, hidden int) []label {
	var labels []label
	letters := func(part string) {
		for _, c := range part {
			if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') {
				Failf(`%.80q in the equation may hold only letters and one "...", as in "ij,jk->ik"`, text)
			}
			labels = append(labels, label(c))
		}
	}
	head, tail, hasEllipsis := strings.Cut(text, "...")
	letters(head)
	for l := -hidden; hasEllipsis && l < 0; l++ {
		labels = append(labels, l)
	}
	letters(tail)
	return labels
}

// diagonal merges the axes that share a label.
func (b *Builder) diagonal(t term) term {
	var labels []label
	var shape tensor.Shape
	var l Layout
	for axis, stride := range t.Shape.Strides() {
		first := slices.Index(labels, t.labels[axis])
		switch {
		case first < 0:
			labels, shape, l.Strides = append(labels, t.labels[axis]), append(shape, t.Shape[axis]), append(l.Strides, stride)
		case shape[first] == t.Shape[axis]:
			l.Strides[first] += stride
		default:
			Failf("the equation takes a diagonal of shape %v along axes of different sizes", t.Shape)
		}
	}
	return term{b.View(t.Value, shape, l), labels}
}

// stretched broadcasts t's axes of size 1 to their labels' sizes.
func (t term) stretched(b *Builder, sizes map[label]int) term {
	shape := make(tensor.Shape, len(t.labels))
	for axis, l := range t.labels {
		shape[axis] = sizes[l]
	}
	return term{b.Broadcast(t.Value, shape), t.labels}
}

func (t term) has(l label) bool { return slices.Contains(t.labels, l) }

func (t term) where(holds func(label) bool) []label {
	return slices.DeleteFunc(slices.Clone(t.labels), func(l label) bool { return !holds(l) })
}

func (t term) axesOf(labels []label) []int {
	axes := make([]int, len(labels))
	for i, l := range labels {
		axes[i] = slices.Index(t.labels, l)
	}
	return axes
}

func (t term) sizesOf(labels []label) tensor.Shape { return Permute(t.Shape, t.axesOf(labels)) }

// summedTo returns t with the given labels in their order, summed along the others.
func (t term) summedTo(b *Builder, labels []label) term {
	others := t.where(func(l label) bool { return !slices.Contains(labels, l) })
	x := b.Transpose(t.Value, t.axesOf(slices.Concat(labels, others))...)
	if len(others) > 0 {
		x = b.Reduce(Sum, b.Widen(x), AllAxes(x.Rank())[len(labels):], false)
	}
	return term{x, labels}
}

// contract multiplies two terms, and sums along the labels that are not needed later.
func (b *Builder) contract(x, y term, needed func(label) bool) term {
	batch := x.where(func(l label) bool { return y.has(l) && needed(l) })
	inner := x.where(func(l label) bool { return y.has(l) && !needed(l) })
	rows := x.where(func(l label) bool { return !y.has(l) && needed(l) })
	columns := y.where(func(l label) bool { return !x.has(l) && needed(l) })
	count, m, k, n := x.sizesOf(batch).Elements(), x.sizesOf(rows).Elements(), x.sizesOf(inner).Elements(), y.sizesOf(columns).Elements()
	left := b.Reshape(x.summedTo(b, slices.Concat(batch, rows, inner)).Value, tensor.Shape{count, m, k})
	right := b.Reshape(y.summedTo(b, slices.Concat(batch, inner, columns)).Value, tensor.Shape{count, k, n})
	if left.DType != right.DType {
		left, right = b.Widen(left), b.Widen(right)
	}
	var product *Value
	switch {
	case k == 1:
		product = b.Mul(left, right)
	case m == 1 && n == 1: // too thin for a matrix product
		product = b.Reduce(Sum, b.Mul(b.Widen(left), b.Widen(b.Reshape(right, left.Shape))), []int{-1}, false)
	default:
		product = b.MatMul(left, right)
	}
	return term{b.Reshape(product, slices.Concat(x.sizesOf(batch), x.sizesOf(rows), y.sizesOf(columns))), slices.Concat(batch, rows, columns)}
}
