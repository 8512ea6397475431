package handlers

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

// pace holds a transfer to a least speed. Only time spent waiting for the
// client counts, so a server that is slow to take a body does not blame its sender.
type pace struct {
	allowed, waited time.Duration
	moved           int
}

func (p *pace) deadline(now time.Time) time.Time { return now.Add(p.allowed - p.waited) }

func (p *pace) record(since time.Time, bytes int) {
	p.waited += time.Since(since)
	p.moved += bytes
	if p.moved >= service.PaceBytes {
		p.waited, p.moved = 0, 0
	}
}

// pacedBody is the request's body as it came over the wire. Its errors have codes.
type pacedBody struct {
	pace
	c       *call
	control http.ResponseController
	asked   bool
	err     error // io.EOF once the body has been read
}

func (b *pacedBody) init(c *call) {
	*b = pacedBody{c: c, control: *http.NewResponseController(c.w), pace: pace{allowed: c.server.Limits.SlowClient}}
	if c.r.ContentLength == 0 {
		b.err = io.EOF
		return
	}
	// net/http reads a body that the handler ignores, and must not wait for it for ever.
	_ = b.control.SetReadDeadline(b.deadline(c.Start))
}

func (b *pacedBody) Read(buffer []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	now := time.Now()
	_ = b.control.SetReadDeadline(b.deadline(now)) // net/http clears it at the body's end
	n, err := b.c.r.Body.Read(buffer)
	b.asked = true
	b.record(now, n)
	switch {
	case err == nil, err == io.EOF:
		b.err = err
	case errors.Is(err, os.ErrDeadlineExceeded):
		b.err = fault.Errorf(fault.TooSlow, "the body arrived slower than the limit of 1 MiB in %v (--slow-client-timeout)", b.allowed)
	default:
		b.err = fault.Errorf(fault.Invalid, "the body ended early or is malformed: %v", err) // not wrapped, or it could pass for a file's end
	}
	return n, b.err
}

// skipIfSmall reads past a small body that is at hand, which keeps the connection:
// clients that came back with new ones would add to an overload.
func (b *pacedBody) skipIfSmall() {
	const largest, patience = 1 << 20, 100 * time.Millisecond
	if size := b.c.r.ContentLength; size > 0 && size <= largest && b.c.r.Header.Get("Expect") == "" {
		b.allowed = b.waited + patience
		_, _ = io.Copy(io.Discard, b) // after a failure, abandon closes the connection
	}
}

// abandon prepares for an answer that comes before the body has been read. Most
// clients send all before they listen, and would see a reset connection in place
// of the answer; so once that is written, finish drops what still comes, for a while.
func (b *pacedBody) abandon() (finish func()) {
	if b.err == io.EOF { //nolint:errorlint // set by Read
		return func() {}
	}
	b.c.w.Header().Set("Connection", "close")
	_ = b.control.EnableFullDuplex()
	return func() {
		const pause, longest = 500 * time.Millisecond, 10 * time.Second
		_ = b.control.Flush()
		if b.err == nil && (b.asked || !strings.EqualFold(b.c.r.Header.Get("Expect"), "100-continue")) {
			b.c.ReleaseAll()
			for start := time.Now(); time.Since(start) < longest; {
				_ = b.control.SetReadDeadline(time.Now().Add(pause))
				if _, err := io.CopyN(io.Discard, b.c.r.Body, 64<<10); err != nil {
					break
				}
			}
		}
		_ = b.control.SetReadDeadline(time.Now())
	}
}

// pacedWriter is the answer's body.
type pacedWriter struct {
	pace
	c *call
}

func (w *pacedWriter) init(c *call) {
	*w = pacedWriter{c: c, pace: pace{allowed: c.server.Limits.SlowClient}}
}

func (w *pacedWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		now := time.Now()
		_ = w.c.body.control.SetWriteDeadline(w.deadline(now)) // net/http clears it after the answer
		var n int
		n, err = w.c.w.Write(data[written:min(len(data), written+service.PaceBytes-w.moved)])
		w.record(now, n)
		written += n
	}
	return written, err
}
