"""Compares trained models, loaded by name, with sentence-transformers and transformers.

Usage: agreement.py BINARY TEXTS_JSON IMAGE... [--models ID...] [--device cuda]
TEXTS_JSON holds lists of texts by topic. It prints each model's largest error, and fails above its bound.
"""

import argparse
import base64
import json
import sys
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parent.parent))
from launch import started  # noqa: E402

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
]


def post(url: str, body: Any = None) -> Any:
    with urllib.request.urlopen(url, body and json.dumps(body).encode()) as answer:
        return json.load(answer)


def by_label(answers: list[list[dict[str, Any]]]) -> Any:
    """Labels may repeat, so equal ones are told apart by rank."""
    return np.array([[p["score"] for p in sorted(row, key=lambda p: (p["label"], p["score"]))] for row in answers])


def in_label_order(logits: Any, labels: dict[int, str]) -> Any:
    return np.array([[score for _, score in sorted((labels[i], float(v)) for i, v in enumerate(row))] for row in logits])


def both(url: str, name: str, texts: list[str], images: list[Path]) -> tuple[Any, Any]:
    """Returns tensord's results and the library's."""
    task = post(f"{url}/v1/models/m")["task"]
    config = transformers.AutoConfig.from_pretrained(name)
    inputs: list[Any]
    if task["images"]:
        inputs = [base64.b64encode(file.read_bytes()).decode() for file in images]
        pictures = [transformers.image_utils.load_image(str(file)) for file in images]
        batch = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(pictures, return_tensors="pt")
        if task["name"] == "embed":
            return post(f"{url}/embed", {"inputs": inputs}), transformers.AutoModel.from_pretrained(name)(**batch).pooler_output
        logits = transformers.AutoModelForImageClassification.from_pretrained(name)(**batch).logits
    elif task["name"] == "embed":
        return post(f"{url}/embed", {"inputs": texts}), sentence_transformers.SentenceTransformer(name).encode(texts, batch_size=8)
    else:
        inputs = [[texts[3], text] if task["name"] == "rerank" else [text] for text in texts]
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        logits = [model(**tokenizer(*([part] for part in parts), truncation=True, return_tensors="pt")).logits[0] for parts in inputs]
    return by_label(post(f"{url}/predict", {"inputs": inputs, "raw_scores": True})), in_label_order(logits, config.id2label)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("texts", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    texts = [text for topic in json.loads(args.texts.read_text()).values() for text in topic]
    texts.append(" ".join(texts))  # too long for any of them
    failed = False
    for name in args.models:
        with started(args.binary, f"--model=m={name}", f"--device={args.device}", "--strict") as (url, _):
            images = post(f"{url}/v1/models/m")["task"]["images"]
            got, want = (np.asarray(rows, np.float64) for rows in both(url, name, texts, args.images))
        error = np.abs(got - want).max()
        cosine = ((got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)).min()
        # Decoders of JPEG differ by a level or two, and half precision rounds.
        holds = cosine >= 0.999 if images or args.device != "cpu" else error <= 1e-4
        print(f"{'holds' if holds else 'MISSED':7}{name}: {len(got)} inputs, largest error {error:.1e}, least cosine {cosine:.6f}", flush=True)
        failed |= not holds
    sys.exit(failed)


if __name__ == "__main__":
    main()
