package main

import (
	"net"
	"net/http"
	"runtime"
	"sync"
)

const (
	// minLingerCores keeps a waiting thread from standing in the way of work.
	minLingerCores = 4
	// lingerRest is the number of answers that go without a wait after one in vain. That
	// spares clients that pipeline, whose next request has been read from the socket already.
	lingerRest = 100
)

// lingerer keeps a lone client that asks again at once on one thread. Left to Go's
// poller, each of its requests wakes another thread, whose caches are cold.
type lingerer struct {
	// await waits briefly on the calling thread, and reports whether bytes came.
	await func(*net.TCPConn) bool

	mu   sync.Mutex
	last *net.TCPConn
	rest int
}

// newLinger returns a server's ConnState, or nil.
func newLinger() func(net.Conn, http.ConnState) {
	if runtime.GOMAXPROCS(0) < minLingerCores {
		return nil
	}
	return (&lingerer{await: awaitBytes}).stateChanged
}

// stateChanged runs on the connection's goroutine, once an answer is sent. TLS is left out, since it may carry HTTP/2.
func (l *lingerer) stateChanged(conn net.Conn, state http.ConnState) {
	plain, ok := conn.(*net.TCPConn)
	if !ok || state != http.StateIdle || !l.mu.TryLock() {
		return
	}
	defer l.mu.Unlock()
	switch {
	case plain != l.last:
		l.last = plain
	case l.rest > 0:
		l.rest--
	case !l.await(plain):
		l.rest = lingerRest
	}
}
