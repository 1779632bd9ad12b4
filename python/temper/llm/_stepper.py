"""Running a model's steps on a thread of their own, for generations that are read on an event loop."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator

from temper._error import Error
from temper.llm._generation import Generation
from temper.llm._model import LanguageModel


class Stepper:
    """Made and used on the loop's thread."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._loop = asyncio.get_running_loop()
        self._stepped = asyncio.Event()
        self._has_work = threading.Event()
        self._is_stopping = False
        self._failures = 0
        self._thread = threading.Thread(target=self._run, name="temper steps", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        self._has_work.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._is_stopping and self._has_work.wait():
            self._has_work.clear()
            try:
                while not self._is_stopping and self._model.step():
                    self._loop.call_soon_threadsafe(self._wake_readers)
            except Exception:  # A failure of the engine goes to its sequences, so this is a bug, or want of memory.
                logging.getLogger("temper.llm").exception("a step failed")
                self._failures += 1
                self._loop.call_soon_threadsafe(self._wake_readers)

    def _wake_readers(self) -> None:
        stepped, self._stepped = self._stepped, asyncio.Event()
        stepped.set()

    async def wait_for_start(self, generation: Generation) -> None:
        self._has_work.set()
        failures = self._failures
        while not generation.has_started:
            await self._next_step(failures)

    async def pieces(self, generation: Generation) -> AsyncIterator[str]:
        failures = self._failures
        while generation.finish_reason is None:
            if piece := generation.poll():
                yield piece
            elif generation.finish_reason is None:
                await self._next_step(failures)

    async def _next_step(self, failures: int) -> None:
        if self._failures != failures:
            raise Error("a step failed; the server's log has the cause", "internal")
        await self._stepped.wait()
