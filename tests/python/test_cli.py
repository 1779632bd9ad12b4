import json
import os
import pty
import resource
import signal
import subprocess
import time
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from small_models import convolution, difference, expected, identity, model_of, noise

CPU = ("--device", "cpu", "--time-budget", "0")


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    def write(content):
        (tmp_path / "model").write_bytes(content)
        return "model"

    return write


def test_the_example_reads_its_digit(cli, digits):
    assert cli("build", digits, "-o", "digits.temper").stdout == ""
    assert "largest  [7] " in cli("run", "digits.temper", "--input", digits.with_name("seven.png"), "--strict").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["transmogrify"],
        ["build", "model"],
        ["run", "model", "--no-such-option"],
        ["run", "model", "--precision", "fp12"],
        ["run", "model", "--device", "tpu"],
        ["run", "model", "--threads", "-1"],
        ["run", "model", "--shape", "x=1xbig"],
        ["run", "model", "--dim", "batch=8:4:2"],
        ["run", "model", "--dim", "batch"],
    ],
    ids=" ".join,
)
def test_wrong_usage_is_status_2(cli, arguments):
    done = cli(*arguments, status=2)
    assert done.stdout == ""
    assert "--help" in done.stderr


def test_a_failed_build_leaves_the_old_engine(cli, model, digits, tmp_path):
    (tmp_path / "out").write_text("old")
    assert "model: " in cli("build", model(b"not a model"), "-o", "out", status=1).stderr

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "out: cannot write" in cli("build", digits, "-o", "out", *CPU, status=1, preexec_fn=limit_file_size).stderr
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["model", "out"]


def test_inputs_go_by_name_in_the_argument_or_the_file_or_else_by_position(cli, model, tmp_path):
    a, b = noise(2, 3), noise(3, 2).T
    file = model(difference("in:0/a=1", "b"))
    np.save("a=.npy", a)
    np.save("b.npy", b.astype(">f4"))
    np.savez("named.npz", b=b, **{"in:0/a=1": a})
    np.savez_compressed("ordered.npz", a, b)
    (tmp_path / "b.pb").write_bytes(numpy_helper.from_array(b, "b").SerializeToString())
    for files in (
        ["a=.npy", "b.npy"],
        ["b.npy", "in:0/a=1=a=.npy"],
        ["named.npz"],
        ["ordered.npz"],
        ["b.pb", "a=.npy"],
    ):
        cli("run", file, *CPU, *(f"--input={name}" for name in files), "--output-dir", "out")
        assert_array_equal(np.load("out/d.npy"), a - b)
        (tmp_path / "out" / "d.npy").unlink()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_with_64_bit_sizes_is_read_and_its_checksums_are_compared(cli, model, tmp_path, monkeypatch, save):
    a, b = noise(200, 300), noise(300, 200).T
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)  # As if the arrays had 4 GiB.
    save("wide.npz", a=a, b=b)
    archive = bytearray((tmp_path / "wide.npz").read_bytes())
    assert b"PK\6\6" in archive
    line = ["run", model(difference()), *CPU, "-i", "wide.npz"]
    cli(*line, "--output-dir", "out")
    assert_array_equal(np.load("out/d.npy"), a - b)
    archive[len(archive) // 4] ^= 1
    (tmp_path / "wide.npz").write_bytes(archive)
    assert "damaged" in cli(*line, status=1).stderr


def test_wrong_inputs_are_named(cli, model):
    file = model(difference())
    np.save("a.npy", noise(2, 3))
    assert 'input "b" is missing' in cli("run", file, *CPU, "-i", "a.npy", status=1).stderr
    assert 'no input named "c"' in cli("run", file, *CPU, "-i", "c=a.npy", status=1).stderr
    assert "absent.npy: " in cli("run", file, *CPU, "-i", "absent.npy", status=1).stderr


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.png", "x.jpg"])
def test_an_input_file_that_is_cut_short_is_an_error(cli, model, tmp_path, name):
    pixels = (noise(40, 40, 3) * 50).astype(np.int8).view(np.uint8)
    save = {"x.npy": np.save, "x.npz": np.savez_compressed}.get(name, lambda path, x: Image.fromarray(x).save(path))
    save(name, pixels)
    cli("build", model(identity([40, 40, 3], TensorProto.UINT8)), "-o", "engine", *CPU)
    cli("run", "engine", "-i", name)
    whole = (tmp_path / name).read_bytes()
    for size in (0, 5, 11, 40, len(whole) // 2, len(whole) - 30):
        (tmp_path / name).write_bytes(whole[:size])
        assert f"error: {name}: " in cli("run", "engine", "-i", name, status=1).stderr


def test_output_names_stay_inside_the_folder_and_apart(cli, model, tmp_path):
    names = ["../a", ".._a", "b\x1b[31m"]
    np.save("x.npy", np.float32(4))
    nodes = [helper.make_node(op, ["x"], [name]) for op, name in zip(["Neg", "Sqrt", "Abs"], names, strict=True)]
    done = cli("run", model(model_of(nodes, {"x": []}, names)), *CPU, "-i", "x.npy", "--output-dir", "out")
    assert "\x1b" not in done.stdout + done.stderr
    written = {path.name: np.load(path) for path in (tmp_path / "out").iterdir()}
    assert written == {".._a-2.npy": -4, ".._a.npy": 2, "b_[31m.npy": 4}


@pytest.mark.parametrize("name", ["picture.png", "picture.jpg"])
@pytest.mark.parametrize("shape", [(1, 3, 10, 50), (1, 10, 50, 3)])
def test_images_are_prepared_as_pillow_does(cli, model, name, shape):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(33, 21, 3), dtype=np.uint8)).save(name)
    options = ("--mean", "10,20,30", "--scale", "1/2", "--channel-order", "bgr")
    cli("run", model(identity(shape)), *CPU, "-i", name, *options, "--output-dir", ".")
    resized = np.asarray(Image.open(name).resize((50, 10), Image.Resampling.BILINEAR))
    wanted = (resized[None, :, :, ::-1] - np.array([10, 20, 30])) / 2
    # Pillow rounds to bytes after each of its two passes.
    assert_allclose(np.load("y.npy"), wanted if shape[3] == 3 else wanted.transpose(0, 3, 1, 2), atol=0.51)


