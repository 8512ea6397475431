"""Sets tensord at fp16 beside compiled PyTorch on one GPU, and prints how they compare.

Usage: gpu.py [--without-peer] [--precisions bf16,exact] TENSORD FOLDER [NAME[:BATCH]...]
Models of zoo.py that the folder lacks are exported into it, while the peers compile. Then each side is measured in turn
on an idle GPU. A speed is the peer's time over ours, so above 1 tensord is faster. Errors are relative to PyTorch in
float32, on the same inputs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch_peer
import wide_zoo
import zoo

LARGE_BATCH = dict.fromkeys(["minilm", "bert", "resnet50", "vit"], 32) | {name: batch for name, (_, _, batch) in wide_zoo.WORKLOADS.items()}
MOST_ERROR = 3  # times the peer's
NAN = float("nan")


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    root: Path

    def __str__(self) -> str:
        return f"{self.name}:{self.batch}"

    @property
    def folder(self) -> Path:
        return self.root / f"{self.name}-{self.batch}"

    def tensord(self, command: list[str], precision: str) -> str:
        inputs = [f"--input={path.stem.removeprefix('in-')}={path}" for path in self.folder.glob("in-*.npy")]
        options = ["--device=cuda", "--strict", f"--precision={precision}", "--memory-limit=12GiB"]
        model = self.root / f"{self.name}.onnx"
        return subprocess.run([*command, str(model), *options, *inputs], stdout=subprocess.PIPE, text=True, check=True).stdout

    def error(self, binary: str, precision: str) -> float:
        """Returns NaN where either side gave no answer."""
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.tensord([binary, "run", f"--out={folder}"], precision)
                expected = np.load(self.folder / "expected.npy")
                return float(np.linalg.norm(np.load(f"{folder}/y.npy") - expected) / np.linalg.norm(expected))
        except (subprocess.CalledProcessError, FileNotFoundError) as failure:
            print(f"{self}: {failure}", file=sys.stderr)
            return NAN

    def ms(self, binary: str, precision: str) -> float:
        return float(json.loads(self.tensord([binary, "bench", "model", "--json", "--time=200ms"], precision))["median_ms"])


@torch.no_grad()
def run_peer(case: Case, timed: bool) -> None:
    """Saves a case's inputs and its answer in float32. If timed it then compiles, and measures once standard input says so."""
    torch.backends.cudnn.allow_tf32 = False
    model, named = zoo.build(case.name, case.batch)
    for name, x in named.items():
        np.save(case.folder / f"in-{name}.npy", x.numpy())
    model, inputs = model.cuda(), [x.cuda() for x in named.values()]
    exact = model(*inputs)
    np.save(case.folder / "expected.npy", exact.cpu().numpy())
    if not timed:
        return
    model, inputs = torch_peer.in_half(model, inputs, channels_last=inputs[0].dim() == 4 and case.name != "vit")
    graph, output = torch_peer.capture(torch.compile(model, dynamic=False), inputs)
    torch.cuda.empty_cache()
    (case.folder / "ready").touch()
    sys.stdin.readline()
    figures = {"ms": torch_peer.median_ms(graph.replay, 120), "error": float((output.float() - exact).norm() / exact.norm())}
    (case.folder / "peer.json").write_text(json.dumps(figures))


