package api_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/tensord/tensord/api"
	"github.com/tensord/tensord/tensor"
)

func TestRawTensorsKeepAllBits(t *testing.T) {
	client, ctx := newClient(t), t.Context()
	cases := []*tensor.Tensor{
		tensor.FromStrings(tensor.Shape{3}, "", "Köln", "\xff"), tensor.Of(tensor.Shape{2}, true, false),
		tensor.Of(nil, int64(1<<53+1)), tensor.New(tensor.Float32, tensor.Shape{0, 3}),
	}
	for _, dtype := range []tensor.DType{tensor.Uint8, tensor.Int16, tensor.Uint64, tensor.BFloat16, tensor.Float16, tensor.Float32, tensor.Float64} {
		x := tensor.New(dtype, tensor.Shape{3, 10_001})
		must(rand.NewChaCha8([32]byte{}).Read(x.Data))
		cases = append(cases, x)
	}
	for _, x := range cases {
		expect := func(where string, got, want *tensor.Tensor) {
			t.Helper()
			if got.DType != want.DType || !slices.Equal(got.Shape, want.Shape) || !bytes.Equal(got.Data, want.Data) {
				t.Errorf("%s of %v%v: got %v%v, or other bytes", where, want.DType, want.Shape, got.DType, got.Shape)
			}
		}
		info := must(client.Upload(ctx, "stored", nil, x))
		expect("download", must(client.Download(ctx, info.Name, nil)), x)

		odd := tensor.Of[int8](tensor.Shape{3}, 1, 2, 3) // leaves what follows it unaligned
		inputs := api.Tensors{"a": odd, "x": x}
		steps, fetch := []api.Step{step("copy", "a", "b", nil), step("copy", "x", "y", nil)}, &[]api.Name{"b", "y"}
		ports := map[string]api.GraphInput{"a": {Dtype: new(api.DTypeInt8), Shape: &[]int64{3}}, "x": {Dtype: &info.Dtype, Shape: &info.Shape}}
		must(client.PutModelWithResponse(ctx, "same", nil, api.SavedGraph{Inputs: &ports, Steps: steps, Fetch: fetch}))
		for where, answer := range map[string]*api.Answer{
			"run":   must(client.RunTensors(ctx, nil, api.RunRequest{Steps: &steps, Fetch: fetch}, inputs)),
			"infer": must(client.InferTensors(ctx, "same", nil, api.InferRequest{}, inputs)),
		} {
			expect(where, answer.Outputs["b"], odd)
			expect(where, answer.Outputs["y"], x)
			if answer.Backend.Executed != "cpu" || *answer.Backend.ReasonCode != api.ReasonCodeNoDriver {
				t.Errorf("%s: %+v", where, answer.Backend)
			}
		}
	}
}

func TestRawTensorsGoWithTheRestOfARequest(t *testing.T) {
	client, ctx := newClient(t), t.Context()
	var literal api.Operand
	check(literal.FromInputTensor(api.InputTensorOf([]int32{7}, nil)))
	steps := []api.Step{step("neg", "x", "y", nil), step("neg", "literal", "z", nil)}
	run := api.RunRequest{Inputs: &map[string]*api.Operand{"literal": &literal}, Steps: &steps, Store: &[]api.Name{"y", "z"}}
	inputs, session := api.Tensors{"x": tensor.Of[int32](tensor.Shape{3}, 1, 2, 3)}, new("mine")
	if answer := must(client.RunTensors(ctx, &api.RunParams{XSession: session}, run, inputs)); len(answer.Outputs) != 0 || len(*run.Inputs) != 1 {
		t.Errorf("outputs %v, and the request now has %v", answer.Outputs, *run.Inputs)
	}
	if rows := must(client.Download(ctx, "y", &api.GetTensorDataParams{XSession: session, Rows: new("1:")})); !slices.Equal(tensor.As[int32](rows.Data), []int32{-2, -3}) {
		t.Errorf("got %v", rows)
	}

	vector := api.GraphInput{Dtype: new(api.DTypeInt32), Shape: &[]int64{-1}}
	must(client.PutModelWithResponse(ctx, "m", nil, api.SavedGraph{Inputs: &map[string]api.GraphInput{"x": vector, "literal": vector}, Steps: steps, Fetch: run.Store}))
	infer := api.InferRequest{Inputs: &[]api.InferInput{api.InferInputOf("literal", []int32{7}, nil)}, Outputs: &[]api.RequestedOutput{{Name: "z"}}}
	if outputs := must(client.InferTensors(ctx, "m", nil, infer, inputs, api.WithVersion(1))).Outputs; len(outputs) != 1 || outputs["z"].Int(0) != -7 {
		t.Errorf("got %v", outputs)
	}

	_, otherVersion := client.InferTensors(ctx, "m", nil, infer, inputs, api.WithVersion(2))
	_, outsideSession := client.Download(ctx, "y", nil)
	for code, err := range map[api.ErrorCode]error{api.ErrorCodeModelNotFound: otherVersion, api.ErrorCodeTensorNotFound: outsideSession} {
		if refusal, ok := errors.AsType[*api.StatusError](err); !ok || refusal.Code != code || refusal.Status != http.StatusNotFound {
			t.Errorf("got %v, want %s", err, code)
		}
	}
}

func TestACutAnswerIsAnError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Tensor-Dtype", "int32")
		w.Header().Set("X-Tensor-Shape", "2")
		must(w.Write([]byte("1234")))
	}))
	defer server.Close()
	if got, err := must(api.NewClientWithResponses(server.URL)).Download(t.Context(), "x", nil); err == nil {
		t.Errorf("got %v", got)
	}
}
