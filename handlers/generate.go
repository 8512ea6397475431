package handlers

import (
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/gorilla/websocket"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/tasks"
)

const (
	openAIChat        = "/v1/chat/completions"
	openAICompletions = "/v1/completions"
)

func (s *Server) generateRoutes() []route {
	return []route{
		{"POST", openAIChat, service.RoleUse, "model device strict precision", func(c *call) error { return generateText(c, chatFields, "chatcmpl-") }},
		{"POST", openAICompletions, service.RoleUse, "model device strict precision", func(c *call) error { return generateText(c, completionFields, "cmpl-") }},
	}
}

// read decodes a body, and counts the memory of its prompts.
func (b *generateBody) read(sc *service.Scope, s *jsonscan.Scanner, fields, ignored string) error {
	if !utf8.Valid(s.Rest()) {
		return errors.New("the JSON is not UTF-8")
	}
	if err := sc.Reserve(4 * len(s.Rest())); err != nil {
		return err
	}
	return b.decode(s, fields, ignored)
}

func generateText(c *call, fields, idPrefix string) error {
	given, err := c.givenOptions()
	if err != nil {
		return err
	}
	b := &generateBody{given: given, model: c.query.Get("model")}
	if err := c.decodeJSON(func(s *jsonscan.Scanner) error { return b.read(&c.Scope, s, fields, ignoredFields) }); err != nil {
		return err
	}
	v, err := c.OpenTask(b.model, tasks.Generate, false)
	if err != nil {
		return err
	}
	c.w.Header()["X-Model"] = []string{v.Model.Name}
	events := &eventWriter{c: c}
	g := &generation{generateBody: b, scope: &c.Scope, version: v, open: events.open, send: func(chunk []byte) error {
		if b.withUsage {
			chunk = append(chunk, `,"usage":null`...)
		}
		return events.send(append(chunk, '}'))
	}}
	last, err := g.run(jsonscan.AppendString(nil, idPrefix+rand.Text()))
	switch {
	case err != nil && events.w != nil: // the status is out, and OpenAI's clients raise at such an event
		_ = events.send(append(appendOpenAIFailure([]byte("{"), c.Fail(err)), '}')) // nobody is left to hear that this failed
		return nil
	case err != nil:
		return err
	case !b.stream:
		return c.send(http.StatusOK, typeJSON, c.closeObject(last))
	case b.withUsage:
		err = events.send(append(appendDecision(last, &c.Report.Decision), '}'))
	}
	return firstError(err, events.send([]byte("[DONE]")))
}

// eventWriter answers with server-sent events.
type eventWriter struct {
	c     *call
	w     io.Writer
	event []byte
}

func (e *eventWriter) open() error {
	header := e.c.w.Header()
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no") // or nginx holds the tokens back
	e.w = e.c.respond(http.StatusOK, "text/event-stream", -1)
	return e.c.body.control.Flush()
}

func (e *eventWriter) send(data []byte) error {
	e.event = append(append(append(e.event[:0], "data: "...), data...), "\n\n"...)
	_, err := e.w.Write(e.event)
	err = firstError(err, e.c.body.control.Flush())
	_ = e.c.body.control.SetWriteDeadline(time.Time{}) // the wait for a token is not the client's slowness
	if err != nil {
		return fault.Errorf(fault.Canceled, "the client has left, or reads too slowly")
	}
	return nil
}

func (x *socketMessage) decodeGeneration(m *service.Message, s *jsonscan.Scanner) error {
	x.prompted, m.Gradual = &generateBody{stream: true}, true
	return x.prompted.read(&m.Scope, s, chatFields+", "+completionFields, "id, type, "+ignoredFields)
}

// generate sends a message that says where the work runs, and then one for each chunk. The answer comes last.
func (x *socketMessage) generate(m *service.Message) error {
	v, err := m.OpenTask(x.prompted.model, tasks.Generate, false)
	if err != nil {
		return err
	}
	g := &generation{generateBody: x.prompted, scope: &m.Scope, version: v, send: func(chunk []byte) error {
		if x.socket.send(websocket.TextMessage, append(chunk, '}'), true) != nil {
			return errSocketClosed
		}
		return nil
	}}
	g.open = func() error { return g.send(appendDecision(slices.Concat(g.head, []byte("]")), &m.Report.Decision)) }
	last, err := g.run(x.idOrNull())
	x.answer.text = append(append(x.answer.text[:lengthBytes], last...), `,"done":true`...)
	return err
}
