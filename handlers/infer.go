package handlers

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/tensor"
)

func (s *Server) infer(c *call, v *models.Version) error {
	asked, err := c.decodeInference(v)
	if err != nil {
		return err
	}
	request, err := c.inference(v, asked)
	if err != nil {
		return err
	}
	result, err := v.Infer(c.context(), request)
	if c.report(&result.Report); err != nil {
		return err
	}
	response := oip.Response{ID: asked.ID, ModelName: v.Model.Name, ModelVersion: v.Model.Version, Parameters: decisionParameters(&result.Decision)}
	for _, out := range result.Outputs {
		form := asked.Form(out.Name)
		answered := oip.Output{Name: out.Name, Binary: *form.Binary, Tensor: out.Tensor}
		if form.Classes > 0 {
			if err := answered.Classify(form.Classes, v.CountsRows(len(out.Shape)), v.Labels(out.Name), c.reserve); err != nil {
				return err
			}
		}
		response.Outputs = append(response.Outputs, answered)
	}
	return c.sendInference(&response)
}

// countIfInference shows a refusal at the door among the model's failures, which is where dashboards look for an overload.
func (s *Server) countIfInference(c *call, refusal error) {
	if !strings.HasPrefix(c.r.URL.Path, "/v2/models/") {
		return
	}
	if v, err := s.Models.Open(c.param("name"), c.param("version")); err == nil {
		v.CountRefusal(refusal)
		v.Release()
	}
}

func (c *call) decodeInference(v *models.Version) (request *oip.Request, err error) {
	decoder := oip.Decoder{Reserve: c.reserve}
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
		return nil, c.textTooLarge()
	}
	body, err := c.readBinary()
	switch {
	case err != nil:
		return nil, err
	case length > len(body):
		return nil, fault.Errorf(fault.Invalid, "the header %s is %d, and the whole body has only %d bytes", oip.HeaderLength, length, len(body))
	case length == 0:
		name, t, err := v.RawInput(len(body))
		if err == nil {
			t, err = oip.FromBytes(t.DType, t.Shape, body, c.reserve)
		}
		return &oip.Request{Inputs: []oip.Input{{Name: name, Tensor: t}}, BinaryOutput: true}, err
	}
	err = c.scanJSON(body[:length], func(s *jsonscan.Scanner) (err error) {
		request, err = decoder.Decode(s, body[length:])
		return err
	})
	return request, err
}

// inferenceOptions takes each option from the parameters or the query, and else from the model.
func (c *call) inferenceOptions(v *models.Version, asked *oip.Request) (engine.Options, error) {
	session, sessionErr := c.session()
	given, err := c.givenOptions()
	err = firstError(sessionErr, err,
		parameter("device", &given.Device, asked.Device, runjson.ParseDevice),
		parameter("precision", &given.Precision, asked.Precision, backend.ParsePrecision),
		parameter("ttl", &given.TTL, asked.TTL, runjson.ParseTTL),
		flagParameter("strict", &given.Strict, asked.Strict),
		flagParameter("persist", &given.Persist, asked.Persist),
	)
	options := v.Options(given.Options(), given.Strict)
	options.Session, options.Reserve = session, c.reserve
	return options, err
}

// parameter parses text, unless it is empty, into an option that the query may have given too.
func parameter[T comparable](name string, option **T, text string, parse func(string) (T, error)) error {
	if text == "" {
		return nil
	}
	value, err := parse(text)
	if err == nil && *option != nil && **option != value {
		err = errors.New("the query says otherwise; give it once")
	}
	if *option = &value; err != nil {
		return fault.Errorf(fault.Invalid, "parameters.%s: %w", name, err)
	}
	return nil
}

func flagParameter(name string, option **bool, value *bool) error {
	if value == nil {
		return nil
	}
	return parameter(name, option, strconv.FormatBool(*value), strconv.ParseBool)
}

func (c *call) inference(v *models.Version, asked *oip.Request) (*models.Request, error) {
	options, err := c.inferenceOptions(v, asked)
	if err != nil {
		return nil, err
	}
	r := &models.Request{Inference: engine.Inference{Options: options, Store: asked.Store}, Priority: asked.Priority, Timeout: asked.Timeout}
	r.Inputs = make([]engine.Input, 0, len(asked.Inputs)+len(asked.Stored))
	for _, in := range asked.Inputs {
		r.Inputs = append(r.Inputs, engine.Input{Name: in.Name, Operand: engine.Operand{Tensor: in.Tensor}})
	}
	for name, stored := range asked.Stored {
		r.Inputs = append(r.Inputs, engine.Input{Name: name, Operand: engine.Operand{Name: stored}})
	}
	if len(asked.Outputs) > 0 {
		r.Fetch = make([]string, 0, len(asked.Outputs))
	}
	for _, out := range asked.Outputs {
		if slices.Contains(r.Fetch, out.Name) {
			return nil, fault.Errorf(fault.Invalid, "the output %.100q is asked for twice", out.Name)
		} else if _, stored := asked.Store[out.Name]; !stored {
			r.Fetch = append(r.Fetch, out.Name)
		}
	}
	r.Check = func(outputs []engine.Output) error { return c.checkInferred(asked, outputs) }
	return r, nil
}

// checkInferred refuses outputs that the answer could not hold, before the run has stored anything.
func (c *call) checkInferred(asked *oip.Request, outputs []engine.Output) error {
	count := 0
	for _, out := range outputs {
		switch form := asked.Form(out.Name); {
		case form.Classes > 0 && out.DType == tensor.Bool:
			return fault.Errorf(fault.Invalid, "the output %.100q is BOOL, which has no classification", out.Name)
		case form.Classes == 0 && !*form.Binary:
			count = min(count+out.Len(), tensor.MaxElements)
		}
	}
	if limit := c.server.Limits.JSONValues; count > limit {
		return fault.Errorf(fault.AnswerTooLarge, "the answer would hold %d values, above the limit of %d for JSON (--max-json-values); ask for binary_data, "+
			`or keep the result on the server with "store:OUTPUT" and download it with ?rows= or ?format=npy`, count, limit)
	}
	return nil
}

// decisionParameters repeat the headers, which Triton's Python client hides.
func decisionParameters(d *engine.Decision) []oip.Parameter {
	parameters := append(make([]oip.Parameter, 0, 4), oip.Parameter{Key: "backend_requested", Value: d.Requested}, oip.Parameter{Key: "backend_executed", Value: d.Executed})
	if d.ReasonCode == "" {
		return parameters
	}
	return append(parameters, oip.Parameter{Key: "backend_reason_code", Value: string(d.ReasonCode)}, oip.Parameter{Key: "backend_reason", Value: headerText(d.Reason)})
}

func (c *call) sendInference(response *oip.Response) error {
	if err := c.reserve(response.JSONBytes()); err != nil {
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
