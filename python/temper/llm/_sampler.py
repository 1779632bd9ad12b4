"""The graph that chooses the next tokens from logits, exactly and without sorting the vocabulary.

The vocabulary is cut into groups. The K largest logits lie in the K groups with the largest maxima, so top-k sorts only
those. Greedy decoding is top-k with a K of 1.

Without top-k any number of tokens may be drawn, so a draw picks a group by its weight, and then a token in it. Top-p is
then met by rejection: a token is in the nucleus if the likelier ones weigh less than p, and otherwise the next draw is
among those. That takes 2 + ln(1/p) passes on average.
"""

import math
from dataclasses import dataclass

import torch

from temper.llm._sampling import GAMMA
from temper.torch._emitter import Emitter, Value
from temper.torch._operators.registry import converts

NO_TOKEN = -1
"""Chosen from logits that are not finite."""
_GROUP = 32
_NUMBERS_PER_DRAW = 1 << 24


@torch.library.custom_op("temper::choose_tokens", mutates_args=())  # type: ignore[untyped-decorator]
def choose_tokens(
    logits: torch.Tensor, settings: torch.Tensor, keys: torch.Tensor, ranks: torch.Tensor, edits: torch.Tensor
) -> torch.Tensor:
    """A token for each row of `logits`. `sampler_inputs` makes the other operands.

    Args:
        logits: [rows, vocabulary].
        settings: [rows, 4]: 1 / temperature, top-k or 0, top-p and min-p.
        keys: [rows]: where each row's random numbers start.
        ranks: 0, 1, 2 and so on, for at least the largest top-k.
        edits: [any, 4]: a row, a token, a repetition penalty and a bias.
    """
    raise NotImplementedError("only an engine chooses tokens")


choose_tokens.register_fake(lambda logits, settings, keys, ranks, edits: torch.empty_like(keys))


def _columns(g: Emitter, table: Value) -> list[Value]:
    return [g.slice(table, 1, index, index + 1) for index in range(table.shape[1])]


def _edited(g: Emitter, logits: Value, edits: Value) -> Value:
    row, token, penalty, bias = (g.squeeze(column, 1) for column in _columns(g, edits))
    places, flat = row.to(torch.int64) * logits.shape[1] + token.to(torch.int64), g.flatten(logits)
    old = g.op("Gather", flat, places)
    new = g.where(old < 0, old * penalty, old / penalty) + bias
    return g.reshape(g.op("ScatterElements", flat, places, new), logits.shape)


def _race(g: Emitter, weights: Value, keys: Value, numbers: Value) -> Value:
    """A place in each row, with a probability in proportion to its weight: the first of as many exponential clocks.

    `numbers` says which of the row's random numbers each place gets. They are a stream of SplitMix64.
    """
    z = keys + numbers.to(torch.uint64) * GAMMA
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = z.apply("BitwiseXor", z.apply("BitShift", shift, direction="RIGHT")) * factor
    # With 23 bits, adding a half is exact, so the uniform number is neither 0 nor 1.
    bits = z.apply("BitShift", 41, direction="RIGHT").to(torch.int32)
    times = -((bits.to(torch.float32) + 0.5) * 2.0**-23).apply("Log")
    return g.op("ArgMax", weights / times, axis=1)


class _Vocabulary:
    """Rows of logits, in groups. Whatever belongs to a row has the shape [rows, 1]."""

    def __init__(self, g: Emitter, logits: Value, inverse_temperature: Value) -> None:
        rows, size = logits.shape
        self._group_count = math.ceil(size / _GROUP)
        if padding := self._group_count * _GROUP - size:
            logits = g.op("Pad", logits, [0, 0, 0, padding], g.constant(-math.inf, torch.float32))
        self.logits = logits
        self._groups = g.reshape(logits, [rows, self._group_count, _GROUP])
        self._maxima = g.reduce("ReduceMax", self._groups, [2])
        self.peak = g.reduce("ReduceMax", self._maxima, [1], keep=True)
        self._inverse_temperature = inverse_temperature

    def weights(self, logits: Value) -> Value:
        """Probabilities, but such that the largest is 1."""
        return ((logits - self.peak) * self._inverse_temperature).apply("Exp")

    def _members(self, g: Emitter, groups: Value) -> Value:
        members = g.op("GatherND", self._groups, g.unsqueeze(groups, 2), batch_dims=1)
        return g.op("Flatten", members, axis=1)

    def largest(self, g: Emitter, count: Value) -> tuple[Value, Value]:
        """The `count` largest logits in descending order, and their tokens."""
        _, groups = g.multiple(2, "TopK", self._maxima, count.apply("Min", self._group_count))
        logits, places = g.multiple(2, "TopK", self._members(g, groups), count)
        return logits, g.op("GatherElements", groups, places / _GROUP, axis=1) * _GROUP + places % _GROUP

    def draw_above(self, g: Emitter, pivot: Value, keys: Value) -> tuple[Value, Value]:
        """A token whose logit is above the pivot, and the weight of all such."""

        def weights(logits: Value) -> Value:
            return g.where(logits > pivot, self.weights(logits), 0)

        totals = g.reduce("ReduceSum", g.reshape(weights(self.logits), self._groups.shape), [2])
        group = _race(g, totals, keys, g.arange(self._group_count) + _GROUP)
        member = _race(g, weights(self._members(g, group)), keys, g.arange(_GROUP))
        return group * _GROUP + member, g.reduce("ReduceSum", totals, [1], keep=True)


