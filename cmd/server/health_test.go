package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestHealthAsksTheProbeWithOrWithoutTLS(t *testing.T) {
	for name, start := range map[string]func(http.Handler) *httptest.Server{"plain": httptest.NewServer, "TLS": httptest.NewTLSServer} {
		statuses := make(chan int, 2)
		statuses <- http.StatusServiceUnavailable
		statuses <- http.StatusOK
		server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(<-statuses)
			fmt.Fprintf(w, `{"error": "asked at %s"}`, r.URL.Path)
		}))
		addr := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "0.0.0.0", 1)
		if _, err := execute(t, "health", "--addr", addr); err == nil || !strings.Contains(err.Error(), "asked at /v2/health/ready") {
			t.Errorf("%s, not ready: %v", name, err)
		}
		if _, err := execute(t, "health", "--addr", addr); err != nil {
			t.Errorf("%s, ready: %v", name, err)
		}
		server.Close()
	}
}
