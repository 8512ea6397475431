// Package axes follows the batch and sequence axes through a graph, and builds
// the graph anew with other sizes for them: for one row, or for texts of many
// lengths at once. It fails where the graph mixes what those axes keep apart.
//
// Sizes are plain numbers in a graph, so one trace cannot show that a constant
// was made from a size. Traces at other sizes that give Equivalent graphs do.
package axes

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// role is an axis that is followed. A value with two sequence axes, as attention's scores are, has a token and a key.
type role int

const (
	row role = iota
	token
	key
	roleCount
	// plain is the role of all other axes.
	plain role = -1
)

// units holds each role's stride in a value's row-major order, or 0 where the value lacks it.
type units [roleCount]int

// demand is how a reader needs a value.
type demand struct {
	at units
	// perRow says that the value has an entry for each text. Packed values otherwise have one row, of all tokens.
	perRow bool
}

// dim is an axis, or a part of one, that has a single role.
type dim struct {
	role       role
	axis       int
	size, unit int
}

// maxValues bounds the depth of the recursion.
const maxValues = 500_000

// rebuilder works back from a graph's outputs.
type rebuilder struct {
	b *ir.Builder
	// traced holds the size of each role in the graph.
	traced [roleCount]int
	// texts is nil if the graph is rebuilt for one row.
	texts *texts
	// input returns the replacement of an input, or refuses the demand.
	input func(old *ir.Value, d demand) *ir.Value

	// batched says, by ID, that an input with rows reaches a value, and tokens holds the units of its sequence axes.
	batched []bool
	tokens  [][]int
	built   map[request]*ir.Value
}

type request struct {
	id int
	demand
}

// start studies a graph, and returns the copy of it that is to be rebuilt. roles says what each input has.
func (r *rebuilder) start(g *ir.Graph, roles func(input int) (batched bool, tokens []int)) *ir.Graph {
	if r.traced[row] < 2 || len(g.Values) > maxValues {
		ir.Failf("cannot follow %d rows through %d primitives", r.traced[row], len(g.Values))
	}
	g = ir.Extract(g.Outputs...) // evaluating constants leaves notes on the values
	r.batched, r.tokens, r.built = make([]bool, len(g.Values)), make([][]int, len(g.Values)), make(map[request]*ir.Value, len(g.Values))
	for _, v := range g.Values {
		if v.Op == ir.Input {
			r.batched[v.ID], r.tokens[v.ID] = roles(v.Attr.(int))
			continue
		}
		r.batched[v.ID] = slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return r.batched[arg.ID] })
		if slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return r.tokens[arg.ID] != nil }) {
			r.tokens[v.ID] = r.findTokens(v)
		}
	}
	return g
}

// startWith is start for a graph whose inputs have known roles. replace returns an input at its new shape.
func (r *rebuilder) startWith(g *ir.Graph, inputs map[int]units, replace func(old *ir.Value, shape tensor.Shape) *ir.Value) *ir.Graph {
	r.input = func(old *ir.Value, d demand) *ir.Value {
		if d.at != inputs[old.Attr.(int)] {
			refuse(old, "is read along other axes than those of the batch")
		}
		return replace(old, r.resized(old, d))
	}
	return r.start(g, func(n int) (batched bool, tokens []int) {
		if inputs[n][token] != 0 {
			tokens = []int{inputs[n][token]}
		}
		return inputs[n][row] != 0, tokens
	})
}

// findTokens carries the sequence axes of v's arguments forward. It only guides
// the search: the way back from the outputs proves or refutes what it finds.
func (r *rebuilder) findTokens(v *ir.Value) (found []int) {
	length, strides := r.traced[token], v.Shape.Strides()
	carry := func(arg *ir.Value, argStride, axis int) {
		for _, unit := range r.tokens[arg.ID] {
			if argStride <= 0 || unit%argStride != 0 || v.Shape[axis]%(unit/argStride*length) != 0 {
				continue
			}
			if own := unit / argStride * strides[axis]; !slices.Contains(found, own) {
				found = append(found, own)
			}
		}
	}
	for axis := range v.Shape {
		switch argAxes := ir.AxesOfArgs(v, axis); {
		case v.Op == ir.View:
			carry(v.Args[0], v.Attr.(ir.Layout).Strides[axis], axis)
		case argAxes != nil:
			for i, arg := range v.Args {
				if argAxes[i] != ir.WholeArg {
					carry(arg, arg.Shape.Strides()[argAxes[i]], axis)
				}
			}
		case v.Op == ir.Attention && axis == 1:
			carry(v.Args[0], v.Args[0].Shape.Strides()[2], axis)
		case v.Op == ir.Softmax, v.Op == ir.Scan, v.Op == ir.Conv:
			carry(v.Args[0], v.Args[0].Shape.Strides()[axis], axis)
		}
	}
	return found
}

