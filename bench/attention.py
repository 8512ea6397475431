"""Prints the microseconds that PyTorch's attention takes in float16, on loads of BenchmarkFlashConfigs in cuda/gpu."""

import statistics
import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

REPEATS = 16
# Batch, heads, length and size of a head, and whether it is causal.
LOADS = [
    (32, 12, 512, 64, False),
    (16, 8, 1500, 64, False),
    (4, 16, 4096, 128, False),
    (4, 16, 4096, 128, True),
    (2, 8, 4096, 256, True),
    (32, 12, 197, 64, False),
]


def microseconds(batch: int, heads: int, length: int, size: int, causal: bool) -> float:
    projected = torch.randn(batch, length, 3, heads, size, device="cuda", dtype=torch.float16) / 8
    q, k, v = (part.transpose(1, 2) for part in projected.unbind(2))

    def attend() -> list[torch.Tensor]:
        return [scaled_dot_product_attention(q, k, v, is_causal=causal, scale=8.0) for _ in range(REPEATS)]

    attend()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        attend()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6 / REPEATS


if __name__ == "__main__":
    for load in LOADS:
        for kernel in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
            with sdpa_kernel(kernel):
                print(load, kernel.name, f"{microseconds(*load):.1f}")
