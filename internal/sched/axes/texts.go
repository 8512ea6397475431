package axes

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Layout says how texts of many lengths lie in one run.
//
// Packed, an input [rows, length, ...] becomes [1, Tokens, ...], with the texts end to end. Otherwise
// it is padded to [Rows, Length, ...]. What fills the room that is left never reaches a text.
type Layout struct {
	Packed bool
	// Rows is the number of texts, of which the last may be empty.
	Rows int
	// Tokens is unused unless they are packed.
	Tokens int
	// Length is that of the longest text at least. Packed graphs depend on it only if they have a value for each pair of tokens.
	Length int
}

// Describe returns the int32 input that tells a graph where texts of these lengths lie: their
// starts and each token's position, and if they are packed each token's text too.
func (l Layout) Describe(lengths []int) *tensor.Tensor {
	t := tensor.New(tensor.Int32, tensor.Shape{l.DescriptionSize()})
	starts, positions := tensor.As[int32](t.Data)[:l.Rows+1], tensor.As[int32](t.Data)[l.Rows+1:]
	for text := range l.Rows {
		starts[text+1] = starts[text]
		if text < len(lengths) {
			starts[text+1] += int32(lengths[text])
		}
	}
	if !l.Packed {
		last := slices.Max(lengths) - 1
		for i := range positions {
			positions[i] = int32(min(i, last)) // a table may end with the longest text
		}
		return t
	}
	for text, length := range lengths {
		for i := range length {
			at := int(starts[text]) + i
			positions[at], positions[l.Tokens+at] = int32(i), int32(text)
		}
	}
	return t
}

// DescriptionSize returns the number of elements that Describe gives.
func (l Layout) DescriptionSize() int {
	if l.Packed {
		return l.Rows + 1 + 2*l.Tokens
	}
	return l.Rows + 1 + l.Length
}

// texts makes the indices of a layout from its description.
type texts struct {
	Layout
	b           *ir.Builder
	description *ir.Value
	// step stands in for the description, if the texts have a past.
	step *Step
	// pairs says that Length was needed.
	pairs bool
	// biases holds the masks of attention that have a value for each pair of tokens.
	biases map[*ir.Value]bool
}

// part returns some of the description as an index along a role.
func (t *texts) part(from, count int, along role) *ir.Value {
	shape := tensor.Shape{1, 1, 1}
	shape[along] = count
	if t.step != nil {
		return t.b.Cast(t.b.Reshape(t.step.part(t.b, from, count), shape), tensor.Int64)
	}
	return t.b.Cast(t.b.Reshape(t.b.Slice(t.description, 0, from, count, 1), shape), tensor.Int64)
}

func (t *texts) number(n int) *ir.Value { return t.b.Int(tensor.Int64, int64(n)) }

// bounds returns the int32 start of each text, and the end of the last.
func (t *texts) bounds() *ir.Value { return t.b.Slice(t.description, 0, 0, t.Rows+1, 1) }

func (t *texts) starts() *ir.Value  { return t.part(0, t.Rows, row) }
func (t *texts) lengths() *ir.Value { return t.b.Sub(t.part(1, t.Rows, row), t.starts()) }

// count returns 0, 1, 2... along a role.
func (t *texts) count(along role) *ir.Value {
	shape := tensor.Shape{1, 1, 1}
	shape[along] = [...]int{t.Rows, t.Length, t.Length}[along]
	if along == token && t.Packed {
		shape[along] = t.Tokens
	}
	t.pairs = t.pairs || along == key
	return t.b.Reshape(t.b.Iota(shape[along]), shape)
}

// position returns each token's or key's place in its text. A packed key that lies beyond its text has 0.
func (t *texts) position(along role) *ir.Value {
	switch {
	case !t.Packed:
		return t.part(t.Rows+1, t.Length, along)
	case along == token:
		return t.part(t.Rows+1, t.Tokens, token)
	}
	return t.b.Where(t.isReal(key), t.count(key), t.number(0))
}

// perToken returns, for each packed token, its text's entry of an index along the rows.
func (t *texts) perToken(index *ir.Value) *ir.Value {
	return t.b.Gather(t.b.Reshape(index, tensor.Shape{-1}), t.part(t.Rows+1+t.Tokens, t.Tokens, token), 0)
}

// keys returns where the keys of each packed token lie.
func (t *texts) keys() *ir.Value { return t.b.Add(t.perToken(t.starts()), t.position(key)) }

