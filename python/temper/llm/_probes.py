"""Finding out, on a few tokens in PyTorch, whether packing a model's sequences keeps its answers.

Nothing here knows an architecture. Packing is right if attention is what `paged_attention` computes, under a causal
mask with at most a window, and if all else is a function of one token and its position.
"""

import dataclasses
import functools
import inspect
import sys
from typing import Any

import torch
from torch.export import ExportedProgram

from temper.llm import _experts
from temper.llm._packed import IMPLEMENTATION, AttentionCall, Mask, UnservableError, is_visible, packed_logits

_TOKENS = 8
_TENSOR_OPTIONS = ("s_aux", "position_ids", "cache_position")
_IGNORES_POSITIONS = "it takes a token's position from its place in the input, and not from position_ids"


def _errors(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Relative, for each token. Some models give tokens that they never use a logit of minus infinity."""
    found, expected = (x.double().flatten(1).nan_to_num(torch.nan, neginf=0) for x in (found, expected))
    return (found - expected).norm(dim=1) / expected.norm(dim=1).clamp(min=1e-30)


def _window_of(mask: Mask, max_length: int) -> int:
    zero, keys = torch.tensor(0), torch.arange(max_length)

    def allowed(query: int) -> torch.Tensor:
        return mask.allows(zero, zero, torch.full_like(keys, query), keys)

    seen = int(allowed(max_length - 1).sum())
    window = seen if seen < max_length else 0
    queries = {0, 1, 2, window - 1, window, window + 1, *range(max_length - 1, 0, -max(max_length // 13, 1))}
    for query in sorted(query for query in queries if 0 <= query < max_length):
        if seen == 0 or not torch.equal(allowed(query), is_visible(torch.tensor(query), keys, window)):
            raise UnservableError(f"at a length of {max_length}, its mask is neither causal nor a sliding window")
    return window


def _check_formula(call: AttentionCall, window: int) -> None:
    """Against the model's own attention, on scores that are large enough to show a cap."""
    if unknown := [name for name, x in call.options.items() if torch.is_tensor(x) and name not in _TENSOR_OPTIONS]:
        raise UnservableError(f"its attention also takes {unknown[0]}")
    eager = getattr(sys.modules[type(call.module).__module__], "eager_attention_forward", None)
    if eager is None:
        return
    generator, positions = torch.Generator().manual_seed(0), torch.arange(call.q.shape[2])
    mask = torch.where(is_visible(positions[:, None], positions, window), 0, -torch.inf)[None, None]
    for spread in (1, 8):
        q, k, v = (torch.randn(x.shape, generator=generator) * spread for x in (call.q, call.k, call.v))
        expected = eager(call.module, q, k, v, mask, **call.options)[0]
        if not _errors(dataclasses.replace(call, q=q, k=k, v=v).attend(window)[0], expected[0]).max() < 1e-3:
            raise UnservableError(f"{type(call.module).__name__} is not scaled dot-product attention")


def _check_independence(model: Any, tokens: torch.Tensor, max_length: int, tolerance: float) -> None:
    """With attention that looks at one token only, neither the order nor the neighbours of a token may matter."""

    def own_values(call: AttentionCall) -> torch.Tensor:
        k, v = (x.repeat_interleave(call.q.shape[1] // x.shape[1], 1) for x in (call.k, call.v))
        likeness = torch.cosine_similarity(call.q.float(), k.float(), dim=-1)[..., None]
        return (v * (1 + likeness)).to(call.q.dtype).transpose(1, 2).contiguous()

    rows = torch.arange(len(tokens))
    before = packed_logits(model, tokens, rows, rows, own_values)
    # The odd rows stay in their places, so not even their rounding changes.
    others = torch.where(rows % 2 == 0, tokens.roll(1), tokens)
    after = packed_logits(model, others, torch.where(rows == 0, max_length - 1, rows), rows, own_values)
    if not _errors(after[1::2], before[1::2]).median() <= 1e-7:
        raise UnservableError(
            "outside attention, a token depends on other tokens or on the length, as in recurrent or hybrid layers"
        )
    after = packed_logits(model, tokens.flip(0), rows.flip(0), rows, own_values)
    if not _errors(after.flip(0), before).median() <= tolerance:
        raise UnservableError(_IGNORES_POSITIONS)


def _check_cache(results: Any, windows: list[int], max_length: int) -> None:
    for layer in (layer for result in results.values() for layer in getattr(result, "layers", ())):
        kept = getattr(layer, "sliding_window", None) or max_length
        if kept < max_length and kept not in windows:
            raise UnservableError(f"its cache keeps {kept} tokens, but its mask has no such window\n{_shorter(kept)}")


def _shorter(length: int) -> str:
    return f"note: build with --max-length {length}, or max_length={length}"


def _use_fixed_rotary_frequencies(model: Any, max_length: int) -> None:
    """Two kinds of scaling change the frequencies with the length, but only beyond the length of the training."""
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for layer_type, kind in kinds.copy().items() if isinstance(kinds, dict) else [(None, kinds)]:
            if not isinstance(kind, str) or not ("dynamic" in kind or kind == "longrope"):
                continue
            parameters = module.config.rope_parameters.get(layer_type, module.config.rope_parameters)
            limit = (
                parameters["original_max_position_embeddings"] if kind == "longrope" else module.original_max_seq_len
            )
            if max_length > limit:
                raise UnservableError(
                    f'its rotary scaling, "{kind}", depends on the length beyond {limit} tokens\n{_shorter(limit)}'
                )
            module.rope_type = module.rope_type | {layer_type: "default"} if layer_type else "default"


@torch.no_grad()  # type: ignore[untyped-decorator]
def adapt(model: Any, max_length: int) -> tuple[list[int], int]:
    """Switches a model with eager attention to ours. Returns the window of each call, and the vocabulary's size."""
    if "logits_to_keep" not in inspect.signature(model.forward).parameters:
        raise UnservableError(f"{type(model).__name__} cannot compute the logits of chosen tokens alone")
    rows = torch.arange(min(_TOKENS, max_length))
    tokens = torch.randint(
        len(model.get_input_embeddings().weight), rows.shape, generator=torch.Generator().manual_seed(0)
    )
    reference = model(input_ids=tokens[None], use_cache=True)
    expected = reference.logits[0]
    if not expected.amax(1).isfinite().all():
        raise UnservableError(f"its logits are not finite in {model.dtype}")

    _use_fixed_rotary_frequencies(model, max_length)
    model.set_attn_implementation(IMPLEMENTATION)
    model.set_experts_implementation(_experts.IMPLEMENTATION)
    windows: list[int] = []
    window_of = functools.cache(functools.partial(_window_of, max_length=max_length))

    def attend(call: AttentionCall) -> torch.Tensor:
        if not isinstance(call.mask, Mask) or {x.shape[::2] for x in (call.q, call.k, call.v)} != {(1, len(tokens))}:
            raise UnservableError(f"{type(call.module).__name__} is not causal self-attention with a standard mask")
        windows.append(window_of(call.mask))
        _check_formula(call, windows[-1])
        return call.attend(windows[-1])

    found = packed_logits(model, tokens, rows, rows, attend)
    if not windows:
        raise UnservableError(
            f"{type(model).__name__} is recurrent, or bypasses the attention interface of transformers"
        )
    _check_cache(reference, windows, max_length)
    # Medians, since rounding may send a token to another expert.
    is_narrow = model.dtype.itemsize < 4
    _check_independence(model, tokens, max_length, 0.05 if is_narrow else 1e-4)
    if not _errors(found, expected).median() <= (0.2 if is_narrow else 1e-3):
        raise UnservableError("its logits change when it is given explicit positions and no cache")
    return windows, found.shape[1]


def check_use_of_indices(program: ExportedProgram) -> None:
    """A token's index in the step is not its position, so it may select rows, but must not be computed with.

    A probe cannot show this where the effect starts only at some length.
    """
    indices: set[torch.fx.Node] = set()
    for node in program.graph.nodes:
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor):
            continue
        counts = "arange" in str(node.target) and any(isinstance(size, torch.SymInt) for size in value.shape)
        if not counts and indices.isdisjoint(node.all_input_nodes):
            continue
        if not value.is_floating_point():
            indices.add(node)
        elif node.users and not str(node.target).startswith(("aten.index", "aten.gather", "aten.scatter")):
            raise UnservableError(_IGNORES_POSITIONS)
