package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/bench/launch"
	"github.com/tensord/tensord/internal/tasks"
)

// client sends requests that are already bytes, since it shares the machine with the server.
type client struct {
	net.Conn
	reader *bufio.Reader
	body   bytes.Buffer
	header http.Header
}

func dial(s *launch.Server) (*client, error) {
	conn, err := net.Dial("tcp", s.Address)
	return &client{Conn: conn, reader: bufio.NewReader(conn)}, err
}

// post returns a request, whose body is JSON unless it is given as bytes. Each header ends in a line break.
func post(path string, body any, headers string) []byte {
	data, ok := body.([]byte)
	if !ok {
		data, _ = json.Marshal(body)
	}
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s", path, headers, len(data), data)
}

// send returns the answer's body, which is valid until the next call.
func (c *client) send(request []byte) ([]byte, error) {
	if _, err := c.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	c.header = response.Header
	c.body.Reset()
	_, err = c.body.ReadFrom(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d: %.500s", response.StatusCode, c.body.Bytes())
	}
	return c.body.Bytes(), err
}

func (c *client) decode(request []byte, into any) error {
	body, err := c.send(request)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// question is a request, how much work it is, and a check of its answer.
type question struct {
	request []byte
	work    int
	check   func(body []byte) error
}

// rate returns the work that clients get done in a second, once the server has stopped making plans. Every sixteenth answer is checked.
func rate(s *launch.Server, clients int, questions []question) (float64, error) {
	var next, work, sincePlan atomic.Int64
	running, stop := context.WithCancel(context.Background())
	defer stop()
	group, running := errgroup.WithContext(running)
	for range clients {
		group.Go(func() error {
			c, err := dial(s)
			if err != nil {
				return err
			}
			defer c.Close()
			for running.Err() == nil {
				turn := int(next.Add(1))
				q := &questions[turn%len(questions)]
				body, err := c.send(q.request)
				if err == nil && turn%16 == 0 {
					err = q.check(body)
				}
				if err != nil {
					return err
				}
				work.Add(int64(q.work))
				sincePlan.Add(1)
				if c.header.Get("X-Plan-Cache") == "miss" {
					sincePlan.Store(0)
				}
			}
			return nil
		})
	}
	for start := time.Now(); running.Err() == nil && time.Since(start) < 30*time.Second; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > *settle && sincePlan.Load() > int64(8*clients) {
			break
		}
	}
	start, before := time.Now(), work.Load()
	time.Sleep(*span)
	measured := float64(work.Load()-before) / time.Since(start).Seconds()
	stop()
	return measured, group.Wait()
}

// median returns one client's time for a request, in milliseconds.
func (c *client) median(request []byte) (float64, error) {
	var times []time.Duration
	for end := time.Now().Add(*span); len(times) < 100 || time.Now().Before(end); {
		start := time.Now()
		if _, err := c.send(request); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000, nil
}

func sameDirection(got, want []float32) error {
	if cosine := tasks.Dot(got, want) / math.Sqrt(tasks.Dot(got, got)*tasks.Dot(want, want)); !(cosine >= 0.999) {
		return fmt.Errorf("a vector has a cosine of %v with the one that the CPU computes", cosine)
	}
	return nil
}
