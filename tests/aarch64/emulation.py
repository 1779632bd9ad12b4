"""Running the aarch64 command and Python under QEMU."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / "build-aarch64/temper"
SITE = ROOT / "build-aarch64/site"
DIGITS = ROOT / "examples/digits"
# The first has the instructions of a Jetson Orin's cores. The second, in a Raspberry Pi 4, has no dot product.
WITH_DOT, WITHOUT_DOT = "cortex-a76", "cortex-a72"


def qemu(cpu=WITH_DOT):
    return ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu"]


def run(*line, status=0, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def arm_python(script, cpu=WITH_DOT):
    """With the installed wheel."""
    return run(*qemu(cpu), os.environ["ARM_PYTHON"], "-c", script, env={**os.environ, "PYTHONPATH": str(SITE)})