def test_an_image_keeps_its_size_if_the_input_allows(cli, model):
    Image.new("RGBA", (7, 5), (255, 0, 51, 0)).save("picture.png")
    file = model(identity(["n", 3, "h", "w"]))
    cli("run", file, *CPU, "-i", "picture.png", "--output-dir", ".")
    assert_allclose(np.load("y.npy"), np.broadcast_to(np.reshape([1, 0, 0.2], (3, 1, 1)), (1, 3, 5, 7)), atol=1e-6)
    assert "f32[1,3,2,9]" in cli("run", file, *CPU, "-i", "picture.png", "--image-size", "2x9").stdout


def test_float32_files_serve_an_fp16_channels_last_engine(cli, model):
    np.save("x.npy", noise(2, 3, 6, 7))
    formats = ("--precision", "fp16", "--io-type", "fp16", "--io-layout", "channels-last")
    cli("run", model(convolution()), *CPU, *formats, "-i", "x.npy", "--output-dir", ".")
    assert_allclose(np.load("y.npy"), expected(convolution(), {"x": noise(2, 3, 6, 7)}), atol=2e-2)


def test_bench_reports_times_for_the_sizes_asked_for(cli, model):
    cli("build", model(convolution()), "-o", "engine", "--shape", "x=1:2:8x3x6x7", *CPU)
    quick = ("--json", "--device", "cpu", "--warm-up", "0", "--duration", "0", "--iterations", "25")
    report = json.loads(cli("bench", "engine", *quick).stdout)
    assert (report["device"], report["iterations"], report["inputs"]) == ("cpu", 25, {"x": [2, 3, 6, 7]})
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["kernels"] >= 1
    profiled = json.loads(cli("bench", "engine", *quick, "--profile", "--dim", "batch=8", "--time-budget", "0").stdout)
    assert max(step["flops"] for step in profiled["steps"]) >= 2 * (8 * 8 * 4 * 5) * 27
    assert all(step["time_us"] > 0 and step["floor_us"] > 0 for step in profiled["steps"])
    assert "built for 1 to 8" in cli("bench", "engine", *quick, "--dim", "batch=9", status=1).stderr


