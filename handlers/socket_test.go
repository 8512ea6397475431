package handlers

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/internal/engine"
)

// workSocket is a client of /v1/stream.
type workSocket struct {
	*websocket.Conn
	t testing.TB
}

func (h *harness) dial(query string, header http.Header) (*workSocket, int) {
	h.t.Helper()
	conn, response, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(h.URL, "http")+"/v1/stream"+query, header)
	if response == nil {
		h.t.Fatal(err)
		return nil, 0
	}
	defer response.Body.Close()
	if conn != nil {
		h.t.Cleanup(func() { _ = conn.Close() })
	}
	return &workSocket{conn, h.t}, response.StatusCode
}

func (h *harness) socket(query string) *workSocket {
	h.t.Helper()
	k, status := h.dial(query, nil)
	if status != http.StatusSwitchingProtocols {
		h.t.Fatalf("the socket was refused with %d", status)
	}
	return k
}

func (k *workSocket) send(format string, args ...any) *workSocket {
	k.t.Helper()
	if err := k.WriteMessage(websocket.TextMessage, fmt.Appendf(nil, format, args...)); err != nil {
		k.t.Fatal(err)
	}
	return k
}

func framed(header, raw string) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(header))), header+raw...)
}

func (k *workSocket) sendBinary(message []byte) *workSocket {
	k.t.Helper()
	if err := k.WriteMessage(websocket.BinaryMessage, message); err != nil {
		k.t.Fatal(err)
	}
	return k
}

// expect reads an answer, which must begin with valid JSON and contain each part.
func (k *workSocket) expect(parts ...string) string {
	k.t.Helper()
	_ = k.SetReadDeadline(time.Now().Add(time.Minute))
	kind, message, err := k.ReadMessage()
	if err != nil {
		k.t.Fatal(err)
	}
	header := message
	if kind == websocket.BinaryMessage {
		header = message[4:][:binary.LittleEndian.Uint32(message)]
	}
	if !json.Valid(header) {
		k.t.Errorf("the answer is no JSON: %.500q", header)
	}
	for _, part := range parts {
		if !strings.Contains(string(message), part) {
			k.t.Errorf("the answer lacks %q: %.500q", part, message)
		}
	}
	return string(message)
}

// isIdle waits until no scope is open, and the host's memory is back at a level.
func (h *harness) isIdle(level int) {
	h.t.Helper()
	h.eventually("all is released", func() bool {
		all, _ := h.InFlight()
		return all == 0 && h.hostBytes() == level
	})
}

func (h *harness) hostBytes() int {
	used, _, _ := h.HostMemory.Usage()
	return used
}

const (
	negate  = `{"id":%d,"type":"run","steps":[{"op":"neg","inputs":[[1,2]]}]}`
	rawRun  = `{"id":1,"type":"run","inputs":{"x":{"dtype":"uint8","shape":[2],"binary_data_size":2}},"steps":[{"op":"add","inputs":["x","x"]}]}`
	rawRows = `{"id":2,"type":"infer","model":"m","parameters":{"binary_data_output":true},` +
		`"inputs":[{"name":"x","datatype":"FP32","shape":[1,2],"parameters":{"binary_data_size":8}}]}`
	oneAndTwo = "\x00\x00\x80\x3f\x00\x00\x00\x40"
)

func TestSocketAnswersAsTheRoutesDo(t *testing.T) {
	h := newHarness(t)
	h.loadScale(3, "{}")
	k := h.socket("")
	overHTTP := h.do("POST /v1/run", `{"steps":[{"op":"neg","inputs":[[1,2]]}]}`).expect(200).body
	k.send(negate, 7).expect(`{"id":7,` + strings.TrimSpace(overHTTP[1:]))
	k.send(`%s,"model":"m","version":3,"type":"infer","id":"last"}`, strings.TrimSuffix(rowsOf(1, 3), "}")).
		expect(`{"id":"last","model_name":"m"`, `"data":[9,9]`, `"backend":{"requested":"auto","executed":"cpu","reason_code":"no_driver"`)
	k.sendBinary(framed(rawRun, "\x01\x02")).expect(`"shape":[2],"binary_data_size":2}`, "}\x02\x04")
	k.sendBinary(framed(rawRows, oneAndTwo)).expect(`"id":2`, "}\x00\x00\x40\x40\x00\x00\xc0\x40")
	h.do("GET /v1/stream", "").expect(400, "WebSocket")
}

