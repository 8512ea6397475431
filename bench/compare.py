"""Runs bench/ops and PyTorch one after the other on one GPU, and prints how they compare.

Usage: compare.py OPS_BINARY [CASE...]   Build the binary with `go build ./bench/ops`.
A speed is the peer's time over ours, so above 1 tensord is faster. chain and search
are set beside torch_peer.py, and matmul beside torch.matmul without TF32. A matmul
that ends in :own runs without cuBLASLt.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch_peer import median_ms

CASES = ["chain:1", "search:1", "search:32"] + [f"matmul:{size}:{dtype}" for size in (2048, 8192) for dtype in ("float16", "float32")]
CASES.append("matmul:2048:float32:own")
# Large products bring the card to its power limit, and its clock takes some tenths of a second to settle there.
MATMUL_SECONDS = 2
ROUGH_FLOPS = {"float16": 700e12, "float32": 50e12}

Figures = dict[str, dict[str, Any]]


def figures_of(command: list[str], cases: list[str]) -> Figures:
    """Returns the JSON lines of a program by case. One that fails loses only the cases that it did not print."""
    if not cases:
        return {}
    output = subprocess.run(command + cases, stdout=subprocess.PIPE, text=True, check=False).stdout
    return {row["case"]: row for row in (json.loads(line) for line in output.splitlines() if line.startswith("{"))}


def matmul_runs(case: str) -> int:
    size, dtype = case.split(":")[1:3]
    return min(max(int(MATMUL_SECONDS * ROUGH_FLOPS[dtype] / (2 * int(size) ** 3)), 100), 20_000)


def torch_matmul_ms(case: str) -> float:
    size, dtype = case.split(":")[1:3]
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b, out = (torch.randn(int(size), int(size), device="cuda", dtype=getattr(torch, dtype)) for _ in range(3))
    return median_ms(partial(torch.matmul, a, b, out=out), matmul_runs(case))


def copy_bandwidth() -> float:
    """Returns the bytes that a copy on the card reads and writes in a second."""
    source, target = (torch.zeros(2**29, device="cuda", dtype=torch.float16) for _ in range(2))
    return float(2 * source.nbytes / (median_ms(partial(target.copy_, source), 100) / 1e3))


def main(binary: str, cases: list[str]) -> int:
    products = [case for case in cases if case.startswith("matmul:")]
    chains = [case for case in cases if case not in products]
    ours = figures_of([binary], chains)
    peers = figures_of([sys.executable, str(Path(__file__).with_name("torch_peer.py"))], chains)
    for case in products:
        ours |= figures_of([binary, f"-runs={matmul_runs(case)}", f"-own-kernels={case.endswith(':own')}"], [case])
        peers[case] = {"ms": torch_matmul_ms(case)}
    bandwidth = copy_bandwidth()

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, copy bandwidth {bandwidth / 1e9:.0f} GB/s")
    print(f"{'case':25}{'ms':>9}{'fetched':>9}{'peer ms':>9}{'speed':>7}{'of copy':>9}{'error':>9}")
    failed = [case for case in cases if case not in ours or case not in peers]
    for case in cases:
        if case in failed:
            print(f"{case:25} failed")
            continue
        row, peer_ms = ours[case], peers[case]["ms"]
        fetched = f"{row['fetched_ms']:.4f}" if "fetched_ms" in row else ""
        share = f"{row['bytes_read'] / (row['ms'] / 1e3) / bandwidth:.0%}" if case in chains else ""
        print(f"{case:25}{row['ms']:9.4f}{fetched:>9}{peer_ms:9.4f}{peer_ms / row['ms']:7.2f}{share:>9}{row['error']:9.1e}")
    return 1 if failed else 0


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], sys.argv[2:] or CASES))
