package handlers

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/go-chi/chi/v5"

	"github.com/tensord/tensord"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
)

// harness is a server on the CPU backend. It checks every answer against openapi.yaml.
type harness struct {
	*Server
	t   testing.TB
	URL string
}

// setup is what a test may change before its server starts.
type setup struct {
	service.Config
	Access      Access
	engine      engine.Config
	models      models.Config
	memoryLimit int
	// loading leaves the call of Started to the test.
	loading bool
}

var errNoDriver = fault.Errorf(fault.NoDriver, "no NVIDIA driver is installed")

func newHarness(t testing.TB, adjust ...func(*setup)) *harness {
	t.Helper()
	s := setup{memoryLimit: 256 << 20, Config: service.Config{Version: "test", Log: slog.New(slog.DiscardHandler), CPU: service.CPUInfo{Features: []string{}}}}
	s.CUDA = func() service.CUDAInfo {
		return service.CUDAInfo{UnavailableReason: new(errNoDriver.Error()), Devices: []service.GPUInfo{}}
	}
	s.engine.OpenGPUs = func() ([]backend.Backend, error) { return nil, errNoDriver }
	for _, change := range adjust {
		change(&s)
	}
	host, err := cpu.New(cpu.Options{MemoryLimit: s.memoryLimit})
	if err != nil {
		t.Fatal(err)
	}
	s.engine.CPU, s.engine.Log, s.HostMemory = host, s.Log, host.Memory()
	s.Engine, err = engine.New(s.engine)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Engine.Close() })
	s.models.Engine, s.models.Log = s.Engine, s.Log
	s.Models = models.New(s.models)
	t.Cleanup(s.Models.Close)
	h := &harness{Server: New(service.New(s.Config), s.Access), t: t}
	if !s.loading {
		h.Started()
	}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	h.URL = server.URL
	return h
}

// working returns the number of requests that compute or wait to.
func (h *harness) working() int {
	_, work := h.InFlight()
	return work
}

// answer is a response with its whole body.
type answer struct {
	*http.Response
	t    testing.TB
	body string
}

// do sends a request such as "PUT /v1/tensors/a", with headers such as "X-Session: s".
func (h *harness) do(line, body string, headers ...string) *answer {
	h.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(h.t.Context(), method, h.URL+path, strings.NewReader(body))
	if err != nil {
		h.t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ":")
		request.Header.Add(name, strings.TrimSpace(value))
		if name == "Host" {
			request.Host = strings.TrimSpace(value)
		}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		h.t.Fatalf("%s: %v", line, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		h.t.Fatalf("%s: %v", line, err)
	}
	h.checkAgainstSpec(response, text)
	return &answer{response, h.t, string(text)}
}

var loadedSpec = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromData([]byte(tensord.OpenAPI)) })

func spec(t testing.TB) *openapi3.T {
	t.Helper()
	doc, err := loadedSpec()
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func (h *harness) checkAgainstSpec(response *http.Response, body []byte) {
	h.t.Helper()
	request, doc := response.Request, spec(h.t)
	contentType := response.Header.Get("Content-Type")
	if response.StatusCode >= 400 && contentType != typeJSON {
		h.t.Errorf("%s %s: an error with Content-Type %q", request.Method, request.URL.Path, contentType)
	}
	item := doc.Paths.Value(h.router.Find(chi.NewRouteContext(), request.Method, request.URL.EscapedPath()))
	if item == nil || item.GetOperation(request.Method) == nil {
		return // TestRoutesMatchSpec shows that this is no route, or HEAD
	}
	operation := item.GetOperation(request.Method)
	if response.StatusCode < 400 {
		mediaType, _, _ := mime.ParseMediaType(contentType)
		if declared := operation.Responses.Status(response.StatusCode); declared == nil || len(body) > 0 && declared.Value.Content.Get(mediaType) == nil {
			h.t.Errorf("%s %s: the spec has no answer %d of type %q", request.Method, request.URL.Path, response.StatusCode, mediaType)
		}
	}
	const longest = 1 << 20 // checking is slow
	err := openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: &routers.Route{Spec: doc, PathItem: item, Operation: operation}},
		Status:                 response.StatusCode,
		Header:                 response.Header,
		Body:                   io.NopCloser(bytes.NewReader(body)),
		Options:                &openapi3filter.Options{ExcludeResponseBody: contentType != typeJSON || len(body) > longest},
	})
	if err != nil {
		h.t.Errorf("%s %s: the answer breaks the spec: %.1000v\n%.1000s", request.Method, request.URL.Path, err, body)
	}
}

// expect checks the status, and that the body contains each part.
func (a *answer) expect(status int, parts ...string) *answer {
	a.t.Helper()
	if a.StatusCode != status {
		a.t.Errorf("%s %.200s: status %d, want %d: %.500s", a.Request.Method, a.Request.URL.RequestURI(), a.StatusCode, status, a.body)
		return a
	}
	for _, part := range parts {
		if !strings.Contains(a.body, part) {
			a.t.Errorf("%s %.200s: the answer lacks %s: %.500s", a.Request.Method, a.Request.URL.RequestURI(), part, a.body)
		}
	}
	return a
}

// expectHeaders checks headers such as "X-Plan-Cache: hit". One with no value must be absent.
func (a *answer) expectHeaders(headers ...string) *answer {
	a.t.Helper()
	for _, header := range headers {
		name, want, _ := strings.Cut(header, ":")
		if got := a.Header.Get(name); got != strings.TrimSpace(want) {
			a.t.Errorf("%s %s: %s is %q, want %q", a.Request.Method, a.Request.URL.RequestURI(), name, got, strings.TrimSpace(want))
		}
	}
	return a
}

func (a *answer) decode(target any) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.body), target); err != nil {
		a.t.Fatalf("%v: %.500s", err, a.body)
	}
}
