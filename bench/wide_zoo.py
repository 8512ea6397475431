"""Further workloads for zoo.py, of the kinds that people serve."""
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn

Inputs = dict[str, Tensor]


class Pooled(nn.Module):
    """A text model, then the mean over unmasked tokens."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        hidden = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = attention_mask.unsqueeze(-1).float()
        return (hidden.float() * mask).sum(1) / mask.sum(1)


class First(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, activation: Callable[[], nn.Module] = nn.SiLU) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), activation())


class SplitStage(nn.Module):
    """Half of the channels pass through residual blocks, and every intermediate is joined."""

    def __init__(self, inputs: int, outputs: int, blocks: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = conv(inputs, outputs, 1), conv((2 + blocks) * half, outputs, 1)
        self.blocks = nn.ModuleList(nn.Sequential(conv(half, half), conv(half, half)) for _ in range(blocks))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector of about the size and build of a small YOLO, without its suppression."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2), SplitStage(64, 64, 1), conv(64, 128, 3, 2), SplitStage(128, 128, 2))
        self.middle = nn.Sequential(conv(128, 256, 3, 2), SplitStage(256, 256, 2))
        self.coarse = nn.Sequential(conv(256, 512, 3, 2), SplitStage(512, 512, 1), conv(512, 256, 1))
        self.pooled = conv(1024, 512, 1)
        self.up = nn.ModuleList([SplitStage(768, 256, 1), SplitStage(384, 128, 1)])
        self.shrink = nn.ModuleList([conv(128, 128, 3, 2), conv(256, 256, 3, 2)])
        self.down = nn.ModuleList([SplitStage(384, 256, 1), SplitStage(768, 512, 1)])
        self.heads = nn.ModuleList(nn.Sequential(conv(c, 128), conv(128, 128), nn.Conv2d(128, 84, 1)) for c in (128, 256, 512))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        pools = [self.coarse(middle)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.up[0](torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.up[1](torch.cat([nn.functional.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        found = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, (fine, middle, coarse), strict=True)], 2)
        return torch.cat([found[:, :4], found[:, 4:].sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(conv(inputs, outputs, activation=nn.ReLU), conv(outputs, outputs, activation=nn.ReLU))

        self.down = nn.ModuleList(twice(a, b) for a, b in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.down[0](x)]
        for stage in self.down[1:]:
            levels.append(stage(nn.functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([levels.pop(), grow(x)], 1))
        return self.head(x)


def hub(kind: str, **config: Any) -> nn.Module:
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config))


def tokens(length: int) -> Callable[[int], Inputs]:
    def make(batch: int) -> Inputs:
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[:, length - 8:] = 0
        return {"input_ids": torch.randint(5, 30000, (batch, length)), "attention_mask": mask}
    return make


def floats(*shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {"x": torch.randn(batch, *shape)}


# Each: the model, its inputs for a batch, and the large batch at which it is measured beside batch 1.
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Inputs], int]] = {
    "bert512": (lambda: Pooled(hub("bert")), tokens(512), 32),
    "modernbert": (lambda: Pooled(hub("modernbert")), tokens(512), 16),
    "deberta": (lambda: Pooled(hub("deberta-v2", hidden_size=768, num_hidden_layers=12, num_attention_heads=12, intermediate_size=3072,
                                   relative_attention=True, position_buckets=256, pos_att_type=["p2c", "c2p"], share_att_key=True,
                                   norm_rel_ebd="layer_norm", position_biased_input=False)), tokens(256), 16),
    "qwen3": (lambda: Pooled(hub("qwen3", hidden_size=1024, num_hidden_layers=28, num_attention_heads=16, num_key_value_heads=8,
                                 head_dim=128, intermediate_size=3072, vocab_size=32000, use_cache=False)), tokens(256), 16),
    "whisper": (lambda: First(hub("whisper", d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048,
                                  decoder_layers=1, decoder_attention_heads=8).encoder), floats(80, 3000), 16),
    "convnext": (torchvision.models.convnext_tiny, floats(3, 224, 224), 32),
    "efficientnet": (torchvision.models.efficientnet_b0, floats(3, 224, 224), 32),
    "swin": (lambda: First(hub("swin")), floats(3, 224, 224), 32),
    "detector": (Detector, floats(3, 640, 640), 16),
    "unet": (UNet, floats(3, 512, 512), 8),
    "resnext": (torchvision.models.resnext50_32x4d, floats(3, 224, 224), 32),
    "googlenet": (lambda: torchvision.models.GoogLeNet(aux_logits=False, init_weights=False), floats(3, 224, 224), 32),
    "t5": (lambda: Pooled(transformers.T5EncoderModel(transformers.T5Config(use_cache=False))), tokens(256), 16),
}

# No kernel was tuned on these. They show what a model that nobody looked at gets, and count in no mean with the others.
UNTUNED = ("resnext", "googlenet", "t5")


def calibrate(model: nn.Module, inputs: Inputs) -> None:
    """Gives batch norms real statistics, without which deep networks fade to nothing."""
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(*inputs.values())
    for norm in norms:
        norm.eval().running_var.add_(0.1)
