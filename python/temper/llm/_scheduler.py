"""Continuous batching: each step runs one token of every sequence that is decoding, and chunks of the new prompts.

Sequences start in the order of their arrival, once the cache has room for their prompts. If it then fills, the youngest
gives up its blocks, and is computed again later. Any one sequence fits alone, so the oldest always advances.

There is no thread here. Whoever waits for a token runs steps, for everyone, and any other waiter sleeps meanwhile.

While a GPU only decodes, it is a step ahead. A sequence that stops has then run one more token, which is dropped.
"""

import collections
import contextlib
import math
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from temper._engine import Engine
from temper._error import Error
from temper.llm._description import MOST_SEQUENCES, Description
from temper.llm._pipeline import Pipeline
from temper.llm._sampling import Chooser, require_number, sampler_inputs

_DEFAULT_CACHE_BYTES = 4 << 30


def validate_limits(max_batch: int, cache_tokens: int | None) -> None:
    require_number("max_batch", max_batch, 1, MOST_SEQUENCES, is_whole=True)
    if cache_tokens is not None:
        require_number("cache_tokens", cache_tokens, 2, math.inf, is_whole=True)


@dataclass(eq=False)
class TokenSequence:
    """Only steps change it, except that anyone may set `is_cancelled`."""

    tokens: list[int]
    """The prompt, and then what has been generated."""
    max_length: int
    stop_tokens: Collection[int]
    chooser: Chooser
    prompt_length: int = field(init=False)
    is_cancelled: bool = False
    has_started: bool = False
    error: Error | None = None
    handle: int | None = None
    """The context's name for it, while it has blocks."""
    cached: int = 0

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)

    def ends_at(self, length: int) -> bool:
        return length >= self.max_length or (
            length > self.prompt_length and self.tokens[length - 1] in self.stop_tokens
        )

    @property
    def is_over(self) -> bool:
        return self.is_cancelled or self.error is not None or self.ends_at(len(self.tokens))


def _note(sequence: TokenSequence, token: int) -> None:
    if token >= 0:
        sequence.tokens.append(token)
    else:
        sequence.error = Error("the model's logits are not finite\nnote: FP16 may overflow where BF16 does not")


@dataclass(frozen=True)
class Load:
    """What a model is doing now."""

    running: int
    waiting: int
    cached_tokens: int
    """The capacity of the KV cache's blocks that are in use."""