// refuse ends the rebuilding at a primitive.
func refuse(v *ir.Value, what string) {
	where := ""
	if v.Origin.Op != "" {
		where = fmt.Sprintf(" in %.60q %.60q", v.Origin.Op, v.Origin.Name)
	}
	ir.Failf("the %v%s %s", v.Op, where, what)
}

const (
	mixesRows   = "may mix rows"
	mixesTokens = "mixes the tokens of a text"
)

// dims divides a shape's axes where their roles change. It blames user if they do not fit.
func (r *rebuilder) dims(user *ir.Value, shape tensor.Shape, at units) []dim {
	roles := []role{row, token, key}
	slices.SortFunc(roles, func(x, y role) int { return cmp.Compare(at[y], at[x]) })
	dims := make([]dim, 0, len(shape)+len(roles))
	for axis, stride := range shape.Strides() {
		top, first := stride*shape[axis], len(dims)
		for len(roles) > 0 && at[roles[0]] >= max(stride, 1) {
			size, unit := r.traced[roles[0]], at[roles[0]]
			if top%(size*unit) != 0 || unit%stride != 0 {
				refuse(user, mixes(roles[0]))
			}
			if top > size*unit {
				dims = append(dims, dim{plain, axis, top / (size * unit), size * unit})
			}
			dims = append(dims, dim{roles[0], axis, size, unit})
			top, roles = unit, roles[1:]
		}
		if top > stride || len(dims) == first {
			dims = append(dims, dim{plain, axis, top / max(stride, 1), stride})
		}
	}
	if len(roles) > 0 && at[roles[0]] != 0 {
		refuse(user, mixes(roles[0]))
	}
	return dims
}

func mixes(role role) string {
	if role == row {
		return mixesRows
	}
	return mixesTokens
}

// size returns the new size of a dim.
func (r *rebuilder) size(d dim, perRow bool) int {
	switch t := r.texts; {
	case d.role == plain:
		return d.size
	case t == nil, d.role == row && t.Packed && !perRow:
		return 1
	case d.role == row:
		return t.Rows
	case d.role == token && t.Packed:
		return t.Tokens
	}
	return r.texts.Length
}

// sizes returns the new size of each dim, and the shape that they make together.
func (r *rebuilder) sizes(dims []dim, perRow bool) (each, shape tensor.Shape) {
	each = make(tensor.Shape, len(dims))
	for i, d := range dims {
		each[i] = r.size(d, perRow)
		if d.axis == len(shape) {
			shape = append(shape, 1)
		}
		shape[d.axis] *= each[i]
	}
	return each, shape
}

func (r *rebuilder) resized(v *ir.Value, d demand) tensor.Shape {
	if d.at == (units{}) {
		return v.Shape
	}
	_, shape := r.sizes(r.dims(v, v.Shape, d.at), d.perRow)
	return shape
}

// value returns the replacement of v, which user reads.
func (r *rebuilder) value(user, v *ir.Value, d demand) *ir.Value {
	d = r.admit(user, v, d)
	if built := r.built[request{v.ID, d}]; built != nil {
		return built
	}
	var built *ir.Value
	if v.IsConstant() && d.at[row] != 0 {
		if err := ir.Try(func() { built = r.build(v, d) }); err != nil {
			built = r.repeatedRow(v, d, err)
		}
	} else {
		built = r.build(v, d)
	}
	r.built[request{v.ID, d}] = built
	return built
}

