package axes

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// acrossTokens rebuilds a primitive that combines the tokens of a text, so that neither
// another text nor the filling takes part. It returns nil for one that does not.
func (r *rebuilder) acrossTokens(v *ir.Value, d demand) *ir.Value {
	if r.texts.step != nil {
		return r.attendInStep(v, d)
	}
	switch v.Op {
	case ir.CheckIndex:
		return r.checkIndex(v, d)
	case ir.Reduce:
		return r.reduce(v, d)
	case ir.Softmax, ir.Scan:
		return r.alongLast(v, d)
	case ir.MatMul:
		return r.product(v, d)
	case ir.Conv:
		return r.convolve(v, d)
	case ir.Attention:
		return r.attend(v, d)
	}
	return nil
}

// isReal returns a mask over a value's dims that is false for its filling.
func (r *rebuilder) isReal(dims []dim, d demand) *ir.Value {
	mask := r.b.Full(tensor.Bool, tensor.Shape{1, 1, 1}, 1)
	for role := range roleCount {
		if d.at[role] != 0 && (role != row || d.at[token] == 0) {
			mask = r.b.And(mask, r.texts.isReal(role))
		}
	}
	return r.spread(mask, dims, d)
}

// filled returns the replacement of user's argument x, with a constant in the filling along one role.
func (r *rebuilder) filled(user, x *ir.Value, d demand, along role, filling *tensor.Tensor) *ir.Value {
	if d.at[row] == 0 && !r.isPacked() {
		refuse(user, "makes a constant from the length")
	}
	built := r.value(user, x, d)
	r.b.Origin = user.Origin
	return r.b.Where(r.spread(r.texts.isReal(along), r.dims(user, x.Shape, d.at), d), built, r.b.Const(filling))
}

// checkIndex keeps the filling from failing the run.
func (r *rebuilder) checkIndex(v *ir.Value, d demand) *ir.Value {
	if !r.batched[v.ID] && !r.isPacked() || r.isPacked() && d.at[token] == 0 && !d.perRow {
		return nil
	}
	indices := r.value(v, v.Args[0], d)
	r.b.Origin = v.Origin
	return r.like(v, d, r.b.Where(r.isReal(r.dims(v, v.Shape, d.at), d), indices, r.b.Int(tensor.Int64, 0)))
}

// addSequence gives a demand one more sequence axis, and returns its role.
func addSequence(user *ir.Value, d *demand, unit int) role {
	along := token
	if d.at[token] != 0 {
		along = key
	}
	if d.at[along] != 0 {
		refuse(user, mixesTokens)
	}
	d.at[along], d.perRow = unit, false
	return along
}

func (r *rebuilder) reduce(v *ir.Value, d demand) *ir.Value {
	x, combine := v.Args[0], v.Attr.(ir.ReduceAttr).Combine
	length := x.Elements() / v.Elements()
	at := slices.IndexFunc(r.tokens[x.ID], func(unit int) bool { return unit < length })
	if at < 0 {
		return nil
	}
	of, unit := r.argDemands(v, d)[0], r.tokens[x.ID][at]
	along := addSequence(v, &of, unit)
	segments := r.isPacked() && along == token && r.texts.Rows > 1 // a lone text's reduction can fuse
	if (segments || combine.IsPosition()) && length != r.traced[token] {
		refuse(v, mixesTokens)
	}
	if !segments {
		return r.like(v, d, r.filled(v, x, of, along, combine.Identity(x.DType)))
	}

	b, built := r.b, r.value(v, x, of)
	b.Origin = v.Origin
	before, after := v.Elements()/d.at[row]/r.traced[row], d.at[row]
	columns := b.Transpose(b.Reshape(built, tensor.Shape{before * after, r.texts.Tokens}), 1, 0)
	var totals *ir.Value
	if combine.IsPosition() {
		totals = r.firstExtreme(v, columns, combine)
	} else {
		totals = b.SegmentReduce(combine, columns, r.texts.bounds())
	}
	return b.Reshape(b.Transpose(b.Reshape(totals, tensor.Shape{r.texts.Rows, before, after}), 1, 0, 2), r.resized(v, d))
}

// firstExtreme returns ArgMax or ArgMin of each text, for integers [tokens, columns]. It is how a model finds its last token.
func (r *rebuilder) firstExtreme(v, x *ir.Value, combine ir.Combine) *ir.Value {
	if x.DType.IsFloat() {
		refuse(v, mixesTokens)
	}
	b, t, extreme := r.b, r.texts, ir.Largest
	if combine == ir.ArgMin {
		extreme = ir.Smallest
	}
	column := func(index *ir.Value) *ir.Value { return b.Reshape(index, tensor.Shape{t.Tokens, 1}) }
	texts := b.Reshape(t.perToken(t.count(row)), tensor.Shape{t.Tokens})
	best := b.Gather(b.SegmentReduce(extreme, x, t.bounds()), texts, 0)
	return b.SegmentReduce(ir.Smallest, b.Where(b.Equal(x, best), column(t.position(token)), t.number(t.Tokens)), t.bounds())
}

