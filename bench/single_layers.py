"""Single layers in PyTorch, at the sizes that real networks give them. `layers.py` times them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn, randn
from torch.nn import functional as F
from torchvision import ops
from zoo import Calling, Case, prepared


def plain(function: Callable[..., Tensor], *inputs: Tensor) -> Case:
    return Calling(nn.Identity(), lambda _, *x: function(*x)), inputs


def first(module: nn.Module, *inputs: Tensor) -> Case:
    return Calling(module, lambda m, *x: m(*x)[0]), inputs


def boxes(count: int) -> Tensor:
    corner = torch.randint(0, 500, (count, 2)).float()
    return torch.cat([torch.zeros(count, 1), corner, corner + torch.randint(16, 300, (count, 2))], 1)


def attention(batch: int, heads: int, length: int, size: int, is_causal: bool = False) -> Case:
    inputs = [randn(batch, heads, length, size) for _ in range(3)]
    return plain(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=is_causal), *inputs)


def spectrogram(x: Tensor) -> Tensor:
    return torch.stft(x.float(), 400, 160, window=torch.hann_window(400, device=x.device), return_complex=True).abs()


LAYERS: dict[str, Callable[[], Case]] = {
    "conv_transpose_2x2": lambda: (nn.ConvTranspose2d(512, 256, 2, 2), (randn(1, 512, 64, 64),)),
    "conv_transpose_4x4": lambda: (nn.ConvTranspose2d(256, 128, 4, 2, 1), (randn(1, 256, 64, 64),)),
    "conv_transpose_1d": lambda: (nn.ConvTranspose1d(512, 256, 16, 8, 4), (randn(1, 512, 800),)),
    "conv_grouped": lambda: (nn.Conv2d(432, 432, 3, 1, 1, groups=18), (randn(8, 432, 28, 28),)),
    "conv_grouped_1d_long": lambda: (nn.Conv1d(512, 512, 65, 1, 32, groups=8), (randn(1, 512, 1000),)),
    "conv_dilated_1d": lambda: (nn.Conv1d(128, 128, 7, 1, 15, 5), (randn(1, 128, 20000),)),
    "conv_3d": lambda: (nn.Conv3d(32, 32, 3, 1, 1), (randn(1, 32, 48, 48, 48),)),
    "conv_depthwise_31": lambda: (nn.Conv2d(256, 256, 31, 1, 15, groups=256), (randn(1, 256, 32, 32),)),
    "conv_odd_channels": lambda: (nn.Conv2d(58, 117, 3, 1, 1), (randn(4, 58, 56, 56),)),
    "deform_conv": lambda: (ops.DeformConv2d(128, 128, 3, padding=1), (randn(1, 128, 64, 64), randn(1, 18, 64, 64))),
    "group_norm_silu": lambda: (nn.Sequential(nn.GroupNorm(32, 128), nn.SiLU()), (randn(1, 128, 256, 256),)),
    "instance_norm": lambda: (nn.InstanceNorm2d(64, affine=True), (randn(1, 64, 256, 256),)),
    "lstm": lambda: first(nn.LSTM(128, 512, bidirectional=True), randn(200, 4, 128)),
    "gru": lambda: first(nn.GRU(256, 256), randn(300, 1, 256)),
    "batched_matmul": lambda: plain(lambda a, b: a @ b, randn(16, 512, 256), randn(16, 256, 512)),
    "einsum_correlation": lambda: plain(lambda a, b: torch.einsum("bchw,bcij->bhwij", a, b), *randn(2, 1, 256, 46, 62)),
    "attention_64": lambda: attention(1, 12, 1500, 64),
    "attention_40": lambda: attention(2, 8, 4096, 40),
    "attention_128": lambda: attention(1, 24, 4096, 128),
    "attention_128_causal": lambda: attention(1, 32, 4096, 128, is_causal=True),
    "attention_512": lambda: attention(1, 1, 4096, 512),
    "grid_sample": lambda: plain(
        lambda x, g: F.grid_sample(x, g.tanh(), align_corners=False), randn(8, 32, 80, 80), randn(8, 300, 12, 2)
    ),
    "roi_align": lambda: plain(
        lambda x, b: ops.roi_align(x, b, 7, 0.25, aligned=True), randn(1, 256, 200, 200), boxes(300)
    ),
    "resize_bicubic": lambda: plain(lambda x: F.interpolate(x, (720, 1280), mode="bicubic"), randn(1, 3, 360, 640)),
    "resize_argmax": lambda: plain(
        lambda x: F.interpolate(x, (512, 512), mode="bilinear").amax(1), randn(1, 150, 128, 128)
    ),
    "pixel_shuffle": lambda: (nn.PixelShuffle(4), (randn(1, 48, 270, 480),)),
    "unfold": lambda: (nn.Unfold(3, padding=1), (randn(1, 64, 128, 128),)),
    "fold": lambda: (nn.Fold((128, 128), 3, padding=1), (randn(1, 576, 128 * 128),)),
    "max_pool_13": lambda: (nn.MaxPool2d(13, 1, 6), (randn(4, 512, 20, 20),)),
    "top_k": lambda: plain(lambda x: x.topk(300).values, randn(1, 672000)),
    "sort": lambda: plain(lambda x: x.sort(descending=True).values, randn(4, 128256)),
    "cumulative_sum": lambda: plain(lambda x: x.cumsum(1), randn(4, 128256)),
    "scatter_add": lambda: plain(
        lambda x, i: torch.zeros_like(x[:5000]).scatter_add(0, i[:, None].expand_as(x), x),
        randn(100000, 64),
        torch.randint(5000, (100000,)),
    ),
    "spectrogram": lambda: plain(spectrogram, randn(1, 480000)),
    "fft_2d": lambda: plain(lambda x: torch.fft.rfft2(x.float()).abs(), randn(1, 192, 64, 64)),
    "fft_long": lambda: plain(lambda x: torch.fft.rfft(x.float()).abs(), randn(4, 8192)),
}


def make_layer(name: str) -> Case:
    torch.manual_seed(0)
    return prepared(*LAYERS[name]())
