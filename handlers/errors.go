package handlers

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/service"
)

// inPath marks an error about something that the URL's path names, which makes it a 404.
type inPath struct{ error }

func (e inPath) Unwrap() error { return e.error }

// fail answers with an error.
func (c *call) fail(err error) {
	if c.Status != 0 {
		c.Failure = cmp.Or(fault.CodeOf(err), fault.Canceled) // a write fails without a code
		// Part of an answer is out. Only a broken connection tells the client that it is not whole.
		panic(http.ErrAbortHandler)
	}
	failure := c.Fail(err)
	if _, ok := errors.AsType[inPath](err); ok {
		failure.Status.HTTP = http.StatusNotFound
	}
	switch failure.Code {
	case fault.Busy:
		c.w.Header().Set("Retry-After", "1")
		c.body.skipIfSmall()
	case fault.Unauthorized:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	finish := c.body.abandon()
	text := appendFailure([]byte("{"), failure)
	if name := c.Route.Name; name == openAIEmbeddings || name == openAIChat || name == openAICompletions {
		text = appendOpenAIFailure([]byte("{"), failure)
	}
	_ = c.send(failure.Status.HTTP, typeJSON, c.closeObject(text)) // nobody is left to hear that this failed
	c.Ended = time.Now()
	finish()
}

func appendFailure(text []byte, failure service.Failure) []byte {
	text = jsonscan.AppendString(append(text, `"error":`...), failure.Message)
	return jsonscan.AppendString(append(text, `,"code":`...), string(failure.Code))
}
