package transformer

import "github.com/tensord/tensord/internal/ir"

// architecture says where a family's weights are, and which variations it has. A name is
// that of a module, without ".weight". An empty one is a part that the family lacks.
type architecture struct {
	// prefix stands before the names in a model that has a head.
	prefix string
	// defaults are those of transformers, and synonyms says that config.json has other names for some.
	defaults Config
	synonyms bool

	takesImages bool
	// inputTable is the table of tokens, or the projection of patches.
	inputTable, typeTable, inputNorm string
	// positionTable and classToken name tensors, not modules.
	positionTable, classToken string
	// positionsFollowPadding counts positions from pad_token_id + 1.
	positionsFollowPadding bool
	// anyImageSize interpolates the table of positions.
	anyImageSize bool
	// relativeBias is a table of attention's biases, by buckets of distance.
	relativeBias string

	layer
	finalNorm string

	// head gives the next token's logits, where the table of tokens does not.
	head string
	// projection maps the class token or the end of the text into the space that two towers share.
	projection string
	// classify turns the last hidden state into logits.
	classify func(p *pass, hidden *ir.Value) *ir.Value
}

// layer describes each of an architecture's layers. Its names follow path, in which %d is the layer's number.
type layer struct {
	path string
	// preNorm norms a branch's input, and not the sum after it.
	preNorm bool
	// firstIsNormed leaves out the first layer's attentionNorm, for which inputNorm stands.
	firstIsNormed          bool
	rms                    bool
	attentionNorm, mlpNorm string

	// qkv is the three projections in one matrix.
	q, k, v, qkv, attentionOut string
	qNorm, kNorm               string
	rotary, causal, windows    bool
	slides                     sliding
	// inputsFirst has matrices stored as [inputs, outputs], as GPT-2's Conv1D is.
	inputsFirst bool

	// gateUp is gate and up in one matrix.
	up, gate, gateUp, down string
	// swiGLU replaces gateUp and down where use_swiglu_ffn is set.
	swiGLU [2]string
	// attentionScale and mlpScale name vectors that multiply a branch.
	attentionScale, mlpScale string
}

// sliding says when a causal layer heeds sliding_window.
type sliding uint8

const (
	never sliding = iota
	ifAsked
	always
)

// architectures has a row for each model_type.
var architectures = map[string]*architecture{
	"bert":              bert,
	"roberta":           roberta,
	"xlm-roberta":       roberta,
	"camembert":         roberta,
	"distilbert":        distilBERT,
	"mpnet":             mpNet,
	"modernbert":        modernBERT,
	"llama":             llamaLike(2048, 0, never),
	"mistral":           llamaLike(131072, 4096, always),
	"qwen2":             llamaLike(32768, 4096, ifAsked),
	"gpt2":              gpt2,
	"qwen3":             qwen3(),
	"vit":               vit,
	"dinov2":            dinov2,
	"clip":              {},
	"clip_text_model":   clipText,
	"clip_vision_model": clipVision,
}

var bertLayer = layer{
	path: "encoder.layer.%d.",
	q:    "attention.self.query", k: "attention.self.key", v: "attention.self.value", attentionOut: "attention.output.dense",
	attentionNorm: "attention.output.LayerNorm",
	up:            "intermediate.dense", down: "output.dense", mlpNorm: "output.LayerNorm",
}

var bert = &architecture{
	prefix:     "bert.",
	defaults:   Config{Layers: 12, Heads: 12, Activation: "gelu", Epsilon: 1e-12, MaxPositions: 512, TypeVocabSize: 2},
	inputTable: "embeddings.word_embeddings", typeTable: "embeddings.token_type_embeddings", inputNorm: "embeddings.LayerNorm",
	positionTable: "embeddings.position_embeddings.weight",
	layer:         bertLayer,
	classify:      twoLayers("pooler.dense", "tanh", "classifier"),
}

var roberta = &architecture{
	prefix:     "roberta.",
	defaults:   Config{Layers: 12, Heads: 12, Activation: "gelu", Epsilon: 1e-12, MaxPositions: 512, TypeVocabSize: 2, PadTokenID: 1},
	inputTable: bert.inputTable, typeTable: bert.typeTable, inputNorm: bert.inputNorm,
	positionTable: bert.positionTable, positionsFollowPadding: true,
	layer:    bertLayer,
	classify: twoLayers("classifier.dense", "tanh", "classifier.out_proj"),
}

