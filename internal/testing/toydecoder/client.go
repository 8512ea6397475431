package toydecoder

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/pastkv"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// Client steps a model with its caches in the store, and checks each answer against the reference evaluator.
type Client struct {
	engine.Options
	*pastkv.Stepper
	// Prefix starts the names of the stored caches.
	Prefix string
	// Caches is what they should hold.
	Caches []*tensor.Tensor

	t      testing.TB
	engine *engine.Engine
	model  *engine.Model
	random *rand.Rand
}

// NewClient stores empty caches for some rows.
func NewClient(t testing.TB, e *engine.Engine, m *engine.Model, rows int) *Client {
	t.Helper()
	d, err := pastkv.Prove(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	c := &Client{Prefix: "cache.", t: t, engine: e, model: m, Stepper: pastkv.NewStepper(e, d), random: rand.New(rand.NewPCG(3, 4))}
	for i := range 2 * layers {
		c.Caches = append(c.Caches, tensor.New(tensor.Float32, tensor.Shape{rows, Heads, 0, Size}))
		c.Upload(i)
	}
	return c
}

// Upload stores one of Caches.
func (c *Client) Upload(i int) {
	c.t.Helper()
	if _, err := c.engine.Put(c.t.Context(), engine.Upload{Placement: c.Placement, Name: fmt.Sprint(c.Prefix, i), Stream: c.Caches[i].Stream()}); err != nil {
		c.t.Fatal(err)
	}
}

// Request returns a step of random tokens, which stores its caches under a prefix.
func (c *Client) Request(fresh int, prefix string) *engine.Inference {
	rows, past := c.Caches[0].Shape[0], c.Caches[0].Shape[2]
	tokens, mask := tensor.New(tensor.Int64, tensor.Shape{rows, fresh}), tensor.New(tensor.Int64, tensor.Shape{rows, past + fresh})
	for i := range tokens.Len() {
		tokens.SetInt(i, c.random.Int64N(Vocabulary))
	}
	for i := range mask.Len() {
		mask.SetInt(i, 1)
	}
	r := &engine.Inference{Options: c.Options, Model: c.model, Store: map[string]string{}, Inputs: []engine.Input{
		{Name: "input_ids", Operand: engine.Operand{Tensor: tokens}}, {Name: "attention_mask", Operand: engine.Operand{Tensor: mask}},
	}}
	for i := range c.Caches {
		r.Inputs = append(r.Inputs, engine.Input{Name: fmt.Sprint("past.", i), Operand: engine.Operand{Name: fmt.Sprint(c.Prefix, i)}})
		r.Store[fmt.Sprint("present.", i)] = fmt.Sprint(prefix, i)
	}
	c.Offer(r)
	return r
}

// Step sends so many tokens, and replaces the caches.
func (c *Client) Step(fresh int) *engine.Result {
	c.t.Helper()
	return c.Send(c.Request(fresh, c.Prefix))
}

// Send runs one of Request's, and takes its presents as Caches.
func (c *Client) Send(r *engine.Inference) *engine.Result {
	c.t.Helper()
	inputs := append([]*tensor.Tensor{r.Inputs[0].Tensor, r.Inputs[1].Tensor}, c.Caches...)
	want, err := ir.Interpret(inputs, func(b *ir.Builder, in []*ir.Value) []*ir.Value { return c.model.Trace(c.t.Context(), b, in) })
	if err != nil {
		c.t.Fatal(err)
	}
	result, err := c.engine.Infer(c.t.Context(), r)
	if err != nil {
		c.t.Fatal(err)
	}
	for _, out := range result.Outputs {
		if err := onnxtest.Models.Compare(out.Tensor, want[ir.PortIndex(c.model.Outputs, out.Name)]); err != nil {
			c.t.Fatalf("%s after %d tokens: %v", out.Name, c.Caches[0].Shape[2], err)
		}
	}
	c.Caches = want[1:]
	return result
}

// CheckCaches downloads them.
func (c *Client) CheckCaches() {
	c.t.Helper()
	for i, want := range c.Caches {
		download, err := c.engine.Open(c.t.Context(), "", fmt.Sprint(c.Prefix, i), nil)
		if err != nil {
			c.t.Fatal(err)
		}
		got, err := download.ReadAll()
		download.Close()
		if err == nil {
			err = onnxtest.Models.Compare(got, want)
		}
		if err != nil {
			c.t.Fatalf("%s%d: %v", c.Prefix, i, err)
		}
	}
}
