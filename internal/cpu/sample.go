package cpu

import (
	"cmp"
	"math"
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// sample is the kernel of ir.Sample. An item is a row, whose logits lie side by side.
type sample struct {
	logits, settings matrix.Operand
	rows, count      int
	result           int
	sub, div         vec.Binary
	largest          vec.Unary
	powers           func(totals, x, highest vec.Tile, rows, cols int)
}

// rewriteSample copies logits that are not neighbours.
func rewriteSample(b *ir.Builder, logits, settings *ir.Value) *ir.Value {
	if _, l := logits.Source(); l.Strides[1] != 1 {
		logits = b.Copy(logits)
	}
	return b.Sample(logits, settings)
}

func newSample(k *backend.Kernel, set *vec.Set) *sample {
	const single = tensor.Float32
	logits := k.Operands[0]
	return &sample{
		logits: matrix.Operand{Operand: logits}, settings: matrix.Operand{Operand: k.Operands[1]},
		rows: logits.Shape[0], count: logits.Shape[1], result: k.Result,
		sub: set.Binary(ir.Sub, single), div: set.Binary(ir.Div, single), largest: set.Fold(ir.Largest, single), powers: set.Softmax.Powers,
	}
}

// Each row has a weight and a position for each token.
func (s *sample) Scratch() int       { return s.rows * s.count * 8 }
func (s *sample) Launch(r *team.Run) { r.Each(s, s.rows) }

func (s *sample) Do(w *team.Worker, item int) {
	*(*int64)(unsafe.Add(w.Buffers[s.result], 8*item)) = int64(s.pick(w, item))
}

func (s *sample) pick(w *team.Worker, item int) int {
	setting := func(column int) *float32 { return (*float32)(s.settings.Matrix(w.Run, 0).From(item, column).P) }
	one := func(x *float32) vec.Tile { return vec.Tile{P: unsafe.Pointer(x)} }
	logits, weights := s.logits.Matrix(w.Run, 0).From(item, 0), vec.Tile{P: unsafe.Add(w.Scratch, item*s.count*8), Col: 4}
	numbers := (*[3]float32)(w.Temp(12))
	*numbers = [3]float32{float32(math.Inf(-1))}
	largest, total, zero := &numbers[0], &numbers[1], &numbers[2]
	s.largest(one(largest), logits, 1, s.count)
	d := draw{
		logits: unsafe.Slice((*float32)(logits.P), s.count), weights: unsafe.Slice((*float32)(weights.P), s.count),
		kept: unsafe.Slice((*int32)(weights.From(0, s.count).P), s.count), largest: *largest,
	}
	if math.IsNaN(float64(d.largest)) {
		return slices.IndexFunc(d.logits, func(x float32) bool { return math.IsNaN(float64(x)) })
	}
	if math.IsInf(float64(d.largest), 0) || !(*setting(ir.SampleTemperature) > 0) {
		return slices.Index(d.logits, d.largest)
	}
	s.sub(weights, logits, one(largest), 1, s.count)
	s.div(weights, weights, one(setting(ir.SampleTemperature)), 1, s.count)
	s.powers(one(total), weights, one(zero), 1, s.count)
	for i := range d.kept {
		d.kept[i] = int32(i)
	}
	if k := float64(*setting(ir.SampleTopK)); k >= 1 && k < float64(s.count) {
		d.keepLargest(k, false)
	}
	if p := float64(*setting(ir.SampleTopP)); p < 1 {
		d.keepLargest(p*d.total(), true)
	}
	left := float64(*setting(ir.SampleUniform)) * d.total()
	for _, token := range d.kept {
		left -= float64(d.weights[token])
		if left < 0 && d.weights[token] > 0 {
			return int(token)
		}
	}
	return slices.Index(d.logits, d.largest)
}

// draw is a row whose tokens are being narrowed down.
type draw struct {
	logits, weights []float32
	largest         float32
	// kept rises.
	kept []int32
}

func (d *draw) total() (sum float64) {
	for _, token := range d.kept {
		sum += float64(d.weights[token])
	}
	return sum
}

// keepLargest keeps the fewest of the largest logits whose count, or whose weight, is enough. A histogram
// of the distances from the largest finds the bin in which that ends, so that only this one is sorted.
func (d *draw) keepLargest(enough float64, byWeight bool) {
	const bins, perUnit = 1024, 32
	binOf := func(token int32) int {
		if distance := (d.largest - d.logits[token]) * perUnit; distance < bins {
			return int(distance)
		}
		return bins
	}
	amount := func(token int32) float64 {
		if byWeight {
			return float64(d.weights[token])
		}
		return 1
	}
	var amounts [bins + 1]float64
	for _, token := range d.kept {
		amounts[binOf(token)] += amount(token)
	}
	last := 0
	for ; last < bins && amounts[last] < enough; last++ {
		enough -= amounts[last]
	}
	d.kept = slices.DeleteFunc(d.kept, func(token int32) bool { return binOf(token) > last })
	var edge []int32
	for _, token := range d.kept {
		if binOf(token) == last {
			edge = append(edge, token)
		}
	}
	slices.SortFunc(edge, func(x, y int32) int { return cmp.Compare(d.logits[y], d.logits[x]) })
	for _, token := range edge {
		enough -= amount(token)
		if enough <= 0 {
			d.kept = slices.DeleteFunc(d.kept, func(other int32) bool { return d.logits[other] < d.logits[token] })
			return
		}
	}
}
