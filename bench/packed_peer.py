"""The peer for texts of mixed lengths: BERT-base on packed tokens, with no padding and no server around it.

PyTorch in float16 with FlashAttention's variable-length kernel, compiled and replayed as one CUDA graph.
Usage: packed_peer.py TOKENS...   Prints one JSON line for each size of batch.
"""
import json
import sys

import numpy as np
import torch
import torch_peer
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn

WIDTH, HEADS, LAYERS, LONGEST = 768, 12, 12, 512


def lengths(count: int, seed: int = 0) -> np.ndarray:
    """Lengths as real texts have them: a median of 100 tokens, a mean of 125, from 8 to 512."""
    return np.random.default_rng(seed).lognormal(4.6, 0.7, count).clip(8, LONGEST).astype(int)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, starts: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(-1, 3, HEADS, WIDTH // HEADS).unbind(1)
        x = self.first(x + self.out(varlen_attn(q, k, v, starts, starts, LONGEST, LONGEST).flatten(1)))
        return self.second(x + self.feed(x))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places, self.norm = nn.Embedding(30522, WIDTH), nn.Embedding(LONGEST, WIDTH), nn.LayerNorm(WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, ids: Tensor, positions: Tensor, starts: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.places(positions))
        for layer in self.layers:
            x = layer(x, starts)
        return x[starts[:-1]]


@torch.no_grad()
def measure(tokens: int) -> None:
    ends = lengths(tokens).cumsum()
    starts = np.array([0, *ends[ends < tokens], tokens])
    positions = np.concatenate([np.arange(length) for length in np.diff(starts)])
    inputs = [torch.randint(0, 30000, (tokens,)).cuda(), torch.tensor(positions).cuda(), torch.tensor(starts, dtype=torch.int32).cuda()]
    graph, _ = torch_peer.capture(torch.compile(Encoder().eval().half().cuda(), dynamic=False), inputs)
    ms = torch_peer.median_ms(graph.replay)
    print(json.dumps({"tokens": tokens, "texts": len(starts) - 1, "ms": ms, "tokens_per_s": round(1e3 * tokens / ms)}), flush=True)


if __name__ == "__main__":
    torch._inductor.config.freezing = True
    for size in sys.argv[1:]:
        measure(int(size))
