"""Writes trained.json: what sentence-transformers and transformers compute with the models of test_clients.py."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
VISION = "facebook/dinov2-small"

QUERY = "which animal purrs?"
TEXTS = ["Dogs bark at the postman.", "A contented cat purrs, naïvely. 猫", "The film was far too long. " * 100]
# Of each vector, only the start is kept.
KEPT = 12
FILE = Path(__file__).with_suffix(".json")


def png() -> bytes:
    """Rings of colour."""
    y, x = np.mgrid[-150:150, -180:220]
    file = io.BytesIO()
    Image.fromarray((np.hypot(x, y)[..., None] * [3, 5, 7] % 256).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def main() -> None:
    import sentence_transformers
    import torch
    import transformers

    def rounded(values: Any) -> Any:
        return np.asarray(values, np.float64).round(6).tolist()

    torch.set_grad_enabled(False)
    reranker = sentence_transformers.CrossEncoder(RERANKER, activation_fn=torch.nn.Sigmoid())
    pixels = transformers.AutoImageProcessor.from_pretrained(VISION, backend="pil")(Image.open(io.BytesIO(png())), return_tensors="pt")
    expected = {
        "vectors": rounded(sentence_transformers.SentenceTransformer(EMBEDDER).encode(TEXTS)[:, :KEPT]),
        "relevance": reranker.predict([(QUERY, text) for text in TEXTS]).tolist(),
        "labels": transformers.pipeline("text-classification", CLASSIFIER)(TEXTS[0], top_k=None),
        "image": rounded(transformers.AutoModel.from_pretrained(VISION)(**pixels).pooler_output[0, :KEPT]),
    }
    FILE.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
