"""A build under a memory limit takes leaner tactics, or says what the engine needs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import temper

SHAPE = (4, 64, 28, 28)
WEIGHTS = np.random.default_rng(0).standard_normal((64, 64, 3, 3)).astype(np.float32) / 24
LEAST_BYTES = WEIGHTS.nbytes + 2 * 4 * int(np.prod(SHAPE))


@pytest.fixture
def conv(tmp_path):
    """Winograd's method is the fastest for it, and makes its weights several times larger."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *SHAPE[1:]]) for name in "xy")
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(WEIGHTS, "w")])
    path = tmp_path / "conv.onnx"
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    )
    return path


def build(model, limit, **options):
    options = {"dims": {"n": (1, 1, SHAPE[0])}, "time_budget": 0, **options}
    return temper.build(model, device="cpu", threads=1, io_layout="channels-last", memory_limit=limit, **options)


def tactics(cli, engine, tmp_path):
    engine.save(tmp_path / "engine.temper")
    return [
        step["tactic"] for step in json.loads(cli("inspect", "engine.temper", "--device=cpu", "--json").stdout)["steps"]
    ]


@pytest.mark.parametrize("time_budget", [0, 5])
def test_a_tight_limit_gives_the_same_answer_by_a_leaner_tactic(cli, conv, tmp_path, time_budget):
    engine = build(conv, LEAST_BYTES + WEIGHTS.nbytes, time_budget=time_budget)
    assert "winograd" not in tactics(cli, engine, tmp_path)
    inputs = {"x": np.random.default_rng(1).standard_normal(SHAPE).astype(np.float32)}
    (expected,) = onnxruntime.InferenceSession(conv).run(None, inputs)
    np.testing.assert_allclose(engine.run(inputs)["y"], expected, atol=1e-4)


def test_a_generous_limit_changes_nothing(cli, conv, tmp_path):
    engine = build(conv, 1 << 30)
    assert "winograd" in tactics(cli, engine, tmp_path)
    assert engine.serialize() == build(conv, None).serialize()


def test_what_cannot_fit_at_the_largest_shape_is_refused(conv):
    with pytest.raises(temper.Error, match=f"needs {LEAST_BYTES} bytes, 144.0 KiB for weights") as caught:
        build(conv, LEAST_BYTES - 1)
    assert caught.value.code == "out_of_memory"


@pytest.mark.parametrize("limit", [0, -1, "4GiB", float("nan"), 1 << 70])
def test_a_limit_that_is_no_size_is_refused(conv, limit):
    with pytest.raises(temper.Error, match="must be a number of bytes above zero"):
        build(conv, limit)


@pytest.mark.parametrize(
    ("amount", "shown"), [("4KiB", "4.0 KiB"), ("1.5k", "1.5 KiB"), ("1kB", "1000 B"), ("512", "512 B")]
)
def test_the_command_reads_units(cli, conv, amount, shown):
    done = cli("build", conv, "-o", "e.temper", "--device", "cpu", "--memory-limit", amount, status=1)
    assert f"the memory limit is {shown}" in done.stderr
    assert 'the dimension "n" has no largest size' in done.stderr


@pytest.mark.parametrize("amount", ["", "GiB", "4 apples", "0", "1e99", "99999999999TiB"])
def test_the_command_refuses_what_is_no_amount(cli, conv, amount):
    assert "--memory-limit" in cli("build", conv, "-o", "e.temper", f"--memory-limit={amount}", status=2).stderr


def test_it_holds_for_a_gpu_that_is_not_here(cli, digits):
    line = ["build", digits, "-o", "e.temper", "--target", "sm_87", "--dim", "batch=1:1:4096", "--memory-limit"]
    needed = int(re.search(r"needs (\d+) bytes", cli(*line, "1MiB", status=1).stderr)[1])
    assert "for activations" in cli(*line, 2 * needed).stderr


def test_inspect_gives_what_the_limit_counts(cli, conv, tmp_path):
    """A context has a session for each profile."""
    profiles = [temper.Profile(dims={"n": (1, 1, 4)}), temper.Profile(dims={"n": (5, 5, 8)})]
    build(conv, None, dims=None, profiles=profiles).save(tmp_path / "e.temper")
    report = json.loads(cli("inspect", "e.temper", "--device=cpu", "--threads=1", "--json").stdout)
    assert report["largest_activation_bytes"] >= (4 + 8) * 2 * 4 * np.prod(SHAPE[1:])
    needed = report["weight_bytes"] + report["largest_activation_bytes"]
    assert "winograd" in tactics(cli, build(conv, needed, dims=None, profiles=profiles), tmp_path)
    with pytest.raises(temper.Error, match="the memory limit is"):
        build(conv, WEIGHTS.nbytes + 3 * (LEAST_BYTES - WEIGHTS.nbytes) - 1, dims=None, profiles=profiles)


def test_a_process_holds_what_inspect_says():
    script = Path(__file__).parents[2] / "bench" / "memory.py"
    done = subprocess.run([sys.executable, script, "--layers", "1"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