var distilBERT = &architecture{
	prefix:   "distilbert.",
	defaults: Config{Layers: 6, Heads: 12, Activation: "gelu", Epsilon: 1e-12, MaxPositions: 512}, synonyms: true,
	inputTable: bert.inputTable, inputNorm: bert.inputNorm, positionTable: bert.positionTable,
	layer: layer{
		path: "transformer.layer.%d.",
		q:    "attention.q_lin", k: "attention.k_lin", v: "attention.v_lin", attentionOut: "attention.out_lin", attentionNorm: "sa_layer_norm",
		up: "ffn.lin1", down: "ffn.lin2", mlpNorm: "output_layer_norm",
	},
	classify: twoLayers("pre_classifier", "relu", "classifier"),
}

var mpNet = &architecture{
	prefix:     "mpnet.",
	defaults:   Config{Layers: 12, Heads: 12, Activation: "gelu", Epsilon: 1e-12, MaxPositions: 512, PadTokenID: 1},
	inputTable: bert.inputTable, inputNorm: bert.inputNorm, positionTable: bert.positionTable, positionsFollowPadding: true,
	relativeBias: "encoder.relative_attention_bias",
	layer: layer{
		path: "encoder.layer.%d.",
		q:    "attention.attn.q", k: "attention.attn.k", v: "attention.attn.v", attentionOut: "attention.attn.o", attentionNorm: "attention.LayerNorm",
		up: "intermediate.dense", down: "output.dense", mlpNorm: "output.LayerNorm",
	},
	classify: roberta.classify,
}

var modernBERT = &architecture{
	prefix: "model.",
	defaults: Config{
		Layers: 22, Heads: 12, Activation: "gelu", Epsilon: 1e-5, MaxPositions: 8192, GlobalEvery: 3, LocalAttention: 128,
		RopeTheta: 160_000, LocalRopeTheta: 10_000, ClassifierPooling: "cls", ClassifierActivation: "gelu",
	},
	synonyms:   true,
	inputTable: "embeddings.tok_embeddings", inputNorm: "embeddings.norm",
	layer: layer{
		path: "layers.%d.", preNorm: true, firstIsNormed: true, rotary: true, windows: true,
		attentionNorm: "attn_norm", qkv: "attn.Wqkv", attentionOut: "attn.Wo",
		mlpNorm: "mlp_norm", gateUp: "mlp.Wi", down: "mlp.Wo",
	},
	finalNorm: "final_norm",
	classify: func(p *pass, hidden *ir.Value) *ir.Value {
		pooled := Pool(p.Builder, p.ClassifierPooling, hidden, p.mask)
		return p.linear("classifier", p.norm("head.norm", Activate(p.Builder, p.ClassifierActivation, p.linear("head.dense", pooled))))
	},
}

func llamaLike(positions, window int, slides sliding) *architecture {
	return &architecture{
		prefix: "model.",
		defaults: Config{
			Layers: 32, Heads: 32, Activation: "silu", Epsilon: 1e-6, MaxPositions: positions, RopeTheta: 10_000, SlidingWindow: window, FirstSliding: 28,
		},
		synonyms:   true,
		inputTable: "embed_tokens",
		layer: layer{
			path: "layers.%d.", preNorm: true, rms: true, rotary: true, causal: true, slides: slides,
			attentionNorm: "input_layernorm", q: "self_attn.q_proj", k: "self_attn.k_proj", v: "self_attn.v_proj", attentionOut: "self_attn.o_proj",
			mlpNorm: "post_attention_layernorm", gate: "mlp.gate_proj", up: "mlp.up_proj", down: "mlp.down_proj",
		},
		finalNorm: "norm", head: "lm_head",
	}
}

func qwen3() *architecture {
	a := llamaLike(32768, 4096, ifAsked)
	a.qNorm, a.kNorm = "self_attn.q_norm", "self_attn.k_norm"
	a.classify = func(p *pass, hidden *ir.Value) *ir.Value {
		return p.linear("score", Pool(p.Builder, PoolLast, hidden, p.mask))
	}
	return a
}

