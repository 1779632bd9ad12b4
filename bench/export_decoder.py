"""Exports a language model of `transformers` as ONNX, with its cache of keys and values as inputs and outputs."""

from pathlib import Path
from typing import Any

import torch
import transformers


class NextToken(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        results = self.model(
            ids, past_key_values=cache, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1
        )
        return results.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    """The names are those that Optimum gives. Only the last position has logits."""
    with torch.no_grad():
        layers = model(torch.zeros(2, 4, dtype=torch.int64), use_cache=True).past_key_values.layers
    past = [part for layer in layers for part in (layer.keys, layer.values)]
    caches = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    inputs = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "length"},
    } | {f"past_key_values.{cache}": {0: "batch", 2: "past"} for cache in caches}
    ids, mask = torch.zeros(2, 3, dtype=torch.int64), torch.ones(2, 7, dtype=torch.int64)
    torch.onnx.export(
        NextToken(model).eval(),
        (ids, mask, torch.arange(4, 7).repeat(2, 1), *past),
        path,
        input_names=list(inputs),
        output_names=["logits", *(f"present.{cache}" for cache in caches)],
        dynamic_axes=inputs,
        opset_version=17,
        dynamo=False,
    )
