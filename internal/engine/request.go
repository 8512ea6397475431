package engine

import (
	"context"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// Placement says where work is to run or data to go. Empty fields take the server's defaults.
type Placement struct {
	// Device is "auto", "cpu", "cuda" or "cuda:N".
	Device string
	// Strict means wholly on a GPU or not at all, unless Device is "cpu".
	Strict bool
}

// Options are what runs and inferences have in common.
type Options struct {
	Placement
	Precision backend.Precision
	Session   string

	// Keep applies to the stores.
	store.Keep
	// IfVersion makes the run conditional on the versions of stored tensors; 0 stands for none.
	IfVersion map[string]int64
	// Profile times each step.
	Profile bool

	// Check, if set, sees the fetched outputs, as yet without Data, and may refuse
	// the run before they are computed and anything is stored. If some are strings, it sees them again with Data.
	Check func(fetched []Output) error
	// Reserve, if set, counts the host memory of decoded inputs and fetched outputs
	// for as long as the caller likes. Otherwise the engine counts it until the run ends.
	Reserve func(bytes int) error
	// Planning, if set, is called before the run traces, compiles or loads, or waits for another that does, and done afterwards.
	Planning func() (done func())
	// Instead, if set, may return another way to answer an inference that stores, or nil.
	Instead func(context.Context, Placed) (*Substitute, error)
}

type (
	// Operand is a name, a tensor or a literal.
	Operand = bind.Operand
	// Input is a named operand.
	Input = bind.Input
	// Step is an operator or a model, applied.
	Step = bind.Step
	// Model is one loaded version of a model.
	Model = bind.Model
	// Models is what finds the models that steps name.
	Models = bind.Models
	// Port is an input or an output of a model.
	Port = ir.Port
	// Task is what a model makes of texts or images.
	Task = bind.Task
	// TaskRun is what a task that writes strings takes.
	TaskRun = bind.Run
	// Written is what such a task gives.
	Written = bind.Written
)

// VocabularyFor is NewVocabulary for a model that has strings among its inputs or outputs, and nil for another.
func VocabularyFor(m *Model, strings []string) *bind.Vocabulary {
	if !slices.ContainsFunc(slices.Concat(m.Inputs, m.Outputs), func(p Port) bool { return p.DType == tensor.String }) {
		return nil
	}
	return NewVocabulary(strings)
}

// NewVocabulary returns the Model.Vocabulary of some strings.
func NewVocabulary(strings []string) *bind.Vocabulary { return bind.NewVocabulary(strings) }

// Request is a run of steps.
type Request struct {
	Options
	Inputs []Input
	Steps  []Step
	// Models finds the models that the steps name. It may be nil if they name none.
	Models Models
	// With neither Fetch nor Store, the last step's outputs are fetched.
	Fetch, Store []string
}

// Inference is one run of a model that the caller holds.
type Inference struct {
	Options
	Model *Model
	// Inputs go by the model's names. An operand's Name is a stored tensor.
	Inputs []Input
	// Fetch names the outputs to return. If it is nil they are all that Store leaves.
	Fetch []string
	// Store maps outputs to the names that they are stored under.
	Store map[string]string
	// Hold names outputs that stay on the device, as Result.Held. Fetch must then not be nil.
	Hold []string
	// Resident leaves the fetched outputs on the device and drops them there, as a benchmark wants.
	Resident bool
}

// Output is a fetched tensor.
type Output struct {
	Name string
	*tensor.Tensor
}

// Decision says where work ran, and why if not wholly on a GPU.
type Decision struct {
	// Executed is None if the request failed before anything ran, and empty if the request failed before a choice was made.
	Requested, Executed string
	ReasonCode          fault.Code
	Reason              string
}

// None is where a refused request ran.
const None = "none"

// Report is how a request went. As much as is known is filled in after an error too.
type Report struct {
	Decision
	Precision backend.Precision
	// CacheHit says that nothing was compiled.
	CacheHit bool
	// HostToDevice and DeviceToHost count the bytes that went to and from GPUs.
	HostToDevice, DeviceToHost int
	// Truncated counts the texts that were cut to a model's length.
	Truncated int
	// StringsOnHost says that the host compared, cut or looked up strings, wherever the numbers were computed.
	StringsOnHost bool

	// Batch is set by a model's queue.
	Batch Batch
	// Warning tells of something that the request probably did not mean.
	Warning string

	Started time.Time
	// Queue is the wait for names, memory and the device. Compile includes tracing, and Run the stores.
	// Load is the placing of weights, or the wait for another request that places them.
	Queue, Compile, Load, Run time.Duration
}

// Batch counts what shared a run.
type Batch struct{ Requests, Rows int }

func (r *Report) countQueue(start time.Time) { r.Queue += time.Since(start) }

// startCompile counts the time until end as compiling, and tells the caller's Planning, if there is one.
func (r *Report) startCompile(planning func() (done func())) (end func()) {
	start, done := time.Now(), func() {}
	if planning != nil {
		done = planning()
	}
	return func() {
		r.Compile += time.Since(start)
		done()
	}
}

// Result is what a run gives. It is never nil: with an error it holds only the Report.
type Result struct {
	Report
	Outputs []Output
	Stored  []store.Info
	// Held has a tensor for each of Inference.Hold, which the caller releases.
	Held []*store.Tensor
	// Profiles has an entry for each plan that ran, if Options.Profile is set.
	Profiles []Profile
}

// Profile is a plan with the timing of each of its steps.
type Profile struct {
	Plan  *plan.Plan
	Steps []plan.Timing
}

// Planned is the plan that a request would run. It is never nil: with an error it holds only the Report.
type Planned struct {
	Report
	Plan    *plan.Plan
	Program *backend.Program
	// Partial says that this is the first of several plans, of which the later ones depend on what it computes.
	Partial bool
	// After returns the graph as a pass of the compiler leaves it. It is nil if no graph is left to compile.
	After func(ctx context.Context, pass string) (string, error)
}

// Traced is the graph of an inference.
type Traced struct {
	// Graph's input i is the inference's Inputs[i], and higher numbers are stored tensors that the model
	// itself reads. Its outputs are those fetched, then those stored, in the model's order.
	Graph *ir.Graph
	// Read lists the stored tensors that the graph was traced for.
	Read []store.Info
}

func (r *Request) bind(b *bind.Binder) error {
	return b.Steps(r.Models, r.Inputs, r.Steps, r.Fetch, r.Store)
}

func (r *Inference) bind(b *bind.Binder) error {
	b.Resident = r.Resident
	err := b.Inference(r.Model, r.Inputs, append(slices.Clip(r.Fetch), r.Hold...), r.Store)
	b.Hold(len(r.Hold))
	return err
}
