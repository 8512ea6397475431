package onnx_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func TestRandomOperatorsHaveTheirDistributions(t *testing.T) {
	const count = 20_000
	x, seed := tensor.Of(tensor.Shape{count}, slices.Repeat([]float32{0.25}, count)...), attribute("seed", floatField(7))
	logits := initializer("logits", tensor.Of(tensor.Shape{1, 2}, 0, float32(math.Log(3))))
	onEachBackend(t, func(t *testing.T, run onnxtest.Run) {
		for name, c := range map[string]struct {
			graph          []byte
			mean, variance float64
		}{
			"normal":    {node("RandomNormalLike", "x", "y", seed, attribute("mean", floatField(2))), 2, 1},
			"uniform":   {node("RandomUniform", "", "y", seed, intsAttribute("shape", count), attribute("low", floatField(-1))), 0, 1.0 / 3},
			"bernoulli": {node("Bernoulli", "x", "y", seed), 0.25, 3.0 / 16},
			"multinomial": {slices.Concat(logits, node("Multinomial", "logits", "drawn", seed, intsAttribute("sample_size", count)),
				node("CastLike", "drawn x", "y")), 0.75, 3.0 / 16},
		} {
			got, err := run(parse(t, unaryModel(c.graph)), []*tensor.Tensor{x})
			if err != nil {
				t.Fatal(name, err)
			}
			mean, variance := 0.0, 0.0
			for i := range count {
				mean, variance = mean+got[0].Float(i)/count, variance+math.Pow(got[0].Float(i)-c.mean, 2)/count
			}
			if !(math.Abs(mean-c.mean) < 0.03 && math.Abs(variance/c.variance-1) < 0.05) {
				t.Errorf("%s has the mean %v and the variance %v", name, mean, variance)
			}
		}
	})
}

func TestOnlyASeedRepeatsNumbers(t *testing.T) {
	e := startEngine(t, "cpu")
	for seeded, attributes := range map[bool][]byte{false: nil, true: attribute("seed", floatField(7))} {
		body := slices.Concat(node("RandomUniformLike", "zero", "drawn", attributes), output("going", boolType), output("state", float32Type), output("drawn", float32Type))
		r := inferenceOf(parse(t, overX("_", "zero", "last y", body)), []*tensor.Tensor{vector(make([]float32, 20)...)})
		var answers [][]byte
		for range 2 {
			result, err := e.Infer(t.Context(), r)
			if err != nil {
				t.Fatal(err)
			}
			answers = append(answers, result.Outputs[0].Data)
		}
		if bytes.Equal(answers[0], answers[1]) != seeded || bytes.Equal(answers[0][:4], answers[0][4:8]) {
			t.Errorf("seeded: %t; two requests drew %v and %v", seeded, tensor.As[float32](answers[0]), tensor.As[float32](answers[1]))
		}
	}
}
