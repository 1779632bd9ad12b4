"""The `temper` command, which is the program that the package holds, but for the parts that need Python."""

import importlib
import os
import signal
import sys
from pathlib import Path

from temper._error import Error
from temper._sources import import_torch_module, is_exported_program


def _position_of_exported_program(arguments: list[str]) -> int | None:
    if arguments[:1] not in (["build"], ["run"], ["bench"], ["inspect"], ["verify"]):
        return None
    for position, argument in enumerate(arguments[1:], 1):
        if arguments[position - 1] not in ("-o", "--output") and is_exported_program(argument):
            return position
    return None


def main() -> None:
    if sys.argv[1:2] == ["llm"]:
        sys.exit(importlib.import_module("temper.llm._command").run(sys.argv[2:]))
    program = Path(__file__).parent / "bin" / "temper"
    if position := _position_of_exported_program(sys.argv[1:]):
        try:
            sys.exit(import_torch_module("_command").run(program, sys.argv[1:], position))
        except (Error, OSError) as error:
            sys.exit(f"temper: {error}")
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(program, sys.argv)


if __name__ == "__main__":
    main()
