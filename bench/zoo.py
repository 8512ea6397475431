"""The benchmark workloads, in PyTorch. `zoo.py DIR NAME...` exports them as DIR/NAME.onnx (float32, seeded random weights)."""
import sys
from collections.abc import Callable

import torch
import torchvision
import transformers
import wide_zoo

SEQUENCE = 128

Inputs = dict[str, torch.Tensor]


class Encoder(torch.nn.Module):
    """A sentence embedder: BERT, then the mean over unmasked tokens."""

    def __init__(self, **config: int) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(**config), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(hidden.dtype)
        return (hidden * mask).sum(1) / mask.sum(1)


class Search(torch.nn.Module):
    """Exact top 10 by dot product among a million stored rows."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rows", torch.nn.functional.normalize(torch.randn(1_000_000, 384)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.topk(x @ self.rows.T, 10).values


class Chain(torch.nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        return torch.relu(a * b + c).sum(dtype=torch.float32)


def tokens(batch: int) -> Inputs:
    mask = torch.ones(batch, SEQUENCE, dtype=torch.long)
    mask[:, 120:] = 0
    return {"input_ids": torch.randint(0, 30000, (batch, SEQUENCE)), "attention_mask": mask}


def images(batch: int) -> Inputs:
    return {"x": torch.randn(batch, 3, 224, 224)}


WORKLOADS: dict[str, tuple[Callable[[], torch.nn.Module], Callable[[int], Inputs]]] = {
    "minilm": (lambda: Encoder(hidden_size=384, num_hidden_layers=6, intermediate_size=1536), tokens),
    "bert": (Encoder, tokens),
    "resnet50": (torchvision.models.resnet50, images),
    "vit": (torchvision.models.vit_b_16, images),
    "search": (Search, lambda batch: {"x": torch.randn(batch, 384)}),
    "chain": (Chain, lambda batch: {name: torch.randn(batch, 2**27) for name in "abc"}),
    **{name: (model, inputs) for name, (model, inputs, _) in wide_zoo.WORKLOADS.items()},
}


@torch.no_grad()
def build(name: str, batch: int) -> tuple[torch.nn.Module, Inputs]:
    """Returns the model and its inputs. All-zero weights get noise: they would hide a dropped bias, and run faster."""
    make_model, make_inputs = WORKLOADS[name]
    torch.manual_seed(0)
    model = make_model().eval()
    for parameter in model.parameters():
        if not parameter.any():
            parameter.normal_(std=0.02)
    if name in wide_zoo.WORKLOADS:
        wide_zoo.calibrate(model, make_inputs(2))
    return model, make_inputs(batch)


def export(name: str, folder: str) -> None:
    model, inputs = build(name, 2)
    model.requires_grad_(False)  # or the exporter fails on attention with a learned bias
    axes = {0: "batch", 1: "sequence"} if "input_ids" in inputs else {0: "batch"}
    dynamic = dict.fromkeys(axes, torch.export.Dim.AUTO) if name in wide_zoo.WORKLOADS else axes  # some constrain their sizes
    torch.onnx.export(model, tuple(inputs.values()), f"{folder}/{name}.onnx", input_names=list(inputs),
                      output_names=["y"], dynamic_shapes=[dynamic] * len(inputs), verbose=False)


if __name__ == "__main__":
    for workload in sys.argv[2:]:
        export(workload, sys.argv[1])
