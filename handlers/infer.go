package handlers

import (
	"slices"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/recycle"
	"github.com/tensord/tensord/tensor"
)

func infer(c *call) error {
	v, err := c.openModel()
	if err != nil {
		return err
	}
	asked, body, err := c.decodeInference(v)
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
	err = c.sendInference(response)
	if !slices.ContainsFunc(asked.Inputs, func(in oip.Input) bool { return in.DType == tensor.String }) { // strings stay where they are
		recycle.Put(body)
	}
	return err
}

// decodeInference also returns the memory in which raw tensors lie.
func (c *call) decodeInference(v *models.Version) (request *oip.Request, body []byte, err error) {
	decoder := oip.Decoder{Reserve: c.Reserve}
	if !c.hasRawTensors() {
		err = c.decodeJSON(func(s *jsonscan.Scanner) (err error) {
			request, err = decoder.Decode(s, nil)
			return err
		})
		return request, nil, err
	}
	text, body, err := c.readRawTensors()
	if err != nil {
		return nil, nil, err
	}
	if len(text) == 0 {
		name, t, err := v.RawInput(len(body))
		if err == nil && t.DType == tensor.String {
			body, err = tensor.AppendString(nil, body), c.Reserve(len(body))
		}
		if err == nil {
			t, err = oip.FromBytes(t.DType, t.Shape, body, c.Reserve)
		}
		return &oip.Request{Inputs: []oip.Input{{Name: name, Tensor: t}}, BinaryOutput: true}, body, err
	}
	err = c.scanJSON(text, func(s *jsonscan.Scanner) (err error) {
		request, err = decoder.Decode(s, body)
		return err
	})
	return request, body, err
}

func (c *call) sendInference(response *oip.Response) error {
	if err := c.Reserve(response.JSONBytes()); err != nil {
		return err
	}
	text, tensors := response.Encode()
	return c.sendRawTensors(text, tensors)
}
