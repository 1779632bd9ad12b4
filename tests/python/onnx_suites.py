"""The test cases of the `onnx` package, as files. The package generates its node cases, and ships the others.

`python onnx_suites.py` prints their folder, which is made once for each release of `onnx`.
"""

import contextlib
import json
import os
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

# Found before the tests point the cache at a temporary folder.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "temper"


def write_value(path, port, value):
    convert = {
        "map_type": numpy_helper.from_dict,
        "sequence_type": numpy_helper.from_list,
        "optional_type": numpy_helper.from_optional,
        "tensor_type": lambda array, name: numpy_helper.from_array(np.asarray(array), name),
    }[port.type.WhichOneof("value")]
    path.write_bytes((value if isinstance(value, onnx.TensorProto) else convert(value, port.name)).SerializeToString())


def write_suites(folder):
    from onnx.backend.test import loader

    for suite in ("simple", "light"):
        shutil.copytree(Path(loader.DATA_DIR) / suite, folder / suite)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = loader.load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = folder / "node" / case.name / f"test_data_set_{number}"
            data.mkdir(parents=True, exist_ok=True)
            for role, ports, values in [("input", graph.input, inputs), ("output", graph.output, outputs)]:
                for index, (port, value) in enumerate(zip(ports, values, strict=False)):
                    write_value(data / f"{role}_{index}.pb", port, value)
        onnx.save(case.model, folder / "node" / case.name / "model.onnx")
        (folder / "node" / case.name / "case.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def suites_folder(config=None):
    """That of pytest's `--onnx-data`, or else the installed package's."""
    if config and config.getoption("onnx_data"):
        return config.getoption("onnx_data")
    folder = CACHE / f"onnx-{onnx.__version__}-cases"
    if not folder.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as staging:
            write_suites(Path(staging) / "cases")
            with contextlib.suppress(OSError):  # Another process was quicker.
                (Path(staging) / "cases").rename(folder)
    return folder


if __name__ == "__main__":
    print(suites_folder())
