package compile

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// memory is a region whose offset, in an arena, the buffers pass fills in.
type memory struct {
	plan.Region
	// writer is the latest job that writes it, while streams are assigned.
	writer *job
	// lastUser is the last job that touches it, and used joins the clocks of those so far, while buffers are assigned.
	lastUser *job
	used     clock
	// A Concat that is joined in place has parts, whose Offset counts from its own. Their elements
	// interleave, but no two share one, so a plan may as well give each a range of bytes.
	whole *memory
	parts []*memory
}

// block returns the memory that an arena places.
func (m *memory) block() *memory { return cmp.Or(m.whole, m) }

func (m *memory) region() plan.Region {
	if m.whole != nil {
		return within(m.whole.Region, m.Offset, m.Size)
	}
	return m.Region
}

func (m *memory) addPart(size int) *memory {
	part := &memory{Region: plan.Region{Size: size}, whole: m}
	for _, earlier := range m.parts {
		part.Offset += earlier.Size
	}
	m.parts = append(m.parts, part)
	return part
}

type jobKind uint8

const (
	launchJob jobKind = iota
	copyJob
	fillJob
	callJob
	loopJob
)

// job is work for one stream: a step, or the launches of one kernel.
type job struct {
	kind          jobKind
	nodes         []*ir.Value
	reads, writes []*memory

	kernel   *backend.Kernel
	launches []backend.Launch
	buffers  []*memory
	scratch  *memory
	fill     byte
	// offset is where in its source a copy starts.
	offset int
	body   *backend.Program

	index   int // in the unit's jobs
	stream  int
	clock   clock // the jobs that have ended when it has
	waits   []*job
	awaited bool
}

// touched yields what a job reads, and then what it writes.
func (j *job) touched(yield func(*memory) bool) {
	for _, list := range [2][]*memory{j.reads, j.writes} {
		for _, m := range list {
			if !yield(m) {
				return
			}
		}
	}
}

// jobBuilder turns groups into jobs, and copies values between host and device where they are first needed.
type jobBuilder struct {
	*unit
	onDevice, onHost []*memory // by value
	flag             *memory
	seconds          float64
}

func listJobs(u *unit) error {
	if err := u.findInPlace(); err != nil {
		return err
	}
	l := &jobBuilder{unit: u, onDevice: make([]*memory, len(u.graph.Values))}
	l.onHost = l.onDevice
	if !u.traits.SharesHostMemory {
		l.onHost = make([]*memory, len(u.graph.Values))
	}
	outputs := l.claimOutputs()
	for _, g := range u.groups {
		if err := l.addGroup(g); err != nil {
			return err
		}
	}
	for i, out := range u.graph.Outputs {
		v := storage(out)
		if out.Elements() > 0 && l.onDevice[v.ID] != outputs[i] && l.onHost[v.ID] != outputs[i] {
			l.copy(v, l.device(v), outputs[i])
		}
	}
	if l.flag != nil && !u.isBody {
		l.copy(u.graph.Outputs[0], l.flag, newMemory(plan.HostFlag, 0, l.flag.Size))
	}
	u.jobs = smallUploadsFirst(u.jobs)
	u.program.MinDuration = time.Duration(min(l.seconds, 1e9) * float64(time.Second))
	return nil
}

// findInPlace notes the inputs that the graph writes. Each has one writer after another and then
// its readers, so the order of the values is that of the memory's uses.
func (u *unit) findInPlace() (err error) {
	u.inPlace, err = u.graph.InPlace()
	for _, input := range u.inPlace {
		if u.isBody || isSet(u.HostInputs, input) {
			return fmt.Errorf("%w: input %d is written in place, so it must be on the device and outside any loop", ir.ErrInvalid, input)
		}
	}
	return err
}

// smallUploadsFirst gathers the copies that take no time beside their launch. A backend
// can then issue them as one, and none stands between two kernels that would overlap.
func smallUploadsFirst(jobs []*job) []*job {
	const small = 256 << 10
	var uploads, others []*job
	for _, j := range jobs {
		if j.kind == copyJob && j.reads[0].Space == plan.HostInput && j.writes[0].Space == plan.Arena && j.reads[0].Size <= small {
			uploads = append(uploads, j)
		} else {
			others = append(others, j)
		}
	}
	return append(uploads, others...)
}