@dataclass(frozen=True)
class _Rows:
    """What each row asks for."""

    top_k: Value
    top_p: Value
    min_p: Value
    keys: Value


def _drawn_among_top_k(g: Emitter, vocabulary: _Vocabulary, rows: _Rows, ranks: Value) -> Value:
    logits, tokens = vocabulary.largest(g, g.op("Shape", ranks))
    weights = g.where(ranks < rows.top_k, vocabulary.weights(logits), 0)
    likelier = g.op("CumSum", weights, g.index(1), exclusive=1)
    is_in_nucleus = (likelier < rows.top_p * g.reduce("ReduceSum", weights, [1], keep=True)) | ranks.equals(0)
    weights = g.where(is_in_nucleus & (weights >= rows.min_p), weights, 0)
    # Random numbers go by token, so that rounding, which may swap two ranks, changes nothing.
    return g.op("GatherElements", tokens, _race(g, weights, rows.keys, tokens), axis=1)


def _any(g: Emitter, flags: Value) -> Value:
    return g.reduce("ReduceMax", flags.to(torch.int32), [0, 1]) > 0


def _drawn_among_all(g: Emitter, vocabulary: _Vocabulary, rows: _Rows, is_wanted: Value, others: Value) -> Value:
    """Each trip judges a row's last draw while it makes the next. The largest logit is never rejected, so this ends."""
    shape = g.network.info(others.name).shape
    with g.subgraph() as body:
        trip = body.input(g.unique("trip"), torch.int64, [])
        body.input(g.unique("goes_on"), torch.bool, [])
        drawn = body.input(g.unique("drawn"), torch.int64, shape)
        is_open = body.input(g.unique("is_open"), torch.bool, shape)
        total = body.input(g.unique("total"), torch.float32, shape)

        is_first = trip.equals(0)
        pivot = body.where(is_first, -math.inf, body.op("GatherElements", vocabulary.logits, drawn, axis=1))
        keys = rows.keys + (trip * _NUMBERS_PER_DRAW).to(torch.uint64) * GAMMA
        redrawn, likelier = vocabulary.draw_above(body, pivot, keys)
        total = body.where(is_first, likelier, total)
        is_cut = (likelier >= rows.top_p * total) | (vocabulary.weights(pivot) < rows.min_p)
        is_rejected = is_open & (is_first | (is_cut & (likelier > 0)))
        is_open = is_rejected & ((rows.top_p < 1) | (rows.min_p > 0))
        for result in (_any(body, is_open), body.where(is_rejected, redrawn, drawn), is_open, total):
            body.network.mark_output(result.name)
    return g.multiple(3, "Loop", None, _any(g, is_wanted), others, is_wanted, vocabulary.peak, body=body.network)[0]


@converts("temper::choose_tokens")
def _choose_tokens(g: Emitter, logits: Value, settings: Value, keys: Value, ranks: Value, edits: Value) -> Value:
    g.stem = "sampler/choose"
    inverse_temperature, top_k, top_p, min_p = _columns(g, settings)
    rows = _Rows(top_k, top_p, min_p, g.unsqueeze(keys, 1).to(torch.uint64))
    vocabulary = _Vocabulary(g, _edited(g, logits.to(torch.float32), edits), inverse_temperature)
    is_finite = abs(vocabulary.peak) < math.inf  # The maximum is NaN if any logit is.
    tokens = g.where(is_finite, _drawn_among_top_k(g, vocabulary, rows, ranks), NO_TOKEN)
    return g.reshape(_drawn_among_all(g, vocabulary, rows, top_k.equals(0) & is_finite, tokens), g.result.shape)
