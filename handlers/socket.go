package handlers

import (
	"io"
	"math"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

// serveSocket serves one WebSocket for work until either side ends it.
func (s *Server) serveSocket(c *call) error {
	if !websocket.IsWebSocketUpgrade(c.r) {
		return fault.Errorf(fault.Invalid, "this route is a WebSocket; over plain HTTP use POST /v1/run or POST /v2/models/NAME/infer")
	}
	if named := c.query["session"]; named != nil { // a browser cannot set X-Session on a socket
		c.Sessions = slices.Compact(slices.Concat(c.Sessions, named))
	}
	stream, err := c.OpenStream(service.StreamOptions{Socket: true})
	if err != nil {
		return err
	}
	defer stream.Close()
	conn, err := c.upgrade()
	if conn == nil {
		return err
	}
	defer conn.Close()
	raw := conn.NetConn().(*batchConn).Conn
	k := newSocket(conn, s.Limits)
	defer k.keepAlive()()
	stream.Quiet = func() bool { return k.out.unread.Buffered() == 0 }
	stream.Idle = func() {}
	if server, ok := c.Context().Value(http.ServerContextKey).(*http.Server); ok && server.ConnState != nil {
		// A socket that awaits its next message is as idle as a connection between two requests.
		stream.Idle = func() {
			if stream.Quiet() {
				server.ConnState(raw, http.StateIdle)
			}
		}
	}

	if service.IsShutdown(stream.Serve(k.next)) {
		// Closing with unread bytes would reset the connection, and the client could lose its last answers.
		patience := time.AfterFunc(closeWait, func() { _ = conn.Close() })
		defer patience.Stop()
		_ = closeForShutdown(conn)
		<-stream.Reading()
		for err == nil {
			_, _, err = conn.NextReader()
		}
	}
	return nil
}

// socket moves the messages of one WebSocket for work.
type socket struct {
	conn   *websocket.Conn
	limits service.Limits

	// These belong to the reading goroutine. content is nil between messages.
	content io.Reader
	pace    pace
	broken  error
	// lastSize is that of the last message, which the next is likely to have too.
	lastSize int

	out     *batchConn
	writing sync.Mutex
}

func newSocket(conn *websocket.Conn, limits service.Limits) *socket {
	k := &socket{conn: conn, limits: limits, out: conn.NetConn().(*batchConn)}
	k.out.Conn = pacedConn{k.out.Conn, limits.SlowClient}
	conn.SetPongHandler(func(string) error {
		if k.content != nil { // a pong does not excuse a message that stalls
			return nil
		}
		return k.awaitSignOfLife()
	})
	return k
}

func (k *socket) awaitSignOfLife() error {
	return k.conn.SetReadDeadline(time.Now().Add(2 * k.limits.SlowClient))
}

// keepAlive pings the client until stop is called, or a ping fails.
func (k *socket) keepAlive() (stop func()) {
	interval := k.limits.SlowClient / 2
	var timer *time.Timer
	timer = time.AfterFunc(math.MaxInt64, func() {
		if k.conn.WriteControl(websocket.PingMessage, nil, time.Time{}) == nil {
			timer.Reset(interval)
		}
	})
	timer.Reset(interval)
	return func() { timer.Stop() }
}

// errSocketClosed is not io.EOF, since nobody hears the answers of what is in flight.
var errSocketClosed = fault.Errorf(fault.Canceled, "the socket has closed")

func (k *socket) next() (service.Exchange, error) {
	k.content = nil
	if k.broken != nil || k.awaitSignOfLife() != nil {
		return nil, errSocketClosed
	}
	kind, content, err := k.conn.NextReader()
	if err != nil {
		return nil, errSocketClosed
	}
	k.content, k.pace = content, pace{allowed: k.limits.SlowClient}
	return &socketMessage{socket: k, binary: kind == websocket.BinaryMessage}, nil
}

// Read reads the current message.
func (k *socket) Read(buffer []byte) (int, error) {
	now := time.Now()
	_ = k.conn.SetReadDeadline(k.pace.deadline(now)) // the read fails too
	n, err := k.content.Read(buffer)
	k.pace.record(now, n)
	if err != nil && err != io.EOF {
		k.broken = errSocketClosed
		return n, k.broken
	}
	return n, err
}

// send writes a message. With more of them about to follow, it lets them leave in one write.
func (k *socket) send(kind int, message []byte, alone bool) error {
	k.writing.Lock()
	k.out.hold()
	err := k.conn.WriteMessage(kind, message)
	k.writing.Unlock()
	if !alone {
		runtime.Gosched()
	}
	return firstError(err, k.out.flush())
}

// pacedConn fails a write that the client takes too slowly, whatever deadline the WebSocket library asks for.
type pacedConn struct {
	net.Conn
	allowed time.Duration
}

func (pacedConn) SetWriteDeadline(time.Time) error { return nil }

func (c pacedConn) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(c.allowed)) // the write fails too
		var n int
		n, err = c.Conn.Write(data[written:min(len(data), written+service.PaceBytes)])
		written += n
	}
	if err != nil {
		_ = c.Close() // half a frame is out, and the reader must hear of it too
	}
	return written, err
}
