// Command generate measures a built server's token loop through /v1/completions, with bench/decode_peer.py as the peer.
//
//	go run ./bench/generate -binary bin/tensord -python PYTHON [-tiny -device cpu] [-- SERVER FLAGS]
//
// Run it in the repository's root, with a Python that has PyTorch. The model has Llama 3.2 1B's shape and random weights.
// A missed target is marked, and only a failed request or a wrong answer fails the command.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/tensord/tensord/bench/launch"
)

var (
	program = flag.String("binary", "bin/tensord", "the server")
	python  = flag.String("python", "python3", "a Python with PyTorch and safetensors")
	device  = flag.String("device", "cuda", "where the server, with --strict, and the peer compute")
	tiny    = flag.Bool("tiny", false, "take a tiny model, to try this out")
	rounds  = flag.Int("rounds", 5, "how often each load is measured")
	settle  = flag.Duration("settle", 10*time.Second, "the least time under each load before it is measured, in which kernels compile")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// figures are tensord's, in milliseconds but for the rate.
type figures struct{ perToken, crowdRate, firstToken, longestWait float64 }

// verdict is what the peer says.
type verdict struct {
	Shortfall, Tolerance, Control float64
	OneMS                         float64 `json:"one_ms"`
	CrowdMS                       float64 `json:"crowd_ms"`
	ReadingMS                     float64 `json:"reading_ms"`
}

func run() error {
	folder, err := os.MkdirTemp("", "decoder")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	if _, err := callPeer(nil, "folder", folder); err != nil {
		return err
	}
	s, err := launch.Start(*program, append([]string{"--model", "m=" + folder, "--device", *device, "--strict"}, flag.Args()...), nil, os.Stderr)
	if err != nil {
		return err
	}
	l := newLoad(s.Address)
	ours, err := l.measureAll()
	if err := errors.Join(err, s.Stop()); err != nil {
		return err
	}
	var peer verdict
	output, err := callPeer(l.kept, "judge", *device)
	if err := errors.Join(err, json.Unmarshal(output, &peer)); err != nil {
		return err
	}
	report(ours, peer)
	fmt.Printf("%d answers: the worst token lies %.2g below the best logit; rounding explains %.2g, and a wrong prompt gives %.2g\n",
		len(l.kept), peer.Shortfall, peer.Tolerance, peer.Control)
	if peer.Shortfall > peer.Tolerance || peer.Control <= peer.Tolerance {
		return errors.New("an answer is wrong, or the check could not tell")
	}
	return nil
}

func callPeer(input any, args ...string) ([]byte, error) {
	if *tiny {
		args = append([]string{"--tiny"}, args...)
	}
	text, _ := json.Marshal(input)
	command := exec.Command(*python, append([]string{"bench/decode_peer.py"}, args...)...)
	command.Stdin, command.Stderr = bytes.NewReader(text), os.Stderr
	return command.Output()
}

func report(ours figures, peer verdict) {
	row := func(holds bool, format string, args ...any) {
		fmt.Printf("%-7s"+format+"\n", append([]any{map[bool]string{true: "holds", false: "MISSED"}[holds]}, args...)...)
	}
	one, peerRate := peer.OneMS/ours.perToken, crowd*1e3/peer.CrowdMS
	row(one >= 1.2, "one stream: %.3f ms a token, and the peer %.3f: %.2f times its speed (1.2)", ours.perToken, peer.OneMS, one)
	if share := peer.ReadingMS / ours.perToken; share > 0 {
		row(share >= 0.8, "one stream reads the weights at %.0f%% of the copy bandwidth (80%%)", 100*share)
	}
	row(ours.crowdRate >= 0.9*peerRate, "%d streams: %.0f tokens a second, and the peer %.0f: %.2f times its speed (0.9)", crowd, ours.crowdRate, peerRate, ours.crowdRate/peerRate)
	row(ours.firstToken <= 10, "the first token after a prompt of 512: %.2f ms (10)", ours.firstToken)
	row(ours.longestWait <= 15, "the longest wait for a token while a prompt of 4,096 joins %d streams: %.2f ms (15)", crowd, ours.longestWait)
}
