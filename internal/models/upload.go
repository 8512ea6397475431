package models

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/store"
)

// Upload is what PUT /v1/models brings.
type Upload struct {
	// Body is an ONNX model, a saved graph, {"hub": ID}, or an archive of a model with its external data.
	Body io.Reader
	// Size is the body's length, or negative if that is not known.
	Size int64
	// Version adds one beside the others. With 0 the upload replaces them all, as version 1.
	Version  int
	Defaults Defaults
	Pin      bool
	// State holds INPUT:OUTPUT for each output that feeds an input of a sequence's next step.
	State []string
}

// Uploaded is what an upload has changed.
type Uploaded struct {
	// Created says that nothing was replaced.
	Created bool
	// Broken names the saved graphs and ensembles that worked, and that the model no longer fits.
	Broken []string
}

// upload is one version that was put. It outlasts an unload.
type upload struct {
	settings
	number int
	sha256 string
	// path is its file in the data folder. Without one, files holds it.
	path  string
	files *fileSet
}

// settings are what the data folder keeps beside a model's file.
type settings struct {
	Defaults
	Pin   bool     `json:"pin,omitempty"`
	State []string `json:"state,omitempty"`
	// Reads are the stored tensors that a saved graph read when it was put.
	Reads []string `json:"reads,omitzero"`
}

func (u *upload) release() {
	if u.files != nil {
		u.files.memory.Release()
	}
}

// fileLimit bounds a model's files by the largest device.
func (r *Repository) fileLimit() int64 {
	_, _, limit := r.Engine.CPU().Memory().Usage()
	for _, gpu := range r.Engine.GPUs() {
		_, _, gpuLimit := gpu.Memory().Usage()
		limit = max(limit, gpuLimit)
	}
	return int64(limit)
}

// Put serves an upload under a name. With a data folder it is on disk when Put returns. A failure changes nothing.
func (r *Repository) Put(ctx context.Context, name string, given Upload) (done Uploaded, err error) {
	if err := r.CheckChange(name); err != nil {
		return done, err
	}
	u := &upload{settings: settings{Defaults: given.Defaults, Pin: given.Pin, State: given.State}, number: cmp.Or(given.Version, 1)}
	files, err := r.newFileSet(ctx, 0)
	if err != nil {
		return done, err
	}
	defer files.memory.Release()
	body, err := r.receive(ctx, given, u, files)
	if err == nil && isHubReference(body.Data) {
		given.Body, err = r.pinReference(ctx, body.Data)
		if err == nil {
			body, err = r.receive(ctx, given, u, files)
		}
	}
	if err != nil {
		return done, err
	}
	err = r.change(ctx, name, func() error {
		var v *Version
		err := r.layOut(ctx, files, body, u.number)
		if err == nil {
			v, err = r.buildUpload(ctx, name, u, files, nil)
		}
		if err != nil {
			r.announce(events.Warning, "failed to load", name, "", StateUnavailable, err.Error())
			return loadError(name, err)
		}
		u.Reads = v.Model.Reads
		err = ctx.Err() // a caller that has left would not learn that it was stored
		if err == nil {
			err = r.keep(name, u, given.Version == 0, body, files)
		}
		if err != nil {
			v.Release()
			return err
		}
		working := r.workingCallers(name)
		done.Created = r.serveUpload(ctx, name, v, given.Version == 0)
		r.retryCallers(ctx)
		stillWorking := r.workingCallers(name)
		done.Broken = slices.DeleteFunc(working, func(caller string) bool { return slices.Contains(stillWorking, caller) })
		return nil
	})
	return done, err
}

// receive reads the body, before the upload takes its turn: a slow client holds up no one.
func (r *Repository) receive(ctx context.Context, given Upload, u *upload, files *fileSet) (*mapped.File, error) {
	limit := r.fileLimit()
	tooLarge := fault.Errorf(fault.OutOfMemory, "the body is larger than the memory limit of %d bytes (--memory-limit)", limit)
	if given.Size > limit {
		return nil, fmt.Errorf("%w; it has %d", tooLarge, given.Size)
	}
	digest := sha256.New()
	body, err := mapped.Spool(&boundedReader{io.TeeReader(given.Body, digest), limit, tooLarge}, r.counterOf(ctx, files))
	u.sha256 = hex.EncodeToString(digest.Sum(nil))
	return body, err
}

