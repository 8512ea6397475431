"""Times generation on the CPU beside llama.cpp and ONNX Runtime's GenAI, and prints a Markdown table.

    generate_peers.py FOLDER OUT && generate_cpu.py OUT --tensord bin/tensord --llama-server PATH

tensord and llama.cpp are servers, and stream over HTTP. GenAI runs in this process, and on a CPU has no weights of
16 bits. All get the same token ids and threads, and take the likeliest token. They take turns, since a shared
machine changes its speed within a minute, and each counts with its median. Their tokens are compared with tensord's.

Build llama.cpp for the processor (GGML_NATIVE=ON): conda-forge's build uses nothing newer than SSE3.
"""

import argparse
import http.client
import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import launch
import numpy as np
import onnxruntime_genai as genai
import tokenizers

TEXT = (
    "The lighthouse stood on a spit of rock two miles from the harbour, and its keeper rowed in once a week for oil, "
    "bread and letters. In winter the sea often kept him there for a month, so he learned to mend clocks, and "
)
# Threads spin for a while after their work, and would take cores from the next side's turn.
SETTLE_SECONDS = 0.2
TIMEOUT_SECONDS = 30

Generate = Callable[[list[int], int], Iterator[int]]


@dataclass
class Side:
    name: str
    generate: Generate
    rates: list[float] = field(default_factory=list)
    first_tokens: list[float] = field(default_factory=list)
    answers: list[list[int]] = field(default_factory=list)


def start_llama_server(stack: ExitStack, *command: object) -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = stack.enter_context(subprocess.Popen([*map(str, command), "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)  # asked to end, it sometimes hangs
    while process.poll() is None:
        with suppress(OSError):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return port
        time.sleep(0.05)
    raise SystemExit(f"{process.args!r} has ended")


def events(port: int, path: str, body: dict[str, Any]) -> Iterator[Any]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    common = {"stream": True, "temperature": 0, "ignore_eos": True}
    connection.request("POST", path, json.dumps(body | common), {"Content-Type": "application/json"})
    response = connection.getresponse()
    if response.status != 200:
        raise SystemExit(response.read().decode())
    return (json.loads(line[5:]) for line in response if line.startswith(b"data: {"))


def tensord(stack: ExitStack, args: argparse.Namespace, dtype: str) -> Side:
    url, _ = stack.enter_context(launch.started(args.tensord, f"--model={args.models / dtype}", "--device=cpu", f"--threads={args.threads}"))
    port = int(url.rsplit(":", 1)[1])

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        for event in events(port, "/v1/completions", {"prompt": prompt, "max_tokens": count, "return_token_ids": True}):
            for choice in event["choices"]:
                yield from choice.get("token_ids") or []

    return Side(f"tensord, {dtype}", generate)


def llama_cpp(stack: ExitStack, args: argparse.Namespace, dtype: str) -> Side:
    context = args.streams * (args.prompt + args.tokens + 256)
    port = start_llama_server(stack, args.llama_server, "-m", args.models / f"{dtype}.gguf", "-t", args.threads, "-np", args.streams, "-c", context)

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        for event in events(port, "/completion", {"prompt": prompt, "n_predict": count, "return_tokens": True, "samplers": ["temperature"]}):
            yield from event["tokens"]

    return Side(f"llama.cpp, {dtype}", generate)


def onnx_runtime(args: argparse.Namespace) -> Side:
    config = genai.Config(str(args.models / "genai"))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": args.threads}}}}))
    model = genai.Model(config)

    def generate(prompt: list[int], count: int) -> Iterator[int]:
        settings = genai.GeneratorParams(model)
        settings.set_search_options(do_sample=False, min_length=len(prompt) + count, max_length=len(prompt) + count)
        generator = genai.Generator(model, settings)
        generator.append_tokens(np.array(prompt, np.int32))
        for _ in range(count):
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return Side("ONNX Runtime GenAI, float32", generate)


def take_turn(side: Side, prompts: list[list[int]], count: int) -> None:
    """Counts the tokens from the moment at which each stream has had its first."""

    def stream(prompt: list[int]) -> list[tuple[float, int]]:
        return [(time.perf_counter(), token) for token in side.generate(prompt, count)]

    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        streams = list(pool.map(stream, prompts))
    since, until = max(s[0][0] for s in streams), min(s[-1][0] for s in streams)
    if until <= since:
        raise SystemExit(f"{side.name}: a stream had ended before the last began; raise --tokens")
    side.rates.append(sum(since < at <= until for s in streams for at, _ in s) / (until - since))
    side.first_tokens += [s[0][0] - start for s in streams]
    side.answers += [[token for _, token in s] for s in streams]


def agreement(side: Side, ours: Side) -> str:
    same = [len(os.path.commonprefix([theirs, own])) for theirs, own in zip(side.answers, ours.answers, strict=True)]
    if max(same) < min(8, len(ours.answers[0])):
        raise SystemExit(f"{side.name} gives {side.answers[0]}, and tensord {ours.answers[0]}")
    return f"{sum(same)} of {sum(map(len, ours.answers))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, help="what generate_peers.py wrote")
    parser.add_argument("--tensord", default="bin/tensord")
    parser.add_argument("--llama-server", default="llama-server")
    parser.add_argument("--bits", type=int, choices=[16, 32], default=16, help="the width of the weights")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    for name, default in {"streams": 1, "prompt": 64, "tokens": 128, "turns": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    text = tokenizers.Tokenizer.from_file(str(args.models / "float32/tokenizer.json")).encode(TEXT).ids

    def prompts(turn: int) -> list[list[int]]:
        """Each starts with a token of its own, so that no side finds a prefix in its cache."""
        return [[1000 + turn * args.streams + i, *(text * args.prompt)[i + turn :][: args.prompt - 1]] for i in range(args.streams)]

    with ExitStack() as stack:
        dtypes = ["bfloat16", "float16"] if args.bits == 16 else ["float32"]
        sides = [tensord(stack, args, dtypes[0]), *(llama_cpp(stack, args, dtype) for dtype in dtypes)]
        if args.bits == 32 and args.streams == 1:
            sides.append(onnx_runtime(args))
        for side in sides:
            list(side.generate(prompts(args.turns)[0], 4))
        for turn in range(args.turns):
            for side in sides:
                take_turn(side, prompts(turn), args.tokens)
    print(f"| {args.streams} x {args.tokens} tokens after {args.prompt} | Tokens a second | tensord's speed | First token, ms | Same tokens |")
    print("|---|--:|--:|--:|--:|")
    for side in sides:
        rate, first = statistics.median(side.rates), 1e3 * statistics.median(side.first_tokens)
        print(f"| {side.name} | {rate:.1f} | {statistics.median(sides[0].rates) / rate:.2f} | {first:.0f} | {agreement(side, sides[0])} |")


if __name__ == "__main__":
    main()
