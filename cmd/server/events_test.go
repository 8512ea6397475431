package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
)

func TestEventTailResumesBehindWhatItPrinted(t *testing.T) {
	// Each entry is one connection's events, or else a status.
	script := [][]string{{"hello 10"}, {"hello 20", "xid 11"}, {"503"}, {"hello 20"}, {"401"}}
	afters := make(chan string, len(script))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lines := script[len(afters)]
		afters <- r.URL.Query().Get("after")
		if r.URL.Path != "/v1/events" || r.Header.Get("Authorization") != "Bearer k" {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		if status := map[string]int{"503": 503, "401": 401}[lines[0]]; status != 0 {
			http.Error(w, `{"error": "the key is not known"}`, status)
			return
		}
		conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		for _, line := range lines {
			kind, seq, _ := strings.Cut(line, " ")
			_ = conn.WriteMessage(websocket.TextMessage, fmt.Appendf(nil, `{"type":%q,"seq":%s}`, kind, seq))
		}
	}))
	defer server.Close()

	var out strings.Builder
	tail := eventTail{url: server.URL + "/", key: "k", json: true, out: &out, status: io.Discard}
	if err := tail.run(t.Context()); err == nil || !strings.Contains(err.Error(), "401 Unauthorized: the key is not known") {
		t.Errorf("the tail ended with %v", err)
	}
	close(afters)
	var got []string
	for after := range afters {
		got = append(got, after)
	}
	if want := []string{"", "10", "11", "11", "11"}; !slices.Equal(got, want) || strings.Count(out.String(), "\n") != 4 {
		t.Errorf("it resumed after %q, want %q, and printed %s", got, want, &out)
	}
}
