"""Writes models.json: a tiny folder of each architecture, and what transformers computes with it.

Weights and images come from a formula that tinymodels.go repeats, so the file holds only their shapes.
It needs torch, torchvision, transformers and sentence-transformers.
"""

import json
import string
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import sentence_transformers
import tokenizers
import torch
import transformers
from PIL import Image

TEXTS = ["a cat", "", "a [PAD] b [SEP] " + "The quick brown fox jumps over the lazy dog, twice: " * 3]
PAIRS = [["who", "a cat"], ["who jumps", "the quick brown fox"]]
IMAGES = [[50, 37], [13, 300], [24, 24]]

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = SIZES | {"vocab_size": 64, "max_position_embeddings": 160, "pad_token_id": 1}
VISION = SIZES | {"image_size": 16, "patch_size": 4}
MODERN = TEXT | {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 6}
MODERN |= {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
QWEN = TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "rope_theta": 500.0}
SQUARE = {"image_processor_type": "ViTImageProcessor", "size": 16}
CROPPED = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 14}, "crop_size": 12}
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 16, "crop_size": 16}


def modules(*kinds: str) -> list[dict[str, Any]]:
    return [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(("Transformer", *kinds))
    ]


FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
EVERY_MODULE = {
    "modules.json": modules("Pooling", "Dense", "Normalize"),
    "1_Pooling/config.json": {"word_embedding_dimension": 16} | {f"pooling_mode_{flag}": True for flag in FLAGS},
    "2_Dense/config.json": {"in_features": 96, "out_features": 12},
    "sentence_bert_config.json": {"max_seq_length": 40},
}
PROMPTED = {
    "modules.json": modules("Pooling"),
    "1_Pooling/config.json": {"embedding_dimension": 16, "pooling_mode": ["mean", "cls"], "include_prompt": False},
    "config_sentence_transformers.json": {"prompts": {"query": "ask: ", "note": "n "}, "default_prompt_name": "query"},
}

# Each is a class, its configuration, and further files.
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "bert": ("BertModel", TEXT, EVERY_MODULE),
    "bert-prompted": ("BertModel", TEXT | {"hidden_act": "gelu_new"}, PROMPTED),
    "bert-reranker": ("BertForSequenceClassification", TEXT | {"num_labels": 1}, {}),
    "roberta": ("RobertaForMaskedLM", TEXT | {"type_vocab_size": 1}, {}),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", TEXT | {"type_vocab_size": 1, "num_labels": 3}, {}),
    "distilbert": (
        "DistilBertForSequenceClassification",
        {"vocab_size": 64, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "id2label": {0: "no", 1: "yes"}},
        {},
    ),
    "mpnet": ("MPNetModel", TEXT, {}),
    "modernbert": ("ModernBertModel", MODERN, {}),
    "modernbert-classifier": (
        "ModernBertForSequenceClassification",
        MODERN | {"classifier_pooling": "mean", "num_labels": 3, "problem_type": "multi_label_classification"},
        {},
    ),
    "qwen3": ("Qwen3ForCausalLM", QWEN, {}),
    "qwen3-reranker": ("Qwen3ForSequenceClassification", QWEN | {"num_labels": 1}, {}),
    "vit": ("ViTForImageClassification", VISION | {"num_labels": 4}, {"preprocessor_config.json": SQUARE}),
    "dinov2": ("Dinov2Model", VISION | {"use_swiglu_ffn": True}, {"preprocessor_config.json": CROPPED}),
    "dinov2-classifier": ("Dinov2ForImageClassification", VISION, {"preprocessor_config.json": CROPPED}),
    "clip": (
        "CLIPModel",
        {"text_config": TEXT | {"bos_token_id": 2, "eos_token_id": 3}, "vision_config": VISION, "projection_dim": 8},
        {"preprocessor_config.json": CLIP},
    ),
}


def noise(name: str, count: int) -> Any:
    """Numbers in [-1, 1)."""
    h: Any = np.arange(count, dtype=np.uint32) * np.uint32(2654435761) + np.uint32(zlib.crc32(name.encode()))
    h = (h ^ h >> 15) * np.uint32(0x85EBCA6B)
    return ((h ^ h >> 13) >> 8) / 2**23 - 1


