"""Outputs, activations and pinned arrays in memory that the caller owns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from small_models import expected, identity, model_of, noise

import temper

NONZERO = model_of([helper.make_node("NonZero", ["x"], ["y"])], {"x": ["n"]}, ["y"], {})


def two_layers(width):
    nodes = [
        helper.make_node("MatMul", ["x", "up"], ["wide"]),
        helper.make_node("Relu", ["wide"], ["positive"]),
        helper.make_node("MatMul", ["positive", "down"], ["y"]),
    ]
    return model_of(nodes, {"x": ["n", 16]}, ["y"], {"up": noise(16, width), "down": noise(width, 8)})


@pytest.fixture
def build(device):
    return lambda model, **options: temper.build(model, device=device, time_budget=0, **options)


def assert_right(context, model, rows):
    x = noise(rows, 16)
    assert_allclose(context.run({"x": x})["y"], expected(model, {"x": x}), atol=1e-3)


def test_an_allocator_is_told_the_shape_that_the_data_gives(build):
    context, memory, asked = build(NONZERO).create_context(), np.full(9, -1), []
    for x in ([0, 1, 0, 2, 3], [0, 0]):
        y = context.run({"x": x}, allocate=lambda output: asked.append(output) or memory)["y"]
        assert_array_equal(y, np.nonzero(x))
    assert [(output.name, output.dtype, output.shape) for output in asked] == [("y", "i8", (1, 3)), ("y", "i8", (1, 0))]
    assert memory.tolist() == [1, 3, 4] + 6 * [-1]


def test_an_allocator_that_fails_leaves_the_context_usable(build):
    context, inputs = build(NONZERO).create_context(), {"x": [1, 1]}
    with pytest.raises(ZeroDivisionError):
        context.run(inputs, allocate=lambda output: 1 / 0)
    with pytest.raises(temper.Error, match="needs 16 dense bytes, but the output allocator gave 8"):
        context.run(inputs, allocate=lambda output: np.empty(1))
    with pytest.raises(temper.Error, match="not an array"):
        context.run(inputs, allocate=lambda output: None)
    assert context.run(inputs)["y"].tolist() == [[0, 1]]


def test_contexts_of_two_engines_share_activations(build):
    models = [two_layers(256), two_layers(64)]
    profiles = [temper.Profile(dims={"n": (1, 2, 4)}), temper.Profile(dims={"n": (5, 8, 32)})]
    engines = [build(model, profiles=profiles) for model in models]
    contexts = [engine.create_context() for engine in engines]
    size = max(engine.activation_memory_bytes for engine in engines)
    assert size >= 32 * 256 * 4
    # A GPU records a graph at the second run with the same addresses, and must not replay it into other memory.
    for memory in (None, engines[0].empty_on_device(size), engines[1].empty_on_device(size), None):
        for context in contexts:
            context.set_activation_memory(memory)
        del memory
        for rows in (32, 32, 32, 1, 17):
            for context, model in zip(contexts, models, strict=True):
                assert_right(context, model, rows)


def test_activations_are_in_the_callers_memory_and_stay_inside_it(build, device):
    engine = build(model := two_layers(256), dims={"n": 8})
    size, context = engine.activation_memory_bytes, engine.create_context()
    memory = engine.empty_on_device(size + 256)
    if device != "cpu":
        memory = pytest.importorskip("torch").from_dlpack(memory)
    for _ in range(3):
        assert_right(context, model, 8)
    context.set_activation_memory(memory[:size])
    for _ in range(3):
        memory[:] = 255
        assert bool((memory == 255).all())
        assert_right(context, model, 8)
        assert bool((memory[:size] != 255).any()) and bool((memory[size:] == 255).all())


def test_too_little_activation_memory_is_an_error(build):
    engine = build(model := two_layers(256))
    context = engine.create_context()
    assert engine.activation_memory_bytes is None
    size = context.activation_memory_bytes({"x": (4, 16)})
    context.set_activation_memory(engine.empty_on_device(size))
    with pytest.raises(temper.Error, match=rf"need \d+ bytes of activation memory, but the context was given {size}"):
        context.run({"x": noise(4096, 16)})
    assert_right(context, model, 4)
    with pytest.raises(temper.Error, match="not aligned to 256 bytes|is on the host"):
        context.set_activation_memory(engine.empty_pinned(size + 1)[1:])


def test_sizes_from_data_may_outgrow_the_activation_memory(build):
    nodes = [
        helper.make_node("Expand", ["one", "shape"], ["x"]),
        helper.make_node("MatMul", ["x", "w"], ["wide"]),
        helper.make_node("MatMul", ["wide", "w"], ["y"]),
        helper.make_node("Cast", ["sizes"], ["shape"], to=7),
    ]
    model = model_of(nodes[3:] + nodes[:3], {"sizes": [2], "one": [1, 64]}, ["y"], {"w": (w := noise(64, 64))})
    engine = build(model)
    context, one = engine.create_context(), noise(1, 64)
    context.set_activation_memory(engine.empty_on_device(engine.activation_memory_bytes))
    assert_allclose(context.run({"sizes": [5000, 64], "one": one})["y"], np.tile(one @ w @ w, (5000, 1)), atol=1e-3)


@pytest.mark.parametrize("size", [1, 70_001, 1_300_003, 5_000_011])
def test_host_arrays_of_any_size_arrive_whole_pinned_or_not(build, size):
    engine = build(identity(["n"]))
    context, values = engine.create_context(), np.arange(size, dtype=np.float32)
    x, y = engine.empty_pinned(size + 1, np.float32)[1:], engine.empty_pinned([size], np.float32)
    x[:] = values
    context.run({"x": x}, {"y": y})
    assert_array_equal(y, values)
    # The memory of an output is used again, but only once the caller has let go of it.
    kept = [context.run({"x": values + turn})["y"][1:] for turn in range(2)]
    for turn in range(2, 5):
        assert_array_equal(context.run({"x": values + turn})["y"], values + turn)
    del context, engine
    for turn, each in enumerate(kept):
        assert_array_equal(each, values[1:] + turn)
