package pastkv

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// role is what an input of a decoder holds.
type role int

const (
	// leftOut is an input that has a default.
	leftOut role = iota
	tokenIDs
	// pastCache is [batch, heads, past, size].
	pastCache
	// attentionMask is all ones, [batch, past + new].
	attentionMask
	// positionIDs counts on from the past, [batch, new].
	positionIDs
	// cacheBranch is true if there is a past. It picks one of the two graphs in a merged export.
	cacheBranch
)

var namedRoles = map[string]role{"input_ids": tokenIDs, "attention_mask": attentionMask, "position_ids": positionIDs}

// lengthAxis is the axis of a cache that counts tokens.
const lengthAxis = 2

func isCache(p ir.Port) bool {
	return p.DType.IsFloat() && len(p.Shape) == 4 && p.Shape[1] > 0 && p.Shape[lengthAxis] < 0
}

// Resembles reports whether a model has the inputs of a decoder, which only a proof can make one.
func Resembles(m *engine.Model) bool {
	first := slices.IndexFunc(m.Inputs, isCache)
	// Caches come in pairs, which tells them from an image's pixels.
	return m.Trace != nil && ir.PortIndex(m.Inputs, "input_ids") >= 0 && first >= 0 && slices.ContainsFunc(m.Inputs[first+1:], isCache)
}

func rolesOf(m *engine.Model) ([]role, error) {
	if !Resembles(m) {
		return nil, errors.New(`it lacks the inputs of a decoder: "input_ids", and past keys and values of the shape [batch, heads, past, size]`)
	}
	roles := make([]role, len(m.Inputs))
	for i, p := range m.Inputs {
		switch {
		case p.Optional:
			continue
		case isCache(p):
			roles[i] = pastCache
		case p.Name == "use_cache_branch" && p.Shape.Equal(tensor.Shape{1}):
			roles[i] = cacheBranch
			continue
		case namedRoles[p.Name] != leftOut && len(p.Shape) == 2:
			roles[i] = namedRoles[p.Name]
		default:
			return nil, fmt.Errorf("its input %.100q of the shape %s is not a cache, input_ids, attention_mask or position_ids", p.Name, p.ShapeText())
		}
		if p.Shape[0] >= 0 {
			return nil, fmt.Errorf("its input %.100q has a fixed batch size; export it with an open one", p.Name)
		}
	}
	if !slices.Contains(roles, tokenIDs) {
		return nil, errors.New(`its "input_ids" have a default`)
	}
	return roles, nil
}

// sizes are those of one call of a decoder.
type sizes struct{ rows, past, fresh int }

func (s sizes) total() int { return s.past + s.fresh }

// feed returns the model's inputs for texts without padding. The builder's first input
// is the tokens, and the caches follow in the model's order. The others are constants.
func (d *Decoder) feed(b *ir.Builder, s sizes) []*ir.Value {
	inputs := make([]*ir.Value, len(d.roles))
	at := slices.Index(d.roles, tokenIDs)
	inputs[at] = b.Input(d.model.Inputs[at].DType, tensor.Shape{s.rows, s.fresh})
	for i, p := range d.model.Inputs {
		switch d.roles[i] {
		case pastCache:
			inputs[i] = b.Input(p.DType, d.cacheShape(i, s.rows, s.past))
		case attentionMask:
			inputs[i] = b.Full(p.DType, tensor.Shape{s.rows, s.total()}, 1)
		case positionIDs:
			inputs[i] = b.Broadcast(positions(b, s, p.DType), tensor.Shape{s.rows, s.fresh})
		case cacheBranch:
			inputs[i] = b.Full(p.DType, p.Shape, float64(min(s.past, 1)))
		}
	}
	return inputs
}

func positions(b *ir.Builder, s sizes, dtype tensor.DType) *ir.Value {
	return b.Cast(b.Add(b.Iota(s.fresh), b.Int(tensor.Int64, int64(s.past))), dtype)
}

func (d *Decoder) cacheShape(input, rows, length int) tensor.Shape {
	declared := d.model.Inputs[input].Shape
	if declared[3] < 0 {
		return tensor.Shape{rows, declared[1], length, d.headSize}
	}
	return tensor.Shape{rows, declared[1], length, declared[3]}
}

// caches returns the places of the inputs that are caches.
func (d *Decoder) caches() (places []int) {
	for i, r := range d.roles {
		if r == pastCache {
			places = append(places, i)
		}
	}
	return places
}
