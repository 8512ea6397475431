package matrix

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/tensor"
)

// patches is the left operand of a convolution: a row for each pixel of the
// result, holding its window's channels tap by tap. It is never built: the
// image has its padding already, so the kernel reads each window where it is.
type patches struct {
	buffer int
	// start is the image's, and group the distance between groups, in bytes.
	start, group int
	// steps are the bytes between the windows of neighbours in the result, along each axis of space.
	space tensor.Shape
	steps []int
	// runs holds the stretches of a window for each slice of the depth.
	runs [][]vec.Run
}

func newPatches(x backend.Operand, params convParams, result tensor.Shape, depth int) *patches {
	last, size := len(result)-1, x.DType.Size()
	channels := x.Shape[last] / params.Groups
	p := &patches{buffer: x.Buffer, start: x.Offset * size, group: channels * size, space: result[:last]}
	for axis, stride := range slices.Concat([]int{1}, params.Strides) {
		p.steps = append(p.steps, stride*x.Strides[axis]*size)
	}
	for k := 0; k < params.Kernel.Elements()*channels; {
		start, tap := k%channels, k/channels
		for axis, taps := range slices.Backward(params.Kernel) {
			start, tap = start+tap%taps*params.Dilations[axis]*x.Strides[axis+1], tap/taps
		}
		if k%depth == 0 {
			p.runs = append(p.runs, nil)
		}
		run := vec.Run{Start: start * size, Length: min(channels-k%channels, depth-k%depth)}
		p.runs[k/depth] = joined(p.runs[k/depth], run, size)
		k += run.Length
	}
	return p
}

// joined adds a run, as part of the last one if it follows that in memory.
func joined(runs []vec.Run, next vec.Run, size int) []vec.Run {
	if n := len(runs) - 1; n >= 0 && runs[n].Start+runs[n].Length*size == next.Start {
		runs[n].Length += next.Length
		return runs
	}
	return append(runs, next)
}

// windows returns where each row of a block has its window, in bytes from the start of the buffer.
func (p *patches) windows(w *team.Worker, at block) []int {
	starts, last := w.Ints(at.rows), len(p.space)-1
	for i := 0; i < at.rows; {
		start, pixel := p.start+at.batch*p.group, at.row+i
		left := p.space[last] - pixel%p.space[last]
		for axis, size := range slices.Backward(p.space) {
			start, pixel = start+pixel%size*p.steps[axis], pixel/size
		}
		for end := min(i+left, at.rows); i < end; i++ {
			starts[i], start = start, start+p.steps[last]
		}
	}
	return starts
}
