package service

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tensord/tensord/internal/models"
)

// IndexEntry is a model, or one of its versions, in the repository's index.
type IndexEntry struct {
	Name    string       `json:"name"`
	Version string       `json:"version,omitempty"`
	State   models.State `json:"state,omitempty"`
	Reason  string       `json:"reason,omitempty"`
}

// Index lists the models, loaded or not.
func (sc *Scope) Index(onlyReady bool) []IndexEntry {
	index := []IndexEntry{}
	for _, model := range sc.service.Models.List() {
		switch {
		case onlyReady && model.State != models.StateReady:
			continue
		case onlyReady && len(model.Versions) > 0:
		case len(model.Versions)+len(model.Retired) == 0:
			index = append(index, IndexEntry{model.Name, "", model.State, model.Reason})
		default:
			retired := IndexEntry{model.Name, "", model.State, model.Reason}
			if len(model.Versions) > 0 {
				retired.State, retired.Reason = models.StateUnavailable, models.ReasonUnloaded
			}
			for _, retired.Version = range model.Retired {
				index = append(index, retired)
			}
		}
		for _, version := range model.Versions {
			index = append(index, IndexEntry{model.Name, version, model.State, model.Reason})
		}
	}
	return index
}

// CheckChange says whether a model may be loaded or replaced, so that a codec need not read files in vain.
func (sc *Scope) CheckChange(name string) error { return sc.service.Models.CheckChange(name) }

// maxModelFiles bounds the files of one load request.
const maxModelFiles = 10_000

// LoadParameters are what a load may bring in place of the repository's own.
type LoadParameters struct {
	config string
	files  map[string][]byte
}

// Set takes one parameter. It calls text for the configuration, or file for a file's content.
func (p *LoadParameters) Set(key string, text func() (string, error), file func() ([]byte, error)) (err error) {
	if p.files == nil {
		p.files = map[string][]byte{}
	}
	switch path, isFile := strings.CutPrefix(key, "file:"); {
	case isFile && len(p.files) == maxModelFiles:
		err = fmt.Errorf("there are more than %d files", maxModelFiles)
	case isFile:
		p.files[path], err = file()
	case key == "config":
		p.config, err = text()
	default:
		err = errors.New(`a load takes only the parameters "config" and "file:PATH"`)
	}
	return err
}

// Load loads or reloads a model.
func (sc *Scope) Load(name string, parameters LoadParameters) error {
	sc.ReleaseAll() // the repository counts the files from here on
	return sc.service.Models.Load(sc.ctx, name, parameters.config, parameters.files)
}

// Unload unloads a model, and with dependents the members of an ensemble too.
func (sc *Scope) Unload(name string, dependents bool) error {
	return sc.service.Models.Unload(sc.ctx, name, dependents)
}

// PutModel uploads a model.
func (sc *Scope) PutModel(name string, upload models.Upload) (models.Uploaded, error) {
	return sc.service.Models.Put(sc.ctx, name, upload)
}

// DeleteModel deletes an uploaded model, or with a version other than 0 only that.
func (sc *Scope) DeleteModel(name string, version int) error {
	return sc.service.Models.Delete(sc.ctx, name, version)
}
