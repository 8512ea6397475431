//go:build cgo && linux

package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/spf13/pflag"
	"go.uber.org/goleak"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/testing/nvmlstub"
)

// faultyBackend is a device that does nothing but fail when told to.
type faultyBackend struct {
	backend.Backend
	device backend.Device
	fault  atomic.Pointer[error]
}

func (b *faultyBackend) Device() backend.Device    { return b.device }
func (b *faultyBackend) Memory() *backend.Account  { return backend.NewAccount(b.device.ID, 1) }
func (*faultyBackend) Check(context.Context) error { return nil }

func (b *faultyBackend) Fault() error {
	if fault := b.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

// serveOnStub runs the service in this process, and returns its address and its end.
func serveOnStub(ctx context.Context, t *testing.T, gpu backend.Backend, library string) (string, <-chan error) {
	t.Helper()
	var options serveOptions
	options.register(pflag.NewFlagSet("serve", pflag.PanicOnError))
	options.watch.library = library
	proc := newProcess(&options)
	logged, log := io.Pipe()
	proc.log = slog.New(slog.NewTextHandler(log, nil))
	setOTel(t)
	if err := errors.Join(attachTelemetry(ctx, proc), attachEvents(ctx, proc)); err != nil {
		t.Fatal(err)
	}
	open := proc.watched(&faultyBackend{device: backend.Device{ID: "cpu"}}, func() ([]backend.Backend, error) {
		return []backend.Backend{gpu}, nil
	})
	proc.onLoad(func(context.Context) error { _, err := open(); return err })
	ended := make(chan error, 1)
	go func() {
		err := proc.run(ctx, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		proc.close()
		_ = log.Close()
		ended <- err
	}()
	line, _ := bufio.NewReader(logged).ReadString('\n')
	go func() { _, _ = io.Copy(io.Discard, logged) }()
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line), ended
}

func threadNames(t *testing.T) string {
	t.Helper()
	files, _ := filepath.Glob("/proc/self/task/*/comm")
	var names strings.Builder
	for _, file := range files {
		name, _ := os.ReadFile(file) // a thread may end meanwhile
		names.Write(name)
	}
	return names.String()
}

func TestStickyFaultFailsTheProbesAndEndsTheProcessCleanly(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	stub := nvmlstub.New(t, "gpus 2")
	gpu := &faultyBackend{device: backend.Device{ID: "cuda:0", UUID: nvmlstub.UUID(1), GPU: true}}
	address, ended := serveOnStub(t.Context(), t, gpu, stub.Library)
	conn, answer, err := new(websocket.Dialer).Dial("ws://"+address+"/v1/events", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	defer conn.Close()
	if !strings.Contains(threadNames(t), "nvml-stub") {
		t.Error("NVML's thread is not running")
	}

	// No request is there to notice.
	sticky := errors.New("CUDA_ERROR_ILLEGAL_ADDRESS")
	gpu.fault.Store(&sticky)
	var event events.Event
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	for event.Type != events.TypeHealth {
		if err := conn.ReadJSON(&event); err != nil {
			t.Fatal(err)
		}
	}
	if event.Device != "cuda:0" || event.Severity != events.Critical || event.Data["health"] != "unhealthy" {
		t.Errorf("got %s", event.JSON())
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, probe := range []string{"live", "ready"} {
		answer, err := client.Get("http://" + address + "/v2/health/" + probe)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(answer.Body)
		_ = answer.Body.Close()
		if answer.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(body), sticky.Error()) {
			t.Errorf("%s answered %s %s", probe, answer.Status, body)
		}
	}
	if _, _, err := conn.ReadMessage(); !websocket.IsCloseError(err, websocket.CloseGoingAway) {
		t.Errorf("the subscriber got %v, want a close frame", err)
	}
	if err := <-ended; !errors.Is(err, sticky) {
		t.Errorf("the server ended with %v", err)
	}
	// A thread that waited in NVML would show as a goroutine.
	if strings.Contains(threadNames(t), "nvml-stub") {
		t.Error("NVML was not shut down")
	}
}

func TestGPUsThatComeLateAreWatchedToo(t *testing.T) {
	var options serveOptions
	options.register(pflag.NewFlagSet("serve", pflag.PanicOnError))
	options.watch.library = nvmlstub.New(t, "gpus 1").Library
	proc := newProcess(&options)
	proc.log = slog.New(slog.DiscardHandler)
	setOTel(t)
	if err := errors.Join(attachTelemetry(t.Context(), proc), attachEvents(t.Context(), proc)); err != nil {
		t.Fatal(err)
	}
	defer proc.close()
	tries := 0
	open := proc.watched(&faultyBackend{device: backend.Device{ID: "cpu"}}, func() ([]backend.Backend, error) {
		tries++
		if tries < 3 {
			return nil, backend.ErrNotYet
		}
		return []backend.Backend{&faultyBackend{device: backend.Device{ID: "cuda:0", UUID: nvmlstub.UUID(0), GPU: true}}}, nil
	})
	for _, want := range []string{"cpu", "cpu", "cpu cuda:0"} {
		_, _ = open()
		var read []string
		for _, status := range proc.config.Monitor.Devices() {
			if status.Telemetry.MemoryTotal != nil {
				read = append(read, status.ID)
			}
		}
		if got := strings.Join(read, " "); got != want {
			t.Errorf("after try %d, %q have readings", tries, got)
		}
	}
}
