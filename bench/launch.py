"""Starts a built server for the benchmarks that measure it from outside."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


def serving(binary: str, model: Path, *flags: str) -> contextlib.AbstractContextManager[tuple[str, int]]:
    """As started, for a server that has loaded one model's file."""
    return started(binary, f"--models={model.parent}", "--model-control-mode=explicit", f"--load-model={model.stem}", *flags)


@contextlib.contextmanager
def started(binary: str, *flags: str) -> Iterator[tuple[str, int]]:
    """Yields the URL and the process id of a server that is ready."""
    command = [binary, "serve", "--addr=127.0.0.1:0", *flags]
    with tempfile.NamedTemporaryFile("r") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while "msg=ready" not in (text := Path(log.name).read_text()):
                if process.poll() is not None:
                    sys.exit(f"the server did not start:\n{text}")
                time.sleep(0.001)
            yield re.findall(r"url=(\S+)", text)[0], process.pid
        finally:
            process.terminate()


def memory_bytes(process: int | str, field: str) -> int:
    """Returns a field of /proc's status: VmRSS is what is resident, and VmHWM its peak."""
    return int(Path(f"/proc/{process}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024
