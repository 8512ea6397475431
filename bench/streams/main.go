// Command streams measures a built server over its socket and gRPC, on loopback.
//
//	go run ./bench/streams -parts run,vad,live -vad silero_vad.onnx -chunks chunks.bin -peer 120us
//	go run ./bench/streams -parts bert -models zoo
//
// bench/streams_peer.py writes the chunks, and prints the peer's time. A wrong answer fails the command.
package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tensord/tensord/bench/launch"
)

var (
	program    = flag.String("binary", "bin/tensord", "the server")
	device     = flag.String("device", "cuda", "where the server computes, with --strict")
	parts      = flag.String("parts", "run,vad,live", "what to measure: run, vad, live, bert")
	span       = flag.Duration("time", 2*time.Second, "how long each figure is measured, after as long a warm-up")
	vadFile    = flag.String("vad", "silero_vad.onnx", "the model of vad and live")
	chunksFile = flag.String("chunks", "chunks.bin", "what bench/streams_peer.py wrote")
	peerTime   = flag.Duration("peer", 0, "what it printed")
	transports = flag.String("transports", "socket,grpc-stream,http", "those of vad and live")
	busy       = flag.Int("streams", 64, "streams of vad, which each send a chunk once the last is answered")
	live       = flag.Int("live", 2000, "streams of live, which each send a chunk every 32 ms")
	folder     = flag.String("models", "zoo", "the folder with the bert.onnx of bench/zoo.py")
)

func main() {
	flag.Parse()
	debug.SetGCPercent(800) // the clients' collections would count as the server's delays
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	flags := append([]string{"--grpc-addr", "127.0.0.1:0", "--device", *device, "--strict"}, flag.Args()...)
	if strings.Contains(*parts, "bert") {
		flags = append(flags, "--models", *folder, "--model-control-mode", "explicit", "--load-model", "bert", "--precision", "fp16")
	}
	s, err := launch.Start(*program, flags, nil, os.Stderr)
	if err != nil {
		return err
	}
	measures := map[string]func(*launch.Server) error{"run": measureRun, "vad": measureVAD, "live": measureLive, "bert": measureBERT}
	for part := range strings.SplitSeq(*parts, ",") {
		if measures[part] == nil {
			return errors.Join(fmt.Errorf("there is no part %q", part), s.Stop())
		}
		err = errors.Join(err, measures[part](s))
	}
	return errors.Join(err, s.Stop())
}

func request(s *launch.Server, method, path string, body []byte) ([]byte, error) {
	r, err := http.NewRequest(method, "http://"+s.Address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return nil, fmt.Errorf("%s %s: %s", method, path, answer)
	}
	return answer, err
}

func upload(s *launch.Server, path, file string) error {
	model, err := os.ReadFile(file)
	if err == nil {
		_, err = request(s, http.MethodPut, path, model)
	}
	return err
}

// processorTime returns what the server has used so far.
func processorTime(s *launch.Server) time.Duration {
	const tick = 10 * time.Millisecond
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.PID))
	var used time.Duration
	if fields := strings.Fields(string(stat)); len(fields) > 14 {
		for _, field := range fields[13:15] {
			ticks, _ := strconv.Atoi(field)
			used += time.Duration(ticks) * tick
		}
	}
	return used
}

// window is the time in which a load's answers count.
type window struct{ from, to time.Time }

// result is what a load gave in its window.
type result struct {
	times []time.Duration
	// used is the server's processor time.
	used time.Duration
}

// drive has each client ask until the window ends. ask returns when its request was due.
func drive(s *launch.Server, clients int, ask func(client, round int) (due time.Time, err error)) (result, error) {
	w := window{time.Now().Add(*span), time.Now().Add(2 * *span)}
	times, errs := make([][]time.Duration, clients), make([]error, clients)
	var working sync.WaitGroup
	for client := range clients {
		working.Go(func() {
			for round, now := 0, time.Now(); now.Before(w.to) && errs[client] == nil; round++ {
				var due time.Time
				due, errs[client] = ask(client, round)
				now = time.Now()
				if now.After(w.from) && now.Before(w.to) {
					times[client] = append(times[client], now.Sub(due))
				}
			}
		})
	}
	time.Sleep(time.Until(w.from))
	before := processorTime(s)
	time.Sleep(time.Until(w.to))
	used := processorTime(s) - before
	working.Wait()
	all := slices.Concat(times...)
	slices.Sort(all)
	if len(all) == 0 {
		errs = append(errs, errors.New("nothing was answered in time"))
	}
	return result{all, used}, cmp.Or(errs...)
}

func (r result) rate() float64 { return float64(len(r.times)) / span.Seconds() }

func (r result) percentile(share float64) time.Duration {
	return r.times[int(share*float64(len(r.times)))].Round(time.Microsecond)
}

func (r result) usedForEach() time.Duration { return r.used / time.Duration(len(r.times)) }

func (r result) String() string {
	return fmt.Sprintf("%7.0f a second, median %v, p99 %v, %v of the server's processors each",
		r.rate(), r.percentile(0.5), r.percentile(0.99), r.usedForEach().Round(100*time.Nanosecond))
}
