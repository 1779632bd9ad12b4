"""libtemper_runtime: the same API as libtemper, without the importers."""

import os
import subprocess

import pytest
from doc_samples import ROOT, prepare_folder, samples


@pytest.fixture(scope="module")
def library(command):
    path = command.resolve().parents[1] / "lib/libtemper_runtime.so"
    if not path.exists():
        pytest.skip("a wheel has no runtime library")
    return path


def test_it_holds_no_importer(library):
    marks = [b"6temper4onnx6schema", b"BatchNormalization", b"6temper5caffe", b"6temper10tensorflow", b"6temper3uff"]
    assert [mark for mark in marks if mark in library.with_name("libtemper.so").read_bytes()] == marks
    assert [mark for mark in marks if mark in library.read_bytes()] == []


@pytest.mark.parametrize("source", ["digits.temper", "examples/digits/digits.onnx"])
def test_it_tunes_and_runs_an_engine_but_refuses_a_model(library, cli, digits, tmp_path, source):
    prepare_folder(tmp_path)
    cli("build", digits, "-o", "digits.temper", "--device", "cpu", "--time-budget", 0)
    sample = samples("docs/guide/cpp.md", "cpp")[0].replace("examples/digits/digits.onnx", source)
    (tmp_path / "main.cpp").write_text("\n".join(line for line in sample.splitlines() if "profiles" not in line))
    flags = ["-std=c++20", f"-I{ROOT}/include", library, f"-Wl,-rpath,{library.parent}", "-Wl,--allow-shlib-undefined"]
    subprocess.run([os.environ.get("CXX", "c++"), "main.cpp", *flags], cwd=tmp_path, check=True)
    done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True)
    if source == "digits.temper":
        assert done.stdout == "The digit is 1\n", done.stderr
    else:
        assert f"{source}: this is not an engine, and libtemper_runtime reads no models" in done.stderr
