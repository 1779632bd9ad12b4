"""`temper llm chat`: a conversation on the terminal, or one answer."""

import contextlib
import importlib
import re
import sys
from typing import Any

from temper._error import Error
from temper.llm._model import LanguageModel

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _write(text: str) -> None:
    """A terminal would obey the escape sequences that a model can be talked into."""
    if sys.stdout.isatty():
        text = _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
    print(text, end="", flush=True)


class Conversation:
    """A model without a chat template continues each text by itself."""

    def __init__(self, model: LanguageModel, system: str | None, settings: dict[str, Any]) -> None:
        if system is not None and not model.has_chat_template:
            raise Error("the model has no chat template, so it takes no --system")
        self._model, self._settings = model, settings
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._messages = self._opening

    def answer(self, text: str) -> None:
        """A turn that fails, or is interrupted, is forgotten."""
        model, messages = self._model, [*self._messages, {"role": "user", "content": text}]
        start = (
            model.chat(messages, **self._settings)
            if model.has_chat_template
            else model.generate(text, **self._settings)
        )
        with start as generation:
            try:
                for piece in generation:
                    _write(piece)
            finally:
                print(flush=True)
        if generation.finish_reason == "length" and self._settings.get("max_tokens") is None:
            print(f"temper: warning: the answer ends at the limit of {model.max_length} tokens", file=sys.stderr)
        self._messages = [*messages, {"role": "assistant", "content": generation.text}]

    def run(self) -> None:
        """Each line of standard input is a turn."""
        if not sys.stdin.isatty():
            for line in filter(str.strip, sys.stdin):
                self.answer(line.rstrip("\r\n"))
            return
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # It gives `input` editing and a history.
        print("Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D quits.", file=sys.stderr)
        while (line := self._next_line()) is not None:
            try:
                if line.strip() == "/clear":
                    self._messages = self._opening
                elif line.strip():
                    self.answer(line)
            except KeyboardInterrupt:
                pass
            except Error as error:
                print(f"temper: error: {error}", file=sys.stderr)

    @staticmethod
    def _next_line() -> str | None:
        try:
            return input("> ")
        except EOFError:
            print()
            return None
