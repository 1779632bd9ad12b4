"""A library of another version is named, with its path and both versions, and is not used."""

import os
import shutil
import subprocess

import pytest


@pytest.fixture
def doctor_with(cli, tmp_path):
    compiler = os.environ.get("CXX") or shutil.which("c++") or pytest.skip("needs a C++ compiler")

    def line_of(name, file, source):
        command = [compiler, "-shared", "-fPIC", "-nostdlib", "-xc++", "-", "-o", tmp_path / file]
        subprocess.run(command, input=f'extern "C" {source}', text=True, check=True)
        report = cli("doctor", env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}).stdout
        return next(line for line in report.splitlines() if line.strip().startswith(name))

    return line_of


@pytest.mark.parametrize(
    ("name", "file", "source", "found", "needed"),
    [
        ("cuDNN", "libcudnn.so.9", "long cudnnGetVersion() { return 6021; }", "6.0.21", "9"),
        ("cuDNN", "libcudnn.so.9", "long cudnnGetVersion() { return 100200; }", "10.2.0", "9"),
        ("cuBLASLt", "libcublasLt.so.13", "long cublasLtGetVersion() { return 111103; }", "11.11.3", "13 or 12"),
    ],
)
def test_a_library_under_the_name_of_another_version(doctor_with, tmp_path, name, file, source, found, needed):
    line = doctor_with(name, file, source)
    assert f"at {tmp_path / file} is version {found}, but version {needed} is needed" in line


def test_an_older_library_is_named_when_there_is_no_other(doctor_with, tmp_path):
    line = doctor_with("cuDNN", "libcudnn.so.6", "long cudnnGetVersion() { return 6021; }")
    if "missing" not in line:
        pytest.skip("cuDNN 9 is installed")
    assert f"cuDNN (libcudnn.so.9) was not found, and {tmp_path}/libcudnn.so.6 is too old" in line
