"""`verify` never passes what it cannot compare, and an engine without calibration gives no outputs anywhere."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from small_models import expected, identity, model_of, noise

import temper
import temper.tensorrt as trt

CPU = ("--device", "cpu", "--time-budget", "0")
QUICK = ("--builderOptimizationLevel=0", "--duration=0", "--warmUp=0")
MODEL = model_of(
    [helper.make_node("MatMul", ["x", "w"], ["y"], name="fc"), helper.make_node("Neg", ["x"], ["z"])],
    {"x": ["batch", 64]},
    ["y", "z"],
    {"w": noise(64, 16)},
)
X = 10 * noise(4, 64)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(MODEL)
    np.save("x.npy", X)
    np.save("faint.npy", X / 1000)
    np.save("y.npy", expected(MODEL, {"x": X}))
    np.savez("both.npz", y=expected(MODEL, {"x": X}), z=-X)


@pytest.mark.parametrize("format", ["int8", "fp8"])
def test_a_quantised_engine_is_not_its_own_reference(cli, format):
    for samples, status in (("faint.npy", 1), ("x.npy", 0)):
        options = (*CPU, "--quantize", format, "--calibration", samples)
        cli("build", "model", *options, "-o", "e")
        verify = ("verify", "e", "--device", "cpu", "-i", "x.npy")
        assert 'does not hold the model to compare "y", "z" with' in cli(*verify, status=1).stderr
        assert 'to compare "z" with' in cli(*verify, "--expected", "y=y.npy", status=1).stderr
        cli(*verify, "--expected", "both.npz", status=status)
        cli("verify", "model", *options, "-i", "x.npy", status=status)


def test_outputs_without_a_file_are_compared_too(cli):
    report = cli("verify", "model", *CPU, "-i", "x.npy", "--expected", "y.npy").stdout
    assert report.count(" ok") == 2 and "for the others, the model in FP32" in report
    np.savez("others.npz", a=X, b=X)
    np.savez("empty.npz")
    for file, words in (("y=others.npz", 'no array named "y"'), ("empty.npz", "no arrays")):
        assert words in cli("verify", "model", *CPU, "-i", "x.npy", "--expected", file, status=1).stderr


@pytest.mark.parametrize(("x", "words"), [(np.full(3, np.nan), "all NaN"), (np.zeros(0), "empty")])
def test_outputs_that_show_nothing_do_not_pass(cli, x, words):
    Path("model").write_bytes(identity(["n"]))
    np.save("x.npy", x)
    assert f"NOT COMPARED: both are {words}" in cli("verify", "model", *CPU, "-i", "x.npy", status=1).stdout


def test_int8_without_calibration_can_only_be_timed(cli, capfd):
    cli("trtexec", "--onnx=model", "--int8", "--refit", "--saveEngine=first", *QUICK)
    cli("build", "first", *CPU, "-o", "planned")
    cli("refit", "planned", "--model", "model", "-o", "e")
    cli("trtexec", "--loadEngine=e", *QUICK)
    cli("bench", "e", "--duration", 0)
    assert "temper.uncalibrated" in cli("inspect", "e").stdout
    for line in (
        ("run", "e", "-i", "x.npy"),
        ("verify", "e", "-i", "x.npy", "--expected", "both.npz"),
        ("serve", "e", "--port", 0),
        ("trtexec", "--loadEngine=e", "--dumpOutput", *QUICK),
        ("trtexec", "--onnx=model", "--int8", "--exportOutput=y.json", *QUICK),
    ):
        assert "made without calibration" in cli(*line, status=1).stderr
    with pytest.raises(temper.Error, match="made without calibration"):
        temper.load("e").run({"x": X})
    assert trt.Runtime(trt.Logger()).deserialize_cuda_engine(Path("e").read_bytes()).create_execution_context() is None
    assert "made without calibration" in capfd.readouterr().err


def test_int8_that_finds_nothing_to_quantise_needs_no_calibration(cli):
    Path("model").write_bytes(identity([2]))
    cli("trtexec", "--onnx=model", "--int8", "--saveEngine=e", "--skipInference", *QUICK)
    assert temper.load("e").run({"x": [1, 2]})["y"].tolist() == [1, 2]


@pytest.mark.parametrize("format", ["int8", "fp8"])
def test_inspect_names_the_type_that_a_step_multiplies(cli, format):
    report = cli("inspect", "model", *CPU, "--quantize", format, "--calibration", "x.npy", "--json").stdout
    assert [step["precision"] for step in json.loads(report)["steps"] if step["kind"] == "matmul"] == [format]
