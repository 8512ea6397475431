package handlers

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/tensor"
)

func infer(c *call) error {
	v, err := c.openModel()
	if err != nil {
		return err
	}
	asked, err := c.decodeInference(v)
	if err != nil {
		return err
	}
	given, err := c.givenOptions()
	if err != nil {
		return err
	}
	response, err := c.Infer(v, asked, given)
	if err != nil {
		return err
	}
	return c.sendInference(response)
}

func (c *call) decodeInference(v *models.Version) (request *oip.Request, err error) {
	decoder := oip.Decoder{Reserve: c.Reserve}
	header := c.r.Header.Get(oip.HeaderLength)
	if header == "" {
		err = c.decodeJSON(func(s *jsonscan.Scanner) (err error) {
			request, err = decoder.Decode(s, nil)
			return err
		})
		return request, err
	}
	length, err := parseCount(header)
	if err != nil {
		return nil, fault.Errorf(fault.Invalid, "the header %s: %w", oip.HeaderLength, err)
	} else if length > c.server.Limits.JSONBytes {
		return nil, c.TextTooLarge()
	}
	body, err := c.readBinary()
	switch {
	case err != nil:
		return nil, err
	case length > len(body):
		return nil, fault.Errorf(fault.Invalid, "the header %s is %d, and the whole body has only %d bytes", oip.HeaderLength, length, len(body))
	case length == 0:
		name, t, err := v.RawInput(len(body))
		if err == nil && t.DType == tensor.String {
			body, err = tensor.AppendString(nil, body), c.Reserve(len(body))
		}
		if err == nil {
			t, err = oip.FromBytes(t.DType, t.Shape, body, c.Reserve)
		}
		return &oip.Request{Inputs: []oip.Input{{Name: name, Tensor: t}}, BinaryOutput: true}, err
	}
	err = c.scanJSON(body[:length], func(s *jsonscan.Scanner) (err error) {
		request, err = decoder.Decode(s, body[length:])
		return err
	})
	return request, err
}

func (c *call) sendInference(response *oip.Response) error {
	if err := c.Reserve(response.JSONBytes()); err != nil {
		return err
	}
	text, tensors := response.Encode()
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
