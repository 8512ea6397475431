package codegen

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// epilogueColumns returns the length of the rows that the epilogue stores.
func (p gemm) epilogueColumns() int {
	if p.IsGated() {
		return p.columns() / 2
	}
	return p.columns()
}

// epilogue returns what becomes of the accumulators, with the number of trailing axes that count columns.
func (p gemm) epilogue() (*backend.Expr, int, bool) {
	if p.Expr != nil {
		return p.Expr.Split(p.epilogueColumns())
	}
	dtype := p.Anchor.DType
	return &backend.Expr{
		Space: tensor.Shape{p.Anchor.Elements() / p.columns(), p.columns()},
		Instrs: []backend.Instr{
			{Kind: backend.Anchored, DType: widened(dtype)},
			{Kind: backend.Apply, Op: ir.Cast, DType: dtype, Args: []int{0}},
		},
		Stores: []backend.Store{{Instr: 1, Buffer: p.Result}},
	}, 1, true
}

// fusesByColumns reports whether a kernel's epilogue can be seen as rows and columns.
func fusesByColumns(_ *Target, k *backend.Kernel) bool {
	_, _, ok := newGemm(k).epilogue()
	return ok && !storesMoments(k.Expr)
}

func fusesUngated(t *Target, k *backend.Kernel) bool { return !k.IsGated() && fusesByColumns(t, k) }

// fusesInQuads reports whether a kernel with packed weights and a quadEpilogue can run the epilogue.
func (p gemm) fusesInQuads() bool {
	e, _, ok := p.epilogue()
	switch {
	case !ok:
		return false
	case storesMoments(e):
		return !p.IsGated() && p.n%ir.MomentsWidth == 0 && e.Space[len(e.Space)-1]%8 == 0
	default:
		return !p.IsGated() || p.n%64 == 0
	}
}

// epilogueStyle says how a kernel calls its epilogue.
type epilogueStyle int

const (
	// plainEpilogue takes the accumulators alone.
	plainEpilogue epilogueStyle = iota
	// fetchedEpilogue also takes a ByColumn and a ByPoint: its loads, which the functions fetch have made before.
	fetchedEpilogue
	// quadEpilogue is for kernels whose quads of lanes have 32 columns of a row. It also takes a ByRow, which
	// the quad fetches together, adds to the moments that store_row_moments takes, and is told whether its columns exist.
	quadEpilogue
)

// epilogueWriter writes a product's epilogue for V neighbouring columns of a row.
type epilogueWriter struct {
	*writer
	expr           *backend.Expr
	rowAxes, width int
	// fetched holds, by instruction, the struct that carries a load which was made ahead.
	fetched map[int]string
}

// writeEpilogue writes V, which is width if the columns divide so and else 1, and the function
// epilogue, which takes their accumulators; if GATED, those of the right half follow, width further on.
func (p gemm) writeEpilogue(s *writer, width int, style epilogueStyle) {
	e, columnAxes, _ := p.epilogue()
	// The length of the first axis of rows shows nowhere, and is mostly all that a new shape changes.
	anyRows := *e
	if len(e.Space) > columnAxes {
		anyRows.Space = append(tensor.Shape{0}, e.Space[1:]...)
	}
	key := (&backend.Kernel{Expr: &anyRows, Precision: p.Precision}).AppendKey(make([]byte, 0, 512))
	for _, n := range []int{columnAxes, width, int(style), p.n, p.columns(), len(p.Buffers)} {
		key = binary.AppendUvarint(key, uint64(n))
	}
	for _, slot := range p.Buffers {
		key = append(key, byte(slot.DType))
	}
	s.once(key, func() { p.spellEpilogue(s, e, columnAxes, width, style) })
}

func (p gemm) spellEpilogue(s *writer, e *backend.Expr, columnAxes, width int, style epilogueStyle) {
	rightHalf := width
	if columnAxes == 0 || e.Space[len(e.Space)-1]%width != 0 || p.n%width != 0 {
		width = 1
	}
	f := epilogueWriter{writer: s, expr: e, rowAxes: len(e.Space) - columnAxes, width: width, fetched: map[int]string{}}
	s.line("constexpr int V = %d;\nconstexpr bool GATED = %t;", width, p.IsGated())
	parameters := "const Acc *acc"
	if style >= fetchedEpilogue {
		f.writeFetch("ByColumn", false)
		f.writeFetch("ByPoint", true)
		parameters += ", const ByColumn &of_ByColumn, const ByPoint &of_ByPoint"
	}
	if style == quadEpilogue {
		f.writeQuadParts()
		parameters += ", const ByRow &of_ByRow, f32 (&moments)[2], bool exists"
	}
	w, stores := f.begin("epilogue", parameters), "true"
	w.contracts = s.mayApproximate()
	if style == quadEpilogue {
		stores, w.predicatesStores = "exists", true
		if !f.onlyComputes() {
			s.line("  if (!exists) return;")
		}
	}
	for i, in := range e.Instrs {
		first := 0
		if in.RightHalf {
			first = rightHalf
		}
		switch carrier, isFetched := f.fetched[i]; {
		case isFetched:
			w.define(i, w.moves(in.At), "{}")
			s.line("  memcpy(&v%d, of_%s.v%[1]d, sizeof(v%[1]d));", i, carrier)
		case in.Kind == backend.Anchored && width > 1:
			w.define(i, true, fmt.Sprintf("acc[%d + j]", first))
		case in.Kind == backend.Anchored:
			w.define(i, false, fmt.Sprintf("acc[%d]", first))
		}
	}
	w.writeAll(stores, "(row * "+s.index("columns", p.epilogueColumns())+" + column)")
	s.line("}")
}

