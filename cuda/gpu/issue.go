package gpu

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/plan"
)

// synchronous turns graphs off and waits after each step, so that a fault shows at its kernel.
var synchronous = os.Getenv("TENSORD_CUDA_SYNC") == "1"

// issue gives all steps to their streams. Once the first stream is idle, all have ended.
func (x *execution) issue(ctx context.Context) error {
	if err := x.mark(0, x.lane.streams[0]); err != nil {
		return err
	}
	if err := x.fork(); err != nil {
		return err
	}
	steps, repeats := x.program.Plan.Steps, len(x.program.Plan.Repeats) > 0
	for i, shift := range x.program.Plan.Issued() {
		step := steps[i]
		if _, isBarrier := step.(plan.Barrier); isBarrier && i == len(steps)-1 {
			break // the caller waits, since a capture may not
		}
		stream := x.lane.streams[step.Stream()]
		err := x.mark(2*i+1, stream)
		if err == nil {
			err = x.issueStep(ctx, i, shift, stream)
		}
		if err == nil {
			err = x.mark(2*i+2, stream)
		}
		if err == nil && synchronous {
			err = x.await(ctx, stream)
		}
		if err == nil && repeats { // the driver's queue is short, so a long loop is issued about as fast as it runs
			err = ctx.Err()
		}
		if err != nil {
			_ = x.join() // a capture ends cleanly only if it is joined; the first error is the one to report
			return fmt.Errorf("step %d, %v: %w", i, step.Tag(), err)
		}
	}
	return x.join()
}

// fork makes the other streams follow the first, which also draws them into a capture.
func (x *execution) fork() error {
	for stream := 1; stream < x.program.Plan.Streams; stream++ {
		if err := x.order(0, stream); err != nil {
			return err
		}
	}
	return nil
}

func (x *execution) join() error {
	for stream := 1; stream < x.program.Plan.Streams; stream++ {
		if err := x.order(stream, 0); err != nil {
			return err
		}
	}
	return nil
}

func (x *execution) order(first, second int) error {
	event := x.lane.events[x.program.Events+first]
	if err := x.context.Record(event, x.lane.streams[first]); err != nil {
		return err
	}
	return x.context.Await(x.lane.streams[second], event)
}

func (x *execution) issueStep(ctx context.Context, i int, shift plan.Shift, stream driver.Stream) error {
	switch step := x.program.Plan.Steps[i].(type) {
	case plan.KernelLaunch:
		task := x.program.Tasks[i]
		if call, ok := task.Launch.Impl.(*codegen.LibraryCall); ok {
			return x.callLibrary(task, call, stream)
		}
		err := x.launch(i, task, stream)
		if err != nil && !x.capturing {
			err = x.device.refusedKernel(task.Launch.Impl.(*codegen.Code), err)
		}
		return err
	case plan.Memcpy:
		switch {
		case i >= x.joinedUploads:
			return x.memcpy(ctx, step.Shifted(shift), stream)
		case i == 0:
			return x.memcpy(ctx, x.joinedUpload, stream)
		}
		return nil
	case plan.Memset:
		return x.context.Fill(x.address(step.To), step.Value, step.To.Size, stream)
	case plan.EventRecord:
		return x.context.Record(x.lane.events[step.EventID], stream)
	case plan.EventWait:
		return x.context.Await(stream, x.lane.events[step.EventID])
	case plan.HostCallback:
		if err := x.await(ctx, stream); err != nil {
			return err
		}
		return x.run.Call(ctx, i, x.hostAll(step.Reads), x.hostAll(step.Writes))
	default: // a barrier
		if err := x.join(); err != nil {
			return err
		}
		return x.await(ctx, x.lane.streams[0])
	}
}

func (x *execution) hostAll(regions []plan.Region) [][]byte {
	all := make([][]byte, len(regions))
	for i, r := range regions {
		all[i] = x.host(r)
	}
	return all
}

