"""The manual's curl examples, run as they are written."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent


def answers(server, page, folder):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    blocks = [block for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL) if block.startswith("curl")]
    script = 'set -e; curl() { command curl -sS --fail-with-body "$@"; }\n' + "".join(blocks)
    ended = subprocess.run(
        ["bash", "-c", script.replace("localhost:8000", server.hostport)], cwd=folder, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return [json.loads(line) for line in ended.stdout.splitlines()]


def test_readme(server, tmp_path):
    np.save(tmp_path / "embeddings.npy", np.eye(8, dtype=np.float32))
    np.save(tmp_path / "query.npy", np.arange(8, dtype=np.float32))
    _, product, _, _, nearest = answers(server, "README.md", tmp_path)
    assert json.dumps(product["outputs"], separators=(",", ":")) in (ROOT / "README.md").read_text()
    assert nearest["outputs"][1]["data"] == [7, 6, 5, 4, 3]


def test_interface_page(server, tmp_path):
    _, best, total = answers(server, "docs/api.md", tmp_path)
    assert [best["outputs"][0]["data"], total["outputs"][0]["data"]] == [[3, 2], [8]]
