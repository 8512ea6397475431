package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/tensord/tensord/bench/launch"
)

// server is a running binary and one kept-alive connection to it.
type server struct {
	*launch.Server
	*connection
}

func startServer(flags []string) (*server, error) {
	started, err := launch.Start(*binary, flags, nil, io.Discard)
	if err != nil {
		return nil, err
	}
	c, err := dial(started.Address)
	if err != nil {
		return nil, errors.Join(err, started.Stop())
	}
	return &server{started, c}, nil
}

func (s *server) stop() {
	_ = s.conn.Close()
	_ = s.Stop()
}

// connection speaks HTTP/1.1 from one goroutine, so that the client adds as little to a time as it can.
type connection struct {
	conn    net.Conn
	answers *bufio.Reader
}

func dial(address string) (*connection, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	return &connection{conn, bufio.NewReader(conn)}, nil
}

// exchange is a request, ready to send, and what its answer must contain.
type exchange struct {
	line  string
	parts [][]byte
	want  []byte
}

func newExchange(line, want string, body ...[]byte) exchange {
	size := 0
	for _, part := range body {
		size += len(part)
	}
	head := fmt.Appendf(nil, "%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", line, size)
	if len(body) > 0 {
		head, body = append(head, body[0]...), body[1:]
	}
	return exchange{line, append([][]byte{head}, body...), []byte(want)}
}

func (c *connection) do(exchanges ...exchange) error {
	for _, e := range exchanges {
		for _, part := range e.parts {
			if _, err := c.conn.Write(part); err != nil {
				return fmt.Errorf("%s: %w", e.line, err)
			}
		}
		response, err := http.ReadResponse(c.answers, nil)
		if err != nil {
			return fmt.Errorf("%s: %w", e.line, err)
		}
		body, err := io.ReadAll(response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return fmt.Errorf("%s: %w", e.line, err)
		}
		if response.StatusCode >= http.StatusMultipleChoices || !bytes.Contains(body, e.want) {
			return fmt.Errorf("%s: got %d %.300s, want %s", e.line, response.StatusCode, body, e.want)
		}
	}
	return nil
}
