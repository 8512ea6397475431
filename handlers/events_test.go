package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/service"
)

// eventServer is a server with no engine, whose events come from the test.
type eventServer struct {
	*Server
	t   *testing.T
	url string
}

func newEventServer(t *testing.T, limits events.HubConfig, config service.Config) *eventServer {
	hub := events.NewHub(limits)
	monitor := events.NewMonitor(hub, events.MonitorConfig{Library: t.TempDir() + "/absent.so"})
	config.Devices, config.Log = service.NewDevices(hub, monitor), slog.New(slog.DiscardHandler)
	config.HostMemory = backend.NewAccount("cpu", 1<<20)
	s := &eventServer{Server: New(service.New(config), Access{}), t: t}
	listener := httptest.NewServer(s)
	s.url = listener.URL
	t.Cleanup(func() {
		s.Close(context.Background())
		listener.Close()
		monitor.Close()
	})
	return s
}

func (s *eventServer) start(backends ...backend.Backend) *eventServer {
	s.Watch(s.t.Context(), backends)
	s.Started()
	return s
}

// expect makes a request whose answer must have a status and contain a text.
func (s *eventServer) expect(request string, status int, text string) http.Header {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	answer := httptest.NewRecorder()
	s.ServeHTTP(answer, httptest.NewRequest(method, path, nil))
	if answer.Code != status || !strings.Contains(answer.Body.String(), text) {
		s.t.Errorf("%s: got %d %s, want %d with %s", request, answer.Code, answer.Body, status, text)
	}
	return answer.Header()
}

func (s *eventServer) dial() *websocket.Conn {
	s.t.Helper()
	conn, answer, err := new(websocket.Dialer).Dial("ws"+strings.TrimPrefix(s.url, "http")+"/v1/events", nil)
	if err != nil {
		s.t.Fatal(err)
	}
	_ = answer.Body.Close()
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	if hello := s.receive(conn); hello.Type != events.TypeHello {
		s.t.Fatalf("got %s first", hello.JSON())
	}
	return conn
}

func (s *eventServer) receive(conn *websocket.Conn) (e events.Event) {
	s.t.Helper()
	if err := conn.ReadJSON(&e); err != nil {
		s.t.Fatal(err)
	}
	return e
}

func (s *eventServer) publish(kind events.Type, messages ...string) {
	for _, message := range messages {
		s.Hub.Publish(events.Event{Type: kind, Message: message})
	}
}

func TestEventRoutesRefuseBadRequests(t *testing.T) {
	s := newEventServer(t, events.HubConfig{MaxSubscribers: 1}, service.Config{}).start()
	for query, named := range map[string]string{
		"types=xid,xod": "xod", "severity=bad": "severity", "after=-1": "after", "type=xid": "type",
		"timeout_ms=-1": "timeout_ms", "timeout_ms=1.5": "timeout_ms",
	} {
		s.expect("GET /v1/events?"+query, 400, named)
		s.expect("GET /v1/events/next?"+query, 400, named)
	}
	s.expect("GET /v1/events?device=cuda:3", 404, "device_not_found")
	s.expect("POST /v1/devices/cuda:3/clear", 404, "device_not_found")

	request, answer := httptest.NewRequest(http.MethodGet, "/v1/events", nil), httptest.NewRecorder()
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	s.ServeHTTP(answer, request)
	if answer.Code != 400 || !json.Valid(answer.Body.Bytes()) {
		t.Errorf("a broken handshake got %d %s", answer.Code, answer.Body)
	}
	s.dial()
	s.expect("GET /v1/events/next", 503, "--max-subscribers")
}

