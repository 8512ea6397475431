"""MiniLM on the CPU in float32, from raw texts of mixed lengths: tensord over HTTP, against libraries called in their own process.

Usage: cpu_peers.py BINARY [--threads N]   It needs an idle machine, sentence-transformers, fastembed, infinity-emb and transformers 4.
Each takes its turn in a process of its own. A peer gets the best of several batch sizes, and fastembed, which does not sort, gets sorted texts.
"""

import argparse
import asyncio
import base64
import json
import multiprocessing
import os
import sys
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from launch import started  # noqa: E402

MODEL, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
WORDS = """The harbour master, who had kept the tide tables since 1987, didn't trust forecasts. Each morning she walked
to the end of the breakwater and measured the swell herself; afterwards she telephoned the ferry company.""".split()

Embed = Callable[[list[str]], Any]


def mixed_texts(count: int) -> list[str]:
    """A median of about 100 tokens, and none that the model would cut."""
    random = np.random.default_rng(0)
    return [" ".join(random.choice(WORDS, words)) for words in random.lognormal(4.2, 0.7, count).clip(6, 160).astype(int)]


def sentence_transformers(threads: int, batch: int) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(MODEL, device="cpu")
    return lambda texts: model.encode(texts, batch_size=batch)


def fastembed(threads: int, batch: int) -> Embed:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    folder = snapshot_download(EXPORT, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(EXPORT, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=EXPORT), dim=384)
    model = TextEmbedding(EXPORT, threads=threads, specific_model_path=folder)
    # The export's tokenizer.json pads every text to 128 tokens, and cuts it there.
    model.model.tokenizer.enable_padding()
    model.model.tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> Any:
        order = np.argsort([len(text) for text in texts])
        return np.array(list(model.embed([texts[i] for i in order], batch_size=batch)))[np.argsort(order)]

    return embed


def infinity(threads: int, batch: int) -> Embed:
    os.environ["DO_NOT_TRACK"] = "1"
    import torch
    from infinity_emb import AsyncEmbeddingEngine, EngineArgs

    torch.set_num_threads(threads)
    settings = EngineArgs(model_name_or_path=MODEL, engine="torch", device="cpu", dtype="float32", batch_size=batch, bettertransformer=False)
    engine, loop = AsyncEmbeddingEngine.from_args(settings), asyncio.new_event_loop()
    loop.run_until_complete(engine.astart())

    def embed(texts: list[str]) -> Any:
        if not texts:  # its threads would keep the process alive
            return loop.run_until_complete(engine.astop())
        return loop.run_until_complete(engine.embed(texts))[0]

    return embed


def best_time(embed: Embed, texts: list[str], rounds: int) -> tuple[float, Any]:
    """The first round warms up."""
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        vectors = embed(texts)
        times.append(time.perf_counter() - start)
    return min(times[1:]), np.array(vectors)


def run_peer(peer: Callable[[int, int], Embed], batch: int, args: argparse.Namespace) -> tuple[float, Any]:
    embed = peer(args.threads, batch)
    result = best_time(embed, mixed_texts(args.texts), args.rounds)
    if peer is infinity:
        embed([])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--texts", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=[4, 16, 32])
    args = parser.parse_args()

    with started(args.binary, f"--model={MODEL}", "--device=cpu", f"--threads={args.threads}") as (url, _):

        def embed(texts: list[str]) -> Any:
            body = json.dumps({"input": texts, "encoding_format": "base64"}).encode()
            with urllib.request.urlopen(f"{url}/v1/embeddings", body) as answer:
                return [np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in json.load(answer)["data"]]

        ours, vectors = best_time(embed, mixed_texts(args.texts), args.rounds)
    print(f"tensord: {args.texts / ours:.1f} texts a second", flush=True)
    for peer in sentence_transformers, fastembed, infinity:
        times = {}
        for batch in args.batches:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                times[batch], theirs = process.submit(run_peer, peer, batch, args).result()
            np.testing.assert_allclose(vectors, theirs, atol=1e-4)
        batch = min(times, key=times.__getitem__)
        best = times[batch]
        print(f"{peer.__name__}: {args.texts / best:.1f} at batches of {batch}; tensord is {best / ours:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
