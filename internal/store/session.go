package store

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

// SessionInfo describes a session.
type SessionInfo struct {
	ID        string
	Bytes     int
	ExpiresAt time.Time
}

type session struct {
	began time.Time
	// used is the time from began to the last request. Readers set it under the shared lock.
	used  atomic.Int64
	bytes int
	timer *time.Timer
}

func (s *Store) idleAt(ses *session) time.Time {
	return ses.began.Add(time.Duration(ses.used.Load()) + s.config.SessionIdle)
}

// touch restarts a session's idle time. The caller holds the lock.
func (s *Store) touch(id string) {
	if ses := s.sessions[id]; ses != nil {
		ses.used.Store(int64(time.Since(ses.began)))
	}
}

// enter returns a session, which it begins if need be. The caller holds the lock for writing.
func (s *Store) enter(id string) *session {
	ses := s.sessions[id]
	if ses == nil {
		ses = &session{began: time.Now()}
		ses.timer = time.AfterFunc(s.config.SessionIdle, func() { s.endIfIdle(id, ses) })
		s.sessions[id] = ses
	}
	return ses
}

// Sessions lists the sessions by id.
func (s *Store) Sessions() []SessionInfo {
	s.mu.RLock()
	infos := make([]SessionInfo, 0, len(s.sessions))
	for id, ses := range s.sessions {
		infos = append(infos, SessionInfo{ID: id, Bytes: ses.bytes, ExpiresAt: s.idleAt(ses)})
	}
	s.mu.RUnlock()
	slices.SortFunc(infos, func(a, b SessionInfo) int { return cmp.Compare(a.ID, b.ID) })
	return infos
}

// EndSession deletes a session and its tensors.
func (s *Store) EndSession(id string) error {
	if err := checkSession(id); err != nil {
		return err
	}
	if !s.end(id, Deleted, func(*session) bool { return true }) {
		return fault.Errorf(fault.SessionNotFound, "there is no such session; it has ended, or has never written a tensor")
	}
	return nil
}

func (s *Store) endIfIdle(id string, timed *session) {
	s.end(id, Expired, func(ses *session) bool {
		if ses != timed {
			return false
		}
		left := time.Until(s.idleAt(ses))
		if left > 0 {
			ses.timer.Reset(left)
		}
		return left <= 0
	})
}

// end removes a session if it exists and is due, which is asked under the lock.
func (s *Store) end(id string, action Action, due func(*session) bool) bool {
	s.mu.Lock()
	ses := s.sessions[id]
	if ses == nil || !due(ses) {
		s.mu.Unlock()
		return false
	}
	var keys []key
	s.order.AscendGreaterOrEqual(key{session: id}, func(k key) bool {
		if k.session == id {
			keys = append(keys, k)
		}
		return k.session == id
	})
	gone := make([]*Tensor, len(keys))
	for i, k := range keys {
		gone[i] = s.set(k, nil)
	}
	ses.timer.Stop()
	delete(s.sessions, id)
	s.mu.Unlock()
	for _, t := range gone {
		t.retire()
		s.notify(action, t)
	}
	return true
}
