package handlers

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/runjson"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

func (s *Server) computeRoutes() []route {
	const running = "device strict precision ttl persist format encoding"
	return []route{
		{"GET", "/v1/ops", service.RoleRead, "", s.listOperators},
		{"POST", "/v1/ops/{op}", service.RoleUse, running, s.runOperator},
		{"POST", "/v1/run", service.RoleUse, running + " profile", s.runSteps},
		{"GET", "/v1/stream", service.RoleUse, "session", s.serveSocket},
		{"POST", "/v1/plan", service.RoleUse, "device strict precision arch format", s.planSteps},
	}
}

// givenOptions reads those of device, strict, precision, ttl and persist that the query has.
func (c *call) givenOptions() (given runjson.Given, err error) {
	if c.query == nil {
		return given, nil
	}
	err = firstError(
		queryValue(c, "device", &given.Device, optional(runjson.ParseDevice)),
		queryValue(c, "strict", &given.Strict, optional(parseBool)),
		queryValue(c, "precision", &given.Precision, optional(backend.ParsePrecision)),
		queryValue(c, "ttl", &given.TTL, optional(runjson.ParseTTL)),
		queryValue(c, "persist", &given.Persist, optional(parseBool)),
		queryValue(c, "profile", &given.Profile, parseBool),
	)
	return given, err
}

// decodeRun reads the options from the query and the headers, then the body through decode.
func (c *call) decodeRun(decode func(*runjson.Decoder, *runjson.Given) error) (engine.Options, error) {
	_, sessionErr := c.Session()
	given, err := c.givenOptions()
	if err := firstError(sessionErr, err); err != nil {
		return engine.Options{}, err
	}
	if err := c.decodeRunBody(func(d *runjson.Decoder) error { return decode(d, &given) }); err != nil {
		return engine.Options{}, err
	}
	return c.Options(&given)
}

func (c *call) decodeRunBody(decode func(*runjson.Decoder) error) error {
	if !c.hasRawTensors() {
		return c.decodeJSON(func(s *jsonscan.Scanner) error { return decode(c.RunDecoder(s)) })
	}
	text, raw, err := c.readRawTensors()
	if err != nil {
		return err
	}
	return c.scanJSON(text, func(s *jsonscan.Scanner) error {
		decoder := c.RunDecoder(s)
		decoder.Binary = raw
		return firstError(decode(decoder), decoder.EndRaw())
	})
}

func (c *call) decodeSteps() (*engine.Request, error) {
	var request engine.Request
	options, err := c.decodeRun(func(d *runjson.Decoder, given *runjson.Given) error { return d.Run(&request, given) })
	request.Options = options
	return &request, err
}

func (s *Server) runOperator(c *call) error {
	form, err := c.tensorForm()
	if err != nil {
		return err
	}
	var op runjson.Op
	options, err := c.decodeRun(func(d *runjson.Decoder, given *runjson.Given) error { return d.Op(&op, given) })
	if err != nil {
		return err
	}
	options.Check = c.outputCheck(form)
	result, err := c.RunOp(options, c.param("op"), &op)
	if fault.CodeOf(err) == fault.UnknownOp {
		return inPath{err}
	}
	if err != nil {
		return err
	}
	return c.sendResult(result, form)
}

func (s *Server) runSteps(c *call) error {
	form, err := c.tensorForm()
	if err != nil {
		return err
	}
	request, err := c.decodeSteps()
	if err != nil {
		return err
	}
	request.Check = c.outputCheck(form)
	result, err := c.Run(request)
	if err != nil {
		return err
	}
	return c.sendResult(result, form)
}

// outputCheck refuses outputs that the answer could not hold, before the run has stored anything.
func (c *call) outputCheck(form tensorForm) func([]engine.Output) error {
	if form.base64 {
		return c.CheckBase64Outputs
	}
	if c.answersRaw(form) {
		return nil
	}
	if form.format == tensor.JSON {
		return c.CheckJSONOutputs
	}
	return func(outputs []engine.Output) error {
		_, err := newFile(form.format, namedStreams(outputs)...)
		return err
	}
}

func namedStreams(outputs []engine.Output) []tensor.Named {
	named := make([]tensor.Named, len(outputs))
	for i, output := range outputs {
		named[i] = tensor.Named{Name: output.Name, Stream: output.Stream()}
	}
	return named
}