// alongLast rebuilds a softmax or a scan along a text.
func (r *rebuilder) alongLast(v *ir.Value, d demand) *ir.Value {
	x, along := v.Args[0], role(slices.Index(d.at[:], 1))
	if along != token && along != key {
		return nil
	}
	if v.Shape[v.Rank()-1] != r.traced[token] {
		refuse(v, mixesTokens)
	}
	segments := r.isPacked() && along == token
	switch {
	case !segments && v.Op == ir.Softmax:
		return r.like(v, d, r.filled(v, x, d, along, ir.Largest.Identity(x.DType)))
	case !segments: // the filling comes last
		return r.like(v, d, r.value(v, x, d))
	case v.Op == ir.Softmax || v.Attr != ir.Sum || !v.DType.IsInteger() || d.at[key] != 0:
		refuse(v, mixesTokens)
	}
	// Integers wrap, so the sum of the texts before can be taken off exactly.
	b, built := r.b, r.value(v, x, d)
	totals := r.like(v, d, built)
	starts := b.Reshape(r.texts.perToken(r.texts.starts()), tensor.Shape{r.texts.Tokens})
	return b.Sub(totals, b.Gather(b.Sub(totals, built), starts, -1))
}

// product rebuilds a matrix product that sums along a text.
func (r *rebuilder) product(v *ir.Value, d demand) *ir.Value {
	depth := []int{1, v.Shape[v.Rank()-1]} // its unit in each argument
	x, y := v.Args[0], v.Args[1]
	if !slices.Contains(r.tokens[x.ID], depth[0]) && !slices.Contains(r.tokens[y.ID], depth[1]) || x.Shape[x.Rank()-1] != r.traced[token] {
		return nil
	}
	if r.isPacked() {
		refuse(v, mixesTokens)
	}
	demands, args := r.argDemands(v, d), make([]*ir.Value, 2)
	for i, arg := range v.Args {
		args[i] = r.filled(v, arg, demands[i], addSequence(v, &demands[i], depth[i]), tensor.New(arg.DType, nil))
	}
	return r.like(v, d, args...)
}

// convolve rebuilds a convolution along a padded text, whose filling then stands for its own zeros.
func (r *rebuilder) convolve(v *ir.Value, d demand) *ir.Value {
	if d.at[token] == 0 || d.at[token] >= v.Shape.Strides()[0] {
		return nil
	}
	x, axis := v.Args[0], slices.Index(v.Shape.Strides(), d.at[token])
	if r.isPacked() || d.at[key] != 0 || axis == v.Rank()-1 || axis < 0 || v.Shape[axis] != r.traced[token] || x.Shape[axis] != v.Shape[axis] ||
		v.Attr.(ir.ConvAttr).Strides[axis-1] != 1 {
		refuse(v, mixesTokens)
	}
	of := r.argDemands(v, demand{at: units{row: d.at[row]}})[0]
	of.at[token] = x.Shape.Strides()[axis]
	return r.like(v, d, r.filled(v, x, of, token, tensor.New(x.DType, nil)), r.value(v, v.Args[1], demand{}))
}

// attend rebuilds the attention of a text's tokens to each other.
func (r *rebuilder) attend(v *ir.Value, d demand) *ir.Value {
	keys, attr := v.Args[1], v.Attr.(ir.AttentionAttr)
	if r.tokens[keys.ID] == nil {
		return nil
	}
	// Queries that are no tokens, as a decoder's are to its encoder, can only attend to padded texts.
	ofTokens := d.at[token] != 0
	roles := func(x *ir.Value, tokenAxis int, hasTokens bool) demand {
		if x.Shape[0] != r.traced[row] || hasTokens && x.Shape[tokenAxis] != r.traced[token] {
			refuse(v, mixesTokens)
		}
		of := demand{at: units{row: x.Shape.Strides()[0]}}
		if hasTokens {
			of.at[token] = x.Shape.Strides()[tokenAxis]
		}
		return of
	}
	// A mask alone would not keep the filling from the rows that a band or a selection hides wholly.
	if d != roles(v, 1, ofTokens) || attr.Packed || !r.isPacked() && (attr.IsBanded() || attr.Selects) {
		refuse(v, mixesTokens)
	}
	b, args := r.b, []*ir.Value{r.value(v, v.Args[0], roles(v.Args[0], 2, ofTokens))}
	for _, arg := range v.Args[1:3] {
		if r.isPacked() {
			args = append(args, r.value(v, arg, roles(arg, 2, true)))
		} else {
			args = append(args, r.filled(v, arg, roles(arg, 2, true), token, tensor.New(arg.DType, nil)))
		}
	}
	mask := r.attentionMask(v, ofTokens)
	b.Origin = v.Origin
	if r.isPacked() {
		return b.PackedAttention(args[0], args[1], args[2], mask, r.texts.bounds(), attr)
	}
	if mask == nil {
		mask = b.Scalar(tensor.Float32, 0)
	}
	mask = b.Where(b.Unsqueeze(r.texts.isReal(key), 1), mask, b.Scalar(tensor.Float32, math.Inf(-1)))
	return b.Attention(args[0], args[1], args[2], mask, attr)
}

// attentionMask returns the replacement of an attention's mask, if it has one, with size 1 where it repeats.
func (r *rebuilder) attentionMask(v *ir.Value, ofTokens bool) *ir.Value {
	mask := v.AttentionMask()
	if mask == nil {
		return nil
	}
	source, l := mask.Source()
	shape := slices.Clone(mask.Shape)
	for axis := 1; axis <= 2; axis++ {
		if l.Strides[axis] == 0 {
			shape[axis] = 1
		}
	}
	d := demand{at: units{row: shape.Strides()[0]}}
	if shape[2] > 1 && ofTokens {
		addSequence(v, &d, shape[3])
		r.texts.biases[source] = true
	}
	addSequence(v, &d, 1)
	return r.view(v, shape, l, source, d)
}
