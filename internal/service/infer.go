package service

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/oip"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/tensor"
)

// OpenModel returns a version of a model, which stays loaded until Serve returns. A scope opens one at most.
func (sc *Scope) OpenModel(name, version string) (*models.Version, error) {
	v, err := sc.service.Models.Use(sc.ctx, name, version)
	if err != nil {
		return nil, err
	}
	sc.version, sc.model = v, v.Model
	return v, nil
}

// Infer answers a request of the inference protocol. given holds the options of the URL's query, if there is one.
func (sc *Scope) Infer(v *models.Version, asked *oip.Request, given runjson.Given) (*oip.Response, error) {
	request, err := sc.inference(v, asked, given)
	if err != nil {
		return nil, err
	}
	result, err := v.Infer(sc.ctx, request)
	sc.Report, sc.inputs, sc.outputs = result.Report, request.Inputs, result.Outputs
	if len(asked.Ignored) > 0 {
		sc.Report.Warning = fmt.Sprintf(`these parameters mean nothing here, and were ignored: %.60q; stored tensors go by "input:NAME" and "store:OUTPUT"`, asked.Ignored)
	}
	if err != nil {
		return nil, err
	}
	response := &oip.Response{ID: asked.ID, ModelName: v.Model.Name, ModelVersion: v.Model.Version, Parameters: sc.DecisionParameters()}
	for _, out := range result.Outputs {
		form := asked.Form(out.Name)
		answered := oip.Output{Name: out.Name, Binary: *form.Binary, Tensor: out.Tensor}
		if form.Classes > 0 {
			if err := answered.Classify(form.Classes, v.CountsRows(len(out.Shape)), v.Labels(out.Name), sc.Reserve); err != nil {
				return nil, err
			}
		}
		response.Outputs = append(response.Outputs, answered)
	}
	return response, nil
}

// inferenceOptions takes each option from the parameters or the query, and else from the model.
func (sc *Scope) inferenceOptions(v *models.Version, asked *oip.Request, given runjson.Given) (engine.Options, error) {
	session, err := sc.Session()
	err = cmp.Or(err,
		parameter("device", &given.Device, asked.Device, runjson.ParseDevice),
		parameter("precision", &given.Precision, asked.Precision, backend.ParsePrecision),
		parameter("ttl", &given.TTL, asked.TTL, runjson.ParseTTL),
		flagParameter("strict", &given.Strict, asked.Strict),
		flagParameter("persist", &given.Persist, asked.Persist),
	)
	options := v.Options(given.Options(), given.Strict)
	options.Session, options.Reserve = session, sc.Reserve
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
	*option = &value
	if err != nil {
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

func (sc *Scope) inference(v *models.Version, asked *oip.Request, given runjson.Given) (*models.Request, error) {
	options, err := sc.inferenceOptions(v, asked, given)
	if err != nil {
		return nil, err
	}
	r := &models.Request{Inference: engine.Inference{Options: options, Store: asked.Store}, Priority: asked.Priority, Timeout: asked.Timeout}
	r.Sequence = sc.sequence(asked, options.Session)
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
		}
		if _, stored := asked.Store[out.Name]; !stored {
			r.Fetch = append(r.Fetch, out.Name)
		}
	}
	r.Check = func(outputs []engine.Output) error { return sc.checkInferred(asked, outputs) }
	return r, nil
}

// sequence returns the one that a request names. A session has ids of its own, unless it is only a socket's.
func (sc *Scope) sequence(asked *oip.Request, session string) models.Sequence {
	sequence := models.Sequence{Space: session, ID: asked.SequenceID, Start: asked.SequenceStart, End: asked.SequenceEnd}
	st := sc.stream
	switch {
	case st == nil || !st.Socket:
	case sequence.ID == "":
		sequence.Space, sequence.ID, sequence.Owner = "/", st.number, st.ctx // no session has that name
		sequence.Start = sequence.Start || !st.hasBegun(asked)
	case st.ownSession != "":
		sequence.Space = ""
	}
	return sequence
}

// checkInferred refuses outputs that the answer could not hold, before the run has stored anything.
func (sc *Scope) checkInferred(asked *oip.Request, outputs []engine.Output) error {
	count := 0
	for _, out := range outputs {
		switch form := asked.Form(out.Name); {
		case form.Classes > 0 && (out.DType == tensor.Bool || out.DType == tensor.String):
			return fault.Errorf(fault.Invalid, "the output %.100q is %s, which has no classification", out.Name, out.DType.Protocol())
		case form.Classes == 0 && !*form.Binary:
			if err := checkText(out); err != nil {
				return err
			}
			count = min(count+out.Len(), tensor.MaxElements)
		}
	}
	if limit := sc.service.Limits.JSONValues; count > limit {
		return fault.Errorf(fault.AnswerTooLarge, "the answer would hold %d values, above the limit of %d for JSON (--max-json-values); ask for binary_data, "+
			`or keep the result on the server with "store:OUTPUT" and download it with ?rows= or ?format=npy`, count, limit)
	}
	return nil
}

// DecisionParameters repeat the headers, which Triton's Python client hides.
func (sc *Scope) DecisionParameters() []oip.Parameter {
	d := &sc.Report.Decision
	if d.Executed == "" {
		return nil
	}
	parameters := append(make([]oip.Parameter, 0, 4), oip.Parameter{Key: "backend_requested", Value: d.Requested}, oip.Parameter{Key: "backend_executed", Value: d.Executed})
	if d.ReasonCode == "" {
		return parameters
	}
	return append(parameters, oip.Parameter{Key: "backend_reason_code", Value: string(d.ReasonCode)}, oip.Parameter{Key: "backend_reason", Value: HeaderText(d.Reason)})
}
