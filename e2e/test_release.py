"""What `make dist wheel` has written into $TENSORD_DIST, used outside the checkout. .ci/release.sh prepares it all."""

import contextlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from conftest import ROOT, Server
from links import dead_links

DIST = Path(os.environ.get("TENSORD_DIST", ""))
NATIVE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())
pytestmark = pytest.mark.skipif(not DIST.name, reason="needs TENSORD_DIST; run .ci/run release")
needs_stand_ins = pytest.mark.skipif("CONTAINERS_STORAGE_CONF" not in os.environ, reason="needs the images of release/stand-ins.sh")


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout.strip()


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """Each architecture's folder."""
    folders = {}
    for arch in "amd64", "arm64":
        (archive,) = DIST.glob(f"tensord-*-linux-{arch}*.tar.gz")
        parent = tmp_path_factory.mktemp(arch)
        with tarfile.open(archive) as file:
            file.extractall(parent, filter="data")
        (folders[arch],) = parent.iterdir()
    return folders


@contextlib.contextmanager
def serving(folder, *command, **env):
    server = Server(folder / "log", command=command, env={"TENSORD_CACHE": str(folder / "cache"), **env})
    try:
        yield server
    finally:
        server.stop()


def try_first_example(readme, server):
    text = readme.read_text()
    script = re.search(r"```sh\n(curl .*?)```", text, re.DOTALL)[1].replace("localhost:8000", server.hostport)
    answer = json.loads(run("bash", "-ec", 'curl() { command curl -sS --fail-with-body "$@"; }\n' + script).splitlines()[-1])
    assert json.dumps(answer["outputs"], separators=(",", ":")) in text


def test_no_link_is_dead(unpacked, tmp_path):
    (tmp_path / "a.md").write_text("# One, `two`\n[a](#one-two) [b](#three) ![c](c.png) [d](..) [e](https://example.com)")
    assert list(dead_links(tmp_path, [tmp_path / "a.md"])) == ["a.md: #three", "a.md: c.png", "a.md: .."]
    assert [link for folder in unpacked.values() for link in dead_links(folder, folder.rglob("*.md"))] == []


def test_checksums_and_contents(unpacked):
    assert run("sha256sum", "--check", "SHA256SUMS", cwd=DIST).count(".tar.gz: OK") == 2
    folder = unpacked[NATIVE]
    assert run(folder / "tensord", "version").split()[1] in folder.name
    licences = (folder / "THIRD_PARTY_LICENSES").read_text()
    assert all(f"== {name} ==" in licences for name in ("Go", "github.com/NVIDIA/go-nvml", "uplot"))
    assert [path for path in folder.rglob("*") if path.name in ("__pycache__", "node_modules", "build", ".env")] == []
    assert "make " not in (folder / "README.md").read_text()


@pytest.mark.parametrize(("arch", "emulator"), [("amd64", "qemu-x86_64"), ("arm64", "qemu-aarch64")])
def test_an_archive_does_what_its_readme_says(unpacked, tmp_path, arch, emulator):
    emulation = [] if arch == NATIVE else [emulator, "-L", f"/usr/{emulator.removeprefix('qemu-')}-linux-gnu"]
    with serving(tmp_path, *emulation, shutil.copy(unpacked[arch] / "tensord", tmp_path)) as server:
        try_first_example(unpacked[arch] / "README.md", server)
        runtime = server.request("GET", "/v1/runtime").json()
        assert runtime["cpu"]["arch"] == arch and server.request("GET", "/").status == 200
        assert ("cgo" in (runtime["cuda"]["unavailable_reason"] or "")) == unpacked[arch].name.endswith("-cpu")


def git_url(folder):
    shutil.copytree(ROOT / "api/python", folder / "api/python", ignore=shutil.ignore_patterns("__pycache__"))
    run("sh", "-ec", "git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test", cwd=folder)
    return f"git+{folder.as_uri()}#subdirectory=api/python"


