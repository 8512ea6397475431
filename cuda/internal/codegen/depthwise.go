package codegen

import (
	"fmt"
	"math"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var depthwise = family{name: "depthwise", ops: []ir.Op{ir.Conv},
	prepare: prepareDepthwise, fuses: fusesUngated, lower: lowerDepthwise, configs: namesOf(patches)}

// patch is what one thread of depthwise.cu computes: rows by columns of pixels, and at most so many channels.
type patch struct{ rows, columns, channels int }

func (c patch) String() string {
	return fmt.Sprintf("depthwise_%dx%dx%d", c.rows, c.columns, c.channels)
}

var patches = []patch{{1, 1, 4}, {1, 2, 4}, {1, 7, 2}, {2, 2, 4}, {2, 7, 2}, {7, 4, 2}}

// maxDepthwiseSpan bounds the pixels of a line that a thread holds in registers.
const maxDepthwiseSpan = 128

// mostPatchRegisters leaves a few of a thread's 128 for addresses and the epilogue.
const mostPatchRegisters = 112

func prepareDepthwise(_ *Target, b *ir.Builder, p problem) *ir.Value {
	attr, x, weights := p.Attr.(ir.ConvAttr), p.args[0], p.args[1]
	last := p.Rank() - 1
	if weights.Shape[last] > 1 || attr.Groups == 1 {
		return nil
	}
	// The taps of neighbouring channels lie side by side, as the channels do.
	byTap := b.MoveAxis(weights, 0, -1)
	w, ok := windowOf(p.Value)
	if !ok || attr.Groups != p.Shape[last] || p.DType == tensor.Float64 || max(w.reach(1), w.reach(2)) >= maxDepthwiseSpan {
		return b.Decompose(p.Value, x, b.MoveAxis(denseWeights(b, byTap), -1, 0))
	}
	if _, l := x.Source(); l.Strides[last] != 1 {
		x = b.Copy(x)
	}
	return p.native(b, "depthwise", w, x, b.Copy(b.Widen(byTap)))
}

func lowerDepthwise(t *Target, k *backend.Kernel) (lowered, error) {
	p, w := newGemm(k), paramsOf[window](k)
	best := cheapest(t, patches, func(c patch) float64 { return t.depthwiseCycles(p, w, c) })
	return single(withVariants(writeDepthwise(p, w, best), func() (variants []backend.Launch) {
		for _, c := range patches {
			if !math.IsInf(t.depthwiseCycles(p, w, c), 1) {
				variants = append(variants, writeDepthwise(p, w, c))
			}
		}
		return variants
	}))
}

// vector returns how many of a patch's channels are one aligned access.
func (c patch) vector(x backend.Operand) int {
	channels := min(c.channels, 16/x.DType.Size())
	for runOf(x, len(x.Shape)-1, channels) != channels {
		channels /= 2
	}
	return channels
}

// inThreeAxes returns the entries for the depth, height and width of a list by the axes of an image.
func inThreeAxes(list []int, missing int) [3]int {
	space := [3]int{missing, missing, missing}
	copy(space[5-len(list):], list[1:len(list)-1])
	return space
}

func (c patch) threads(p gemm) int {
	out := inThreeAxes(p.Anchor.Shape, 1)
	return p.Anchor.Shape[0] * out[0] * ceilDiv(out[1], c.rows) * ceilDiv(out[2], c.columns) * p.n / c.vector(p.a)
}

// covered returns the lines of the image under a patch's windows, and the pixels of each.
func (c patch) covered(w window) (lines, span int) {
	return (c.rows-1)*w.Strides[1] + w.reach(1) + 1, (c.columns-1)*w.Strides[2] + w.reach(2) + 1
}

// registers returns those that hold the sums of a patch's open rows, their weights, and two lines.
func (c patch) registers(p gemm, w window) int {
	open := min(c.rows, w.reach(1)/w.Strides[1]+1)
	if len(p.a.Shape) == 5 {
		open = c.rows
	}
	_, span := c.covered(w)
	weights := min((c.rows-1)*w.Strides[1]+1, w.Taps[1]) * w.Taps[2]
	return (open*c.columns+weights)*c.vector(p.a) + 2*span*ceilDiv(c.vector(p.a)*p.a.DType.Size(), 4)
}

// depthwiseCycles estimates a kernel's time by the instructions of its threads, and by one thread's own latency.
// Its figures are fitted to BenchmarkConfigs on an H200.
func (t *Target) depthwiseCycles(p gemm, w window, c patch) float64 {
	lines, span := c.covered(w)
	channels, taps, pixels := c.vector(p.a), w.Taps[1]*w.Taps[2], c.rows*c.columns
	if pixels > 1 && span*channels > maxDepthwiseSpan || c.rows > 1 && (taps > 49 || lines > 20 || c.registers(p, w) > mostPatchRegisters) {
		return math.Inf(1)
	}
	instructions := float64(w.Taps[0]*(pixels*taps*channels+lines*span*(channels+2)) + pixels*(10+6*channels) + 200)
	warpsPerScheduler := float64(c.threads(p)) / float64(128*t.arch.Multiprocessors)
	return instructions * (warpsPerScheduler + 1)
}

func writeDepthwise(p gemm, w window, c patch) backend.Launch {
	const threads = 128
	s, channels := newWriter(p.Kernel), c.vector(p.a)
	in, strides, out := inThreeAxes(p.a.Shape, 1), inThreeAxes(p.a.Strides, 0), inThreeAxes(p.Anchor.Shape, 1)
	s.buffer("in", p.a.Buffer, p.a.Offset)
	s.buffer("weights", p.b.Buffer, p.b.Offset)
	s.index("threads", c.threads(p))
	s.divisor("vectors", p.n/channels)
	s.divisor("tiles_x", ceilDiv(out[2], c.columns))
	s.divisor("tiles_y", ceilDiv(out[1], c.rows))
	s.divisor("depth", out[0])
	s.index("height", out[1])
	s.index("width", out[2])
	s.index("image_stride", p.a.Strides[0])
	for axis, letter := range []string{"z", "y", "x"} {
		s.index("in_"+[]string{"depth", "height", "width"}[axis], in[axis])
		s.index("before_"+letter, w.Before[axis])
	}
	s.index("z_stride", strides[0])
	s.index("y_stride", strides[1])
	s.index("taps_z", w.Taps[0])
	s.index("stride_z", w.Strides[0])
	s.index("dilation_z", w.Dilations[0])

	s.line("typedef %s T;\ntypedef f32 Acc;", cTypes[p.a.DType])
	s.line("constexpr int THREADS = %d, ROWS = %d, COLUMNS = %d, CHANNELS = %d;", threads, c.rows, c.columns, channels)
	s.line("constexpr int TAPS_Y = %d, TAPS_X = %d, STRIDE_Y = %d, STRIDE_X = %d, DILATION_Y = %d, DILATION_X = %d;",
		w.Taps[1], w.Taps[2], w.Strides[1], w.Strides[2], w.Dilations[1], w.Dilations[2])
	// A model fixes these two, and as constants they are the offsets of the loads.
	s.line("constexpr idx ALL_CHANNELS = %d, X_STRIDE = %d;", p.n, strides[2])
	s.line("constexpr bool HAS_DEPTH = %t, UNROLLS_LINES = %t;", len(p.a.Shape) == 5, c.rows > 1 || w.Taps[1]*w.Taps[2]*c.columns*channels <= 640)
	p.writeEpilogue(s, channels, fetchedEpilogue)
	s.include("depthwise.cu")
	return s.launch(name(c.String(), p.Expr), grid(ceilDiv(c.threads(p), threads), threads))
}
