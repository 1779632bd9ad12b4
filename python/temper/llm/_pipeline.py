"""Decoding one batch on a GPU without a gap: each step is started before the host has read the one before.

A step's tokens are the last step's results, which the GPU reads and writes in pinned memory. All its other inputs
follow from the lengths, so the host can write them in advance.
"""

import collections
import contextlib
import weakref
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from temper import _native, _tensors
from temper._engine import Context, Engine
from temper._error import Error
from temper.llm._sampling import KEY_STEP, Chooser, edits_of, sampler_inputs


def _drain(context: Context, _buffers: object = None) -> None:
    with contextlib.suppress(Error):
        context.synchronize()


class Pipeline:
    def __init__(self, engine: Engine, context: Context, max_batch: int) -> None:
        self._context, self._native = context, context._native
        self._gpu = None if engine.device == "cpu" else int(engine.device.partition(":")[2])
        # Steps take turns with the two. A GPU's operands are aligned to 16 bytes.
        self._buffers = engine.empty_pinned([2, max_batch + max_batch % 2], np.int64)
        self._runs: collections.deque[tuple[int, NDArray[np.int64]]] = collections.deque()
        weakref.finalize(self, _drain, context, self._buffers).atexit = False

    def begin(self, sequences: Mapping[int, tuple[Chooser, Sequence[int]]]) -> None:
        """Starts a step for these sequences, by their handles. The cache has all their tokens but the last."""
        self._rows = rows = list(sequences.values())
        self._arrays = {
            "positions": np.array([len(tokens) - 1 for _, tokens in rows], np.int64),
            "rows": np.arange(len(rows), dtype=np.int64),
            **sampler_inputs(rows),
        }
        self._inputs = {name: _tensors.input_tensor(array, None, None) for name, array in self._arrays.items()}
        self._turns = collections.deque((each[: len(rows)], self._view(each)) for each in self._buffers)
        self._turns[0][0][:] = [tokens[-1] for _, tokens in rows]
        self._context._select(dict.fromkeys(sequences, 1))
        self._start()

    def go_on(self) -> None:
        """Starts the next step. The sequences must have the tokens of all steps but the one that is running."""
        self._arrays["positions"] += 1
        self._arrays["keys"] += KEY_STEP
        if len(self._arrays["edits"]):
            self._arrays["settings"][:] = [chooser.settings for chooser, _ in self._rows]
            edits = edits_of([chooser.edits(tokens, len(tokens)) for chooser, tokens in self._rows])
            self._inputs["edits"] = _tensors.input_tensor(edits, None, None)
        self._start()

    def collect(self) -> list[int]:
        """Waits for the tokens of the oldest step."""
        run, tokens = self._runs.popleft()
        self._native.finish_run(run)
        return tokens.tolist()  # type: ignore[no-any-return]

    def abandon(self) -> None:
        """Waits for the steps that were started, and forgets their tokens and their faults."""
        _drain(self._context)
        self._runs.clear()

    def _view(self, buffer: NDArray[np.int64]) -> _native.Tensor:
        return _native.Tensor.at_address(buffer.ctypes.data, _native.DType["int64"], [len(self._rows)], self._gpu)

    def _start(self) -> None:
        (_, self._inputs["tokens"]), (results, view) = self._turns
        self._runs.append((self._native.start_run(self._inputs, {"next_tokens": view}), results))
        self._turns.rotate()
