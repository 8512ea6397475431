"""Writes folders with the shapes of MiniLM, BERT-base and ViT-base and random weights, for a machine without a network.

Usage: folders.py DIR TOKENIZER_JSON   The tokenizer is BERT's, so that texts have their real lengths.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers


def main(folder: Path, tokenizer: Path) -> None:
    torch.manual_seed(0)
    small = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    for name, config in {"small": small, "base": transformers.BertConfig()}.items():
        transformers.BertModel(config).save_pretrained(folder / name)
        shutil.copy(tokenizer, folder / name / "tokenizer.json")
    transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)).save_pretrained(folder / "vision")
    (folder / "vision" / "preprocessor_config.json").write_text(json.dumps({"size": 224}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
