"""Showing on standard error what a build is doing: a bar on a terminal, and otherwise a line for each stage."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tqdm
from transformers.utils import logging as library_logging


class Progress:
    """A callback for `temper.build`. `wanted` is whether to show anything, or the caller's own callback."""

    def __init__(self, wanted: bool | Callable[[str, int, int], bool | None]) -> None:
        self._wanted = wanted
        self._stage = ""
        self._bar: Any = None

    def __call__(self, stage: str, done: int = 0, total: int = 1) -> bool | None:
        if callable(self._wanted):
            return self._wanted(stage, done, total)
        if self._wanted and stage != self._stage:
            self.close()
            self._stage = stage
            if sys.stderr.isatty():
                form = "temper: {desc} {bar:30} {n}/{total} [{elapsed}]" if total > 1 else "temper: {desc}"
                self._bar = tqdm.tqdm(desc=stage, total=total, bar_format=form, leave=False)
            else:
                print(f"temper: {stage}", file=sys.stderr, flush=True)
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        return None

    @contextlib.contextmanager
    def downloads(self) -> Iterator[None]:
        """The library draws its own bars."""
        is_hidden = self._wanted is not True and library_logging.is_progress_bar_enabled()
        if is_hidden:
            library_logging.disable_progress_bar()
        try:
            yield
        finally:
            if is_hidden:
                library_logging.enable_progress_bar()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
