package onnx

import (
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// dictionary finds int64 keys by a binary search, whose steps fuse into one kernel.
type dictionary struct {
	// keys is sorted, and filled up with its last to a power of two. numbers has what each stands for.
	keys, numbers *ir.Constant
}

func newDictionary(numbers map[int64]int) dictionary {
	keys := slices.Sorted(maps.Keys(numbers))
	size := 1 << bits.Len(uint(max(len(keys), 1)-1))
	sorted, found := tensor.New(tensor.Int64, tensor.Shape{size}), tensor.New(tensor.Int64, tensor.Shape{size})
	found.SetInt(0, -1)
	for i := 0; i < size && len(keys) > 0; i++ {
		key := keys[min(i, len(keys)-1)]
		sorted.SetInt(i, key)
		found.SetInt(i, int64(numbers[key]))
	}
	return dictionary{ir.NewWeight(sorted), ir.NewWeight(found)}
}

// find returns the number of each key, or -1.
func (d dictionary) find(b *ir.Builder, x *ir.Value) *ir.Value {
	keys, at := b.Weight(d.keys), b.Full(tensor.Int64, x.Shape, 0)
	for step := keys.Elements() / 2; step > 0; step /= 2 {
		further := b.Add(at, index(b, step))
		at = b.Where(b.LessEqual(b.Gather(keys, further, 0), x), further, at)
	}
	return b.Where(b.Equal(b.Gather(keys, at, 0), x), b.Gather(b.Weight(d.numbers), at, 0), index(b, -1))
}

// column is the keys or the values of an encoder. Strings are their positions in the vocabulary.
type column struct {
	*tensor.Tensor
	isText bool
}

// column reads the first of some attributes that the node has. It returns no tensor without any.
func (n *call) column(keys ...string) column {
	for _, key := range keys {
		switch a := n.attributes[key]; {
		case a == nil:
		case a.constant != nil && a.constant.data != nil:
			return column{a.constant.data, a.constant.element == stringElement}
		case a.texts != nil:
			return column{n.positionsOf(a.texts), true}
		case a.floats != nil:
			return column{Tensor: tensor.Of(tensor.Shape{len(a.floats)}, a.floats...).Cast(tensor.Float32)}
		case a.ints != nil:
			return column{Tensor: tensor.Of(tensor.Shape{len(a.ints)}, generate(len(a.ints), func(i int) int64 { return int64(a.ints[i]) })...)}
		}
	}
	return column{}
}

// nanKey stands for every NaN, and is no number's bits.
const nanKey = math.MaxInt64

// keyed is a dictionary of the places of some keys. Of equal ones the last counts.
type keyed struct {
	dictionary
	count           int
	isText, isFloat bool
}

func newKeyed(keys column) keyed {
	if keys.Tensor == nil {
		ir.Failf("it has no keys or categories")
	}
	places := make(map[int64]int, keys.Len())
	for i := range keys.Len() {
		switch {
		case !keys.DType.IsFloat():
			places[keys.Int(i)] = i
		case math.IsNaN(keys.Float(i)):
			places[nanKey] = i
		default:
			places[int64(math.Float64bits(keys.Float(i)+0))] = i
		}
	}
	return keyed{newDictionary(places), keys.Len(), keys.isText, keys.DType.IsFloat()}
}

// place returns that of each element of input 0 among the keys, or -1.
func (k keyed) place(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	if k.isText != n.arg(0).isText {
		ir.Failf("of its input and its keys, only one is strings")
	}
	if !k.isFloat {
		return k.find(b, b.Cast(x, tensor.Int64))
	}
	x = plus(b, b.Cast(x, tensor.Float64), 0) // which makes -0 positive
	return k.find(b, b.Where(b.IsNaN(x), b.Int(tensor.Int64, nanKey), b.Bitcast(x, tensor.Int64)))
}

// mapping is a LabelEncoder, or one way through a CategoryMapper.
type mapping struct {
	keyed
	// values has the default last, where a place of -1 finds it.
	values    *ir.Constant
	givesText bool
}

func (n *call) newMapping(keys, values column) mapping {
	k := newKeyed(keys)
	if values.Tensor == nil || values.Len() != k.count {
		ir.Failf("its keys and its values differ in number")
	}
	otherwise := tensor.Of(nil, int64(n.int("default_int64", -1)))
	switch given := n.column("default_tensor"); {
	case given.Tensor != nil && given.Len() == 1 && given.isText == values.isText:
		otherwise = given.Tensor
	case values.isText:
		otherwise = n.positionsOf([]string{n.text("default_string", unusedString)})
	case values.DType.IsFloat():
		otherwise = tensor.Of(nil, n.float("default_float", math.Copysign(0, -1)))
	}
	all := tensor.New(values.DType, tensor.Shape{k.count + 1})
	copy(all.Data[copy(all.Data, values.Data):], otherwise.Cast(values.DType).Data)
	return mapping{k, ir.NewWeight(all), values.isText}
}

// prepareMappings returns the one of a LabelEncoder, or those from strings to integers and back.
func prepareMappings(n *call) any {
	if n.hasAttribute("cats_strings") || n.hasAttribute("classes_strings") {
		texts, numbers := n.column("cats_strings", "classes_strings"), n.column("cats_int64s")
		if numbers.Tensor == nil {
			numbers.Tensor = tensor.Of(texts.Shape, generate(texts.Len(), func(i int) int64 { return int64(i) })...)
		}
		return []mapping{n.newMapping(texts, numbers), n.newMapping(numbers, texts)}
	}
	either := func(role string) column {
		return n.column(role+"_tensor", role+"_strings", role+"_int64s", role+"_floats")
	}
	return []mapping{n.newMapping(either("keys"), either("values"))}
}

func lowerMapping(b *ir.Builder, n *call) *ir.Value {
	ways := n.prepared().([]mapping)
	m := ways[bit(len(ways) > 1 && !n.arg(0).isText)]
	n.results[0] = value{tensor: b.Gather(b.Weight(m.values), m.place(b, n), 0), isText: m.givesText}
	return nil
}

func prepareOneHotEncoder(n *call) any { return newKeyed(n.column("cats_strings", "cats_int64s")) }

func lowerOneHotEncoder(b *ir.Builder, n *call) *ir.Value {
	k := n.prepared().(keyed)
	place := k.place(b, n)
	if n.int("zeros", 1) == 0 { // an unknown category is to fail the run
		place = b.CheckIndex(b.Where(b.Less(place, index(b, 0)), index(b, k.count), place), k.count)
	}
	return b.Cast(b.Equal(b.Unsqueeze(place, -1), b.Iota(k.count)), tensor.Float32)
}

func lowerImputer(b *ir.Builder, n *call) *ir.Value {
	x, imputed := n.in(0), n.column("imputed_value_floats", "imputed_value_int64s")
	if imputed.Tensor == nil {
		ir.Failf("it has no value to impute")
	}
	missing := b.Equal(x, b.Int(x.DType, int64(n.int("replaced_value_int64", 0))))
	if replaced := n.float("replaced_value_float", 0); math.IsNaN(replaced) {
		missing = b.IsNaN(x)
	} else if imputed.DType.IsFloat() {
		missing = b.Equal(x, like(b, x, replaced))
	}
	return b.Where(missing, b.Cast(b.Const(imputed.Tensor), x.DType), x)
}

func lowerFeatureVectorizer(b *ir.Builder, n *call) *ir.Value {
	widths := n.ints("inputdimensions")
	requireEqualLengths("inputs", len(widths), len(n.args))
	return b.Concat(1, generate(len(widths), func(i int) *ir.Value {
		x := joinFrom(b, b.Cast(asRows(b, n.in(i)), tensor.Float32), 1)
		return padAxis(b, x, 1, 0, widths[i]-x.Shape[1], 0)
	})...)
}
