package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

func newPlan(u *unit, streams int) *plan.Plan {
	p := &plan.Plan{Backend: u.traits.Device, Streams: streams, InPlace: u.inPlace, Nodes: make([]plan.Node, 0, len(u.graph.Values))}
	for _, v := range u.graph.Values {
		name := v.Origin.Name
		if name == "" {
			name = v.Origin.Op
		}
		p.Nodes = append(p.Nodes, plan.Node{ID: v.ID, Op: v.Op.String(), Name: name})
	}
	return p
}

// emitSteps writes the jobs out as steps, and proves that events order all their uses of memory.
func emitSteps(u *unit) error {
	p := &u.program
	p.Precision, p.Plan.PeakBytes = u.Precision, p.ArenaBytes
	u.nodeCount = len(u.graph.Values)
	events := map[*job]int{}
	for _, j := range u.jobs {
		for _, awaited := range j.waits {
			u.addStep(plan.EventWait{StreamID: j.stream, EventID: events[awaited]}, nil)
		}
		u.emitJob(j)
		if j.awaited {
			events[j] = len(events)
			u.addStep(plan.EventRecord{StreamID: j.stream, EventID: events[j]}, nil)
		}
	}
	p.Events = len(events)
	if outputs := u.graph.Outputs; len(outputs) > 0 && !u.isBody {
		u.addStep(plan.Barrier{Node: outputs[len(outputs)-1].ID}, nil)
	}
	return p.Plan.Validate()
}

func (u *unit) addStep(step plan.Step, task *backend.Task) {
	p := &u.program
	p.Plan.Steps, p.Tasks = append(p.Plan.Steps, step), append(p.Tasks, task)
}

func (u *unit) emitJob(j *job) {
	node := j.nodes[0]
	switch j.kind {
	case fillJob:
		u.addStep(plan.Memset{StreamID: j.stream, Node: node.ID, To: j.writes[0].Region, Value: j.fill}, nil)
	case copyJob:
		to := j.writes[0].Region
		from := within(j.reads[0].Region, j.offset, to.Size)
		u.addStep(plan.Memcpy{StreamID: j.stream, Node: node.ID, Dir: u.transfer(from, to), From: from, To: to}, nil)
	case loopJob:
		u.emitLoop(j)
	case callJob:
		u.addStep(plan.HostCallback{StreamID: j.stream, Node: node.ID, Label: node.Origin.Op, Reads: regions(j.reads), Writes: regions(j.writes)},
			&backend.Task{Graph: node.Attr.(*ir.Graph)})
	case launchJob:
		step := plan.KernelLaunch{StreamID: j.stream, Nodes: make([]int, len(j.nodes))}
		for i, v := range j.nodes {
			step.Nodes[i] = v.ID
		}
		buffers := regions(j.buffers)
		if read := len(j.reads); slices.Equal(j.buffers[:read], j.reads) && slices.Equal(j.buffers[read:], j.writes) {
			step.Reads, step.Writes = buffers[:read:read], buffers[read:] // as is usual, and a cached plan then takes less
		} else {
			step.Reads, step.Writes = regions(j.reads), regions(j.writes)
		}
		for _, launch := range j.launches {
			task := &backend.Task{Kernel: j.kernel, Launch: launch, Buffers: buffers}
			if j.scratch != nil {
				task.Scratch = j.scratch.Region
			}
			step.FunctionName, step.Config = launch.Name, launch.Config
			u.addStep(step, task)
		}
	}
}

// transfer returns a copy's direction, and counts its bytes if they cross to or from a device.
func (u *unit) transfer(from, to plan.Region) plan.Direction {
	onHost := func(r plan.Region) bool { return r.Space >= plan.HostInput }
	counted := from.Size
	if u.traits.SharesHostMemory || from.Space == plan.Flag {
		counted = 0
	}
	switch {
	case onHost(from) == onHost(to):
		return plan.DeviceToDevice
	case onHost(from):
		u.program.HostToDevice += counted
		return plan.HostToDevice
	default:
		u.program.DeviceToHost += counted
		return plan.DeviceToHost
	}
}

func regions(memories []*memory) []plan.Region {
	list := make([]plan.Region, len(memories))
	for i, m := range memories {
		list[i] = m.region()
	}
	return list
}
