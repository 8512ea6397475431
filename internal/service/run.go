package service

import (
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/tensor"
)

// Options returns the options of a run in this scope.
func (sc *Scope) Options(given *runjson.Given) (engine.Options, error) {
	session, err := sc.Session()
	options := given.Options()
	options.Session, options.Reserve = session, sc.Reserve
	return options, err
}

// RunDecoder returns a decoder of runs that counts its memory in this scope.
func (sc *Scope) RunDecoder(s *jsonscan.Scanner) *runjson.Decoder {
	return &runjson.Decoder{Scanner: s, MaxSteps: sc.service.Engine.Limits().Steps, Reserve: sc.Reserve}
}

// Run runs steps, with the options that Options returns.
func (sc *Scope) Run(request *engine.Request) (*engine.Result, error) {
	request.Models = sc.service.Models.For(sc.ctx)
	result, err := sc.service.Engine.Run(sc.ctx, request)
	sc.Report, sc.inputs, sc.outputs = result.Report, request.Inputs, result.Outputs
	if err == nil {
		sc.service.Models.CountRun(request.Steps, result)
	}
	return result, err
}

// RunOp runs one operator.
func (sc *Scope) RunOp(options engine.Options, name string, op *runjson.Op) (*engine.Result, error) {
	result, err := sc.service.Engine.RunOp(sc.ctx, options, name, op.Inputs, op.Attrs, op.Store)
	sc.Report, sc.outputs = result.Report, result.Outputs
	return result, err
}

// Plan returns the plan that Run would take, for this machine or for the compute capability arch.
func (sc *Scope) Plan(request *engine.Request, arch int) (*engine.Planned, error) {
	request.Models = sc.service.Models.For(sc.ctx)
	planned, err := sc.service.Engine.Plan(sc.ctx, request, arch)
	sc.Report = planned.Report
	return planned, err
}

// PlanModel is Plan for a model, at sample inputs of the given shapes.
func (sc *Scope) PlanModel(v *models.Version, given *runjson.Given, shapes map[string]tensor.Shape, arch int) (*engine.Planned, error) {
	session, err := sc.Session()
	if err != nil {
		return nil, err
	}
	inputs, err := v.SampleInputs(shapes, 1)
	if err != nil {
		return nil, err
	}
	inference := &engine.Inference{Options: v.Options(given.Options(), given.Strict), Model: v.Model, Inputs: inputs}
	inference.Session = session
	planned, err := sc.service.Engine.PlanInference(sc.ctx, inference, arch)
	sc.Report = planned.Report
	return planned, err
}

// CheckJSONOutputs is the Options.Check of a run that is answered in JSON.
func (sc *Scope) CheckJSONOutputs(outputs []engine.Output) error {
	for _, output := range outputs {
		if err := checkText(output); err != nil {
			return err
		}
	}
	return sc.CheckBase64Outputs(outputs)
}

func checkText(output engine.Output) error {
	if err := output.CheckText(); err != nil {
		return fault.Errorf(fault.Invalid, "output %.100q: %w", output.Name, err)
	}
	return nil
}

// CheckBase64Outputs is the same for JSON with the elements in base64.
func (sc *Scope) CheckBase64Outputs(outputs []engine.Output) error {
	count := 0
	for _, output := range outputs {
		count = min(count+output.Len(), tensor.MaxElements)
	}
	return sc.CheckJSONValues(count)
}
