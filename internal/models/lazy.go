package models

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
)

// ReasonUnread is the reason of a model that is ready in lazy mode, and not read yet.
const ReasonUnread = "it is read on its first request"

// Use is Open for a request. In lazy mode it first reads a model that has not been.
func (r *Repository) Use(ctx context.Context, name, version string) (*Version, error) {
	before := r.generation.Load()
	v, err := r.Open(name, version)
	if err != nil && r.Lazy && (r.isUnread(name) || r.generation.Load() != before) { // another request may just have read it
		v, err = r.readAndOpen(ctx, name, version)
	}
	if err == nil && r.Lazy {
		v.usedAt.Store(time.Now().UnixNano())
	}
	return v, err
}

// isUnread reports whether a name may have a model that was not tried as it is now.
func (r *Repository) isUnread(name string) bool {
	r.mu.RLock()
	e := *cmp.Or(r.entries[name], &entry{})
	r.mu.RUnlock()
	switch {
	case e.unread || e.loading || e.stamp != "" && e.reason == "" && len(e.versions) == 0:
		return true
	case len(e.versions) > 0 || e.uploads != nil || e.reason == ReasonUnloaded:
		return false
	}
	inFolders, _ := r.scan() // Open's error stands
	model, present := inFolders[name]
	return present && model.stamp() != e.stamp
}

func (r *Repository) readAndOpen(ctx context.Context, name, version string) (*Version, error) {
	unlock, err := r.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if r.isUnread(name) {
		r.update(name, func(e *entry) { e.unread = true })            // until it is served, or has failed
		err := r.loadKnown(context.WithoutCancel(ctx), name, "", nil) // other requests wait for it too
		code := fault.CodeOf(err)
		passing := code == fault.Busy || code == fault.OutOfMemory
		r.update(name, func(e *entry) {
			e.unread = passing
			if err != nil && e.reason == "" { // its file has gone
				e.reason, e.stamp = err.Error(), ""
			}
		})
		if passing {
			return nil, err
		}
	}
	v, err := r.Open(name, version)
	r.putAway(0)
	return v, err
}

// putAway makes models unread again, the longest unused first: those that have been for a
// time, unless that is 0, and any while all together hold more than an eighth of the host's limit.
func (r *Repository) putAway(idle time.Duration) {
	type candidate struct {
		name   string
		usedAt int64
		bytes  int
	}
	var candidates []candidate
	total := 0
	for name, e := range r.entries {
		c, stays := candidate{name: name}, len(e.versions) == 0 || e.overridden || r.named[name].named
		for _, v := range e.versions {
			c.usedAt, c.bytes = max(c.usedAt, v.usedAt.Load(), v.LoadedAt.UnixNano()), c.bytes+v.heldBytes()
			stays = stays || v.Model.Pin || v.reconfigured || v.refs.Load() > 1
		}
		if !stays {
			candidates, total = append(candidates, c), total+c.bytes
		}
	}
	slices.SortFunc(candidates, func(x, y candidate) int { return cmp.Compare(x.usedAt, y.usedAt) })
	_, _, limit := r.Engine.CPU().Memory().Usage()
	for _, c := range candidates {
		if total <= limit/8 && (idle == 0 || time.Since(time.Unix(0, c.usedAt)) < idle) {
			return
		}
		if r.isMember(c.name) {
			continue
		}
		var versions []*Version
		r.update(c.name, func(e *entry) {
			versions, e.versions, e.unread = e.versions, nil, true
			e.stats = map[int]*Stats{}
			for _, v := range versions {
				e.stats[v.number] = v.stats
			}
		})
		releaseAll(versions)
		total -= c.bytes
	}
}

// PutAwayIdle makes the models of lazy mode unread again once they have been unused for a time, until ctx ends.
func (r *Repository) PutAwayIdle(ctx context.Context, idle time.Duration) {
	every(ctx, max(idle/4, 10*time.Millisecond), func() {
		if unlock, err := r.lock(ctx); err == nil {
			defer unlock()
			r.putAway(idle)
		}
	})
}

// For returns what finds the models of a request's steps.
func (r *Repository) For(ctx context.Context) engine.Models {
	if r.Lazy {
		return lazyModels{r, ctx}
	}
	return r
}

type lazyModels struct {
	repository *Repository
	ctx        context.Context
}

func (l lazyModels) Acquire(name, version string) (*engine.Model, func(), error) {
	v, err := l.repository.Use(l.ctx, name, version)
	if err != nil {
		return nil, nil, err
	}
	return v.Model, v.Release, nil
}
