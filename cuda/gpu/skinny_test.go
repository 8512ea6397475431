package gpu_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

func kernelNames(t testing.TB, g *ir.Graph, target backend.Target, options compile.Options) (names []string, program *backend.Program) {
	t.Helper()
	program, err := compile.Compile(t.Context(), g, target, options)
	if err != nil {
		t.Fatal(err)
	}
	for _, task := range program.Tasks {
		if task != nil {
			names = append(names, task.Launch.Name)
		}
	}
	return names, program
}

// runWith compares a case, which must have a kernel whose name starts so.
func runWith(t *testing.T, device backend.Backend, c backendtest.Case, kernel string) {
	g, _ := c.Build()
	names, _ := kernelNames(t, g, device.Target(), compile.Options{})
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, kernel) }) {
		t.Fatalf("%s runs as %v, without %s", c.Name, names, kernel)
	}
	backendtest.Run(t, device, host(), []backendtest.Case{c})
}

func plannedFor(arch int) *codegen.Target {
	return codegen.NewTarget("cuda:0", arch, 132, func() bool { return false })
}

// coding describes weights: of 16 bits, or quantised in blocks, which are whole columns if 0.
// Their zero points are of a dtype, or else in the middle.
type coding struct {
	bits, block int
	zeros       tensor.DType
}

var plain = coding{bits: 16}

var codings = []coding{{4, 32, 0}, {8, 0, tensor.Uint8}, {4, 16, tensor.Uint8}, {8, 64, tensor.Uint8}, {4, 128, tensor.Float32}, {2, 256, 0}, {8, 0, tensor.Float32}}

func randomTensor(dtype tensor.DType, shape tensor.Shape, draw func() float64) *tensor.Tensor {
	t := tensor.New(dtype, shape)
	for i := range t.Len() {
		t.SetFloat(i, draw())
	}
	return t
}

// weights returns a matrix of values up to about size.
func (c coding) weights(b *ir.Builder, rng *rand.Rand, dtype tensor.DType, depth, columns int, size float64) *ir.Value {
	weight := func(dtype tensor.DType, shape tensor.Shape, draw func() float64) *ir.Value {
		return b.Weight(ir.NewWeight(randomTensor(dtype, shape, draw)))
	}
	if c == plain {
		return weight(dtype, tensor.Shape{depth, columns}, func() float64 { return rng.NormFloat64() * size / 2 })
	}
	block, levels := cmp.Or(c.block, depth), float64(int(1)<<c.bits)
	blocks := tensor.Shape{columns, (depth + block - 1) / block}
	codes := weight(tensor.Uint8, tensor.Shape{(columns*depth*c.bits + 7) / 8}, func() float64 { return float64(rng.IntN(256)) })
	scale, zero := weight(tensor.Float32, blocks, func() float64 { return rng.NormFloat64() * size / levels }), b.Scalar(tensor.Uint8, levels/2)
	if c.zeros != 0 {
		zero = weight(c.zeros, blocks, func() float64 { return rng.Float64() * levels })
	}
	rows := b.Dequantize(codes, scale, zero, tensor.Shape{columns, depth}, ir.DequantizeAttr{Bits: c.bits, Block: []int{1, block}})
	return b.Transpose(b.Cast(rows, dtype), 1, 0)
}

// productCase is a product in half precision that ends inside a tile in each direction, with an epilogue.
func productCase(c coding, dtype tensor.DType, rows, depth, columns int, ending string) backendtest.Case {
	return backendtest.Case{Name: fmt.Sprint(ending, " ", dtype, c, []int{rows, depth, columns}), Large: true, Build: func() (*ir.Graph, []*tensor.Tensor) {
		rng, b := rand.New(rand.NewPCG(uint64(rows), uint64(depth))), &ir.Builder{}
		var inputs []*tensor.Tensor
		noise := func(shape ...int) *tensor.Tensor {
			return randomTensor(dtype, shape, func() float64 { return rng.NormFloat64() / 4 })
		}
		input := func(shape ...int) *ir.Value {
			inputs = append(inputs, noise(shape...))
			return b.Input(dtype, shape)
		}
		x := input(rows, depth)
		y := b.Widen(b.MatMul(x, c.weights(b, rng, dtype, depth, columns, 0.5)))
		switch ending {
		case "gated":
			y = b.Add(b.Relu(b.Slice(y, 1, 0, columns/2, 1)), b.Slice(y, 1, columns/2, columns/2, 1))
		case "residual":
			y = b.Add(b.Add(y, b.Widen(b.Weight(ir.NewWeight(noise(columns))))), b.Widen(input(rows, columns)))
		}
		return ir.Extract(b.Cast(y, dtype)), inputs
	}}
}

// skinnyCases returns cases for a configuration, with as many rows as the arch gives to the family.
func skinnyCases(config string, arch int) []backendtest.Case {
	var rows, columns int
	_, _ = fmt.Sscanf(config, "skinny_%dx%d", &rows, &columns)
	if arch == 90 {
		rows = min(rows, 16)
	}
	cases := []backendtest.Case{
		productCase(plain, tensor.Float16, 1, 2200, columns+8, "residual"),
		productCase(plain, tensor.BFloat16, min(rows+3, 16), 328, 45, "plain"),
		productCase(plain, tensor.Float16, rows-1, 584, columns+32, "residual"),
	}
	if columns > 32 {
		cases = append(cases, productCase(plain, tensor.Float16, rows-3, 288, columns+64, "gated"))
	}
	return cases
}

