"""One engine of a compiled piece, with the weights that are built into it.

On a GPU, a call launches first and checks afterwards, so that the checks take place while the engine runs. A run has no
effect but on its new outputs, so one that was wrong is simply dropped. That goes for Dynamo's guards too.
"""

import contextlib
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from temper._engine import Engine
from temper._error import Error
from temper._native import EarlyRun
from temper.torch import _checksums, _guards, _weights
from temper.torch._piece import Interface
from temper.torch._runner import PrebindingRunner, Runner

# Finding more would take about as long as the guards do.
_MOST_EARLY_INPUTS = 32
# After each run that is dropped, the next early one waits so many times longer, up to a limit in calls.
_BACKOFF = 8
_LONGEST_PAUSE = 4096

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
        self.references: list[object] = []
        """Weak ones, whose callbacks end this variant's life."""
        inputs = {index: order for index, order in interface.tensors if index not in digests}
        self._inputs_in = _picker(list(inputs))
        self._is_asynchronous = is_asynchronous(interface.device)
        kind = PrebindingRunner if self._is_asynchronous else Runner
        self._runner: Any = kind(engine, list(inputs.values()), [order for order, _ in interface.outputs])
        self._interface = interface
        self._devices = [device for _, device in interface.outputs]
        self._is_plain = not interface.sizes and not interface.numbers and set(self._devices) == {interface.device}
        self._may_launch_early = self._is_asynchronous and self._is_plain and len(inputs) <= _MOST_EARLY_INPUTS
        self._turn = threading.Lock()
        self.early_run = EarlyRun(list(inputs), self._runner.device.index)
        self._pause, self._next_pause = 0, _BACKOFF

    def run_if_current(self, arguments: Arguments) -> list[torch.Tensor] | None:
        """None if a weight may have changed."""
        with self._turn:
            watch, results = self.watch, self._take_early_results(arguments)
            if results is None and self._is_asynchronous:
                if watch is not None:
                    watch.begin()
                results = self._run(arguments)
            if watch is not None and not watch.is_intact(self.weights_in(arguments)):
                return None
            self.calls, self.alarms = self.calls + 1, 0
            self._offer_early_run()
            return self._run(arguments) if results is None else results

    def run(self, arguments: Arguments) -> list[torch.Tensor]:
        with self._turn:
            self.calls += 1
            results = self._take_early_results(arguments)
            if results is None:
                results = self._run(arguments)
            self._offer_early_run()
            return results

    def _offer_early_run(self) -> None:
        if self._pause:
            self._pause -= 1
        elif self._may_launch_early:
            self._runner.offer(self.early_run, self.watch and self.watch.checksums)

    def _take_early_results(self, arguments: Arguments) -> list[torch.Tensor] | None:
        if (launched := self.early_run.withdraw()) is None:
            return None
        results, is_for_this_call = launched
        if is_for_this_call and not _guards.are_skipped() and self._runner.adopt(self._inputs_in(arguments)):
            return results
        self._pause, self._next_pause = self._next_pause, min(self._next_pause * _BACKOFF, _LONGEST_PAUSE)
        with contextlib.suppress(Error):  # Nobody asked for that run, so its fault is none.
            self._runner.context.synchronize()
        return None

    def _run(self, arguments: Arguments) -> list[torch.Tensor]:
        if self._is_plain:
            return self._runner(self._inputs_in(arguments))  # type: ignore[no-any-return]
        sizes = [
            torch.empty(arguments[i], 0, dtype=torch.uint8, device=self._runner.device) for i in self._interface.sizes
        ]
        numbers = [torch.tensor(arguments[index], device="cpu") for index in self._interface.numbers]
        results = self._runner([*self._inputs_in(arguments), *sizes, *numbers])
        return [result.to(device) for result, device in zip(results, self._devices, strict=True)]
