package driver

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	streamNonBlocking  = 1 // CU_STREAM_NON_BLOCKING
	eventWithoutTiming = 2 // CU_EVENT_DISABLE_TIMING
	captureThreadLocal = 1 // CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
)

// Stream is a CUstream.
type Stream uintptr

// Event is a CUevent.
type Event uintptr

// Graph is a CUgraphExec: an instantiated graph.
type Graph uintptr

// Context is a GPU's primary context. Any goroutine may call its methods.
type Context struct {
	Properties
	driver *Driver
	handle uintptr
	fault  atomic.Pointer[error]
}

// Retain returns the primary context of a GPU.
func (d *Driver) Retain(ordinal int) (*Context, error) {
	properties, err := d.Properties(ordinal)
	if err != nil {
		return nil, err
	}
	var handle uintptr
	if err := d.call(d.retainContext, uintptr(unsafe.Pointer(&handle)), properties.device); err != nil {
		return nil, err
	}
	return &Context{Properties: properties, driver: d, handle: handle}, nil
}

// Release gives the context up.
func (c *Context) Release() error { return c.driver.call(c.driver.releaseContext, c.device) }

// Fault returns the first sticky error, or what SetFault was given.
func (c *Context) Fault() error {
	if err := c.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// SetFault marks the context as beyond use, unless it is already.
func (c *Context) SetFault(err error) { c.fault.CompareAndSwap(nil, &err) }

//go:uintptrescapes
func (c *Context) call(f *function, args ...uintptr) error {
	return c.check(f, f.call(c.driver.bindContext.address, c.handle, args))
}

func (c *Context) check(f *function, result uintptr) error {
	err := c.driver.check(f, result)
	if err != nil && IsSticky(err) {
		c.SetFault(err)
	}
	return err
}

// NewStream returns a stream that does not wait for the null stream.
func (c *Context) NewStream() (s Stream, err error) {
	err = c.call(c.driver.streamCreate, uintptr(unsafe.Pointer(&s)), streamNonBlocking)
	return s, err
}

// DestroyStream frees a stream.
func (c *Context) DestroyStream(s Stream) error { return c.call(c.driver.streamDestroy, uintptr(s)) }

// Idle reports whether all work on a stream has ended.
func (c *Context) Idle(s Stream) (bool, error) {
	result := c.driver.streamQuery.call(c.driver.bindContext.address, c.handle, []uintptr{uintptr(s)})
	if int32(result) == statusNotReady {
		return false, nil
	}
	return true, c.check(c.driver.streamQuery, result)
}

// Drain waits for a stream. It cannot be cancelled, so it is for copies and allocations only.
func (c *Context) Drain(s Stream) error { return c.call(c.driver.streamDrain, uintptr(s)) }

// NewEvent returns an event; a timed one is slower.
func (c *Context) NewEvent(timed bool) (e Event, err error) {
	var flags uintptr
	if !timed {
		flags = eventWithoutTiming
	}
	err = c.call(c.driver.eventCreate, uintptr(unsafe.Pointer(&e)), flags)
	return e, err
}

// DestroyEvent frees an event.
func (c *Context) DestroyEvent(e Event) error { return c.call(c.driver.eventDestroy, uintptr(e)) }

// Record marks the point that a stream has been given work up to.
func (c *Context) Record(e Event, s Stream) error {
	return c.call(c.driver.eventRecord, uintptr(e), uintptr(s))
}

// Await holds a stream until the event's latest record is reached.
func (c *Context) Await(s Stream, e Event) error {
	return c.call(c.driver.streamWait, uintptr(s), uintptr(e), 0)
}

// Elapsed returns the time between two timed events that have been reached.
func (c *Context) Elapsed(from, to Event) (time.Duration, error) {
	var milliseconds float32
	err := c.call(c.driver.eventElapsed, uintptr(unsafe.Pointer(&milliseconds)), uintptr(from), uintptr(to))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}

// Capture returns, as a graph, the work that issue gives to a stream and to
// those that it forks and joins. The caller has locked its goroutine to its thread.
func (c *Context) Capture(s Stream, issue func() error) (Graph, error) {
	if err := c.call(c.driver.beginCapture, uintptr(s), captureThreadLocal); err != nil {
		return 0, err
	}
	err := issue()
	var captured uintptr
	ended := c.call(c.driver.endCapture, uintptr(s), uintptr(unsafe.Pointer(&captured)))
	err = cmp.Or(err, ended)
	var g Graph
	if err == nil {
		err = c.call(c.driver.graphInstantiate, uintptr(unsafe.Pointer(&g)), captured, 0)
	}
	if captured != 0 {
		err = errors.Join(err, c.call(c.driver.graphDestroy, captured)) // the instance stands alone
	}
	if err != nil && g != 0 {
		return 0, errors.Join(err, c.DestroyGraph(g))
	}
	return g, err
}

// Replay gives a graph's work to a stream.
func (c *Context) Replay(g Graph, s Stream) error {
	return c.call(c.driver.graphLaunch, uintptr(g), uintptr(s))
}

// DestroyGraph frees a graph.
func (c *Context) DestroyGraph(g Graph) error { return c.call(c.driver.graphExecDestroy, uintptr(g)) }
