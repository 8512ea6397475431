package ir

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// PagedAttr holds the variants of PagedAttention. They mean what AttentionAttr's do, and it is always causal.
type PagedAttr struct {
	Scale, Softcap float64
	Window         int
}

// Band returns the variant as one of Attention.
func (a PagedAttr) Band() AttentionAttr {
	return AttentionAttr{Scale: a.Scale, Softcap: a.Softcap, Causal: true, Window: a.Window}
}

// The arguments of PagedAttention. No value of the last three can cause a fault: a page is clamped to
// those that the cache has, a length to [0, w*size], and a start to [0, t]. Starts that fall give undefined rows.
const (
	// PagedQueries is [t, h, d], in the cache's dtype.
	PagedQueries = iota
	// PagedCache is [pages, 2, g, size, d]: keys, and then values. Slots that no query sees may hold anything.
	PagedCache
	// PagedTable is int32 [s, w]: the pages of each stream, in order.
	PagedTable
	// PagedStarts is int32 [s+1]: the row at which each stream's queries start, and where the last ones end.
	// The first counts as 0. The rows from the last on are zero, and so is a query that sees no key.
	PagedStarts
	// PagedLengths is int32 [s]: the keys of each stream. Its queries have the positions of the last of them.
	PagedLengths
)

// CacheWrite returns the cache once it holds k and v, which are cast to its dtype.
func (b *Builder) CacheWrite(cache, k, v, slots *Value) *Value {
	return b.derive(CacheWrite, nil, cache, b.Cast(k, cache.DType), b.Cast(v, cache.DType), slots)
}

// PagedAttention returns the primitive of that name, in q's dtype.
func (b *Builder) PagedAttention(q, cache, table, starts, lengths *Value, attr PagedAttr) *Value {
	return b.Cast(b.derive(PagedAttention, attr, b.Cast(q, cache.DType), cache, table, starts, lengths), q.DType)
}

// State returns the input whose memory a CacheWrite changes, and for any other value the value itself.
func (v *Value) State() *Value {
	for v.Op == CacheWrite {
		v = v.Args[0]
	}
	return v
}

// InPlace returns the numbers of the inputs that g writes in place. It fails if
// something reads a cache as it was before a write, since that is no longer there.
func (g *Graph) InPlace() (inputs []int, err error) {
	if !slices.ContainsFunc(g.Values, func(v *Value) bool { return v.Op == CacheWrite }) {
		return nil, nil
	}
	users := g.Users()
	for _, v := range g.Values {
		if v.Op != CacheWrite {
			continue
		}
		before := v.Args[0]
		if len(users[before.ID]) > 1 || slices.Contains(g.Outputs, before) {
			return nil, fmt.Errorf("%w: %v overwrites a cache that has another reader", ErrInvalid, v)
		}
		if before.Op == Input {
			inputs = append(inputs, before.Attr.(int))
		}
	}
	return inputs, nil
}

func checkCache(cache *Value) {
	s := cache.Shape
	if len(s) != 5 || s[1] != 2 || cache.Elements() == 0 || s[0]*s[3] > math.MaxInt32 || cache.DType == tensor.Float64 {
		Failf("%v%v is no paged cache", cache.DType, s)
	}
}

func isInt32(v *Value, shape ...int) bool { return v.DType == tensor.Int32 && v.Shape.Equal(shape) }

func inferCacheWrite(cache, k, v, slots *Value) (tensor.DType, tensor.Shape) {
	checkCache(cache)
	if cache.State().Op != Input {
		Failf("only an input can be written in place, not %v", cache.Op)
	}
	rows := tensor.Shape{slots.Elements(), cache.Shape[2], cache.Shape[4]}
	if rows[0] == 0 || !isInt32(slots, rows[0]) || !k.Shape.Equal(rows) || !v.Shape.Equal(rows) {
		Failf("a cache %v cannot take keys %v and values %v at %v%v", cache.Shape, k.Shape, v.Shape, slots.DType, slots.Shape)
	}
	return sameDType(cache, k, v), cache.Shape
}

func inferPagedAttention(args []*Value, attr PagedAttr) (tensor.DType, tensor.Shape) {
	q, cache, table := args[PagedQueries], args[PagedCache], args[PagedTable]
	checkCache(cache)
	if q.Rank() != 3 || q.Shape[0] > math.MaxInt32 || q.Shape[1]%cache.Shape[2] != 0 || q.Shape[2] != cache.Shape[4] || attr.Window < 0 || attr.Softcap < 0 {
		Failf("attention over a cache %v cannot take queries %v and be %+v", cache.Shape, q.Shape, attr)
	}
	if table.Rank() != 2 || table.DType != tensor.Int32 || table.Elements() == 0 || table.Shape[1]*cache.Shape[3] > math.MaxInt32 ||
		!isInt32(args[PagedStarts], table.Shape[0]+1) || !isInt32(args[PagedLengths], table.Shape[0]) {
		Failf("a table of pages %v, starts %v and lengths %v are not int32 [s, w], [s+1] and [s]", table.Shape, args[PagedStarts].Shape, args[PagedLengths].Shape)
	}
	return sameDType(q, cache), q.Shape
}

