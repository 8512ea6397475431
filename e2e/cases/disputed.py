"""Shows that ONNX's reference and ONNX Runtime do not agree on the conformance cases that tensord refuses or answers otherwise.

Usage: disputed.py DIR REGEX   Fails if both give the expected values of a case whose whole name matches.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator


def verdict(case: Path, load: Callable[[str], Any]) -> str:
    def read(kind: str, i: int) -> Any:
        return onnx.numpy_helper.to_array(onnx.load_tensor(case / "test_data_set_0" / f"{kind}_{i}.pb"))

    feed = {port.name: read("input", i) for i, port in enumerate(onnx.load(case / "model.onnx").graph.input)}
    try:
        outputs = load(str(case / "model.onnx")).run(None, feed)
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
        return "refuses"
    tolerance = json.loads((case / "data.json").read_text())
    return "agrees" if all(np.allclose(got, read("output", i), **tolerance) for i, got in enumerate(outputs)) else "differs"


def main(folder: str, pattern: str) -> None:
    onnxruntime.set_default_logger_severity(4)
    cases = [case for case in sorted(Path(folder).iterdir()) if re.fullmatch(pattern, case.name)]
    agreed = [case.name for case in cases if verdict(case, onnxruntime.InferenceSession) == verdict(case, ReferenceEvaluator) == "agrees"]
    if agreed or not cases:
        sys.exit(f"of {len(cases)} cases, these are not disputed: {agreed}")
    print(f"{len(cases)} cases are disputed")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