// answersRaw reports whether the answer takes the layout of a request with raw tensors, for want of another wish.
func (c *call) answersRaw(form tensorForm) bool {
	return form == tensorForm{format: tensor.JSON} && c.hasRawTensors()
}

func (c *call) sendRawResult(result *engine.Result) error {
	var raw [][]byte
	answer := textAnswer{text: []byte("{")}
	err := answer.appendResult(result, func(output engine.Output) error {
		answer.text, raw = appendRawOutput(answer.text, output), append(raw, output.Data)
		return nil
	})
	if err != nil {
		return err
	}
	return c.sendRawTensors(c.closeObject(answer.text), raw)
}

func (c *call) sendResult(result *engine.Result, form tensorForm) error {
	if c.answersRaw(form) {
		return c.sendRawResult(result)
	}
	if form.format != tensor.JSON {
		return c.sendFile(form.format, namedStreams(result.Outputs)...)
	}
	answer := c.textAnswer(typeJSON)
	answer.text = append(answer.text, '{')
	err := answer.appendResult(result, func(output engine.Output) error { return answer.appendTensor(output.Stream(), form) })
	if err != nil {
		return err
	}
	answer.text = c.closeObject(answer.text)
	return answer.finish()
}

// appendResult adds the fields of a run's answer. appendTensor adds an output's, after its name.
func (a *textAnswer) appendResult(result *engine.Result, appendTensor func(engine.Output) error) (err error) {
	a.text = append(a.text, `"outputs":[`...)
	for i, output := range result.Outputs {
		if i > 0 {
			a.text = append(a.text, ',')
		}
		a.text = append(jsonscan.AppendString(append(a.text, `{"name":`...), output.Name), ',')
		if err := appendTensor(output); err != nil {
			return err
		}
	}
	a.text = appendInfos(append(a.text, `],"stored":`...), result.Stored)
	if result.Warning != "" {
		a.text = jsonscan.AppendString(append(a.text, `,"warning":`...), result.Warning)
	}
	a.text, err = appendProfiles(a.text, result.Profiles)
	return err
}

// appendProfiles writes the first plan as "plan", and any that followed it as "later_plans".
func appendProfiles(text []byte, profiles []engine.Profile) ([]byte, error) {
	for i, profile := range profiles {
		encoded, err := json.Marshal(plan.Profile{Plan: profile.Plan, Timings: profile.Steps})
		if err != nil {
			return text, err
		}
		text = append(append(text, [...]string{`,"plan":`, `,"later_plans":[`, ","}[min(i, 2)]...), encoded...)
	}
	if len(profiles) > 1 {
		text = append(text, ']')
	}
	return text, nil
}

func (s *Server) planSteps(c *call) error {
	query, err := c.planQuery()
	if err != nil {
		return err
	}
	request, err := c.decodeSteps()
	if err != nil {
		return err
	}
	planned, err := c.Plan(request, query.arch)
	if err != nil {
		return err
	}
	return c.sendPlan(planned, query.format)
}

// planQuery is what ?arch= and ?format= ask of a plan.
type planQuery struct {
	arch   int
	format string
}

func (c *call) planQuery() (query planQuery, err error) {
	err = firstError(
		queryValue(c, "arch", &query.arch, func(text string) (int, error) {
			if arch, err := strconv.Atoi(strings.TrimPrefix(text, "sm_")); err == nil && arch > 0 {
				return arch, nil
			}
			return 0, errors.New("expected a compute capability such as 90")
		}),
		queryValue(c, "format", &query.format, func(text string) (string, error) {
			if text == "json" || text == "text" || text == "dot" {
				return text, nil
			}
			return "", errors.New("expected json, text or dot")
		}),
	)
	return query, err
}

func (c *call) sendPlan(planned *engine.Planned, format string) error {
	if planned.Partial {
		c.w.Header().Set("X-Plan-Partial", "true")
	}
	switch format {
	case "text":
		return c.send(http.StatusOK, "text/plain; charset=utf-8", []byte(planned.Plan.String()))
	case "dot":
		return c.send(http.StatusOK, "text/vnd.graphviz; charset=utf-8", []byte(planned.Plan.DOT()))
	}
	return c.json(http.StatusOK, planned.Plan)
}
