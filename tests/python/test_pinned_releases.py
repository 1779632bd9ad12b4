"""What users stored with a release still opens, and gives its answers. `engines/pin.py` made these files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from engines.pin import classifier, largest_error, peer_runs
from small_models import noise

import temper

RELEASES = sorted(path.parent for path in Path(__file__).with_name("engines").glob("*/fp32.temper"))
ENGINES = [path for release in RELEASES for path in sorted(release.glob("*.temper"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def expect_answers(engine, path, runs=None):
    """The engine may be half as far again from them as it was in its release."""
    arrays, stored = dict(np.load(path.with_suffix(".npz"))), {}
    tolerance = 1.5 * arrays.pop("error") + 1e-5
    for key, tensor in arrays.items():
        number, role, name = key.split(" ", 2)
        stored.setdefault(number, ({}, {}))[role == "output"][name] = tensor
    assert largest_error(engine, runs or stored.values()) <= tolerance


@pytest.mark.parametrize("how", ["as it is", "without its plans", "saved again"])
@pytest.mark.parametrize("path", ENGINES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_engine_gives_its_answers(device, path, how):
    engine = temper.load(path, device=device, ignore_plans=how == "without its plans")
    expect_answers(temper.load(engine.serialize(), device=device) if how == "saved again" else engine, path)


@each_release
def test_a_quantised_engine_is_refitted_with_its_calibration(device, release):
    engine = temper.load(release / "refittable_int8.temper", device=device).refit({"V": 2 * noise(32, 16)})
    expect_answers(engine, release / "refittable_int8.temper", peer_runs(classifier(gain=2), {"x": noise(3, 8, 6, 6)}))


@each_release
def test_a_calibration_cache_stands_in_for_its_samples(device, release, tmp_path):
    cache = shutil.copy(release / "calibration.cache", tmp_path)
    options = {"quantize": "int8", "calibration_cache": cache, "device": device, "time_budget": 0}
    expect_answers(temper.build(classifier().SerializeToString(), **options), release / "int8.temper")


@each_release
def test_a_timing_cache_is_read_without_complaint(cli, release, tmp_path):
    (tmp_path / "m.onnx").write_bytes(classifier().SerializeToString())
    cache = shutil.copy(release / "timings.cache", tmp_path)
    done = cli("build", "m.onnx", "-o", "m.temper", "--device", "cpu", "--timing-cache", cache, "--time-budget", 0)
    assert "damaged" not in done.stderr
    expect_answers(temper.load(tmp_path / "m.temper", device="cpu"), release / "fp32.temper")
