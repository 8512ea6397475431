package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/tensor"
)

const (
	headerLength = "Inference-Header-Content-Length"
	typeBinary   = "application/octet-stream"
)

// Tensors are inputs or outputs by name. [tensor.Of] and [tensor.As] convert to and from slices without a copy.
type Tensors map[string]*tensor.Tensor

// Answer is what a run or an inference gave.
type Answer struct {
	Outputs Tensors
	Backend Backend
	// Header has the rest of the server's account, such as Server-Timing and X-Warning.
	Header http.Header
}

// StatusError is the server's refusal of a call that sends or fetches raw tensors.
type StatusError struct {
	Status int
	// Code is empty if the answer is not the server's, but a proxy's.
	Code    ErrorCode
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("%s (%d %s)", e.Message, e.Status, e.Code) }

// Upload stores a tensor, and sends its bytes as they are.
func (c *ClientWithResponses) Upload(ctx context.Context, name string, params *PutTensorParams, t *tensor.Tensor, editors ...RequestEditorFn) (*TensorInfo, error) {
	raw := *cmp.Or(params, &PutTensorParams{})
	sizes := make([]string, len(t.Shape))
	for axis, size := range t.Shape {
		sizes[axis] = strconv.Itoa(size)
	}
	if raw.Dtype != nil && string(*raw.Dtype) != t.DType.String() {
		return nil, fmt.Errorf("the tensor holds %v, not %s; convert it with Cast", t.DType, *raw.Dtype)
	}
	raw.Format, raw.Dtype, raw.Shape = new(FormatRaw), new(DType(t.DType.String())), new(strings.Join(sizes, ","))
	response, err := accepted(c.PutTensorWithBody(ctx, name, &raw, typeBinary, bytes.NewReader(t.Data), editors...))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var info TensorInfo
	if err := json.NewDecoder(response.Body).Decode(&info); err != nil {
		return nil, err
	}
	return &info, nil
}

// Download fetches a stored tensor's bytes as they are.
func (c *ClientWithResponses) Download(ctx context.Context, name string, params *GetTensorDataParams, editors ...RequestEditorFn) (*tensor.Tensor, error) {
	raw := *cmp.Or(params, &GetTensorDataParams{})
	raw.Format = new(FormatRaw)
	response, err := accepted(c.GetTensorData(ctx, name, &raw, editors...))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	described := rawOutput{Name: name, DType: response.Header.Get("X-Tensor-Dtype")}
	if err := json.Unmarshal([]byte("["+response.Header.Get("X-Tensor-Shape")+"]"), &described.Shape); err != nil {
		return nil, fmt.Errorf("X-Tensor-Shape: %w", err)
	}
	return described.read(response.Body)
}

// InferTensors runs a model on inputs that travel as raw bytes, as its outputs do.
// The request may be empty, or add parameters, other inputs and a choice of outputs.
func (c *ClientWithResponses) InferTensors(ctx context.Context, model string, params *InferModelParams, request InferRequest, inputs Tensors, editors ...RequestEditorFn) (*Answer, error) {
	all := append([]InferInput{}, *cmp.Or(request.Inputs, new([]InferInput))...)
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		t := inputs[name]
		shape := make(Shape, len(t.Shape))
		for axis, size := range t.Shape {
			shape[axis] = int64(size)
		}
		all = append(all, InferInput{Name: name, Datatype: Datatype(t.DType.Protocol()), Shape: shape, Parameters: &BinarySize{new(int64(len(t.Data)))}})
	}
	parameters := *cmp.Or(request.Parameters, &InferParameters{})
	parameters.BinaryDataOutput = new(true)
	request.Inputs, request.Parameters = &all, &parameters
	return readAnswer(accepted(c.InferModelWithBody(ctx, model, params, typeBinary, nil, withBody(request, inputs, editors)...)))
}

