// Command http measures a built server from outside, over loopback: a small
// operation against an empty request, a large upload against a server that drops
// it, the time from process start to the first answer, and idle memory.
//
//	go run ./bench/http -binary bin/tensord -device cuda
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"time"

	"github.com/tensord/tensord/tensor"
)

var (
	binary     = flag.String("binary", "bin/tensord", "the server")
	device     = flag.String("device", "cuda", "where it computes, with --strict")
	requests   = flag.Int("requests", 10000, "requests of each kind")
	uploadSize = flag.Int("upload", 1024, "MiB to upload")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	cache, err := os.MkdirTemp("", "kernels")
	if err != nil {
		return err
	}
	defer os.RemoveAll(cache)
	arguments := []string{"--device", *device, "--strict", "--cache", cache}
	if err := measureStart(arguments); err != nil {
		return err
	}
	s, err := startServer(arguments)
	if err != nil {
		return err
	}
	defer s.stop()
	for _, measure := range []func(*server) error{measureIdle, measureSmallOps, measureUpload} {
		if err := measure(s); err != nil {
			return err
		}
	}
	return nil
}

func percentile(times []time.Duration, share float64) time.Duration {
	slices.Sort(times)
	return times[int(share*float64(len(times)-1))]
}

// measureStart runs each request once with an empty kernel cache, and then five times.
func measureStart(arguments []string) error {
	executed := `}],"stored":[],"backend":{"requested":"` + *device + `","executed":"` + *device
	for _, first := range []exchange{
		newExchange("POST /v1/ops/add", `"data":[4,6]`+executed, []byte(`{"inputs":[[1,2],[3,4]]}`)),
		newExchange("POST /v1/ops/matmul", `"data":[19,22,43,50]`+executed, []byte(`{"inputs":[[[1,2],[3,4]],[[5,6],[7,8]]]}`)),
	} {
		var times []time.Duration
		for range 6 {
			start := time.Now()
			s, err := startServer(arguments)
			if err != nil {
				return err
			}
			err = s.do(first)
			times = append(times, time.Since(start))
			s.stop()
			if err != nil {
				return err
			}
		}
		fmt.Printf("process start to the answer of %s: median %.3f s; %.3f s with an empty kernel cache\n",
			first.line, percentile(times[1:], 0.5).Seconds(), times[0].Seconds())
	}
	return nil
}

func measureIdle(s *server) error {
	if err := s.do(newExchange("GET /v1/tensors", "tensors")); err != nil {
		return err
	}
	time.Sleep(time.Second)
	resident, err := s.Resident()
	fmt.Printf("idle: %.1f MB resident\n", float64(resident)/1e6)
	return err
}

// measureSmallOps alternates blocks of each kind, so that all see the same machine.
func measureSmallOps(s *server) error {
	const block = 100
	stored := newExchange("GET /v1/tensors/c/data", `"data":[11,22,33,44]`)
	kinds := []struct {
		name string
		exchange
		times []time.Duration
	}{
		{name: "empty request", exchange: newExchange("GET /v2/health/live", "true")},
		{name: "add of stored tensors, stored", exchange: newExchange("POST /v1/ops/add", `"stored":[{"name":"c"`, []byte(`{"inputs":["a","b"],"store":["c"]}`))},
		{name: "add of stored tensors, fetched", exchange: newExchange("POST /v1/ops/add", string(stored.want), []byte(`{"inputs":["a","b"]}`))},
	}
	if err := s.do(newExchange("PUT /v1/tensors/a", "", []byte("[1,2,3,4]")), newExchange("PUT /v1/tensors/b", "", []byte("[10,20,30,40]"))); err != nil {
		return err
	}
	for round := range 1 + max(*requests/block, 1) {
		for i := range kinds {
			for range block {
				start := time.Now()
				if err := s.do(kinds[i].exchange); err != nil {
					return err
				}
				if round > 0 {
					kinds[i].times = append(kinds[i].times, time.Since(start))
				}
			}
		}
	}
	for _, kind := range kinds {
		median := percentile(kind.times, 0.5)
		fmt.Printf("%s: median %d µs, p99 %d µs; %d µs above an empty request\n", kind.name,
			median.Microseconds(), percentile(kind.times, 0.99).Microseconds(), (median - percentile(kinds[0].times, 0.5)).Microseconds())
	}
	return s.do(stored)
}

func measureUpload(s *server) error {
	const rounds = 3
	content, sum := tensor.New(tensor.Int32, tensor.Shape{*uploadSize << 18}), 0
	for i := range tensor.As[int32](content.Data) {
		tensor.As[int32](content.Data)[i] = int32(i)
		sum += i
	}
	file := bytes.NewBuffer(make([]byte, 0, len(content.Data)+256))
	if err := tensor.Write(file, tensor.NPY, content); err != nil {
		return err
	}
	upload := newExchange("PUT /v1/tensors/large", "", nil, file.Bytes())
	check := newExchange("POST /v1/ops/sum", fmt.Sprintf(`"data":[%d]`, sum), []byte(`{"inputs":["large"],"attrs":{"dtype":"int64"}}`))

	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, make([]byte, 1<<20))
	}))
	defer sink.Close()
	peer, err := dial(sink.Listener.Addr().String())
	if err != nil {
		return err
	}
	defer peer.conn.Close()

	var ours, dropped []time.Duration
	growth := 0
	for range rounds {
		start := time.Now()
		if err := peer.do(upload); err != nil {
			return err
		}
		dropped = append(dropped, time.Since(start))
		grown, err := s.growthDuring(func() error {
			start := time.Now()
			defer func() { ours = append(ours, time.Since(start)) }()
			return s.do(upload)
		})
		if err != nil {
			return err
		}
		if err := s.do(check, newExchange("DELETE /v1/tensors/large", "")); err != nil {
			return err
		}
		growth = max(growth, grown)
	}
	rate := func(times []time.Duration) float64 { return float64(file.Len()) / float64(percentile(times, 0.5)) }
	fmt.Printf("upload of a %d MiB npy: median %.2f GB/s, against %.2f GB/s to a server that drops it; host memory grew by %d MiB",
		*uploadSize, rate(ours), rate(dropped), growth>>20)
	if *device == "cpu" {
		fmt.Print(", the tensor included")
	}
	fmt.Println()
	return nil
}

// growthDuring returns by how much the server's resident memory rose at its peak.
func (s *server) growthDuring(work func() error) (int, error) {
	before, err := s.Resident()
	if err != nil {
		return 0, err
	}
	done, peak := make(chan error, 1), before
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			now, readErr := s.Resident()
			return max(peak, now) - before, errors.Join(err, readErr)
		case <-time.After(10 * time.Millisecond):
			now, _ := s.Resident()
			peak = max(peak, now)
		}
	}
}