var gpt2 = &architecture{
	prefix:   "transformer.",
	defaults: Config{Layers: 12, Heads: 12, Activation: "gelu_new", Epsilon: 1e-5, MaxPositions: 1024, TiedHead: true}, synonyms: true,
	inputTable: "wte", positionTable: "wpe.weight",
	layer: layer{
		path: "h.%d.", preNorm: true, causal: true, inputsFirst: true,
		attentionNorm: "ln_1", qkv: "attn.c_attn", attentionOut: "attn.c_proj", mlpNorm: "ln_2", up: "mlp.c_fc", down: "mlp.c_proj",
	},
	finalNorm: "ln_f", head: "lm_head",
}

var vit = &architecture{
	prefix:      "vit.",
	defaults:    Config{Layers: 12, Heads: 12, Activation: "gelu", Epsilon: 1e-12, ImageSize: 224},
	takesImages: true, inputTable: "embeddings.patch_embeddings.projection",
	classToken: "embeddings.cls_token", positionTable: "embeddings.position_embeddings",
	layer: layer{
		path: "encoder.layer.%d.", preNorm: true, attentionNorm: "layernorm_before",
		q: "attention.attention.query", k: "attention.attention.key", v: "attention.attention.value", attentionOut: "attention.output.dense",
		mlpNorm: "layernorm_after", up: "intermediate.dense", down: "output.dense",
	},
	finalNorm: "layernorm",
	classify: func(p *pass, hidden *ir.Value) *ir.Value {
		return p.linear("classifier", Pool(p.Builder, PoolFirst, hidden, nil))
	},
}

var dinov2 = &architecture{
	prefix:      "dinov2.",
	defaults:    Config{Layers: 12, Heads: 12, Activation: "gelu", Epsilon: 1e-6, ImageSize: 224},
	takesImages: true, inputTable: vit.inputTable, classToken: vit.classToken, positionTable: vit.positionTable, anyImageSize: true,
	layer: layer{
		path: "encoder.layer.%d.", preNorm: true, attentionNorm: "norm1",
		q: vit.q, k: vit.k, v: vit.v, attentionOut: vit.attentionOut, attentionScale: "layer_scale1.lambda1",
		mlpNorm: "norm2", up: "mlp.fc1", down: "mlp.fc2", swiGLU: [2]string{"mlp.weights_in", "mlp.weights_out"}, mlpScale: "layer_scale2.lambda1",
	},
	finalNorm: "layernorm",
	classify: func(p *pass, hidden *ir.Value) *ir.Value {
		patches := p.Slice(hidden, 1, 1, hidden.Shape[1]-1, 1)
		return p.linear("classifier", p.Concat(1, Pool(p.Builder, PoolFirst, hidden, nil), p.Mean(patches, []int{1}, false)))
	},
}

func clipLayer(tower string, causal bool) layer {
	return layer{
		path: tower + ".encoder.layers.%d.", preNorm: true, causal: causal, attentionNorm: "layer_norm1",
		q: "self_attn.q_proj", k: "self_attn.k_proj", v: "self_attn.v_proj", attentionOut: "self_attn.out_proj",
		mlpNorm: "layer_norm2", up: "mlp.fc1", down: "mlp.fc2",
	}
}

var clipText = &architecture{
	defaults:   Config{Layers: 12, Heads: 8, Activation: "quick_gelu", Epsilon: 1e-5, MaxPositions: 77},
	inputTable: "text_model.embeddings.token_embedding", positionTable: "text_model.embeddings.position_embedding.weight",
	layer:     clipLayer("text_model", true),
	finalNorm: "text_model.final_layer_norm", projection: "text_projection",
}

var clipVision = &architecture{
	defaults:    Config{Layers: 12, Heads: 12, Activation: "quick_gelu", Epsilon: 1e-5, ImageSize: 224},
	takesImages: true, inputTable: "vision_model.embeddings.patch_embedding", classToken: "vision_model.embeddings.class_embedding",
	positionTable: "vision_model.embeddings.position_embedding.weight",
	inputNorm:     "vision_model.pre_layrnorm", // so spelled in the weights
	layer:         clipLayer("vision_model", false),
	finalNorm:     "vision_model.post_layernorm", projection: "visual_projection",
}

// twoLayers classifies the first token.
func twoLayers(first, activation, second string) func(*pass, *ir.Value) *ir.Value {
	return func(p *pass, hidden *ir.Value) *ir.Value {
		return p.linear(second, Activate(p.Builder, activation, p.linear(first, Pool(p.Builder, PoolFirst, hidden, nil))))
	}
}
