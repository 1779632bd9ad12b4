"""One engine of a compiled piece, with the weights that are built into it.

On a GPU, a call launches first and checks afterwards, so that the checks take place while the engine runs. A run has no
effect but on its new outputs, so one that was wrong is simply dropped. That goes for Dynamo's guards too.
"""

import contextlib
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from temper._engine import Engine
from temper._error import Error
from temper._native import TensorFinder
from temper.torch import _checksums, _guards, _weights
from temper.torch._piece import Interface
from temper.torch._runner import PrebindingRunner, Runner

# Finding more would take about as long as the guards do.
_MOST_EARLY_INPUTS = 32
# After each run that is dropped, the next early one waits so many times longer, up to a limit in calls.
_BACKOFF = 8
_LONGEST_PAUSE = 4096

_tickets = itertools.count(1)

Arguments = Sequence[Any]


def is_asynchronous(device: str) -> bool:
    return device != "cpu"


def _picker(indices: Sequence[int]) -> Callable[[Arguments], Sequence[Any]]:
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class Variant:
    def __init__(self, engine: Engine, interface: Interface, digests: dict[int, str]) -> None:
        self.digests = digests
        self.weights_in = _picker(list(digests))
        self.watch: _weights.Watch | _checksums.Watch | None = None
        self.calls = self.alarms = 0
        inputs = {index: order for index, order in interface.tensors if index not in digests}
        self._inputs_in = _picker(list(inputs))
        self._is_asynchronous = is_asynchronous(interface.device)
        kind = PrebindingRunner if self._is_asynchronous else Runner
        self._runner: Any = kind(engine, list(inputs.values()), [order for order, _ in interface.outputs])
        self._interface = interface
        self._devices = [device for _, device in interface.outputs]
        self._is_plain = not interface.sizes and not interface.numbers and set(self._devices) == {interface.device}
        self._may_launch_early = self._is_plain and len(inputs) <= _MOST_EARLY_INPUTS
        self._turn = threading.Lock()
        self._early_results: list[torch.Tensor] | None = None
        self._early_error: Error | None = None
        self._ticket = self._pause = 0
        self._next_pause = _BACKOFF

    def launch_early(self, finders: Sequence[TensorFinder], scope: _guards.Scope) -> int | None:
        """For the call that Dynamo is about to check, which gets a ticket for the results.

        Only once all earlier runs have ended. Nothing is gained before that, and any fault is then this run's own.
        """
        if not self._may_launch_early or not self._turn.acquire(blocking=False):
            return None
        try:
            if self._early_results is not None:
                self._drop_early_run()
            if self._pause:
                self._pause -= 1
                return None
            if self._early_error is not None:
                return None
            checksums = self.watch and self.watch.checksums
            self._early_results = self._runner.try_to_repeat(self._inputs_in(finders), scope, checksums)
            if self._early_results is None:
                return None
            self._ticket = next(_tickets)
            return self._ticket
        except Error as error:  # The fault of an earlier run.
            self._early_error = error
        except torch.OutOfMemoryError:
            pass  # If the call comes, it tries again.
        finally:
            self._turn.release()
        return None

    def run_if_current(self, arguments: Arguments, ticket: int | None) -> list[torch.Tensor] | None:
        """None if a weight may have changed."""
        with self._turn:
            watch, results = self.watch, self._early_results
            if results is not None and ticket == self._ticket and self._was_launched_for(arguments):
                self._early_results = None
            elif self._is_asynchronous:
                if watch is not None:
                    watch.begin()
                results = self._run(arguments)
            if watch is not None and not watch.is_intact(self.weights_in(arguments)):
                return None
            self.calls, self.alarms = self.calls + 1, 0
            return self._run(arguments) if results is None else results

    def run(self, arguments: Arguments) -> list[torch.Tensor]:
        with self._turn:
            self.calls += 1
            return self._run(arguments)

    def _was_launched_for(self, arguments: Arguments) -> bool:
        return not _guards.are_skipped() and self._runner.had_inputs(self._inputs_in(arguments))

    def _drop_early_run(self) -> None:
        self._early_results = None
        self._pause, self._next_pause = self._next_pause, min(self._next_pause * _BACKOFF, _LONGEST_PAUSE)
        with contextlib.suppress(Error):  # Nobody asked for that run, so its fault is none.
            self._runner.context.synchronize()

    def _run(self, arguments: Arguments) -> list[torch.Tensor]:
        if self._early_results is not None:
            self._drop_early_run()
        if (error := self._early_error) is not None:
            self._early_error = None
            raise error
        if self._is_plain:
            return self._runner(self._inputs_in(arguments))  # type: ignore[no-any-return]
        sizes = [
            torch.empty(arguments[i], 0, dtype=torch.uint8, device=self._runner.device) for i in self._interface.sizes
        ]
        numbers = [torch.tensor(arguments[index], device="cpu") for index in self._interface.numbers]
        results = self._runner([*self._inputs_in(arguments), *sizes, *numbers])
        return [result.to(device) for result, device in zip(results, self._devices, strict=True)]
