//go:build linux

// Package events_test measures the built server's events, from the stub NVML to
// WebSocket clients: make build && go test -bench . -benchtime 1x ./bench/events
package events_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"

	"github.com/tensord/tensord/bench/launch"
	"github.com/tensord/tensord/internal/testing/nvmlstub"
)

type server struct {
	*nvmlstub.Stub
	*launch.Server
	b *testing.B
}

func startServer(b *testing.B, gpus int) *server {
	stub := nvmlstub.New(b, fmt.Sprint("gpus ", gpus))
	started, err := launch.Start(cmp.Or(os.Getenv("TENSORD_BINARY"), "../../bin/tensord"),
		[]string{"--health-policy", "xid:unknown=healthy"},
		[]string{"LD_LIBRARY_PATH=" + filepath.Dir(stub.Library), "CUDA_VISIBLE_DEVICES="}, io.Discard)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := started.Stop(); err != nil {
			b.Errorf("the server ended with %v", err)
		}
	})
	return &server{stub, started, b}
}

// subscribe returns a client that has read its hello.
func (s *server) subscribe() *websocket.Conn {
	conn, answer, err := new(websocket.Dialer).Dial("ws://"+s.Address+"/v1/events?types=xid", nil)
	if err != nil {
		s.b.Fatal(err)
	}
	_ = answer.Body.Close()
	s.b.Cleanup(func() { _ = conn.Close() })
	if _, _, err := conn.ReadMessage(); err != nil {
		s.b.Fatal(err)
	}
	return conn
}

// cpuTime reads the server's CPU clock, which unlike /proc has no 10 ms steps.
func (s *server) cpuTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(int32(^s.PID<<3|2), &now); err != nil { // as clock_getcpuclockid does
		s.b.Fatal(err)
	}
	return time.Duration(now.Nano())
}

func (s *server) peakMB() float64 {
	peak, err := s.PeakResident()
	if err != nil {
		s.b.Fatal(err)
	}
	return float64(peak) / 1e6
}

// Each Xid has a code of its own, so that a client can tell the order.
const firstCode = 1000

func expectXid(conn *websocket.Conn, n int) error {
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	_, text, err := conn.ReadMessage()
	if err == nil && !bytes.Contains(text, fmt.Appendf(nil, `"xid":%d}`, firstCode+n)) {
		return fmt.Errorf("expected Xid %d, got %s", firstCode+n, text)
	}
	return err
}

func BenchmarkFanOut(b *testing.B) {
	const subscribers, xids = 1000, 1000
	s := startServer(b, 1)
	// The one that never reads first gets 12 MB, more than its socket holds.
	s.subscribe()
	pacer := s.subscribe()
	for n := range 30_000 {
		s.Do("event 0 8 %d", firstCode+n%xids)
		if err := expectXid(pacer, n%xids); err != nil {
			b.Fatal(err)
		}
	}
	_ = pacer.Close()
	conns := make([]*websocket.Conn, subscribers)
	for i := range conns {
		conns[i] = s.subscribe()
	}
	before := s.cpuTime()
	for b.Loop() {
		var readers sync.WaitGroup
		for _, conn := range conns {
			readers.Go(func() {
				for n := range xids {
					if err := expectXid(conn, n); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		for n := range xids {
			s.Do("event 0 8 %d", firstCode+n)
		}
		readers.Wait()
	}
	b.ReportMetric((s.cpuTime()-before).Seconds()/float64(b.N), "server-cpu-s/op")
	b.ReportMetric(s.peakMB(), "server-peak-MB")
}

// BenchmarkDelay times an Xid from before it is handed to NVML until the client
// has it. Its peer is a command to the stub that causes no event.
func BenchmarkDelay(b *testing.B) {
	s := startServer(b, 1)
	conn := s.subscribe()
	var delays, bare []time.Duration
	timed := func(into *[]time.Duration, action func()) {
		time.Sleep(2 * time.Millisecond) // a fault finds the server asleep
		start := time.Now()
		action()
		*into = append(*into, time.Since(start))
	}
	for b.Loop() {
		for n := range 1000 {
			timed(&bare, func() { s.Do("sets") })
			timed(&delays, func() {
				s.Do("event 0 8 %d", firstCode+n)
				if err := expectXid(conn, n); err != nil {
					b.Fatal(err)
				}
			})
		}
	}
	slices.Sort(delays)
	slices.Sort(bare)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1e3, "median-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1e3, "p99-ms")
	b.ReportMetric(bare[len(bare)/2].Seconds()*1e3, "bare-median-ms")
}

func BenchmarkIdle(b *testing.B) {
	for _, gpus := range []int{1, 8} {
		b.Run(fmt.Sprint("gpus=", gpus), func(b *testing.B) {
			s := startServer(b, gpus)
			s.subscribe()
			time.Sleep(time.Second)
			before := s.cpuTime()
			for b.Loop() {
				time.Sleep(20 * time.Second)
			}
			b.ReportMetric(100*(s.cpuTime()-before).Seconds()/b.Elapsed().Seconds(), "%-of-a-core")
			b.ReportMetric(s.peakMB(), "server-peak-MB")
		})
	}
}
