package models

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"
)

// Start loads the persisted models and those of the folders. A model that fails
// leaves the others served; only a folder or a name that does not exist is an error.
func (r *Repository) Start(ctx context.Context) error {
	done, err := r.lock(ctx)
	if err != nil {
		return err
	}
	defer done()
	inFolders, err := r.scan()
	if r.Explicit && len(r.LoadAtStart) == 0 && errors.Is(err, fs.ErrNotExist) { // KServe names a folder that it may fill only later
		r.Log.Warn("starting without the repository", "error", err)
	} else if err != nil {
		return err
	}
	names, err := r.restore()
	if err != nil {
		return err
	}
	if r.Lazy {
		names = slices.DeleteFunc(names, func(name string) bool {
			pinned := slices.ContainsFunc(r.entries[name].uploads, func(u *upload) bool { return u.Pin })
			r.update(name, func(e *entry) { e.unread = !pinned })
			return !pinned
		})
	}
	if err := r.loadNamed(ctx); err != nil {
		return err
	}
	for _, name := range r.LoadAtStart {
		if name == "*" {
			continue
		}
		names = append(names, name)
		if inFolders[name].path == "" && r.entries[name] == nil {
			return fmt.Errorf("--load-model %q: no repository has such a model", name)
		}
	}
	if !r.Explicit && !r.Lazy || slices.Contains(r.LoadAtStart, "*") {
		names = append(names, slices.Sorted(maps.Keys(inFolders))...)
	}
	for _, name := range names {
		if e := r.entries[name]; ctx.Err() == nil && (e == nil || len(e.versions) == 0 && e.reason == "") {
			_ = r.loadKnown(ctx, name, "", nil) // the index and the log have the reason
		}
	}
	for name, e := range r.entries {
		if len(e.versions) == 0 && e.reason != "" && e.reason != ReasonUnloaded {
			r.update(name, func(e *entry) { e.failedAtStart = true })
		}
	}
	for _, e := range r.entries { // what was asked for by name is no ensemble's to unload
		e.along = slices.DeleteFunc(e.along, func(member string) bool { return slices.Contains(names, member) })
	}
	return ctx.Err()
}

// FailedAtStart returns the models that Start could not load, and that have been neither served nor unloaded since.
func (r *Repository) FailedAtStart() (names []string) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for name, e := range r.entries {
		if e.failedAtStart {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Poll calls Rescan at an interval until ctx ends.
func (r *Repository) Poll(ctx context.Context, interval time.Duration) {
	every(ctx, interval, func() {
		if err := r.Rescan(ctx); err != nil && ctx.Err() == nil {
			r.Log.Warn("the models stay as they are", "error", err)
		}
	})
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

// Rescan loads the folders' models whose files have changed, and unloads those that have gone. It leaves uploaded ones alone.
func (r *Repository) Rescan(ctx context.Context) error {
	done, err := r.lock(ctx)
	if err != nil {
		return err
	}
	defer done()
	inFolders, err := r.scan()
	if err != nil {
		return err
	}
	before := r.generation.Load()
	var failed []string
	for _, name := range slices.Sorted(maps.Keys(inFolders)) {
		switch e := r.entries[name]; {
		case e != nil && (e.uploads != nil || e.overridden):
		case e == nil || e.stamp != inFolders[name].stamp():
			_ = r.loadKnown(ctx, name, "", nil) // the index and the log have the reason
		case len(e.versions) == 0 && e.reason != ReasonUnloaded:
			failed = append(failed, name)
		}
	}
	for _, name := range failed { // it may have lacked only a member, or memory
		if r.generation.Load() != before && len(r.entries[name].versions) == 0 {
			_ = r.loadKnown(ctx, name, "", nil)
		}
	}
	for name, e := range r.entries {
		if _, present := inFolders[name]; !present && e.stamp != "" && e.uploads == nil && !e.overridden {
			r.unload(name, false)
			r.update(name, func(e *entry) { e.stamp = "" })
		}
	}
	return ctx.Err()
}
