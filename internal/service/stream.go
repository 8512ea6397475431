package service

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

const (
	// streamWindow is the number of a stream's messages that may be unanswered. Beyond it the stream is not read.
	streamWindow = 128
	// streamBytes is the memory that a stream's messages may hold before no more are read, and
	// that its answers may be expected to hold before no more are started.
	streamBytes = 32 << 20
	// firstAnswerBytes is what an answer is expected to take until one has been made.
	firstAnswerBytes = streamBytes / 8
	// idleWorkers is how many goroutines a stream keeps, whose stacks have grown to fit a run.
	idleWorkers = 32
	// inlineTime is how long a stream goes unread while its reader serves a lone message itself.
	inlineTime = 5 * time.Millisecond
)

// Exchange is a codec's side of one message on a stream.
type Exchange interface {
	// Decode reads the message, on the stream's one reading goroutine, and says what it touches.
	Decode(m *Message) error
	// Serve does the work, and encodes the answer.
	Serve(m *Message) error
	// Send sends the answer, or the failure if that is not nil. An error ends the stream.
	Send(m *Message, failure *Failure) error
}

// StreamOptions tell the transports apart.
type StreamOptions struct {
	// Socket gives the stream a session of its own, unless the call names one.
	Socket bool
	// InOrder sends answers in the order of their messages.
	InOrder bool
	// Quiet, if set, reports whether no further message has arrived. The reader then serves a
	// lone message itself, which spares the waking of a thread, and calls Idle after its answer.
	Quiet func() bool
	Idle  func()
}

// Stream is a connection that carries many messages, each in a scope of its own. They run
// at once, but for those that touch the same names, which run in the order of their arrival.
type Stream struct {
	StreamOptions
	service *Service
	call    Call
	ctx     context.Context
	abort   context.CancelCauseFunc
	// ownSession ends with the stream.
	ownSession string
	// number is the id of a socket's own sequences.
	number  string
	idle    chan *Message
	reading chan struct{}
	next    func() (Exchange, error)
	// relief starts another reader while one serves a message.
	relief *time.Timer

	mu sync.Mutex
	// changed is signalled when a message ends, or the stream closes.
	changed sync.Cond
	closed  bool
	// pending holds the unanswered messages, oldest first.
	pending []*Message
	// received is the memory of decoded messages, and unsent that of finished answers.
	received, unsent int
	running, idlers  int
	// answerBytes is what a running message is expected to add to unsent.
	answerBytes int
	// begun holds the stateful models, by name and version, on which the socket's own sequence is under way.
	begun map[[2]string]bool
}

// Message is one request on a stream.
type Message struct {
	Scope
	// ID is what Cancel finds the message by.
	ID string
	// Silent says that Decode has done all, and that there is no answer.
	Silent bool
	// Gradual says that Serve sends its answer as it grows, so that it leaves none to pile up.
	Gradual bool

	exchange Exchange
	cancel   context.CancelFunc
	err      error
	touches
	// received is the message's share of the stream's.
	received int
	waiting  bool
	// blockers counts the earlier messages that must end before this one starts.
	blockers int
	// followers are the messages that count this one among their blockers.
	followers []*Message
}

// OpenStream turns an admitted call into a stream, which the caller closes.
func (sc *Scope) OpenStream(options StreamOptions) (*Stream, error) {
	s := sc.service
	session, err := sc.Session()
	if err != nil {
		return nil, err
	}
	if err := s.touchSession(session); err != nil {
		return nil, err
	}
	if s.streams.Add(1) > int64(s.Limits.Streams) {
		s.streams.Add(-1)
		return nil, fault.Errorf(fault.Busy, "the limit of %d open streams is reached (--max-streams); try again shortly", s.Limits.Streams)
	}
	// From here on the messages count as work, and the stream does not.
	opening := sc.counted
	sc.counted = s.enter(false)
	s.leave(opening)

	st := &Stream{StreamOptions: options, service: s, call: sc.Call, idle: make(chan *Message, idleWorkers), reading: make(chan struct{}), answerBytes: firstAnswerBytes}
	st.changed.L = &st.mu
	st.ctx, st.abort = context.WithCancelCause(sc.ctx)
	st.call.Method = "STREAM"
	st.number, st.begun = strconv.FormatInt(s.streamsOpened.Add(1), 10), map[[2]string]bool{}
	if options.Socket && session == "" {
		st.ownSession = "socket-" + rand.Text()
		st.call.Sessions = []string{st.ownSession}
	}
	return st, nil
}

