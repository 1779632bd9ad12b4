"""Checking the field cases through a command that may be another machine's."""

import json
from pathlib import Path

import numpy as np
import onnx
from numpy.testing import assert_allclose, assert_array_equal

FIELD_CASES = sorted(Path(__file__).parents[1].glob("cases/field/*"))
UNTUNED = ["--time-budget", "0"]


def build_case(temper, folder, engine, device="cpu"):
    precision = json.loads((folder / "case.json").read_text())["precision"]
    temper("build", folder / "model.onnx", "-o", engine, "--precision", precision, "--device", device, *UNTUNED)


def check_case(temper, folder, engine, device="cpu", file_name=lambda output: output.replace("/", "_")):
    """Runs each data set of the case in the current folder. `file_name` is what the command makes of an output's."""
    settings = json.loads((folder / "case.json").read_text())
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    inputs = [port.name for port in graph.input if port.name not in {weight.name for weight in graph.initializer}]
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        files = [f"--input={name}={data}/input_{index}.pb" for index, name in enumerate(inputs)]
        temper("run", engine, "--device", device, *files, "--output-dir", "outputs")
        for index, port in enumerate(graph.output):
            written = Path(f"outputs/{file_name(port.name)}.npy")
            actual = np.load(written)
            written.unlink()
            expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / f"output_{index}.pb"))
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                assert_allclose(np.float64(actual), np.float64(expected), settings["rtol"], settings["atol"])
            else:
                assert_array_equal(actual, expected)
