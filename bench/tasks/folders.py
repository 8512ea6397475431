"""Writes folders with the shapes of MiniLM, BERT-base and ViT-base and random weights, for a machine without a network.

Usage: folders.py DIR TOKENIZER_JSON   The tokenizer is BERT's, so that texts have their real lengths.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

Shapes = dict[str, tuple[int, ...]]


def encoder(layers: int, width: int, attention: str, norms: tuple[str, str]) -> Shapes:
    modules: Shapes = {f"attention.{attention}.{name}": (width, width) for name in ("query", "key", "value")}
    modules |= {"attention.output.dense": (width, width), "intermediate.dense": (4 * width, width), "output.dense": (width, 4 * width)}
    modules |= {norm: (width,) for norm in norms}
    return {f"encoder.layer.{i}.{name}": shape for i in range(layers) for name, shape in modules.items()}


def write(folder: Path, config: dict[str, Any], modules: Shapes, tensors: Shapes) -> None:
    random, weights = np.random.default_rng(0), {}
    for name, shape in modules.items():
        tensors |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name, shape in tensors.items():
        is_scale = len(shape) == 1 and name.endswith("weight")
        weights[name] = random.random(shape, np.float32) * np.float32(0.07) + np.float32(is_scale - 0.035)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def main(folder: Path, tokenizer: Path) -> None:
    for name, layers, width in ("small", 6, 384), ("base", 12, 768):
        modules = encoder(layers, width, "self", ("attention.output.LayerNorm", "output.LayerNorm")) | {"embeddings.LayerNorm": (width,)}
        rows = {"word": 30522, "position": 512, "token_type": 2}
        tables: Shapes = {f"embeddings.{kind}_embeddings.weight": (count, width) for kind, count in rows.items()}
        write(folder / name, {"model_type": "bert", "num_hidden_layers": layers}, modules, tables)
        shutil.copy(tokenizer, folder / name / "tokenizer.json")
    modules = encoder(12, 768, "attention", ("layernorm_before", "layernorm_after"))
    modules |= {"embeddings.patch_embeddings.projection": (768, 3, 16, 16), "layernorm": (768,), "classifier": (1000, 768)}
    tables = {"embeddings.cls_token": (1, 1, 768), "embeddings.position_embeddings": (1, 197, 768)}
    write(folder / "vision", {"model_type": "vit", "architectures": ["ViTForImageClassification"]}, modules, tables)
    (folder / "vision" / "preprocessor_config.json").write_text(json.dumps({"size": 224}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
