"""Plugins in Python, and those of examples/plugin."""

import ctypes
import gc
import json
import weakref
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from legacy import assert_close, build, error_of, normal
from onnx import helper
from small_models import model_of
from uff_writer import Uff

import temper
from temper.plugin import Type, register

BUILT = Path(temper.__file__).parent / "bin"
EXAMPLE = BUILT.resolve().parent / "lib" / "libexample_plugins.so"
needs_example = pytest.mark.skipif(not EXAMPLE.exists(), reason="examples/plugin is not built")


def between_builtins(op, shape, **attributes):
    """y = -op(|x|)"""
    nodes = [
        helper.make_node("Abs", ["x"], ["a"]),
        helper.make_node(op, ["a"], ["b"], name="custom", domain="example", **attributes),
        helper.make_node("Neg", ["b"], ["y"]),
    ]
    return model_of(nodes, {"x": shape}, ["y"])


def medians(x, width):
    return np.median(np.lib.stride_tricks.sliding_window_view(x, width, 1), -1)


@register("Repeat")
@dataclass
class Repeat:
    times: int
    weights: list[float] = field(default_factory=lambda: [1.0])
    mode: str = "plain"

    def infer(self, x):
        return Type(x.dtype, (*x.shape[:-1], self.times * x.shape[-1]))

    def run(self, x):
        if x.size == 1:
            raise ValueError("too small")
        return x.repeat(self.times, -1) * np.float32(sum(self.weights) * (-1 if self.mode == 'a "b"' else 1))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_fields_and_dynamic_sizes_survive_saving(device, precision, tmp_path):
    model = between_builtins("Repeat", ["n", "m"], times=2, weights=[0.5, 2.0], mode='a "b"')
    build(model, device, precision=precision).save(tmp_path / "e.temper")
    engine = temper.load(tmp_path / "e.temper", device=device)
    assert engine.outputs[0].shape == ("n", "2*m")
    for x in [normal(2, 3), normal(5, 7), normal(0, 3)]:
        assert_close(engine.run({"x": x})["y"], abs(x).repeat(2, 1) * 2.5, 1e-3)


def test_every_importer_finds_plugins():
    caffe = 'input: "x" input_shape { dim: 3 } layer { name: "y" type: "%s" bottom: "x" top: "y" %s }'
    tensorflow = """node { name: "x" op: "Placeholder" attr { key: "shape" value { shape { dim { size: 3 } } } } }
                    node { name: "y" op: "Repeat" input: "x" attr { key: "times" value { i: 2 } } }"""
    uff = Uff()
    for engine in [
        build(caffe % ("Repeat", "repeat_param { times: 2 }")),
        build(caffe % ("Python", 'python_param { module: "m" layer: "Repeat" }'), fields={"y.times": 2}),
        build(caffe % ("IPlugin", ""), fields={"y.plugin": "Repeat", "y.times": 2}),
        build(tensorflow),
        build(uff.finish(uff.plugin("Repeat", uff.input("x", [3]), name="y", times=2))),
    ]:
        assert engine.run({"x": np.float32([1, 2, 3])})["y"].tolist() == [1, 1, 2, 2, 3, 3]


def test_a_plugin_that_raises_is_named_and_the_engine_goes_on(device):
    engine = build(between_builtins("Repeat", ["n"], times=2), device)
    with pytest.raises(temper.Error, match='"custom".*plugin "Repeat": ValueError: too small'):
        engine.run({"x": normal(1)})
    assert engine.run({"x": np.float32([1, -2])})["y"].tolist() == [-1, -1, -2, -2]


def test_sizes_may_depend_on_data_and_instances_are_freed(device):
    instances = weakref.WeakSet()

    @register("Distinct")
    class Distinct:
        def __init__(self):
            instances.add(self)

        def infer(self, x):
            return [Type(x.dtype, (None,)), Type("i64", (None,))]

        def run(self, x):
            return np.unique(x, return_counts=True)

    nodes = [helper.make_node("Distinct", ["x"], ["v", "counts"]), helper.make_node("Neg", ["v"], ["y"])]
    engine = build(model_of(nodes, {"x": [4]}, ["y", "counts"]), device)
    for x, y, counts in [([3, 1, 3, 3], [-1, -3], [1, 3]), ([4, 3, 2, 1], [-1, -2, -3, -4], [1] * 4)]:
        assert [value.tolist() for value in engine.run({"x": np.float32(x)}).values()] == [y, counts]
    assert len(instances) == 1
    del engine
    gc.collect()
    assert len(instances) == 0


def test_an_expansion_may_define_sizes_and_be_used_twice(device):
    @register("Head")
    class Head:
        def expand(self, x):
            return f"""size = read_dim(cast(reshape(reduce(x0, combine=min, axes=[0]), shape=[]), to=i64), symbol=k)
                       return slice(x0, shape=[min(k,{x.shape[0]})], starts=[0], steps=[1])"""

    nodes = [helper.make_node("Head", [name], [name + "_head"]) for name in "ab"]
    engine = build(model_of(nodes, {"a": ["n"], "b": [3]}, ["a_head", "b_head"]), device)
    outputs = engine.run({"a": np.float32([5, 2, 7]), "b": np.float32([9, 8, 1])})
    assert [value.tolist() for value in outputs.values()] == [[5, 2], [9]]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"infer": lambda self, x: 1 / 0}, "ZeroDivisionError"),
        ({"infer": lambda self, x: []}, "at least one output"),
        ({"infer": lambda self, x: Type("f33", (2,))}, "expected an element type"),
        ({"infer": lambda self, x: Type("f32", ("unknown",))}, '"unknown" is not from an input'),
        ({"infer": lambda self, x: Type("f32", (-1,))}, "negative size"),
        ({"expand": lambda self, x: "return flip(x0)"}, 'no operator "flip"'),
        ({"infer": lambda self, x: x}, "no implementation for the CPU"),
        ({"infer": lambda self, x: x, "run": lambda self, x: x[1:]}, "has shape [1], but must have [2]"),
        ({"infer": lambda self, x: x, "run": lambda self, x: x[None]}, "gave shape [1,2]"),
        ({"infer": lambda self, x: x, "run": lambda self, x: (x, x)}, "asked for output 1"),
        ({"infer": lambda self, x: x, "run": lambda self, x: ()}, "did not write output 0"),
    ],
)
def test_a_faulty_plugin_is_named(members, words):
    register("Faulty")(type("Faulty", (), members))
    with pytest.raises(temper.Error) as caught:
        build(between_builtins("Faulty", [2])).run({"x": normal(2)})
    assert words in str(caught.value) and 'plugin "Faulty"' in str(caught.value)


