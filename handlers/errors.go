package handlers

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// The codes that arise in this package.
const (
	codeInvalid                       = engine.Invalid
	codeAnswerTooLarge   backend.Code = "answer_too_large"
	codeUnauthorized     backend.Code = "unauthorized"
	codeForbidden        backend.Code = "forbidden"
	codeNotFound         backend.Code = "not_found"
	codeMethodNotAllowed backend.Code = "method_not_allowed"
	codeTooSlow          backend.Code = "too_slow"
	codeBodyTooLarge     backend.Code = "body_too_large"
	codeBadEncoding      backend.Code = "unsupported_encoding"
	codeDeviceNotFound   backend.Code = "device_not_found"
	codeStillFaulty      backend.Code = "still_faulty"
	codeGPULost          backend.Code = "gpu_lost"
	codeNotLive          backend.Code = "not_live"
	codeNotReady         backend.Code = "not_ready"
	codeModelNotReady    backend.Code = "model_not_ready"
	codeCanceled         backend.Code = "canceled"
	codeInternal         backend.Code = "internal"
)

// statusClientClosed is nginx's status for a client that hung up. Only metrics see it.
const statusClientClosed = 499

// statuses is the one mapping from error codes to HTTP. The ErrorCode of
// openapi.yaml lists the same codes, which a test checks.
var statuses = map[backend.Code]int{
	codeInvalid:              http.StatusBadRequest,
	engine.UnknownOp:         http.StatusBadRequest,
	engine.TooMuchWork:       http.StatusBadRequest,
	engine.DTypeChange:       http.StatusBadRequest,
	codeAnswerTooLarge:       http.StatusBadRequest,
	backend.IndexOutOfRange:  http.StatusBadRequest,
	models.InvalidModel:      http.StatusBadRequest,
	codeModelNotReady:        http.StatusBadRequest,
	models.Unavailable:       http.StatusServiceUnavailable,
	codeUnauthorized:         http.StatusUnauthorized,
	codeForbidden:            http.StatusForbidden,
	codeNotFound:             http.StatusNotFound,
	store.NotFound:           http.StatusNotFound,
	store.SessionNotFound:    http.StatusNotFound,
	engine.ModelNotFound:     http.StatusNotFound,
	store.NameTaken:          http.StatusConflict,
	store.ReadOnly:           http.StatusConflict,
	store.PreconditionFailed: http.StatusPreconditionFailed,
	codeMethodNotAllowed:     http.StatusMethodNotAllowed,
	codeDeviceNotFound:       http.StatusNotFound,
	codeStillFaulty:          http.StatusConflict,
	codeGPULost:              http.StatusGone,
	codeNotLive:              http.StatusServiceUnavailable,
	codeNotReady:             http.StatusServiceUnavailable,
	codeTooSlow:              http.StatusRequestTimeout,
	backend.DeviceFailed:     http.StatusGone,
	codeBodyTooLarge:         http.StatusRequestEntityTooLarge,
	codeBadEncoding:          http.StatusUnsupportedMediaType,
	backend.UnsupportedOp:    http.StatusUnprocessableEntity,
	backend.UnsupportedDType: http.StatusUnprocessableEntity,
	codeCanceled:             statusClientClosed,
	codeInternal:             http.StatusInternalServerError,
	backend.Busy:             http.StatusServiceUnavailable,
	backend.NotBuilt:         http.StatusServiceUnavailable,
	backend.NoDriver:         http.StatusServiceUnavailable,
	backend.NoDevice:         http.StatusServiceUnavailable,
	backend.MissingLibrary:   http.StatusServiceUnavailable,
	engine.Timeout:           http.StatusGatewayTimeout,
	engine.StrictFallback:    http.StatusServiceUnavailable, // but see statusOf
	store.TooMany:            http.StatusInsufficientStorage,
	store.DiskFull:           http.StatusInsufficientStorage,
	backend.OutOfMemory:      http.StatusInsufficientStorage,
}

var errPanicked = refuse(codeInternal, "the server hit a fault of its own; its log has the details")

// refuse returns an error with a code. Text from the request goes in as %.200q or shorter.
func refuse(code backend.Code, format string, args ...any) error {
	return backend.Errorf(code, format, args...)
}

// badRequest gives the code invalid_request to an error that has none. It passes nil through.
func badRequest(err error) error {
	if err == nil || codeOf(err) != codeInternal {
		return err
	}
	return &backend.Error{Code: codeInvalid, Err: err}
}

func codeOf(err error) backend.Code {
	switch code := backend.CodeOf(err); {
	case code != "":
		return code
	case errors.Is(err, tensor.ErrInvalid):
		return codeInvalid
	case errors.Is(err, context.DeadlineExceeded):
		return engine.Timeout
	case errors.Is(err, context.Canceled):
		return codeCanceled
	}
	return codeInternal
}

// inPath marks an error about something that the URL's path names, which makes it a 404.
type inPath struct{ error }

func (e inPath) Unwrap() error { return e.error }

func statusOf(err error) int {
	code := codeOf(err)
	if _, ok := errors.AsType[inPath](err); ok {
		code = codeNotFound
	}
	if refusal, ok := errors.AsType[*engine.Refusal](err); ok {
		switch refusal.ReasonCode {
		case backend.UnsupportedOp, backend.UnsupportedDType, backend.OutOfMemory:
			code = refusal.ReasonCode
		}
	}
	return cmp.Or(statuses[code], http.StatusInternalServerError)
}

// fail answers with an error.
func (c *call) fail(err error) {
	if c.status != 0 {
		c.failure = cmp.Or(backend.CodeOf(err), codeCanceled) // a write fails without a code
		// Part of an answer is out. Only a broken connection tells the client that it is not whole.
		panic(http.ErrAbortHandler)
	}
	message, code, status := cutShort(err.Error(), 2000), codeOf(err), statusOf(err)
	if c.failure = code; status == http.StatusInternalServerError {
		c.logger().Error("a request failed", "error", message)
	}
	switch code {
	case backend.Busy:
		c.w.Header().Set("Retry-After", "1")
		c.body.skipIfSmall()
	case codeUnauthorized:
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
