"""The Windows build gives the right numbers, and exchanges engines with Linux."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
from field_cases import FIELD_CASES, UNTUNED, build_case, check_case
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from wine import DIGITS, TEST_PROGRAMS, on_linux, on_windows, save_model, windows_file_name


@pytest.mark.parametrize("folder", FIELD_CASES, ids=lambda folder: folder.name)
def test_field_case_built_on_windows_runs_on_both(folder):
    build_case(on_windows, folder, "engine")
    check_case(on_windows, folder, "engine", file_name=windows_file_name)
    check_case(on_linux, folder, "engine")


@pytest.mark.parametrize("folder", FIELD_CASES, ids=lambda folder: folder.name)
def test_field_case_built_on_linux_runs_on_windows(folder):
    build_case(on_linux, folder, "engine")
    check_case(on_windows, folder, "engine", file_name=windows_file_name)


def test_a_tuned_build_keeps_its_timings_in_the_cache_folder():
    on_windows("build", DIGITS / "digits.onnx", "-o", "engine", "--device", "cpu")
    assert Path("кэш/temper/timings-1.txt").read_text().startswith("temper timing cache 1\n")
    assert "warning" not in on_windows("build", DIGITS / "digits.onnx", "-o", "engine", "--device", "cpu")
    assert "largest  [7]" in on_windows("run", "engine", "--strict", "--input", DIGITS / "seven.png")


def test_the_cache_is_in_local_app_data(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert r"\AppData\Local\temper\timings-1.txt" in on_windows("doctor")


@pytest.mark.parametrize("extension", ["png", "jpg", "webp", "bmp"])
def test_images_are_read_and_damaged_ones_refused(extension):
    save_model("model.onnx", [helper.make_node("Identity", ["x"], ["y"])], {"x": [1, 3, 32, 32]}, [], TensorProto.UINT8)
    file = Path(f"image.{extension}")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(file, lossless=True)
    on_windows("run", "model.onnx", *UNTUNED, "--input", file, "--output-dir", ".")
    assert_array_equal(np.load("y.npy")[0], np.asarray(Image.open(file)).transpose(2, 0, 1))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert f"error: {file}" in on_windows("run", "model.onnx", *UNTUNED, "--input", file, status=1)


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_read_unless_it_is_damaged(save, zip64, monkeypatch):
    if zip64:
        monkeypatch.setattr("zipfile.ZIP64_LIMIT", 0)
    a, b = np.random.default_rng(0).random((2, 50_000), np.float32)
    save_model("model.onnx", [helper.make_node("Sub", ["a", "b"], ["y"])], {"a": a.shape, "b": b.shape})
    file = Path("inputs.npz")
    save(file, b=b, a=a)
    on_windows("run", "model.onnx", *UNTUNED, "--input", file, "--output-dir", ".")
    assert_array_equal(np.load("y.npy"), a - b)
    whole = file.read_bytes()
    for damaged in [whole[:-30], whole[:1000] + bytes([whole[1000] ^ 1]) + whole[1001:], whole[:1000] + whole[2000:]]:
        file.write_bytes(damaged)
        assert "damaged or cut short" in on_windows("run", "model.onnx", *UNTUNED, "--input", file, status=1)


def test_a_plugin_library_is_loaded():
    save_model("model.onnx", [helper.make_node("ScaledSwish", ["x"], ["y"], beta=2.0)], {"x": [3]})
    x = np.float32([-1, 0.5, 3])
    np.save("x.npy", x)
    plugin = ["--plugin", TEST_PROGRAMS / "plugins.dll"]
    on_windows("run", "model.onnx", *UNTUNED, *plugin, "--input", "x.npy", "--output-dir", ".")
    assert_allclose(np.load("y.npy"), x / (1 + np.exp(-2 * x)), 1e-6)


def test_int8_is_calibrated_on_a_folder():
    Path("образцы").mkdir()
    Path("образцы/七.png").write_bytes((DIGITS / "seven.png").read_bytes())
    on_windows(
        "build", DIGITS / "digits.onnx", "-o", "engine", *UNTUNED, "--quantize", "int8", "--calibration", "образцы"
    )
    assert "largest  [7]" in on_windows("run", "engine", "--input", "образцы/*.png")


def test_an_engine_past_4_gib_saves_and_loads(request):
    if not request.config.getoption("--large"):
        pytest.skip("it takes 5 GB of disk and of memory; pass --large")
    rows, columns = 1_100_000, 1024
    wanted = {0: 1.0, 600_000: 2.0, rows - 1: 3.0}  # They lie below 2 GiB, below 4 GiB, and above it.
    with Path("table.data").open("wb") as file:
        for row, value in wanted.items():
            os.pwrite(file.fileno(), struct.pack("f", value) * columns, row * columns * 4)
    table = numpy_helper.from_array(np.float32([]), "table")
    table.dims[:] = [rows, columns]
    table.ClearField("raw_data")
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.data")
    save_model(
        "model.onnx", [helper.make_node("Gather", ["table", "i"], ["y"])], {"i": [3]}, [table], TensorProto.INT64
    )
    np.save("i.npy", np.int64(list(wanted)))
    try:
        on_windows("build", "model.onnx", "-o", "engine", *UNTUNED)
        assert Path("engine").stat().st_size > 1 << 32
        on_windows("run", "engine", "--input", "i.npy", "--output-dir", ".")
    finally:
        Path("engine").unlink(missing_ok=True)
    assert np.load("y.npy").tolist() == [[value] * columns for value in wanted.values()]
