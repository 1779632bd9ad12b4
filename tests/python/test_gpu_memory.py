"""GPU memory stays flat, and running out of it is an error after which Temper and PyTorch both go on."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper
from small_models import convolution, expected, model_of, noise

import temper

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# These watch the whole GPU's memory, which other tests would change.
alone = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU to itself")

X = noise(2, 3, 6, 7)


def free_bytes():
    torch.cuda.synchronize()
    return torch.cuda.mem_get_info()[0]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@alone
def test_cycles_of_loading_running_and_releasing_hold_memory_flat():
    saved = temper.build(convolution(), device="cuda", time_budget=0).serialize()
    right = expected(convolution(), {"x": X})

    def cycle():
        engine = temper.load(saved, device="cuda", strict=True)
        for _ in range(2):  # The second run records a CUDA graph.
            y = engine.run({"x": X})["y"]
        assert np.abs(y - right).max() < 1e-4

    for _ in range(50):
        cycle()
    free, resident = free_bytes(), resident_bytes()
    deadline = time.monotonic() + float(os.environ.get("TEMPER_TEST_SECONDS", 60))
    count = 0
    while count < 10_000 and time.monotonic() < deadline:
        cycle()
        count += 1
    gpu_growth, host_growth = free - free_bytes(), resident_bytes() - resident
    print(f"{count} cycles: GPU memory grew by {gpu_growth} bytes, and host memory by {host_growth}")
    assert gpu_growth <= 0 and host_growth < 4 << 20


def test_running_out_of_memory_gives_the_bytes_needed_and_free_and_everything_goes_on():
    nodes = [helper.make_node("Transpose", ["x"], ["t"]), helper.make_node("Add", ["x", "t"], ["y"])]
    context = temper.build(model_of(nodes, {"x": ["n", 1]}, ["y"]), device="cuda", time_budget=0).create_context()
    small = noise(5, 1)
    for _ in range(2):
        assert_allclose(context.run({"x": small})["y"], small + small.T)
        with pytest.raises(temper.Error, match=rf"{4 << 40} bytes .* are needed, and .* free") as caught:
            context.run({"x": np.zeros((1 << 20, 1), np.float32)})
        assert caught.value.code == "out_of_memory"
        print(caught.value)
        assert torch.ones(8, device="cuda").sum().item() == 8
    assert_allclose(context.run({"x": small})["y"], small + small.T)
