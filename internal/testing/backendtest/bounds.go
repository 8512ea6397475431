package backendtest

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// bounded is the reference's answer for a value, and how far from each element a
// correct backend may land by rounding in other places or summing in another order.
type bounded struct {
	result *tensor.Tensor
	values []float64
	slack  []float64 // zero for all but finite floats
}

// analysis follows rounding through a graph. It ends the enclosing ir.Try at a
// value on which correct backends could disagree outright.
type analysis struct {
	inputs []*tensor.Tensor
	known  map[*ir.Value]*bounded
}

func reject(why string) { ir.Failf("ill-conditioned: %s", why) }

func evaluated(v *ir.Value, args []*tensor.Tensor) *tensor.Tensor {
	t, err := ir.EvalValue(v, args)
	if err != nil {
		ir.Fail(err)
	}
	return t
}

// require rejects v unless rounding keeps it within its dtype's tolerance.
func (a *analysis) require(v *ir.Value) {
	b := a.of(v)
	allowed := allowance(v.DType, b.values)
	for i, slack := range b.slack {
		if slack > 0 && slack > allowed(b.values[i]) {
			reject("rounding grows beyond the tolerance")
		}
	}
}

func (a *analysis) of(v *ir.Value) *bounded {
	if b, ok := a.known[v]; ok {
		return b
	}
	if v.Op == ir.Part {
		a.known[v] = a.ofPart(v)
		return a.known[v]
	}
	s := site{v: v}
	var results []*tensor.Tensor
	for _, arg := range v.Args {
		s.args = append(s.args, a.of(arg))
		results = append(results, a.of(arg).result)
	}
	b := &bounded{}
	if v.Op == ir.Input {
		b.result = a.inputs[v.Attr.(int)]
	} else {
		b.result = evaluated(v, results)
	}
	b.values = floatsOf(b.result)
	s.values = b.values
	b.slack = make([]float64, len(b.values))
	for i, slack := range s.slack() {
		if !isFinite(b.values[i]) {
			continue
		}
		if slack != 0 && !(math.Abs(b.values[i])+slack < precisions[v.DType].greatest) {
			reject("it may overflow")
		}
		b.slack[i] = slack
	}
	a.known[v] = b
	return b
}

// site is one value, with what is known of its arguments.
type site struct {
	v      *ir.Value
	args   []*bounded
	values []float64
}

// slack returns the value's, or nil for none.
func (s site) slack() []float64 {
	v := s.v
	if len(v.Args) == 0 {
		return nil
	}
	s.requireKnownBits()
	switch {
	case !rounds(v) && !slices.ContainsFunc(s.args, (*bounded).isInexact):
		return nil
	case v.Op == ir.ArgSort, v.Op == ir.Reduce && combineOf(v).IsPosition():
		s.requireClearOrder()
		return nil
	case v.Op == ir.Dequantize, v.Op == ir.Softmax, v.Op == ir.Norm, v.Op == ir.Rotary, v.Op == ir.Recurrent, v.Op == ir.Attention:
		return s.decomposed()
	case v.Op.IsUnary(), v.Op.IsBinary(), v.Op == ir.Cast:
		return s.elementwise()
	case rounds(v):
		return s.accumulated()
	}
	// The rest only pick elements, and so pick their slack; an extreme has at most the largest.
	picker := *v
	if attr, ok := v.Attr.(ir.ReduceAttr); ok {
		picker.Attr = ir.ReduceAttr{Combine: ir.Largest, Axes: attr.Axes}
	} else if v.Op == ir.Scatter && combineOf(v) != ir.Replace {
		picker.Attr = ir.Largest
	}
	slack := s.inFloat64(picker, func(_ int, _, slack float64) float64 { return slack })
	for i := range slack {
		slack[i] = max(slack[i], 0) // the extreme of no elements is exact
	}
	return slack
}

func (b *bounded) isInexact() bool {
	return slices.ContainsFunc(b.slack, func(slack float64) bool { return slack > 0 })
}