// quantizedCases returns a case for each coding. The dtype and the rows change with the number of the configuration.
func quantizedCases(config string, number int) (cases []backendtest.Case) {
	var rows, columns int
	_, _ = fmt.Sscanf(config, "skinny_%dx%d", &rows, &columns)
	for i, c := range codings {
		dtype := []tensor.DType{tensor.Float16, tensor.BFloat16}[(number+i)%2]
		switch (number + i) % 3 {
		case 0:
			cases = append(cases, productCase(c, dtype, 1, 1300, columns+8, "residual"))
		case 1:
			cases = append(cases, productCase(c, dtype, rows+3, 333, 45, "plain"))
		default:
			cases = append(cases, productCase(c, dtype, rows-3, 288, 128, "gated"))
		}
	}
	return cases
}

// TestSkinny tries all configurations on a GPU. The emulator takes a sample, or all with TENSORD_EMULATE_EVERY=1.
func TestSkinny(t *testing.T) {
	try := func(t *testing.T, device backend.Backend, archs []int, every int) {
		count := 0
		for i, config := range codegen.Configs("skinny") {
			arch := archs[i%len(archs)]
			for _, c := range append(skinnyCases(config, arch), quantizedCases(config, i)...) {
				count++
				if count%every == 0 {
					t.Run(config, func(t *testing.T) {
						t.Parallel()
						runWith(t, pinned(device, arch, config), c, "skinny")
					})
				}
			}
		}
		runWith(t, pinned(device, 80, "skinny"), productCase(plain, tensor.Float16, 67, 136, 72, "residual"), "gemm_sm80")
	}
	t.Run("emulated", func(t *testing.T) {
		device, _ := emulatedGPU(t, gpu.Options{})
		try(t, device, []int{80, 90}, setting("TENSORD_EMULATE_EVERY", 97))
	})
	t.Run("gpu", func(t *testing.T) { try(t, hopper(t), []int{80, 90}, 1) })
}

func TestSkinnyStoresAndReadsMoments(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		text := normStack{5, 320, true, false}.check(t, pinned(device, 90, "skinny_8x64:2"))
		if strings.Count(text, "kernel_launch skinny") != 8 || strings.Count(text, "kernel_launch") != 9 {
			t.Errorf("not every norm is folded:\n%s", text)
		}
	})
}

var largeWeights = ir.NewWeight(tensor.New(tensor.Float16, tensor.Shape{2048, 2048}))

func decoderProducts(t testing.TB, rows int) *ir.Graph {
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		x := b.Input(tensor.Float16, tensor.Shape{rows, 2048})
		return []*ir.Value{b.Add(x, b.MatMul(x, b.Weight(largeWeights)))}
	})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestFewRowsAndManyShareTheirWeights(t *testing.T) {
	for arch, many := range map[int]string{80: "gemm_sm80", 89: "gemm_sm80", 90: "gemm_sm90", 120: "gemm_sm80"} {
		keys := map[ir.Key]bool{}
		for rows, want := range map[int]string{1: "skinny", 16: "skinny", 512: many} {
			names, program := kernelNames(t, decoderProducts(t, rows), plannedFor(arch), compile.Options{})
			if len(names) != 1 || !strings.HasPrefix(names[0], want) {
				t.Errorf("sm_%d runs %d rows as %v", arch, rows, names)
			}
			for _, w := range program.Weights {
				keys[w.Key] = true
			}
		}
		if len(keys) != 1 {
			t.Errorf("sm_%d holds the weights %d times", arch, len(keys))
		}
	}
}

func TestQuantizedWeightsStaySmall(t *testing.T) {
	const depth, columns = 1024, 512
	for _, c := range []coding{{4, 32, 0}, {4, 128, tensor.Uint8}, {8, 0, tensor.Uint8}} {
		for _, rows := range []int{1, 700} {
			g, _ := productCase(c, tensor.Float16, rows, depth, columns, "plain").Build()
			inFile, held := 0, 0
			for _, v := range g.Values {
				if v.Op == ir.Const {
					inFile += v.Bytes()
				}
			}
			names, program := kernelNames(t, g, plannedFor(90), compile.Options{})
			for _, w := range program.Weights {
				held += w.Graph.Outputs[0].Bytes()
			}
			if len(names) != 1 || held > inFile*105/100 {
				t.Errorf("%+v at %d rows runs as %v, and holds %d bytes for the file's %d", c, rows, names, held, inFile)
			}
		}
	}
}

func TestQuantizedProjectionsAreMerged(t *testing.T) {
	cases := named(backendtest.Cases(), "^dequantize/merged/.*float16")
	for i, want := range []int{2, 2, 5} {
		g, _ := cases[i].Build()
		names, _ := kernelNames(t, g, plannedFor(90), compile.Options{})
		if got := strings.Count(strings.Join(names, " "), "skinny"); got != want {
			t.Errorf("%s has %d products, not %d: %v", cases[i].Name, got, want, names)
		}
	}
	runEach(t, cases, len(cases), "skinny")
}
