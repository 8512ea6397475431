package main

import (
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
	"time"

	"github.com/tensord/tensord/bench/launch"
)

// server is a running tensord.
type server struct {
	*launch.Server
	start time.Time
}

func computing() []string { return []string{"--device", *device, "--strict", "--precision", "fp16"} }

// withServer runs a measurement on a fresh server that has some models, named with commas between.
func withServer(models string, measure func(*server, *client) error) error {
	start := time.Now()
	started, err := launch.Start(*program, slices.Concat([]string{
		"--max-waiting", strconv.Itoa(*waiting),
		"--models", *folder, "--model-control-mode", "explicit", "--load-model=" + models,
	}, computing(), flag.Args()), nil, os.Stderr)
	if err != nil {
		return err
	}
	s := &server{started, start}
	defer func() { _ = s.Stop() }()
	c, err := dial(s.Address)
	if err != nil {
		return err
	}
	defer c.close()
	return measure(s, c)
}

// settle asks each model once, and then leaves the server the rest of -settle to plan other shapes.
func (s *server) settle(c *client, models ...string) error {
	for _, model := range models {
		if err := c.succeed(textRequest(model, 0, sequence, sequence)); err != nil {
			return err
		}
		batching, err := s.batching(model)
		if err != nil {
			return err
		}
		note("%s first answered %.1f s after the start; batching is %s", model, time.Since(s.start).Seconds(), batching)
	}
	time.Sleep(time.Until(s.start.Add(*settle)))
	return nil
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
	response, err := http.Get("http://" + s.Address + path)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// batching returns what the server says of how it batches a model.
func (s *server) batching(model string) (json.RawMessage, error) {
	var info struct{ Batching json.RawMessage }
	text, err := s.get("/v1/models/" + model)
	err = errors.Join(err, json.Unmarshal(text, &info))
	return info.Batching, err
}

// usage is what the server says of itself at one moment.
type usage struct {
	at time.Time
	// metrics has the series of /metrics.
	metrics map[string]float64
	// runs counts the runs of one model by their rows.
	runs map[int]tally
}

type tally struct{ Count, NS int }

func (s *server) usage(model string) (usage, error) {
	u := usage{at: time.Now(), metrics: map[string]float64{}, runs: map[int]tally{}}
	text, err := s.get("/v2/models/" + model + "/stats")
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