// onlyComputes reports whether the epilogue touches no memory before its stores. It then
// runs beyond the edge too, since without branches the work of several calls can interleave.
func (f epilogueWriter) onlyComputes() bool {
	for i, in := range f.expr.Instrs {
		reads := in.Kind == backend.Load || in.Kind == backend.Gather || in.Kind == backend.RowStat
		if reads && f.fetched[i] == "" || in.Kind == backend.Apply && in.Op == ir.CheckIndex {
			return false
		}
	}
	return true
}

func (f epilogueWriter) begin(function, parameters string) *exprWriter {
	space := f.expr.Space
	w := newExprWriter(f.writer, f.expr, len(space)-1, f.width)
	f.words("DEVICE void ", function, "(const Params &p, idx row, idx column, ", parameters, ") {")
	w.coordinates = slices.Concat(f.coordinates("r", "row", space[:f.rowAxes]), f.coordinates("c", "column", space[f.rowAxes:]))
	return w
}

// writeFetch writes the struct for the plain loads that differ between rows, or for those that do not, and its function fetch.
func (f epilogueWriter) writeFetch(carrier string, byRow bool) {
	const mostLoads = 3 // they wait in registers
	var loads []int
	members := ""
	for i, in := range f.expr.Instrs {
		if f.width == 1 || !isPlainLoad(&in) || len(loads) == mostLoads ||
			slices.ContainsFunc(in.At.Strides[:f.rowAxes], func(stride int) bool { return stride != 0 }) != byRow {
			continue
		}
		bytes := in.DType.Size()
		if in.At.Strides[len(in.At.Strides)-1] != 0 {
			bytes *= f.width
		}
		loads, f.fetched[i] = append(loads, i), carrier
		members += fmt.Sprintf(" u32 v%d[%d];", i, ceilDiv(bytes, 4))
	}
	f.words("struct ", carrier, " {", members, " };")
	w := f.begin("fetch", carrier+" &to")
	for _, i := range loads {
		w.need(i)
		f.line("  memcpy(to.v%d, &v%[1]d, sizeof(v%[1]d));", i)
	}
	f.line("}")
}

// writeQuadParts writes ByRow with its function fetch, prefetch_point, and store_row_moments.
func (f epilogueWriter) writeQuadParts() {
	var stats []int
	members := ""
	for i, in := range f.expr.Instrs {
		if in.Kind == backend.RowStat && !slices.ContainsFunc(in.At.Strides[f.rowAxes:], func(stride int) bool { return stride != 0 }) {
			stats, f.fetched[i] = append(stats, i), "ByRow"
			members += fmt.Sprintf(" f32 v%d[1];", i)
		}
	}
	f.line("struct ByRow {%s };", members)
	w := f.begin("fetch", "ByRow &to")
	for _, i := range stats {
		in := &f.expr.Instrs[i]
		first := stats[slices.IndexFunc(stats, func(other int) bool { return haveSameStats(in, &f.expr.Instrs[other]) })]
		if first == i {
			f.line("  auto stats%d = %s;", i, w.rowStats(in, 4))
		}
		w.need(in.Args[0])
		f.line("  to.v%d[0] = %s;", i, w.rowStat(in, fmt.Sprint("stats", first)))
	}
	f.line("}")

	w = f.begin("prefetch_point", "int j = 0")
	for i, in := range f.expr.Instrs {
		if f.fetched[i] == "ByPoint" {
			f.line("  prefetch_line(%s + (%s));", f.buffer("", in.Buffer, in.At.Offset), w.at(in.At))
		}
	}
	f.line("}\nDEVICE void store_row_moments(const Params &p, idx position, const f32 (&own)[2], bool exists) {")
	for _, store := range f.expr.Stores {
		if store.Moments {
			f.line("  store_moments(%s + position / %d * 2, own, exists);", f.buffer("", store.Buffer, 0), ir.MomentsWidth)
		}
	}
	f.line("}")
}
