"""Exports those of the CPU benchmark's models that a folder lacks. Usage: PYTHONPATH=bench export.py DIR"""

import sys
from pathlib import Path

TRANSFORMERS = ("minilm", "bert", "vit")
CONVOLUTIONAL = ("resnet50", "efficientnet", "convnext", "detector")


def export(name: str, folder: Path) -> None:
    # Imported late, so that a folder that has all models needs no PyTorch.
    import torch
    import zoo

    if name in TRANSFORMERS:
        zoo.export(name, str(folder))
        return
    # With onnxscript 0.5, the default exporter gives convolutions that share an input the same bias, of the wrong length.
    model, inputs = zoo.build(name, 2)
    torch.onnx.export(model, (inputs["x"],), folder / f"{name}.onnx", input_names=["x"], output_names=["y"],
                      dynamic_axes={"x": {0: "batch"}}, dynamo=False)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in CONVOLUTIONAL + TRANSFORMERS:
        if not (folder / f"{name}.onnx").exists():
            export(name, folder)


if __name__ == "__main__":
    main()
