"""Reading calibration data: what counts as a sample, what is wrong with one, and how much memory they take."""

import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from small_models import identity, model_of, noise

import temper

CPU = ("--device", "cpu", "--time-budget", "0")


def linear(batch="batch", before=()):
    nodes = [*before, helper.make_node("MatMul", ["clean" if before else "x", "w"], ["y"])]
    return model_of(nodes, {"x": [batch, 64]}, ["y"], {"w": noise(64, 16), "zero": np.float32(0)})


def quantized(model, samples, **options):
    return temper.build(model, device="cpu", time_budget=0, quantize="int8", calibration=samples, **options)


def test_a_folder_of_photos_from_a_mac(cli, tmp_path):
    (tmp_path / "model").write_bytes(identity([1, 3, 8, 8]))
    photos = tmp_path / "photos"
    (photos / "more.png").mkdir(parents=True)
    for name in ("a.jpg", "b.WEBP", "c.bmp"):
        Image.new("RGB", (9, 9)).save(photos / name)
    (photos / "._a.jpg").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(4072))
    (photos / "labels.txt").write_text("cat")
    log = cli("build", "model", "-o", "e", *CPU, "--precision", "fp16", "--calibration", "photos").stderr
    assert "calibrating on 3 samples" in log
    assert 'skipped 3 in photos: "._a.jpg" (hidden), "labels.txt" (another kind of file), "more.png" (a folder)' in log


def test_a_sample_with_a_nan_is_named(cli, tmp_path):
    odd = noise(4, 64)
    odd[3, 3] = np.nan
    with pytest.raises(temper.Error, match='sample 2: input "x": element 195 is NaN'):
        quantized(linear(), [{"x": noise(4, 64)}, {"x": odd}])
    (tmp_path / "model").write_bytes(linear())
    np.save(tmp_path / "odd.npy", odd)
    log = cli("build", "model", "-o", "e", "--quantize", "int8", "--calibration", "odd.npy", status=1).stderr
    assert "odd.npy: " in log and "NaN" in log


def test_a_model_that_tests_for_nan_may_be_given_some():
    impute = [helper.make_node("IsNaN", ["x"], ["gap"]), helper.make_node("Where", ["gap", "zero", "x"], ["clean"])]
    x = np.where(noise(32, 64) > 2, np.nan, noise(32, 64))
    wanted = np.nan_to_num(x) @ noise(64, 16)
    y = quantized(linear(before=impute), [{"x": x}]).run({"x": x})["y"]
    assert 1e-3 < np.linalg.norm(y - wanted) / np.linalg.norm(wanted) < 3e-2


def test_samples_may_have_another_type_and_share_a_buffer():
    def refilled():
        buffer = np.empty((4, 64))
        for scale in (8, 2, 1):
            buffer[:] = scale * noise(4, 64)
            yield {"x": buffer}

    separate = [{"x": scale * noise(4, 64)} for scale in (8, 2, 1)]
    assert quantized(linear(), refilled()).serialize() == quantized(linear(), separate).serialize()


def test_regrouping_fills_the_last_batch_from_the_start():
    rows = noise(7, 64)
    ragged = [{"x": part} for part in np.split(rows, [1, 6])]
    whole = [{"x": rows[:5]}, {"x": rows[[5, 6, 0, 1, 2]]}]
    assert quantized(linear(5), ragged).serialize() == quantized(linear(5), whole).serialize()


MANY_SAMPLES = """
import sys, numpy as np, temper
count = int(sys.argv[1])
ones = np.ones((8192, 64), np.float32)  # 2 MiB
samples = ({"x": ones * (1 + (i == count - 1))} for i in range(count))
engine = temper.build("model", device="cpu", time_budget=0, quantize="int8", calibration=samples,
                      calibration_method="minmax", max_error=0.5)
print(engine.run({"x": 2 * ones[:1]})["y"].sum(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def test_memory_does_not_grow_with_the_samples(tmp_path):
    """Only the last sample shows the whole range."""
    (tmp_path / "model").write_bytes(linear())
    (spill := tmp_path / "spill").mkdir()

    def measure(count, folder=spill):
        line = [sys.executable, "-c", MANY_SAMPLES, str(count)]
        return subprocess.run(line, cwd=tmp_path, env={**os.environ, "TMPDIR": folder}, capture_output=True, text=True)

    (_, few_kib), (total, many_kib) = (map(float, measure(count).stdout.split()) for count in (64, 192))
    assert total == pytest.approx(2 * noise(64, 16).sum(), abs=1)
    assert many_kib - few_kib < 32 << 10
    assert list(spill.iterdir()) == []
    assert "TMPDIR names another folder" in measure(64, tmp_path / "absent").stderr
