"""The wheel, in a Python for Arm."""

import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from emulation import DIGITS, ROOT, SITE, WITH_DOT, WITHOUT_DOT, arm_python, qemu, run
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator


def test_the_package_builds_saves_loads_and_runs():
    images = np.random.default_rng(0).random((5, 1, 8, 8), np.float32)
    np.save("images.npy", images)
    printed = arm_python(f"""
import platform, numpy as np, temper, temper.tensorrt
temper.build({str(DIGITS / "digits.onnx")!r}, time_budget=2).save("digits.temper")
engine = temper.load("digits.temper", strict=True)
np.save("result.npy", engine.run({{"image": np.load("images.npy")}})["probabilities"])
try:
    temper.load(b"no engine")
except temper.Error:
    print(platform.machine())
""")
    assert printed == "aarch64\n"
    (expected,) = ReferenceEvaluator(str(DIGITS / "digits.onnx")).run(None, {"image": images})
    assert_allclose(np.load("result.npy"), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("cpu", [WITH_DOT, WITHOUT_DOT])
def test_the_self_test_passes(cpu):
    # QEMU does not follow a program into its children.
    wrapper = Path("temper").absolute()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*qemu(cpu), str(SITE / "temper/bin/temper")])} "$@"\n')
    wrapper.chmod(0o755)
    report = arm_python(f"import temper; print(temper.self_test(command={str(wrapper)!r}).report)", cpu)
    assert " 0 failed" in report, report
    assert "gemm              passed" in report


def test_pip_on_an_arm_machine_asks_for_its_packages():
    Path("uname").write_text("#!/bin/sh\necho aarch64\n")
    Path("uname").chmod(0o755)
    packages = run(ROOT / "scripts/environment", "--packages", env={"PATH": f"{Path.cwd()}:{os.defpath}"})
    assert {"gxx_linux-aarch64=12", "sysroot_linux-aarch64=2.28", "ninja"} <= set(packages.splitlines())
    assert "linux-64" not in packages
