package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxFoldedWidth bounds the moments that an epilogue adds up for each row.
const maxFoldedWidth = 2048

// foldedNorm is a Norm between products, which needs no kernel. The product before it stores its
// input x with the moments of x. Those after it multiply x as it is, by weights that have the norm's
// scale, and divide each row by its deviation. A residual sum computes the norm again from x.
type foldedNorm struct {
	norm, shift *ir.Value // the shift is nil, or a constant per channel
}

func foldNorms(u *unit) ir.Rule {
	half, ok := halfTypes[u.Precision]
	if !ok || u.Unfused || !u.traits.FoldsNorms || !u.has(ir.Norm) {
		return nil
	}
	f := &normFolder{half: half, users: u.graph.Users(), readers: u.readers(), isRounded: map[*ir.Value]bool{}, normOf: map[*ir.Value]foldedNorm{}}
	afterProduct := make([]bool, len(u.graph.Values))
	for _, v := range u.graph.Values {
		// An epilogue follows the product that ends last.
		last := latest(slices.DeleteFunc(ir.Map(v.Args, storage), (*ir.Value).IsConstant))
		follows := last != nil && afterProduct[last.ID]
		afterProduct[v.ID] = isDenseLayer(v) || follows && (v.Op.IsElementwise() || v.IsReshape())
		if v.Op == ir.Norm && afterProduct[v.Args[0].ID] {
			f.consider(v)
		}
	}
	if len(f.normOf) == 0 {
		return nil
	}
	return f.rule
}

type normFolder struct {
	half    tensor.DType
	users   [][]*ir.Value
	readers []int
	// isRounded holds the inputs of the folded norms. normOf holds those norms, their shifted results, and the products of these.
	isRounded map[*ir.Value]bool
	normOf    map[*ir.Value]foldedNorm
}

// usersOf lists what reads v, through reshapes. An output counts as nil.
func (f *normFolder) usersOf(v *ir.Value) (users []*ir.Value) {
	for _, user := range f.users[v.ID] {
		if user.IsReshape() {
			users = append(users, f.usersOf(user)...)
		} else {
			users = append(users, user)
		}
	}
	if f.readers[v.ID] > len(f.users[v.ID]) {
		users = append(users, nil)
	}
	return users
}

// shifted returns the sum of v and a constant per channel, and that constant, if nothing else reads v. Else it returns v.
func (f *normFolder) shifted(v *ir.Value) (sum, shift *ir.Value) {
	if users := f.usersOf(v); len(users) == 1 && users[0] != nil && users[0].Op == ir.Add && widthOf(users[0]) == widthOf(v) {
		if _, shift := withChannels(users[0], ir.Add); shift != nil {
			return users[0], shift
		}
	}
	return v, nil
}

// isDenseLayer reports whether v is a product in half precision with weights, which may have been merged.
func isDenseLayer(v *ir.Value) bool {
	if v.Op != ir.MatMul || v.Rank() != 2 || !runsInHalf(v) {
		return false
	}
	weights := v.Args[1]
	if widensHalf(weights) {
		weights = weights.Args[0]
	}
	return isStoredWeight(weights) || weights.Op == ir.Concat && weights.IsConstant()
}

func widthOf(v *ir.Value) int { return v.Shape[v.Rank()-1] }

func (f *normFolder) consider(norm *ir.Value) {
	x, width := storage(norm.Args[0]), widthOf(norm)
	result, shift := f.shifted(norm)
	if width%ir.MomentsWidth != 0 || width > maxFoldedWidth || !isPerChannel(norm.Args[1]) || slices.Contains(f.usersOf(x), nil) {
		return
	}
	var products []*ir.Value
	sums := 0
	for _, user := range f.usersOf(result) {
		switch {
		case user != nil && isDenseLayer(user) && user.Args[0].Shape[1] == width && widthOf(user) > 1:
			products = append(products, user)
		case user != nil && user.Op == ir.Add && sums == 0:
			sums++
		default:
			return
		}
	}
	if products == nil {
		return
	}
	f.isRounded[x] = true
	for _, v := range append(products, norm, result) {
		f.normOf[v] = foldedNorm{norm, shift}
	}
}

func (f *normFolder) rule(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
	v := f.replace(b, old, now)
	if !f.isRounded[old] {
		return v
	}
	if v == nil {
		v = b.Like(old, ir.Map(old.Args, now)...)
	}
	return roundTo(b, v, f.half)
}

func (f *normFolder) replace(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
	n, isFolded := f.normOf[old]
	switch {
	case isFolded && old.Op == ir.Norm:
		x := now(old.Args[0])
		if old.Attr.(ir.NormAttr).Centered {
			x = b.Sub(x, f.statistic(b, old, x, true))
		}
		return b.Mul(b.Mul(x, f.statistic(b, old, now(old.Args[0]), false)), now(old.Args[1]))
	case isFolded && old.Op == ir.MatMul:
		return f.project(b, n, old, nil, now)
	case old.Op != ir.Add:
		return nil
	}
	if x, bias := withChannels(old, ir.Add); x != nil {
		product := storage(x)
		if sum, _ := f.shifted(product); sum == old && product.Op == ir.MatMul && f.normOf[product].norm != nil {
			return b.Reshape(f.project(b, f.normOf[product], product, old, now, perChannel(b, now(bias))), old.Shape)
		}
	}
	return f.addResidual(b, old, now)
}

