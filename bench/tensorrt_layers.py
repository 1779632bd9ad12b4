"""Times ResNet-50 in FP16, defined through TensorRT's layers and imported from ONNX. Both are checked against PyTorch.

python bench/tensorrt_layers.py FOLDER [--batch 8] [--level 3] [--no-timing]

The engines are kept in FOLDER, and are not built again if they are there.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import temper
import temper.tensorrt as trt


def define(network: Any, model: Any, shape: tuple[int, ...]) -> None:
    def array(tensor: Any) -> Any:
        return tensor.detach().numpy()

    def relu(x: Any) -> Any:
        return network.add_activation(x, trt.ActivationType.RELU).get_output(0)

    def convolve(x: Any, conv: Any, norm: Any) -> Any:
        layer = network.add_convolution_nd(x, conv.out_channels, conv.kernel_size, array(conv.weight))
        layer.stride_nd, layer.padding_nd = conv.stride, conv.padding
        scale = array(norm.weight / (norm.running_var + norm.eps).sqrt())
        shift = array(norm.bias) - array(norm.running_mean) * scale
        return network.add_scale(
            layer.get_output(0), trt.ScaleMode.CHANNEL, shift, scale, np.ones_like(scale)
        ).get_output(0)

    stem = relu(convolve(network.add_input("x", trt.float32, shape), model.conv1, model.bn1))
    pool = network.add_pooling_nd(stem, trt.PoolingType.MAX, (3, 3))
    pool.stride_nd, pool.padding_nd = (2, 2), (1, 1)
    x = pool.get_output(0)
    for block in (*model.layer1, *model.layer2, *model.layer3, *model.layer4):
        y = convolve(
            relu(convolve(relu(convolve(x, block.conv1, block.bn1)), block.conv2, block.bn2)), block.conv3, block.bn3
        )
        shortcut = convolve(x, *block.downsample) if block.downsample else x
        x = relu(network.add_elementwise(y, shortcut, trt.ElementWiseOperation.SUM).get_output(0))
    mean = network.add_reduce(x, trt.ReduceOperation.AVG, 0b1100, True).get_output(0)
    network.mark_output(
        network.add_fully_connected(mean, 1000, array(model.fc.weight), array(model.fc.bias)).get_output(0)
    )


def build(folder: Path, batch: int, level: int) -> None:
    import torch
    import torchvision

    torch.manual_seed(0)
    model, x = torchvision.models.resnet50().eval(), torch.randn(batch, 3, 224, 224)
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        torch.nn.init.uniform_(norm.weight, 0.3, 0.9)
        torch.nn.init.normal_(norm.bias, std=0.1)
    wanted = model(x).detach().numpy()
    torch.onnx.export(model, (x,), folder / "resnet50.onnx", input_names=["x"], dynamo=False)
    logger = trt.Logger()
    builder = trt.Builder(logger)
    config = builder.create_builder_config()
    config.set_flag(trt.BuilderFlag.FP16)
    config.builder_optimization_level = level
    network = builder.create_network()
    define(network, model, tuple(x.shape))
    (folder / "layers.engine").write_bytes(builder.build_serialized_network(network, config))
    budget = (0, 5, 15, 40, 120, 600)[level]
    temper.build(folder / "resnet50.onnx", precision="fp16", time_budget=budget).save(folder / "onnx.engine")
    for form in ("layers", "onnx"):
        (result,) = temper.load(folder / f"{form}.engine").run({"x": x.numpy()}).values()
        error = np.linalg.norm(result.reshape(wanted.shape) - wanted) / np.linalg.norm(wanted)
        print(f"{form}: relative error {error:.1e}", flush=True)
        if not error < 1e-2:
            sys.exit("that is too large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--level", type=int, default=3)
    parser.add_argument("--no-timing", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if not (arguments.folder / "onnx.engine").exists():
        build(arguments.folder, arguments.batch, arguments.level)
    for form in () if arguments.no_timing else ("layers", "onnx"):
        print(form, flush=True)
        subprocess.run([sys.executable, "-m", "temper", "bench", arguments.folder / f"{form}.engine"], check=True)


if __name__ == "__main__":
    main()
