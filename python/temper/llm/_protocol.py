"""The documents of OpenAI's API for chat and for text completions."""

import json
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from temper._error import Error
from temper.llm._generation import Generation
from temper.llm._model import LanguageModel, TooLongError
from temper.llm._sampling import SettingError, require_number

Document = dict[str, Any]

_SETTINGS = (
    *("max_tokens", "stop", "temperature", "top_p", "seed", "presence_penalty", "frequency_penalty", "logit_bias"),
    *("top_k", "min_p", "repetition_penalty"),
)
_COMMON = ("model", "stream", "stream_options", "user", *_SETTINGS)
_OF_CHAT = ("messages", "max_completion_tokens", "chat_template_kwargs", "safety_identifier")
# Clients send these unasked. Each is accepted with the values that ask for nothing.
_NEUTRAL_VALUES: dict[str, list[Any]] = {
    "n": [1],
    "best_of": [1],
    "echo": [False],
    "store": [False],
    "logprobs": [False],
    "top_logprobs": [0],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "parallel_tool_calls": [False, True],
    "modalities": [["text"]],
    "response_format": [{"type": "text"}],
    "service_tier": ["auto", "default"],
}
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_MOST_STOPS, _LONGEST_STOP = 16, 256


class RefusalError(Exception):
    """An answer with an error status."""

    def __init__(self, status: int, message: str, code: str | None = None, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.document = {"error": {"message": message, "type": kind, "param": parameter, "code": code}}


def refusal_of(error: Error) -> RefusalError:
    """For a failure of a generation that was accepted."""
    return RefusalError(503 if error.code == "out_of_memory" else 500, str(error), error.code)


def _unsupported(name: str) -> RefusalError:
    allowed = " or ".join(map(json.dumps, _NEUTRAL_VALUES.get(name, ())))
    message = f"{name[:80]} is {f'supported only as {allowed}' if allowed else 'not supported'}"
    return RefusalError(400, message, "unsupported_parameter", name[:80])


def _object(name: str, value: Any, known: Collection[str]) -> Document:
    """Without its nulls, which mean the same as absence."""
    if not isinstance(value, dict):
        raise SettingError(name, f"{name} must be a JSON object")
    given = {key: each for key, each in value.items() if each is not None}
    if unknown := [key for key, each in given.items() if key not in known and each != []]:
        raise _unsupported(f"{name}.{unknown[0]}")
    return {key: each for key, each in given.items() if key in known}


def _flag(document: Document, name: str) -> bool:
    value = document.get(name, False)
    if not isinstance(value, bool):
        raise SettingError(name, f"{name} must be true or false")
    return value


def _messages(given: Any) -> Any:
    messages = []
    for index, each in enumerate(given if isinstance(given, list) else ()):
        message = _object(f"messages[{index}]", each, ("role", "content", "name"))
        if not isinstance(message.get("role"), str) or message["role"] not in _ROLES:
            raise SettingError(f"messages[{index}].role", f"messages[{index}].role must be one of {', '.join(_ROLES)}")
        messages.append(message | {"role": _ROLES[message["role"]]})
    return messages


def _settings(request: Document) -> Document:
    settings = {name: request[name] for name in _SETTINGS if name in request}
    if (most := request.get("max_completion_tokens")) is not None:
        require_number("max_completion_tokens", most, 1, float("inf"), is_whole=True)
        if settings.setdefault("max_tokens", most) != most:
            raise SettingError("max_tokens", "max_tokens and max_completion_tokens differ")
    stops = settings.get("stop", [])
    stops = stops if isinstance(stops, list) else [stops]
    if len(stops) > _MOST_STOPS or any(isinstance(stop, str) and len(stop) > _LONGEST_STOP for stop in stops):
        raise SettingError("stop", f"stop may have {_MOST_STOPS} strings of up to {_LONGEST_STOP} characters")
    if isinstance(biases := settings.get("logit_bias"), dict):
        settings["logit_bias"] = {int(key) if key.isdecimal() and len(key) < 10 else key: biases[key] for key in biases}
    return settings


def require_model(name: Any, names: Collection[str]) -> None:
    if not isinstance(name, str) or name not in names:
        message = f"there is no model {json.dumps(name)[:200]}; this server has {json.dumps(next(iter(names)))}"
        raise RefusalError(404, message, "model_not_found", "model")


def _request(body: bytes, is_chat: bool) -> Document:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RefusalError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise RefusalError(400, "the body must be a JSON object")
    request = {name: value for name, value in document.items() if value is not None}
    known = (*_COMMON, *(_OF_CHAT if is_chat else ("prompt",)))
    for name, value in request.items():
        is_neutral = any(type(value) is type(each) and value == each for each in _NEUTRAL_VALUES.get(name, ()))
        if name not in known and not is_neutral:
            raise _unsupported(name)
    return request


@dataclass(frozen=True)
class Completion:
    """A request that has been accepted, and the documents of its answer."""

    generation: Generation
    is_chat: bool
    is_streamed: bool
    streams_usage: bool
    header: Document

    @classmethod
    def start(cls, model: LanguageModel, names: list[str], body: bytes, *, is_chat: bool) -> "Completion":
        """`names` are those that the model answers to, with its own first."""
        request = _request(body, is_chat)
        require_model(request.get("model", names[0]), names)
        try:
            is_streamed = _flag(request, "stream")
            options = _object("stream_options", request.get("stream_options", {}), ("include_usage",))
            streams_usage, settings = _flag(options, "include_usage"), _settings(request)
            if is_chat:
                variables = request.get("chat_template_kwargs")
                generation = model.chat(_messages(request.get("messages")), template_variables=variables, **settings)
            else:
                generation = model.generate(_one_prompt(request.get("prompt")), **settings)
        except TooLongError as error:
            raise RefusalError(
                400, str(error), "context_length_exceeded", "messages" if is_chat else "prompt"
            ) from None
        except (Error, RecursionError) as error:
            raise RefusalError(400, str(error), "invalid_value", getattr(error, "setting", None)) from None
        kind = "text_completion" if not is_chat else "chat.completion.chunk" if is_streamed else "chat.completion"
        identifier = f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}"
        header = {"id": identifier, "object": kind, "created": int(time.time()), "model": names[0]}
        return cls(generation, is_chat, is_streamed, streams_usage, header)

    def _usage(self) -> Document:
        prompt, answer = len(self.generation.prompt_tokens), len(self.generation.tokens)
        return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}

    def _document(self, choice: Document, finish_reason: str | None) -> Document:
        return self.header | {"choices": [{"index": 0, **choice, "logprobs": None, "finish_reason": finish_reason}]}

    def whole(self) -> Document:
        text = self.generation.text
        choice: Document = {"message": {"role": "assistant", "content": text}} if self.is_chat else {"text": text}
        return self._document(choice, self.generation.finish_reason) | {"usage": self._usage()}

    def _chunk(self, delta: Document, finish_reason: str | None = None) -> Document:
        choice = {"delta": delta} if self.is_chat else {"text": delta.get("content", "")}
        return self._document(choice, finish_reason) | ({"usage": None} if self.streams_usage else {})

    def first_chunks(self) -> list[Document]:
        return [self._chunk({"role": "assistant", "content": ""})] if self.is_chat else []

    def chunk(self, piece: str) -> Document:
        return self._chunk({"content": piece})

    def last_chunks(self) -> list[Document]:
        usage = [self.header | {"choices": [], "usage": self._usage()}] if self.streams_usage else []
        return [self._chunk({}, self.generation.finish_reason), *usage]


def _one_prompt(prompt: Any) -> Any:
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
        return prompt[0]
    if not isinstance(prompt, str | list) or (isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)):
        raise SettingError("prompt", "prompt must be one string, or one list of tokens")
    return prompt
