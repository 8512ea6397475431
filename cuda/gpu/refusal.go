package gpu

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// A library may refuse what works elsewhere: it is too old, or the GPU is shared or unlike ours.
// The device then plans without that part, or where it cannot, gives a reason to fall back.

// isRefusal tells a library's no from a lack of memory and from a failed device.
func (d *device) isRefusal(err error) bool {
	_, ofLibrary := errors.AsType[*driver.Error](err)
	return ofLibrary && !driver.IsOutOfMemory(err) && d.Fault() == nil
}

// refusedKernel returns the error for a kernel that did not compile, load or launch.
func (d *device) refusedKernel(kernel *codegen.Code, err error) error {
	switch {
	case !d.isRefusal(err):
		return err
	case kernel.Family == "":
		d.noteRefusal("a kernel was refused, and runs that need it fall back", err)
		return fault.Errorf(fault.UnsupportedOp, "%s refused a kernel: %w", d.info.ID, err)
	}
	d.retarget(func(t *codegen.Target) *codegen.Target { return t.WithoutFamily(kernel.Family) })
	return d.replan("the kernel "+kernel.Family+" was refused, and slower ones take its place", err)
}

// refusedProduct returns the error for a product that cuBLASLt did not run. The plan's other products are
// tried too, so that one new plan is enough: where the library accepted this one and then failed, none is trusted.
func (x *execution) refusedProduct(product driver.Product, planned bool, err error) error {
	d := x.device
	if x.capturing || !d.isRefusal(err) {
		return err
	}
	refused := []driver.Product{product}
	for _, task := range x.program.Tasks {
		if task == nil {
			continue
		}
		if call, ok := task.Launch.Impl.(*codegen.LibraryCall); ok && (planned || !d.blas.Accepts(call.Product)) {
			refused = append(refused, call.Product)
		}
	}
	d.retarget(func(t *codegen.Target) *codegen.Target { return t.WithoutProducts(refused...) })
	return d.replan("cuBLASLt refused a product, which runs on slower kernels", err)
}

func (d *device) retarget(change func(*codegen.Target) *codegen.Target) {
	for {
		old := d.target.Load()
		if d.target.CompareAndSwap(old, change(old)) {
			return
		}
	}
}

func (d *device) replan(consequence string, err error) error {
	d.noteRefusal(consequence, err)
	return fault.Errorf(fault.UnsupportedOp, "%w on %s: %w", backend.ErrReplan, d.info.ID, err)
}

// noteRefusal logs the first refusal with each consequence.
func (d *device) noteRefusal(consequence string, err error) {
	if _, known := d.refusals.LoadOrStore(consequence, err); !known {
		slog.Warn(consequence, "device", d.info.ID, "error", err)
	}
}

// refused returns all that noteRefusal has logged, or nil.
func (d *device) refused() (all error) {
	for consequence, err := range d.refusals.Range {
		all = errors.Join(all, fmt.Errorf("%s: %w", consequence, err.(error)))
	}
	return all
}
