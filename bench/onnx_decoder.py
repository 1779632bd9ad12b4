"""Running what export_decoder.py writes, with its KV cache as the engine's states. It needs no PyTorch."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import temper


def build(model: Path, longest: int, **options: Any) -> temper.Engine:
    """One profile for single tokens, and one for prompts. A run takes the first that fits."""
    past = (0, min(128, longest - 1), longest - 1)
    return temper.build(
        model,
        states={"present.*": "past_key_values.*"},
        profiles=[
            temper.Profile(dims={"batch": 1, "length": 1, "past": past}),
            temper.Profile(dims={"batch": 1, "length": (1, min(32, longest), longest), "past": (0, 0, longest - 1)}),
        ],
        **options,
    )


def step_inputs(ids: Sequence[int], total: int) -> dict[str, Any]:
    """For the last `ids` of a sequence of `total` tokens."""
    return {
        "input_ids": np.array([ids], np.int64),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(total - len(ids), total)[None],
    }


def greedy_tokens(context: temper.Context, prompt: Sequence[int]) -> Iterator[int]:
    context.reset_states()
    ids = prompt
    for total in itertools.count(len(prompt)):
        ids = [int(context.run(step_inputs(ids, total))["logits"].argmax())]
        yield ids[0]
