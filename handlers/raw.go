package handlers

import (
	"bytes"
	"cmp"
	"net/http"
	"strconv"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/tensor"
)

// A run or an inference, and its answer, may be JSON followed by raw tensors. A header then gives the length of the JSON.

func (c *call) hasRawTensors() bool { return c.r.Header.Get(oip.HeaderLength) != "" }

func (c *call) readRawTensors() (text, raw []byte, err error) {
	length, err := parseCount(c.r.Header.Get(oip.HeaderLength))
	if err != nil {
		return nil, nil, fault.Errorf(fault.Invalid, "the header %s: %w", oip.HeaderLength, err)
	} else if length > c.server.Limits.JSONBytes {
		return nil, nil, c.TextTooLarge()
	}
	body, err := c.readBinary()
	if err != nil {
		return nil, nil, err
	} else if length > len(body) {
		return nil, nil, fault.Errorf(fault.Invalid, "the header %s is %d, and the whole body has only %d bytes", oip.HeaderLength, length, len(body))
	}
	const longestMoved = 64 << 10
	if length > longestMoved {
		return body[:length], body[length:], nil
	}
	// At the buffer's start the tensors are aligned, which spares each a copy of its own, and the buffer can be recycled.
	text = bytes.Clone(body[:length])
	return text, body[:copy(body, body[length:])], nil
}

// appendRawOutput adds the fields and the closing brace of a run's output whose data follows the JSON.
func appendRawOutput(text []byte, output engine.Output) []byte {
	text = append(appendTensorFields(text, "", output.DType.String(), output.Shape), `"binary_data_size":`...)
	return append(strconv.AppendInt(text, int64(len(output.Data)), 10), '}')
}

// sendRawTensors answers with plain JSON if there are none.
func (c *call) sendRawTensors(text []byte, tensors [][]byte) error {
	contentType, size := typeJSON, len(text)
	if len(tensors) > 0 {
		contentType = contentTypes[tensor.Raw]
		c.w.Header().Set(oip.HeaderLength, strconv.Itoa(len(text)))
	}
	parts := append([][]byte{text}, tensors...)
	if encoding := acceptedEncoding(c.r.Header.Get("Accept-Encoding")); encoding != "" {
		return c.sendCompressed(contentType, encoding, parts)
	}
	for _, data := range tensors {
		size += len(data)
	}
	w := c.respond(http.StatusOK, contentType, int64(size))
	var err error
	for _, part := range parts {
		_, writeErr := w.Write(part)
		err = cmp.Or(err, writeErr)
	}
	return err
}
