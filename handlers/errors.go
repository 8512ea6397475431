package handlers

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

var errPanicked = fault.Errorf(fault.Internal, "the server hit a fault of its own; its log has the details")

// badRequest gives the code invalid_request to an error that has none. It passes nil through.
func badRequest(err error) error {
	if err == nil || codeOf(err) != fault.Internal {
		return err
	}
	return &fault.Error{Code: fault.Invalid, Err: err}
}

func codeOf(err error) fault.Code {
	switch code := fault.CodeOf(err); {
	case code != "":
		return code
	case errors.Is(err, tensor.ErrInvalid):
		return fault.Invalid
	case errors.Is(err, context.DeadlineExceeded):
		return fault.Timeout
	case errors.Is(err, context.Canceled):
		return fault.Canceled
	}
	return fault.Internal
}

// inPath marks an error about something that the URL's path names, which makes it a 404.
type inPath struct{ error }

func (e inPath) Unwrap() error { return e.error }

func statusOf(err error) int {
	code := codeOf(err)
	if _, ok := errors.AsType[inPath](err); ok {
		code = fault.NotFound
	}
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok {
		switch refusal.ReasonCode {
		case fault.UnsupportedOp, fault.UnsupportedDType, fault.OutOfMemory:
			code = refusal.ReasonCode
		}
	}
	return code.Status().HTTP
}

// fail answers with an error.
func (c *call) fail(err error) {
	if c.status != 0 {
		c.failure = cmp.Or(fault.CodeOf(err), fault.Canceled) // a write fails without a code
		// Part of an answer is out. Only a broken connection tells the client that it is not whole.
		panic(http.ErrAbortHandler)
	}
	message, code, status := cutShort(err.Error(), 2000), codeOf(err), statusOf(err)
	if c.failure = code; status == http.StatusInternalServerError {
		c.logger().Error("a request failed", "error", message)
	}
	switch code {
	case fault.Busy:
		c.w.Header().Set("Retry-After", "1")
		c.body.skipIfSmall()
	case fault.Unauthorized:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	finish := c.body.abandon()
	text := appendString(append(appendString([]byte(`{"error":`), message), `,"code":`...), string(code))
	_ = c.send(status, typeJSON, c.closeObject(text)) // nobody is left to hear that this failed
	c.ended = time.Now()
	finish()
}

func cutShort(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length], "") + "..."
}
