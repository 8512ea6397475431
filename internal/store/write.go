package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// Keep says how long written tensors last. A nil field keeps what the replaced tensor had.
type Keep struct {
	// TTL counts from each write. Zero is for good.
	TTL     *time.Duration
	Persist *bool
}

// Condition guards a write by the state of a name. The zero value always holds.
type Condition struct {
	// Exists needs a tensor, and with Match one of those versions.
	Exists bool
	Match  []int64
	// Absent needs that there is none. NoneMatch only rules some versions out.
	Absent    bool
	NoneMatch []int64
}

// IfVersion is the condition that a tensor has a version, or for 0 that there is none.
func IfVersion(version int64) Condition {
	if version == 0 {
		return Condition{Absent: true}
	}
	return Condition{Exists: true, Match: []int64{version}}
}

// Check tests the condition on the tensor under a name, which may be nil.
func (c Condition) Check(name string, t *Tensor) error {
	switch {
	case t == nil && (c.Exists || len(c.Match) > 0):
		return fault.Errorf(fault.PreconditionFailed, "the request is conditional on tensor %q, which does not exist", name)
	case t == nil:
		return nil
	case c.Absent:
		return fault.Errorf(fault.PreconditionFailed, "tensor %q exists, at version %d, and the request is conditional on its absence", name, t.Version)
	case len(c.Match) > 0 && !slices.Contains(c.Match, t.Version), slices.Contains(c.NoneMatch, t.Version):
		return fault.Errorf(fault.PreconditionFailed, "tensor %q is at version %d, which the request's condition rules out; read it again", name, t.Version)
	}
	return nil
}

// Intent is what a writer is about to do.
type Intent struct {
	Session string
	Names   []string
	// Conditions may also name tensors that are only read. They then cannot change until the write ends.
	Conditions map[string]Condition
	Keep

	// AtStart marks the server's own writes of what it loads, which pass ReadOnly.
	AtStart bool

	deletes bool
}

// Writer holds the turn at some names, from Begin to End.
type Writer struct {
	store  *Store
	intent Intent
	held   []key
}

// Content is what a name is to hold.
type Content struct {
	DType   tensor.DType
	Shape   tensor.Shape
	Backend backend.Backend
	// Buffer is retained by the store.
	Buffer *backend.Buffer
	Layout Layout
	// Extends, if set, is the replaced tensor, whose buffer's content this one's starts with. Of a row-major tensor only the rest then goes to disk.
	Extends *Tensor
}