def weight(name: str, shape: list[int]) -> torch.Tensor:
    is_scale = len(shape) == 1 and not name.endswith("bias")
    return torch.tensor(is_scale + 0.4 * noise(name, int(np.prod(shape))), dtype=torch.float32).reshape(shape)


def image(height: int, width: int) -> Image.Image:
    """Noise in blocks of 5 x 5 pixels."""
    blocks = (128 + 128 * noise("image", height * width * 3)).astype(np.uint8).reshape(height, width, 3)
    return Image.fromarray(blocks.repeat(5, 0).repeat(5, 1)[:height, :width])


def make_tokenizer() -> tokenizers.Tokenizer:
    letters = list(string.ascii_lowercase)
    pieces = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "cat", "the", ",", *letters, *(f"##{c}" for c in letters)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({piece: i for i, piece in enumerate(pieces)}))
    tokenizer.add_special_tokens(pieces[:4])
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    return tokenizer


def write_folder(folder: Path, kind: Any, settings: dict[str, Any], files: dict[str, Any]) -> dict[str, Any]:
    kind(kind.config_class(**settings)).save_pretrained(folder)
    saved = safetensors.torch.load_file(folder / "model.safetensors")
    weights = {"model.safetensors": {name: list(t.shape) for name, t in saved.items()}}
    if "2_Dense/config.json" in files:
        weights["2_Dense/model.safetensors"] = {"linear.weight": [12, 96], "linear.bias": [12]}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    for file, shapes in weights.items():
        safetensors.torch.save_file({name: weight(name, shape) for name, shape in shapes.items()}, folder / file)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=make_tokenizer(), pad_token="[PAD]", sep_token="[SEP]")
    tokenizer.save_pretrained(folder)
    return {"files": files | {"config.json": json.loads((folder / "config.json").read_text())}, "weights": weights}


def result(output: Any, model: Any, is_image: bool) -> Any:
    if hasattr(output, "pooler_output") and type(model).__name__ == "CLIPModel":
        return torch.nn.functional.normalize(output.pooler_output)[0]
    if is_image and hasattr(output, "last_hidden_state"):
        return output.last_hidden_state[0, 0]
    independent = model.config.num_labels == 1 or model.config.problem_type == "multi_label_classification"
    return output.logits[0].sigmoid() if independent else output.logits[0].softmax(0)


def expected(folder: Path, kind: Any) -> dict[str, Any]:
    if not any(part in kind.__name__ for part in ("Classification", "CLIP", "Dinov2")):
        return {"texts": sentence_transformers.SentenceTransformer(str(folder)).encode(TEXTS)}
    model, answers = kind.from_pretrained(folder), {}
    if (folder / "preprocessor_config.json").exists():
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        run = getattr(model, "get_image_features", model)
        batches = [processor(image(*size), return_tensors="pt") for size in IMAGES]
        answers["images"] = [result(run(**batch), model, True) for batch in batches]
    for field, inputs in {"texts": [[text] for text in TEXTS], "pairs": PAIRS}.items():
        if "Sequence" in kind.__name__ or ("CLIP" in kind.__name__ and field == "texts"):
            answers[field] = []
            for parts in inputs:
                encoding = make_tokenizer().encode(*parts)
                types = {"token_type_ids": torch.tensor([encoding.type_ids])} if kind.__name__[:4] == "Bert" else {}
                output = getattr(model, "get_text_features", model)(torch.tensor([encoding.ids]), **types)
                answers[field].append(result(output, model, False))
    return answers


def main() -> None:
    torch.set_grad_enabled(False)
    shared = {"texts": TEXTS, "pairs": PAIRS, "images": IMAGES, "tokenizer": json.loads(make_tokenizer().to_str())}
    lines = []
    for name, (class_name, settings, files) in MODELS.items():
        with tempfile.TemporaryDirectory() as temporary:
            kind = getattr(transformers, class_name)
            model = write_folder(Path(temporary), kind, settings, files)
            model["expected"] = {
                field: [[round(float(v), 6) for v in row] for row in rows]
                for field, rows in expected(Path(temporary), kind).items()
            }
        lines.append(f'"{name}":{json.dumps(model, separators=(",", ":"))}')
    text = json.dumps(shared, separators=(",", ":"))[:-1] + ',"models":{\n' + ",\n".join(lines) + "\n}}\n"
    Path(__file__).with_name("models.json").write_text(text)


if __name__ == "__main__":
    main()
