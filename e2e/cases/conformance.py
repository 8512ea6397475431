"""Writes the installed ONNX's node cases as folders. Newer releases ship only the code that makes them.

Usage: conformance.py DIR   Cases whose inputs or outputs are not tensors get their model alone.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests


def write(folder: Path, case: TestCase) -> None:
    assert case.model and case.data_sets
    folder.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    for number, data_set in enumerate(case.data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir()
        for kind, values in zip(("input", "output"), data_set, strict=True):
            for i, value in enumerate(values):
                if isinstance(value, np.ndarray | np.generic):
                    onnx.save_tensor(numpy_helper.from_array(np.asarray(value)), data / f"{kind}_{i}.pb")
                elif isinstance(value, onnx.TensorProto):
                    onnx.save_tensor(value, data / f"{kind}_{i}.pb")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # some cases overflow on purpose
    for described in load_model_tests(kind="node"):
        write(Path(sys.argv[1], described.name), described)
