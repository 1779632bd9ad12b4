"""Temper inside other people's processes. Each test needs a fresh interpreter."""

import importlib.util
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import temper

USE = {
    "temper": """
        import numpy, temper
        engine = temper.build(sys.argv[1], device="cpu", threads=2, time_budget=0)
        def works():
            scores = engine.run({"image": numpy.ones((512, 1, 8, 8), "float32")})["probabilities"]
            return abs(scores.sum() - 512) < 0.1
        assert works()
    """,
    "torch": """
        import torch
        threads = globals().get("threads", torch.get_num_threads())
        assert torch.nn.functional.conv2d(torch.ones(2, 8, 9, 9), torch.ones(8, 8, 3, 3)).mean() == 72
        assert torch.get_num_threads() == threads
    """,
    "tensorflow": """
        import tensorflow as tf
        convolve = tf.function(lambda x: tf.nn.conv2d(x, tf.ones((3, 3, 8, 8)), 1, "VALID"))
        assert tf.reduce_mean(convolve(tf.ones((2, 9, 9, 8)))) == 72
        graph = convolve.get_concrete_function(tf.TensorSpec((2, 9, 9, 8))).graph.as_graph_def()
        assert tf.compat.v1.GraphDef.FromString(graph.SerializeToString()) == graph
    """,
    "onnx": """
        import onnx
        onnx.checker.check_model(onnx.load(sys.argv[1]))
    """,
    "onnxruntime": """
        import onnxruntime
        assert onnxruntime.InferenceSession(sys.argv[1]).get_inputs()[0].name == "image"
    """,
}


def run_python(model, *parts):
    script = "import os, sys\n" + "".join(map(textwrap.dedent, parts))
    done = subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("other", ["torch", "tensorflow", "onnx", "onnxruntime"])
@pytest.mark.parametrize("temper_first", [True, False])
def test_both_work_in_either_order(digits, other, temper_first):
    if importlib.util.find_spec(other) is None:
        pytest.skip(f"needs {other}")
    pair = [USE["temper"], USE[other]] if temper_first else [USE[other], USE["temper"]]
    run_python(digits, *pair, *pair)


def test_an_engine_works_on_both_sides_of_a_fork(digits):
    fork = """
        import signal
        if (child := os.fork()) == 0:
            signal.alarm(60)
            inherited = works()
            engine = temper.build(sys.argv[1], device="cpu", threads=2, time_budget=0)
            sys.exit(0 if inherited and works() else 1)
        assert works() and os.waitpid(child, 0)[1] == 0
    """
    run_python(digits, USE["temper"], fork)


def test_the_interpreter_exits_quietly_with_everything_alive(digits):
    alive = """
        context = engine.create_context()
        buffers = {"probabilities": numpy.empty((1, 10), "float32")}
        context.run({"image": numpy.ones((1, 1, 8, 8), "float32")}, out=buffers, stream=0)
        context.cycle = engine.cycle = (context, engine)
    """
    assert run_python(digits, USE["temper"], alive).stderr == ""


def test_ctrl_c_interrupts_a_build(digits):
    interrupt = """
        import signal, temper
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            temper.build(sys.argv[1], device="cpu", progress=lambda *_: os.kill(os.getpid(), signal.SIGINT))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(digits, interrupt).stdout == "interrupted\n"


def test_the_library_exports_only_its_own_symbols():
    library = Path(temper.__file__).parent / "lib" / "libtemper.so"
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", "--format=just-symbols", library], text=True)
    assert "temper::Engine::create_context() const" in listing
    assert [name for name in listing.splitlines() if not re.match(r"([a-z ]+ for )?temper(::|_)", name)] == []


def test_the_extension_exports_only_its_entry_point():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "--format=just-symbols", temper._native.__file__])
    assert listing.split() == [b"PyInit__native"]