// decomposePaged copies out, for each query, all the pages that its row of the table names.
func (b *Builder) decomposePaged(args []*Value, attr PagedAttr) *Value {
	q, cache := b.Widen(args[PagedQueries]), args[PagedCache]
	tokens, groups, depth := q.Shape[0], cache.Shape[2], cache.Shape[4]
	streams, keys := args[PagedTable].Shape[0], args[PagedTable].Shape[1]*cache.Shape[3]
	clamp := func(x *Value, most int) *Value { return b.Min(b.Max(b.Cast(x, tensor.Int64), b.Ints(0)), b.Ints(most)) }
	ends, rows := clamp(b.Slice(args[PagedStarts], 0, 1, streams, 1), tokens), b.Iota(tokens)
	ended := b.Reduce(Sum, b.Cast(b.LessEqual(ends, b.Unsqueeze(rows, 1)), tensor.Int64), []int{1}, false)
	stream := clamp(ended, streams-1)
	position := b.Add(rows, b.Gather(b.Sub(clamp(args[PagedLengths], keys), ends), stream, 0))
	position = b.Where(b.Less(ended, b.Ints(streams)), position, b.Ints(-1))
	behind := b.Sub(b.Unsqueeze(position, 1, 2, 3), b.Iota(keys))
	before, _ := attr.Band().Reach(keys)
	seen := b.And(b.LessEqual(b.Ints(0), behind), b.LessEqual(behind, b.Ints(before)))

	// [2, tokens, groups, pages, size, depth]
	pages := b.Transpose(b.Widen(b.Gather(cache, clamp(b.Gather(args[PagedTable], stream, 0), cache.Shape[0]-1), 0)), 2, 0, 3, 1, 4, 5)
	half := func(i int) *Value {
		x := b.Reshape(b.Slice(pages, 0, i, 1, 1), tensor.Shape{tokens, groups, keys, depth})
		return b.Where(b.Transpose(seen, 0, 1, 3, 2), x, b.Scalar(x.DType, 0))
	}
	plain := AttentionAttr{Scale: attr.Scale, Softcap: attr.Softcap, ZeroMasked: true}
	mask := b.Where(seen, b.Scalar(tensor.Float32, 0), b.Scalar(tensor.Float32, math.Inf(-1)))
	sums := b.weighValues(b.maskedScores(b.Unsqueeze(q, 2), half(0), mask, 0, plain), half(1), plain)
	return b.Cast(b.Reshape(sums, q.Shape), cache.DType)
}

func evalCacheWrite(args []*tensor.Tensor) *tensor.Tensor {
	cache := tensor.New(args[0].DType, args[0].Shape)
	copy(cache.Data, args[0].Data)
	pages, groups, size, row := cache.Shape[0], cache.Shape[2], cache.Shape[3], cache.Shape[4]*cache.DType.Size()
	for token, slot := range tensor.As[int32](args[3].Data) {
		if slot < 0 || int(slot) >= pages*size {
			continue
		}
		for i := range 2 * groups {
			at := (int(slot)/size*2*groups+i)*size + int(slot)%size
			copy(cache.Data[at*row:][:row], args[1+i/groups].Data[(token*groups+i%groups)*row:])
		}
	}
	return cache
}

func evalPagedAttention(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	attr, shape := v.Attr.(PagedAttr).Band(), args[PagedCache].Shape
	tokens, heads, groups, size, depth, width := v.Shape[0], v.Shape[1], shape[2], shape[3], shape[4], args[PagedTable].Shape[1]
	q, cache, table := widened[float64](args[PagedQueries]), widened[float64](args[PagedCache]), widened[int64](args[PagedTable])
	clamp := func(x int64, most int) int { return min(max(int(x), 0), most) }
	before, _ := attr.Reach(width * size)
	sums, token := make([]float64, v.Elements()), 0
	for stream, length := range widened[int64](args[PagedLengths]) {
		slot := func(half, head, key int) []float64 {
			page := clamp(table[stream*width+key/size], shape[0]-1)
			return cache[(((page*2+half)*groups+head/(heads/groups))*size+key%size)*depth:][:depth]
		}
		for end := clamp(args[PagedStarts].Int(stream+1), tokens); token < end; token++ {
			position := clamp(length, width*size) - end + token
			first := max(position-before, 0)
			for head := 0; head < heads && position >= 0; head++ {
				at, weights := (token*heads+head)*depth, make([]float64, position+1-first)
				for i := range weights {
					weights[i] = attr.score(dot(q[at:][:depth], slot(0, head, first+i)), 0, true)
				}
				softmaxInPlace(weights)
				for i := range weights {
					addRowTimesMatrix(sums[at:][:depth], weights[i:i+1], slot(1, head, first+i))
				}
			}
		}
	}
	return narrowed(v.DType, v.Shape, sums)
}