func (s *Service) touchSession(id string) error {
	_, err := s.Engine.Store().Snapshot(id, nil)
	return err
}

// Close frees what the stream has of its own.
func (st *Stream) Close() {
	st.abort(context.Canceled)
	if st.ownSession != "" {
		_ = st.service.Engine.EndSession(st.ownSession) // there is none unless a tensor was stored
	}
	st.service.streams.Add(-1)
}

// Serve handles messages until next fails or the server shuts down, and returns once each is answered.
// next waits for a message to begin. After io.EOF, which Serve returns as nil, the messages in flight
// finish, and after another error they are cancelled. A call of next may outlast Serve; see Reading.
func (st *Stream) Serve(next func() (Exchange, error)) (err error) {
	st.next, st.relief = next, time.AfterFunc(math.MaxInt64, st.read)
	st.relief.Stop()
	go st.read()
	keepAlive := time.NewTicker(max(st.service.Engine.Limits().SessionIdle/2, time.Millisecond))
	defer keepAlive.Stop()
	for open := true; open; {
		select {
		case <-keepAlive.C:
			if st.Socket {
				_ = st.service.touchSession(st.call.Sessions[0]) // OpenStream has checked the id
			}
		case <-st.service.closing:
			open, err = false, errShuttingDown
		case <-st.reading:
			open = false
		case <-st.ctx.Done():
			open = false
		}
	}
	stop := context.AfterFunc(st.ctx, st.wake)
	defer stop()
	st.mu.Lock()
	defer st.mu.Unlock()
	st.closed = true
	st.changed.Broadcast()
	for len(st.pending) > 0 {
		st.changed.Wait()
	}
	close(st.idle)
	if cause := context.Cause(st.ctx); cause != nil {
		return cause
	}
	return err
}

// Reading is closed once the stream no longer calls next.
func (st *Stream) Reading() <-chan struct{} { return st.reading }

// IsShutdown reports whether Serve ended because the server does.
func IsShutdown(err error) bool { return errors.Is(err, errShuttingDown) }

func (st *Stream) wake() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.dispatch(nil)
}

func (st *Stream) read() {
	for st.awaitRoom() {
		exchange, err := st.next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				st.abort(err)
			}
			break
		}
		m := st.begin(exchange)
		if m == nil {
			break
		}
		m.err = BadRequest(m.decode())
		if st.submit(m, st.Quiet != nil && st.Quiet()) && !st.serveInline(m) {
			return
		}
	}
	close(st.reading)
}

// serveInline reports whether the caller is still the stream's reader.
func (st *Stream) serveInline(m *Message) (reads bool) {
	st.relief.Reset(inlineTime)
	answerBytes := st.answer(m)
	reads = st.relief.Stop()
	st.end(m, answerBytes, nil)
	if reads {
		st.Idle()
	}
	return reads
}

func (st *Stream) awaitRoom() (open bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for !st.closed && (len(st.pending) >= streamWindow || st.received+st.unsent > streamBytes) {
		st.changed.Wait()
	}
	return !st.closed
}

// begin returns nil if the stream has closed.
func (st *Stream) begin(exchange Exchange) *Message {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return nil
	}
	m := &Message{exchange: exchange}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(st.ctx)
	st.service.Begin(ctx, &m.Scope, st.call)
	m.stream = st
	st.pending = append(st.pending, m)
	return m
}

func (m *Message) decode() (err error) {
	defer m.recoverInto(&err)
	return m.exchange.Decode(m)
}

