"""The test cases of the `onnx` package, and the field cases, through build, save, load and run."""

import fnmatch
import json
import unittest
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_cases import assert_matches, read_value, run_case
from onnx_suites import suites_folder
from onnx_text import peer_session

from temper import onnx_backend

HERE = Path(__file__).parent
FIELD_CASES = sorted((HERE.parent / "cases" / "field").iterdir())


def known_failures():
    lines = (HERE / "onnx_known_failures.txt").read_text().splitlines()
    return dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


def pytest_generate_tests(metafunc):
    data = suites_folder(metafunc.config)
    if "light_model" in metafunc.fixturenames:
        metafunc.parametrize("light_model", sorted(data.glob("light/*.onnx")), ids=lambda path: path.stem)
    if "case" not in metafunc.fixturenames:
        return
    known = known_failures()
    is_strict = metafunc.config.getoption("device") == "cpu"  # Other roundings may happen to meet a noisy expectation.
    cases = []

    def is_named(name, pattern):
        return fnmatch.fnmatchcase(name, pattern if is_strict else pattern.removeprefix("cuda:"))

    for suite in ("node", "simple"):
        for folder in sorted(data.glob(f"{suite}/test_*")):
            name = f"{suite}/{folder.name}"
            reasons = [reason for pattern, reason in known.items() if is_named(name, pattern)]
            marks = [pytest.mark.xfail(reason=reason, strict=is_strict) for reason in reasons]
            cases.append(pytest.param(folder, id=name, marks=marks))
    metafunc.parametrize("case", cases)


def test_onnx_case(case, device):
    tolerances = json.loads((case / "case.json").read_text()) if case.parent.name == "node" else {}
    run_case(case, device, **tolerances, time_budget=0)


def first_inputs(folder):
    model = onnx.load(folder / "model.onnx")
    data = folder / "test_data_set_0"
    return model, {port.name: read_value(data / f"input_{i}.pb", port.type) for i, port in enumerate(model.graph.input)}


@pytest.mark.parametrize(
    "pattern",
    [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "test_logsoftmax_small_log_probability_float[36]*_expanded",
        "test_logsoftmax_small_log_probability_float[36]*_ver18",
    ],
)
def test_case_with_faulty_values_matches_onnxruntime(pytestconfig, device, pattern):
    folders = sorted(suites_folder(pytestconfig).glob(f"node/{pattern}"))
    assert folders
    for model, inputs in map(first_inputs, folders):
        expected = peer_session(model).run(None, inputs)[0]
        assert_matches(onnx_backend.run_model(model, inputs, device)[0], expected, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("name", ["test_attention_4d_causal_fp16", "test_attention_4d_causal_fp16_expanded"])
def test_case_with_rounded_values_matches_attention_in_double_precision(pytestconfig, device, name):
    model, inputs = first_inputs(suites_folder(pytestconfig) / "node" / name)
    q, k, v = (value.astype(np.float64) for value in inputs.values())
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])))
    expected = (weights / weights.sum(3, keepdims=True) @ v).astype(np.float16)
    assert_matches(onnx_backend.run_model(model, inputs, device)[0], expected, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("name", ["test_dft_inverse", "test_dft_inverse_opset19"])
def test_case_with_noisy_values_matches_the_transform_in_double_precision(pytestconfig, device, name):
    model, inputs = first_inputs(suites_folder(pytestconfig) / "node" / name)
    exact = np.fft.ifft(inputs["x"].astype(np.float64) @ [1, 1j], axis=1)
    expected = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    assert_matches(onnx_backend.run_model(model, inputs, device)[0], expected, rtol=1e-3, atol=1e-7)


def test_light_model(light_model, device):
    """Whole networks whose weights are all one constant. The input is the one that ONNX's runner makes."""
    prepared = onnx_backend.prepare(light_model, device, time_budget=0)
    (shape,) = (info.shape for info in prepared.engine.inputs)
    count = np.prod(shape)
    (result,) = prepared.run((np.arange(count).reshape(shape) / count).astype(np.float32))
    expected = onnx.load_tensor(light_model.with_name(f"{light_model.stem}_output_0.pb"))
    assert_matches(result, onnx.numpy_helper.to_array(expected), rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("folder", FIELD_CASES, ids=lambda folder: folder.name)
def test_field_case(folder, device):
    settings = json.loads((folder / "case.json").read_text())
    run_case(folder, device, settings["rtol"], settings["atol"], precision=settings["precision"])


def test_plugs_into_the_runner_of_onnx(pytestconfig):
    if pytestconfig.getoption("onnx_data"):
        pytest.skip("the runner only finds the data in its own package")
    from onnx.backend.test import BackendTest

    runner = BackendTest(onnx_backend).include("^test_(add|if_seq|identity_opt)_cpu$")
    result = runner.test_suite.run(unittest.TestResult())
    assert result.wasSuccessful(), result.errors + result.failures
    assert len(list(runner.test_suite)) - len(result.skipped) == 3
