"""Attention. In both PyTorch and Temper, a query that may see no key gives zeros."""

from typing import Any

from temper.torch import _sizes
from temper.torch._emitter import Emitter, UnsupportedError, Value
from temper.torch._operators.registry import converts


@converts("scaled_dot_product_attention")
def attention(
    g: Emitter, q: Value, k: Value, v: Value, mask: Value | None, dropout: float, is_causal: bool, scale: Any, *_: Any
) -> Value:
    if dropout != 0:
        raise UnsupportedError("it has dropout; call the module's eval()")
    if isinstance(scale, int | float):
        options = {"scale": float(scale)}
    elif scale is not None:
        q, options = q * scale, {"scale": 1.0}
    else:
        options = {}
    # ONNX wants [batch, heads, length, features], where PyTorch broadcasts any number of leading axes.
    rank = max(len(g.result.shape), 4)
    *batch, heads, queries, _features = (1,) * (rank - len(g.result.shape)) + g.result.shape

    def with_one_batch_axis(x: Value, inner: list[Any]) -> Value:
        return g.reshape(g.expand(x, [*batch, *inner]), [_sizes.product(batch), *inner])

    key_heads, value_heads = (x.shape[-3] if x.rank > 2 else 1 for x in (k, v))
    if key_heads != value_heads and 1 not in (key_heads, value_heads):
        raise UnsupportedError("its keys and values have different numbers of heads")
    shared_heads = value_heads if key_heads == 1 else key_heads
    if mask is not None:
        inner = [*(1, 1, 1, *mask.shape)[-3:-1], k.shape[-2]]
        mask = with_one_batch_axis(mask, inner) if mask.rank > 3 and rank > 4 else g.expand(mask, [k.shape[-2]])
    q = with_one_batch_axis(q, [heads, queries, q.shape[-1]])
    k, v = (with_one_batch_axis(x, [shared_heads, *x.shape[-2:]]) for x in (k, v))
    return g.reshape(g.op("Attention", q, k, v, mask, is_causal=int(is_causal), **options), g.result.shape)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention_on_cpu(g: Emitter, q: Value, k: Value, v: Value, *settings: Any) -> tuple[Value, None]:
    dropout, is_causal, mask, scale = settings
    return attention(g, q, k, v, mask, dropout, is_causal, scale), None