def prepare(args: argparse.Namespace, cases: list[Case]) -> None:
    """Exports and compiles side by side, and then has the peers measure one after another."""
    environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "3", "OMP_NUM_THREADS": "2"}

    def start(job: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, __file__, args.binary, str(args.folder), f"--job={job}", *["--without-peer"] * args.without_peer]
        with (args.folder / f"{job}.log").open("w") as log:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment)

    for case in cases:
        case.folder.mkdir(parents=True, exist_ok=True)
        for stale in ("ready", "peer.json"):
            (case.folder / stale).unlink(missing_ok=True)
    exports = [start(name) for name in {case.name for case in cases} if not (args.folder / f"{name}.onnx").exists()]
    peers = {case: start(str(case)) for case in cases}

    def unready() -> list[subprocess.Popen[bytes]]:
        late = [process for case, process in peers.items() if not (case.folder / "ready").exists()]
        return [process for process in exports + late if process.poll() is None]

    deadline = time.monotonic() + args.patience
    while unready() and time.monotonic() < deadline:
        time.sleep(1)
    for process in unready():
        print(f"stopped after {args.patience} s (--patience): {process.args!r}", file=sys.stderr)
        process.kill()
        process.wait()
    for process in peers.values():
        if process.poll() is None:
            process.communicate(b"\n")


def print_means(speeds: dict[Case, float]) -> None:
    tuned = [name for name in LARGE_BATCH if name not in wide_zoo.UNTUNED]
    sets = {"the first four": tuned[:4], "the other ten": tuned[4:], "all fourteen": tuned, "the untuned": list(wide_zoo.UNTUNED)}
    for title, names in sets.items():
        for size, is_large in (("batch 1", False), ("a large batch", True)):
            group = {case: speed for case, speed in speeds.items() if case.name in names and (case.batch > 1) == is_large}
            if group:
                mean, slowest = statistics.geometric_mean(group.values()), min(group, key=group.__getitem__)
                print(f"{title}, at {size}: {mean:.2f} over {len(group)}; the slowest is {slowest}, {group[slowest]:.2f}")


def report(args: argparse.Namespace, cases: list[Case]) -> bool:
    """Prints the table, and returns whether every answer at fp16 is as right as the peer's."""
    others = [precision for precision in args.precisions.split(",") if precision]
    with ThreadPoolExecutor(8) as pool:
        errors = {(case, precision): pool.submit(case.error, args.binary, precision) for precision in ["fp16", *others] for case in cases}
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'case':16}{'ms':>8}{'peer ms':>9}{'speed':>7}{'error':>9}{'peer':>9}", *(f"{precision + ' ms':>9}{'error':>9}" for precision in others))
    speeds, right = {}, True
    for case in cases:
        path, error = case.folder / "peer.json", errors[case, "fp16"].result()
        peer = json.loads(path.read_text()) if path.exists() else {"ms": NAN, "error": NAN}
        right &= error <= MOST_ERROR * peer["error"] or args.without_peer and not np.isnan(error)
        if np.isnan(error):
            continue
        ms = case.ms(args.binary, "fp16")
        if path.exists():
            speeds[case] = peer["ms"] / ms
        print(f"{case!s:16}{ms:8.3f}{peer['ms']:9.3f}{peer['ms'] / ms:7.2f}{error:9.1e}{peer['error']:9.1e}",
              *(f"{case.ms(args.binary, precision):9.3f}{errors[case, precision].result():9.1e}" for precision in others), flush=True)
    print_means(speeds)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--without-peer", action="store_true", help="measure tensord alone, which is quicker")
    parser.add_argument("--precisions", default="", help="others to measure beside fp16, with commas")
    parser.add_argument("--patience", type=int, default=600, help="seconds to wait for exports and the peer's compiler")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(LARGE_BATCH))
    args = parser.parse_intermixed_args()
    if args.job:
        name, _, batch = args.job.partition(":")
        if batch:
            run_peer(Case(name, int(batch), args.folder), not args.without_peer)
        else:
            zoo.export(name, str(args.folder))
        os._exit(0)  # the compiler's workers take seconds to end

    cases = []
    for name, _, batch in (text.partition(":") for text in args.cases):
        cases += [Case(name, size, args.folder) for size in ([int(batch)] if batch else [1, LARGE_BATCH[name]])]
    prepare(args, cases)
    if report(args, cases):
        return 0
    print(f"an error at fp16 is above {MOST_ERROR} times the peer's, or a side failed; see the logs in {args.folder}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
