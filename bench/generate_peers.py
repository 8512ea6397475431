"""Converts a folder of a Llama-like model for the peers of generate_cpu.py.

    generate_peers.py FOLDER OUT

It needs torch, transformers, gguf and onnxruntime-genai.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import safetensors.torch
import torch

Weights = dict[str, torch.Tensor]


def write_gguf(folder: Path, weights: Weights, path: Path, dtype: torch.dtype) -> None:
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary = tokenizer["model"]["vocab"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out, quiet=True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in weights.items():
        heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}.get(name.split(".")[-2])
        if heads:  # llama.cpp rotates neighbours, where transformers rotates halves
            weight = weight.reshape(heads, 2, -1, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
        weight, name = weight.to(dtype if weight.dim() == 2 else torch.float32), names.get_name(name, try_suffixes=(".weight",))
        if weight.dtype == torch.bfloat16:
            out.add_tensor(name, weight.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            out.add_tensor(name, weight.numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main() -> None:
    folder, out = Path(sys.argv[1]), Path(sys.argv[2])
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    for name, dtype in {"bfloat16": torch.bfloat16, "float32": torch.float32}.items():
        shutil.copytree(folder, out / name, ignore=shutil.ignore_patterns("*.safetensors", ".*"), dirs_exist_ok=True)
        safetensors.torch.save_file({key: weight.to(dtype) for key, weight in weights.items()}, out / name / "model.safetensors")
    for name, dtype in {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}.items():
        write_gguf(folder, weights, out / f"{name}.gguf", dtype)
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, "-i", folder, "-o", out / "genai", "-c", out / "genai-cache"], check=True)


if __name__ == "__main__":
    main()
