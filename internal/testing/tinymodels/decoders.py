"""Writes decoders.json: a tiny folder of each architecture that generates, and how transformers continues a prompt."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from generate import QWEN, noise, write_folder

PROMPT = [int(34 + 30 * x) for x in noise("prompt", 45)]
COUNT = 40

LLAMA = QWEN | {"max_position_embeddings": 1024, "bos_token_id": 2, "eos_token_id": 3}
STRETCHED = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
WINDOWS = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
GPT2 = {"vocab_size": 64, "n_embd": 16, "n_layer": 2, "n_head": 2, "bos_token_id": 2, "eos_token_id": 3}

DECODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("LlamaForCausalLM", LLAMA),
    "llama-3": ("LlamaForCausalLM", LLAMA | {"tie_word_embeddings": True, "rope_scaling": {"rope_type": "llama3"} | STRETCHED}),
    "llama-linear": ("LlamaForCausalLM", LLAMA | {"mlp_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "mistral": ("MistralForCausalLM", LLAMA | {"sliding_window": 20}),
    "mistral-unbounded": ("MistralForCausalLM", LLAMA | {"sliding_window": None}),
    "qwen2": ("Qwen2ForCausalLM", LLAMA | {"sliding_window": 20}),
    "qwen2-windows": ("Qwen2ForCausalLM", LLAMA | WINDOWS),
    "qwen3-chat": ("Qwen3ForCausalLM", LLAMA),
    "gpt2": ("GPT2LMHeadModel", GPT2),
}


def continuation(model: Any) -> dict[str, Any]:
    """The likeliest tokens, from a whole pass for each, so that no cache is trusted."""
    tokens, logprobs = list(PROMPT), []
    for _ in range(COUNT):
        best = model(torch.tensor([tokens])).logits[0, -1].log_softmax(0).topk(2)
        if best.values[0] - best.values[1] < 1e-4:
            raise ValueError("a near tie would let rounding decide; change the prompt")
        tokens.append(int(best.indices[0]))
        logprobs.append(round(float(best.values[0]), 6))
    return {"tokens": tokens[len(PROMPT) :], "logprobs": logprobs}


def main() -> None:
    torch.set_grad_enabled(False)
    lines = []
    for name, (class_name, settings) in DECODERS.items():
        with tempfile.TemporaryDirectory() as temporary:
            kind = getattr(transformers, class_name)
            model = write_folder(Path(temporary), kind, settings, {})
            model |= {"prompt": PROMPT} | continuation(kind.from_pretrained(temporary))
        lines.append(f'"{name}":{json.dumps(model, separators=(",", ":"))}')
    Path(__file__).with_name("decoders.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
