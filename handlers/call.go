package handlers

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/otel/propagation"

	"github.com/tensord/tensord/internal/service"
)

// call is one request and its answer.
type call struct {
	// Scope's Status is set once the answer has begun. A handler that takes over the connection sets it itself.
	service.Scope
	server *Server
	w      http.ResponseWriter
	r      *http.Request
	// query holds the parameters; it is nil if there are none.
	query url.Values
	// id holds the request's id, in the form of a header's values.
	id [1]string

	body   pacedBody
	answer pacedWriter
}

// newCall begins a scope, which the caller ends.
func (s *Server) newCall(w http.ResponseWriter, r *http.Request, route service.Route) *call {
	c := &call{server: s, w: w, r: r}
	route.Method = methodLabel(r.Method)
	described := service.Call{
		Route: route, Sessions: r.Header["X-Session"], RequestID: r.Header.Get("X-Request-Id"),
		Client: r.RemoteAddr, Trace: propagation.HeaderCarrier(r.Header),
	}
	switch route.Subject {
	case "op":
		described.Name = c.param("op")
	case "tensor", "model":
		described.Name, described.Version = c.param("name"), c.param("version")
	}
	if s.Keys != nil {
		described.Keys = offeredKeys(r)
	}
	s.Begin(r.Context(), &c.Scope, described)
	c.body.init(c)
	header := w.Header()
	header["X-Content-Type-Options"] = noSniff
	if s.Telemetry != nil {
		c.id[0] = c.RequestID
		header["X-Request-Id"] = c.id[:]
	}
	if s.Draining() {
		header.Set("Connection", "close") // or the client might send into the connection just as it goes
	}
	return c
}

// methodLabel keeps the methods in labels few.
func methodLabel(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions, http.MethodPatch:
		return method
	}
	return "_OTHER"
}

var noSniff = []string{"nosniff"}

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
	c.setReportHeaders()
	header := c.w.Header()
	header["Content-Type"] = []string{contentType}
	if size >= 0 {
		header["Content-Length"] = []string{strconv.FormatInt(size, 10)}
	}
	c.Status = status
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
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return c.send(status, typeJSON, text.Bytes())
}

// noContent answers 204.
func (c *call) noContent() error { return c.empty(http.StatusNoContent) }

// empty answers with no body.
func (c *call) empty(status int) error {
	c.Status = status
	c.w.WriteHeader(status)
	return nil
}
