package handlers

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/tensor"
)

func TestOperators(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/a", "[[1,2],[3,4]]").expect(201)
	for _, contentType := range []string{formType, "Content-Type: application/json", "X-No-Content-Type: 1"} {
		h.do("POST /v1/ops/matmul?device=cpu", `{"inputs": ["a", [[5,6],[7,8]]]}`, contentType).expect(200,
			`{"outputs":[{"name":"result","dtype":"float32","shape":[2,2],"data":[19,22,43,50]}],"stored":[],`+
				`"backend":{"requested":"cpu","executed":"cpu","reason_code":null,"reason":null}}`)
	}
	h.do("POST /v1/ops/relu", `{"inputs":["a"],"store":["d"]}`).expect(200, `"outputs":[],"stored":[{"name":"d",`)
	h.do("POST /v1/ops/topk", `{"inputs":[[1,3,2]],"attrs":{"k":1}}`).expect(200, `"name":"values"`, `{"name":"indices","dtype":"int64","shape":[1],"data":[1]}`)
	h.do("POST /v1/ops/div", `{"inputs":[[0,1,-1],0]}`).expect(200, `"data":["NaN","Infinity","-Infinity"]`)
	h.do("POST /v1/ops/div", `{"inputs":[{"dtype":"int32","data":[0,1,-1]},0]}`).expect(200, `"data":["NaN","Infinity","-Infinity"]`)
	h.do("POST /v1/ops/mod", `{"inputs":[{"dtype":"int32","data":[0,1,-1]},0]}`).expect(200, `"data":[0,0,0]`)
	h.do("POST /v1/ops/isnan", "\ufeff"+`{"inputs":[[NaN,"NaN",1]],"attrs":null}`).expect(200, `"data":[true,true,false]`)
	h.do("POST /v1/ops/clip", `{"inputs":["a",null,2]}`).expect(200, `"data":[1,2,2,2]`)
	h.do("POST /v1/ops/add", `{"inputs":[{"dtype":"int64","data":[0]},9007199254740993]}`).expect(200, `"data":[9007199254740993]`)
	h.do("POST /v1/ops/neg", `{"inputs":[{"shape":[2,0],"data":[]}]}`).expect(200, `"shape":[2,0],"data":[]`)
	h.do("POST /v1/ops/copy?encoding=base64", `{"inputs":[{"dtype":"uint8","base64":"AQI="}]}`).expect(200, `"shape":[2],"base64":"AQI="}`)
}

func TestEveryListedExampleRuns(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.CPUOps = []string{"Sort"} })
	var list struct {
		Ops []struct {
			Name     string
			Example  json.RawMessage
			Backends []string
		}
	}
	h.do("GET /v1/ops", "").expect(200, `"name":"matmul"`).decode(&list)
	for _, op := range list.Ops {
		if len(op.Example) > 0 {
			h.do("POST /v1/ops/"+op.Name, string(op.Example)).expect(200, `"data"`)
		}
		if (len(op.Backends) == 1) != (op.Name == "sort") {
			t.Errorf("%s lists the backends %v", op.Name, op.Backends)
		}
	}
}

const chain = `{"inputs":{"x":[1,-2,3]},"steps":[{"op":"relu","inputs":["x"],"outputs":["r"]},{"op":"sum","inputs":["r"],"outputs":["s"]}]`

func TestRunAndItsHeaders(t *testing.T) {
	h := newHarness(t)
	first := h.do("POST /v1/run", chain+`,"device":"cuda"}`).expect(200, `[{"name":"s","dtype":"float32","shape":[],"data":[4]}]`, "NVIDIA driver").
		expectHeaders("X-Backend-Requested: cuda", "X-Backend-Executed: cpu", "X-Backend-Reason-Code: no_driver",
			"X-Precision: exact", "X-Plan-Cache: miss", "X-Transfer-Bytes: h2d=0, d2h=0")
	timing := regexp.MustCompile(`^decode;dur=\d+\.\d{3}, queue;dur=\d+\.\d{3}, compile;dur=\d+\.\d{3}, run;dur=\d+\.\d{3}$`)
	if !timing.MatchString(first.Header.Get("Server-Timing")) || !strings.Contains(first.Header.Get("X-Backend-Reason"), "NVIDIA driver") {
		t.Errorf("headers: %v", first.Header)
	}
	h.do("POST /v1/run?device=cpu&strict", chain+`}`).expect(200).expectHeaders("X-Plan-Cache: hit", "X-Backend-Reason-Code:", "X-Backend-Reason:")
	h.do("POST /v1/run", chain+`,"strict":true,"store":["s"]}`).
		expect(503, `"code":"strict_fallback"`, `"backend":{"requested":"auto","executed":"none","reason_code":"no_driver"`).
		expectHeaders("X-Backend-Executed: none", "X-Backend-Reason-Code: no_driver", "Retry-After:")
	h.do("GET /v1/tensors/s", "").expect(404)
	h.do("POST /v1/run", chain+`,"fetch":["s","r"],"store":["r"],"profile":true}`).
		expect(200, `"data":[4]},{"name":"r"`, `"stored":[{"name":"r"`, `"plan":{"backend":"cpu"`, `"duration_us"`)
	h.do("POST /v1/run", chain+`,"store":["r"],"if_version":{"r":1}}`).expect(412)
}

