package handlers

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/tensor"
)

const formType = "Content-Type: application/x-www-form-urlencoded"

func fileOf(t testing.TB, format tensor.Format, content *tensor.Tensor) string {
	t.Helper()
	var file bytes.Buffer
	if err := tensor.Write(&file, format, content); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestTensorLifecycle(t *testing.T) {
	h := newHarness(t)
	first := h.do("PUT /v1/tensors/a", "[[1,2],[3,4]]").
		expect(201, `{"name":"a","dtype":"float32","shape":[2,2],"device":"cpu","bytes":16,`, `"persisted":false`, `"reason_code":"no_driver"`).
		expectHeaders("X-Backend-Requested: auto", "X-Backend-Executed: cpu", "X-Backend-Reason-Code: no_driver")
	tag := first.Header.Get("ETag")
	h.do("GET /v1/tensors/a", "").expect(200, `"version":`+strings.Trim(tag, `"`)).expectHeaders("ETag: " + tag)
	h.do("GET /v1/tensors/a/data", "", "If-None-Match: "+tag).expect(304)

	h.do("PUT /v1/tensors/a", "[0]", "If-None-Match: *").expect(412, "precondition_failed")
	h.do("PUT /v1/tensors/a", "[0]", `If-Match: "1", "junk"`).expect(412)
	h.do("PUT /v1/tensors/b", "[0]", "If-Match: *").expect(412)
	h.do("DELETE /v1/tensors/a", "", `If-Match: "1"`).expect(412)
	h.do("GET /v1/tensors/a/data", "").expect(200, `{"dtype":"float32","shape":[2,2],"data":[1,2,3,4]}`)

	h.do("PUT /v1/tensors/a?dtype=INT64", "[9007199254740993]", "If-Match: W/"+tag).expect(200)
	h.do("GET /v1/tensors/a/data", "", "If-None-Match: "+tag).expect(200, `"data":[9007199254740993]`)
	h.do("GET /v1/tensors/a/data", "", "If-Match: "+tag).expect(412)
	h.do("DELETE /v1/tensors/a", "").expect(204)
	for _, line := range []string{"GET /v1/tensors/a", "GET /v1/tensors/a/data", "DELETE /v1/tensors/a"} {
		h.do(line, "").expect(404, `"code":"tensor_not_found"`)
	}
}

func TestEveryFormatGoesUpAndComesDown(t *testing.T) {
	h := newHarness(t)
	long := tensor.New(tensor.Float32, tensor.Shape{300, 200}) // its text is streamed
	for i := range long.Len() {
		long.SetFloat(i, float64(i)/7)
	}
	for _, content := range []*tensor.Tensor{tensor.Of[float32](tensor.Shape{2, 2}, 1, 2.5, -3, 4), long, tensor.New(tensor.Float32, tensor.Shape{2, 0})} {
		shape := strings.Trim(content.Shape.String(), "[]")
		for format, contentType := range contentTypes {
			file, query := fileOf(t, format, content), ""
			if format == tensor.Raw {
				query = "?format=raw&dtype=float32&shape=" + shape
			} else if file == "" {
				continue // CSV cannot say that there are no columns
			}
			if format == tensor.CSV {
				query = "?header=false"
			}
			h.do("PUT /v1/tensors/data"+query, file, formType).expect(201, `"shape":[`+shape+`]`)
			for _, got := range []*answer{
				h.do("GET /v1/tensors/data/data?format="+string(format), ""),
				h.do("GET /v1/tensors/data/data", "", "Accept: */*;q=0.1, application/json;q=0.5, "+contentType),
			} {
				got.expect(200).expectHeaders("Content-Type: "+contentType, "X-Tensor-Shape: "+shape)
				if got.body != file {
					t.Errorf("%s of shape %s came back as %.80q", format, shape, got.body)
				}
			}
			h.do("DELETE /v1/tensors/data", "").expect(204)
		}
	}
}

func TestDownloadParts(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/a?dtype=uint8", "[[1,2],[3,4],[5,6]]").expect(201)
	for rows, want := range map[string]string{"0:1": `[1,2],"data":[1,2]`, "1:": `[2,2],"data":[3,4,5,6]`, "-1:99": `[1,2],"data":[5,6]`, "2:1": `[0,2],"data":[]`} {
		h.do("GET /v1/tensors/a/data?rows="+rows, "").expect(200, want)
	}
	h.do("GET /v1/tensors/a/data?encoding=base64&rows=:1", "").expect(200, `"base64":"AQI="`)
	h.do("HEAD /v1/tensors/a/data?format=raw", "").expect(200).expectHeaders("Content-Length: 6", "X-Tensor-Dtype: uint8")
	for _, query := range []string{"rows=1", "rows=a:b", "rows=0:2:1", "format=xml", "encoding=hex", "format=npy&encoding=base64"} {
		h.do("GET /v1/tensors/a/data?"+query, "").expect(400)
	}
}

func TestListPages(t *testing.T) {
	h := newHarness(t)
	h.do("GET /v1/tensors", "").expect(200, `{"tensors":[]}`)
	for _, name := range []string{"p.c", "p.a", "q", "p.b"} {
		h.do("PUT /v1/tensors/"+name, "[1]").expect(201)
	}
	h.do("GET /v1/tensors?prefix=p.&limit=2", "").expect(200, `[{"name":"p.a"`, `{"name":"p.b"`, `],"next":"p.b"}`)
	h.do("GET /v1/tensors?prefix=p.&limit=2&after=p.b", "").expect(200, `[{"name":"p.c"`, `false}]}`)
	h.do("GET /v1/tensors?limit=0", "").expect(400, "limit")
}

func TestBadUploadsChangeNothing(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/a", "[7]").expect(201)
	npy := fileOf(t, tensor.NPY, tensor.Of[float32](tensor.Shape{2}, 1, 2))
	for _, c := range []struct{ target, body, header, want string }{
		{"a", `{"shape":"-1","data":[1]}`, "", `\"shape\"`},
		{"a", `{"data":[{"b64":"AA=="}]}`, "", `\"data[0]\"`},
		{"a", `{"data":[[1],[2,3]]}`, formType, "ragged"},
		{"a", `{"shape":[4294967296,4294967296],"data":[1]}`, "", "too many elements"},
		{"a", "[[[[[[[[[[[[[1]]]]]]]]]]]]]", "", "--max-rank"},
		{"a", "[16777217]", "", "int64"},
		{"a", "", "", "empty"},
		{"a", "1,23,4", formType, "curl -T file"},
		{"a", "123", formType, "curl -T file"},
		{"a", strings.ReplaceAll(npy, "\n", ""), formType, "curl -T file"},
		{"a", strings.NewReplacer("\n", "", "\x00", "").Replace(npy), formType, "curl -T file"},
		{"a", npy[:len(npy)-1], "", "cut off"},
		{"a", "1,2\n3,x\n", formType, `row 2, column 2: \"x\" is not a number"`},
		{"a", "[1]", "Content-Encoding: gzip", "does not unpack"},
		{"a", "[1]", "X-Session:", "X-Session"},
		{"a?dtype=int8", fileOf(t, tensor.NPY, tensor.Of[int64](tensor.Shape{1}, 300)), "", "cannot hold 300"},
		{"a?format=raw&dtype=int8&shape=-1,4", "1234", "", "negative"},
		{"a?strcit=true", "[1]", "", `\"strcit\"`},
		{"a?strict=maybe", "[1]", "", "strict"},
		{"a?device=tpu", "[1]", "", "tpu"},
		{"a?device=cpu&device=cuda", "[1]", "", "more than once"},
		{"a?ttl=10", "[1]", "", "10m"},
		{"a?persist=true", "[1]", "", "--data"},
		{"", "[1]", "", "cannot name a tensor"},
		{".a", "[1]", "", "cannot name a tensor"},
		{"a/b", "[1]", "", "cannot name a tensor"},
		{"a%2Fb", "[1]", "", `\"a/b\"`},
		{"a%0A%1B", "[1]", "", `a\\n\\x1b`},
		{strings.Repeat("a", 201), "[1]", "", "1 to 200"},
	} {
		var headers []string
		if c.header != "" {
			headers = append(headers, c.header)
		}
		h.do("PUT /v1/tensors/"+c.target, c.body, headers...).expect(400, c.want)
	}
	h.do("PUT /v1/tensors/a?strict=true", "[1]").expect(503, "strict_fallback").expectHeaders("X-Backend-Executed: none")
	h.do("PUT /v1/tensors/a", "[1]", "Content-Encoding: br").expect(415)
	h.do("GET /v1/tensors/a/data", "").expect(200, `"data":[7]`)
	if list := h.do("GET /v1/tensors", ""); strings.Count(list.body, `"name"`) != 1 {
		t.Errorf("more was stored: %s", list.body)
	}
	h.expectOnlyTensorsHoldMemory()
}

// expectOnlyTensorsHoldMemory waits for handlers to end, which may be after their answers have arrived.
func (h *harness) expectOnlyTensorsHoldMemory() {
	h.t.Helper()
	h.eventually("requests have released their memory", func() bool {
		used, kept, _ := h.HostMemory.Usage()
		return used == kept
	})
}

func (h *harness) eventually(what string, holds func() bool) {
	h.t.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			h.t.Fatalf("it never came about that %s", what)
		}
	}
}

