package transformer

import (
	"cmp"
	"fmt"
	"math"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// pass builds one tower's forward pass. Positions come from Iota and no constant is made
// from a text's length, so that the scheduler can pack texts of any lengths into one run.
type pass struct {
	*ir.Builder
	tower
	weights *weights
	feed    map[string]*ir.Value

	// mask is [rows, length], and nil for images.
	mask *ir.Value
	// bias is added to each layer's scores. It may be nil.
	bias *ir.Value
	// step stands in for feed where the pass is a step of decoding.
	step *decoder.Step
	// attentions notes each layer's keys.
	attentions []decoder.Layer
}

func (p *pass) run() *ir.Value {
	var x *ir.Value
	p.Origin = ir.Origin{Name: p.inputTable}
	if p.takesImages {
		x = p.embedPatches()
	} else {
		x = p.embedTokens()
	}
	x = p.norm(p.inputNorm, x)
	for i := range p.Layers {
		x = p.block(i, x)
	}
	x = p.norm(p.finalNorm, x)
	switch p.output() {
	case ImageEmbeds:
		return p.linear(p.projection, Pool(p.Builder, PoolFirst, x, nil))
	case TextEmbeds:
		return p.linear(p.projection, Pool(p.Builder, PoolFirst, x, p.endsOfText()))
	case Logits:
		return p.classify(p, x)
	}
	return x
}

// endsOfText marks the tokens that equal a text's last, which ends it. A text may spell out an earlier one.
func (p *pass) endsOfText() *ir.Value {
	ids := p.Cast(p.feed[InputIDs], tensor.Float32)
	last := Pool(p.Builder, PoolLast, p.Unsqueeze(ids, 2), p.mask)
	return p.Mul(p.mask, p.Cast(p.Equal(ids, last), p.mask.DType))
}

// block is a layer: attention and then an MLP, each as a residual branch.
func (p *pass) block(layer int, x *ir.Value) *ir.Value {
	path := fmt.Sprintf(p.path, layer)
	residual := func(norm, scale string, branch func(*ir.Value) *ir.Value) {
		y := x
		if p.preNorm && norm != "" {
			y = p.norm(path+norm, y)
		}
		y = branch(y)
		if scale != "" {
			y = p.Mul(y, p.weights.get(p.Builder, path+scale))
		}
		x = p.Add(y, x)
		if !p.preNorm {
			x = p.norm(path+norm, x)
		}
	}
	attentionNorm := p.attentionNorm
	if layer == 0 && p.firstIsNormed {
		attentionNorm = ""
	}
	residual(attentionNorm, p.attentionScale, func(y *ir.Value) *ir.Value { return p.attention(layer, path, y) })
	residual(p.mlpNorm, p.mlpScale, func(y *ir.Value) *ir.Value { return p.mlp(path, y) })
	return x
}

func (p *pass) attention(layer int, path string, x *ir.Value) *ir.Value {
	var q, k, v *ir.Value
	if p.qkv != "" {
		q, k, v = p.linearPart(path+p.qkv, x, 0, 3), p.linearPart(path+p.qkv, x, 1, 3), p.linearPart(path+p.qkv, x, 2, 3)
	} else {
		q, k, v = p.linear(path+p.q, x), p.linear(path+p.k, x), p.linear(path+p.v, x)
	}
	rows, length, groups := x.Shape[0], x.Shape[1], cmp.Or(p.KVHeads, p.Heads)
	split := func(y *ir.Value, heads int, norm string) *ir.Value {
		y = p.Reshape(y, tensor.Shape{rows, length, heads, y.Shape[2] / heads})
		if norm != "" {
			y = p.norm(path+norm, y)
		}
		return p.Transpose(y, 0, 2, 1, 3)
	}
	q, k, v = split(q, p.Heads, p.qNorm), split(k, groups, p.kNorm), split(v, groups, "")
	p.Origin = ir.Origin{Name: path + "attention"}
	if p.rotary {
		q, k = p.rotate(q, p.ropeTheta(layer)), p.rotate(k, p.ropeTheta(layer))
	}
	attr := ir.AttentionAttr{Scale: 1 / math.Sqrt(float64(q.Shape[3])), Causal: p.causal, Window: p.window(layer)}
	p.attentions = append(p.attentions, decoder.Layer{Heads: groups, Size: k.Shape[3]})
	var attended *ir.Value
	if p.step != nil {
		attended = p.attendToCache(layer, q, k, v, attr)
	} else {
		attended = p.Attention(q, k, v, p.bias, attr)
	}
	return p.linear(path+p.attentionOut, p.Reshape(attended, tensor.Shape{rows, length, p.Heads * v.Shape[3]}))
}

func (p *pass) mlp(path string, x *ir.Value) *ir.Value {
	activation, gateUp, down := p.Activation, p.gateUp, p.down
	if p.SwiGLU {
		activation, gateUp, down = "silu", p.swiGLU[0], p.swiGLU[1]
	}
	var y *ir.Value
	switch {
	case gateUp != "":
		y = p.Mul(Activate(p.Builder, activation, p.linearPart(path+gateUp, x, 0, 2)), p.linearPart(path+gateUp, x, 1, 2))
	case p.gate != "":
		y = p.Mul(Activate(p.Builder, activation, p.linear(path+p.gate, x)), p.linear(path+p.up, x))
	default:
		y = Activate(p.Builder, activation, p.linear(path+p.up, x))
	}
	return p.linear(path+down, y)
}

func (p *pass) linear(module string, x *ir.Value) *ir.Value {
	return p.weights.linear(p.Builder, module, x, p.inputsFirst)
}

// linearPart is one of the projections that a module holds side by side.
func (p *pass) linearPart(module string, x *ir.Value, part, parts int) *ir.Value {
	all := p.linear(module, x)
	width := all.Shape[2] / parts
	return p.Slice(all, 2, part*width, width, 1)
}

// norm applies a module along the last axis, unless its name is empty.
func (p *pass) norm(module string, x *ir.Value) *ir.Value {
	if module == "" {
		return x
	}
	p.Origin = ir.Origin{Name: module}
	x = p.Norm(x, p.weights.get(p.Builder, module+".weight"), ir.NormAttr{Epsilon: p.Epsilon, Centered: !p.rms})
	return p.weights.plusBias(p.Builder, module, x)
}

// activations go by transformers' names.
var activations = map[string]func(b *ir.Builder, x *ir.Value) *ir.Value{
	"gelu":              unary(ir.Gelu),
	"gelu_new":          tanhGELU,
	"gelu_fast":         tanhGELU,
	"gelu_pytorch_tanh": tanhGELU,
	"quick_gelu":        func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, b.Apply(ir.Sigmoid, times(b, x, 1.702))) },
	"relu":              (*ir.Builder).Relu,
	"silu":              silu,
	"swish":             silu,
	"tanh":              unary(ir.Tanh),
	"sigmoid":           unary(ir.Sigmoid),
	"identity":          func(_ *ir.Builder, x *ir.Value) *ir.Value { return x },
}

// Activate applies an activation function. It fails as the builder does.
func Activate(b *ir.Builder, name string, x *ir.Value) *ir.Value {
	if activations[name] == nil {
		ir.Failf("the activation %.40q is not built in", name)
	}
	return activations[name](b, x)
}

func unary(op ir.Op) func(*ir.Builder, *ir.Value) *ir.Value {
	return func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Apply(op, x) }
}

func silu(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, b.Apply(ir.Sigmoid, x)) }

func tanhGELU(b *ir.Builder, x *ir.Value) *ir.Value {
	inner := times(b, b.Add(x, times(b, b.Mul(b.Mul(x, x), x), 0.044715)), math.Sqrt(2/math.Pi))
	return b.Mul(times(b, x, 0.5), b.Add(b.Apply(ir.Tanh, inner), b.Scalar(x.DType, 1)))
}

func times(b *ir.Builder, x *ir.Value, factor float64) *ir.Value {
	return b.Mul(x, b.Scalar(x.DType, factor))
}
