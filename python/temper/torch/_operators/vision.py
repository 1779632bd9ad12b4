"""The operators of torchvision."""

from typing import Any

import torch

from temper.torch._emitter import Emitter, Value
from temper.torch._operators.registry import converts


@converts("torchvision::nms")
def suppress(g: Emitter, boxes: Value, scores: Value, threshold: float) -> Value:
    operands = (g.unsqueeze(boxes, 0), g.unsqueeze(scores, 0, 1), [boxes.shape[0]], g.cast(threshold, torch.float32))
    return g.op("Gather", g.op("NonMaxSuppression", *operands), g.index(2), axis=1)


@converts("torchvision::roi_align")
def roi_align(g: Emitter, x: Value, regions: Value, *settings: Any) -> Value:
    scale, height, width, samples, is_aligned = settings
    return g.op(
        "RoiAlign",
        x,
        g.slice(regions, 1, 1, 5),
        g.op("Gather", regions, g.index(0), axis=1).to(torch.int64),
        spatial_scale=float(scale),
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        coordinate_transformation_mode="half_pixel" if is_aligned else "output_half_pixel",
    )


@converts("torchvision::deform_conv2d")
def deformable_convolution(
    g: Emitter, x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *settings: Any
) -> Value:
    groups, offset_groups, has_mask = settings[6:]
    window = {"strides": settings[:2], "pads": settings[2:4] * 2, "dilations": settings[4:6]}
    operands = (x, weight, offsets, bias, mask if has_mask else None)
    return g.op("DeformConv", *operands, group=groups, offset_group=offset_groups, **window)
