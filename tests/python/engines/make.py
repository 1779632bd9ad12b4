"""Writes the engine of this release's format version, with an input and ONNX Runtime's output for it.

It also writes a refittable one, which starts with the weights doubled.

Run it once for each new format version, and never replace an older file. From tests/python: python -m engines.make
"""

from pathlib import Path

import numpy as np
from onnx.helper import make_node as node
from small_models import expected, model_of, noise

import temper

NODES = [
    node("Conv", ["x", "kernel", "bias"], ["features"], pads=[1, 1, 1, 1]),
    node("Relu", ["features"], ["positive"]),
    node("Resize", ["positive", "", "scales"], ["large"], mode="linear"),
    node("MaxPool", ["large"], ["small"], kernel_shape=[3, 3], strides=[3, 3]),
    node("Reshape", ["small", "tokens_shape"], ["tokens"]),
    node("LayerNormalization", ["tokens", "gain"], ["normal"]),
    node("Transpose", ["normal"], ["keys"], perm=[0, 2, 1]),
    node("MatMul", ["normal", "keys"], ["scores"]),
    node("Softmax", ["scores"], ["attention"]),
    node("MatMul", ["attention", "tokens"], ["mixed"]),
    node("MatMul", ["mixed", "projection"], ["projected"]),
    node("Gelu", ["projected"], ["smooth"]),
    node("ReduceMean", ["smooth", "axes"], ["y"], keepdims=0),
]
WEIGHTS = {
    "kernel": noise(8, 3, 3, 3),
    "bias": noise(8),
    "scales": np.float32([1, 1, 2, 2]),
    "tokens_shape": np.int64([0, 8, 16]),
    "gain": noise(16) / 2,
    "projection": noise(16, 10),
    "axes": np.int64([1]),
}

if __name__ == "__main__":
    model = model_of(NODES, {"x": ["batch", 3, 6, 6]}, ["y"], WEIGHTS)
    options = {"dims": {"batch": (1, 2, 4)}, "io_layout": "channels-last", "time_budget": 0, "timing_cache": False}
    content = temper.build(model, device="cpu", **options).serialize()
    path = Path(__file__).with_name(f"version-{int.from_bytes(content[8:12], 'little')}.temper")
    path.write_bytes(content)
    doubled = WEIGHTS | {name: 2 * WEIGHTS[name] for name in ("kernel", "projection")}
    other = model_of(NODES, {"x": ["batch", 3, 6, 6]}, ["y"], doubled)
    temper.build(other, device="cpu", refittable=True, **options).save(path.with_suffix(".refittable"))
    x = noise(3, 3, 6, 6)
    np.savez(path.with_suffix(".npz"), x=x, y=expected(model, {"x": x}))