func TestSocketStaysOpenAfterErrors(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.Limits.JSONBytes, s.memoryLimit = 1<<10, 1<<20 })
	k := h.socket("")
	for message, want := range map[string]string{
		``:                                       `{"id":null,"error"`,
		`{"id":1}`:                               `run, infer, generate or cancel`,
		`{"id":[1],"type":"run"}`:                `a number or a string`,
		`{"id":2,"type":"run","stepz":[]}`:       `{"id":2,"error":"\"stepz\"`,
		`{"id":3,"type":"infer"}`:                `needs a \"model\"`,
		`{"id":4,"type":"run","fetch":["a"]} 1`:  `"invalid_request"`,
		`{"id":5,"type":"run","fetch":["a"]}`:    `"tensor_not_found"`,
		`{"id":6,"type":"infer","model":"none"}`: `"model_not_found"`,
		`{"id":7,"type":"run","x":"` + strings.Repeat("x", 1<<20): `{"id":7,"error":"the body is above the limit`,
		`{"strict":true,` + fmt.Sprintf(negate, 8)[1:]:            `"code":"strict_fallback","backend":{"requested":"auto","executed":"none"`,
	} {
		k.send("%s", message).expect(want)
	}
	k.sendBinary(nil).expect("4 little-endian bytes")
	k.sendBinary([]byte(rawRun)).expect("4 little-endian bytes")
	k.sendBinary(framed(rawRun, "\x01")).expect(`"id":1`, "only 1 bytes")
	k.sendBinary(framed(rawRun, "\x01\x02\x03")).expect(`"id":1`, "1 bytes follow")
	k.sendBinary(framed(rawRun, strings.Repeat("x", 2<<20))).expect(`"id":1`, `"out_of_memory"`)
	k.send(negate, 9).expect("[-1,-2]")
	_ = k.Close()
	h.isIdle(0)
}

func TestMessagesOnOneNameKeepTheirOrder(t *testing.T) {
	h := newHarness(t)
	k := h.socket("")
	const rounds = 300
	go func() {
		k.send(`{"id":"first","type":"run","inputs":{"n":[0]},"store":["n"]}`)
		for i := range rounds {
			k.send(`{"id":"add","type":"run","steps":[{"op":"add","inputs":["n",1],"outputs":["n"]}],"store":["n"]}`)
			k.send(`{"id":%d,"type":"run","fetch":["n"]}`, i+1)
		}
	}()
	k.expect(`"first"`)
	for i := range rounds {
		k.expect(`"add"`, `"stored":[{`)
		k.expect(fmt.Sprintf(`"id":%d,`, i+1), fmt.Sprintf(`"data":[%d]`, i+1))
	}
}

// newGatedHarness holds each inference at its end, until it is cancelled or the gate closes.
func newGatedHarness(t *testing.T) (*harness, chan struct{}) {
	gate := make(chan struct{})
	h := newHarness(t, func(s *setup) {
		s.engine.Observe = func(ctx context.Context, model *engine.Model, _ *engine.Report, _ error) {
			if model != nil {
				select {
				case <-gate:
				case <-ctx.Done():
				}
			}
		}
	})
	h.loadScale(2, "{}")
	return h, gate
}

func storingInference(id int) string {
	return fmt.Sprintf(`{"id":%d,"type":"infer","model":"m","parameters":{"store:y":"y"},%s`, id, rowsOf(1, id)[1:])
}

func TestMessagesOvertakeAndAreCancelled(t *testing.T) {
	h, gate := newGatedHarness(t)
	k := h.socket("")
	k.send("%s", storingInference(1)).send("%s", storingInference(2)).send(`{"id":3,"type":"run","fetch":["y"]}`)
	k.send(negate, 4).expect(`"id":4`)
	k.send(`{"type":"cancel","id":"unknown"}`).send(`{"type":"cancel","id":2}`).expect(`"id":2`, `"code":"canceled"`)
	close(gate)
	k.expect(`"id":1,"model_name"`)
	k.expect(`"id":3`, `"data":[2,2]`)
}

func TestSocketSessions(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.engine.Limits.SessionIdle = time.Second })
	const store, fetch = `{"type":"run","inputs":{"a":[5]},"store":["a"]}`, `{"type":"run","fetch":["a"]}`
	own, other := h.socket(""), h.socket("")
	own.send(store).expect(`"stored":[{`)
	other.send(fetch).expect("tensor_not_found")
	time.Sleep(1300 * time.Millisecond) // an open socket's session is not idle
	own.send(fetch).expect("[5]")
	_, _ = own.Close(), other.Close()
	h.isIdle(0)

	named := h.socket("?session=s")
	named.send(store).expect(`"stored":[{`)
	_ = named.Close()
	resumed, _ := h.dial("", http.Header{"X-Session": {"s"}})
	resumed.send(fetch).expect("[5]")
	for _, query := range []string{"?session=", "?session=a/b"} {
		if _, status := h.dial(query, nil); status != http.StatusBadRequest {
			t.Errorf("%s: %d", query, status)
		}
	}
}

