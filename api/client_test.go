package api_test

import (
	"bytes"
	"log/slog"
	"math"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/api"
	"github.com/tensord/tensord/handlers"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/tensor"
)

// must is for calls that fail only if the test itself is broken.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newClient returns the generated client of a server on the CPU.
func newClient(t *testing.T) *api.ClientWithResponses {
	log, host := slog.New(slog.DiscardHandler), must(cpu.New(cpu.Options{}))
	noGPUs := func() ([]backend.Backend, error) { return nil, fault.Errorf(fault.NoDriver, "no driver") }
	e := must(engine.New(engine.Config{CPU: host, Log: log, OpenGPUs: noGPUs}))
	t.Cleanup(func() { _ = e.Close() })
	repository := models.New(models.Config{Engine: e, Log: log})
	t.Cleanup(repository.Close)
	handler := handlers.New(service.New(service.Config{Log: log, Engine: e, Models: repository, HostMemory: host.Memory()}), handlers.Access{})
	handler.Started()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return must(api.NewClientWithResponses(server.URL))
}

func step(op, input, output string, attrs *api.Attrs) (s api.Step) {
	var operand api.Operand
	check(operand.FromName(input))
	check(s.FromOpStep(api.OpStep{Op: op, Inputs: &[]*api.Operand{&operand}, Attrs: attrs, Outputs: &[]api.Name{output}}))
	return s
}

// roundTrip takes values through an upload, a chain, downloads and a model, and expects the same bits from each.
func roundTrip[T tensor.Element](t *testing.T, client *api.ClientWithResponses, values ...T) {
	ctx, input := t.Context(), api.InputTensorOf(values, api.Shape{1, int64(len(values))})
	expect := func(where string, got []T) {
		t.Helper()
		if !bytes.Equal(tensor.AsBytes(got), tensor.AsBytes(values)) {
			t.Errorf("%s: got %v, want %v", where, got, values)
		}
	}
	name := string(*input.Dtype)
	if put := must(client.PutTensorWithResponse(ctx, name, nil, input)); put.StatusCode() >= 300 {
		t.Fatalf("upload: %s", put.Body)
	}

	chain := []api.Step{step("transpose", name, "column", nil), step("reshape", "column", "flat", &api.Attrs{Shape: &api.Shape{-1}})}
	names := &[]api.Name{"flat"}
	ran := must(client.RunWithResponse(ctx, &api.RunParams{XSession: &name}, api.RunRequest{Steps: &chain, Fetch: names, Store: names}))
	if ran.JSON200 == nil {
		t.Fatalf("chain: %s", ran.Body)
	}
	expect("chain", must(api.Values[T](ran.JSON200.Outputs[0])))

	for _, encoding := range []*api.Encoding{nil, new(api.EncodingBase64)} {
		got := must(client.GetTensorDataWithResponse(ctx, "flat", &api.GetTensorDataParams{XSession: &name, Encoding: encoding}))
		if got.JSON200 == nil {
			t.Fatalf("download: %s", got.Body)
		}
		expect("download", must(api.Values[T](*got.JSON200)))
	}

	graph := api.SavedGraph{Inputs: &map[string]api.GraphInput{name: {Dtype: input.Dtype, Shape: &[]int64{-1}}}, Steps: chain, Fetch: names}
	if put := must(client.PutModelWithResponse(ctx, "flatten", nil, graph)); put.StatusCode() >= 300 {
		t.Fatalf("model: %s", put.Body)
	}
	request := api.InferRequest{Inputs: &[]api.InferInput{api.InferInputOf(name, values, nil)}}
	inferred := must(client.InferModelWithResponse(ctx, "flatten", nil, request))
	if inferred.JSON200 == nil {
		t.Fatalf("infer: %s", inferred.Body)
	}
	expect("infer", must(api.InferValues[T](inferred.JSON200.Outputs[0])))
}

func TestValuesKeepAllBits(t *testing.T) {
	client := newClient(t)
	nan := math.Float64frombits(0x7ff8 << 48) // JSON keeps no payload, and math.NaN has one
	roundTrip[int64](t, client, 1<<53+1, math.MinInt64, math.MaxInt64)
	roundTrip[uint64](t, client, math.MaxUint64)
	roundTrip[uint8](t, client, 0, 255)
	roundTrip(t, client, 0.1, nan, math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 5e-324, 1<<62+1<<10)
	roundTrip(t, client, 0.1, float32(nan), 123456792, math.MaxFloat32)
	roundTrip(t, client, true, false, true)
	roundTrip[int32](t, client)
}

func TestValuesWidenHalfPrecisionAndNothingElse(t *testing.T) {
	var operand api.Operand
	check(operand.FromInputTensor(api.InputTensorOf([]float32{1.5, -3}, nil)))
	request := api.OpRequest{Inputs: &[]*api.Operand{&operand}, Attrs: &api.Attrs{Dtype: new(api.DTypeBfloat16)}}
	half := must(newClient(t).RunOpWithResponse(t.Context(), "cast", nil, request)).JSON200.Outputs[0]
	if got := must(api.Values[float32](half)); !slices.Equal(got, []float32{1.5, -3}) {
		t.Errorf("got %v", got)
	}
	if _, err := api.Values[uint16](half); err == nil || !strings.Contains(err.Error(), "holds bfloat16, not uint16") {
		t.Errorf("as uint16: %v", err)
	}
	half.Shape = api.Shape{3}
	if _, err := api.Values[float32](half); err == nil {
		t.Error("two values passed for the shape [3]")
	}
}

func TestErrorsHaveTypedCodes(t *testing.T) {
	client := newClient(t)
	missing := must(client.GetTensorWithResponse(t.Context(), "missing", nil))
	if missing.JSONDefault == nil || missing.JSONDefault.Code != api.ErrorCodeTensorNotFound {
		t.Errorf("a missing tensor: %s", missing.Body)
	}
	misshapen := must(client.PutTensorWithResponse(t.Context(), "x", nil, api.InputTensorOf([]float32{1, 2}, api.Shape{3})))
	if misshapen.JSONDefault == nil || misshapen.JSONDefault.Code != api.ErrorCodeInvalidRequest {
		t.Errorf("a wrong shape: %s", misshapen.Body)
	}
}
