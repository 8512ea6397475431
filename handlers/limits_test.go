package handlers

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/tensor"
)

// open sends the head of a request and the start of its body on a connection of its own.
func (h *harness) open(line, start string, headers ...string) net.Conn {
	h.t.Helper()
	conn, err := new(net.Dialer).DialContext(h.t.Context(), "tcp", strings.TrimPrefix(h.URL, "http://"))
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\n%s\r\n%s", line, strings.Join(append(headers, ""), "\r\n"), start)
	return conn
}

func (h *harness) answerOn(conn net.Conn) *answer {
	h.t.Helper()
	request, _ := http.NewRequestWithContext(h.t.Context(), http.MethodPut, "/on-its-own-connection", nil)
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		h.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return &answer{response, h.t, string(body)}
}

func packed(encoding, text string) string {
	var out bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&out)
	if encoding == "deflate" {
		w = zlib.NewWriter(&out)
	}
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestCompressedBodies(t *testing.T) {
	h := newHarness(t)
	ones := "[" + strings.Repeat("1,", 99999) + "1]"
	for _, encoding := range []string{"gzip", "deflate"} {
		header := "Content-Encoding: " + encoding
		h.do("PUT /v1/tensors/"+encoding, packed(encoding, ones), header).expect(201, `"shape":[100000]`)
		h.do("POST /v1/ops/sum", packed(encoding, `{"inputs":[`+ones+`]}`), header).expect(200, `"data":[100000]`)
		npy := packed(encoding, fileOf(t, tensor.NPY, tensor.New(tensor.Int8, tensor.Shape{1 << 20})))
		h.do("PUT /v1/tensors/"+encoding, npy, header).expect(200, `"bytes":1048576`)
		h.do("PUT /v1/tensors/cut", npy[:len(npy)-2], header).expect(400, "does not unpack")
	}
	h.do("GET /v1/tensors/cut", "").expect(404)
	h.expectOnlyTensorsHoldMemory()
}

func TestBodyLimit(t *testing.T) {
	const limit = 32 << 20
	h := newHarness(t, func(s *setup) { s.Limits.JSONBytes = limit })
	over := "[1" + strings.Repeat(" ", limit-2) + "]"
	bomb := packed("gzip", over)
	h.do("PUT /v1/tensors/a", over[:limit-1]+"]").expect(201)
	for _, line := range []string{"PUT /v1/tensors/a", "POST /v1/run"} {
		allocated := allocatedBy(func() {
			h.do(line, bomb, "Content-Encoding: gzip").expect(413, "--max-json-bytes")
			h.answerOn(h.open(line, "[", "Content-Length: 9000000000000")).expect(413, "--max-json-bytes")
			h.answerOn(h.open(line, "[1,2", "Content-Length: 90000000")).expect(413)
			h.answerOn(h.open(line, "", "Content-Length: 90000000", "Content-Type: application/json")).expect(413)
		})
		if allocated > limit/8 {
			t.Errorf("%s: the refusals allocated %d bytes", line, allocated)
		}
		// A client that listens only once it has sent everything still hears the reason.
		conn := h.open(line, "", fmt.Sprint("Content-Length: ", len(over)))
		if _, err := io.WriteString(conn, over); err != nil {
			t.Errorf("%s: the connection broke: %v", line, err)
		}
		h.answerOn(conn).expect(413)
		h.answerOn(h.open(line, fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(over), over), "Transfer-Encoding: chunked")).expect(413)
	}
	h.expectOnlyTensorsHoldMemory()
}

func TestBodyOfUnknownLengthWaitsInAFile(t *testing.T) {
	const limit = 64 << 20
	h := newHarness(t, func(s *setup) { s.Limits.JSONBytes = limit })
	send := func(body []byte) *answer {
		conn := h.open("PUT /v1/tensors/a", fmt.Sprintf("%x\r\n", len(body)), "Transfer-Encoding: chunked")
		if _, err := (&net.Buffers{body, []byte("\r\n0\r\n\r\n")}).WriteTo(conn); err != nil {
			t.Fatal(err)
		}
		return h.answerOn(conn)
	}
	gap := strings.Repeat(" ", 6<<20)
	for _, folder := range []string{filepath.Join(t.TempDir(), "missing"), t.TempDir()} {
		t.Setenv("TMPDIR", folder)
		send([]byte("[1," + gap + "2," + gap + "3," + gap + "4]")).expect(201)
		h.do("GET /v1/tensors/a/data", "").expect(200, `"data":[1,2,3,4]`)
		h.do("DELETE /v1/tensors/a", "").expect(204)
	}
	over := []byte("[" + strings.Repeat(" ", limit))
	if allocated := allocatedBy(func() { send(over).expect(413, "--max-json-bytes") }); allocated > limit/2 {
		t.Errorf("the refusal allocated %d bytes", allocated)
	}
	if left, err := os.ReadDir(os.TempDir()); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
	h.expectOnlyTensorsHoldMemory()
}

