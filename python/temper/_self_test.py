"""Checking each tactic of a device on small models."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from temper import _native
from temper._reports import _copied


@dataclass(frozen=True)
class TacticCheck:
    tactic: str
    verdict: str
    """One of "passed", "failed" and "not applicable"."""
    detail: str
    """How close the results were, what went wrong, or why the tactic does not apply."""


@dataclass(frozen=True)
class SelfTest:
    """It is true if nothing failed."""

    passed: bool
    checks: list[TacticCheck]
    report: str
    """To be pasted into a bug report. It has versions and the names of processors, but no path, user or host."""

    def __bool__(self) -> bool:
        return self.passed


def self_test(
    device: str = "auto", tactics: str | Iterable[str] = (), command: str | os.PathLike[str] | None = None
) -> SelfTest:
    """Checks each tactic against the reference evaluator, in a process of its own: `temper doctor --self-test`.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" does not pass over a GPU that cannot be used.
        tactics: By default, all that the device has.
        command: The `temper` command that those processes run. By default, the package's.
    """
    names = [tactics] if isinstance(tactics, str) else list(tactics)
    native = _native.self_test(device, names, os.fspath(command or Path(__file__).parent / "bin" / "temper"))
    return _copied(SelfTest, native, checks=[_copied(TacticCheck, check) for check in native.checks])
