"""Running a piece of a test in a child process, under limits, so that a crash or a hang is only that test's failure."""

import os
import resource
import signal
import traceback
import warnings
from pathlib import Path

import temper


def outcome_of(body, *, seconds=20, memory_bytes=1 << 30, file_bytes=None):
    """ "ok", "<code>: <message>" for a temper.Error, or a description of how else the child ended.

    It may use `seconds` of processor time, and `memory_bytes` of address space more than this process has.
    """
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About threads. The child needs none of the parent's.
        child = os.fork()
    if child == 0:
        try:
            _limit(seconds, memory_bytes, file_bytes)
            os.write(writer, _run(body).encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, errors="replace") as pipe:
        outcome = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return outcome if status >= 0 else f"killed by {signal.Signals(-status).name}"


def is_clean(outcome):
    return outcome == "ok" or outcome.startswith(("invalid_", "unsupported", "out_of_memory", "missing_plugin"))


def _limit(seconds, memory_bytes, file_bytes):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + memory_bytes,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes,) * 2)


def _run(body):
    try:
        body()
    except temper.Error as error:
        return f"{error.code}: {error}"
    except BaseException:
        return traceback.format_exc()
    return "ok"