func TestHistoryAndLongPoll(t *testing.T) {
	s := newEventServer(t, events.HubConfig{History: 2, Queue: 1}, service.Config{}).start()
	after := s.expect("GET /v1/events/next", 204, "").Get("X-Event-Seq")
	origin := after
	next := func(query string, status int, text string) {
		t.Helper()
		after = s.expect("GET /v1/events/next?"+query+"&after="+after, status, text).Get("X-Event-Seq")
	}
	next("timeout_ms=5", 204, "")
	time.AfterFunc(10*time.Millisecond, func() { s.publish(events.TypeXid, "one") })
	next("timeout_ms=9223372036854775807", 200, `"one"`)
	s.publish(events.TypeXid, "two", "three", "four")
	for _, text := range []string{`"gap"`, `"three"`, `"four"`} {
		next("", 200, text)
	}
	next("", 204, "")

	// A gap in one history must not hold a client in front of an older event of another.
	s.publish(events.TypeXid, "five")
	s.publish(events.TypeTensor, "dropped", "kept")
	for _, text := range []string{`"five"`, `"gap"`, `"kept"`} {
		next("types=xid&types=tensor", 200, text)
	}

	for query, wantGap := range map[string]bool{"": false, "?after=" + origin: true} {
		answer, err := http.Get(s.url + "/v1/events" + query)
		if err != nil {
			t.Fatal(err)
		}
		var history struct {
			Events []events.Event
			Gap    *events.Event
			Seq    uint64
		}
		err = errors.Join(json.NewDecoder(answer.Body).Decode(&history), answer.Body.Close())
		if err != nil || len(history.Events) != 2 || history.Events[1].Message != "five" || (history.Gap != nil) != wantGap || fmt.Sprint(history.Seq) != after {
			t.Errorf("%q gave %+v, %v", query, history, err)
		}
	}
}

func TestStalledSubscriberDelaysNobodyAndHearsOfItsGap(t *testing.T) {
	s := newEventServer(t, events.HubConfig{History: 8, Queue: 4}, service.Config{}).start()
	stalled, stalledForGood, quick := s.dial(), s.dial(), s.dial()
	// Together far more than a socket holds.
	const total = 200
	padding := json.RawMessage(`"` + strings.Repeat("x", 100_000) + `"`)
	for n := range total {
		s.Hub.Publish(events.Event{Type: events.TypeXid, Message: fmt.Sprint(n), Data: map[string]any{"padding": padding}})
		if _, text, err := quick.ReadMessage(); err != nil || !strings.Contains(string(text[:200]), fmt.Sprintf(`"message":"%d"`, n)) {
			t.Fatalf("event %d: got %.200s, %v", n, text, err)
		}
	}
	var gaps int
	for last := (events.Event{}); last.Message != fmt.Sprint(total-1); {
		e := s.receive(stalled)
		if e.Type == events.TypeGap {
			gaps++
		} else if last.Seq != 0 && e.Seq != last.Seq+1 {
			t.Fatalf("seq %d follows %d with no gap", e.Seq, last.Seq)
		}
		last = e
	}
	if gaps == 0 {
		t.Error("the stalled subscriber missed nothing")
	}

	s.publish(events.TypeXid, "last words")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	s.Close(ctx)
	if ctx.Err() != nil {
		t.Errorf("%v held up the shutdown", stalledForGood.LocalAddr())
	}
	e := s.receive(quick)
	if _, _, err := quick.ReadMessage(); e.Message != "last words" || !websocket.IsCloseError(err, websocket.CloseGoingAway) {
		t.Errorf("got %q and %v, want the last event and a close frame", e.Message, err)
	}
}

func TestSubscriberThatAnswersNoPingIsDropped(t *testing.T) {
	s := newEventServer(t, events.HubConfig{}, service.Config{Limits: service.Limits{SlowClient: 250 * time.Millisecond}}).start()
	deaf, awake := s.dial(), s.dial()
	deaf.SetPingHandler(func(string) error { return nil })
	pong, pings := awake.PingHandler(), 0
	awake.SetPingHandler(func(data string) error {
		pings++
		if pings == 8 {
			s.publish(events.TypeXid, "still here")
		}
		return pong(data)
	})
	if e := s.receive(awake); e.Message != "still here" {
		t.Errorf("got %s", e.JSON())
	}
	if _, text, err := deaf.ReadMessage(); err == nil || !strings.Contains(err.Error(), io.ErrUnexpectedEOF.Error()) {
		t.Errorf("got %s, %v, want a closed connection", text, err)
	}
}
