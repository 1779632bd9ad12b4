"""The command line of `temper llm`."""

import argparse
import contextlib
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from temper._build import set_log_level
from temper._error import Error
from temper.llm._build import build, load
from temper.llm._chat import Conversation
from temper.llm._description import MOST_SEQUENCES
from temper.llm._extra import import_part
from temper.llm._model import LanguageModel
from temper.llm._sampling import Sampling, SettingError

log = logging.getLogger("temper.llm")

_OF_BUILDING = (
    *("revision", "precision", "quantize_weights", "quantize_activations", "max_length", "time_budget", "cache"),
    *("target", "target_cuda"),
)
_OF_RUNNING = ("device", "threads", "strict", "max_batch", "cache_tokens")
_OF_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed")


class _UsageError(Exception):
    pass


def _number(kind: Callable[[str], float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not (least <= value <= most and math.isfinite(value)):
            raise argparse.ArgumentTypeError(f"must be at least {least}" + (f" and at most {most}" * (most < math.inf)))
        return value

    return number


def _add_command(commands: Any, name: str, summary: str, model_form: str) -> Any:
    command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    command.add_argument(
        "model", metavar=model_form, help="A name on the Hugging Face hub, a folder, or a built engine"
    )
    add = command.add_argument_group("for a model").add_argument
    add("--revision", metavar="NAME", help="A branch, tag or commit on the hub")
    add("--precision", choices=["fp32", "tf32", "fp16", "bf16"], help="(default: fp32 on a CPU, 16 bits on a GPU)")
    add("--quantize-weights", choices=["int4", "int8", "fp8"], help="Round the weights, which speeds up decoding")
    add("--quantize-activations", action="store_const", const=True, help="On a CPU, round their activations to bytes")
    add("--max-length", type=_number(int, 2), metavar="N", help="Tokens in a sequence (default: the model's most)")
    add("--time-budget", type=_number(float, 0), metavar="SECONDS", help="For autotuning (default: 40)")
    add(
        "--cache", type=lambda text: text != "none" and text, metavar="FOLDER|none", help="Where built engines are kept"
    )
    add = command.add_argument_group("general").add_argument
    add("--device", metavar="auto|cpu|cuda|cuda:N", help="(default: auto)")
    add("--threads", type=_number(int, 0), metavar="N", help="On the CPU (default: all)")
    add("--strict", action="store_const", const=True, help="Fail instead of running slower")
    add("--ignore-plans", action="store_true", help="Use no machine code from an engine's file")
    add("-v", "--verbose", action="store_true", help="Log details")
    add("-q", "--quiet", action="store_true", help="Log only errors")
    return command.add_argument


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("temper llm", description="Build, chat with or serve a language model.")
    commands = parser.add_subparsers(dest="command", required=True)

    add = _add_command(commands, "build", "Build an engine, into the cache and perhaps a file", "MODEL")
    add("-o", "--output", metavar="FILE", help="The engine to write; it holds the tokeniser too")
    add("--target", metavar="sm_NN", help="Compile for a GPU that need not be here")
    add("--target-cuda", type=int, choices=[12, 13], help="The version of CUDA there")

    add = _add_command(commands, "chat", "Talk to a model", "MODEL")
    add("--prompt", metavar="TEXT", help="Print the answer to this, and exit; - reads it from standard input")
    add("--system", metavar="TEXT", help="The system message")
    add("--max-tokens", type=_number(int, 1), metavar="N", help="In an answer (default: as many as fit)")
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: the model's, as for the next four)")
    add("--top-k", type=int, metavar="K", help="Sample among this many tokens")
    add("--top-p", type=float, metavar="P", help="Sample among the likeliest tokens that have this probability")
    add("--min-p", type=float, metavar="P", help="Drop tokens below this fraction of the likeliest")
    add("--repetition-penalty", type=float, metavar="R", help="1 is none")
    add("--seed", type=int, metavar="N", help="Make the samples repeatable")
    add("--stop", action="append", metavar="TEXT", help="End an answer before this (repeatable)")

    add = _add_command(commands, "serve", "Serve a model over HTTP, by OpenAI's protocol", "[NAME=]MODEL")
    add("--host", default="127.0.0.1", help="The address to listen on (default: %(default)s)")
    add("--port", type=_number(int, 0, 65535), default=8000, metavar="N", help="0 takes a free one (default: 8000)")
    add("--token-file", metavar="FILE", help="Require the bearer token in this file")
    add("--max-batch", type=_number(int, 1, MOST_SEQUENCES), metavar="N", help="Sequences at a time (default: 32)")
    add("--max-queue", type=_number(int, 1), default=256, metavar="N", help="More requests, before 503 (default: 256)")
    add("--max-request-bytes", type=_number(int, 1), default=64 << 20, metavar="N", help="(default: %(default)s)")
    timeout = "To read a request, and again to wait for its turn (default: 30)"
    add("--timeout", type=_number(float, 0.001), default=30, metavar="SECONDS", help=timeout)
    add("--cache-tokens", type=_number(int, 2), metavar="N", help="The KV cache's size (default: it grows to 4 GiB)")
    return parser


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _open(name: str, arguments: argparse.Namespace) -> LanguageModel:
    building, running = _given(arguments, _OF_BUILDING), _given(arguments, _OF_RUNNING)
    if not os.path.isfile(name):  # noqa: PTH113  It does not raise for a name that is too long.
        with contextlib.redirect_stdout(sys.stderr):  # Whatever the libraries print is no part of an answer.
            return build(name, **building, **running, progress=not arguments.quiet)
    if building:
        raise _UsageError(f"--{next(iter(building)).replace('_', '-')} is for a model, but {name} is already built")
    return load(name, **running, ignore_plans=arguments.ignore_plans)


def _build(arguments: argparse.Namespace) -> None:
    if arguments.output is None and (arguments.target or arguments.cache is False):
        raise _UsageError("--output is needed, since the engine would not be cached")
    if arguments.output is not None:
        output = Path(arguments.output)
        if output.is_dir() or not output.parent.is_dir():
            raise Error(f"{output}: {'this is a folder' if output.is_dir() else 'there is no such folder'}", "file")
    model = _open(arguments.model, arguments)
    if arguments.output is not None:
        model.save(arguments.output)
    log.info("%s is built for %s, %s", model.name, model.engine.device, f"in {arguments.output or 'the cache'}")


def _chat(arguments: argparse.Namespace) -> None:
    sampling = _given(arguments, _OF_SAMPLING)
    try:
        Sampling(**sampling).validate(0)
    except SettingError as error:
        raise _UsageError(str(error)) from None
    model = _open(arguments.model, arguments)
    if not model.has_chat_template:
        log.info("the model has no chat template, so it continues your text")
    conversation = Conversation(model, arguments.system, sampling | _given(arguments, ("max_tokens", "stop")))
    if arguments.prompt is None:
        conversation.run()
    else:
        conversation.answer(sys.stdin.read() if arguments.prompt == "-" else arguments.prompt)


def _read_token(path: str) -> str:
    try:
        words = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf").split()
    except OSError:
        raise Error(f"{path}: the token file cannot be read", "file") from None
    if len(words) != 1 or not all(0x20 < byte < 0x7F for byte in words[0]):
        raise Error(f"{path}: the token file must hold one word of printable ASCII")
    return words[0].decode()


def _serve(arguments: argparse.Namespace) -> None:
    server = import_part("_server")
    name, _, source = arguments.model.partition("=")
    if not source or Path(arguments.model).exists():  # A file's own name may hold "=".
        name, source = None, arguments.model
    token = None if arguments.token_file is None else _read_token(arguments.token_file)
    with server.listen(arguments.host, arguments.port) as listener:
        model = _open(source, arguments)
        "".join(model.generate([0], max_tokens=1))  # The first run pages the weights in.
        names = [name] if name else [model.name, source, *([Path(source).stem] if Path(source).is_file() else [])]
        options = server.Options(names, token, arguments.max_queue, arguments.max_request_bytes, arguments.timeout)
        server.serve(model, listener, options, lambda url: log.info("%s is ready, listening on %s", names[0], url))


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"temper: {level}{record.message}"


def _set_up_output(arguments: argparse.Namespace) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.ERROR if arguments.quiet else logging.INFO)
    log.propagate = False
    set_log_level("error" if arguments.quiet else "debug" if arguments.verbose else "warning")
    for stream in (sys.stdin, sys.stdout):
        if stream is not None and not stream.isatty():  # Files and pipes hold UTF-8, whatever the locale.
            stream.reconfigure(encoding="utf-8-sig" if stream is sys.stdin else "utf-8")  # type: ignore[union-attr]


def run(line: Sequence[str]) -> int:
    """Returns the exit status."""
    parser = _parser()
    arguments = parser.parse_args(line)
    _set_up_output(arguments)
    try:
        {"build": _build, "chat": _chat, "serve": _serve}[arguments.command](arguments)
    except _UsageError as error:
        parser.error(str(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again as it exits.
        return 1
    except (Error, OSError, UnicodeError) as error:
        log.error("%s", error)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
