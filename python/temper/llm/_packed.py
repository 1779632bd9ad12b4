"""A model of `transformers` as one step of a batch: the new tokens of all sequences, packed along one axis.

The model sees one sequence with odd positions. That is right because only attention relates one token to another, and
attention is replaced, through the library's own registry, by an operator that knows the sequences and their caches.
"""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from temper._error import Error
from temper.llm._experts import FusedGathers
from temper.llm._sampler import choose_tokens
from temper.torch._emitter import Emitter, Value
from temper.torch._operators.registry import converts

IMPLEMENTATION = "temper"


class UnservableError(Error):
    """Why a model cannot be served rightly."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Temper cannot serve this model: {reason}", "unsupported")


@torch.library.custom_op("temper::paged_attention", mutates_args=())  # type: ignore[untyped-decorator]
def paged_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    sinks: torch.Tensor | None,
    scale: float,
    window: int,
    softcap: float,
) -> torch.Tensor:
    """Operands are [tokens, heads, features]. In PyTorch, the tokens are the whole of one sequence."""
    keys, values = (x.float().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.float(), keys) * scale
    scores = torch.tanh(scores / softcap) * softcap if softcap else scores
    positions = torch.arange(len(q))
    scores = scores.masked_fill(~is_visible(positions[:, None], positions, window), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.float().view(-1, 1, 1).expand(-1, len(q), 1)], -1)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., : len(q)], values).to(q.dtype).contiguous()


paged_attention.register_fake(lambda q, k, v, *_: q.new_empty(*q.shape[:2], v.shape[2]))


@converts("temper::paged_attention")
def _paged_attention(g: Emitter, q: Value, k: Value, v: Value, sinks: Value | None, *settings: Any) -> Value:
    scale, window, softcap = settings
    operands = (q, k.to(q.dtype), v.to(q.dtype), sinks and sinks.to(q.dtype))
    return g.op("temper::PagedAttention", *operands, scale=float(scale), window=window, softcap=float(softcap))


def is_visible(query: torch.Tensor, key: torch.Tensor, window: int) -> torch.Tensor:
    return (key <= query) & (key > query - window) if window else key <= query


@dataclass(frozen=True, eq=False)
class Mask:
    """Stands in for a mask's tensor. `allows` takes the indices of the batch, the head, the query and the key."""

    allows: Callable[..., torch.Tensor]


@dataclass(frozen=True)
class AttentionCall:
    """The arguments of one layer's attention function. Operands are [1, heads, tokens, features]."""

    module: torch.nn.Module
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    mask: Any
    options: dict[str, Any]

    def attend(self, window: int) -> torch.Tensor:
        scale = self.options.get("scaling")
        scale = self.q.shape[-1] ** -0.5 if scale is None else scale
        softcap = self.options.get("softcap") or 0
        q, k, v = (x[0].transpose(0, 1) for x in (self.q, self.k, self.v))
        return paged_attention(q, k, v, self.options.get("s_aux"), float(scale), window, float(softcap))[None]


Attend = Callable[[AttentionCall], torch.Tensor]
_attend: contextvars.ContextVar[Attend] = contextvars.ContextVar("attend")


def _attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
    return _attend.get()(AttentionCall(module, query, key, value, attention_mask, options)), None


transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
transformers.AttentionMaskInterface.register(IMPLEMENTATION, lambda *, mask_function, **_: Mask(mask_function))


def packed_logits(model: Any, tokens: torch.Tensor, positions: torch.Tensor, rows: torch.Tensor, attend: Attend) -> Any:
    """[rows, vocabulary], with `attend` as the model's attention."""
    outer = _attend.set(attend)
    try:
        # Given no padding mask, the library would infer packed sequences from the positions, and mask them.
        given = {"input_ids": tokens, "position_ids": positions, "attention_mask": torch.ones_like(tokens)}
        results = model(**{name: x[None] for name, x in given.items()}, use_cache=False, logits_to_keep=rows)
    finally:
        _attend.reset(outer)
    return results.logits[0]


class Step(torch.nn.Module):  # type: ignore[misc]
    """Gives the token that follows each of `rows`. `windows` has one for each call of attention, or 0 for none."""

    def __init__(self, model: Any, windows: list[int]) -> None:
        super().__init__()
        self.decoder = model
        self._windows = windows

    def forward(self, tokens: Any, positions: Any, rows: Any, settings: Any, keys: Any, edits: Any) -> Any:
        windows = iter(self._windows)
        with FusedGathers():
            logits = packed_logits(self.decoder, tokens, positions, rows, lambda call: call.attend(next(windows)))
        return {"next_tokens": choose_tokens(logits, settings, keys, tokens[rows], edits)}
