package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/internal/store"
)

// maxIdleEntries bounds the names that are remembered only for why they are not served.
const maxIdleEntries = 1000

// lock waits for the changes that came before.
func (r *Repository) lock(ctx context.Context) (unlock func(), err error) {
	if err := r.changing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { r.changing.Release(1) }, nil
}

// CheckChange refuses a request to change a model, before its body is read.
func (r *Repository) CheckChange(name string) error {
	if r.Engine.Store().ReadOnly() {
		return fault.Errorf(fault.ReadOnly, "this server is read-only (--read-only), so its models cannot change")
	}
	return store.CheckName("model", name)
}

// change carries out a client's request in its turn.
func (r *Repository) change(ctx context.Context, name string, apply func() error) error {
	if err := r.CheckChange(name); err != nil {
		return err
	}
	done, err := r.lock(ctx)
	if err != nil {
		return err
	}
	defer done()
	return apply()
}

// Load loads or reloads a model. configJSON, if not empty, replaces its
// config.pbtxt, and files, if there are any, its whole folder. It keeps the files.
func (r *Repository) Load(ctx context.Context, name, configJSON string, files map[string][]byte) error {
	return r.change(ctx, name, func() error {
		defer r.retryCallers(ctx)
		if len(files) == 0 {
			return r.loadKnown(ctx, name, configJSON, nil)
		}
		if configJSON == "" {
			return invalidf(`a load with files needs the parameter "config" too; "{}" takes everything from the model`)
		}
		from, err := r.givenFiles(ctx, files)
		if err != nil {
			return err
		}
		defer from.memory.Release()
		return r.load(ctx, name, recipe{source: from, config: configJSON}, nil, func(e *entry) { e.overridden = true })
	})
}

func (r *Repository) givenFiles(ctx context.Context, given map[string][]byte) (*fileSet, error) {
	size, files := 0, map[string]*mapped.File{}
	for name, data := range given {
		if !fs.ValidPath(name) || name == "." {
			return nil, invalidf("the path %.200q must lie within the model's folder, as 1/model.onnx does", name)
		}
		size, files[name] = size+len(data), &mapped.File{Data: data}
	}
	set, err := r.newFileSet(ctx, size)
	set.files = files
	return set, err
}

// loadKnown loads what was put under a name, or else what the folders have. within lists the ensembles that wait for it.
func (r *Repository) loadKnown(ctx context.Context, name, configJSON string, within []string) error {
	served := func(e *entry) { e.overridden = false }
	if e := r.entries[name]; e != nil && e.uploads != nil {
		return r.loadUploads(ctx, name, configJSON, within)
	}
	inFolders, err := r.scan()
	if err != nil {
		return loadError(name, err)
	}
	model, ok := inFolders[name]
	if !ok {
		return unknownModel(name, "is in no repository; name its folder with --models, or send its file with the request")
	}
	stamp := model.stamp()
	r.update(name, func(e *entry) { e.stamp = stamp })
	if model.err != nil {
		return r.fail(name, model.err)
	}
	return r.load(ctx, name, recipe{source: model.source(), config: configJSON}, within, served)
}

// update changes a name's entry, which it makes if need be.
func (r *Repository) update(name string, change func(*entry)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries[name] == nil {
		r.dropIdleEntry()
		r.entries[name] = &entry{}
	}
	r.entries[name].changed = time.Now()
	change(r.entries[name])
}

func (r *Repository) dropIdleEntry() {
	count, oldest := 0, ""
	for name, e := range r.entries {
		if len(e.versions) == 0 && !e.loading && e.uploads == nil && e.stamp == "" {
			count++
			if oldest == "" || e.changed.Before(r.entries[oldest].changed) {
				oldest = name
			}
		}
	}
	if count >= maxIdleEntries {
		delete(r.entries, oldest)
	}
}

// load builds a model beside the one that is served, and swaps the two only once it is ready.
func (r *Repository) load(ctx context.Context, name string, p recipe, within []string, served func(*entry)) error {
	r.update(name, func(e *entry) { e.loading = true })
	defer r.update(name, func(e *entry) { e.loading = false })
	p.within = append(slices.Clip(within), name)
	versions, err := r.prepare(ctx, name, p)
	if err != nil {
		return r.fail(name, err)
	}
	r.publish(name, versions, served)
	return nil
}

func (r *Repository) prepare(ctx context.Context, name string, p recipe) ([]*Version, error) {
	c, err := p.readConfig(name, r.ConfigName)
	if err != nil {
		return nil, err
	}
	if ignored := strings.Join(c.Ignored(), ", "); ignored != "" && !r.logged[name+" "+ignored] {
		r.logged[name+" "+ignored] = true
		r.Log.Info("ignoring settings that have no meaning here", "model", name, "settings", ignored)
	}
	return r.build(ctx, c, p)
}