// layOut gives a file set the content of an uploaded file, as one version.
func (r *Repository) layOut(ctx context.Context, files *fileSet, body *mapped.File, number int) error {
	version := strconv.Itoa(number)
	unpacked, err := unpack(body, r.fileLimit(), r.counterOf(ctx, files))
	switch {
	case err != nil:
	case unpacked != nil:
		files.files, err = asFolder(unpacked, version)
	case !isSavedGraph(body.Data):
		files.files = map[string]*mapped.File{version + "/" + onnxFile: body}
	case len(body.Data) > maxSideFile:
		err = fmt.Errorf("a saved graph has at most %d bytes", maxSideFile)
	default:
		// Its steps point into the text, which must outlive a mapping.
		err = r.counterOf(ctx, files)(len(body.Data) - body.HeldBytes())
		if err == nil {
			files.files = map[string]*mapped.File{version + "/" + graphFile: {Data: bytes.Clone(body.Data)}}
		}
	}
	body.Evict()
	files.only = number
	return err
}

// keep makes an upload one that can be loaded again.
func (r *Repository) keep(name string, u *upload, replaceAll bool, body *mapped.File, files *fileSet) error {
	if !r.Engine.Store().Persistent() {
		files.memory.Retain()
		u.files = files
		return nil
	}
	meta, _ := json.Marshal(u.settings)
	defer body.Evict()
	saved, err := r.Engine.Store().SaveModel(store.ModelFile{Name: name, Version: u.number, Meta: meta, SHA256: u.sha256}, replaceAll, body.Reader())
	u.path = saved.Path
	return err
}

// buildUpload loads an upload from the given files, or without any from where it is kept.
func (r *Repository) buildUpload(ctx context.Context, name string, u *upload, files *fileSet, change func(*recipe)) (*Version, error) {
	if files = cmp.Or(files, u.files); files == nil {
		reader := mapped.Reader{Immutable: true}
		body, err := reader.Read(os.OpenFile, u.path)
		if err != nil {
			return nil, fmt.Errorf("its file in the data folder cannot be read: %w", err)
		}
		files, err = r.newFileSet(ctx, body.HeldBytes())
		if err != nil {
			return nil, err
		}
		defer files.memory.Release()
		if err := r.layOut(ctx, files, body, u.number); err != nil {
			return nil, err
		}
	}
	p := recipe{source: files, upload: u}
	if r.Lazy {
		p.within = []string{name}
	}
	if change != nil {
		change(&p)
	}
	versions, err := r.prepare(ctx, name, p)
	if err != nil {
		return nil, err
	}
	return versions[0], nil
}

// serveUpload serves a new version, in place of all others or of that with its number. It reports whether it replaced none.
func (r *Repository) serveUpload(ctx context.Context, name string, v *Version, replaceAll bool) (created bool) {
	replaced := func(number int) bool { return replaceAll || number == v.number }
	e := cmp.Or(r.entries[name], &entry{})
	created = !e.unread && !slices.ContainsFunc(e.versions, func(old *Version) bool { return replaced(old.number) })
	uploads := slices.DeleteFunc(slices.Clone(e.uploads), func(u *upload) bool { return replaced(u.number) })
	uploads = append(uploads, v.upload)
	slices.SortFunc(uploads, func(x, y *upload) int { return cmp.Compare(x.number, y.number) })
	r.setUploads(ctx, name, uploads, v)
	return created
}

