"""A decoder of Llama 3.2 1B's shape with seeded random weights, and the peer for generating with it. bench/generate runs it.

Usage: decode_peer.py [--tiny] folder DIR         writes the decoder as a Hugging Face folder, in float16
       decode_peer.py [--tiny] judge DEVICE       checks the greedy answers on standard input, times the peer, and prints both as JSON
On a GPU the peer is compiled, has a fixed cache of 512, and is one CUDA graph. On the CPU it runs eagerly, which serves only to try this out.
"""

import json
import statistics
import sys
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

TINY = "--tiny" in sys.argv
LAYERS, WIDTH, HEADS, KV_HEADS, HEAD, INNER, VOCABULARY = (2, 128, 4, 2, 32, 256, 1024) if TINY else (16, 2048, 32, 8, 64, 8192, 128256)
CACHE, THETA, EPSILON = 512, 5e5, 1e-5
QKV_ROWS = [HEADS * HEAD, KV_HEADS * HEAD, KV_HEADS * HEAD]

Remember = Callable[[Tensor, Tensor], Iterable[Tensor]]


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + EPSILON)).to(x.dtype)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = Norm(), Norm()
        self.qkv, self.out = nn.Linear(WIDTH, sum(QKV_ROWS), bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.grow, self.shrink = nn.Linear(WIDTH, 2 * INNER, bias=False), nn.Linear(INNER, WIDTH, bias=False)
        self.qkv.weight *= 2.5  # or attention is nearly a plain mean, and a wrong cache hardly changes a token

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, remember: Remember) -> Tensor:
        q, k, v = self.qkv(self.before(x)).unflatten(-1, (-1, HEAD)).transpose(1, 2).split([HEADS, KV_HEADS, KV_HEADS], 1)
        q, k = (t * cos + torch.cat([-t[..., HEAD // 2 :], t[..., : HEAD // 2]], -1) * sin for t in (q, k))
        k, v = remember(k, v)
        seen = nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        gate, up = self.grow(self.after(x)).chunk(2, -1)
        return x + self.shrink(nn.functional.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(VOCABULARY, WIDTH), Norm(), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def hidden(self, input_ids: Tensor, positions: Tensor, known: int, remembers: list[Remember]) -> Tensor:
        angles = positions[:, None].float() * THETA ** -(torch.arange(0, HEAD, 2, device=positions.device) / HEAD)
        x = self.embedding(input_ids)
        cos, sin = (torch.cat([t, t], -1).to(x.dtype) for t in (angles.cos(), angles.sin()))
        mask = torch.arange(known, device=positions.device) <= positions[:, None]
        for layer, remember in zip(self.layers, remembers, strict=True):
            x = layer(x, cos, sin, mask, remember)
        return x

    def logits_of(self, prompt: list[int], answer: list[int]) -> Tensor:
        """Returns those from which each of an answer's tokens was drawn."""
        ids = torch.tensor([prompt + answer[:-1]], device=self.head.weight.device)
        x = self.hidden(ids, torch.arange(ids.shape[1], device=ids.device), ids.shape[1], [lambda k, v: (k, v)] * LAYERS)
        return self.head(self.norm(x[0, -len(answer) :])).float()


def write_folder(model: Decoder, folder: Path) -> None:
    weights = {"model.embed_tokens": model.embedding.weight, "model.norm": model.norm.weight, "lm_head": model.head.weight}
    for i, layer in enumerate(model.layers):
        parts = [*layer.qkv.weight.split(QKV_ROWS), layer.out.weight, *layer.grow.weight.chunk(2), layer.shrink.weight]
        names = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
        own = dict(zip(names, parts, strict=True)) | {"input_layernorm": layer.before.weight, "post_attention_layernorm": layer.after.weight}
        weights |= {f"model.layers.{i}.{name}": weight for name, weight in own.items()}
    config = {
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": LAYERS, "hidden_size": WIDTH,
        "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "intermediate_size": INNER, "vocab_size": VOCABULARY,
        "rope_theta": THETA, "rms_norm_eps": EPSILON, "max_position_embeddings": 8192, "tie_word_embeddings": False,
    }  # fmt: skip
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file({f"{name}.weight": weight.clone() for name, weight in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def check(model: Decoder, answers: list[dict[str, list[int]]]) -> dict[str, float]:
    """Returns how far below the greatest logit in float32 a chosen token lies at worst, and how far rounding explains.

    The control is the same for the best of the answers once half of its prompt is replaced. It shows that a wrong cache would be seen.
    """

    def shortfall(logits: Tensor, answer: list[int]) -> float:
        return float((logits.amax(-1) - logits[range(len(answer)), answer]).max())

    first, longer = answers[0], [a for a in answers if len(a["tokens"]) >= 100]
    in_half = model.logits_of(first["prompt"], first["tokens"])
    model.float()
    rounding = float((model.logits_of(first["prompt"], first["tokens"]) - in_half).abs().max())
    worst = max(shortfall(model.logits_of(a["prompt"], a["tokens"]), a["tokens"]) for a in answers)
    spoiled = [([0] * (len(a["prompt"]) // 2) + a["prompt"][len(a["prompt"]) // 2 :], a["tokens"]) for a in longer[:4]]
    control = min(shortfall(model.logits_of(prompt, tokens), tokens) for prompt, tokens in spoiled)
    return {"shortfall": worst, "tolerance": 4 * rounding, "control": control}  # two logits, each with twice the peer's error


def step_ms(model: Decoder, batch: int) -> float:
    weight = model.head.weight
    caches = [[torch.randn(batch, KV_HEADS, CACHE, HEAD).to(weight) for _ in "kv"] for _ in range(LAYERS)]

    def step(input_ids: Tensor, positions: Tensor) -> Tensor:
        def in_place(cache: list[Tensor]) -> Remember:
            return lambda k, v: (cache[0].index_copy_(2, positions, k), cache[1].index_copy_(2, positions, v))

        x = model.hidden(input_ids, positions, CACHE, [in_place(cache) for cache in caches])
        return model.head(model.norm(x[:, -1])).argmax(-1)

    inputs = [torch.ones(batch, 1, dtype=torch.long, device=weight.device), torch.tensor([CACHE // 2], device=weight.device)]
    if not weight.is_cuda:
        return 1e3 * statistics.median(timeit.repeat(partial(step, *inputs), number=1, repeat=20))
    import torch_peer

    torch._inductor.config.coordinate_descent_tuning = True
    graph, _ = torch_peer.capture(torch.compile(step, dynamic=False, fullgraph=True), inputs)
    return torch_peer.median_ms(graph.replay)


def judge(model: Decoder, device: str) -> dict[str, Any]:
    torch.backends.cuda.matmul.allow_tf32 = False
    figures: dict[str, Any] = check(model.to(device), json.load(sys.stdin))
    if device != "cpu":
        from compare import copy_bandwidth

        model.half()
        read = sum(weight.nbytes for weight in model.parameters()) - model.embedding.weight.nbytes
        figures["reading_ms"] = 1e3 * read / copy_bandwidth()
    return figures | {"one_ms": step_ms(model, 1), "crowd_ms": step_ms(model, 32)}


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        decoder = Decoder().eval().half().requires_grad_(False)
        if sys.argv[-2] == "folder":
            write_folder(decoder, Path(sys.argv[-1]))
        else:
            print(json.dumps(judge(decoder, sys.argv[-1])))
