package handlers

import (
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

// textAnswer gathers a 200 answer of unknown length. A short one goes out in one
// piece, with its length; a long one is streamed, and never held whole.
type textAnswer struct {
	// c is nil for a socket's message, which is held whole.
	c           *call
	contentType string
	// text is what has not been sent. Callers may append to it.
	text   []byte
	stream io.Writer
}

const textAnswerBytes = 64 << 10

var textAnswers = sync.Pool{New: func() any { return &textAnswer{text: make([]byte, 0, 1024)} }}

func (c *call) textAnswer(contentType string) *textAnswer {
	a := textAnswers.Get().(*textAnswer)
	*a = textAnswer{c: c, contentType: contentType, text: a.text[:0]}
	return a
}

func (a *textAnswer) Write(data []byte) (int, error) {
	if len(a.text)+len(data) <= textAnswerBytes || a.c == nil {
		a.text = append(a.text, data...)
		return len(data), nil
	}
	if a.stream == nil {
		a.stream = a.c.respond(http.StatusOK, a.contentType, -1)
	}
	if _, err := a.stream.Write(a.text); err != nil {
		return 0, err
	}
	a.text = a.text[:0]
	return a.stream.Write(data)
}

// finish sends the rest. The answer must not be used afterwards.
func (a *textAnswer) finish() error {
	if a.stream == nil {
		a.stream = a.c.respond(http.StatusOK, a.contentType, int64(len(a.text)))
	}
	_, err := a.stream.Write(a.text)
	a.c, a.stream = nil, nil
	if cap(a.text) <= 2*textAnswerBytes {
		textAnswers.Put(a)
	}
	return err
}

// tensorForm is how a client wants tensors answered.
type tensorForm struct {
	format tensor.Format
	base64 bool
}

var contentTypes = map[tensor.Format]string{
	tensor.JSON:        typeJSON,
	tensor.NPY:         "application/x-npy",
	tensor.Safetensors: "application/x-safetensors",
	tensor.CSV:         "text/csv",
	tensor.Raw:         "application/octet-stream",
}

// tensorForm reads ?format= and ?encoding=, or else Accept.
func (c *call) tensorForm() (form tensorForm, err error) {
	err = firstError(
		queryValue(c, "format", &form.format, tensor.ParseFormat),
		queryValue(c, "encoding", &form.base64, parseEncoding),
	)
	switch {
	case form.format == "" && form.base64:
		form.format = tensor.JSON
	case form.format == "":
		form.format = acceptedFormat(c.r.Header.Get("Accept"))
	case form.base64 && form.format != tensor.JSON:
		err = fault.Errorf(fault.Invalid, "encoding=base64 goes with format=json, not %s", form.format)
	}
	return form, err
}

func parseEncoding(text string) (bool, error) {
	if text != "base64" {
		return false, fmt.Errorf("unknown encoding %.40q; there is only base64", text)
	}
	return true, nil
}

// acceptedFormat picks by quality, and JSON among equals: a generated client lists every type that a route has.
func acceptedFormat(accept string) tensor.Format {
	best, bestQuality := tensor.JSON, 0.0
	if accept == "" || accept == "*/*" || accept == typeJSON {
		return best
	}
	for offer := range strings.SplitSeq(accept, ",") {
		mediaType, parameters, _ := mime.ParseMediaType(offer)
		quality, err := strconv.ParseFloat(parameters["q"], 64)
		if err != nil {
			quality = 1
		}
		for format, contentType := range contentTypes {
			named := mediaType == contentType || mediaType == "application/"+string(format)
			if named && (quality > bestQuality || quality == bestQuality && format == tensor.JSON) {
				best, bestQuality = format, quality
			}
		}
	}
	return best
}

// appendTensor adds the fields and the closing brace of a tensor's JSON object.
func (a *textAnswer) appendTensor(s *tensor.Stream, form tensorForm) error {
	a.text = appendTensorFields(a.text, "", s.DType.String(), s.Shape)
	err := s.WriteJSONField(a, form.base64)
	a.text = append(a.text, '}')
	return err
}

// newFile prepares an answer that is only tensors.
func newFile(format tensor.Format, tensors ...tensor.Named) (*tensor.File, error) {
	file, err := tensor.NewFile(format, tensors...)
	if err != nil {
		return nil, fault.Errorf(fault.Invalid, "%w", err)
	}
	return file, nil
}

// sendFile answers with tensors in a format other than JSON.
func (c *call) sendFile(format tensor.Format, tensors ...tensor.Named) error {
	file, err := newFile(format, tensors...)
	if err != nil {
		return err
	}
	if len(tensors) == 1 {
		c.describeTensor(tensors[0].Stream)
	}
	w := c.respond(http.StatusOK, contentTypes[format], file.Size)
	if c.r.Method == http.MethodHead {
		return nil
	}
	return file.Write(w)
}

// describeTensor says in headers what raw bytes and CSV cannot.
func (c *call) describeTensor(s *tensor.Stream) {
	c.w.Header().Set("X-Tensor-Dtype", s.DType.String())
	c.w.Header().Set("X-Tensor-Shape", string(appendSizes(nil, s.Shape)))
}