// inFloat64 evaluates a primitive without rounding, on f of each element of the site's float arguments.
func (s site) inFloat64(v ir.Value, f func(arg int, value, slack float64) float64) []float64 {
	args := make([]*tensor.Tensor, len(s.args))
	for n, arg := range s.args {
		args[n] = arg.result
		if arg.result.DType.IsFloat() {
			changed := make([]float64, len(arg.values))
			for i, value := range arg.values {
				changed[i] = f(n, value, arg.slack[i])
			}
			args[n] = tensor.Of(arg.result.Shape, changed...)
		}
	}
	if v.DType.IsFloat() {
		v.DType = tensor.Float64
	}
	return floatsOf(evaluated(&v, args))
}

// requireKnownBits rejects what would show a computed zero's sign or a computed NaN's payload, which no primitive promises.
func (s site) requireKnownBits() {
	shown := 0
	if s.v.Op == ir.Div {
		shown = 1
	} else if s.v.Op != ir.Pow && s.v.Op != ir.Bitcast {
		return
	}
	source, _ := s.v.Args[shown].Source()
	if len(source.Args) == 0 || !source.DType.IsFloat() {
		return
	}
	arg := s.args[shown]
	for i, value := range arg.values {
		if math.Abs(value) <= arg.slack[i] || s.v.Op == ir.Bitcast && (math.IsNaN(value) || arg.slack[i] > 0) {
			reject("it shows bits that are not promised")
		}
	}
}

func (s site) requireClearOrder() {
	x, axes := s.args[0], 1
	if attr, ok := s.v.Attr.(ir.ReduceAttr); ok {
		axes = attr.Axes
	}
	shape := x.result.Shape
	for row := range slices.Chunk(ir.AllAxes(len(x.values)), shape[len(shape)-axes:].Elements()) {
		slices.SortFunc(row, func(i, j int) int { return cmp.Compare(x.values[i], x.values[j]) })
		for n := 1; n < len(row); n++ {
			requireApart(x.values[row[n]], x.values[row[n-1]], x.slack[row[n]]+x.slack[row[n-1]])
		}
	}
}

func requireApart(x, y, slack float64) {
	if slack > 0 && math.Abs(x-y) <= slack {
		reject("rounding decides a tie")
	}
}

// elementwise tries each corner of the box that the arguments lie in.
func (s site) elementwise() []float64 {
	v, x, y := s.v, s.args[0], s.args[len(s.args)-1]
	for i := range s.values { // jumps that the corners could straddle
		switch {
		case v.Op.IsComparison():
			requireApart(x.values[i], y.values[i], x.slack[i]+y.slack[i])
		case v.DType == tensor.Bool, v.Op == ir.Rem:
			requireApart(y.values[i], 0, y.slack[i])
		case v.Op == ir.Pow && x.values[i] < 0:
			requireApart(y.values[i], math.Round(y.values[i]), y.slack[i])
		}
	}
	centre := s.inFloat64(*v, func(_ int, value, _ float64) float64 { return value })
	slack := make([]float64, len(centre))
	for corner := range 1 << len(s.args) {
		for i, moved := range s.inFloat64(*v, func(arg int, value, slack float64) float64 {
			if slack == 0 {
				return value
			}
			return value + float64(corner>>arg&1*2-1)*slack
		}) {
			switch {
			case moved == centre[i], math.IsNaN(moved) && math.IsNaN(centre[i]):
			case v.DType.IsFloat() && isFinite(moved) && isFinite(centre[i]):
				slack[i] = max(slack[i], math.Abs(moved-centre[i]))
			default:
				reject("rounding decides a jump")
			}
		}
	}
	if v.DType.IsFloat() && (rounds(v) || v.Op == ir.Cast) {
		for i, unrounded := range centre {
			if isFinite(unrounded) && !isFinite(s.values[i]) {
				reject("it overflows")
			}
			slack[i] += s.ownRounding(i, unrounded, slack[i] == 0)
		}
	}
	return slack
}