@pytest.mark.parametrize("source", ["the wheel and the archive", "git and go install"])
def test_a_clean_install_runs_the_examples(unpacked, tmp_path, source):
    if source == "git and go install":
        run("go", "install", "-tags", "grpcnotrace", "./cmd/server", cwd=ROOT, env={**os.environ, "GOBIN": str(tmp_path)})
        binary, package = tmp_path / "server", git_url(tmp_path / "repository")
    else:
        binary, (package,) = unpacked[NATIVE] / "tensord", DIST.glob("*.whl")
    python, clean = tmp_path / "venv/bin/python", {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", package, env=clean)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert sorted(info.name.split("-")[0] for info in packages.glob("*.dist-info")) == ["numpy", "tensord", "websockets"]
    assert (packages / "tensord/py.typed").exists()
    assert next(packages.glob("tensord-*/licenses/LICENSE")).read_text() == (ROOT / "LICENSE").read_text()

    examples = unpacked[NATIVE] / "examples"
    with serving(tmp_path, binary) as server:
        env = {**clean, "TENSORD_URL": server.url}
        for name, line in ("covariance", "ran on c"), ("search", "4000 rows: nearest [3999, "), ("decode", "cache: (12, 32)"):
            assert line in run(python, examples / f"{name}.py", cwd=tmp_path, env=env)
        assert run(examples / "chain.sh", env=env).endswith("0,3.5,0")
        with subprocess.Popen([python, examples / "subscribe.py"], env=env, stdout=subprocess.PIPE, text=True) as subscriber:
            greeting = subscriber.stdout.readline()
            subscriber.terminate()
        assert greeting.startswith("hello")


@contextlib.contextmanager
def container(context, target):
    """Builds a target of the Dockerfile, and yields the command that runs a program in it, with the image's settings."""
    go = [f"--volume={folder}:{folder}" for folder in run("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE").split()]
    run("buildah", "build", "--pull-never", *go, "--build-arg=VERSION=v0.0.0-image", f"--target={target}", f"--tag=tensord:{target}", context)
    name = run("buildah", "from", "--pull-never", f"tensord:{target}")
    try:
        yield name, json.loads(run("buildah", "inspect", name))["Docker"]["config"]
    finally:
        run("buildah", "rm", name)
        run("buildah", "rmi", f"tensord:{target}")


@needs_stand_ins
@pytest.mark.parametrize(("target", "source"), [("cpu", "checkout"), ("gpu", "archive")])
def test_an_image_runs_the_first_example(unpacked, tmp_path, target, source):
    with container(ROOT if source == "checkout" else unpacked[NATIVE], target) as (name, config):
        inside = ["buildah", "run", "--env=TENSORD_ADDR=127.0.0.1:0", name, "--"]
        assert run(*inside, "sh", "-c", "id -u; touch /cache/x /data/x; ls /etc/ssl/certs").split() == ["10001", "ca-certificates.crt"]
        assert (run(*inside, "tensord", "version") == "tensord v0.0.0-image") == (source == "checkout")
        assert config["Entrypoint"] + config["Cmd"] == ["tensord", "serve"]
        with serving(tmp_path, *inside, *config["Entrypoint"]) as server:
            try_first_example(ROOT / "README.md", server)
            run("buildah", "run", f"--env=TENSORD_ADDR={server.hostport}", name, "--", *config["Healthcheck"]["Test"][1:])
        if target == "gpu":
            graph = {"inputs": {"x": {"dtype": "float32", "shape": [4]}}, "steps": [{"op": "neg", "inputs": ["x"], "outputs": ["y"]}], "fetch": ["y"]}
            run(*inside, "sh", "-ec", f"echo '{json.dumps(graph)}' >/tmp/g.json; tensord plan /tmp/g.json --arch 90 --compile")
            assert ".kernel" in run(*inside, "find", "/cache")
            assert "libcublasLt.so" in run(*inside, "ls", "/opt/cuda")
