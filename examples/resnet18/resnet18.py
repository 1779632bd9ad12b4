"""Defines ResNet-18 layer by layer from its published weights, compares the engine with PyTorch, and refits it.

Needs huggingface_hub and safetensors, and timm for the comparison.
"""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import temper

NAME = "timm/resnet18.a1_in1k"


def define(weights: Mapping[str, Any]) -> temper.Network:
    network = temper.Network()

    def weight(name: str) -> str:
        return network.weight(weights[name], name)

    def conv_norm(x: str, conv: str, norm: str, stride: int) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = network.add("Conv", x, weight(f"{conv}.weight"), strides=[stride] * 2, pads=pads, name=conv)
        statistics = (weight(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var"))
        return network.add("BatchNormalization", x, *statistics, name=norm)

    def block(x: str, name: str, stride: int) -> str:
        y = network.add("Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", 1)
        shortcut = x if stride == 1 else conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return network.add("Relu", network.add("Add", y, shortcut))

    x = network.input("image", np.float32, ["batch", 3, 224, 224])
    x = network.add("Relu", conv_norm(x, "conv1", "bn1", 2))
    x = network.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        x = block(block(x, f"layer{stage}.0", 1 if stage == 1 else 2), f"layer{stage}.1", 1)
    x = network.add("Flatten", network.add("GlobalAveragePool", x))
    network.mark_output(network.add("Gemm", x, weight("fc.weight"), weight("fc.bias"), transB=1, name="logits"))
    return network


def report(engine: temper.Engine, weights: Mapping[str, Any]) -> None:
    model = timm.create_model("resnet18").eval()
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        expected = model(images).numpy()
    error = np.linalg.norm(engine.run({"image": images})["logits"] - expected) / np.linalg.norm(expected)
    print(f"The relative error against PyTorch is {error:.1e}")


def main() -> None:
    weights = load_file(hf_hub_download(NAME, "model.safetensors"))
    engine = temper.build(define(weights), refittable=True, time_budget=2)
    report(engine, weights)

    # A stand-in for further training.
    random = np.random.default_rng(0)
    changed = {
        info.name: weights[info.name] * random.uniform(0.9, 1.1, weights[info.name].shape) for info in engine.weights
    }
    start = time.perf_counter()
    refitted = engine.refit(changed)
    print(f"Refitting {len(changed)} weights took {time.perf_counter() - start:.2f} s")
    report(refitted, weights | changed)


if __name__ == "__main__":
    main()
