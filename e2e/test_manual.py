"""The manual's curl examples, run as they are written."""

import io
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
    onnx = pytest.importorskip("onnx")
    model = '<ir_version: 8, opset_import: ["": 17]> g (float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    _, product, _, nearest, _, inferred = answers(server, "README.md", tmp_path)
    assert json.dumps(product["outputs"], separators=(",", ":")) in (ROOT / "README.md").read_text()
    docs = np.load(io.BytesIO(server.request("GET", "/v1/tensors/docs/data?format=npy").body))
    assert nearest["outputs"][1]["data"] == np.argsort(-docs @ docs[42])[:5].tolist()
    assert inferred["outputs"][0]["data"] == [-1, -2, -3, -4]


def test_readme_names_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_interface_page(server, tmp_path):
    _, best, total, _, picked = answers(server, "docs/api.md", tmp_path)
    assert [best["outputs"][0]["data"], total["outputs"][0]["data"]] == [[3, 2], [8]]
    assert picked["outputs"][0]["data"] == ["eel", "cat"]
