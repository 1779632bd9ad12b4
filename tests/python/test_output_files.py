"""Nothing that Temper writes takes the place of a model or of its weights."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from legacy import wire
from small_models import convolution, noise

import temper

CPU = ("--device", "cpu", "--time-budget", "0")
QUICK = ("--builderOptimizationLevel=0", "--duration=0", "--warmUp=0")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """No name shows what its file is. Afterwards each must be as it was."""
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.load_from_string(convolution()), "net", save_as_external_data=True, location="raw", size_threshold=0)
    Path("other").write_bytes(convolution())
    Path("layers").write_text("""
        input: "x" input_shape { dim: 1 dim: 8 }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
                inner_product_param { num_output: 1 bias_term: false } }
    """)
    blob = wire((7, wire((1, [1, 8]))), (5, np.ones(8, np.float32).tobytes()))
    Path("blobs").write_bytes(wire((1, "net"), (100, wire((1, "fc"), (2, "InnerProduct"), (7, blob)))))
    Path("unread.onnx_data").write_bytes(noise(9).tobytes())
    np.savez("w.npz", w=noise(8, 3, 3, 3))
    np.save("x.npy", noise(1, 3, 6, 7))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    yield
    assert {path: path.read_bytes() for path in before} == before


def spellings(name):
    Path("folder").mkdir()
    Path("folder/soft").symlink_to(f"../{name}")
    os.link(name, "folder/hard")
    Path("here").symlink_to(".")
    return [name, f"./{name}", f"folder/../{name}", Path(name).resolve(), "folder/soft", "folder/hard", f"here/{name}"]


def assert_refused(cli, *line):
    assert "is not written over" in cli(*line, status=1).stderr


@pytest.mark.parametrize("victim", ["net", "raw"])
def test_under_any_spelling(cli, victim):
    engine = temper.build("net", device="cpu", time_budget=0)
    for path in spellings(victim):
        assert_refused(cli, "build", "net", *CPU, "-o", path)
        with pytest.raises(temper.Error, match="a model or its weights") as raised:
            engine.save(path)
        assert raised.value.code == "file"


@pytest.mark.parametrize("victim", ["net", "raw"])
@pytest.mark.parametrize(
    "line",
    [
        ("build", "net", *CPU, "--refittable", "-o", "{}"),
        ("bench", "net", *CPU, "--duration", "0", "--trace", "{}"),
        ("inspect", "net", *CPU, "--html", "{}"),
        ("onnx2trt", "net", "-o", "{}"),
        ("trtexec", "--onnx=net", *QUICK, "--saveEngine={}"),
        ("trtexec", "--onnx=net", *QUICK, "--exportOutput={}"),
        ("trtexec", "--onnx=net", *QUICK, "--exportLayerInfo={}"),
    ],
    ids=lambda line: f"{line[0]}{line[-1]}",
)
def test_by_any_command(cli, line, victim):
    assert_refused(cli, *(word.format(victim) for word in line))


@pytest.mark.parametrize("victim", ["net", "raw"])
def test_by_a_cache_or_an_output_of_a_run(cli, victim):
    cli(
        "build",
        "net",
        "-o",
        "e",
        "--precision",
        "fp16",
        "--calibration",
        "x.npy",
        "--calibration-cache",
        victim,
        status=1,
    )
    assert "cache is ignored" in cli("build", "net", "-o", "e", "--time-budget", 0.1, "--timing-cache", victim).stderr
    Path("y.npy").symlink_to(victim)
    assert_refused(cli, "run", "net", *CPU, "-i", "x.npy", "--output-dir", ".")


def test_by_a_refit(cli):
    cli("build", "net", *CPU, "--refittable", "-o", "e")
    for victim in ("net", "raw"):
        assert_refused(cli, "refit", "e", "--model", "net", "-o", victim)
    assert_refused(cli, "refit", "e", "--tensor", "w.npz", "-o", "w.npz")
    cli("refit", "e", "--tensor", "w.npz", "-o", "e")


def test_a_caffe_model(cli):
    for victim in ("layers", "blobs"):
        assert_refused(cli, "build", "layers", "--weights", "blobs", *CPU, "-o", victim)


@pytest.mark.parametrize("victim", ["other", "layers", "blobs", "unread.onnx_data"])
def test_a_model_that_was_not_read(cli, victim):
    cli("build", "net", *CPU, "-o", "e")
    assert_refused(cli, "build", "e", *CPU, "-o", victim)


def test_only_an_engine_replaces_an_engine(cli):
    cli("build", "net", *CPU, "-o", "e")
    assert_refused(cli, "inspect", "e", "--html", "e")
    assert_refused(cli, "trtexec", "--loadEngine=e", *QUICK, "--exportTimes=e")
    cli("build", "e", *CPU, "-o", "e")
    temper.load("e").save("e")


@pytest.mark.parametrize(("name", "content"), [("e", b"old"), ("e.engine", b"ftrt" + bytes(99)), ("e.data", b"")])
def test_other_files_are_replaced(cli, name, content):
    Path(name).write_bytes(content)
    for _ in range(2):
        cli("build", "net", *CPU, "-o", name)
    assert temper.load(name).inputs[0].name == "x"
