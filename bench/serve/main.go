// Command serve measures how a built server serves the zoo's encoders over loopback: one
// client's latency on minilm, many clients' throughput on bert, twice that load, texts of mixed
// lengths, and a search of stored rows.
//
//	go run ./bench/serve -binary bin/tensord -models DIR [-peers MINILM,BERT] [-- SERVER FLAGS]
//
// DIR holds what bench/zoo.py exports. The peers are addresses of bench/serve_peer.py.
// A missed target is marked, and only a failed request or a wrong answer fails the command.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"
)

var (
	program  = flag.String("binary", "bin/tensord", "the server")
	folder   = flag.String("models", "zoo", "the folder with minilm.onnx and bert.onnx")
	device   = flag.String("device", "cuda", "where the server computes, with --strict")
	peers    = flag.String("peers", "", "addresses of the peers for minilm and bert, with a comma between")
	peerWait = flag.Duration("peer-wait", 0, "time that the peers get to open their ports; their compiling is always waited for")
	clients  = flag.Int("clients", 128, "clients that each send one row after another")
	waiting  = flag.Int("max-waiting", 4096, "the server's --max-waiting")
	span     = flag.Duration("time", time.Second, "the unit of measuring time; a whole run measures for about 15 of them")
	parts    = flag.String("parts", "latency,throughput,overload,lengths,search", "what to measure; overload needs throughput")

	texts      = flag.String("texts", "bert", "the models that get texts of mixed lengths, with commas between")
	settle     = flag.Duration("settle", 15*time.Second, "time from a server's start until its models are measured")
	peerTokens = flag.Float64("peer-tokens", 0, "the tokens a second that bench/packed_peer.py printed")
)

// referenceBatch is the batch size of bench model that throughput is compared with.
const referenceBatch = 32

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	smallPeer, largePeer, _ := strings.Cut(*peers, ",")
	if err := errors.Join(awaitPeer(smallPeer), awaitPeer(largePeer)); err != nil {
		fmt.Println("going on without the peers:", err)
		return errors.Join(err, measure("", ""))
	}
	return measure(smallPeer, largePeer)
}

func measure(smallPeer, largePeer string) (err error) {
	start := time.Now()
	if wanted("latency") || wanted("throughput") {
		err = withServer("minilm,bert", func(s *server, c *client) error { return measureOneLength(s, c, smallPeer, largePeer) })
	}
	for model := range strings.SplitSeq(*texts, ",") {
		if wanted("lengths") {
			err = errors.Join(err, withServer(model, func(s *server, c *client) error { return measureLengths(s, c, model) }))
		}
	}
	if wanted("search") {
		err = errors.Join(err, withServer("", measureSearch))
	}
	fmt.Printf("\nall this took %.0f s\n", time.Since(start).Seconds())
	return err
}

func wanted(part string) bool { return strings.Contains(*parts, part) }

func measureOneLength(s *server, c *client, smallPeer, largePeer string) error {
	err := s.settle(c, "minilm", "bert")
	if err != nil {
		return err
	}
	if wanted("latency") {
		err = measureLatency(s, smallPeer)
	}
	if wanted("throughput") {
		err = errors.Join(err, measureLoad(s, largePeer))
	}
	return err
}

// judge prints how a figure stands against its target.
func judge(holds bool, format string, args ...any) {
	verdict := "MISSED"
	if holds {
		verdict = "holds"
	}
	fmt.Printf("  %-7s%s\n", verdict, fmt.Sprintf(format, args...))
}

func note(format string, args ...any) { fmt.Printf("         %s\n", fmt.Sprintf(format, args...)) }
