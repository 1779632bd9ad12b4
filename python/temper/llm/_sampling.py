"""How a sequence's tokens are chosen, and the inputs that tell the engine's operator `ChooseTokens`."""

import hashlib
import math
import numbers
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from temper._error import Error

_GAMMA = 0x9E3779B97F4A7C15
KEY_STEP = np.uint64((_GAMMA << 40) % 2**64).view(np.int64)
"""From one token's key to the next. A sequence has one stream of SplitMix64, in which each token has 2^40 numbers."""
_UNSEEN = -1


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
        self._prompt_length = len(prompt)
        top_k = 1 if sampling.temperature == 0 else int(sampling.top_k) if sampling.top_k < vocabulary_size else 0
        penalties = sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty
        self.settings = (1 / max(sampling.temperature, 1e-30), top_k, sampling.top_p, sampling.min_p, *penalties)
        seed = secrets.randbits(64) if sampling.seed is None else int(sampling.seed)
        self._stream = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8], "little")

        self._penalises = penalties != (1, 0, 0)
        self._counted = len(prompt)
        self._places: dict[int, int] = {}  # In `_edits`, by token.
        self._edits = np.empty((0, 3), np.float32)
        for token, bias in sampling.logit_bias.items():
            self._edit_of(int(token))[1] = bias
        # The engine penalises only if there is some edit.
        for token in set(prompt) if sampling.repetition_penalty != 1 else prompt[-1:] if self._penalises else ():
            self._edit_of(token)[2] = 0

    def settings_after(self, tokens: Sequence[int]) -> tuple[float, ...]:
        """The engine counts the last token as generated. While it is the prompt's, no count matters."""
        return self.settings if len(tokens) > self._prompt_length else (*self.settings[:-2], 0, 0)

    def key(self, tokens: Sequence[int]) -> int:
        return (self._stream + (len(tokens) - self._prompt_length) * int(KEY_STEP)) % 2**64

    def edits(self, tokens: Sequence[int], length: int) -> NDArray[np.float32]:
        """A row for each logit that changes: its token, its bias, and how often that many of `tokens` generate it."""
        length = max(length, self._prompt_length) if self._penalises else self._prompt_length
        if length < self._counted:  # A step is repeated, or Ctrl-C came while the loop below was counting.
            self._edits[:, 2] = np.minimum(self._edits[:, 2], 0)
            self._counted = self._prompt_length
        counted, self._counted = self._counted, sys.maxsize
        for token in tokens[counted:length]:
            edit = self._edit_of(token)
            edit[2] = max(edit[2], 0) + 1
        self._counted = length
        return self._edits[: len(self._places)]

    def _edit_of(self, token: int) -> NDArray[np.float32]:
        place = self._places.get(token, len(self._places))
        if place == len(self._edits):
            self._edits = np.concatenate([self._edits, np.zeros((place + 64, 3), np.float32)])
        if place == len(self._places):
            self._edits[place] = token, 0, _UNSEEN
            self._places[token] = place
        return self._edits[place]  # type: ignore[no-any-return]


def edits_of(parts: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """From those of each row. Their number is rounded up, since each new set of shapes must be bound."""
    count = sum(map(len, parts))
    edits = np.empty((count and max(1 << (count - 1).bit_length(), 256), 4), np.float32)
    if count:
        edits[:count, 0] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        edits[:count, 1:] = np.concatenate(parts)
        edits[count:] = -1
    return edits


def sampler_inputs(rows: Sequence[tuple[Chooser, Sequence[int]]]) -> dict[str, NDArray[Any]]:
    """For the next token of each sequence."""
    return {
        "settings": np.array([chooser.settings_after(tokens) for chooser, tokens in rows], np.float32),
        "keys": np.array([chooser.key(tokens) for chooser, tokens in rows], np.uint64).view(np.int64),
        "edits": edits_of([chooser.edits(tokens, len(tokens) - 1) for chooser, tokens in rows]),
    }
