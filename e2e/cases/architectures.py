"""Exports tiny models of many architectures, with both of PyTorch's exporters, as ONNX test cases.

    architectures.py DIR [NAME...]

It needs torch, torchvision, transformers, timm and onnxscript. Each case gets inputs of two
sizes. variants.py then adds the expected outputs, and onnx_cases.py runs the folder.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

# An Architecture builds its model, and makes its inputs for a batch size.
Inputs = Callable[[int], dict[str, Tensor]]
Architecture = tuple[Callable[[], nn.Module], Inputs]

TEXT = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
DECODER = TEXT | {"num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
VISION = {key: TEXT[key] for key in TEXT if key != "vocab_size"} | {"image_size": 32, "patch_size": 8}


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*self.layers, *inputs)


def tokens(batch: int) -> dict[str, Tensor]:
    mask = torch.ones(batch, 3 + 3 * batch, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(3, 99, mask.shape), "attention_mask": mask}


def token_pairs(batch: int) -> dict[str, Tensor]:
    return tokens(batch) | {"decoder_input_ids": torch.randint(3, 99, (batch, 4))}


def floats(*shape: int, name: str = "x") -> Inputs:
    return lambda batch: {name: torch.randn(batch, *shape)}


def hub(kind: str, inputs: Inputs, auto: Any = transformers.AutoModel, **config: Any) -> Architecture:
    def build() -> nn.Module:
        model = auto.from_config(transformers.AutoConfig.for_model(kind, **config))
        return FirstOutput(model, list(inputs(2)))

    return build, inputs


def vision(kind: str, size: int = 32, **config: Any) -> Architecture:
    return hub(kind, floats(3, size, size, name="pixel_values"), **config)


def from_timm(name: str, size: int = 64, **config: Any) -> Architecture:
    return lambda: timm.create_model(name, num_classes=10, **config), floats(3, size, size)


def function(inputs: Inputs, body: Callable[..., Tensor], *layers: nn.Module) -> Architecture:
    return lambda: Function(body, *layers), inputs


def decode_image(up: nn.Module, norm: nn.Module, shuffle: nn.Module, x: Tensor) -> Tensor:
    y = nn.functional.interpolate(norm(up(x)).relu(), scale_factor=2, mode="bilinear", align_corners=True)
    y = nn.functional.interpolate(nn.functional.pad(y, (1, 2, 3, 1), mode="reflect"), size=(20, 17), mode="bicubic")
    return nn.functional.interpolate(shuffle(y), scale_factor=1.5)


def warp(x: Tensor) -> Tensor:
    grid = nn.functional.affine_grid(x[:, 0, :2, :3], [x.shape[0], 3, 6, 7], align_corners=False)
    return nn.functional.grid_sample(x, grid, align_corners=False)


def detect(x: Tensor) -> Tensor:
    boxes = torch.cat([x[0, 0, :, :2].abs() * 4, x[0, 0, :, :2].abs() * 4 + 6 + x[0, 0, :, 2:4].abs()], 1)
    kept = boxes[torchvision.ops.nms(boxes, x[0, 1, :, 0], 0.4)]
    return torchvision.ops.roi_align(x, torch.cat([kept[:, :1] * 0, kept], 1), 3, sampling_ratio=2)


def spectrum(x: Tensor) -> Tensor:
    return torch.stft(x, 64, 16, window=torch.hann_window(64), return_complex=False)


MODELS = {
    **{kind: hub(kind, tokens, **TEXT) for kind in ("bert", "roberta", "deberta-v2", "mpnet", "albert", "clip_text_model")},
    **{kind: hub(kind, tokens, **TEXT) for kind in ("electra", "convbert", "roformer", "nystromformer", "xlm-roberta", "deberta")},
    **{kind: hub(kind, tokens, **DECODER) for kind in ("mistral", "gpt_bigcode", "olmo2", "phi", "stablelm")},
    **{kind: hub(kind, tokens, **DECODER) for kind in ("llama", "qwen3", "phi3", "gpt_neox", "gpt2", "bloom", "opt")},
    "distilbert": hub("distilbert", tokens, hidden_dim=48, **TEXT),
    "modernbert": hub("modernbert", tokens, local_attention=4, pad_token_id=0, **TEXT),
    "gemma2": hub("gemma2", tokens, head_dim=8, sliding_window=4, **DECODER),
    "t5": hub("t5", token_pairs, vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, use_cache=False),
    "bart": hub("bart", token_pairs, vocab_size=99, d_model=32, encoder_layers=1, decoder_layers=1, use_cache=False),
    "wav2vec2": hub("wav2vec2", floats(1600, name="input_values"), conv_dim=[16] * 7, num_conv_pos_embeddings=8, **TEXT),
    "dinov2": vision("dinov2", 48, **VISION),
    "beit": vision("beit", use_relative_position_bias=True, **VISION),
    "swin": vision("swin", image_size=32, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4),
    "segformer": vision("segformer", 64, auto=transformers.AutoModelForSemanticSegmentation, hidden_sizes=[8, 16, 40, 64]),
    "swinv2": vision("swinv2", image_size=32, embed_dim=16, depths=[2, 2], num_heads=[2, 4], window_size=4),
    "poolformer": vision("poolformer", hidden_sizes=[8, 16, 24, 32], depths=[1] * 4),
    "xcit": from_timm("xcit_nano_12_p16_224", depth=2),
    "convnext": from_timm("test_convnext"),
    "efficientnet": from_timm("test_efficientnet_gn"),
    "nfnet": from_timm("test_nfnet"),
    "resnet": from_timm("test_resnet"),
    "mobilenet": from_timm("tf_mobilenetv3_small_minimal_100", 65),
    "mobilevit": from_timm("mobilevit_xxs"),
    "ghostnet": from_timm("ghostnet_050"),
    "edgenext": from_timm("edgenext_xx_small"),
    "vit": from_timm("test_vit", img_size=64),
    "gru": function(floats(7, 5), lambda gru, x: gru(x)[0], nn.GRU(5, 6, 2, batch_first=True, bidirectional=True)),
    "lstm": function(floats(7, 5), lambda lstm, x: lstm(x)[0], nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True)),
    "decoder": function(
        floats(4, 5, 6), decode_image, nn.ConvTranspose2d(4, 8, 3, 2, 1, 1, groups=2), nn.GroupNorm(2, 8), nn.PixelShuffle(2)
    ),
    "warp": function(floats(3, 8, 9), warp),
    "detect": function(floats(3, 24, 24), detect),
    "spectrum": function(floats(300), spectrum),
}

# PyTorch 2.10's new exporter gives several of GhostNet's convolutions the bias of another, and has no NMS.
FAULTY_EXPORTS = {"ghostnet", "detect"}


@torch.no_grad()
def export(name: str, folder: Path, dynamo: bool) -> None:
    torch.manual_seed(0)
    build, make_inputs = MODELS[name]
    model = build().eval()
    for parameter in model.parameters():  # zeros would hide a dropped bias
        parameter.add_(torch.randn_like(parameter) * 0.02)
    inputs = make_inputs(2)
    axes = {key: {0: "batch", 1: "sequence"} if key in ("input_ids", "attention_mask") else {0: "batch"} for key in inputs}
    shapes: list[Any] = [dict.fromkeys(named, torch.export.Dim.DYNAMIC) for named in axes.values()]
    if isinstance(model, FirstOutput | Function):
        shapes = [tuple(shapes)]
    folder.mkdir(parents=True, exist_ok=True)
    options = {"dynamic_shapes": shapes, "external_data": False} if dynamo else {"dynamic_axes": axes, "opset_version": 20}
    torch.onnx.export(
        model, tuple(inputs.values()), folder / "model.onnx", input_names=list(inputs), dynamo=dynamo, verbose=False, **options
    )
    for number, fed in enumerate((inputs, make_inputs(3))):
        (folder / f"test_data_set_{number}").mkdir(exist_ok=True)
        for i, value in enumerate(fed.values()):
            onnx.save_tensor(onnx.numpy_helper.from_array(value.numpy()), folder / f"test_data_set_{number}/input_{i}.pb")


def main() -> None:
    warnings.simplefilter("ignore")
    for dynamo in (False, True):
        for name in sys.argv[2:] or MODELS:
            case = name if dynamo else f"{name}-legacy"
            if case not in FAULTY_EXPORTS:
                export(name, Path(sys.argv[1], case), dynamo)


if __name__ == "__main__":
    main()