// RunTensors runs steps that read the inputs by name. Those travel as raw bytes, as the fetched tensors do.
func (c *ClientWithResponses) RunTensors(ctx context.Context, params *RunParams, request RunRequest, inputs Tensors, editors ...RequestEditorFn) (*Answer, error) {
	all := map[string]*Operand{}
	maps.Copy(all, *cmp.Or(request.Inputs, new(map[string]*Operand)))
	for name, t := range inputs {
		shape, _ := json.Marshal(append([]int{}, t.Shape...)) // integers always encode
		all[name] = &Operand{fmt.Appendf(nil, `{"dtype":"%v","shape":%s,"binary_data_size":%d}`, t.DType, shape, len(t.Data))}
	}
	request.Inputs = &all
	return readAnswer(accepted(c.RunWithBody(ctx, params, typeBinary, nil, withBody(request, inputs, editors)...)))
}

// withBody puts an editor before the others that sets the body: JSON, and then the tensors in the order of their names.
func withBody(fields any, inputs Tensors, editors []RequestEditorFn) []RequestEditorFn {
	setBody := func(_ context.Context, request *http.Request) error {
		text, err := json.Marshal(fields)
		if err != nil {
			return err
		}
		text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...) // the server uses aligned tensors where they lie
		parts, size := net.Buffers{text}, len(text)
		for _, name := range slices.Sorted(maps.Keys(inputs)) {
			parts, size = append(parts, inputs[name].Data), size+len(inputs[name].Data)
		}
		request.Header.Set(headerLength, strconv.Itoa(len(text)))
		request.Header.Set("Accept-Encoding", "identity") // or net/http asks for gzip, which takes longer than it saves
		request.ContentLength = int64(size)
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(new(slices.Clone(parts))), nil }
		request.Body, err = request.GetBody()
		return err
	}
	return append([]RequestEditorFn{setBody}, editors...)
}

// accepted turns any answer but a success into a StatusError.
func accepted(response *http.Response, err error) (*http.Response, error) {
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	failure := Error{Error: http.StatusText(response.StatusCode)}
	_ = json.NewDecoder(response.Body).Decode(&failure) // a proxy's page is no JSON
	return nil, &StatusError{response.StatusCode, failure.Code, failure.Error}
}

// rawOutput describes an output of a run, or of an inference, which has the last two fields.
type rawOutput struct {
	Name  string
	DType string
	Shape tensor.Shape
	rawSize
	Datatype   string
	Parameters rawSize
}

type rawSize struct {
	Size int64 `json:"binary_data_size"`
}

func (o *rawOutput) read(r io.Reader) (*tensor.Tensor, error) {
	dtype, err := tensor.ParseDType(cmp.Or(o.DType, o.Datatype))
	if err != nil {
		return nil, fmt.Errorf("tensor %q: %w", o.Name, err)
	}
	t, err := tensor.Read(r, tensor.ReadOptions{Format: tensor.Raw, DType: dtype, Shape: o.Shape})
	if err != nil {
		return nil, fmt.Errorf("tensor %q: %w", o.Name, err)
	}
	return t, nil
}

func readAnswer(response *http.Response, err error) (*Answer, error) {
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	header, textReader := response.Header, io.Reader(response.Body)
	if length, err := strconv.ParseInt(header.Get(headerLength), 10, 64); err == nil {
		textReader = io.LimitReader(response.Body, length)
	}
	text, err := io.ReadAll(textReader)
	if err != nil {
		return nil, err
	}
	var fields struct{ Outputs []rawOutput }
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, err
	}
	answer := &Answer{Tensors{}, Backend{Requested: header.Get("X-Backend-Requested"), Executed: header.Get("X-Backend-Executed")}, header}
	if code := header.Get("X-Backend-Reason-Code"); code != "" {
		answer.Backend.ReasonCode, answer.Backend.Reason = new(ReasonCode(code)), new(header.Get("X-Backend-Reason"))
	}
	for _, output := range fields.Outputs {
		answer.Outputs[output.Name], err = output.read(io.LimitReader(response.Body, cmp.Or(output.Size, output.Parameters.Size)))
		if err != nil {
			return nil, err
		}
	}
	return answer, nil
}