func TestWrongRoutes(t *testing.T) {
	h := newHarness(t)
	h.do("GET /v1/nothing", "").expect(404, `"code":"not_found"`)
	h.do("POST /v1/tensors/a", "[1]").expect(405, "method_not_allowed").expectHeaders("Allow: GET, HEAD, PUT, DELETE")
	h.do("BREW /v1/run", "").expect(405)
	h.do("POST /v1/models/m:predict", "{}").expect(404, "/v2/models/m/infer")
}

func TestSessions(t *testing.T) {
	h := newHarness(t)
	const one, two = "X-Session: one", "X-Session: two"
	h.do("PUT /v1/tensors/shared", "[10]").expect(201)
	h.do("PUT /v1/tensors/x", "[1]", one).expect(201)
	h.do("PUT /v1/tensors/x", "[2]", two).expect(201)
	h.do("POST /v1/ops/add", `{"inputs":["x","shared"],"store":["y"]}`, two).expect(200)
	h.do("GET /v1/tensors/y/data", "", two).expect(200, `"data":[12]`)
	h.do("GET /v1/tensors/y", "", one).expect(404)
	h.do("GET /v1/tensors/x", "").expect(404)
	h.do("PUT /v1/tensors/shared", "[0]", one).expect(409, "name_taken")
	h.do("DELETE /v1/tensors/shared", "", one).expect(404)
	h.do("GET /v1/tensors", "", one).expect(200, `{"tensors":[{"name":"x"`, `false}]}`)
	h.do("GET /v1/tensors", "", "X-Session: a b").expect(400)
	h.do("GET /v1/sessions", "").expect(200, `{"id":"one","bytes":4,`, `{"id":"two","bytes":8,`)
	h.do("DELETE /v1/sessions/two", "").expect(204)
	h.do("DELETE /v1/sessions/two", "").expect(404, "session_not_found")
	h.do("GET /v1/tensors/x", "", two).expect(404)
	h.do("GET /v1/tensors/x/data", "", one).expect(200, `"data":[1]`)
}

