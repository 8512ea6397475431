package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// transposedWindow returns the window of a ConvTranspose, whose padding is cut off its result, and that result's sizes.
func (n *call) transposedWindow(kernel, space []int) (w window, sizes []int) {
	w = n.explicitWindow(kernel, len(space))
	mode, extra, stated := n.autoPad(), n.perAxis("output_padding", len(space), 0), n.ints("output_shape")
	if len(stated) > 0 {
		stated = checkedSizes("output_shape", stated[max(len(stated)-len(space), 0):], len(space), 1)
	}
	return w, generate(len(space), func(i int) int {
		full := (space[i]-1)*w.strides[i] + w.reach(i) + extra[i]
		switch {
		case len(stated) > 0:
			w.splitPadding(i, full-stated[i], mode)
			return stated[i]
		case mode == "VALID":
			w.splitPadding(i, 0, mode)
		case mode != "NOTSET":
			w.splitPadding(i, full-space[i]*w.strides[i], mode)
		}
		return full - w.before[i] - w.after[i]
	})
}

// lowerConvTranspose computes the phases of the strides as channels of plain convolutions, and interleaves
// them. No input meets a zero that the kernel does not have, which would waste work and turn infinity into NaN.
func lowerConvTranspose(b *ir.Builder, n *call) *ir.Value {
	x, weights := n.image(0), n.image(1)
	w, sizes := n.transposedWindow(n.kernelOf(weights), x.Shape[2:])
	t := &transposedConv{b: b, n: n, window: w, x: channelsLast(b, x), weights: weights, groups: n.countOrOne("group")}
	y, axes := t.phases(nil), len(sizes)

	order, joined := []int{0}, slices.Clone(y.Shape[:2+axes])
	for i, stride := range w.strides {
		order, joined[1+i] = append(order, 1+i, 2+axes+i), joined[1+i]*stride
	}
	y = b.Reshape(b.Transpose(y, append(order, 1+axes)...), joined)
	before := generate(axes, func(i int) int { return -w.before[i] })
	after := generate(axes, func(i int) int { return sizes[i] + w.before[i] - joined[1+i] })
	return withBias(b, n, 2, channelsFirst(b, padSpace(b, y, before, after, like(b, y, 0))))
}

type transposedConv struct {
	b *ir.Builder
	n *call
	window
	x, weights *ir.Value // [batch, space..., c] and [c, m/groups, kernel...]
	groups     int
}

// phaseRun is consecutive phases of one axis whose taps read the same inputs. Place m*stride + phase
// of the result sums, for each of the taps, the input at m - lag - tap*spacing.
type phaseRun struct {
	first, count       int
	taps, lag, spacing int
	// places has, for each phase, its taps' places in the kernel, the last tap first.
	places []int
}

// runs returns the phases of an axis that have taps. Without dilation they are one run, or two if the stride does not divide the kernel.
func (t *transposedConv) runs(axis int) (runs []phaseRun) {
	size, stride, dilation := t.kernel[axis], t.strides[axis], t.dilations[axis]
	t.n.scope.spend(size / 16)
	period := stride / gcd(stride, dilation) // of the kernel's places that share a phase
	starts := generate(min(size, period), func(place int) int { return place })
	slices.SortFunc(starts, func(i, j int) int { return i*dilation%stride - j*dilation%stride })
	for _, start := range starts {
		next := phaseRun{first: start * dilation % stride, taps: ceilDiv(size-start, period), lag: start * dilation / stride, spacing: period * dilation / stride}
		if last := len(runs) - 1; last < 0 || runs[last].first+runs[last].count != next.first || runs[last].taps != next.taps || runs[last].lag != next.lag {
			runs = append(runs, next)
		}
		run := &runs[len(runs)-1]
		run.count++
		run.places = append(run.places, generate(run.taps, func(i int) int { return start + (run.taps-1-i)*period })...)
	}
	return runs
}

func gcd(x, y int) int {
	for y != 0 {
		x, y = y, x%y
	}
	return x
}

// phases returns [batch, places..., m, phases...], with the chosen runs on the first axes and all phases on the others.
func (t *transposedConv) phases(chosen []phaseRun) *ir.Value {
	axis := len(chosen)
	if axis == len(t.kernel) {
		return t.convolve(chosen)
	}
	var parts []*ir.Value
	phaseAxis, runs := 2+len(t.kernel)+axis, t.runs(axis)
	for i, run := range runs {
		end := t.strides[axis]
		if i+1 < len(runs) {
			end = runs[i+1].first
		}
		part := t.phases(append(chosen[:axis:axis], run))
		parts = append(parts, padAxis(t.b, part, phaseAxis, 0, end-run.first-run.count, 0)) // phases without a tap
	}
	return t.b.Concat(phaseAxis, parts...)
}

func (t *transposedConv) convolve(runs []phaseRun) *ir.Value {
	b, weights := t.b, t.weights
	t.n.scope.spend(16)
	attr := ir.ConvAttr{Strides: ones(len(runs)), Groups: t.groups}
	apart := tensor.Shape{t.groups, weights.Shape[0] / t.groups, weights.Shape[1]}
	var counts, taps, phaseAxes, tapAxes []int
	for i, run := range runs {
		weights = b.Gather(weights, b.Ints(run.places...), 2+i)
		counts, taps = append(counts, run.count), append(taps, run.taps)
		phaseAxes, tapAxes = append(phaseAxes, len(apart)), append(tapAxes, len(apart)+1)
		apart = append(apart, run.count, run.taps)
		attr.Dilations = append(attr.Dilations, run.spacing)
		attr.Before = append(attr.Before, run.lag+(run.taps-1)*run.spacing)
		attr.After = append(attr.After, ceilDiv(t.reach(i), t.strides[i])-1-run.lag)
	}
	// The filters of a phase lie together, as they will in a pixel of the result.
	filters := slices.Concat(apart[:1], counts, apart[2:3])
	weights = b.Transpose(b.Reshape(weights, apart), slices.Concat([]int{0}, phaseAxes, []int{2}, tapAxes, []int{1})...)
	y := b.ConvChannelsLast(t.x, b.Reshape(weights, slices.Concat(tensor.Shape{filters.Elements()}, taps, apart[1:2])), attr)
	pixels := y.Shape[:1+len(runs)]
	y = b.MoveAxis(b.Reshape(y, slices.Concat(pixels, filters)), -1, len(pixels)+1)
	return b.Reshape(y, slices.Concat(pixels, tensor.Shape{t.groups * apart[2]}, counts))
}
