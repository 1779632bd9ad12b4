"""A seeded sample of PyTorch's `op_db`. It has a process of its own, since importing it changes PyTorch's settings."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

ENTRY_COUNT = 90


def test_a_sample_of_pytorchs_operators_agrees(device):
    line = [sys.executable, Path(__file__).with_name("torch_operators.py"), "--device", device]
    done = subprocess.run([*line, "--entries", str(ENTRY_COUNT), "--samples", "1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(line.startswith("whole") for line in done.stdout.splitlines()) >= 0.6 * ENTRY_COUNT