class Scheduler:
    def __init__(self, engine: Engine, description: Description, max_batch: int, cache_tokens: int | None) -> None:
        context = engine.create_context()
        self._context, self._description, self._max_batch = context, description, max_batch
        usage = context.kv_cache
        self._block_tokens = usage.block_tokens
        if cache_tokens is None:
            self._blocks = max(_DEFAULT_CACHE_BYTES // usage.block_bytes, self._blocks_of(description.max_length))
        else:
            context.reserve_kv_cache(cache_tokens)
            self._blocks = self._blocks_of(cache_tokens)
        self._usable_blocks = self._blocks  # Fewer, from when memory runs out until all sequences have ended.
        self.capacity = self._blocks * self._block_tokens
        # In order of arrival. Those that run come first, and have handles.
        self._sequences: list[TokenSequence] = []
        self._arrivals: collections.deque[TokenSequence] = collections.deque()
        self._turn = threading.Condition()
        self._is_busy = False
        self._was_interrupted = False
        self._pipeline = Pipeline(engine, context, max_batch)
        self._runs_ahead = engine.device != "cpu"
        self._ahead: list[TokenSequence] = []  # Those of a step that has been started, and not collected.
        self._candidates: list[TokenSequence] = []  # Those that they were admitted from.

    def add(self, sequence: TokenSequence) -> None:
        """Never waits."""
        self._arrivals.append(sequence)

    def cancel(self, sequence: TokenSequence) -> None:
        """Never waits for a step, so a finaliser may call it. During a step, the blocks are freed at its end."""
        sequence.is_cancelled = True
        with self._turn:
            if not self._is_busy:
                with self._exclusively():
                    self._retire()

    def load(self) -> Load:
        sequences = dict.fromkeys([*self._arrivals.copy(), *self._sequences])
        running = sum(sequence.handle is not None for sequence in sequences)
        waiting = sum(sequence.handle is None and not sequence.is_over for sequence in sequences)
        return Load(running, waiting, sum(self._blocks_of(each.cached) for each in sequences) * self._block_tokens)

    @property
    def is_idle(self) -> bool:
        return not self._sequences and not self._arrivals

    def advance(self, is_enough: Callable[[], bool]) -> None:
        """Runs one step, or waits for the one that is running, unless that is not needed."""
        is_mine = False
        try:
            with self._turn:
                if is_enough():
                    return
                if self._is_busy:
                    self._turn.wait()
                    return
                self._is_busy = is_mine = True
            self._step()
        finally:
            if is_mine:
                with self._turn:
                    self._is_busy = False
                    self._turn.notify_all()
                    with self._exclusively():
                        self._retire()

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        """The lock is reentrant, and a finaliser may run at any allocation."""
        try:
            self._is_busy = True
            yield
        finally:
            self._is_busy = False

    # ---- One step

    def _blocks_of(self, length: int) -> int:
        return -(-length // self._block_tokens)

    def _release(self, sequence: TokenSequence) -> None:
        handle, sequence.handle, sequence.cached = sequence.handle, None, 0
        if handle is not None:
            self._context.free_sequence(handle)

    def _retire(self) -> None:
        while self._arrivals:
            if self._arrivals[0] not in self._sequences[-1:]:  # It is, if Ctrl-C came between these lines.
                self._sequences.append(self._arrivals[0])
            self._arrivals.popleft()
        for sequence in [sequence for sequence in self._sequences if sequence.is_over]:
            self._release(sequence)
            self._sequences.remove(sequence)
        if not self._sequences:
            self._usable_blocks = self._blocks

    def _admit(self) -> list[TokenSequence]:
        """The longest run of the oldest sequences that fits. The others lose their blocks."""
        running: list[TokenSequence] = []
        blocks = 0
        for sequence in self._sequences[: self._max_batch]:
            blocks += self._blocks_of(len(sequence.tokens))
            # A newcomer leaves the others a block each, or it would soon have to give way again.
            if running and blocks + (len(running) if sequence.handle is None else 0) > self._usable_blocks:
                break
            running.append(sequence)
        for sequence in self._sequences[len(running) : self._max_batch]:
            self._release(sequence)
        for sequence in running:
            if sequence.handle is None:
                sequence.handle, sequence.has_started = self._context.open_sequence(), True
        return running

    def _share_tokens(self, running: list[TokenSequence]) -> dict[TokenSequence, int]:
        """Each sequence that is decoding gets one, and prompts get the rest, oldest first."""
        counts = {sequence: 1 for sequence in running if sequence.cached + 1 == len(sequence.tokens)}
        spare = self._description.step_tokens - len(counts)
        for sequence in running:
            if spare > 0 and sequence not in counts:
                counts[sequence] = min(len(sequence.tokens) - sequence.cached, spare)
                spare -= counts[sequence]
        return counts

    def _step(self) -> None:
        self._retire()
        if self._was_interrupted:
            self._roll_back()
        self._was_interrupted = True
        if not self._decode_ahead():
            self._step_and_wait()
        self._was_interrupted = False

    def _roll_back(self) -> None:
        """The engine may have run without its results being noted."""
        self._pipeline.abandon()
        self._ahead = []
        for sequence in self._sequences:
            if sequence.handle is not None:
                self._context.truncate_sequence(sequence.handle, sequence.cached)

    def _decode_ahead(self) -> bool:
        """False if it has not advanced. That is so after any error, since only a step by itself shows whose it is."""
        if not self._runs_ahead:
            return False
        try:
            if not self._ahead:
                running = self._admit()
                if not running or any(each.cached + 1 != len(each.tokens) for each in running):
                    return False
                self._pipeline.begin({each.handle or 0: (each.chooser, each.tokens) for each in running})
                self._ahead, self._candidates = running, self._sequences[: self._max_batch]
            batch = self._ahead
            if self._stays_the_same(batch):
                self._pipeline.go_on()
            else:
                self._ahead = []
            tokens = self._pipeline.collect()
        except Error:
            self._roll_back()
            return False
        for sequence, token in zip(batch, tokens, strict=True):
            if sequence.handle is not None:
                _note(sequence, token)
                sequence.cached += 1
        return True

    def _stays_the_same(self, batch: list[TokenSequence]) -> bool:
        """For the step after the one that is running, unless that gives a stop token."""
        return (
            self._sequences[: self._max_batch] == self._candidates
            and all(len(each.tokens) + 1 < each.max_length for each in batch)
            and sum(len(each.tokens) // self._block_tokens + 1 for each in batch) <= self._usable_blocks
        )

    def _step_and_wait(self) -> None:
        running = self._admit()
        counts = self._share_tokens(running)
        try:
            if counts:
                self._run(counts)
        except Error as error:
            if error.code == "out_of_memory" and len(running) > 1:
                self._usable_blocks = sum(self._blocks_of(len(sequence.tokens)) for sequence in running[:-1])
            else:
                for sequence in counts:
                    sequence.error = error

    def _run(self, counts: dict[TokenSequence, int]) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        rows: dict[TokenSequence, int] = {}
        for sequence, count in counts.items():
            end = sequence.cached + count
            tokens += sequence.tokens[sequence.cached : end]
            positions += range(sequence.cached, end)
            if end == len(sequence.tokens):
                rows[sequence] = len(tokens) - 1
        sampled = rows or {next(iter(counts)): 0}  # An engine samples at least one row.
        inputs = {
            "tokens": np.array(tokens, np.int64),
            "positions": np.array(positions, np.int64),
            "rows": np.array(list(sampled.values()), np.int64),
            **sampler_inputs([(each.chooser, each.tokens) for each in sampled]),
        }
        lengths = {each.handle: count for each, count in counts.items() if each.handle is not None}
        chosen = self._context.run(inputs, sequences=lengths)["next_tokens"].tolist()
        for sequence, token in zip(rows, chosen, strict=False):
            _note(sequence, token)
        for sequence, count in counts.items():
            sequence.cached += count
