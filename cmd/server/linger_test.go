package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestOnlyALoneQuickClientIsWaitedFor(t *testing.T) {
	waits, quick := 0, true
	l := &lingerer{await: func(*net.TCPConn) bool { waits++; return quick }}
	first, second := &net.TCPConn{}, &net.TCPConn{}
	expect := func(what string, want, rounds int, conns ...net.Conn) {
		t.Helper()
		waits = 0
		for range rounds {
			for _, conn := range conns {
				l.stateChanged(conn, http.StateActive)
				l.stateChanged(conn, http.StateIdle)
			}
		}
		if waits != want {
			t.Errorf("%s: %d waits, want %d", what, waits, want)
		}
	}
	expect("clients in turn", 0, 10, first, second)
	expect("a lone client", 9, 10, first)
	quick = false
	expect("a slow one", 2, 2*(1+lingerRest), first)
}

func TestPipelinedRequestsAreAllAnsweredAndSeldomWaitedFor(t *testing.T) {
	const requests = 3 * lingerRest
	var inVain atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	server.Config.ConnState = (&lingerer{await: func(conn *net.TCPConn) bool {
		came := awaitBytes(conn)
		if !came {
			inVain.Add(1)
		}
		return came
	}}).stateChanged
	server.Start()
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	var all strings.Builder
	for i := range requests {
		fmt.Fprintf(&all, "GET /%d HTTP/1.1\r\nHost: localhost\r\n\r\n", i)
	}
	if _, err := io.WriteString(conn, all.String()); err != nil {
		t.Fatal(err)
	}
	answers := bufio.NewReader(conn)
	for i := range requests {
		answer, err := http.ReadResponse(answers, nil)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(answer.Body)
		answer.Body.Close()
		if err != nil || string(body) != fmt.Sprint("/", i) {
			t.Fatalf("answer %d is %q: %v", i, body, err)
		}
	}
	if n := inVain.Load(); n < 1 || n > requests/lingerRest {
		t.Errorf("%d waits were in vain", n)
	}
}
