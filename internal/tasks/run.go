package tasks

import (
	"cmp"
	"context"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/recycle"
	"github.com/tensord/tensord/internal/sched"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/tensor"
)

// Request is many texts, or many images, for one model.
type Request struct {
	Texts []text.Input
	// Images are the bytes of files.
	Images [][]byte
	// Output is the graph's output to compute. Empty means Embedding or Scores.
	Output string

	// PromptName names the folder's prompt that goes before each text. Empty means its default.
	PromptName string
	// Whole refuses a text that is too long. Otherwise its end is cut off, or with CutLeft its start.
	Whole, CutLeft bool
	// PairTokens, if set, cuts the second text of each pair to so many tokens first.
	PairTokens int

	// Normalize, if set, overrides the folder.
	Normalize *bool
	// Dimensions, if set, keeps the start of each vector, before any normalising.
	Dimensions int
}

// Result is never nil: with an error it holds only the Report.
type Result struct {
	engine.Report
	// Rows has an entry for each input: a vector, scores, or the vectors of its tokens one after another.
	Rows [][]float32
	// Width is the length of each vector.
	Width int
	// Tokens counts what ran.
	Tokens int
}

// Caller is what a request runs through.
type Caller struct {
	Infer func(context.Context, *sched.Request) (*engine.Result, error)
	// Options.Reserve counts the request's memory. It is called from Run's own goroutine only.
	Options engine.Options
	// CheckValues, if set, may refuse a result of so many numbers before it is computed.
	CheckValues func(count int) error
}

// chunk is some of a request's inputs, which make one inference.
type chunk struct {
	// places are the inputs' indices in the request.
	places []int
	// lengths count each text's tokens.
	lengths []int
	// bytes is the memory that feed takes.
	bytes int
	// feed makes the graph's inputs.
	feed func(context.Context) ([]engine.Input, error)
}

// chunksAtOnce keeps a device and the cores that prepare for it busy, and leaves other requests their turn.
const chunksAtOnce = 8

// Run answers a request. Its chunks go to the model's queue concurrently, where they may share runs with other requests.
func (m *Model) Run(ctx context.Context, caller Caller, r *Request) (*Result, error) {
	result := &Result{}
	output, err := m.chooseOutput(r)
	if err != nil {
		return result, err
	}
	result.Width = output.Shape[len(output.Shape)-1]
	chunks, err := m.split(ctx, r, result, false)
	if err != nil {
		return result, err
	}
	if err := reserve(caller, chunks, output); err != nil {
		return result, err
	}
	caller.Options.Reserve = nil
	result.Rows = make([][]float32, len(r.Texts)+len(r.Images))
	reports := make([]engine.Report, len(chunks))
	err = each(ctx, len(chunks), chunksAtOnce, func(ctx context.Context, i int) error {
		return chunks[i].run(ctx, caller, output.Name, result.Rows, &reports[i])
	})
	report := merge(reports)
	report.Truncated = result.Truncated
	result.Report = report
	if err == nil {
		m.finishVectors(r, result)
	}
	return result, err
}

// each makes n calls, at most limit at once, until one fails.
func each(ctx context.Context, n, limit int, call func(context.Context, int) error) error {
	if n == 1 {
		return call(ctx, 0)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			if err := ctx.Err(); err != nil {
				return err
			}
			return call(ctx, i)
		})
	}
	return group.Wait()
}

func (m *Model) chooseOutput(r *Request) (engine.Port, error) {
	name := cmp.Or(r.Output, m.Graph.Outputs[0].Name)
	if name == Embedding && m.Normalizes && r.Normalize != nil && !*r.Normalize {
		name = Unnormalized
	}
	at := slices.IndexFunc(m.Graph.Outputs, func(p engine.Port) bool { return p.Name == name })
	switch {
	case at < 0:
		return engine.Port{}, invalidf("the model has no output %s", name)
	case r.Dimensions < 0 || r.Dimensions > m.Width:
		return engine.Port{}, invalidf("dimensions is %d, and the model's vectors have %d", r.Dimensions, m.Width)
	}
	return m.Graph.Outputs[at], nil
}

// split checks a request's inputs and divides them into chunks, or with whole makes them one. It fills in the result's counts.
func (m *Model) split(ctx context.Context, r *Request, result *Result, whole bool) ([]chunk, error) {
	if err := m.Limits.CheckInputs(len(r.Texts) + len(r.Images)); err != nil {
		return nil, err
	}
	switch {
	case len(r.Texts)+len(r.Images) == 0:
		return nil, invalidf("there is no input")
	case len(r.Texts) > 0 && !m.TakesText():
		return nil, invalidf("the model takes images, not texts")
	case len(r.Images) > 0 && !m.TakesImages():
		return nil, invalidf("the model takes texts, not images")
	case len(r.Texts) > 0 && len(r.Images) > 0:
		return nil, invalidf("a request takes texts or images, not both")
	case len(r.Images) > 0:
		return m.splitImages(r.Images, whole)
	}
	return m.splitTexts(ctx, r, result, whole)
}

