package service

import (
	"cmp"
	"errors"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/internal/store"
)

// ListTensors returns a page of descriptions, and the name that the next page starts after.
func (sc *Scope) ListTensors(page store.Page) (infos []store.Info, next string, err error) {
	session, err := sc.Session()
	if err != nil {
		return nil, "", err
	}
	return sc.service.Engine.List(sc.ctx, session, page)
}

// sessionFor checks a tensor's name, and returns the session that it is in.
func (sc *Scope) sessionFor(name string) (string, error) {
	session, err := sc.Session()
	return session, cmp.Or(err, store.CheckName("tensor", name))
}

// TensorInfo describes a stored tensor.
func (sc *Scope) TensorInfo(name string) (store.Info, error) {
	session, err := sc.sessionFor(name)
	if err != nil {
		return store.Info{}, err
	}
	return sc.service.Engine.Info(sc.ctx, session, name)
}

// OpenTensor starts a download, which the caller closes. rows may be nil.
func (sc *Scope) OpenTensor(name string, rows *engine.Rows) (*engine.Download, error) {
	session, err := sc.sessionFor(name)
	if err != nil {
		return nil, err
	}
	return sc.service.Engine.Open(sc.ctx, session, name, rows)
}

// DeleteTensor deletes a stored tensor.
func (sc *Scope) DeleteTensor(name string, condition store.Condition) error {
	session, err := sc.sessionFor(name)
	if err != nil {
		return err
	}
	err = sc.service.Engine.Delete(sc.ctx, session, name, condition)
	switch missing, isMissing := errors.AsType[store.Missing](err); {
	case isMissing && session != "":
		return fault.Errorf(fault.TensorNotFound, "%w in this session; to delete a shared tensor, leave out X-Session", missing)
	case isMissing:
		return fault.Errorf(fault.TensorNotFound, "%w; GET /v1/tensors lists them", missing)
	}
	return err
}

// BeginUpload returns an upload that lacks only its Stream. It refuses what it can before the data is read.
func (sc *Scope) BeginUpload(name string, given *runjson.Given, condition store.Condition) (engine.Upload, error) {
	session, err := sc.sessionFor(name)
	upload := engine.Upload{Placement: given.Options().Placement, Session: session, Name: name, Keep: given.Keep, Condition: condition}
	if err != nil {
		return upload, err
	}
	return upload, sc.service.Engine.CheckPut(sc.ctx, upload)
}

// PutTensor stores an upload, and reports whether its name is new.
func (sc *Scope) PutTensor(upload engine.Upload) (info *store.Info, created bool, err error) {
	result, err := sc.service.Engine.Put(sc.ctx, upload)
	sc.Report = result.Report
	return &result.Info, result.Created, err
}

// LargestMemory returns the highest memory limit of any device.
func (s *Service) LargestMemory() int {
	_, _, limit := s.HostMemory.Usage()
	for _, gpu := range s.Engine.GPUs() {
		_, _, gpuLimit := gpu.Memory().Usage()
		limit = max(limit, gpuLimit)
	}
	return limit
}

// ListSessions describes the sessions that have not ended.
func (sc *Scope) ListSessions() []store.SessionInfo { return sc.service.Engine.Sessions() }

// EndSession frees a session's tensors.
func (sc *Scope) EndSession(id string) error { return sc.service.Engine.EndSession(id) }
