"""The Ray examples, each of which starts a Ray of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from local_ray import local_environment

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