// CheckInputs refuses a request of too many texts or images.
func (l Limits) CheckInputs(count int) error {
	if count > l.Inputs {
		return invalidf("a request takes at most %d texts or images (--max-inputs); send them in several", l.Inputs)
	}
	return nil
}

// reserve counts the outputs, and the inputs of as many chunks as run at once.
func reserve(caller Caller, chunks []chunk, output engine.Port) error {
	values, largest := 0, 0
	for _, c := range chunks {
		vectors := len(c.places)
		if len(output.Shape) == 3 && c.lengths != nil {
			vectors *= slices.Max(c.lengths)
		}
		values, largest = values+vectors*output.Shape[len(output.Shape)-1], max(largest, c.bytes)
	}
	if caller.CheckValues != nil {
		if err := caller.CheckValues(values); err != nil {
			return err
		}
	}
	if caller.Options.Reserve == nil {
		return nil
	}
	return caller.Options.Reserve(4*values + largest*min(len(chunks), chunksAtOnce))
}

func (c *chunk) run(ctx context.Context, caller Caller, output string, rows [][]float32, report *engine.Report) error {
	inputs, err := c.feed(ctx)
	if err != nil {
		return err
	}
	inference := engine.Inference{Options: caller.Options, Inputs: inputs, Fetch: []string{output}}
	result, err := caller.Infer(ctx, &sched.Request{Inference: inference, Lengths: c.lengths})
	*report = result.Report
	if err != nil {
		return err
	}
	for _, in := range inputs {
		recycle.Put(in.Tensor.Data)
	}
	out := result.Outputs[0]
	values, size := tensor.As[float32](out.Data), out.Len()/len(c.places)
	for i, place := range c.places {
		row := values[i*size:][:size:size]
		if len(out.Shape) == 3 && c.lengths != nil {
			row = row[:c.lengths[i]*out.Shape[2]]
		}
		if slices.ContainsFunc(row, func(v float32) bool { return v-v != 0 }) {
			return notFinite(place, result.Precision)
		}
		rows[place] = row
	}
	return nil
}

func notFinite(place int, precision backend.Precision) error {
	advice := "its weights may be damaged"
	if precision == backend.FP16 {
		advice = "it overflows in fp16, so use the precision bf16 or exact"
	}
	return fault.Errorf(fault.InvalidModel, "the model gives NaN or infinity for input %d: %s", place, advice)
}

// merge reports several runs as one, which has fallen back if any of them has.
func merge(reports []engine.Report) engine.Report {
	var all engine.Report
	for _, r := range reports {
		switch {
		case r.Executed == "":
		case all.Executed == "":
			all = r
		default:
			if r.ReasonCode != "" && all.ReasonCode == "" {
				all.Decision, all.Precision = r.Decision, r.Precision
			}
			all.CacheHit = all.CacheHit && r.CacheHit
			all.HostToDevice, all.DeviceToHost = all.HostToDevice+r.HostToDevice, all.DeviceToHost+r.DeviceToHost
			all.Queue, all.Compile, all.Run = max(all.Queue, r.Queue), max(all.Compile, r.Compile), max(all.Run, r.Run)
		}
	}
	return all
}

// finishVectors does what a request asks beyond the folder.
func (m *Model) finishVectors(r *Request, result *Result) {
	shortened := r.Dimensions > 0 && r.Dimensions < result.Width
	normalize := *cmp.Or(r.Normalize, &m.Normalizes)
	if shortened {
		result.Width = r.Dimensions
	} else if !normalize || m.Normalizes {
		return
	}
	for i, row := range result.Rows {
		row = row[:result.Width]
		result.Rows[i] = row
		if !normalize {
			continue
		}
		length := max(math.Sqrt(Dot(row, row)), shortestLength)
		for j, v := range row {
			row[j] = float32(float64(v) / length)
		}
	}
}

// Dot returns the inner product of two vectors.
func Dot(x, y []float32) (sum float64) {
	for i, v := range x {
		sum += float64(v) * float64(y[i])
	}
	return sum
}

// Ranking returns the indices of the count highest scores, the highest first, and equal ones in their order.
func Ranking(scores []float32, count int) []int {
	compare := func(i, j int) int { return cmp.Or(cmp.Compare(scores[j], scores[i]), i-j) }
	count = min(count, len(scores))
	best, isCut := make([]int, 0, min(2*count, len(scores))), false
	for i := range scores {
		if isCut && compare(i, best[count-1]) > 0 {
			continue
		}
		best = append(best, i)
		if len(best) == 2*count { // a few of a thousand labels need no sort of them all
			slices.SortFunc(best, compare)
			best, isCut = best[:count], true
		}
	}
	slices.SortFunc(best, compare)
	return best[:count]
}

func upTo(n int) []int {
	indices := make([]int, n)
	for i := range indices {
		indices[i] = i
	}
	return indices
}

func input(name string, t *tensor.Tensor) engine.Input {
	return engine.Input{Name: name, Operand: engine.Operand{Tensor: t}}
}