func TestSocketsAreLimitedAndNeedTheRoleUse(t *testing.T) {
	h := newHarness(t, withKeys(t), func(s *setup) { s.Limits.Streams = 1 })
	for _, c := range []struct {
		key    string
		status int
	}{{"wrong", 401}, {"secret-read", 403}, {"secret-use", 101}, {"secret-use", 503}} {
		if _, status := h.dial("", http.Header{"Authorization": {"Bearer " + c.key}}); status != c.status {
			t.Errorf("%s: %d, want %d", c.key, status, c.status)
		}
	}
}

func TestSlowSocketsHoldBoundedMemoryAndAreDropped(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.Limits.SlowClient, s.memoryLimit = time.Second, 2<<30 })
	h.do("PUT /v1/tensors/large?format=raw&dtype=uint8&shape=4194304", strings.Repeat("x", 4<<20)).expect(201)
	h.isIdle(h.hostBytes())
	level := h.hostBytes()

	const start = "\x81\xfe\xff\xff\x00\x00\x00\x00{" // of a text frame with 65,535 bytes
	stalled, gone, deaf := h.socket(""), h.socket(""), h.socket("")
	for _, k := range []*workSocket{stalled, gone} {
		if _, err := k.NetConn().Write([]byte(start)); err != nil {
			t.Fatal(err)
		}
	}
	_ = gone.Close()
	for range 200 {
		deaf.sendBinary(framed(`{"type":"run","fetch":["large"]}`, ""))
	}
	peak := 0
	h.eventually("the sockets are dropped", func() bool {
		peak = max(peak, h.hostBytes()-level)
		all, _ := h.InFlight()
		return all == 0
	})
	h.isIdle(level)
	if peak < 4<<20 || peak > 80<<20 {
		t.Errorf("800 MiB of unread answers held %d MiB", peak>>20)
	}
}

func TestShutdownAnswersWhatIsInFlight(t *testing.T) {
	h, gate := newGatedHarness(t)
	idle, busy := h.socket(""), h.socket("")
	busy.send("%s", storingInference(1))
	h.eventually("the message is in flight", func() bool { return h.working() == 1 })
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		h.Drain(t.Context(), 0)
		h.Close(t.Context())
	}()
	close(gate)
	busy.expect(`"id":1,"model_name"`)
	for _, k := range []*workSocket{idle, busy} {
		if _, _, err := k.ReadMessage(); !websocket.IsCloseError(err, websocket.CloseGoingAway) {
			t.Errorf("the socket ended with %v", err)
		}
	}
	<-closed
}

// FuzzSocket sends any message, and any bytes in the place of frames.
func FuzzSocket(f *testing.F) {
	f.Add(fmt.Appendf(nil, negate, 1), uint8(websocket.TextMessage))
	f.Add([]byte(`{"type":"cancel","id":1}`), uint8(websocket.TextMessage))
	f.Add(framed(rawRun, "\x01\x02"), uint8(websocket.BinaryMessage))
	f.Add(framed(rawRows, oneAndTwo), uint8(websocket.BinaryMessage))
	f.Add([]byte("\x01\x81\x00\x00\x00\x00{\x89\x80\x00\x00\x00\x00\x80\x81\x00\x00\x00\x00}"), uint8(0))
	h := newHarness(f, func(s *setup) { s.memoryLimit = 16 << 20 })
	h.loadScale(2, "{}")
	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		h.t = t
		k := h.socket("")
		kind %= 3
		if kind == 0 {
			_, _ = k.NetConn().Write(data)
		} else {
			_ = k.WriteMessage(int(kind), data)
			k.send(`{"id":"after","type":"run","steps":[{"model":"none"}]}`)
			for answer := ""; !strings.HasPrefix(answer, `{"id":"after"`); {
				answer = k.expect()
				if strings.Contains(answer, `"code":"internal"`) {
					t.Fatal(answer)
				}
			}
		}
		_ = k.Close()
		h.eventually("the socket has ended", func() bool {
			all, _ := h.InFlight()
			return all == 0
		})
	})
}
