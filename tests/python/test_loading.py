"""A CPU packs weights in the memory that they were read into. Nobody who uses or saves the engine can tell."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import temper

SIZE = 256


def model_of(nodes, weights, outputs):
    def port(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", SIZE])

    initializers = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "layers", [port("x")], [port(name) for name in outputs], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def linear(x, w, y):
    return helper.make_node("Gemm", [x, w], [y], transB=1)


def random(*shape, seed=0):
    return (np.random.default_rng(seed).normal(size=shape) / np.sqrt(shape[-1])).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-5),
        ({"precision": "fp16"}, 3e-3),
        ({"precision": "bf16"}, 2e-2),
        ({"quantize": "int8", "calibration": [{"x": random(64, SIZE, seed=5)}]}, 5e-2),
    ],
)
def test_an_engine_that_has_packed_its_weights_saves_the_file_that_it_read(tmp_path, options, tolerance):
    w, x = random(SIZE, SIZE), random(5, SIZE, seed=1)
    model = model_of([linear("x", "w", "y")], {"w": w}, ["y"])
    temper.build(model, device="cpu", time_budget=0, **options).save(tmp_path / "a.temper")
    saved = (tmp_path / "a.temper").read_bytes()
    engine = temper.load(tmp_path / "a.temper", device="cpu", threads=3)
    assert engine.serialize() == saved
    (tmp_path / "a.temper").write_bytes(b"")
    assert_close(engine.run({"x": x})["y"], x @ w.T, tolerance)


def test_a_weight_that_several_layers_read_is_intact_for_each():
    w, x = random(SIZE, SIZE), random(SIZE, SIZE, seed=1)
    nodes = [linear("x", "w", "a"), helper.make_node("Tanh", ["a"], ["t"]), linear("t", "equal", "y")]
    nodes += [linear("y", "v", "b"), helper.make_node("Add", ["b", "v"], ["z"])]
    v = random(SIZE, SIZE, seed=2)
    model = model_of(nodes, {"w": w, "equal": w.copy(), "v": v}, ["y", "z"])
    outputs = temper.build(model, device="cpu", time_budget=0, shapes={"x": x.shape}).run({"x": x})
    y = np.tanh(x @ w.T) @ w.T
    assert_close(outputs["y"], y)
    assert_close(outputs["z"], y @ v.T + v)


def test_damage_to_any_piece_of_large_weights_is_refused(tmp_path):
    """They are read and checked in pieces of 4 MiB, on several threads."""
    weights = {"w": random(5000, SIZE), "v": random(SIZE, 5000, seed=2)}
    model = model_of(
        [linear("x", "w", "a"), helper.make_node("Relu", ["a"], ["r"]), linear("r", "v", "y")], weights, ["y"]
    )
    saved = temper.build(model, device="cpu", time_budget=0).serialize()
    path = tmp_path / "a.temper"
    path.write_bytes(saved)
    x = random(3, SIZE, seed=1)
    assert_close(temper.load(path, device="cpu").run({"x": x})["y"], np.maximum(x @ weights["w"].T, 0) @ weights["v"].T)
    for place in (1 << 20, 5 << 20, len(saved) - 1):
        path.write_bytes(saved[:place] + bytes([saved[place] ^ 1]) + saved[place + 1 :])
        with pytest.raises(temper.Error, match="does not match its checksum"):
            temper.load(path, device="cpu")
