"""Paths, saving, Ctrl-C and the server."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import onnx
import pytest
from field_cases import UNTUNED
from onnx import helper, numpy_helper
from wine import DIGITS, TEMPER_EXE, on_windows, save_model, windows_path

# Linux keeps the lowest byte of STATUS_CONTROL_C_EXIT.
INTERRUPTED = 0x3A


def save_scaling(path, **settings):
    weight = numpy_helper.from_array(np.float32([2, 3]), "w")
    save_model(path, [helper.make_node("Mul", ["вход", "w"], ["出力"])], {"вход": [2]}, [weight], **settings)


@pytest.mark.parametrize("spell", [str, windows_path, lambda path: "\\\\?\\" + windows_path(path)])
@pytest.mark.parametrize("folder", ["мои модели/模型 🔥", "/".join(["long" * 20] * 5)], ids=["scripts", "long"])
def test_any_path_serves(folder, spell):
    folder = Path(folder)
    folder.mkdir(parents=True)
    save_scaling(folder / "δ.onnx", save_as_external_data=True, location="वज़न.data", size_threshold=0)
    np.save(folder / "ש.npy", np.float32([5, 7]))
    engine = spell(folder / "엔진")
    for _ in range(2):  # The second replaces the first.
        assert f"wrote {engine} (" in on_windows("build", spell(folder / "δ.onnx"), "-o", engine, *UNTUNED)
    inputs = ["--input", "вход=" + spell(folder / "ש.npy")]
    printed = on_windows("run", engine, *inputs, "--output-dir", spell(folder / "新/しい"))
    assert "出力" in printed
    assert "\r" not in printed
    assert np.load(folder / "新/しい/出力.npy").tolist() == [10, 21]
    assert sorted(os.listdir(folder)) == sorted(["δ.onnx", "वज़न.data", "ש.npy", "엔진", "新"])


@pytest.mark.parametrize("location", ["..\\w.data", "\\w.data", "Z:w.data"])
def test_weights_must_be_in_the_models_folder(location):
    Path("inner").mkdir()
    save_scaling("model.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert "inside the model's folder" in on_windows("build", "inner/model.onnx", "-o", "engine", status=1)


def test_outputs_get_files_of_their_own():
    names = {"y": "y", "Y": "Y-2", "a:b": "a_b", "..\\up": ".._up", "nul": "_nul"}
    weights = [numpy_helper.from_array(np.float32(index), f"w{index}") for index in range(len(names))]
    nodes = [helper.make_node("Add", ["x", f"w{index}"], [name]) for index, name in enumerate(names)]
    save_model("model.onnx", nodes, {"x": [1]}, weights)
    np.save("x.npy", np.float32([0]))
    on_windows("run", "model.onnx", *UNTUNED, "--input", "x.npy", "--output-dir", "out")
    values = {path.stem: np.load(path).item() for path in Path("out").iterdir()}
    assert sorted(values.values()) == [0, 1, 2, 3, 4]
    assert [values[names[name]] for name in ["a:b", "..\\up", "nul"]] == [2, 3, 4]


def test_a_save_that_fails_leaves_the_old_file():
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path("out").mkdir()
    Path("out/engine").write_text("old")
    build = ["build", DIGITS / "digits.onnx", "-o", "out/engine", *UNTUNED]
    assert "cannot write the file" in on_windows(*build, status=1, preexec_fn=limit_files)
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"engine": "old"}


def test_a_model_is_not_written_over_under_another_spelling():
    shutil.copy(DIGITS / "digits.onnx", "model")
    assert "not written over" in on_windows("build", "model", "-o", "MODEL", *UNTUNED, status=1)


def test_an_engine_can_go_to_nul():
    assert "wrote NUL" in on_windows("build", DIGITS / "digits.onnx", "-o", "NUL", *UNTUNED)
    assert not Path("NUL").exists()


@contextlib.contextmanager
def started(*arguments):
    line = [*TEMPER_EXE, *map(str, arguments)]
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_log(process, pattern):
    return next(found for line in process.stderr if (found := re.search(pattern, line)))


def test_ctrl_c_stops_a_build_and_saves_nothing():
    weights = [numpy_helper.from_array(np.ones((64, 64, 3, 3), np.float32), "w")]
    nodes = [helper.make_node("Conv", [f"x{index}", "w"], [f"x{index + 1}"]) for index in range(200)]
    save_model("model.onnx", nodes, {"x0": [1, 64, 512, 512]}, weights)
    with started("build", "--verbose", "model.onnx", "-o", "engine") as process:
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        process.stderr.read()
        assert process.wait() == INTERRUPTED
    assert not Path("engine").exists()


def test_the_server_answers_keeps_its_port_and_stops_at_ctrl_c():
    save_scaling("model.onnx")
    on_windows("build", "model.onnx", "-o", "scale.temper", *UNTUNED)
    request = {"inputs": [{"name": "вход", "shape": [2], "datatype": "FP32", "data": [0.5, 7]}]}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with started("serve", "scale.temper", "--port", 0) as process:
        port = wait_for_log(process, r"listening on http://127\.0\.0\.1:(\d+)")[1]
        wait_for_log(process, "scale.* ready")
        with direct.open(f"http://127.0.0.1:{port}/v2/models/scale/infer", json.dumps(request).encode()) as response:
            assert json.load(response)["outputs"][0]["data"] == [1, 21]
        assert "cannot listen" in on_windows("serve", "scale.temper", "--port", port, status=1)
        process.send_signal(signal.SIGINT)
        assert "finishing the requests in hand" in process.stderr.read()
        assert process.wait() == 0
