package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Upload is a tensor to be stored.
type Upload struct {
	Placement
	Session, Name string
	store.Keep
	Condition store.Condition
	// Stream is read once, straight into the device's memory. Its errors come back wrapped.
	Stream *tensor.Stream
}

// PutResult is never nil: with an error it holds only the Report.
type PutResult struct {
	Report
	Info store.Info
	// Created says that no tensor was replaced.
	Created bool
}

func (u *Upload) intent() store.Intent {
	return store.Intent{Session: u.Session, Names: []string{u.Name}, Keep: u.Keep, Conditions: map[string]store.Condition{u.Name: u.Condition}}
}

// CheckPut returns the errors of Put that do not depend on the Stream, so that a body need not be read to get them.
func (e *Engine) CheckPut(ctx context.Context, u Upload) error {
	if err := CheckDevice(u.Device); err != nil {
		return err
	}
	if err := e.ready(ctx); err != nil {
		return err
	}
	return e.store.Check(u.intent())
}

// Put stores a tensor. Other writes to the name go on while it arrives.
func (e *Engine) Put(ctx context.Context, u Upload) (*PutResult, error) {
	result := &PutResult{Report: Report{Started: time.Now()}}
	err := e.ready(ctx)
	result.Queue = time.Since(result.Started)
	if err == nil {
		err = e.put(ctx, u, u.intent(), result)
	}
	result.Run = time.Since(result.Started) - result.Queue
	return result, err
}

func (e *Engine) put(ctx context.Context, u Upload, intent store.Intent, result *PutResult) (err error) {
	u.Placement, err = e.placer.withDefaults(u.Placement)
	if err != nil {
		return err
	}
	result.Requested = u.Device
	if err := e.limits.ofScripts().CheckRank(u.Stream.Shape); err != nil {
		return err
	}
	if err := e.store.Check(intent); err != nil {
		return err
	}
	content, receive := store.Content{DType: u.Stream.DType, Shape: u.Stream.Shape}, e.receive
	if content.DType == tensor.String {
		receive = e.receiveStrings
	}
	if err := receive(ctx, &u, &content, &result.Report); err != nil {
		return err
	}
	defer content.Buffer.Release()

	start := time.Now()
	writer, err := e.store.Begin(ctx, intent)
	result.Queue += time.Since(start)
	if err != nil {
		return err
	}
	defer writer.End()
	_, replaced := writer.Replaces(u.Name)
	infos, err := writer.Commit(ctx, []store.Content{content})
	if err != nil {
		return err
	}
	result.Info, result.Created = infos[0], !replaced
	return nil
}

// receive gives a content its device and buffer, with the upload's elements.
func (e *Engine) receive(ctx context.Context, u *Upload, content *store.Content, report *Report) error {
	size := content.Shape.Bytes(content.DType)
	d, buffer, err := e.placer.allocUpload(ctx, u, size, report)
	if err != nil {
		return err
	}
	if size > 0 {
		if err := d.Upload(ctx, buffer, 0, size, u.Stream.Reader); err != nil {
			buffer.Release()
			_ = e.devices.reportFault(d) // the upload's error says the same
			return fmt.Errorf("storing %q: %w", u.Name, err)
		}
	}
	if d.gpu {
		report.HostToDevice = size
	}
	content.Backend, content.Buffer = d.Backend, buffer
	return nil
}

func (e *Engine) get(ctx context.Context, session, name string) (*store.Tensor, error) {
	if err := e.ready(ctx); err != nil {
		return nil, err
	}
	t, err := e.store.Get(session, name)
	if err != nil {
		return nil, err
	}
	if err := e.devices.checkReadable(t); err != nil {
		t.Release()
		return nil, err
	}
	return t, nil
}

// Info describes a tensor, and moves no data.
func (e *Engine) Info(ctx context.Context, session, name string) (store.Info, error) {
	t, err := e.get(ctx, session, name)
	if err != nil {
		return store.Info{}, err
	}
	defer t.Release()
	return t.Info, nil
}

// Rows is a range along the first axis, as in Python: an end may be left open, count from the back, or lie beyond the tensor.
type Rows struct{ Start, Stop *int }

func (r *Rows) within(count int) (start, stop int) {
	clamp := func(end *int, open int) int {
		switch {
		case end == nil:
			return open
		case *end < 0:
			return max(count+*end, 0)
		}
		return min(*end, count)
	}
	start = clamp(r.Start, 0)
	return start, max(clamp(r.Stop, count), start)
}

// Download is an open version of a tensor, which later writes do not touch.
type Download struct {
	Info store.Info
	// Stream has the rows that were asked for.
	*tensor.Stream
	DeviceToHost int

	tensor *store.Tensor
}

// Close must be called once the stream is no longer read.
func (d *Download) Close() { d.tensor.Release() }

// Open starts to read a tensor, or with rows some of it.
func (e *Engine) Open(ctx context.Context, session, name string, rows *Rows) (*Download, error) {
	t, err := e.get(ctx, session, name)
	if err != nil {
		return nil, err
	}
	shape, first := t.Shape, 0
	if rows != nil {
		if len(shape) == 0 {
			t.Release()
			return nil, invalidf("tensor %q has rank 0, and so no rows; leave rows out", name)
		}
		start, stop := rows.within(shape[0])
		shape, first = slices.Clone(shape), start*shape[1:].Elements()
		shape[0] = stop - start
	}
	if t.DType == tensor.String {
		return openStrings(t, shape, first)
	}
	var moved Report
	size := shape.Bytes(t.DType)
	moved.countDownload(t.Backend, size)
	stream := &tensor.Stream{DType: t.DType, Shape: shape, Reader: t.Reader(ctx, first*t.DType.Size(), size)}
	return &Download{Info: t.Info, Stream: stream, DeviceToHost: moved.DeviceToHost, tensor: t}, nil
}

// List returns a page of a session's own tensors, or of the shared ones. If more follow, next is the After of the next page.
func (e *Engine) List(ctx context.Context, session string, page store.Page) (infos []store.Info, next string, err error) {
	if err := e.ready(ctx); err != nil {
		return nil, "", err
	}
	return e.store.List(session, page)
}

// Delete removes a session's own tensor, or a shared one.
func (e *Engine) Delete(ctx context.Context, session, name string, condition store.Condition) error {
	if err := e.ready(ctx); err != nil {
		return err
	}
	return e.store.Delete(ctx, session, name, condition)
}

// Sessions lists the sessions by id.
func (e *Engine) Sessions() []store.SessionInfo { return e.store.Sessions() }

// EndSession deletes a session and its tensors.
func (e *Engine) EndSession(id string) error { return e.store.EndSession(id) }
