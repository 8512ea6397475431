package handlers

import (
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
	if !c.hasRawTensors() {
		err = c.decodeJSON(func(s *jsonscan.Scanner) (err error) {
			request, err = decoder.Decode(s, nil)
			return err
		})
		return request, err
	}
	text, body, err := c.readRawTensors()
	if err != nil {
		return nil, err
	}
	if len(text) == 0 {
		name, t, err := v.RawInput(len(body))
		if err == nil && t.DType == tensor.String {
			body, err = tensor.AppendString(nil, body), c.Reserve(len(body))
		}
		if err == nil {
			t, err = oip.FromBytes(t.DType, t.Shape, body, c.Reserve)
		}
		return &oip.Request{Inputs: []oip.Input{{Name: name, Tensor: t}}, BinaryOutput: true}, err
	}
	err = c.scanJSON(text, func(s *jsonscan.Scanner) (err error) {
		request, err = decoder.Decode(s, body)
		return err
	})
	return request, err
}

func (c *call) sendInference(response *oip.Response) error {
	if err := c.Reserve(response.JSONBytes()); err != nil {
		return err
	}
	text, tensors := response.Encode()
	return c.sendRawTensors(text, tensors)
}
