package handlers

import (
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/internal/service"
)

const keyFile = "\ufeff# the team\r\nread secret-read\r\n\r\nUSE  secret-use # for jobs\r\nadmin secret-admin\r\nread secret/odd=\r\n"

func writeKeys(t *testing.T, file, text string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func withKeys(t *testing.T) func(*setup) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "keys")
	writeKeys(t, file, keyFile)
	keys, err := service.LoadKeys(file, "")
	if err != nil {
		t.Fatal(err)
	}
	return func(s *setup) { s.Keys = keys }
}

// requiredRole restates the documented rule, so that it does not come from the table under test.
func requiredRole(method, pattern string) service.Role {
	reads := method == http.MethodGet || method == http.MethodHead
	switch {
	case reads && (slices.Contains([]string{"/v2/health/live", "/v2/health/ready", "/health", "/openapi.yaml", "/"}, pattern) || strings.HasPrefix(pattern, "/static/")):
		return service.RoleNone
	case reads && pattern == "/v1/sessions":
		return service.RoleAdmin
	case reads && (strings.HasSuffix(pattern, "/data") || pattern == "/v1/stream"):
		return service.RoleUse
	case reads, pattern == "/v2/repository/index":
		return service.RoleRead
	case regexp.MustCompile(`^/v1/(tensors|sessions|ops|run|plan)|/infer$`).MatchString(pattern),
		regexp.MustCompile(`^/(|decode|embed|embed_all|predict|similarity|tokenize|v1/embeddings|v1/(chat/)?completions|(v[12]/)?rerank)$`).MatchString(pattern):
		return service.RoleUse
	}
	return service.RoleAdmin
}

func TestEveryRouteChecksItsKey(t *testing.T) {
	h, recorded := newRecordedHarness(t, withKeys(t))
	walked := 0
	err := chi.Walk(h.router, func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		walked++
		line, need := method+" "+regexp.MustCompile(`\{[^}]*\}|\*`).ReplaceAllString(pattern, "1"), requiredRole(method, pattern)
		for header, have := range map[string]service.Role{
			"X-No-Key: 1": service.RoleNone, "Authorization: Bearer secret-wrong": service.RoleNone, "Authorization: Basic secret-admin": service.RoleNone,
			"Authorization: Bearer": service.RoleNone, "Sec-WebSocket-Protocol: secret-admin": service.RoleNone,
			"Authorization: Bearer secret-read": service.RoleRead, "Authorization: bearer secret-use": service.RoleUse, "Authorization: Bearer secret-admin": service.RoleAdmin,
		} {
			switch got := h.do(line, "", header); {
			case strings.Contains(got.body, "secret"):
				t.Errorf("%s: a key in the answer: %s", line, got.body)
			case have < need && have == service.RoleNone:
				got.expect(401).expectHeaders("WWW-Authenticate: Bearer")
			case have < need:
				got.expect(403)
			case slices.Contains([]int{401, 403, 500}, got.StatusCode):
				t.Errorf("%s with %s: %d %s", line, header, got.StatusCode, got.body)
			}
		}
		return nil
	})
	if err != nil || walked < len(h.routes()) {
		t.Errorf("walked %d routes: %v", walked, err)
	}
	const admin = "Authorization: Bearer secret-admin"
	shown := h.do("GET /v1/tensors?api_key=secret-admin", "").expect(401).body +
		h.do("GET /v1/tensors?api_key=secret-admin", "", admin).expect(400).body +
		h.do("PUT /v1/tensors/a", "[1]", admin, "X-Session: secret-session").body +
		h.do("DELETE /v1/sessions/secret-session", "", admin).expect(204).body
	h.do("GET /secret-admin", "").expect(404)
	h.settle()
	shown += h.do("GET /metrics", "", admin).expect(200).body + recorded.everything(t)
	if at := strings.Index(shown, "secret"); at >= 0 {
		t.Errorf("a key or a session's id is in an answer, the metrics, the log or a span: %.400s", shown[max(at-200, 0):])
	}
	if len(recorded.Ended()) < walked || strings.Count(shown, `"msg":"request"`) < walked {
		t.Errorf("%d routes left only %d spans, or too short a log", walked, len(recorded.Ended()))
	}
}

func TestWebSocketCarriesItsKeyAsSubprotocol(t *testing.T) {
	h := newHarness(t, withKeys(t))
	for offered, status := range map[string]int{
		"bearer secret-read": 101, "bearer base64url." + base64.RawURLEncoding.EncodeToString([]byte("secret/odd=")): 101, "bearer secret-wrong": 401,
	} {
		dialer := websocket.Dialer{Subprotocols: strings.Fields(offered)}
		conn, response, err := dialer.Dial("ws"+strings.TrimPrefix(h.URL, "http")+"/v1/events", nil)
		if response == nil || response.StatusCode != status || conn != nil && conn.Subprotocol() != "bearer" {
			t.Fatalf("%s: %v, %v", offered, response, err)
		}
		_ = response.Body.Close()
		if conn != nil {
			_ = conn.Close()
		}
	}
}

func TestOtherOriginsCanNeitherWriteNorRead(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.Access.Origins = []string{"https://app.example/"} })
	for _, headers := range [][]string{
		{"Origin: https://other.example"}, {"Origin: null"}, {"Origin: https://app.example.other.example"}, {"Origin: http://127.0.0.1:1"},
		{"Sec-Fetch-Site: cross-site"}, {"Sec-Fetch-Site: same-site"}, {"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"},
	} {
		for _, line := range []string{"PUT /v1/tensors/a", "GET /v1/tensors", "OPTIONS /v1/run", "GET /v1/events"} {
			h.do(line, "[1]", headers...).expect(403, "--allow-origin").expectHeaders("Access-Control-Allow-Origin:")
		}
	}
	h.do("GET /v1/tensors", "", "Origin: "+h.URL).expect(200, `"tensors":[]`)
	h.do("GET /v1/tensors", "", "Origin: https://proxy.example", "Sec-Fetch-Site: same-origin").expect(200)
	h.do("GET /openapi.yaml", "", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document").expect(200)

	const allowed = "Origin: https://app.example"
	h.do("OPTIONS /v1/run", "", allowed, "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: authorization").
		expect(204).expectHeaders("Access-Control-Allow-Origin: https://app.example", "Access-Control-Allow-Headers: authorization")
	h.do("PUT /v1/tensors/a", "[1]", allowed, "Sec-Fetch-Site: cross-site").expect(201).expectHeaders("Access-Control-Expose-Headers: *")
}

// The requests go to the test's own server; only their Host header differs.
func TestHostCheck(t *testing.T) {
	h := newHarness(t, func(s *setup) { s.Access = Access{CheckHost: true, Hosts: []string{"gpu.example"}} })
	for host, status := range map[string]int{
		"localhost:8000": 200, "LOCALHOST": 200, "127.0.0.1": 200, "[::1]:8000": 200, "gpu.example:8000": 200,
		"other.example": 403, "localhost.other.example": 403, "127.0.0.1.other.example:8000": 403,
	} {
		h.do("GET /v1/tensors", "", "Host: "+host, "Origin: http://"+host).expect(status)
	}
}
