package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// receiveStrings is receive for strings. The host is their only place, so strict has no say.
func (e *Engine) receiveStrings(ctx context.Context, u *Upload, content *store.Content, report *Report) error {
	t, err := u.Stream.ReadAll()
	if err == nil {
		content.Backend = e.devices.cpu.Backend
		err = e.memory.retry(ctx, e.devices.cpu, report, &memoryWait{}, func() error { return content.FillStrings(t.Data, false) })
	}
	if err != nil {
		report.Executed = None
		return fmt.Errorf("storing %q: %w", u.Name, err)
	}
	report.Executed = cpuID
	if u.Device != cpuID {
		report.ReasonCode, report.Reason = fault.UnsupportedDType, "strings are always kept on the host"
	}
	return nil
}

// openStrings takes over t, and gives the shape's strings from the element first on.
func openStrings(t *store.Tensor, shape tensor.Shape, first int) (*Download, error) {
	strings, err := t.Strings()
	if err != nil {
		t.Release()
		return nil, err
	}
	rows := &tensor.Tensor{DType: tensor.String, Shape: shape, Data: strings.Data(first, first+shape.Elements())}
	return &Download{Info: t.Info, Stream: rows.Stream(), tensor: t}, nil
}

// stringList is the strings of a register.
type stringList struct {
	count int
	// data returns the elements from first up to end, as a tensor's Data.
	data func(first, end int) []byte
}

func (a *attempt) stringsOf(register int) (list stringList, err error) {
	if list, read := a.strings[register]; read {
		return list, nil
	}
	if t := a.storedAt(register); t != nil {
		var strings store.Strings
		strings, err = t.Strings()
		list = stringList{t.Shape.Elements(), strings.Data}
	} else {
		list, err = a.givenStrings(register)
	}
	if err != nil {
		return list, finalError{err}
	}
	a.keepStrings(register, list)
	return list, nil
}

func (a *attempt) keepStrings(register int, list stringList) {
	if a.strings == nil {
		a.strings = map[int]stringList{}
	}
	a.strings[register] = list
}

func (a *attempt) givenStrings(register int) (stringList, error) {
	t, err := a.hostTensor(trace.Feed{Register: register, As: ops.Conversion{DType: tensor.String}})
	if err == nil {
		err = a.host.reserve((8 + tensor.LengthBytes) * t.Len())
	}
	if err != nil {
		return stringList{}, err
	}
	if t.Data == nil { // it is only planned
		t = tensor.New(t.DType, t.Shape)
	}
	return listOf(t), nil
}

func listOf(t *tensor.Tensor) stringList {
	starts := make([]int, 1, t.Len()+1)
	for element := range t.Elements() {
		starts = append(starts, starts[len(starts)-1]+tensor.LengthBytes+len(element))
	}
	return stringList{t.Len(), func(first, end int) []byte { return t.Data[starts[first]:starts[end]] }}
}

// viewStrings returns a result's Data, which may be a stored tensor's own and is then valid only during the run.
func (a *attempt) viewStrings(result trace.Result, outputs []backend.Arg) ([]byte, error) {
	if result.Source != bind.Absent {
		list, err := a.stringsOf(result.Source)
		if err != nil {
			return nil, err
		}
		return list.data(0, list.count), nil
	}
	handles, size := result.Handles, 0
	if result.Output != bind.Absent {
		handles = tensor.As[int64](outputs[result.Output].Host)
	}
	if err := a.eachString(handles, func(element []byte) { size += len(element) }); err != nil {
		return nil, err
	}
	if err := a.host.reserve(size); err != nil {
		return nil, err
	}
	data := make([]byte, 0, size)
	err := a.eachString(handles, func(element []byte) { data = append(data, element...) })
	return data, err
}

// eachString visits what handles stand for, with their lengths before them.
func (a *attempt) eachString(handles []int64, visit func(element []byte)) (err error) {
	list, last := stringList{}, bind.Absent
	for _, handle := range handles {
		register, at := trace.SplitHandle(handle)
		// Only a model can give a position that is out of range. One below zero looks like a huge one of another register.
		if register != last && at < trace.MaxStrings {
			list, err = a.stringsOf(register)
			last = register
		}
		if err != nil {
			return err
		}
		if at < list.count {
			visit(list.data(at, at+1))
			continue
		}
		added := a.words[register].element(at - list.count)
		if added == nil {
			return finalError{invalidf("a model's output is a string that the model does not know")}
		}
		visit(added)
	}
	return nil
}

// fetchStrings gives the fetched tensors of strings their Data.
func (a *attempt) fetchStrings(st *trace.Stage, outputs []backend.Arg, fetched []Output) error {
	found := false
	for i, result := range st.Fetches {
		if result.DType != tensor.String {
			continue
		}
		data, err := a.viewStrings(result, outputs)
		if err != nil {
			return err
		}
		if a.storedAt(result.Source) != nil {
			if err := a.host.reserve(len(data)); err != nil {
				return err
			}
			data = slices.Clone(data)
		}
		fetched[i].Data, found = data, true
	}
	if found && a.options.Check != nil {
		if err := a.options.Check(fetched); err != nil {
			return finalError{err}
		}
	}
	return nil
}

// fillStrings completes what a run stores.
func (a *attempt) fillStrings(content *store.Content, result trace.Result, outputs []backend.Arg) error {
	data, err := a.viewStrings(result, outputs)
	if err != nil {
		return err
	}
	content.Backend = a.host.cpu.Backend
	if err := content.FillStrings(data, content.Extends != nil && a.replaces(content.Extends)); err != nil {
		return finalError{err} // no other device would help
	}
	a.buffers = append(a.buffers, content.Buffer)
	return nil
}
