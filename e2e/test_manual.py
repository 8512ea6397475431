"""The commands of the README and of each task's page, run as they are written."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from links import dead_links

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "bench/README.md", ROOT / "examples/README.md", *(ROOT / "docs").glob("*.md")]

needs_hub = pytest.mark.skipif(not os.environ.get("TENSORD_TEST_HUB"), reason="needs TENSORD_TEST_HUB=1, and downloads models")

# A reader starts the server in a terminal of its own, and stops it before starting the next.
PRELUDE = """
set -eo pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
stop() { [ -z "$server" ] || { kill "$server" && wait "$server"; }; }
trap stop EXIT
tensord() {
    [ "$1" = serve ] || { "$BINARY" "$@"; return; }
    stop
    "$BINARY" "$@" >&2 &
    server=$!
    until "$BINARY" health >/dev/null 2>&1; do kill -0 "$server"; sleep 0.05; done
}
make() { [ "$1" = run ] && tensord serve ${2#ARGS=}; }
"""


@pytest.fixture
def files(tmp_path):
    """The files that the pages take for granted."""
    onnx = pytest.importorskip("onnx")

    def parse(graph):
        return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')

    for name, op in ("model", "Neg"), ("new", "Abs"):
        onnx.save(parse(f"(float[N, 4] x) => (float[N, 4] y) {{ y = {op}(x) }}"), tmp_path / f"{name}.onnx")
    net = parse("(float[N, 4] x) => (float[N, 400] y) { y = MatMul(x, w) }")
    net.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 400), np.float32), "w"))
    onnx.save(net, tmp_path / "net.onnx", save_as_external_data=True, location="net.onnx.data")
    onnx.save(parse("(float[N] age, float[N] calls) => (float[N] risk) { risk = Div(calls, age) }"), tmp_path / "churn.onnx")
    (tmp_path / "customers.csv").write_text("name,calls,age\na,10,40\n")
    return tmp_path


@pytest.fixture
def follow(binary, files):
    """follow(page) runs a page's shell and Python blocks in their order, and returns what they print."""

    def run(page, first=""):
        blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
        script = "".join(code if language == "sh" else f'"$PYTHON" - <<"END"\n{code}END\n' for language, code in blocks)
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        ended = subprocess.run(
            ["bash", "-c", PRELUDE + first + re.sub(r"(localhost|127\.0\.0\.1):8000", address, script)],
            cwd=files, env={**os.environ, "BINARY": str(binary), "PYTHON": sys.executable, "TENSORD_ADDR": address},
            capture_output=True, text=True, check=False, timeout=600,
        )
        assert ended.returncode == 0, ended.stdout[-2000:] + ended.stderr[-4000:]
        return ended.stdout

    return run


@needs_hub
def test_readme(follow):
    printed = follow("README.md")
    assert re.search(r'```json\n(.*"stored":\[\]),', (ROOT / "README.md").read_text())[1] in printed
    assert printed.count('"object":"embedding"') == 2


@needs_hub
def test_search(follow):
    printed = follow("docs/search.md")
    assert '"data":[10000,' in printed
    assert '"data":["Cats purr when they are content.","A well-tuned engine purrs.",' in printed
    assert "array(['Cats purr" in printed


@needs_hub
def test_serve(follow):
    printed = follow("docs/serve.md")
    kitten, car = map(float, re.match(r"\[(.*),(.*)\]", printed).groups())
    assert kitten > car
    for part in '"results":[{"index":1,', '"data":[-1,-2,-3,-4]', '"name":"net"', '[{"risk":0.25}]', '"versions":["1","2"]':
        assert part in printed


@needs_hub
def test_generate(follow):
    printed = follow("docs/generate.md")
    for part in '"content":"The capital of France is Paris."', '"text":" four, five,"', "The capital of Italy is Rome", "Milo":
        assert part in printed


def test_stream(follow, files, shared):
    shutil.copy(shared / "real-models/silero_vad/model.onnx", files / "silero_vad.onnx")
    printed = follow("docs/streams.md")
    assert f"speech: {[False] * 10}" in printed
    assert "'data': [-1, -2]" in printed


def test_operate(follow):
    printed = follow("docs/operate.md")
    for part in '"persisted":true', '"pin":true', '"health":"healthy"', "model mine version 1 is ready", "tensord_device_health{":
        assert part in printed


def test_interface_page(follow):
    printed = follow("docs/api.md", first="tensord serve\n")
    for part in '"data":[3,2]', '"data":[8]', '"data":["eel","cat"]':
        assert part in printed


def test_readme_names_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_no_link_is_dead():
    assert list(dead_links(ROOT, PAGES)) == []


def test_the_chart_shows_the_benchmarks_output():
    with (ROOT / "bench/results/gpu.txt").open() as output:
        drawn = subprocess.run([sys.executable, ROOT / "bench/chart.py"], stdin=output, capture_output=True, text=True, check=True)
    assert drawn.stdout == (ROOT / "docs/speed.svg").read_text()