// admit refuses a demand that leaves out one of v's own roles, and returns it in its one spelling.
func (r *rebuilder) admit(user, v *ir.Value, d demand) demand {
	if v.Elements() == 0 {
		refuse(user, "reads an empty tensor")
	}
	if r.batched[v.ID] && d.at[row] == 0 {
		refuse(user, mixesRows)
	}
	if slices.ContainsFunc(r.tokens[v.ID], func(unit int) bool { return unit != d.at[token] && unit != d.at[key] }) {
		refuse(user, mixesTokens)
	}
	if d.at[token] == 0 && (d.at[key] != 0 || r.batched[v.ID] && !d.perRow) && r.isPacked() {
		refuse(user, mixesTokens)
	}
	if d.at[token] == 0 {
		d.at[token], d.at[key] = d.at[key], 0
	}
	d.perRow = d.perRow && d.at[row] != 0 && r.isPacked()
	return d
}

func (r *rebuilder) isPacked() bool { return r.texts != nil && r.texts.Packed }

func (r *rebuilder) build(v *ir.Value, d demand) *ir.Value {
	switch {
	case v.Op == ir.Input:
		return r.input(v, d)
	case d.at == units{}:
		return r.like(v, d, r.args(v, make([]demand, len(v.Args)))...)
	case v.Op == ir.View:
		return r.view(v, v.Shape, v.Attr.(ir.Layout), v.Args[0], d)
	case v.Op == ir.Const, v.Op == ir.Iota:
		return r.view(v, v.Shape, ir.Dense(v.Shape), v, d)
	case v.Op == ir.Part:
		return r.part(v, d)
	case v.Op == ir.Gather && r.picksFromOwnPart(v, d):
		return r.gatherOwn(v, d)
	}
	if r.texts != nil {
		if built := r.acrossTokens(v, d); built != nil {
			return built
		}
	}
	return r.like(v, d, r.args(v, r.argDemands(v, d))...)
}

// argDemands returns what v needs of each argument.
func (r *rebuilder) argDemands(v *ir.Value, d demand) []demand {
	demands := slices.Repeat([]demand{{perRow: d.perRow}}, len(v.Args))
	strides := v.Shape.Strides()
	for _, dim := range r.dims(v, v.Shape, d.at) {
		if dim.role == plain {
			continue
		}
		argAxes := ir.AxesOfArgs(v, dim.axis)
		if argAxes == nil {
			refuse(v, mixes(dim.role))
		}
		inner := dim.unit / strides[dim.axis]
		for i, arg := range v.Args {
			if argAxes[i] == ir.WholeArg {
				continue
			}
			if arg.Shape[argAxes[i]]%(inner*dim.size) != 0 {
				refuse(v, mixes(dim.role))
			}
			demands[i].at[dim.role] = inner * arg.Shape.Strides()[argAxes[i]]
		}
	}
	return demands
}

func (r *rebuilder) args(v *ir.Value, demands []demand) []*ir.Value {
	args := make([]*ir.Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = r.value(v, arg, demands[i])
	}
	return args
}

// like returns v's primitive at the new sizes.
func (r *rebuilder) like(v *ir.Value, d demand, args ...*ir.Value) *ir.Value {
	r.b.Origin = v.Origin
	return r.b.Like(&ir.Value{Op: v.Op, DType: v.DType, Shape: r.resized(v, d), Attr: v.Attr}, args...)
}

// repeatedRow replaces a constant that could not be followed by its first row, if all its rows are equal.
func (r *rebuilder) repeatedRow(v *ir.Value, d demand, why error) *ir.Value {
	t, known := elements(v)
	if !known {
		ir.Fail(why)
	}
	size := d.at[row] * v.DType.Size()
	for group := range slices.Chunk(t.Data, size*r.traced[row]) {
		if !slices.Equal(group[size:], group[:len(group)-size]) {
			refuse(v, "differs from row to row")
		}
	}
	dims := r.dims(v, v.Shape, d.at)
	l := ir.Layout{Strides: make([]int, len(dims))}
	for i, dim := range dims {
		if dim.role != row {
			l.Strides[i] = dim.unit
		}
	}
	return r.walk(v, dims, l, v, d)
}

// elements returns those of a constant, if they are cheap to compute.
func elements(v *ir.Value) (t *tensor.Tensor, known bool) {
	err := ir.Try(func() { t, known = new(ir.Builder).Known(v) })
	return t, known && err == nil
}