func newMemory(space plan.Space, index, size int) *memory {
	return &memory{Region: plan.Region{Space: space, Index: index, Size: size}}
}

func isSet(flags []bool, i int) bool { return i < len(flags) && flags[i] }

// claimOutputs returns each output's memory, and has values computed straight into it where they can be.
func (l *jobBuilder) claimOutputs() []*memory {
	outputs := make([]*memory, len(l.graph.Outputs))
	for i, out := range l.graph.Outputs {
		v, space, homes := storage(out), plan.Output, l.onDevice
		if isSet(l.HostOutputs, i) {
			space, homes = plan.HostOutput, l.onHost
		}
		outputs[i] = newMemory(space, i, out.Bytes())
		madeThere := l.traits.SharesHostMemory || (v.Op == ir.HostCall) == (space == plan.HostOutput)
		if madeThere && homes[v.ID] == nil && v.State().Op != ir.Input && !l.weights[v.ID] {
			homes[v.ID] = outputs[i]
		}
	}
	return outputs
}

func (l *jobBuilder) isHostInput(v *ir.Value) bool {
	return v.Op == ir.Input && isSet(l.HostInputs, v.Attr.(int))
}

// device returns a value's memory on the device.
func (l *jobBuilder) device(v *ir.Value) *memory {
	if m := l.onDevice[v.ID]; m != nil {
		return m
	}
	m := newMemory(plan.Arena, 0, v.Bytes())
	switch {
	case v.Op == ir.Place && l.wholes[v.Attr.(ir.PlaceAttr).Whole] != nil:
		m = l.device(l.wholes[v.Attr.(ir.PlaceAttr).Whole]).addPart(v.Args[0].Bytes())
	case v.Op == ir.CacheWrite:
		m = l.device(v.State())
	case l.weights[v.ID]:
		m.Space, m.Index = plan.Weight, len(l.program.Weights)
		l.program.Weights = append(l.program.Weights, weightOf(v))
	case l.isHostInput(v) && l.traits.SharesHostMemory:
		m.Space, m.Index = plan.HostInput, v.Attr.(int)
	case l.isHostInput(v), v.Op == ir.HostCall && !l.traits.SharesHostMemory:
		l.copy(v, l.host(v), m)
	case v.Op == ir.Input:
		m.Space, m.Index = plan.Input, v.Attr.(int)
	}
	l.onDevice[v.ID] = m
	return m
}

// host returns a value's memory on the host.
func (l *jobBuilder) host(v *ir.Value) *memory {
	if l.traits.SharesHostMemory {
		return l.device(v)
	}
	if m := l.onHost[v.ID]; m != nil {
		return m
	}
	m := newMemory(plan.HostArena, 0, v.Bytes())
	if l.isHostInput(v) {
		m.Space, m.Index = plan.HostInput, v.Attr.(int)
	} else if v.Op != ir.HostCall {
		l.copy(v, l.device(v), m)
	}
	l.onHost[v.ID] = m
	return m
}

func (l *jobBuilder) copy(v *ir.Value, from, to *memory) {
	l.jobs = append(l.jobs, &job{kind: copyJob, nodes: []*ir.Value{v}, reads: []*memory{from}, writes: []*memory{to}})
}

func (l *jobBuilder) fill(v *ir.Value, to *memory, value byte) {
	l.jobs = append(l.jobs, &job{kind: fillJob, nodes: []*ir.Value{v}, writes: []*memory{to}, fill: value})
}