// Check returns the error that Begin would return now, without waiting for a
// turn. An upload asks before it reads its body.
func (s *Store) Check(intent Intent) error {
	if err := s.checkIntent(intent); err != nil {
		return err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.checkState(intent)
}

func (s *Store) checkIntent(intent Intent) error {
	if err := checkSession(intent.Session); err != nil {
		return err
	}
	for _, name := range intent.Names {
		if err := CheckName("tensor", name); err != nil {
			return err
		}
	}
	for name := range intent.Conditions {
		if err := CheckName("tensor", name); err != nil {
			return err
		}
	}
	persist := intent.Persist != nil && *intent.Persist
	switch {
	case s.config.ReadOnly && intent.Session == "" && len(intent.Names) > 0 && !intent.AtStart:
		return fault.Errorf(fault.ReadOnly, "this server is read-only (--read-only), so shared tensors cannot change; send X-Session to write tensors of your own")
	case intent.TTL != nil && *intent.TTL < 0:
		return fault.Errorf(fault.Invalid, "the ttl %v is negative; give a time such as 10m, or 0 for none", *intent.TTL)
	case persist && intent.Session != "":
		return fault.Errorf(fault.Invalid, "a session's tensors cannot be persisted; leave out X-Session or persist")
	case persist && s.data == nil:
		return fault.Errorf(fault.Invalid, "persist needs a folder to write to; start the server with --data DIR")
	}
	return nil
}

// checkState tests an intent against what is stored. The caller holds the lock.
func (s *Store) checkState(intent Intent) error {
	s.touch(intent.Session)
	if !intent.deletes {
		if err := s.checkRoom(intent); err != nil {
			return err
		}
	}
	for name, condition := range intent.Conditions {
		if err := condition.Check(name, s.visible(intent.Session, name)); err != nil {
			return err
		}
	}
	return nil
}

// checkRoom refuses names that are taken, and more names or sessions than the limits allow. The caller holds the lock.
func (s *Store) checkRoom(intent Intent) error {
	if s.closed {
		return fault.Errorf(fault.Busy, "the server is shutting down")
	}
	if added := s.newNames(intent); added > 0 && len(s.tensors)+s.promised+added > s.config.MaxTensors {
		return fault.Errorf(fault.LimitExceeded, "the server holds its limit of %d tensors (--max-tensors); delete some", s.config.MaxTensors)
	}
	if intent.Session == "" || len(intent.Names) == 0 {
		return nil
	}
	if s.sessions[intent.Session] == nil && len(s.sessions) >= s.config.MaxSessions {
		return fault.Errorf(fault.LimitExceeded, "the server holds its limit of %d sessions (--max-sessions); end some", s.config.MaxSessions)
	}
	for _, name := range intent.Names {
		if s.live(key{name: name}) != nil {
			return fault.Errorf(fault.NameTaken, "a session cannot write %q, which is the name of a shared tensor; choose another name", name)
		}
	}
	return nil
}

func (s *Store) newNames(intent Intent) (count int) {
	for _, name := range intent.Names {
		if s.tensors[key{intent.Session, name}] == nil {
			count++
		}
	}
	return count
}

// Begin waits for the turn at each name of an intent, and checks it. The caller must End the writer.
func (s *Store) Begin(ctx context.Context, intent Intent) (*Writer, error) {
	if err := s.checkIntent(intent); err != nil {
		return nil, err
	}
	names := slices.Clone(intent.Names)
	slices.Sort(names)
	for i := 1; i < len(names); i++ {
		if names[i] == names[i-1] {
			return nil, fault.Errorf(fault.Invalid, "the request stores %q twice", names[i])
		}
	}
	if len(intent.Conditions) > 0 {
		names = slices.AppendSeq(names, maps.Keys(intent.Conditions))
		slices.Sort(names)
	}
	// Everyone takes names in one order, so no two writers wait for each other.
	w := &Writer{store: s, intent: intent}
	for _, name := range slices.Compact(names) {
		k := key{intent.Session, name}
		if err := s.turns.take(ctx, k, true); err != nil {
			w.End()
			return nil, err
		}
		w.held = append(w.held, k)
	}
	s.mu.RLock()
	err := s.checkState(intent)
	s.mu.RUnlock()
	if err != nil {
		w.End()
		return nil, err
	}
	return w, nil
}

// End gives up the turn.
func (w *Writer) End() {
	for _, k := range w.held {
		w.store.turns.release(k)
	}
	w.held = nil
}

// Replaces returns what a write to a name of the intent would replace.
func (w *Writer) Replaces(name string) (Info, bool) {
	w.store.mu.RLock()
	defer w.store.mu.RUnlock()
	if t := w.store.live(key{w.intent.Session, name}); t != nil {
		return t.Info, true
	}
	return Info{}, false
}

// Persists reports whether any of the intent's names is to be on disk.
func (w *Writer) Persists() bool {
	if w.intent.Persist != nil {
		return *w.intent.Persist
	}
	return w.store.data != nil && slices.ContainsFunc(w.intent.Names, func(name string) bool {
		old, _ := w.Replaces(name)
		return old.Persisted
	})
}

// Commit stores a content under each of the intent's Names: all of them, or
// with an error none. What is persisted is on disk when it returns.
func (w *Writer) Commit(ctx context.Context, contents []Content) ([]Info, error) {
	s := w.store
	changes := make([]change, len(contents))
	s.mu.Lock()
	if err := s.checkRoom(w.intent); err != nil {
		s.mu.Unlock()
		return nil, err
	}
	durable := false
	for i, content := range contents {
		changes[i] = w.describe(w.intent.Names[i], content)
		durable = durable || changes[i].durable()
	}
	if durable { // readers go on while the disk works; the turn keeps other writers away
		added := s.newNames(w.intent)
		s.promised += added
		s.mu.Unlock()
		err := s.data.commit(ctx, changes)
		s.mu.Lock()
		s.promised -= added
		if err != nil {
			s.mu.Unlock()
			return nil, err
		}
	}
	for i, c := range changes {
		changes[i].old = s.set(key{w.intent.Session, c.name}, c.next.retain())
	}
	s.touch(w.intent.Session)
	s.mu.Unlock()

	infos := make([]Info, len(changes))
	for i, c := range changes {
		if c.old != nil {
			c.old.retire()
		}
		infos[i] = c.next.Info
		s.notify(Stored, c.next)
	}
	return infos, nil
}

// change replaces old with next. Either may be nil.
type change struct {
	name      string
	old, next *Tensor
	extends   bool
}

func (c change) durable() bool {
	return c.old != nil && c.old.Persisted || c.next != nil && c.next.Persisted
}

// describe returns the change that stores a content. The caller holds the lock.
func (w *Writer) describe(name string, content Content) change {
	s := w.store
	old := s.tensors[key{w.intent.Session, name}]
	t := &Tensor{Backend: content.Backend, Buffer: content.Buffer, Layout: content.Layout, Info: Info{
		Name: name, DType: content.DType, Shape: content.Shape, Bytes: content.bytes(),
		Device: content.Backend.Device().ID, Version: s.nextVersion(),
	}}
	extends := old != nil && old == content.Extends
	if extends || old != nil && !old.expired() {
		t.ttl, t.Persisted = old.ttl, old.Persisted
	}
	if w.intent.TTL != nil {
		t.ttl = *w.intent.TTL
	}
	if w.intent.Persist != nil {
		t.Persisted = *w.intent.Persist
	}
	if t.ttl != 0 {
		t.ExpiresAt = time.Now().Add(t.ttl)
	}
	return change{name: name, old: old, next: t, extends: extends && !t.Layout.IsPaged()}
}

// Delete removes a session's own tensor, or a shared one.
func (s *Store) Delete(ctx context.Context, session, name string, condition Condition) error {
	w, err := s.Begin(ctx, Intent{Session: session, Names: []string{name}, deletes: true})
	if err != nil {
		return err
	}
	defer w.End()
	k := key{session, name}
	s.mu.RLock()
	t := s.live(k)
	s.mu.RUnlock()
	if err := condition.Check(name, t); err != nil {
		return err
	}
	if t == nil {
		return notFound(name)
	}
	return s.remove(ctx, k, t, Deleted)
}

// remove takes t from under its key, at which the caller has the turn.
func (s *Store) remove(ctx context.Context, k key, t *Tensor, action Action) error {
	if t.Persisted {
		if err := s.data.commit(ctx, []change{{name: k.name, old: t}}); err != nil {
			return err
		}
	}
	s.mu.Lock()
	present := s.tensors[k] == t // its session may have ended
	if present {
		s.set(k, nil)
	}
	s.mu.Unlock()
	if present {
		t.retire()
		s.notify(action, t)
	}
	return nil
}

// expire frees a tensor whose time is up. Readers have stopped seeing it already.
func (s *Store) expire(k key, t *Tensor) {
	ctx := context.Background()
	if s.turns.take(ctx, k, false) != nil {
		return
	}
	defer s.turns.release(k)
	s.mu.RLock()
	present := s.tensors[k] == t
	s.mu.RUnlock()
	if !present {
		return
	}
	if err := s.remove(ctx, k, t, Expired); err != nil {
		s.config.Log.Warn("an expired tensor stays on disk until the next start", "tensor", k.name, "error", err)
	}
}
