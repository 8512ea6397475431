// Package store keeps named tensors: in sessions or shared, for a time or for
// good, in a device's memory and on disk.
//
// A stored tensor never changes. Readers hold a reference to the version that
// they started with, and writers to one name take turns.
package store

import (
	"cmp"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/google/btree"
)

// Config sets a store up. A zero limit takes its default.
type Config struct {
	// DataDir holds what is persisted. Without it nothing can be.
	DataDir string
	// ReadOnly refuses writes outside a session, and changes of models.
	ReadOnly bool

	MaxTensors, MaxSessions int
	SessionIdle             time.Duration

	// OnChange, if set, hears of each tensor that was stored, deleted or expired. It must not block.
	OnChange func(Action, Info)
	// Enqueue, if set, is asked before a write waits for its turn, and done is called afterwards.
	Enqueue func() (done func(), err error)
	Log     *slog.Logger
}

// The default limits.
const (
	DefaultMaxTensors  = 1_000_000
	DefaultMaxSessions = 100_000
	DefaultSessionIdle = time.Hour
)

// Action is what happened to a tensor.
type Action string

// The actions.
const (
	Stored  Action = "stored"
	Deleted Action = "deleted"
	Expired Action = "expired"
)

// key is a name within a session, or with the empty session among the shared tensors.
type key struct{ session, name string }

func (k key) less(other key) bool {
	return cmp.Or(cmp.Compare(k.session, other.session), cmp.Compare(k.name, other.name)) < 0
}

// Store is safe for concurrent use. A session is given by its id, and "" is none.
type Store struct {
	config Config
	data   *dataDir // nil without Config.DataDir
	turns  turns

	mu       sync.RWMutex
	tensors  map[key]*Tensor
	order    *btree.BTreeG[key]
	sessions map[string]*session
	promised int // new names of commits that are on their way to the disk
	version  int64
	closed   bool
}

// Open returns an empty store, and locks its data folder. Restore brings back what that holds.
func Open(config Config) (*Store, error) {
	config.MaxTensors = cmp.Or(config.MaxTensors, DefaultMaxTensors)
	config.MaxSessions = cmp.Or(config.MaxSessions, DefaultMaxSessions)
	config.SessionIdle = cmp.Or(config.SessionIdle, DefaultSessionIdle)
	config.Log = cmp.Or(config.Log, slog.Default())
	s := &Store{
		config:   config,
		turns:    turns{enqueue: config.Enqueue, lines: map[key]*line{}},
		tensors:  map[key]*Tensor{},
		order:    btree.NewG(32, key.less),
		sessions: map[string]*session{},
	}
	if config.DataDir != "" {
		var err error
		s.data, s.version, err = openDataDir(config.DataDir, config.Log)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close frees all tensors once their readers end, and unlocks the data folder.
func (s *Store) Close() error {
	s.mu.Lock()
	tensors, version, closed := s.tensors, s.version, s.closed
	for _, t := range tensors {
		t.stopExpiry()
	}
	for _, ses := range s.sessions {
		ses.timer.Stop()
	}
	s.tensors, s.sessions, s.closed = map[key]*Tensor{}, map[string]*session{}, true
	s.order.Clear(false)
	s.mu.Unlock()
	for _, t := range tensors {
		if t.Buffer != nil {
			t.Buffer.Release()
		}
	}
	if s.data == nil || closed {
		return nil
	}
	return s.data.close(version)
}

// live returns the tensor under a key, or nil. The caller holds the lock.
func (s *Store) live(k key) *Tensor {
	if t := s.tensors[k]; t != nil && !t.expired() {
		return t
	}
	return nil
}

// visible returns what a session reads under a name, or nil. The caller holds the lock.
func (s *Store) visible(session, name string) *Tensor {
	if session != "" {
		if t := s.live(key{session, name}); t != nil {
			return t
		}
	}
	return s.live(key{name: name})
}

// Get returns a tensor, which the caller must release.
func (s *Store) Get(session, name string) (*Tensor, error) {
	tensors, err := s.Snapshot(session, []string{name})
	if err != nil {
		return nil, err
	}
	return tensors[0], nil
}

// Snapshot returns tensors as they all were at one instant. The caller must release each.
func (s *Store) Snapshot(session string, names []string) ([]*Tensor, error) {
	if err := checkSession(session); err != nil {
		return nil, err
	}
	tensors := make([]*Tensor, len(names))
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.touch(session)
	for i, name := range names {
		if tensors[i] = s.visible(session, name); tensors[i] == nil {
			return nil, notFound(name)
		}
	}
	for _, t := range tensors {
		t.retain()
	}
	return tensors, nil
}

// Page selects tensors by name: at most Limit that start with Prefix and sort after After.
type Page struct {
	Prefix, After string
	Limit         int
}

// List returns a page of a session's own tensors, or of the shared ones, by
// name. If more follow, next is the After of the next page.
func (s *Store) List(session string, page Page) (infos []Info, next string, err error) {
	if err := checkSession(session); err != nil {
		return nil, "", err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.touch(session)
	s.order.AscendGreaterOrEqual(key{session, max(page.Prefix, page.After)}, func(k key) bool {
		if k.session != session || !strings.HasPrefix(k.name, page.Prefix) {
			return false
		}
		t := s.live(k)
		if t == nil || k.name == page.After {
			return true
		}
		if page.Limit > 0 && len(infos) == page.Limit {
			next = infos[len(infos)-1].Name
			return false
		}
		infos = append(infos, t.Info)
		return true
	})
	return infos, next, nil
}

// Counts returns the number of tensors and of sessions.
func (s *Store) Counts() (tensors, sessions int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.tensors), len(s.sessions)
}

// nextVersion follows the clock in microseconds, so that versions rise across
// restarts with nothing on disk, and stay below 2^53. The caller holds the lock.
func (s *Store) nextVersion() int64 {
	s.version = max(s.version+1, time.Now().UnixMicro())
	return s.version
}

// set puts t, or nothing if it is nil, under a key, and returns what was there
// for the caller to retire. The caller holds the lock.
func (s *Store) set(k key, t *Tensor) (old *Tensor) {
	old = s.tensors[k]
	grown := 0
	if old != nil {
		old.stopExpiry()
		grown -= old.Bytes
		if old.Buffer != nil && (t == nil || t.Buffer != old.Buffer) {
			old.Buffer.SetKept(false)
		}
	}
	if t == nil {
		delete(s.tensors, k)
		s.order.Delete(k)
	} else {
		s.tensors[k] = t
		if old == nil {
			s.order.ReplaceOrInsert(k)
		}
		grown += t.Bytes
		if t.Buffer != nil {
			t.Buffer.SetKept(true)
		}
		if t.ttl != 0 {
			t.expiry = time.AfterFunc(time.Until(t.ExpiresAt), func() { s.expire(k, t) })
		}
	}
	if k.session != "" {
		s.enter(k.session).bytes += grown
	}
	return old
}

// retire drops the store's references to a tensor that has lost its name.
func (t *Tensor) retire() {
	if t.Buffer != nil {
		t.Buffer.Release()
	}
	if t.files != nil {
		t.files.release()
	}
}

func (t *Tensor) stopExpiry() {
	if t.expiry != nil {
		t.expiry.Stop()
	}
}

func (s *Store) notify(action Action, t *Tensor) {
	if s.config.OnChange != nil {
		s.config.OnChange(action, t.Info)
	}
}
