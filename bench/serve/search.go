package main

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/tensord/tensord/tensor"
)

// searchGraph is the manual's, but answers only with its scores.
const searchGraph = `{"inputs": {"q": {"dtype": "float32", "shape": [-1, 384]}},
  "steps": [{"op": "transpose", "inputs": ["docs"], "outputs": ["t"]},
            {"op": "matmul", "inputs": ["q", "t"], "outputs": ["s"]},
            {"op": "topk", "inputs": ["s"], "attrs": {"k": 5}, "outputs": ["score", "row"]}],
  "fetch": ["score"]}`

// measureSearch compares the queries a second of many clients with those of one, among a million stored rows.
func measureSearch(s *server, c *client) error {
	fmt.Printf("\n%d clients, search\n", *clients)
	err := errors.Join(
		c.succeed(bodyRequest("POST /v1/ops/randn", `{"attrs": {"shape": [1000000, 384], "seed": 1}, "store": ["docs"]}`, nil)),
		c.send(bodyRequest("PUT /v1/models/search?precision=exact", searchGraph, nil)))
	if err != nil {
		return err
	}
	random, questions := rand.New(rand.NewPCG(3, 4)), make([]question, *clients)
	var alone samples
	for i := range questions {
		query := tensor.New(tensor.Float32, tensor.Shape{384})
		for n := range query.Len() {
			query.SetFloat(n, random.NormFloat64())
		}
		questions[i].request = bodyRequest("POST /v2/models/search/infer",
			`{"inputs":[{"name":"q","shape":[1,384],"datatype":"FP32","parameters":{"binary_data_size":1536}}],"parameters":{"binary_data_output":true}}`, query.Data)
		got, err := questions[i].askAlone(c)
		if err != nil {
			return err
		}
		alone = append(alone, got)
	}
	all, seconds, err := steadyLoad(s, "search", questions)
	if err != nil {
		return err
	}
	one, many := 1/alone.percentile(0.5).Seconds(), float64(len(all))/seconds
	judge(many >= 10*one, "%.0f queries a second, %.1f times the %.0f of one client; at least 10", many, many/one, one)
	return nil
}
