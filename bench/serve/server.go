package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// server is a running tensord.
type server struct {
	process *exec.Cmd
	address string
}

func computing() []string { return []string{"--device", *device, "--strict", "--precision", "fp16"} }

func startServer() (*server, error) {
	s := &server{process: exec.Command(*program, slices.Concat([]string{
		"serve", "--addr", "127.0.0.1:0", "--max-waiting", strconv.Itoa(*waiting),
		"--models", *folder, "--model-control-mode", "explicit", "--load-model", "minilm,bert",
	}, computing(), flag.Args())...)}
	log, err := s.process.StderrPipe()
	if err == nil {
		err = s.process.Start()
	}
	if err != nil {
		return nil, err
	}
	var seen strings.Builder
	for lines := bufio.NewReader(log); err == nil; {
		var line string
		line, err = lines.ReadString('\n')
		seen.WriteString(line)
		if _, rest, found := strings.Cut(line, "msg=listening url=http://"); found {
			s.address = strings.Fields(rest)[0]
		} else if strings.Contains(line, "msg=ready") {
			go func() { _, _ = io.Copy(os.Stderr, lines) }()
			return s, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("the server did not start:\n%s", &seen), s.process.Wait())
}

func (s *server) stop() {
	_ = s.process.Process.Signal(syscall.SIGTERM)
	_ = s.process.Wait()
}

// awaitPeer waits for a peer, which opens its port at once and answers once it has compiled its model.
func awaitPeer(address string) error {
	if address == "" {
		return nil
	}
	c, err := dial(address)
	for start := time.Now(); err != nil && time.Since(start) < *peerWait; c, err = dial(address) {
		time.Sleep(100 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	defer c.close()
	return c.succeed(emptyRequest)
}

// modelRun returns the median of tensord bench model.
func modelRun(model string, rows int) (time.Duration, error) {
	command := exec.Command(*program, slices.Concat([]string{
		"bench", "model", filepath.Join(*folder, model+".onnx"), "--json", "--time", (*span / 2).String(),
		"--shape", fmt.Sprintf("input_ids=%d,%d", rows, sequence),
	}, computing())...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	var times struct {
		Median float64 `json:"median_ms"`
	}
	if err == nil {
		err = json.Unmarshal(output, &times)
	}
	return time.Duration(times.Median * float64(time.Millisecond)), err
}

func (s *server) get(path string) ([]byte, error) {
	response, err := http.Get("http://" + s.address + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// usage is what the server says of itself at one moment.
type usage struct {
	at time.Time
	// metrics has the series of /metrics.
	metrics map[string]float64
	// runs counts the runs of bert by their rows.
	runs map[int]tally
}

type tally struct{ Count, NS int }

func (s *server) usage() (usage, error) {
	u := usage{at: time.Now(), metrics: map[string]float64{}, runs: map[int]tally{}}
	text, err := s.get("/v2/models/bert/stats")
	var stats struct {
		Models [1]struct {
			Batches []struct {
				Rows  int   `json:"batch_size"`
				Infer tally `json:"compute_infer"`
			} `json:"batch_stats"`
		} `json:"model_stats"`
	}
	if err := errors.Join(err, json.Unmarshal(text, &stats)); err != nil {
		return u, err
	}
	for _, batch := range stats.Models[0].Batches {
		u.runs[batch.Rows] = batch.Infer
	}
	text, err = s.get("/metrics")
	for line := range strings.Lines(string(text)) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), " "); found {
			u.metrics[name], _ = strconv.ParseFloat(value, 64)
		}
	}
	return u, err
}

// residentMB returns the server's resident memory, or 0 where /proc does not have it.
func (s *server) residentMB() int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.process.Process.Pid))
	var size, pages int
	_, _ = fmt.Sscan(string(text), &size, &pages)
	return pages * os.Getpagesize() / 1e6
}