// ownRounding returns what an elementwise primitive adds to the slack of one element.
func (s site) ownRounding(i int, unrounded float64, exactArguments bool) float64 {
	v, size := s.v, math.Abs(unrounded)
	p, work := precisions[v.DType], precisions[max(v.DType, f32)]
	basic := v.Op >= ir.Add && v.Op <= ir.Mul
	switch {
	case v.Op == ir.Cast && (exactArguments || v.DType.Size() > v.Args[0].DType.Size()):
		return 0
	case exactArguments && (unrounded == 0 || basic && v.DType != tensor.Float64 && unrounded == s.values[i]):
		return 0
	case basic, v.Op == ir.Cast:
		return p.unit*size + p.least
	case v.Op == ir.Gelu: // 1 + erf cancels
		size += math.Abs(s.args[0].values[i])
	case v.Op == ir.Sin, v.Op == ir.Cos, v.Op == ir.Acos: // accurate near their zeros only in absolute terms
		size += min(math.Abs(s.args[0].values[i]), 1)
	}
	const libraryUnits = 4
	return p.unit*math.Abs(unrounded) + libraryUnits*(work.unit*size+p.least)
}

// accumulated bounds a sum or product of many terms by the same work on their sizes.
func (s site) accumulated() []float64 {
	v, p := s.v, precisions[s.v.DType]
	terms := float64(s.args[0].result.Len()) / float64(v.Elements())
	unit := precisions[max(v.DType, f32)].unit
	switch v.Op {
	case ir.MatMul, ir.Conv:
		terms = v.MatrixOps() / float64(2*v.Elements())
	case ir.Scan:
		terms = float64(v.Shape[v.Rank()-1])
	case ir.SegmentReduce:
		terms = float64(v.Args[0].Shape[0])
	case ir.Scatter:
		terms, unit = float64(v.Args[1].Elements()), p.unit
	}
	sizes := func(f func(size, slack float64) float64) []float64 {
		return s.inFloat64(*v, func(_ int, value, slack float64) float64 {
			if !isFinite(value) {
				return 1
			}
			return f(math.Abs(value), slack)
		})
	}
	plain, grown := sizes(func(size, _ float64) float64 { return size }), sizes(func(size, slack float64) float64 { return size + slack })
	extremes := grown
	if v.Op == ir.MatMul || v.Op == ir.Conv || combineOf(v) == ir.Product {
		s.requireClearSigns()
		// In some order, the large factors or the small ones come first.
		extremes = sizes(func(size, slack float64) float64 { return max(size+slack, 1, 1/cmp.Or(size, 1)) })
	}
	slack := make([]float64, len(plain))
	for i := range slack {
		if extremes[i] > p.greatest/8 {
			reject("it may overflow on the way")
		}
		if grown[i] > 0 {
			slack[i] = grown[i] - plain[i] + unit*(1+math.Sqrt(terms)/4)*grown[i] + p.unit*math.Abs(s.values[i]) + p.least
		}
	}
	return slack
}

// requireClearSigns rejects factors that may have either sign where they could meet an infinity.
func (s site) requireClearSigns() {
	hasInfinity := func(b *bounded) bool {
		return slices.ContainsFunc(b.values, func(value float64) bool { return math.IsInf(value, 0) })
	}
	if !slices.ContainsFunc(s.args, hasInfinity) {
		return
	}
	for _, arg := range s.args {
		for i, value := range arg.values {
			requireApart(value, 0, arg.slack[i])
		}
	}
}

// decomposed bounds a Softmax or an Attention through its simpler primitives.
func (s site) decomposed() []float64 {
	b, inner := &ir.Builder{}, analysis{known: map[*ir.Value]*bounded{}}
	var args []*ir.Value
	for _, arg := range s.args {
		args = append(args, b.Input(arg.result.DType, arg.result.Shape))
		inner.known[args[len(args)-1]] = arg
	}
	slack := slices.Clone(inner.of(b.Decompose(s.v, args...)).slack)
	if s.v.Op != ir.Attention {
		return slack
	}
	largest := 0.0
	for n, arg := range s.args[:3] {
		for _, value := range arg.values {
			if !isFinite(value) {
				reject("attention may skip masked keys, whatever they hold")
			}
			if n == 2 {
				largest = max(largest, math.Abs(value))
			}
		}
	}
	for i := range slack { // the weights may be rounded to the values' dtype
		slack[i] += precisions[s.v.DType].unit / 2 * largest
	}
	return slack
}