func (l *jobBuilder) addGroup(g *group) error {
	v := g.root
	if one := v.Splat(); one != nil && bytes.Count(one.Data, one.Data[:1]) == len(one.Data) {
		l.fill(v, l.device(v), one.Data[0])
		return nil
	}
	switch v.Op {
	case ir.HostCall:
		l.addCall(v)
	case ir.Loop:
		return l.addLoop(v)
	case ir.Part:
		l.copy(v, l.device(storage(v.Args[0])), l.device(v))
		l.jobs[len(l.jobs)-1].offset = v.Attr.(int)
	default:
		return l.addKernel(g)
	}
	return nil
}

func (l *jobBuilder) addCall(v *ir.Value) {
	call := &job{kind: callJob, nodes: []*ir.Value{v}, writes: []*memory{l.host(v)}}
	for _, arg := range v.Args {
		call.reads = append(call.reads, l.host(storage(arg)))
	}
	l.jobs = append(l.jobs, call)
}

func (l *jobBuilder) addKernel(g *group) error {
	if g.kernel == nil {
		l.buildKernel(g)
	}
	kernel := g.kernel
	if kernel.launches == nil {
		if err := kernel.lower(); err != nil {
			return err
		}
	}
	j := &job{kind: launchJob, nodes: g.nodes(), kernel: &kernel.Kernel, launches: kernel.launches}
	j.buffers, j.reads = make([]*memory, len(g.buffers)), make([]*memory, 0, len(g.buffers))
	for i, v := range g.buffers {
		m := l.device(v)
		j.buffers[i] = m.block()
		if kernel.Buffers[i].Written {
			j.writes = append(j.writes, m)
		} else {
			j.reads = append(j.reads, m)
		}
	}
	if kernel.scratch > 0 {
		j.scratch = newMemory(plan.Arena, 0, kernel.scratch)
		j.writes = append(j.writes, j.scratch)
	}
	l.addFlagged(j)
	l.count(&kernel.Kernel)
	return nil
}

// addFlagged adds a job, which writes the run's flag if it checks indices.
func (l *jobBuilder) addFlagged(j *job) {
	isCheck := func(v *ir.Value) bool { return v.Op == ir.CheckIndex }
	if !l.traits.WritesHostFlag && slices.ContainsFunc(j.nodes, func(v *ir.Value) bool { return v.Contains(isCheck) }) {
		if l.flag == nil {
			l.flag = newMemory(plan.Flag, 0, 4)
			if !l.isBody {
				l.fill(j.nodes[len(j.nodes)-1], l.flag, 0)
			}
		}
		j.writes = append(j.writes, l.flag)
	}
	l.jobs = append(l.jobs, j)
}

// count adds a kernel's work to the time that no run can beat.
func (l *jobBuilder) count(k *backend.Kernel) {
	single, double := l.traits.Rates(tensor.Float32, k.Precision), l.traits.Rates(tensor.Float64, k.Precision)
	if k.Anchor != nil {
		first := k.Anchor.Args[0]
		l.seconds += k.Anchor.MatrixOps()/l.traits.Rates(first.DType, k.Precision).MatrixOps + float64(first.Elements())/single.Ops
	}
	if k.Expr == nil {
		return
	}
	perPoint := 0.0
	for _, in := range k.Expr.Instrs {
		switch {
		case in.Kind != backend.Reduce && (in.Kind != backend.Apply || in.PerRow):
		case in.DType == tensor.Float64 && in.Op != ir.Where && in.Op != ir.Bitcast:
			perPoint += 1 / double.Ops
		default:
			perPoint += 1 / single.Ops
		}
	}
	l.seconds += float64(k.Expr.Space.Elements()) * max(perPoint, 1/single.Ops)
}

// nodes lists the values that a group computes.
func (g *group) nodes() []*ir.Value {
	nodes := append(make([]*ir.Value, 0, len(g.uses)+2), g.root)
	if g.anchor != nil {
		nodes = append(nodes, g.anchor)
	}
	for _, s := range g.stores {
		nodes = append(nodes, s.to)
	}
	for _, u := range g.uses {
		if u.inline && u.value.Op != ir.View {
			nodes = append(nodes, u.value)
		}
	}
	slices.SortFunc(nodes, func(x, y *ir.Value) int { return x.ID - y.ID })
	return slices.Compact(nodes)
}
