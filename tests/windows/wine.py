"""Running the Windows build under Wine, beside the Linux command."""

import re
import subprocess
from pathlib import Path

import onnx
from onnx import TensorProto, helper

ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / "build-windows/temper"
TEST_PROGRAMS = ROOT / "build-windows/tests/windows"
DIGITS = ROOT / "examples/digits"
# Debian's `wine` script complains on standard error that there is no 32-bit Wine.
WINE = "/usr/lib/wine/wine64"
TEMPER_EXE = [WINE, INSTALLED / "bin/temper.exe"]


def run(*line, status=0, **settings):
    """What it printed, with its line ends unchanged."""
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=600, **settings)
    assert done.returncode == status, done.stderr.decode()
    return (done.stdout + done.stderr).decode()


def on_windows(*arguments, **settings):
    return run(*TEMPER_EXE, *map(str, arguments), **settings)


def on_linux(*arguments, **settings):
    return run(ROOT / "build/bin/temper", *map(str, arguments), **settings)


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def windows_file_name(output):
    return re.sub(r'[/\\:*?"<>|]', "_", output)


def save_model(path, nodes, inputs, weights=(), element_type=TensorProto.FLOAT, **settings):
    """`inputs` maps names to shapes. Every node's result is an output."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, element_type, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes],
        weights,
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path, **settings)