func (x *execution) memcpy(ctx context.Context, step plan.Memcpy, stream driver.Stream) error {
	if step.From.Size == 0 {
		return nil
	}
	if step.Dir == plan.DeviceToDevice {
		return x.context.CopyOnDevice(x.address(step.To), x.address(step.From), step.From.Size, stream)
	}
	if !x.staged { // the copy would wait for the stream, and not heed ctx
		if err := x.await(ctx, stream); err != nil {
			return err
		}
	}
	if step.Dir == plan.HostToDevice {
		return x.context.CopyToDevice(x.address(step.To), x.host(step.From), stream)
	}
	return x.context.CopyToHost(x.host(step.To), x.address(step.From), stream)
}

func (x *execution) launch(i int, task *backend.Task, stream driver.Stream) error {
	kernel, config := task.Launch.Impl.(*codegen.Code), task.Launch.Config
	x.lane.params = append(x.lane.params[:0], kernel.Params...)
	params := x.lane.params
	for _, p := range kernel.Pointers {
		address := x.lane.counters + uintptr(x.program.Plan.Steps[i].Stream()*streamCounterBytes)
		if p.Buffer != codegen.Counters {
			address = x.resolve(task, p.Ref)
		}
		binary.LittleEndian.PutUint64(params[p.At:], uint64(address))
	}
	if next := x.nextWeighted[i]; next != nil && kernel.NextWeightsAt > 0 {
		weights := next.Launch.Impl.(*codegen.Code).Weights
		binary.LittleEndian.PutUint64(params[kernel.NextWeightsAt:], uint64(x.resolve(next, weights.Ref)))
		binary.LittleEndian.PutUint32(params[kernel.NextWeightsAt+8:], uint32(weights.Size))
	}
	if x.backward[i] {
		params[kernel.BackwardAt] = 1
	}
	for _, m := range kernel.Maps {
		if err := x.context.EncodeTensorMap(params[m.At:], m.TensorMap, x.resolve(task, m.Ref)); err != nil {
			return err
		}
	}
	launch := driver.Launch{Grid: config.Grid, Block: config.Block, SharedBytes: config.SharedBytes, Cluster: kernel.Cluster, Programmatic: x.programmatic[i]}
	return x.context.Launch(x.functions[i], launch, params, stream)
}

func (x *execution) callLibrary(task *backend.Task, call *codegen.LibraryCall, stream driver.Stream) (err error) {
	state := &x.perLane[x.lane.number]
	product := state.products[call.Product]
	if product == nil {
		product, err = x.device.blas.Plan(call.Product)
		if err != nil {
			return x.refusedProduct(call.Product, false, err)
		}
		if state.products == nil {
			state.products = map[driver.Product]*driver.PlannedProduct{}
		}
		state.products[call.Product] = product
	}
	err = product.Run(x.resolve(task, call.A), x.resolve(task, call.B), x.resolve(task, call.Bias),
		x.resolve(task, call.Result), x.address(task.Scratch), stream)
	if err != nil {
		return x.refusedProduct(call.Product, true, err)
	}
	return nil
}

// mark records the time on a stream, if the run is profiled: once at its start, and then before and after each step.
// A repeated step uses its marks again.
func (x *execution) mark(number int, stream driver.Stream) error {
	if x.run.Profile == nil {
		return nil
	}
	if number == len(x.marks) {
		event, err := x.context.NewEvent(true)
		if err != nil {
			return err
		}
		x.marks = append(x.marks, event)
	}
	return x.context.Record(x.marks[number], stream)
}

func (x *execution) readProfile() (err error) {
	var end plan.Timing
	for i := range x.run.Profile {
		timing := &x.run.Profile[i]
		if 2*i+2 >= len(x.marks) { // the final barrier
			*timing = end
			continue
		}
		before, after := x.marks[2*i+1], x.marks[2*i+2]
		timing.Start, err = x.context.Elapsed(x.marks[0], before)
		if err != nil {
			return err
		}
		timing.Duration, err = x.context.Elapsed(before, after)
		if err != nil {
			return err
		}
		end.Start = max(end.Start, timing.Start+timing.Duration)
	}
	return nil
}