def test_inspect_shows_steps_and_graphs(cli, model):
    file = model(convolution())
    report = json.loads(cli("inspect", file, "--json", *CPU).stdout)
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 3, 6, 7], "layout": "row-major"}]
    assert {"conv", "relu"} <= {layer for step in report["steps"] for layer in step["layers"]}
    assert all(step["tactic"] and (step["precision"], step["device"]) == ("fp32", "cpu") for step in report["steps"])
    assert report["activation_bytes"] >= report["peak_live_bytes"]
    assert "x: f32[batch,3,6,7]" in cli("inspect", file, "--trials", *CPU).stdout
    assert "conv(" in cli("inspect", file, "--graph", "portable", *CPU).stdout
    assert "step(" in cli("inspect", file, "--graph", "plan", *CPU).stdout


def test_a_plan_for_an_absent_gpu_is_kept_and_the_engine_runs_here(cli, digits):
    if "missing" in next(line for line in cli("doctor").stdout.splitlines() if "NVRTC" in line).split():
        pytest.skip("needs NVRTC")
    cli("build", digits, "-o", "engine", "--target", "sm_87")
    assert "no plan" in cli("inspect", "engine", "--device", "cpu", "--strict", status=1).stderr
    cli("build", "engine", "-o", "engine", *CPU)
    plans = json.loads(cli("inspect", "engine", "--device", "cpu", "--strict", "--json").stdout)["plans"]
    assert len(plans) == 2
    assert "87" in plans[0]["device"]


def test_a_second_build_compiles_nothing_and_gives_the_same_engine(cli, digits, tmp_path, monkeypatch):
    if "missing" in next(line for line in cli("doctor").stdout.splitlines() if "NVRTC" in line).split():
        pytest.skip("needs NVRTC")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    build = ("build", digits, "--target", "sm_87", "-v", "-v")
    assert "compiling temper_" in cli(*build, "-o", "first").stderr
    assert "compiling temper_" not in cli(*build, "-o", "second").stderr
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert "compiling temper_" in cli(*build, "-o", "third", "--timing-cache", "none").stderr


def test_a_strict_gpu_build_needs_every_library(cli, digits):
    is_complete = " missing " not in cli("doctor").stdout
    done = cli(
        "build", digits, "-o", "e", "--device=cuda", "--strict", "--time-budget=0", status=0 if is_complete else 1
    )
    assert is_complete or "--strict needs every library" in done.stderr


def test_doctor_lists_devices_and_libraries(cli):
    report = cli("doctor").stdout
    assert all(word in report for word in ("cpu", "NVRTC", "cuBLASLt", "cuDNN", "libstdc++"))


def test_a_model_can_come_through_a_pipe(command, digits):
    line = [command, "inspect", "/dev/stdin", *CPU]
    assert b"probabilities" in subprocess.run(line, input=digits.read_bytes(), capture_output=True, check=True).stdout


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_build(command, model, tmp_path):
    nodes = [helper.make_node("Conv", [f"t{i}", "w"], [f"t{i + 1}"]) for i in range(100)]
    file = model(model_of(nodes, {"t0": [4, 32, 256, 256]}, ["t100"], {"w": noise(32, 32, 3, 3)}))
    screen, terminal = pty.openpty()
    line = [command, "build", file, "-o", "engine", "--device", "cpu"]
    with subprocess.Popen(
        line, stderr=terminal, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as build:
        os.close(terminal)
        shown = b""
        while b"optimising" not in shown:
            shown += os.read(screen, 4096)
        time.sleep(0.2)
        build.send_signal(signal.SIGINT)
        assert build.wait(timeout=10) == -signal.SIGINT
    os.close(screen)
    assert os.listdir(tmp_path) == ["model"]