func TestTTL(t *testing.T) {
	h := newHarness(t)
	h.do("PUT /v1/tensors/a?ttl=7d", "[1]").expect(201, `"expires_at"`)
	h.do("PUT /v1/tensors/a", "[2]").expect(200, `"expires_at"`)
	if kept := h.do("PUT /v1/tensors/a?ttl=0", "[3]").expect(200); strings.Contains(kept.body, "expires_at") {
		t.Errorf("ttl=0 left an expiry: %s", kept.body)
	}
	h.do("POST /v1/ops/neg", `{"inputs":["a"],"store":["b"],"ttl":"20ms"}`).expect(200, `"expires_at"`)
	h.eventually("the tensor has expired", func() bool { return h.do("GET /v1/tensors/b", "").StatusCode == http.StatusNotFound })
}

func TestPersistThenServeReadOnly(t *testing.T) {
	data, tensors := t.TempDir(), t.TempDir()
	h := newHarness(t, func(s *setup) { s.engine.DataDir = data })
	h.do("PUT /v1/tensors/a?persist=true", "[1,2]").expect(201, `"persisted":true`)
	h.do("POST /v1/ops/neg?persist", `{"inputs":["a"],"store":["b"]}`).expect(200, `"persisted":true`)
	h.do("PUT /v1/tensors/c", "[3]").expect(201)
	h.do("PUT /v1/tensors/d?persist=true", "[1]", "X-Session: s").expect(400)
	if err := h.Engine.Close(); err != nil {
		t.Fatal(err)
	}

	if err := os.WriteFile(filepath.Join(tensors, "w.npy"), []byte(fileOf(t, tensor.NPY, tensor.Of[float32](tensor.Shape{}, 10))), 0o600); err != nil {
		t.Fatal(err)
	}
	h = newHarness(t, func(s *setup) { s.engine.DataDir, s.engine.TensorsDir, s.engine.ReadOnly = data, tensors, true })
	h.do("POST /v1/ops/mul", `{"inputs":["b","w"]}`).expect(200, `"data":[-10,-20]`)
	h.do("GET /v1/tensors/c", "").expect(404)
	h.do("PUT /v1/tensors/c", "[3]").expect(409, "read_only")
	h.do("DELETE /v1/tensors/a", "").expect(409)
	h.do("POST /v1/ops/neg", `{"inputs":["a"],"store":["c"]}`).expect(409)
	h.do("PUT /v1/tensors/c", "[3]", "X-Session: s").expect(201)
}
