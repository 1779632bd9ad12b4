"""The aarch64 build under QEMU, beside the x86 command. `scripts/aarch64 --test` runs these."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / "build-aarch64/temper"
DIGITS = ROOT / "examples/digits"
# The cores of a Jetson Orin have the instructions of this one.
QEMU = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", "/usr/aarch64-linux-gnu"]
COMMANDS = {"x86": [ROOT / "build/bin/temper"], "arm": [*QEMU, INSTALLED / "bin/temper"]}
UNTUNED = ["--device", "cpu", "--time-budget", "0"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def run(*line, status=0):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def temper(machine, *arguments, status=0):
    return run(*COMMANDS[machine], *arguments, status=status)


@pytest.mark.parametrize("built_on", ["x86", "arm"])
@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/cases/field/*")), ids=lambda folder: folder.name)
def test_field_case(folder, built_on):
    settings = json.loads((folder / "case.json").read_text())
    temper(built_on, "build", folder / "model.onnx", "-o", "engine", "--precision", settings["precision"], *UNTUNED)
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    inputs = [port.name for port in graph.input if port.name not in {weight.name for weight in graph.initializer}]
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data in data_sets:
        files = [f"--input={name}={data}/input_{index}.pb" for index, name in enumerate(inputs)]
        temper("arm", "run", "engine", "--device", "cpu", *files, "--output-dir", data.name)
        for index, port in enumerate(graph.output):
            actual = np.load(f"{data.name}/{port.name.replace('/', '_')}.npy")
            expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / f"output_{index}.pb"))
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                assert_allclose(np.float64(actual), np.float64(expected), settings["rtol"], settings["atol"])
            else:
                assert_array_equal(actual, expected)


def test_an_engine_for_an_orin_is_tuned_there_once():
    temper("x86", "build", DIGITS / "digits.onnx", "-o", "engine", "--target", "sm_87")
    read_seven = ["run", "engine", "--device", "cpu", "--strict", "--input", DIGITS / "seven.png"]
    assert re.search(r'only for "cuda 1\d sm_87"', temper("arm", *read_seven, status=1))
    temper("arm", "build", "engine", "-o", "engine", "--device", "cpu")
    assert "largest  [7]" in temper("arm", *read_seven)
    assert "sm_87" in temper("arm", "inspect", "engine", "--device", "cpu")


def test_a_program_runs_an_engine_with_the_runtime_library():
    sample = re.search(r"^```c\n(.*?)^```$", (ROOT / "docs/guide/cpp.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    Path("main.c").write_text(sample)
    library = [f"-L{INSTALLED}/lib", f"-Wl,-rpath,{INSTALLED}/lib", "-ltemper_runtime"]
    run("aarch64-linux-gnu-gcc", f"-I{INSTALLED}/include", "main.c", *library)
    temper("x86", "build", DIGITS / "digits.onnx", "-o", "digits.temper", *UNTUNED)
    assert "The digit is 1\n" in run(*QEMU, "./a.out")


@pytest.mark.parametrize("binary", ["bin/temper", "lib/libtemper_runtime.so"])
def test_binaries_need_no_more_than_ubuntu_22_04_has(binary):
    headers = run("aarch64-linux-gnu-objdump", "-p", INSTALLED / binary)
    assert set(re.findall(r"NEEDED\s+([^.]+)", headers)) <= {
        "libstdc++",
        "libm",
        "libgcc_s",
        "libc",
        "ld-linux-aarch64",
    }
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 35
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", headers))) <= 30