func TestRequestCannotSwitchStrictOff(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.engine.Strict = true })
	h.do("POST /v1/run?strict=false", chain+`}`).expect(503, "strict_fallback")
}

func TestBinaryAnswers(t *testing.T) {
	h := newHarness(t)
	if got := h.do("POST /v1/run?format=npy", chain+`}`).expect(200).expectHeaders("X-Backend-Executed: cpu"); got.body != fileOf(t, tensor.NPY, tensor.Of[float32](tensor.Shape{}, 4)) {
		t.Errorf("npy: %q", got.body)
	}
	both := h.do("POST /v1/run?format=safetensors", chain+`,"fetch":["s","r"]}`).expect(200)
	h.do("PUT /v1/tensors/back?key=r", both.body).expect(201)
	h.do("GET /v1/tensors/back/data", "").expect(200, `"data":[1,0,3]`)

	h.do("POST /v1/run?format=npy", chain+`,"fetch":["s","r"],"store":["s"]}`).expect(400, "safetensors")
	h.do("POST /v1/run?format=npy", chain+`,"store":["s"]}`).expect(400, "exactly one")
	h.do("GET /v1/tensors/s", "").expect(404)
}

func TestPlans(t *testing.T) {
	h := newHarness(t)
	h.do("POST /v1/plan", chain+`,"store":["s"]}`).expect(200, `"backend":"cpu"`, `"kind":"kernel_launch"`).expectHeaders("X-Backend-Executed: cpu")
	h.do("GET /v1/tensors/s", "").expect(404)
	h.do("POST /v1/plan?format=dot", chain+`}`).expect(200, "digraph")
	h.do("POST /v1/plan?format=text", chain+`}`).expect(200, "kernel_launch")
	h.do("POST /v1/plan?format=npy", chain+`}`).expect(400, "json, text or dot")
	h.do("POST /v1/plan?arch=hopper", chain+`}`).expect(400, "arch")
}

var badRuns = []struct {
	target, body string
	status       int
	want         string
}{
	{"run", ``, 400, "expected an object"},
	{"run", `{}`, 400, "step"},
	{"run", chain, 400, "ends there"},
	{"run", chain + `} x`, 400, "the end of the JSON"},
	{"run", chain + `,"strcit":true}`, 400, `\"strcit\": unknown field`},
	{"run", chain + `,"strict":"yes"}`, 400, `\"strict\": expected true or false`},
	{"run", chain + `,"strict":true,"strict":false}`, 400, "twice"},
	{"run?strict=true", chain + `,"strict":false}`, 400, "give it once"},
	{"run", chain + `,"precision":"int4"}`, 400, "int4"},
	{"run", chain + `,"device":""}`, 400, "device"},
	{"run", chain + `,"fetch":"s"}`, 400, `\"fetch\": expected an array`},
	{"run", chain + `,"fetch":["nothing"]}`, 404, "nothing"},
	{"run", `{"steps":[{"op":"neg","input":[1]}]}`, 400, `\"steps[0].input\": unknown field`},
	{"run", `{"steps":[{"inputs":[1]}]}`, 400, "exactly one"},
	{"run", `{"steps":[{"op":"neg","feed":{}}]}`, 400, "go with"},
	{"run", `{"steps":[{"model":"m","version":2}]}`, 404, "model_not_found"},
	{"ops/negate", `{"inputs":[1]}`, 404, "unknown_op"},
	{"ops/neg", `{"inputs":[""]}`, 400, "inputs[0]"},
	{"ops/neg", `{"inputs":["missing"]}`, 404, "tensor_not_found"},
	{"ops/neg", `{"inputs":[[[1],[2,3]]]}`, 400, `\"inputs[0][1]\": the data is ragged`},
	{"ops/neg", `{"inputs":[{"shape":[-1,4],"data":[1]}]}`, 400, `\"inputs[0].shape\"`},
	{"ops/neg", `{"inputs":[1],"store":["a/b"]}`, 400, "a/b"},
	{"ops/neg", `{"inputs":[1],"attrs":{"axis":0}}`, 400, "axis"},
	{"ops/neg", `{"inputs":[1],"attrs":{"a":` + strings.Repeat("[", 100000) + `}}`, 400, "limit of 64"},
	{"ops/copy", `{"inputs":[[9007199254740993]]}`, 400, "int64"},
	{"ops/matmul", `{"inputs":[[[1,2]],[[1,2]]]}`, 400, "matmul"},
	{"ops/gather", `{"inputs":[[1,2],[2]]}`, 400, "index_out_of_range"},
	{"ops/full", `{"attrs":{"shape":[100000,100000],"value":1},"store":["big"]}`, 507, "out_of_memory"},
	{"run", `{"steps":[{"op":"\"\n\u001b*/` + strings.Repeat("x", 1<<20) + `"}]}`, 400, `\\n\\x1b*/xxx`},
}

