"""The peer: PyTorch in float16, compiled with frozen weights and replayed as one CUDA graph.

Usage: torch_peer.py NAME:BATCH...   Prints one JSON line each: the median host time of launch plus
synchronise, with inputs and outputs on the GPU, and the relative error against float32.
The cases compile side by side, then take turns on an idle GPU.
"""
import copy
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier, Lock

import torch
import torch._inductor.config as inductor
import zoo


def median_ms(call: Callable[[], object], runs: int = 400) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return round(statistics.median(times[runs // 4:]) * 1e3, 4)


def in_half(model: torch.nn.Module, inputs: list[torch.Tensor], channels_last: bool) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """Returns the model and its inputs as they run fastest, and sets PyTorch up for that."""
    inductor.freezing = True
    torch.backends.cudnn.benchmark = True
    model, inputs = model.half(), [x.half() if x.is_floating_point() else x for x in inputs]
    if channels_last:
        return model.to(memory_format=torch.channels_last), [inputs[0].contiguous(memory_format=torch.channels_last)]
    return model, inputs


def capture(model: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            model(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(*inputs)
    return graph, output


@torch.no_grad()
def measure(case: str, all_compiled: Barrier, turn: Lock) -> None:
    name, batch = case.split(":")
    torch.backends.cudnn.allow_tf32 = False
    try:
        model, named = zoo.build(name, int(batch))
        model, inputs = model.cuda(), [x.cuda() for x in named.values()]
        exact = model(*inputs)
        full, full_inputs = copy.deepcopy(model), inputs
        model, inputs = in_half(model, inputs, channels_last=name == "resnet50")
        start = time.perf_counter()
        compiled = torch.compile(model, dynamic=False)
        graph, output = capture(compiled, inputs)
        compile_s = time.perf_counter() - start
    except BaseException:
        all_compiled.abort()
        raise
    all_compiled.wait()
    with turn:
        ms = median_ms(graph.replay)
        error = float((output.float() - exact).norm() / exact.norm())
        print(json.dumps({"case": case, "ms": ms, "eager_ms": median_ms(lambda: model(*inputs), 40),
                          "eager_float32_ms": median_ms(lambda: full(*full_inputs), 40),
                          "error": float(f"{error:.2g}"), "compile_s": round(compile_s)}), flush=True)
    all_compiled.wait()


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    shared = spawn.Barrier(len(sys.argv) - 1, timeout=300), spawn.Lock()
    workers = [spawn.Process(target=measure, args=(case, *shared)) for case in sys.argv[1:]]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
