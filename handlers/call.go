package handlers

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/goccy/go-json"
	"go.opentelemetry.io/otel/trace"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
)

// call is one request and its answer.
type call struct {
	server *Server
	w      http.ResponseWriter
	r      *http.Request
	route  *route
	start  time.Time
	// query holds the parameters; it is nil if there are none.
	query url.Values
	// status is set once the answer has begun. A handler that takes over the connection sets it itself.
	status int
	// held is the host memory that the request has reserved.
	held int
	// ran says where the work ran and how it went; Executed is empty until that is known.
	ran engine.Report
	// failure is the code of the error that was answered, and ended the time when it was.
	failure fault.Code
	ended   time.Time
	// id holds the request's id, in the form of a header's values.
	id [1]string
	// span is nil without an exporter.
	span trace.Span

	body   pacedBody
	answer pacedWriter
}

func (s *Server) newCall(w http.ResponseWriter, r *http.Request, rt *route) *call {
	c := &call{server: s, w: w, r: r, route: rt, start: time.Now()}
	c.body.init(c)
	w.Header()["X-Content-Type-Options"] = noSniff
	if s.draining.Load() {
		w.Header().Set("Connection", "close") // or the client might send into the connection just as it goes
	}
	return c
}

var noSniff = []string{"nosniff"}

func (c *call) context() context.Context { return c.r.Context() }

// param returns a part of the path, unescaped.
func (c *call) param(name string) string {
	value := chi.URLParam(c.r, name)
	if c.r.URL.RawPath != "" { // chi then routes on the escaped path
		if unescaped, err := url.PathUnescape(value); err == nil {
			return unescaped
		}
	}
	return value
}

// respond begins the answer and returns the writer for its body, which drops a
// client that reads too slowly. A size of -1 is unknown.
func (c *call) respond(status int, contentType string, size int64) io.Writer {
	header := c.w.Header()
	header["Content-Type"] = []string{contentType}
	if size >= 0 {
		header["Content-Length"] = []string{strconv.FormatInt(size, 10)}
	}
	c.status = status
	c.w.WriteHeader(status)
	c.answer.init(c)
	return &c.answer
}

// send answers with bytes that are ready.
func (c *call) send(status int, contentType string, body []byte) error {
	_, err := c.respond(status, contentType, int64(len(body))).Write(body)
	return err
}

const typeJSON = "application/json"

// json answers with a value as JSON.
func (c *call) json(status int, value any) error {
	text, err := json.MarshalWithOption(value, json.DisableHTMLEscape())
	if err != nil {
		return err
	}
	return c.send(status, typeJSON, append(text, '\n'))
}

// noContent answers 204.
func (c *call) noContent() error { return c.empty(http.StatusNoContent) }

// empty answers with no body.
func (c *call) empty(status int) error {
	c.status = status
	c.w.WriteHeader(status)
	return nil
}
