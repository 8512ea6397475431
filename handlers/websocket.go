package handlers

import (
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
)

const (
	// closeWait is the time that a subscriber gets at shutdown, to take its last
	// events and answer the close frame.
	closeWait = time.Second
	// maxClientMessage bounds what a subscriber sends, all of which is ignored.
	maxClientMessage = 4096
)

// streamEvents serves one WebSocket until either side ends it.
func (s *Server) streamEvents(c *call, filter events.Filter) error {
	subscription, err := s.Subscribe(filter)
	if err != nil {
		return err
	}
	defer subscription.Close()
	conn, err := c.upgrade()
	if conn == nil {
		return err
	}
	stream := eventStream{conn: conn, subscription: subscription, patience: s.Limits.SlowClient, closing: s.Closing(), ended: make(chan struct{})}
	hello := subscription.Hello(map[string]any{"devices": s.DeviceInfos(), "version": s.Version})

	var halves sync.WaitGroup
	halves.Go(stream.read)
	halves.Go(func() {
		if stream.write(hello) != nil {
			_ = conn.Close()
		}
	})
	select {
	case <-stream.ended:
	case <-s.Closing():
		select {
		case <-stream.ended:
		case <-time.After(closeWait):
		}
	}
	_ = conn.Close() // this also frees a write that a stalled client holds up
	halves.Wait()
	return nil
}

// upgrade returns no connection, and no error either, if the client has gone.
func (c *call) upgrade() (conn *websocket.Conn, refusal error) {
	upgrader := websocket.Upgrader{
		HandshakeTimeout: c.server.Limits.SlowClient,
		CheckOrigin:      func(*http.Request) bool { return true }, // Access has, for every route
		Error: func(w http.ResponseWriter, _ *http.Request, _ int, reason error) {
			w.Header().Set("Sec-Websocket-Version", "13")
			refusal = fault.Errorf(fault.Invalid, "the WebSocket handshake is malformed: %w", reason)
		},
	}
	conn, _ = upgrader.Upgrade(batchHijacker{c.w}, c.r, c.upgradeHeader())
	if refusal == nil {
		c.Status = http.StatusSwitchingProtocols
	}
	return conn, refusal
}

type eventStream struct {
	conn         *websocket.Conn
	subscription *events.Subscription
	// patience is the time that a batch may take, and half of what a pong may.
	patience time.Duration
	closing  <-chan struct{}
	ended    chan struct{} // closed when nothing more can be read
}

// read handles pongs and the client's close frame.
func (e *eventStream) read() {
	defer close(e.ended)
	extend := func(string) error { return e.conn.SetReadDeadline(time.Now().Add(2 * e.patience)) }
	e.conn.SetPongHandler(extend)
	e.conn.SetReadLimit(maxClientMessage)
	for err := extend(""); err == nil; {
		_, _, err = e.conn.NextReader()
	}
}

func (e *eventStream) write(hello *events.Event) error {
	ping := time.NewTicker(e.patience / 2)
	defer ping.Stop()
	err := e.send([]*events.Event{hello})
	for err == nil {
		select {
		case <-e.subscription.Ready():
			err = e.send(e.subscription.Take())
		case <-ping.C:
			err = e.conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(e.patience))
		case <-e.closing:
			return e.sayGoodbye()
		case <-e.ended:
			return nil
		}
	}
	return err
}

func (e *eventStream) send(batch []*events.Event) error {
	_ = e.conn.SetWriteDeadline(time.Now().Add(e.patience)) // it cannot fail
	out := e.conn.NetConn().(*batchConn)
	out.hold()
	for _, event := range batch {
		if err := e.conn.WriteMessage(websocket.TextMessage, event.JSON()); err != nil {
			return err
		}
	}
	return out.flush()
}

// sayGoodbye sends the last events first: they may say why the server stops.
func (e *eventStream) sayGoodbye() error {
	for batch := e.subscription.Take(); len(batch) > 0; batch = e.subscription.Take() {
		if err := e.send(batch); err != nil {
			return err
		}
	}
	return closeForShutdown(e.conn)
}

func closeForShutdown(conn *websocket.Conn) error {
	frame := websocket.FormatCloseMessage(websocket.CloseGoingAway, "the server is shutting down")
	return conn.WriteControl(websocket.CloseMessage, frame, time.Now().Add(closeWait))
}
