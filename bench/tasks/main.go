// Command tasks measures a built server from raw texts and JPEGs, over loopback.
//
//	go run ./bench/tasks -binary bin/tensord [-small MODEL] [-base MODEL] [-vision MODEL] [-- SERVER FLAGS]
//
// A model is an id on the Hub or a folder; bench/tasks/folders.py makes folders of the same shapes without a network.
// A missed target is marked, and only a failed request or a wrong answer fails the command.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tensord/tensord/bench/launch"
)

var (
	program = flag.String("binary", "bin/tensord", "the server")
	small   = flag.String("small", "sentence-transformers/all-MiniLM-L6-v2", "the embedder for latency, search and start")
	base    = flag.String("base", "google-bert/bert-base-uncased", "the embedder for texts")
	vision  = flag.String("vision", "google/vit-base-patch16-224", "the classifier for images")
	photo   = flag.String("jpeg", "", "a JPEG file; without one, a made-up picture of 500 x 375")
	device  = flag.String("device", "cuda", "where the server computes, with --strict")
	clients = flag.Int("clients", 256, "clients that each send one text or image after another")
	span    = flag.Duration("time", 2*time.Second, "how long each rate is measured")
	settle  = flag.Duration("settle", 5*time.Second, "the least time under load before a rate is measured, in which kernels compile")
	parts   = flag.String("parts", "latency,search,start,texts,images", "what to measure")
)

func main() {
	flag.Parse()
	var err error
	for _, part := range []struct {
		name, model string
		measure     func(*launch.Server) error
	}{
		{"latency", *small, measureLatency},
		{"search", *small, measureSearch},
		{"start", *small, measureStart},
		{"texts", *base, measureTexts},
		{"images", *vision, measureImages},
	} {
		if slices.Contains(strings.Split(*parts, ","), part.name) {
			fmt.Printf("\n%s, %s\n", part.name, part.model)
			err = errors.Join(err, serving(part.model, part.measure))
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serving calls work with a server that has a model under the name m.
func serving(model string, work func(*launch.Server) error) error {
	flags := append([]string{"--model", "m=" + model, "--device", *device, "--strict"}, flag.Args()...)
	s, err := launch.Start(*program, flags, nil, os.Stderr)
	if err != nil {
		return err
	}
	return errors.Join(work(s), s.Stop())
}

func judge(holds bool, format string, args ...any) {
	fmt.Printf("  %-7s%s\n", map[bool]string{true: "holds", false: "MISSED"}[holds], fmt.Sprintf(format, args...))
}
