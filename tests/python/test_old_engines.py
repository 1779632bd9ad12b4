"""Every release loads the engines of every earlier one."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_models import identity, noise

import temper

FOLDER = Path(__file__).with_name("engines")


@pytest.mark.parametrize("ignore_plans", [False, True])
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.temper")), ids=lambda path: path.stem)
def test_a_committed_engine_gives_its_answer(path, ignore_plans):
    engine = temper.load(path, ignore_plans=ignore_plans)
    assert engine.inputs == [temper.TensorInfo("x", np.dtype("float32"), ("batch", 3, 6, 6), "channels-last")]
    assert engine.profiles == [temper.Profile(dims={"batch": (1, 2, 4)})]
    assert engine.metadata["labels"] == "cat,dog"
    sample = np.load(path.with_suffix(".npz"))
    assert_allclose(engine.run({"x": sample["x"]})["y"], sample["y"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.refittable")), ids=lambda path: path.stem)
def test_a_committed_engine_can_be_refitted(path):
    engine = temper.load(path).refit({"kernel": noise(8, 3, 3, 3), "projection": noise(16, 10)})
    sample = np.load(path.with_suffix(".npz"))
    assert_allclose(engine.run({"x": sample["x"]})["y"], sample["y"], rtol=1e-4, atol=1e-4)


def test_there_is_one_for_each_format_version():
    newest = int.from_bytes(temper.build(identity([1]), device="cpu", time_budget=0).serialize()[8:12], "little")
    assert {path.stem for path in FOLDER.glob("*.temper")} == {f"version-{n}" for n in range(1, newest + 1)}
