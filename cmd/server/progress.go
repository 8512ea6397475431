package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
)

// progress says what a command is busy with, and for how long. Quick work shows nothing.
type progress struct {
	out io.Writer
	// terminal has one line that is rewritten and then erased; a log gets a new line now and then.
	terminal bool
}

func newProgress(command *cobra.Command) progress {
	p := progress{out: command.ErrOrStderr()}
	if file, ok := p.out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		info, err := file.Stat()
		p.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return p
}

// showProgress shows a task on standard error until done is called, which may be more than once.
func showProgress(command *cobra.Command, format string, args ...any) (done func()) {
	return newProgress(command).show(fmt.Sprintf(format, args...))
}

func (p progress) show(task string) (done func()) {
	line := p.line()
	stop := every(time.Second, func(took time.Duration) { line.show(task, took) })
	return func() {
		stop()
		line.erase()
	}
}

// progressLine is told of one task every second.
type progressLine struct {
	progress
	shown bool
}

const eraseLine = "\r\x1b[K"

func (p progress) line() *progressLine { return &progressLine{progress: p} }

func (l *progressLine) show(task string, took time.Duration) {
	switch {
	case l.terminal:
		l.shown = true
		fmt.Fprintf(l.out, "%s%.70s, %v", eraseLine, task, took) // a line that wraps could not be erased
	case took%(5*time.Second) == 0:
		fmt.Fprintf(l.out, "tensord: %s, %v\n", task, took)
	}
}

func (l *progressLine) erase() {
	if l.shown {
		l.shown = false
		fmt.Fprint(l.out, eraseLine)
	}
}

// every calls tell with the whole seconds since now, at intervals. Once stop has returned there is no further call.
func every(interval time.Duration, tell func(took time.Duration)) (stop func()) {
	start, stopped := time.Now(), make(chan struct{})
	var telling sync.WaitGroup
	telling.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				tell(time.Since(start).Round(time.Second))
			case <-stopped:
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		telling.Wait()
	})
}