// loadMember loads a model that a step of the last of within names, unless it is served.
func (r *Repository) loadMember(ctx context.Context, name string, within []string) error {
	if slices.Contains(within, name) {
		return fmt.Errorf("it runs itself, through %s", strings.Join(within, ", "))
	}
	if e := r.entries[name]; name == "" || within == nil || e != nil && len(e.versions) > 0 {
		return nil
	}
	if err := r.loadKnown(ctx, name, "", within); err != nil {
		return memberError{name, err}
	}
	r.update(within[len(within)-1], func(e *entry) { e.along = append(e.along, name) })
	return nil
}

func (r *Repository) fail(name string, cause error) error {
	reason, state := fmt.Sprintf("%.2000s", cause.Error()), StateUnavailable
	r.update(name, func(e *entry) {
		lacking, _ := errors.AsType[memberError](cause)
		e.reason, e.lacks, e.unread = reason, lacking.member, false
		if len(e.versions) > 0 {
			e.reason, state = "the last reload failed, so the model stays as it was: "+reason, StateReady
		}
	})
	r.Log.Warn("a model failed to load", "model", name, "reason", reason)
	r.announce(events.Warning, "failed to load", name, "", state, reason)
	return loadError(name, cause)
}

// publish serves versions in place of the present ones, which end with their last request.
func (r *Repository) publish(name string, versions []*Version, change func(*entry)) {
	var old []*Version
	r.update(name, func(e *entry) {
		old, e.versions, e.reason, e.lacks, e.unread = e.versions, versions, "", "", false
		for _, was := range old {
			e.retired = append(e.retired, was.number)
		}
		for _, v := range versions {
			e.retired = slices.DeleteFunc(e.retired, func(number int) bool { return number == v.number })
			if at := slices.IndexFunc(old, func(was *Version) bool { return was.number == v.number }); at >= 0 && old[at] != v {
				v.stats = old[at].stats
			} else if at < 0 && e.stats[v.number] != nil {
				v.stats = e.stats[v.number]
			}
			if v.forImages != nil && v.forImages.stats != v.stats {
				v.forImages.stats = v.stats
			}
		}
		slices.Sort(e.retired)
		e.stats, e.failedAtStart = nil, false
		change(e)
		r.generation.Add(1)
	})
	for _, v := range versions {
		if slices.Contains(old, v) {
			continue
		}
		r.Log.Info("loaded a model", "model", name, "version", v.number, "bytes", v.Bytes, "took", time.Since(v.LoadedAt).Round(time.Millisecond))
		r.announce(events.Info, "is ready", name, v.Model.Version, StateReady, "")
	}
	for _, was := range old {
		if slices.Contains(r.entries[name].retired, was.number) {
			r.Log.Info("unloaded a model", "model", name, "version", was.number)
			r.announce(events.Info, "was unloaded", name, was.Model.Version, StateUnavailable, ReasonUnloaded)
		}
	}
	releaseAll(old)
}

func (r *Repository) announce(severity events.Severity, what, name, version string, state State, reason string) {
	message := "model " + name
	if version != "" {
		message += " version " + version
	}
	r.Hub.Publish(events.Event{Type: events.TypeModel, Severity: severity, Message: message + " " + what,
		Data: map[string]any{"name": name, "version": version, "state": string(state), "reason": reason}})
}

// Unload stops serving a model, if it is served, and with dependents also the members that were loaded along with it.
func (r *Repository) Unload(ctx context.Context, name string, dependents bool) error {
	return r.change(ctx, name, func() error {
		r.unload(name, dependents)
		return nil
	})
}

func (r *Repository) unload(name string, dependents bool) {
	if r.entries[name] == nil && (!r.Lazy || !r.isUnread(name)) {
		return
	}
	along := cmp.Or(r.entries[name], &entry{}).along
	r.publish(name, nil, func(e *entry) { e.reason, e.overridden, e.along = ReasonUnloaded, false, nil })
	for _, member := range along {
		if dependents && !r.isMember(member) {
			r.unload(member, true)
		}
	}
}

// LoadFile loads an .onnx or .json file or a model's folder, and does not serve it. The caller releases it.
func (r *Repository) LoadFile(ctx context.Context, path string) (*Version, error) {
	name := filepath.Base(path)
	done, err := r.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	versions, err := r.prepare(ctx, name, recipe{source: fileOrHub(path), within: []string{name}})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	releaseAll(versions[:len(versions)-1])
	return versions[len(versions)-1], nil
}
