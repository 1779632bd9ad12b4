"""`temper.ray`, and its examples, each of which starts a Ray of its own."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from local_ray import local_environment
from onnx_text import parse

import temper

EXAMPLES = Path(__file__).parents[2] / "examples" / "ray"


def run_example(name, home):
    pytest.importorskip("ray")
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], capture_output=True, text=True, timeout=600, env=local_environment(home)
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_ray_data_keeps_each_answer_with_its_row(tmp_path):
    assert int(re.search(r"(\d+) of 1797 digits are right", run_example("batch.py", tmp_path)).group(1)) > 1700


def test_ray_serve_answers_by_handle_and_by_http(tmp_path):
    output = run_example("online.py", tmp_path)
    assert "by handle: 7" in output and "by HTTP: 7" in output


def test_rows_that_would_affect_each_other_run_apart(device):
    pytest.importorskip("ray")
    from temper.ray import Predictor

    source = """g (float[n,2] x) => (float[n,2] y, int64[2,k] places) {
        top = ReduceMax(x)  y = Div(x, top)  places = NonZero(x) }"""
    engine = temper.build(parse(source).SerializeToString(), device=device, time_budget=0)
    result = Predictor(engine, device=device)({"x": np.float32([[1, 2], [0, 40]]), "key": np.array([7, 8])})
    assert (result["y"].tolist(), result["key"].tolist()) == ([[0.5, 1], [0, 1]], [7, 8])
    assert [places.tolist() for places in result["places"]] == [[[0, 0], [0, 1]], [[0], [1]]]
