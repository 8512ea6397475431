package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/tensor"
)

func newBenchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "bench",
		Short:   "Measure this machine",
		Example: "  tensord bench matmul\n  tensord bench model bert.onnx --shape input_ids=1,128",
	}
	command.AddCommand(
		newBenchMatmulCommand(),
		newBenchModelCommand(),
	)
	return command
}

func newBenchMatmulCommand() *cobra.Command {
	var options engineOptions
	var sizes []int
	command := &cobra.Command{
		Use:     "matmul",
		Short:   "Time square float32 products on the CPU, and on the GPU with and without transfers",
		Example: "  tensord bench matmul --sizes 256,1024,4096 --precision tf32",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			const largest = 1 << 15
			slices.Sort(sizes)
			if len(sizes) == 0 || sizes[0] < 1 || sizes[len(sizes)-1] > largest {
				return usagef("--sizes takes sizes from 1 to %d", largest)
			}
			e, err := options.open(command.Context())
			if err != nil {
				return err
			}
			defer e.Close()
			if why := e.Unavailable(); why != nil && options.needsGPU() {
				return fmt.Errorf("%w: %w", errNeedsGPU, why)
			}
			b := matmulBench{engine: e, progress: newProgress(command), gpu: options.config.Device, rounded: options.config.Precision != backend.Exact}
			return b.run(command.Context(), command.OutOrStdout(), sizes)
		},
	}
	command.Flags().IntSliceVar(&sizes, "sizes", []int{128, 512, 1024, 2048}, "`N,...` for products of N by N matrices")
	options.register(command.Flags())
	return command
}

type matmulBench struct {
	engine   *engine.Engine
	progress progress
	gpu      string
	// rounded is set for a precision that drops bits of the factors.
	rounded bool
}

// matmulTimes are medians. Those of the GPU are zero without one.
type matmulTimes struct {
	size                       int
	cpu, transferred, resident time.Duration
}

func (b *matmulBench) run(ctx context.Context, out io.Writer, sizes []int) error {
	noGPU := b.engine.Unavailable()
	switch b.gpu {
	case "cpu":
		noGPU = fmt.Errorf("--device is %s", b.gpu)
	case "auto":
		b.gpu = "cuda"
	}
	var rows []matmulTimes
	for i, size := range sizes {
		done := b.progress.show(fmt.Sprintf("timing size %d (%d of %d)", size, i+1, len(sizes)))
		row, err := b.measure(ctx, size, noGPU == nil)
		done()
		if err != nil {
			return fmt.Errorf("size %d: %w", size, err)
		}
		rows = append(rows, row)
	}
	fmt.Fprintln(out, "float32 matmul: median time from launch to result, each answer checked")
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "size\tCPU\tGPU with transfers\tGPU resident\t")
	for _, row := range rows {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t\n", row.size, row.cell(row.cpu), row.cell(row.transferred), row.cell(row.resident))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if noGPU != nil {
		_, err := fmt.Fprintln(out, "No GPU was measured:", noGPU)
		return err
	}
	_, err := fmt.Fprintf(out, "With transfers the GPU wins %s; resident it wins %s.\n",
		winsFrom(rows, func(row matmulTimes) time.Duration { return row.transferred }),
		winsFrom(rows, func(row matmulTimes) time.Duration { return row.resident }))
	return err
}

func (t matmulTimes) cell(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%.3f ms (%.0f GFLOP/s)", d.Seconds()*1e3, 2*math.Pow(float64(t.size), 3)/float64(d.Nanoseconds()))
}

// winsFrom names the size from which the GPU is faster at every size measured.
func winsFrom(rows []matmulTimes, gpu func(matmulTimes) time.Duration) string {
	text := "at none of these sizes"
	for _, row := range slices.Backward(rows) {
		if gpu(row) >= row.cpu {
			break
		}
		text = fmt.Sprintf("from size %d", row.size)
	}
	return text
}

func (b *matmulBench) measure(ctx context.Context, size int, hasGPU bool) (times matmulTimes, err error) {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	var factors [2]*tensor.Tensor
	for i := range factors {
		factors[i] = tensor.New(tensor.Float32, tensor.Shape{size, size})
		values := tensor.As[float32](factors[i].Data)
		for j := range values {
			values[j] = 2*random.Float32() - 1
		}
	}
	times.size = size
	times.cpu, err = b.timeResident(ctx, "cpu", factors)
	if err != nil || !hasGPU {
		return times, err
	}
	times.resident, err = b.timeResident(ctx, b.gpu, factors)
	if err != nil {
		return times, err
	}
	var result *engine.Result
	options := engine.Options{Placement: engine.Placement{Device: b.gpu, Strict: true}}
	times.transferred, err = medianTime(func() (err error) {
		result, err = b.engine.RunOp(ctx, options, "matmul", []engine.Operand{{Tensor: factors[0]}, {Tensor: factors[1]}}, nil, nil)
		return err
	})
	if err != nil {
		return times, err
	}
	return times, b.check(factors, result.Outputs[0].Tensor)
}

// timeResident times the product of stored factors, which is stored too.
func (b *matmulBench) timeResident(ctx context.Context, device string, factors [2]*tensor.Tensor) (time.Duration, error) {
	options := engine.Options{Placement: engine.Placement{Device: device, Strict: true}}
	operands := []engine.Operand{{Name: "a"}, {Name: "b"}}
	for i, factor := range factors {
		if _, err := b.engine.Put(ctx, engine.Upload{Placement: options.Placement, Name: operands[i].Name, Stream: factor.Stream()}); err != nil {
			return 0, err
		}
	}
	median, err := medianTime(func() error {
		_, err := b.engine.RunOp(ctx, options, "matmul", operands, nil, []string{"product"})
		return err
	})
	if err != nil {
		return 0, err
	}
	download, err := b.engine.Open(ctx, "", "product", nil)
	if err != nil {
		return 0, err
	}
	defer download.Close()
	product, err := download.ReadAll()
	if err != nil {
		return 0, err
	}
	return median, b.check(factors, product)
}

// medianTime calls work twice to warm up, and then at least five times and for a quarter of a second.
func medianTime(work func() error) (time.Duration, error) {
	const warmUps, least, span = 2, 5, 250 * time.Millisecond
	var times []time.Duration
	var total time.Duration
	for round := 0; len(times) < least || total < span; round++ {
		start := time.Now()
		if err := work(); err != nil {
			return 0, err
		}
		took := time.Since(start)
		if round >= warmUps {
			times, total = append(times, took), total+took
		}
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

// check compares one element of each row of a product with a sum in float64.
func (b *matmulBench) check(factors [2]*tensor.Tensor, product *tensor.Tensor) error {
	size := product.Shape[0]
	tolerance := 1e-4 * math.Sqrt(float64(size))
	if b.rounded {
		tolerance *= 200
	}
	for row := range size {
		column, want := row*7919%size, 0.0
		for k := range size {
			want += factors[0].Float(row*size+k) * factors[1].Float(k*size+column)
		}
		if got := product.Float(row*size + column); !(math.Abs(got-want) <= tolerance) {
			return fmt.Errorf("element [%d,%d] of the product is %g, and should be %g", row, column, got, want)
		}
	}
	return nil
}