func TestBodiesThatAreReadWholeCannotBeBombs(t *testing.T) {
	const limit = 1 << 20
	h := newHarness(t, func(s *setup) { s.Limits.JSONBytes = limit })
	const graph = `{"inputs":{"x":{"dtype":"uint8","shape":[-1]}},"steps":[{"op":"max","inputs":["x"],"outputs":["y"]}]}`
	h.do("PUT /v1/models/m", packed("gzip", graph), "Content-Encoding: gzip").expect(201)
	h.do("PUT /v1/models/m", graph+strings.Repeat(" ", limit)).expect(413, "--max-json-bytes")

	data := make([]byte, 4*limit)
	head := fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"UINT8","shape":[%d],"parameters":{"binary_data_size":%[1]d}}]}`, len(data))
	headers := []string{"Content-Encoding: gzip", fmt.Sprint("Inference-Header-Content-Length: ", len(head))}
	h.do("PUT /v1/models/m", packed("gzip", string(data)), headers[0]).expect(413, "without compression")
	h.do("POST /v2/models/m/infer", packed("gzip", head+string(data)), headers...).expect(413, "without compression")
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[:limit])
	h.do("POST /v2/models/m/infer", packed("gzip", head+string(data)), headers...).expect(200, `"data":[255]`)
}

func TestFalseLengthHoldsLittleAndStoresNothing(t *testing.T) {
	h := newHarness(t)
	conn := h.open("PUT /v1/tensors/a", "1,2\n"+strings.Repeat("3,4\n", 1000), "Content-Length: 200000000")
	h.eventually("the body is being read", func() bool {
		used, _, _ := h.HostMemory.Usage()
		if used > 1<<20 {
			t.Fatalf("4 kB of body hold %d bytes", used)
		}
		return used > 0
	})
	_ = conn.(*net.TCPConn).CloseWrite()
	h.answerOn(conn).expect(400, "ended early")
	h.do("GET /v1/tensors/a", "").expect(404)
	h.expectOnlyTensorsHoldMemory()
}

func TestMemoryLimit(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.memoryLimit, s.Limits.MemoryWait = 8<<20, 50*time.Millisecond })
	h.answerOn(h.open("PUT /v1/tensors/a?format=raw&dtype=uint8&shape=9000000", "", "Content-Length: 9000000", "Expect: 100-continue")).
		expect(507, "--memory-limit").expectHeaders("Retry-After:")
	h.answerOn(h.open("PUT /v1/tensors/a", "", "Content-Length: 9000000000000")).expect(507, "--memory-limit")
	// Its text fits, and so would its values, but not both.
	h.do("PUT /v1/tensors/a", "["+strings.Repeat("1,", 1_500_000)+"1]").expect(507, "out_of_memory")
	h.expectOnlyTensorsHoldMemory()

	if err := h.HostMemory.Reserve(7 << 20); err != nil { // as another request in flight would
		t.Fatal(err)
	}
	text := "[1" + strings.Repeat(" ", 2<<20) + "]"
	h.do("PUT /v1/tensors/a", text).expect(503, `"code":"busy"`).expectHeaders("Retry-After: 1")
	h.do("PUT /v1/tensors/small", "[1]").expect(201)
	h.HostMemory.Release(7 << 20)
	h.do("PUT /v1/tensors/a", text).expect(201)
}

func TestRequestWaitsForMemory(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.memoryLimit = 8 << 20 })
	if err := h.HostMemory.Reserve(7 << 20); err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(100*time.Millisecond, func() { h.HostMemory.Release(7 << 20) })
	h.do("PUT /v1/tensors/a", "[1"+strings.Repeat(" ", 2<<20)+"]").expect(201)
}

func TestCountLimits(t *testing.T) {
	h := newHarness(t, func(s *setup) {
		s.Limits.JSONValues = 4
		s.engine.Limits.Steps, s.engine.Limits.Tensors, s.engine.Limits.Sessions = 1, 3, 1
	})
	h.do("PUT /v1/tensors/a", "[1,2,3,4,5]").expect(201)
	h.do("GET /v1/tensors/a/data", "").expect(400, "store", "rows", "format=npy")
	h.do("GET /v1/tensors/a/data?rows=:4", "").expect(200)
	h.do("POST /v1/ops/neg?format=npy", `{"inputs":["a"]}`).expect(200)
	h.do("POST /v1/run", `{"steps":[{"op":"neg","inputs":["a"],"outputs":["b"]}],"fetch":["b"],"store":["b"]}`).expect(400, "answer_too_large")
	h.do("GET /v1/tensors/b", "").expect(404)

	h.do("POST /v1/run", chain+"}").expect(400, "--max-steps")
	h.do("POST /v1/ops/concat", `{"inputs":[`+strings.Repeat("1,", 1<<20)+`1]}`).expect(400, "limit of 100000 operands")
	h.do("PUT /v1/tensors/b", "[1]", "X-Session: one").expect(201)
	h.do("PUT /v1/tensors/b", "[1]", "X-Session: two").expect(507, "--max-sessions")
	h.do("PUT /v1/tensors/c", "[1]").expect(201)
	h.do("PUT /v1/tensors/d", "[1]").expect(507, "--max-tensors")
}

func TestWaitingLimitSparesTheProbes(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.Limits.Waiting = 1 })
	conn := h.open("PUT /v1/tensors/a", "[1", "Content-Length: 3")
	h.eventually("the first request waits", func() bool { return h.working() == 1 })
	h.do("PUT /v1/tensors/b", "[1]").expect(503, "--max-waiting").expectHeaders("Retry-After: 1")
	h.do("GET /v2/health/ready", "").expect(200)
	fmt.Fprint(conn, "]")
	h.answerOn(conn).expect(201)
}

func TestSlowClientsAreDropped(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.Limits.SlowClient = 300 * time.Millisecond })
	upload := h.open("PUT /v1/tensors/a", "[", "Content-Length: 100000")
	go func() { // never idle for long, but far below the least speed
		for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
			_, err = io.WriteString(upload, "1,")
		}
	}()
	h.answerOn(upload).expect(408, "--slow-client-timeout")

	h.do("POST /v1/ops/full", `{"attrs":{"shape":[16777216],"value":1},"store":["large"]}`).expect(200)
	conn := h.open("GET /v1/tensors/large/data?format=raw", "")
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	h.do("DELETE /v1/tensors/large", "").expect(204)
	h.expectOnlyTensorsHoldMemory() // the download has let go of the tensor
	if n, _ := io.Copy(io.Discard, conn); n >= 64<<20 {
		t.Errorf("the stalled download got all %d bytes", n)
	}
}

func TestWorkWaitsForTheFirstLoad(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.loading = true })
	conn := h.open("PUT /v1/tensors/a", "[1]", "Content-Length: 3")
	h.eventually("the request waits", func() bool { return h.working() == 1 })
	h.do("GET /v2/health/live", "").expect(200)
	h.do("GET /v2/health/ready", "").expect(503, "loading")
	h.do("GET /v1/tensors/a", "").expect(404)
	h.Started()
	h.answerOn(conn).expect(201)
}

func TestDrainFailsReadinessAndFinishesWork(t *testing.T) {
	h := newHarness(t)
	conn := h.open("PUT /v1/tensors/a", "[1", "Content-Length: 3")
	h.eventually("the request is in flight", func() bool { return h.working() == 1 })
	drained, done := context.WithCancel(t.Context())
	go func() {
		h.Drain(t.Context(), 0)
		done()
	}()
	h.eventually("readiness fails", func() bool { return h.do("GET /v2/health/ready", "").StatusCode == http.StatusServiceUnavailable })
	if late := h.do("POST /v1/ops/neg", `{"inputs":[1]}`).expect(200); !late.Close || drained.Err() != nil {
		t.Errorf("connection to be closed: %v; drained: %v", late.Close, drained.Err())
	}
	fmt.Fprint(conn, "]")
	h.answerOn(conn).expect(201)
	h.eventually("draining ends", func() bool { return drained.Err() != nil })
}
