"""A language model that is ready to run."""

import dataclasses
import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from temper._engine import Engine
from temper._error import Error
from temper.llm._description import CHECKPOINT_SUFFIXES, Description
from temper.llm._extra import import_part
from temper.llm._generation import Generation
from temper.llm._sampling import Chooser, Sampling, SettingError, require_number
from temper.llm._scheduler import Load, Scheduler, TokenSequence, validate_limits
from temper.llm._text_stream import TextStream

_SAMPLING_FIELDS = [field.name for field in dataclasses.fields(Sampling)]


class TooLongError(Error):
    """A prompt and its answer do not fit."""


def _stop_strings(stop: Any) -> list[str]:
    stops = [] if stop is None else list(stop) if isinstance(stop, list | tuple) else [stop]
    if not all(isinstance(each, str) and each for each in stops):
        raise SettingError("stop", "stop must be a string that is not empty, or a list of them")
    return stops


class LanguageModel:
    """An engine with its tokeniser and a KV cache. It comes from `build` or `load`, and is thread-safe.

    All its generations share one batch, whether they come from one thread or from many.
    """

    def __init__(self, engine: Engine, *, max_batch: int = 32, cache_tokens: int | None = None) -> None:
        validate_limits(max_batch, cache_tokens)
        self.engine = engine
        self.max_batch = max_batch
        self._description = description = Description.of(engine)
        self._tokenizer = import_part("_tokenizer").Tokenizer(
            description.tokenizer, description.chat_template, description.special_tokens
        )
        # An engine that was built for a `target` can only be saved.
        is_runnable = not engine.device.startswith("cuda ")
        self._runnable = Scheduler(engine, description, max_batch, cache_tokens) if is_runnable else None

    @property
    def _scheduler(self) -> Scheduler:
        if self._runnable is None:
            raise Error(f"the model was built for {self.engine.device}, so it can only be saved")
        return self._runnable

    @property
    def name(self) -> str:
        """On the hub, or that of the folder."""
        return self._description.name

    @property
    def max_length(self) -> int:
        """The most tokens in a prompt and its answer. A small KV cache may be what limits that."""
        return min(self._description.max_length, self._scheduler.capacity)

    @property
    def has_chat_template(self) -> bool:
        return bool(self._description.chat_template)

    @property
    def load(self) -> Load:
        """The numbers of sequences that are `running` and `waiting`, and the `cached_tokens` that they hold."""
        return self._scheduler.load()

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        template_variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Generation:
        """Starts the assistant's next message. The settings are those of `generate`.

        Args:
            messages: Each has a "role" and a "content", which stays text even if it spells a special token.
            template_variables: For the model's chat template, such as {"enable_thinking": False}.
        """
        if not isinstance(template_variables, Mapping | None):
            raise SettingError("template_variables", "template_variables must be a dict")
        prompt = self._tokenizer.encode_chat(messages, dict(template_variables or {}), self._check_characters)
        return self._start(prompt, False, **settings)

    def generate(self, prompt: str | Iterable[int], **settings: Any) -> Generation:
        """Starts to continue a text, or a list of tokens.

        Settings that are left out, or None, come from the model's generation config.

        Args:
            max_tokens: The most to generate. By default, as many as fit.
            stop: A string, or a list of them. The text ends before the first.
            stop_tokens: Instead of the model's own. An empty list generates exactly `max_tokens`.
            temperature: 0 takes the likeliest token.
            top_k: Samples among that many of the likeliest tokens; 0 means all.
            top_p: Samples among the fewest of the likeliest that have this much probability.
            min_p: Drops those that are less likely than this fraction of the likeliest.
            seed: Makes the samples repeatable.
            repetition_penalty: As in `transformers`.
            presence_penalty, frequency_penalty, logit_bias: As in OpenAI's API.
        """
        if isinstance(prompt, str):
            self._check_characters(len(prompt))
            prompt = self._tokenizer.encode(prompt)
        return self._start(self._token_list("prompt", prompt), True, **settings)

    def step(self) -> bool:
        """Advances all generations by one step of the engine, for programs that `poll` them. False if there is none."""
        if self._scheduler.is_idle:
            return False
        self._scheduler.advance(lambda: False)
        return True

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one engine file, with the tokeniser inside. After any failure the file is as it was."""
        file = Path(path)  # The engine itself knows weights by their content.
        if file.suffix in CHECKPOINT_SUFFIXES and file.exists() and file.with_name("config.json").exists():
            raise Error(f"{file}: this file is part of a model, so it is not written over", "file")
        self.engine.save(path)

    def __repr__(self) -> str:
        return f"<temper.llm.LanguageModel {self.name}, {self.engine.precision} on {self.engine.device}>"

    def _limit(self) -> str:
        holder = "the model's length is" if self.max_length == self._description.max_length else "the KV cache holds"
        return f"{holder} at most {self.max_length} tokens"

    def _check_characters(self, count: int) -> None:
        """Tokenising megabytes takes seconds and gigabytes."""
        if count > 8 * self.max_length and count > self._tokenizer.longest_token * self.max_length:
            raise TooLongError(f"the prompt is too long: it has {count} characters, but {self._limit()}")

    def _token_list(self, name: str, tokens: Any) -> list[int]:
        size = self._description.vocabulary_size
        tokens = tokens.tolist() if hasattr(tokens, "tolist") else tokens
        listed: list[Any] = (
            list(tokens) if isinstance(tokens, Iterable) and not isinstance(tokens, bytes | Mapping) else [None]
        )
        for token in listed:
            if isinstance(token, bool) or not isinstance(token, numbers.Integral) or not 0 <= int(token) < size:
                raise SettingError(name, f"{name} has {token!r:.40}, but the model's tokens are 0 to {size - 1}")
        return list(map(int, listed))

    def _sampling(self, settings: Mapping[str, Any]) -> Sampling:
        if unknown := [name for name in settings if name not in _SAMPLING_FIELDS]:
            raise SettingError(unknown[0], f"{unknown[0]} is not a setting of a generation")
        given = {name: value for name, value in settings.items() if value is not None}
        samples = self._description.samples_by_default or not given.keys().isdisjoint({"top_k", "top_p", "min_p"})
        greedy: dict[str, Any] = {} if samples else {"temperature": 0}
        sampling = Sampling(**self._description.defaults | greedy | given)
        sampling.validate(self._description.vocabulary_size)
        return sampling

    def _start(
        self,
        prompt: list[int],
        continues_text: bool,
        /,
        max_tokens: int | None = None,
        stop: Any = None,
        stop_tokens: Any = None,
        **settings: Any,
    ) -> Generation:
        description, sampling = self._description, self._sampling(settings)
        if max_tokens is not None:
            require_number("max_tokens", max_tokens, 1, math.inf, is_whole=True)
        if not prompt:
            raise SettingError("prompt", "the prompt has no tokens")
        if len(prompt) + (max_tokens or 1) > self.max_length:
            answer = f"max_tokens is {max_tokens}" if max_tokens else "the answer needs one"
            raise TooLongError(f"the prompt is too long: it has {len(prompt)} tokens and {answer}, but {self._limit()}")
        if max(prompt) >= description.vocabulary_size:
            raise SettingError("prompt", f"the tokeniser gives the token {max(prompt)}, which the model lacks")
        stream = TextStream(self._tokenizer.decode, _stop_strings(stop), prompt if continues_text else ())
        sequence = TokenSequence(
            tokens=prompt,
            max_length=len(prompt) + max_tokens if max_tokens else self.max_length,
            stop_tokens=frozenset(
                description.stop_tokens if stop_tokens is None else self._token_list("stop_tokens", stop_tokens)
            ),
            chooser=Chooser(sampling, prompt, description.vocabulary_size),
        )
        return Generation(self._scheduler, sequence, stream)