// end returns where each text's first or last token lies, or nil for 0.
func (t *texts) end(last bool) *ir.Value {
	b := t.b
	switch {
	case t.Packed && last:
		return b.Max(b.Sub(t.part(1, t.Rows, row), t.number(1)), t.number(0))
	case t.Packed:
		return b.Min(t.starts(), t.number(t.Tokens-1))
	case last:
		return b.Max(b.Sub(t.lengths(), t.number(1)), t.number(0))
	}
	return nil
}

// isReal tells the rows, tokens or keys of texts from the filling.
func (t *texts) isReal(along role) *ir.Value {
	b := t.b
	switch {
	case along == row:
		return b.Less(t.number(0), t.lengths())
	case !t.Packed:
		return b.Less(t.count(along), t.lengths())
	case along == token:
		return b.Less(t.count(token), t.part(t.Rows, 1, token))
	}
	return b.Less(t.count(key), t.perToken(t.lengths()))
}

// Text is a model that was traced for texts of one length.
type Text struct {
	// Graph's inputs and outputs have Rows on their first axis, three at least.
	Graph        *ir.Graph
	Rows, Length int
	// HasTokens says, by input, whether its second axis counts tokens.
	HasTokens []bool
}

// Joined describes the graph that Text.Build has made.
type Joined struct {
	Outputs []*ir.Value
	// HasTokens says, by output, whether it lies as the inputs with tokens do. Otherwise it has a row for each text.
	HasTokens []bool
	// Pairs says that the graph depends on a packed layout's Length.
	Pairs bool
	// Biases counts the masks of attention that grow with it.
	Biases int
}

// Build makes the graph that gives each text of a layout the outputs that the traced graph's
// arithmetic gives it alone. It fails as the builder does, also for a graph that cannot be laid out so.
func (m Text) Build(b *ir.Builder, l Layout, inputs []*ir.Value, description *ir.Value) Joined {
	return m.build(&texts{Layout: l, b: b, description: description, biases: map[*ir.Value]bool{}}, inputs)
}

func (m Text) build(t *texts, inputs []*ir.Value) Joined {
	b := t.b
	r := &rebuilder{b: b, traced: [roleCount]int{m.Rows, m.Length, m.Length}, texts: t}
	roles := map[int]units{}
	replace := func(old *ir.Value, shape tensor.Shape) *ir.Value { return b.Reshape(inputs[old.Attr.(int)], shape) }
	for _, v := range m.Graph.Values {
		if v.Op == ir.Input {
			roles[v.Attr.(int)] = r.ends(v, m.HasTokens[v.Attr.(int)]).at
		}
	}
	g := r.startWith(m.Graph, roles, replace)
	if t.step != nil {
		t.step.numberAttentions(g)
	}
	var joined Joined
	for _, out := range g.Outputs {
		hasTokens := r.tokens[out.ID] != nil
		joined.Outputs = append(joined.Outputs, r.value(out, out, r.ends(out, hasTokens)))
		joined.HasTokens = append(joined.HasTokens, hasTokens)
	}
	if t.Packed {
		joined.Biases = len(r.texts.biases)
		joined.Pairs = r.texts.pairs || joined.Biases > 0
	}
	return joined
}

// ends returns the roles of an input or an output.
func (r *rebuilder) ends(v *ir.Value, hasTokens bool) demand {
	d := demand{at: units{row: r.rowUnit(v, 0)}, perRow: !hasTokens}
	if !hasTokens {
		return d
	}
	if v.Rank() < 2 || v.Shape[1] != r.traced[token] || slices.Contains(v.Shape, 0) {
		ir.Failf("%d rows of %d tokens give a tensor of shape %v", r.traced[row], r.traced[token], v.Shape)
	}
	d.at[token] = v.Shape.Strides()[1]
	return d
}

// Shape returns that of an input or an output in a layout, given its shape for one length.
func (l Layout) Shape(shape tensor.Shape, hasTokens bool) tensor.Shape {
	switch {
	case !hasTokens:
		return slices.Concat(tensor.Shape{l.Rows}, shape[1:])
	case l.Packed:
		return slices.Concat(tensor.Shape{1, l.Tokens}, shape[2:])
	}
	return slices.Concat(tensor.Shape{l.Rows, l.Length}, shape[2:])
}