// submit starts a message, or has it wait. With mayKeep it may leave one that is alone to the caller, and then reports true.
func (st *Stream) submit(m *Message, mayKeep bool) (kept bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if m.err == nil {
		for _, earlier := range st.pending[:len(st.pending)-1] {
			if m.conflictsWith(&earlier.touches) {
				earlier.followers = append(earlier.followers, m)
				m.blockers++
			}
		}
	}
	m.waiting, m.received = true, m.held
	st.received += m.received
	var own *Message
	if mayKeep && len(st.pending) == 1 {
		st.dispatch(&own)
	} else {
		st.dispatch(nil)
	}
	return own != nil
}

// dispatch starts the messages that may start. If own is not nil, the first of them goes there and not to a worker.
func (st *Stream) dispatch(own **Message) {
	for i, m := range st.pending {
		if !m.waiting {
			continue
		}
		// The oldest always starts, since the answers that hold the memory may be waiting for it.
		fits := i == 0 || m.Gradual || st.unsent+st.running*st.answerBytes < streamBytes
		if ready := m.blockers == 0 && fits || m.err != nil || m.Silent || m.ctx.Err() != nil; !ready {
			continue
		}
		m.waiting = false
		if !m.Gradual {
			st.running++
		}
		switch {
		case own != nil && *own == nil:
			*own = m
		case st.idlers > 0:
			st.idlers--
			st.idle <- m
		default:
			go st.work(m)
		}
	}
}

func (st *Stream) work(m *Message) {
	for m != nil {
		answerBytes := st.answer(m)
		var next *Message
		stays := st.end(m, answerBytes, &next)
		m = next
		if stays {
			m = <-st.idle
		}
	}
}

// answer serves a message and sends its answer, and returns the memory that it has added to unsent.
func (st *Stream) answer(m *Message) (answerBytes int) {
	if m.err == nil && !m.Silent {
		m.err = m.Serve(func() error {
			if err := m.ctx.Err(); err != nil {
				return err
			}
			return m.exchange.Serve(m)
		})
	}
	answerBytes = max(m.held-m.received, 0)
	m.Status = http.StatusOK
	var failure *Failure
	if m.err != nil {
		failure = new(m.Fail(m.err))
	}

	st.mu.Lock()
	if !m.Gradual {
		st.running--
	}
	st.unsent += answerBytes
	if m.err == nil && !m.Silent {
		st.answerBytes = max(answerBytes, min(st.answerBytes, firstAnswerBytes)/8)
	}
	st.dispatch(nil)
	for st.InOrder && st.pending[0] != m {
		st.changed.Wait()
	}
	st.mu.Unlock()

	if !m.Silent && st.ctx.Err() == nil {
		if err := m.exchange.Send(m, failure); err != nil {
			st.abort(err)
		}
	}
	return answerBytes
}

// end closes a message's scope. It gives a worker its next message, or reports whether it should wait for one. next is nil for the reader.
func (st *Stream) end(m *Message, answerBytes int, next **Message) (stays bool) {
	m.End()
	m.cancel()
	st.mu.Lock()
	defer st.mu.Unlock()
	at := slices.Index(st.pending, m)
	st.pending = slices.Delete(st.pending, at, at+1)
	st.received -= m.received
	st.unsent -= answerBytes
	for _, follower := range m.followers {
		follower.blockers--
	}
	st.dispatch(next)
	st.changed.Broadcast()
	stays = next != nil && *next == nil && st.idlers < idleWorkers
	if stays {
		st.idlers++
	}
	return stays
}

// Cancel ends the earlier messages that have an id. Each is still answered: as cancelled, or if it was too late as usual.
func (m *Message) Cancel(id string) {
	st := m.stream
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, other := range st.pending {
		if other != m && other.ID == id {
			other.cancel()
		}
	}
}

// Alone reports whether no other message of the stream is unanswered.
func (m *Message) Alone() bool {
	m.stream.mu.Lock()
	defer m.stream.mu.Unlock()
	return len(m.stream.pending) == 1
}
