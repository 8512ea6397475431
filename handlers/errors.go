package handlers

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/tensor"
)

// The codes that arise in this package.
const (
	codeInvalid          backend.Code = "invalid_request"
	codeInvalidTensor    backend.Code = "invalid_tensor"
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
	codeCanceled         backend.Code = "canceled"
	codeInternal         backend.Code = "internal"
	codeTimeout          backend.Code = "timeout"
)

// statusClientClosed is nginx's status for a client that hung up. Only metrics see it.
const statusClientClosed = 499

// statuses is the one mapping from error codes to HTTP. The ErrorCode of
// openapi.yaml lists the same codes, which a test checks.
var statuses = map[backend.Code]int{
	codeInvalid:              http.StatusBadRequest,
	codeInvalidTensor:        http.StatusBadRequest,
	codeAnswerTooLarge:       http.StatusBadRequest,
	backend.IndexOutOfRange:  http.StatusBadRequest,
	codeUnauthorized:         http.StatusUnauthorized,
	codeForbidden:            http.StatusForbidden,
	codeNotFound:             http.StatusNotFound,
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
	codeTimeout:              http.StatusGatewayTimeout,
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
		return codeInvalidTensor
	case errors.Is(err, context.DeadlineExceeded):
		return codeTimeout
	case errors.Is(err, context.Canceled):
		return codeCanceled
	}
	return codeInternal
}

type errorBody struct {
	Error string       `json:"error"`
	Code  backend.Code `json:"code"`
}

// fail answers with an error.
func (c *call) fail(err error) {
	if c.status != 0 {
		// Part of an answer is out. Only a broken connection tells the client that it is not whole.
		panic(http.ErrAbortHandler)
	}
	body := errorBody{Error: cutShort(err.Error(), 2000), Code: codeOf(err)}
	status := statuses[body.Code]
	if status == 0 || status == http.StatusInternalServerError {
		status = http.StatusInternalServerError
		c.server.Log.Error("a request failed", "method", c.r.Method, "path", cutShort(c.r.URL.Path, 200), "error", body.Error)
	}
	switch body.Code {
	case backend.Busy:
		c.w.Header().Set("Retry-After", "1")
	case codeUnauthorized:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	}
	finish := c.body.abandon()
	_ = c.json(status, body) // nobody is left to hear that this failed
	finish()
}

func cutShort(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length], "") + "..."
}
