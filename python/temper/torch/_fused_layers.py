"""Decompositions of the fused operators behind `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PADDING_MASK = 1


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Any element of `mask` that is not zero hides its key."""
    q, k, v = (
        functional.linear(x, *parameters).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, *parameters in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    is_seen = None if mask is None else (mask[:, None, None] if mask_type == _PADDING_MASK else mask) == 0
    weights = None
    if need_weights:
        scores = q @ k.transpose(2, 3) * q.shape[-1] ** -0.5
        weights = (scores if is_seen is None else scores.masked_fill(~is_seen, -torch.inf)).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, is_seen)
    merged = mixed.transpose(1, 2).clone(memory_format=torch.contiguous_format).flatten(2)
    return functional.linear(merged, output_weight, output_bias), weights


def encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    attention, (has_gelu, is_norm_first, epsilon) = arguments[:6], arguments[6:9]
    norms, (inner, outer), masking = (
        (arguments[9:11], arguments[11:13]),
        (arguments[13:15], arguments[15:17]),
        arguments[17:],
    )
    mask, mask_type = (*masking, None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        return multi_head_attention(x, x, x, *attention, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Tensor) -> Tensor:
        return functional.linear(
            (functional.gelu if has_gelu else functional.relu)(functional.linear(x, *inner)), *outer
        )

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], *norm, epsilon)
    return x.contiguous()


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
}
