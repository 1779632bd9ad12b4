"""Stopping a run. Each model here would run for hours."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from onnx_text import parse

import temper

LOOP = """g (int64[1] n, float[1] x) => (y) { k = Squeeze(n)  y = Loop(k, T, x)
    <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) { d = Identity(c)  t = Sin(s) }> }"""
# One step, with many results or with few.
STEP = """g (int64[1] n, float[1] x) => (y) { some = Mul(Rows, x)  all = Expand(some, n)  y = ReduceSum(all, Last) }"""


def long_model(form):
    if form == "loop":
        return parse(LOOP, T=np.array(True)).SerializeToString()
    rows = np.ones((4096 if form == "wide step" else 2, 1), np.float32)
    return parse(STEP, Last=np.int64([1]), Rows=rows).SerializeToString()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["loop", "wide step", "narrow step"])
def test_another_thread_cancels_a_run_and_the_context_stays_usable(device, form, threads):
    where = device if form == "loop" else "cpu"  # A GPU finishes a kernel that has begun.
    context = temper.build(long_model(form), device=where, threads=threads, time_budget=0).create_context()
    short = {"n": [3], "x": [1.0]}
    before = context.run(short)["y"]
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(context.run, {"n": [10**13], "x": [1.0]})
        while not wait([run], timeout=0.1).done:
            context.cancel()
    assert run.exception().code == "cancelled"
    context.cancel()  # With no run in progress, this does nothing.
    assert np.array_equal(context.run(short)["y"], before)


@pytest.mark.parametrize("form", ["loop", "wide step"])
def test_ctrl_c_stops_a_run(form, tmp_path):
    (tmp_path / "m.onnx").write_bytes(long_model(form))
    code = """import signal, temper
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
engine = temper.build("m.onnx", device="cpu", time_budget=0)
try:
    print(flush=True)
    engine.run({"n": [10**13], "x": [1.0]})
except KeyboardInterrupt:
    print(engine.run({"n": [0], "x": [1.0]}).keys())"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert "'y'" in child.communicate(timeout=30)[0]
        finally:
            child.kill()
