"""How a sequence's tokens are chosen, and the inputs that tell the engine. `_sampler.py` has the graph."""

import collections
import hashlib
import math
import numbers
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from temper._error import Error

GAMMA = 0x9E3779B97F4A7C15
"""The step of SplitMix64. A sequence has one such stream, in which each token has 2^40 numbers."""
_FEWEST_RANKS = 64


class SettingError(Error):
    """An invalid setting of a request, whose name is `setting`."""

    def __init__(self, setting: str, message: str) -> None:
        super().__init__(message)
        self.setting = setting


def require_number(name: str, value: Any, least: float, most: float, *, is_whole: bool = False) -> None:
    kind = numbers.Integral if is_whole else numbers.Real
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:  # type: ignore[operator]
        limits = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise SettingError(
            name, f"{name} is {value!r:.40}, but must be {'an integer' if is_whole else 'a number'} {limits}"
        )


@dataclass(frozen=True)
class Sampling:
    """The fields are applied in this order, but for `seed`."""

    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None

    def validate(self, vocabulary_size: int) -> None:
        require_number("repetition_penalty", self.repetition_penalty, 0.001, 1000)
        require_number("presence_penalty", self.presence_penalty, -2, 2)
        require_number("frequency_penalty", self.frequency_penalty, -2, 2)
        require_number("temperature", self.temperature, 0, 10**6)
        require_number("top_k", self.top_k, 0, math.inf, is_whole=True)
        require_number("top_p", self.top_p, 0, 1)
        require_number("min_p", self.min_p, 0, 1)
        if self.seed is not None:
            require_number("seed", self.seed, -(2**63), 2**64 - 1, is_whole=True)
        if not isinstance(self.logit_bias, Mapping):
            raise SettingError("logit_bias", "logit_bias must map tokens to numbers")
        for token, bias in self.logit_bias.items():
            if not isinstance(token, numbers.Integral) or not 0 <= token < vocabulary_size:
                raise SettingError(
                    "logit_bias", f"logit_bias has {token!r:.40}, but tokens are 0 to {vocabulary_size - 1}"
                )
            require_number("logit_bias", bias, -100, 100)


class Chooser:
    """One sequence's part of the sampler's inputs. It follows from the tokens alone, so a step can be repeated."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int], vocabulary_size: int) -> None:
        self._sampling = sampling
        self._prompt_length = len(prompt)
        self.top_k = 1 if sampling.temperature == 0 else int(sampling.top_k) if sampling.top_k < vocabulary_size else 0
        self.settings = (1 / max(sampling.temperature, 1e-30), self.top_k, sampling.top_p, sampling.min_p)
        seed = secrets.randbits(64) if sampling.seed is None else int(sampling.seed)
        self._stream = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8], "little")

        self._penalises = (sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty) != (
            1,
            0,
            0,
        )
        self._counts: collections.Counter[int] = collections.Counter()
        self._biases = {int(token): bias for token, bias in sampling.logit_bias.items()}
        self._places: dict[int, int] = {}  # In `_edits`, by token.
        self._edits = np.empty((0, 3), np.float32)
        for token, bias in self._biases.items():
            self._edit(token, 1, bias)
        for token in set(prompt) if sampling.repetition_penalty != 1 else ():
            self._edit(token, sampling.repetition_penalty, self._biases.get(token, 0))

    def key(self, tokens: Sequence[int]) -> int:
        return (self._stream + ((len(tokens) - self._prompt_length) << 40) * GAMMA) % 2**64

    def edits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """A row for each logit that changes: its token, its repetition penalty and its bias."""
        sampling = self._sampling
        for token in tokens[self._prompt_length + self._counts.total() :] if self._penalises else ():
            penalty = sampling.presence_penalty + sampling.frequency_penalty * (self._counts[token] + 1)
            self._edit(token, sampling.repetition_penalty, self._biases.get(token, 0) - penalty)
            self._counts[token] += 1
        return self._edits[: len(self._places)]

    def _edit(self, token: int, repetition_penalty: float, bias: float) -> None:
        place = self._places.get(token, len(self._places))
        if place == len(self._edits):
            self._edits = np.concatenate([self._edits, np.empty((place + 64, 3), np.float32)])
        self._edits[place] = token, repetition_penalty, bias
        self._places[token] = place


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def sampler_inputs(rows: Sequence[tuple[Chooser, Sequence[int]]], vocabulary_size: int) -> dict[str, NDArray[Any]]:
    """For the next token of each sequence. Sizes are rounded up, since each new set of shapes must be bound."""
    top_k = max(chooser.top_k for chooser, _ in rows)
    ranks = min(max(_power_of_two_from(top_k), _FEWEST_RANKS), vocabulary_size) if top_k > 1 else 1
    parts = [chooser.edits(tokens) for chooser, tokens in rows]
    count = sum(map(len, parts))
    edits = np.empty((count and max(_power_of_two_from(count), 256), 4), np.float32)
    if count:
        edits[:count, 0] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        edits[:count, 1:] = np.concatenate(parts)
        edits[count:] = edits[0]  # An edit reads the original logit, so repeating it changes nothing.
    return {
        "settings": np.array([chooser.settings for chooser, _ in rows], np.float32),
        "keys": np.array([chooser.key(tokens) for chooser, tokens in rows], np.uint64).view(np.int64),
        "ranks": np.arange(ranks, dtype=np.float32),
        "edits": edits,
    }
