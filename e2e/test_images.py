"""Images reach an ONNX model as Pillow would give them. The model answers with its input."""

import base64
import io
import json

import numpy as np
import pytest
import tiny_models
from onnx import helper
from PIL import Image, ImageOps

SIDE = 48
PROCESSORS = {
    "squeezed": {"size": {"height": SIDE, "width": SIDE}, "resample": 2},
    "cropped": {"image_processor_type": "CLIPImageProcessor", "size": 57, "crop_size": SIDE},
}


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, rows, output in ("squeezed", "n", "image_embeds"), ("cropped", "n", "image_embeds"), ("labelled", 1, "y"):
        (folder / name / "1").mkdir(parents=True)
        flatten = helper.make_node("Flatten", ["x"], [output])
        model = tiny_models.model([flatten], {"x": [rows, 3, SIDE, SIDE]}, {output: [rows, 3 * SIDE * SIDE]})
        (folder / name / "1" / "model.onnx").write_bytes(model.SerializeToString())
        processor = PROCESSORS.get(name, PROCESSORS["squeezed"]) | {"do_rescale": False, "do_normalize": False}
        (folder / name / ("1" if name == "cropped" else "") / "preprocessor_config.json").write_text(json.dumps(processor))
    (folder / "labelled" / "config.pbtxt").write_text('output { name: "y" label_filename: "labels.txt" }')
    (folder / "labelled" / "labels.txt").write_text("".join(f"place {i}\n" for i in range(3 * SIDE * SIDE)))
    return start_module_server("--models", folder)


def picture(height, width):
    """Random colours, with sharp edges at odd places."""
    blocks = np.random.default_rng(height).integers(0, 256, (height // 7 + 1, width // 7 + 1, 3), np.uint8)
    return Image.fromarray(blocks.repeat(7, 0).repeat(7, 1)[:height, :width])


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def errors(server, device, model, file):
    body = {"model": model, "normalize": False, "inputs": base64.b64encode(file).decode()}
    answer = server.request("POST", f"/embed?device={device}&strict=true", body)
    assert answer.status == 200, answer.body
    want = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA").convert("RGB")
    if model == "squeezed":
        want = want.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    else:
        want = want.resize([57 * side // min(want.size) for side in want.size], Image.Resampling.BICUBIC)
        left, top = ((side - SIDE) // 2 for side in want.size)
        want = want.crop((left, top, left + SIDE, top + SIDE))
    return np.abs(np.reshape(answer.json(), (3, SIDE, SIDE)).transpose(1, 2, 0) - np.asarray(want))


@pytest.mark.parametrize("model", PROCESSORS)
def test_resizing(server, device, model):
    for size in (375, 500), (500, 333), (1, 1), (20, 31), (57, 57), (256, 257), (90, 2100):
        error = errors(server, device, model, saved(picture(*size), "PNG"))
        assert error.max() <= 2 and error.mean() < 0.05, size


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_rotation(server, kind):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        assert errors(server, "cpu", "cropped", saved(picture(61, 83), kind, exif=exif)).mean() < 0.5, orientation


@pytest.mark.parametrize(
    "kind, mode, options",
    [("JPEG", "RGB", {"subsampling": subsampling}) for subsampling in range(3)]
    + [("JPEG", "RGB", {"progressive": True}), ("JPEG", "L", {}), ("JPEG", "CMYK", {})]
    + [("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGBA")]
    + [("PNG", "P", {"transparency": 15}), ("WEBP", "RGB", {}), ("WEBP", "RGBA", {}), ("WEBP", "RGBA", {"lossless": True})],
)
def test_pixels_as_people_save_them(server, kind, mode, options):
    image = picture(SIDE, SIDE).convert(mode)
    if mode.endswith("A"):
        image.putalpha(picture(SIDE, SIDE).rotate(90).getchannel(0))
    error = errors(server, "cpu", "squeezed", saved(image, kind, **options))
    if kind == "PNG" or "lossless" in options:
        assert error.max() == 0
    else:  # decoders round differently
        assert error.max() <= 4 and error.mean() < 0.5


def test_the_model_keeps_its_tensors_and_labels(server):
    image = Image.new("RGB", (SIDE, SIDE))
    image.putpixel((5, 0), (0, 200, 0))
    best = server.request("POST", "/predict", saved(image, "PNG")).json()[0]
    assert best == {"label": f"place {SIDE * SIDE + 5}", "score": 1}
    assert [port["name"] for port in server.request("GET", "/v2/models/labelled").json()["inputs"]] == ["x"]
    assert server.request("GET", "/v2/models/labelled/stats").json()["model_stats"][0]["inference_count"] == 1