// statistic returns the mean of each row of a norm's input x, or its reciprocal deviation, with the row's axis kept.
func (f *normFolder) statistic(b *ir.Builder, norm, x *ir.Value, isMean bool) *ir.Value {
	rows := b.Reshape(castSource(b, x, f.half), tensor.Shape{-1, widthOf(norm)})
	stat := b.RowStat(b.Moments(rows), ir.RowStatAttr{NormAttr: norm.Attr.(ir.NormAttr), IsMean: isMean})
	return b.Reshape(stat, append(slices.Clone(x.Shape[:x.Rank()-1]), 1))
}

// project returns a product of the norm's result, or the sum of that product and its bias.
func (f *normFolder) project(b *ir.Builder, n foldedNorm, product, sum *ir.Value, now func(*ir.Value) *ir.Value, biases ...*ir.Value) *ir.Value {
	x, weights := b.Reshape(now(n.norm.Args[0]), product.Args[0].Shape), now(product.Args[1])
	byRow := func(channels *ir.Value) *ir.Value {
		return b.Mul(weights, b.Unsqueeze(perChannel(b, now(channels)), 1))
	}
	scaled := byRow(n.norm.Args[1])
	if n.norm.Attr.(ir.NormAttr).Centered { // columns that sum to zero take the mean off
		scaled = b.Sub(scaled, b.Mean(scaled, []int{0}, true))
	}
	y := b.Mul(b.MatMul(x, scaled), f.statistic(b, n.norm, x, false))
	if n.shift != nil {
		biases = append(biases, b.Reduce(ir.Sum, byRow(n.shift), []int{0}, false))
	}
	if len(biases) == 2 {
		biases = []*ir.Value{b.Add(biases[0], biases[1])}
	}
	if len(biases) == 1 {
		y = b.Add(y, biases[0])
	}
	if sum == nil {
		sum = product
	}
	// What no activation follows is stored as it is, and in half precision, as the plain product would be.
	if !slices.ContainsFunc(f.usersOf(sum), func(user *ir.Value) bool { return user == nil || user.Op.IsElementwise() }) {
		y = roundTo(b, y, f.half)
	}
	return y
}

// addResidual adds the shift of a folded norm to the bias of the product that it is summed with, which saves the epilogue a load.
func (f *normFolder) addResidual(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
	for i, arg := range old.Args {
		residual, other := storage(arg), storage(old.Args[1-i])
		n := f.normOf[residual]
		product, bias := withChannels(other, ir.Add)
		if n.shift != nil && residual.Op == ir.Add && product != nil && widthOf(other) == widthOf(n.norm) && f.normOf[storage(product)].norm == nil {
			biased := b.Add(now(product), b.Add(perChannel(b, now(bias)), perChannel(b, now(n.shift))))
			return b.Reshape(b.Add(biased, b.Reshape(now(n.norm), biased.Shape)), old.Shape)
		}
	}
	return nil
}

// attachMoments has the epilogue that stores a value store its moments too, where the target can.
func (f *fuser) attachMoments() {
	if !f.has(ir.Moments) {
		return
	}
	byRoot := map[*ir.Value]*group{}
	for _, g := range f.groups {
		byRoot[g.root] = g
	}
	f.groups = slices.DeleteFunc(f.groups, func(moments *group) bool {
		if moments.root.Op != ir.Moments {
			return false
		}
		g := byRoot[storage(moments.root.Args[0])]
		if g == nil || g.anchor == nil || g.anchor == g.root || !g.stores[0].toAt.IsDense(g.space) {
			return false
		}
		product := g.anchor
		g.stores = append(g.stores, store{g.stores[0].use, moments.root, g.stores[0].toAt})
		if f.attach(product, g) {
			return true
		}
		g.anchor, g.stores = product, g.stores[:len(g.stores)-1]
		return false
	})
}

// inlineRowStat reads the moments of the use's rows.
func (f *fuser) inlineRowStat(u *use) bool {
	moments := u.value.Args[0]
	at := u.group.compose(u.at, u.value.Shape, ir.Layout{Strides: moments.Shape.Strides()[:1]})
	if at != nil {
		u.reads = []read{{source: moments, at: at}}
	}
	return at != nil
}

func (k *kernelBuilder) rowStat(u *use) int {
	r, attr := u.reads[0], u.value.Attr.(ir.RowStatAttr)
	return k.emit(backend.Instr{Kind: backend.RowStat, DType: u.value.DType, Args: []int{k.scalar(tensor.Of(nil, float32(attr.Epsilon)))},
		Buffer: k.buffer(r.source, false), At: *r.at, Size: r.source.Shape[1], Centered: attr.Centered, IsMean: attr.IsMean}, r.at)
}
