"""One answer, as it is generated."""

import weakref
from collections.abc import Iterator

from temper._error import Error
from temper.llm._scheduler import Scheduler, TokenSequence
from temper.llm._text_stream import TextStream


class Generation(Iterator[str]):
    """Yields the pieces of an answer's text. One thread at a time may iterate over it.

    It shares the engine's steps with the model's other generations, so it advances while any of them is waited for.
    Closing it, or dropping the last reference to it, stops it and frees its blocks of the KV cache.
    """

    def __init__(self, scheduler: Scheduler, sequence: TokenSequence, stream: TextStream) -> None:
        self._scheduler, self._sequence, self._stream = scheduler, sequence, stream
        self._read = sequence.prompt_length
        self.text = ""
        """All that has been yielded."""
        self.finish_reason: str | None = None
        """In the end, "stop" for a stop token or string, or "length" for `max_tokens` or the model's `max_length`."""
        self._cancel = weakref.finalize(self, scheduler.cancel, sequence)
        self._cancel.atexit = False
        scheduler.add(sequence)

    @property
    def prompt_tokens(self) -> list[int]:
        return self._sequence.tokens[: self._sequence.prompt_length]

    @property
    def tokens(self) -> list[int]:
        """Those that `text` came from, with the one that stopped it."""
        return self._sequence.tokens[self._sequence.prompt_length : self._read]

    @property
    def has_started(self) -> bool:
        """False while it waits for its first place in the batch."""
        return self._sequence.has_started

    def __next__(self) -> str:
        try:
            while self._cancel.alive:
                if piece := self.poll():
                    return piece
                self._scheduler.advance(self._has_news)
        except BaseException:  # As with a generator. A traceback may keep this alive for long after Ctrl-C.
            self.close()
            raise
        raise StopIteration

    def _has_news(self) -> bool:
        return self._read < len(self._sequence.tokens) or self._sequence.is_over

    def poll(self) -> str:
        """The next piece if its tokens are there, and otherwise "". It runs no step and never waits."""
        sequence, piece = self._sequence, ""
        error = sequence.error  # Read first: no token follows it.
        while not piece and self._cancel.alive and self._read < len(sequence.tokens):
            token = sequence.tokens[self._read]
            self._read += 1
            is_stop_token = token in sequence.stop_tokens
            piece = "" if is_stop_token else self._stream.add(token)
            if self._stream.has_stopped or sequence.ends_at(self._read):
                piece += self._stream.finish()
                self.finish_reason = "stop" if is_stop_token or self._stream.has_stopped else "length"
                self.close()
        if error is not None and not piece and self._cancel.alive:
            self.close()
            raise Error(str(error), error.code)
        self.text += piece
        return piece

    def close(self) -> None:
        self._cancel()

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
