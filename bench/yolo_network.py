"""A detector with the layers and sizes of a YOLO of size s, for 640 x 640 images and 80 classes.

It has what makes that family hard for INT8: SiLU, split blocks, concatenations, max pools, upsampling, depthwise
convolutions and an attention. Batch norms are already folded in, as they are in an export.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 80
BINS = 16  # Each side of a box is a distribution over this many distances.
STRIDES = (8, 16, 32)


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups), nn.SiLU())


class Residual(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv(channels, hidden, 3), conv(hidden, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = x + self.branch(x)
        return y


class TwoPaths(nn.Module):
    """Half of the channels go through two residual blocks, and half go round them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.deep = nn.Sequential(conv(channels, half), Residual(half, half), Residual(half, half))
        self.shallow, self.merge = conv(channels, half), conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.merge(torch.cat([self.deep(x), self.shallow(x)], 1))
        return y


class SplitBlock(nn.Module):
    """Both halves of a convolution's result are concatenated with a function of the second."""

    def __init__(self, inputs: int, half: int, outputs: int, is_deep: bool = False) -> None:
        super().__init__()
        self.enter, self.merge = conv(inputs, 2 * half), conv(3 * half, outputs)
        self.inner = TwoPaths(half) if is_deep else Residual(half, half // 2)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.enter(x).chunk(2, 1)
        y: Tensor = self.merge(torch.cat([first, second, self.inner(second)], 1))
        return y


class PoolPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter, self.merge = conv(channels, channels // 2), conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        y: Tensor = self.merge(torch.cat(levels, 1))
        return y


class AttentionBlock(nn.Module):
    """On half of the channels, in heads with 32 channels of keys and 64 of values."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.enter, self.merge = conv(channels, channels), conv(channels, channels)
        self.qkv, self.project = nn.Conv2d(half, 2 * half, 1), nn.Conv2d(half, half, 1)
        self.position = nn.Conv2d(half, half, 3, 1, 1, groups=half)
        self.feed_forward = nn.Sequential(conv(half, 2 * half), nn.Conv2d(2 * half, half, 1))

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.enter(x).chunk(2, 1)
        batch, channels, height, width = second.shape
        q, k, v = self.qkv(second).reshape(batch, channels // 64, 128, height * width).split([32, 32, 64], 2)
        weights = (q.transpose(2, 3) @ k * 32**-0.5).softmax(3)
        attended = (v @ weights.transpose(2, 3)).reshape(second.shape) + self.position(v.reshape(second.shape))
        second = second + self.project(attended)
        y: Tensor = self.merge(torch.cat([first, second + self.feed_forward(second)], 1))
        return y


class Head(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.sides = nn.Sequential(conv(channels, 64, 3), conv(64, 64, 3), nn.Conv2d(64, 4 * BINS, 1))
        self.classes = nn.Sequential(
            *(conv(channels, channels, 3, groups=channels), conv(channels, 128)),
            *(conv(128, 128, 3, groups=128), conv(128, 128), nn.Conv2d(128, CLASSES, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.sides(x), self.classes(x)], 1).flatten(2)


class Detector(nn.Module):
    """Gives [batch, 4 + classes, anchors]: the centre and size of each box in pixels, and its scores."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.to_8 = nn.Sequential(
            *(conv(3, 32, 3, 2), conv(32, 64, 3, 2), SplitBlock(64, 32, 128)),
            *(conv(128, 128, 3, 2), SplitBlock(128, 64, 256)),
        )
        self.to_16 = nn.Sequential(conv(256, 256, 3, 2), SplitBlock(256, 128, 256, is_deep=True))
        self.to_32 = nn.Sequential(
            conv(256, 512, 3, 2), SplitBlock(512, 256, 512, is_deep=True), PoolPyramid(512), AttentionBlock(512)
        )
        self.up_16, self.up_8 = SplitBlock(768, 128, 256), SplitBlock(512, 64, 128)
        self.from_8, self.down_16 = conv(128, 128, 3, 2), SplitBlock(384, 128, 256)
        self.from_16, self.down_32 = conv(256, 256, 3, 2), SplitBlock(768, 256, 512, is_deep=True)
        self.heads = nn.ModuleList(Head(channels) for channels in (128, 256, 512))
        cells = [torch.arange(side // stride) + 0.5 for stride in STRIDES]
        self.centres = torch.cat([torch.cartesian_prod(cell, cell).flip(1).T for cell in cells], 1)
        self.strides = torch.cat([torch.full([(side // stride) ** 2], float(stride)) for stride in STRIDES])

    def forward(self, image: Tensor) -> Tensor:
        at_8 = self.to_8(image)
        at_16 = self.to_16(at_8)
        at_32 = self.to_32(at_16)
        at_16 = self.up_16(torch.cat([functional.interpolate(at_32, scale_factor=2), at_16], 1))
        at_8 = self.up_8(torch.cat([functional.interpolate(at_16, scale_factor=2), at_8], 1))
        at_16 = self.down_16(torch.cat([self.from_8(at_8), at_16], 1))
        at_32 = self.down_32(torch.cat([self.from_16(at_16), at_32], 1))
        levels = torch.cat([head(x) for head, x in zip(self.heads, (at_8, at_16, at_32), strict=True)], 2)
        sides, classes = levels.split([4 * BINS, CLASSES], 1)
        distances = (sides.unflatten(1, (4, BINS)).softmax(2) * torch.arange(float(BINS))[:, None]).sum(2)
        low, high = self.centres - distances[:, :2], self.centres + distances[:, 2:]
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, classes.sigmoid()], 1)


def make_images(batch: int, side: int) -> Tensor:
    """In [0, 1], with detail at several scales, so that deep layers still differ from place to place."""
    layers = [torch.rand(batch, 3, side // step, side // step) for step in (1, 4, 32)]
    return torch.stack([functional.interpolate(layer, size=side) for layer in layers]).mean(0)


@torch.no_grad()
def make_detector(side: int) -> Detector:
    """With random weights and biases, scaled as training with batch norms would, so that every layer matters."""
    model: Detector = Detector(side).eval()

    def normalise(layer: nn.Module, _inputs: tuple[Tensor], y: Tensor) -> Tensor:
        assert isinstance(layer, nn.Conv2d) and layer.bias is not None
        y = y - layer.bias[:, None, None]
        # Centring deep layers as well would make the network chaotic, which a trained one is not.
        centre = y.mean((0, 2, 3)) * (layer.in_channels == 3)
        y = y - centre[:, None, None]
        gain = 0.9 / y.square().mean().sqrt()
        bias = 0.4 * torch.randn_like(layer.bias)
        layer.weight.mul_(gain)
        layer.bias.copy_(bias - centre * gain)
        result: Tensor = y * gain + bias[:, None, None]
        return result

    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    for layer in layers:
        layer.weight.normal_()
    hooks = [layer.register_forward_hook(normalise) for layer in layers]
    model(make_images(1, side))
    for hook in hooks:
        hook.remove()
    return model