func TestBadRuns(t *testing.T) {
	h := newHarness(t)
	for _, c := range badRuns {
		if got := h.do("POST /v1/"+c.target, c.body).expect(c.status, c.want); len(got.body) > 1000 {
			t.Errorf("an error of %d bytes", len(got.body))
		}
	}
	h.do("GET /v1/tensors", "").expect(200, `"tensors":[]`)
	h.do("POST /v1/run", chain+"}").expect(200)
}

func TestConcurrentIncrementsLoseNothing(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/x?dtype=int32", "[0]").expect(201)
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for range 20 {
				h.do("POST /v1/ops/add", `{"inputs":["x",1],"store":["x"]}`).expect(200)
			}
		})
	}
	clients.Wait()
	h.do("GET /v1/tensors/x/data", "").expect(200, `"data":[160]`)
}

func TestUsersTextStaysText(t *testing.T) {
	const text = "a\"\\\r\n\x1b\x7f\u00e9\xff"
	var decoded string
	if err := json.Unmarshal(jsonscan.AppendString(nil, text), &decoded); err != nil || decoded != strings.ToValidUTF8(text, "\ufffd") {
		t.Errorf("in JSON: %q, %v", decoded, err)
	}
	if got, want := service.HeaderText(text), `a"\\r\n\x1b\x7f\u00e9\ufffd`; got != want {
		t.Errorf("in a header: %s, want %s", got, want)
	}
}

func TestRuntime(t *testing.T) {
	newHarness(t).do("GET /v1/runtime", "").expect(200, `"version":"test"`, `"cuda":{"available":false,"device_count":0,"unavailable_reason":"no NVIDIA`)
}

func FuzzRun(f *testing.F) {
	const whole = chain + `,"fetch":["s"],"store":["r"],"ttl":"1s","if_version":{"r":0},"precision":"fp16"}`
	for _, body := range append(mutate.Of(2000, whole, chain+"}"), whole) {
		f.Add(body)
	}
	for _, c := range badRuns {
		f.Add(c.body[:min(len(c.body), 300)])
	}
	h := newHarness(f, func(s *setup) { s.memoryLimit = 16 << 20 })
	f.Fuzz(func(t *testing.T, body string) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/run", strings.NewReader(body)))
		if w.Code == http.StatusInternalServerError || !json.Valid(w.Body.Bytes()) {
			t.Errorf("%q: %d %s", body, w.Code, w.Body)
		}
	})
}

// discardedAnswer is a ResponseWriter that costs nothing.
type discardedAnswer struct {
	header http.Header
	status int
}

func (d *discardedAnswer) Header() http.Header              { return d.header }
func (d *discardedAnswer) Write(data []byte) (int, error)   { return len(data), nil }
func (d *discardedAnswer) SetReadDeadline(time.Time) error  { return nil }
func (d *discardedAnswer) SetWriteDeadline(time.Time) error { return nil }
func (d *discardedAnswer) WriteHeader(status int)           { d.status = status }

// BenchmarkRequestPath times the handlers and the engine without the network.
func BenchmarkRequestPath(b *testing.B) {
	h := newHarness(b)
	h.do("PUT /v1/tensors/a", "[1,2,3,4]").expect(201)
	for _, c := range []struct{ name, method, path, body string }{
		{"empty", "GET", "/v2/health/live", ""},
		{"fetch", "POST", "/v1/ops/add", `{"inputs":["a","a"]}`},
		{"store", "POST", "/v1/ops/add", `{"inputs":["a","a"],"store":["b"]}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			request := httptest.NewRequestWithContext(b.Context(), c.method, c.path, strings.NewReader(c.body))
			for b.Loop() {
				w := &discardedAnswer{header: http.Header{}}
				request.Body = io.NopCloser(strings.NewReader(c.body))
				h.ServeHTTP(w, request)
				if w.status != http.StatusOK {
					b.Fatalf("status %d", w.status)
				}
			}
		})
	}
}
