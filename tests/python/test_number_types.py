"""Numbers of another type are converted where that loses only the precision of floats, and are otherwise refused."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from small_models import identity

import temper

KEPT = [
    ([0.1, -1e30, np.inf, np.nan, 1e-60], "f8", "f4"),
    ([0.1, 65504, -np.inf], "f4", "f2"),
    ([3, 2**40 + 1], "i8", "f4"),
    ([0, 255], "i8", "u1"),
    ([-(2**31), 7], "i4", "i8"),
    ([2**64 - 1], "u8", "f4"),
    ([2**63 - 1], "u8", "i8"),
    ([-3, 0, 2**53], "f8", "i8"),
    ([0, 1], "i8", "?"),
    ([True, False], "?", "i4"),
]
LOST = [
    ([1, 0.9], "f8", "u1"),
    ([1, 256], "i8", "u1"),
    ([1, -1], "i8", "u1"),
    ([1, -1], "i8", "u8"),
    ([1, 2**63], "u8", "i8"),
    ([1, 2.0**63], "f8", "i8"),
    ([1, 2.0**64], "f8", "u8"),
    ([1, 2**31], "i8", "i4"),
    ([1, np.nan], "f4", "i4"),
    ([1, np.inf], "f4", "i8"),
    ([1, 2], "i8", "?"),
    ([1, 1e39], "f8", "f4"),
    ([1, 70000], "i8", "f2"),
]


def model_for(dtype):
    return identity(["n"], helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def engine_for(dtype):
    return temper.build(model_for(dtype), device="cpu", time_budget=0)


@pytest.fixture
def run_file(cli, tmp_path):
    def run(array, dtype, status=0):
        (tmp_path / "model").write_bytes(model_for(dtype))
        np.save(tmp_path / "x.npy", array)
        options = ("--device", "cpu", "--time-budget", 0, "--output-dir", ".")
        done = cli("run", "model", "-i", "x.npy", *options, status=status)
        return np.load(tmp_path / "y.npy") if status == 0 else done.stderr

    return run


@pytest.mark.parametrize(("values", "given", "needed"), KEPT)
def test_values_that_fit_are_converted(run_file, values, given, needed):
    array = np.array(values, given)
    assert_array_equal(run_file(array, needed), array.astype(needed), strict=True)
    assert_array_equal(engine_for(needed).run({"x": array.tolist()})["y"], array.astype(needed), strict=True)


@pytest.mark.parametrize(("values", "given", "needed"), LOST)
def test_values_are_never_cut_to_fit(run_file, values, given, needed):
    array = np.array(values, given)
    assert 'x.npy: input "x": element 1 of' in run_file(array, needed, status=1)
    for numbers in (array.tolist(), list(array)):
        with pytest.raises(temper.Error, match='input "x" cannot be used'):
            engine_for(needed).run({"x": numbers})


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([None], "f4"), (["1"], "f4"), ([1j], "f4"), ([8], ml_dtypes.int4), ([1e3], ml_dtypes.float8_e4m3fn)],
)
def test_other_things_in_a_list_are_refused(values, dtype):
    with pytest.raises(temper.Error, match='input "x" cannot be used'):
        engine_for(dtype).run({"x": values})


def test_large_integers_in_a_list_stay_exact():
    assert engine_for("u8").run({"x": [1, 2**64 - 1]})["y"].tolist() == [1, 2**64 - 1]
