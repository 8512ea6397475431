package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"
)

// client speaks just enough HTTP/1.1, without allocating, since it shares the machine with the server.
type client struct {
	conn   net.Conn
	reader *bufio.Reader
	// reply is the last answer.
	reply reply
}

// phases are those of Server-Timing, in its order.
var phases = [...]string{"decode", "queue", "compile", "run"}

type reply struct {
	status                       int
	retryAfter, closed, compiled bool
	timing                       [len(phases)]time.Duration
	// body has JSON before tensorsAt, and binary tensors from there on.
	body      []byte
	tensorsAt int
}

func dial(address string) (*client, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	return &client{conn: conn, reader: bufio.NewReader(conn)}, nil
}

func (c *client) close() { _ = c.conn.Close() }

func getRequest(path string) []byte {
	return fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive\r\n\r\n", path)
}

// send writes a whole request and reads its answer, which must have a length.
func (c *client) send(request []byte) error {
	if _, err := c.conn.Write(request); err != nil {
		return err
	}
	c.reply = reply{body: c.reply.body[:0]}
	for {
		line, err := c.reader.ReadSlice('\n')
		if err != nil {
			return err
		}
		if line = bytes.TrimSpace(line); len(line) == 0 {
			_, err := io.ReadFull(c.reader, c.reply.body)
			return err
		}
		name, value, _ := bytes.Cut(line, []byte(" "))
		c.reply.readHeader(name, value)
	}
}

func (r *reply) readHeader(name, value []byte) {
	switch string(name) {
	case "HTTP/1.1":
		r.status, _ = strconv.Atoi(string(value[:3]))
	case "Content-Length:":
		size, _ := strconv.Atoi(string(value))
		r.body = slices.Grow(r.body, size)[:size]
	case "Inference-Header-Content-Length:":
		r.tensorsAt, _ = strconv.Atoi(string(value))
	case "Retry-After:":
		r.retryAfter = true
	case "Connection:":
		r.closed = string(value) == "close"
	case "X-Plan-Cache:":
		r.compiled = string(value) == "miss"
	case "Server-Timing:":
		for i := range r.timing {
			_, value, _ = bytes.Cut(value, []byte("dur="))
			number, _, _ := bytes.Cut(value, []byte(","))
			milliseconds, _ := strconv.ParseFloat(string(number), 64)
			r.timing[i] = time.Duration(milliseconds * float64(time.Millisecond))
		}
	}
}

// succeed is send for a request that must get a 200.
func (c *client) succeed(request []byte) error {
	if err := c.send(request); err != nil {
		return err
	}
	return c.reply.refusal()
}

func (r *reply) refusal() error {
	if r.status != 200 {
		return fmt.Errorf("status %d: %.500s", r.status, r.body)
	}
	return nil
}
