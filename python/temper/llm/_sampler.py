"""Choosing the next tokens inside the engine, as an operator that PyTorch can trace."""

import torch

from temper.torch._emitter import Emitter, Value
from temper.torch._operators.registry import converts


@torch.library.custom_op("temper::choose_tokens", mutates_args=())  # type: ignore[untyped-decorator]
def choose_tokens(
    logits: torch.Tensor, settings: torch.Tensor, keys: torch.Tensor, last: torch.Tensor, edits: torch.Tensor
) -> torch.Tensor:
    """A token for each row of `logits`, or -1 if they are not finite.

    `last` has each row's latest token, and `sampler_inputs` makes the other operands.
    """
    raise NotImplementedError("only an engine chooses tokens")


choose_tokens.register_fake(lambda logits, settings, keys, last, edits: torch.empty_like(keys))


@converts("temper::choose_tokens")
def _choose_tokens(g: Emitter, *operands: Value) -> Value:
    g.stem = "sampler/choose"
    return g.op("temper::ChooseTokens", *operands)
