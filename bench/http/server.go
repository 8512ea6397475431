package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// server is a running binary and one kept-alive connection to it.
type server struct {
	*connection
	process *exec.Cmd
}

var listening = regexp.MustCompile(`msg=listening url=http://(\S+)`)

func startServer(binary string, arguments ...string) (*server, error) {
	s := &server{process: exec.Command(binary, append([]string{"serve", "--addr", "127.0.0.1:0"}, arguments...)...)}
	log, err := s.process.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	var seen []string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			if s.connection, err = dial(match[1]); err != nil {
				s.stop()
			}
			return s, err
		}
		seen = append(seen, lines.Text())
	}
	return nil, errors.Join(fmt.Errorf("the server did not start: %s", strings.Join(seen, "\n")), s.process.Wait())
}

func (s *server) stop() {
	if s.connection != nil {
		_ = s.conn.Close()
	}
	_ = s.process.Process.Signal(syscall.SIGTERM)
	_ = s.process.Wait()
}

var residentLine = regexp.MustCompile(`VmRSS:\s+(\d+) kB`)

// resident returns the process's resident bytes.
func (s *server) resident() (int, error) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	match := residentLine.FindSubmatch(status)
	if match == nil {
		return 0, errors.New("/proc does not give the server's resident memory")
	}
	kilobytes, err := strconv.Atoi(string(match[1]))
	return kilobytes << 10, err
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
