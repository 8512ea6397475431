package axes

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Step is a packed layout in which each text goes on from tokens that earlier steps had. Only attention sees those.
type Step struct {
	// Positions is int32 [t]. Starts is int32 [s+1]: where each text starts, and where the last one ends.
	Positions, Starts *ir.Value
	// Attend replaces the attention of that number in the graph, which has no mask.
	// It takes [1, heads, t, size] and returns [1, t, heads, size].
	Attend func(number int, q, k, v *ir.Value) *ir.Value

	numbers map[*ir.Value]int
}

// BuildStep is Build for a step. It fails if anything but attention reads another token, or an output picks one but the last.
func (m Text) BuildStep(b *ir.Builder, s Step, inputs []*ir.Value) Joined {
	l := Layout{Packed: true, Rows: s.Starts.Elements() - 1, Tokens: s.Positions.Elements()}
	return m.build(&texts{Layout: l, b: b, step: &s}, inputs)
}

// attendInStep is acrossTokens for a step.
func (r *rebuilder) attendInStep(v *ir.Value, d demand) *ir.Value {
	if v.Op != ir.Attention {
		return nil
	}
	roles := func(x *ir.Value, tokenAxis int) demand {
		if x.Shape[0] != r.traced[row] || x.Shape[tokenAxis] != r.traced[token] {
			refuse(v, mixesTokens)
		}
		return demand{at: units{row: x.Shape.Strides()[0], token: x.Shape.Strides()[tokenAxis]}}
	}
	if d != roles(v, 1) {
		refuse(v, mixesTokens)
	}
	args := ir.Map(v.Args, func(arg *ir.Value) *ir.Value { return r.value(v, arg, roles(arg, 2)) })
	r.b.Origin = v.Origin
	return r.texts.step.Attend(r.texts.step.numbers[v], args[0], args[1], args[2])
}

func (s *Step) numberAttentions(g *ir.Graph) {
	s.numbers = map[*ir.Value]int{}
	for _, v := range g.Values {
		if v.Op == ir.Attention {
			s.numbers[v] = len(s.numbers)
		}
	}
}

// part is that of texts. A step has no index of each token's text, since nothing may reach a token from its text as a whole.
func (s *Step) part(b *ir.Builder, from, count int) *ir.Value {
	switch starts := s.Starts.Elements(); {
	case from < starts:
		return b.Slice(s.Starts, 0, from, count, 1)
	case from > starts:
		ir.Failf("a token reads other tokens, and not through attention")
	}
	return b.Reshape(s.Positions, tensor.Shape{count})
}

// CheckPositions fails for a trace of a length that a table of positions does not reach, which otherwise only a run would show.
func CheckPositions(g *ir.Graph, length int) error {
	return ir.Try(func() {
		for _, v := range g.Values {
			if v.Op == ir.CheckIndex && v.IsConstant() && v.Elements() == length {
				new(ir.Builder).Known(ir.Extract(v).Outputs[0])
			}
		}
	})
}