// setUploads makes a list a name's uploads, and serves them. It builds those that are neither served nor among the built ones.
func (r *Repository) setUploads(ctx context.Context, name string, uploads []*upload, built ...*Version) {
	e := cmp.Or(r.entries[name], &entry{})
	for _, served := range e.versions {
		if slices.Contains(uploads, served.upload) {
			served.refs.Add(1)
			built = append(built, served)
		}
	}
	dropped := slices.DeleteFunc(slices.Clone(e.uploads), func(u *upload) bool { return slices.Contains(uploads, u) })
	versions, err := r.buildUploads(context.WithoutCancel(ctx), name, uploads, built, nil)
	r.publish(name, versions, func(e *entry) { e.uploads, e.overridden = uploads, false })
	r.update(name, func(e *entry) {
		e.retired = slices.DeleteFunc(e.retired, func(number int) bool { // they are gone, and not just unloaded
			return slices.ContainsFunc(dropped, func(u *upload) bool { return u.number == number })
		})
	})
	if err != nil {
		_ = r.fail(name, err) // the index and the log have the reason
	}
	for _, u := range dropped {
		u.release()
	}
}

// buildUploads returns the version of each upload that has or gets one, and the error of the highest that does not.
func (r *Repository) buildUploads(ctx context.Context, name string, uploads []*upload, built []*Version, change func(*recipe)) (versions []*Version, failure error) {
	for _, u := range uploads {
		if at := slices.IndexFunc(built, func(v *Version) bool { return v.upload == u }); at >= 0 {
			versions = append(versions, built[at])
			continue
		}
		v, err := r.buildUpload(ctx, name, u, nil, change)
		switch {
		case err == nil:
			versions = append(versions, v)
		case len(uploads) > 1:
			failure = fmt.Errorf("version %d: %w", u.number, err)
		default:
			failure = err
		}
	}
	return versions, failure
}

// loadUploads loads all of a name's uploads anew. A reload that fails changes nothing, and a first load serves what it can.
func (r *Repository) loadUploads(ctx context.Context, name, configJSON string, within []string) error {
	r.update(name, func(e *entry) { e.loading = true })
	defer r.update(name, func(e *entry) { e.loading = false })
	e := r.entries[name]
	versions, err := r.buildUploads(ctx, name, e.uploads, nil, func(p *recipe) { p.config, p.within = configJSON, append(slices.Clip(within), name) })
	if err != nil && (len(e.versions) > 0 || len(versions) == 0) {
		releaseAll(versions)
		return r.fail(name, err)
	}
	r.publish(name, versions, func(e *entry) { e.overridden = false })
	if err != nil {
		_ = r.fail(name, err) // the index and the log have the reason
	}
	return nil
}

// Delete unloads a model and forgets what was put under its name. A repository's files stay.
// With a version other than 0 it forgets only that upload, and the highest of the others answers by default.
func (r *Repository) Delete(ctx context.Context, name string, version int) error {
	return r.change(ctx, name, func() error {
		e := r.entries[name]
		if e == nil || e.uploads == nil && e.reason == ReasonUnloaded {
			return unknownModel(name, "is not loaded; GET /v1/models lists the models")
		}
		others := slices.DeleteFunc(slices.Clone(e.uploads), func(u *upload) bool { return version == 0 || u.number == version })
		if version != 0 && len(others) == len(e.uploads) {
			return unknownModel(name, fmt.Sprintf("has no uploaded version %d", version))
		}
		if err := r.Engine.Store().DeleteModel(name, version); err != nil {
			return err
		}
		if len(others) > 0 {
			r.setUploads(ctx, name, others)
			return nil
		}
		r.unload(name, false)
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, u := range e.uploads {
			u.release()
		}
		e.uploads = nil
		if e.stamp == "" {
			delete(r.entries, name)
		}
		return nil
	})
}

// restore enters the models of the data folder, and returns their names.
func (r *Repository) restore() (names []string, err error) {
	files, err := r.Engine.Store().Models()
	for _, f := range files {
		u := &upload{number: f.Version, sha256: f.SHA256, path: f.Path}
		if err := json.Unmarshal(f.Meta, &u.settings); err != nil {
			_ = r.fail(f.Name, fmt.Errorf("its record in the data folder is damaged: %w", err))
			continue
		}
		r.update(f.Name, func(e *entry) { e.uploads = append(e.uploads, u) })
		names = append(names, f.Name)
	}
	return slices.Compact(names), err
}

// ParseVersion reads the number of an upload's version.
func ParseVersion(text string) (int, error) {
	number, ok := versionNumber(strings.TrimSpace(text))
	if !ok || number < 1 {
		return 0, errors.New("expected a whole number from 1 on")
	}
	return number, nil
}