def test_missing_fields_and_versions_are_named():
    assert 'field "times" is missing' in error_of(between_builtins("Repeat", [2]))
    message = error_of(between_builtins("Repeat", [2], times=1, plugin_version="2"))
    assert 'plugin "Repeat" is needed in version "2", but is only there in "1"' in message


def test_a_plugin_for_another_abi_is_refused_by_name():
    class Start(ctypes.Structure):
        _fields_ = (
            ("abi", ctypes.c_uint32),
            ("count", ctypes.c_int32),
            ("fields", ctypes.c_void_p),
            ("name", ctypes.c_char_p),
        )

    library = ctypes.CDLL(temper._native.__file__)
    library.temper_last_error.restype = ctypes.c_char_p
    assert library.temper_register_plugin(ctypes.byref(Start(99, 0, None, b"Future"))) != 0
    assert b'plugin "Future" was built for plugin ABI 99' in library.temper_last_error()


def test_a_file_that_is_no_plugin_library_is_named(tmp_path):
    with pytest.raises(temper.Error, match="absent.so: cannot load"):
        temper.plugin.load(tmp_path / "absent.so")
    with pytest.raises(temper.Error, match="no function temper_plugins"):
        temper.plugin.load(temper._native.__file__)


def test_a_cuda_implementation_works_on_the_engines_stream(device):
    if device != "cuda":
        pytest.skip("needs --device cuda")
    import torch

    @register("Flip")
    class Flip:
        def infer(self, x):
            return x

        def run_cuda(self, inputs, output, stream):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
                torch.as_tensor(output(0), device="cuda").copy_(torch.as_tensor(inputs[0], device="cuda").flip(0))

    engine = build(between_builtins("Flip", [1000]), device)
    for seed in range(4):
        assert_close(engine.run({"x": normal(1000, seed=seed)})["y"], -abs(normal(1000, seed=seed))[::-1])


@pytest.mark.parametrize("growth", [0, 1])
def test_a_capturable_plugin_is_replayed_unless_its_kernels_arguments_change(device, growth):
    if device != "cuda":
        pytest.skip("needs --device cuda")
    import torch

    calls = []

    @register("Shift", capturable=True)
    class Shift:
        def infer(self, x):
            return x

        def run_cuda(self, inputs, output, stream):
            x, y = (torch.as_tensor(each, device="cuda") for each in (inputs[0], output(0)))
            with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
                torch.add(x, 5 + growth * len(calls), out=y)
            calls.append(stream)

    context = build(between_builtins("Shift", [1000]), device).create_context()
    for run in range(20):
        x = normal(1000, seed=run)
        assert_close(context.run({"x": x})["y"], -(abs(x) + 5 + growth * run))
    assert (len(calls) == 20) == bool(growth)


@needs_example
def test_the_example_library(device):
    x = normal(3, 9)
    engine = build(between_builtins("MedianFilter", ["n", "m"], width=3), device, plugins=[EXAMPLE])
    assert_close(engine.run({"x": x})["y"], -medians(abs(x), 3))
    engine = build(between_builtins("KeepAbove", [9], threshold=0.5), device)
    assert_close(engine.run({"x": x[0]})["y"], -abs(x[0])[abs(x[0]) > 0.5])
    engine = build(between_builtins("ScaledSwish", [3, 9], beta=1.5), device)
    assert_close(engine.run({"x": x})["y"], -abs(x) / (1 + np.exp(-1.5 * abs(x))))
    assert 'plugin "MedianFilter": width must be odd' in error_of(between_builtins("MedianFilter", [3, 9], width=2))


@needs_example
def test_an_engine_names_the_plugin_that_it_needs(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(between_builtins("MedianFilter", [3, 9], width=3))
    np.save(tmp_path / "x.npy", normal(3, 9))
    assert "MedianFilter" in cli("build", "m.onnx", "-o", "m.temper", status=1).stderr
    cli("build", "m.onnx", "-o", "m.temper", "--plugin", EXAMPLE, "--set", "custom.width=5")
    message = cli("run", "m.temper", "--input", "x.npy", status=1).stderr
    assert 'plugin "MedianFilter" is needed in version "1", but is not loaded' in message
    cli("run", "m.temper", "--input", "x.npy", "--plugin", EXAMPLE, "--output-dir", ".")
    assert_close(np.load(tmp_path / "y.npy"), -medians(abs(normal(3, 9)), 5))
    steps = json.loads(cli("inspect", "m.temper", "--plugin", EXAMPLE, "--json").stdout)["steps"]
    assert ["custom"] in [step["layers"] for step in steps]
    cli("bench", "m.temper", "--plugin", EXAMPLE, "--profile", "--duration", "0.01")
