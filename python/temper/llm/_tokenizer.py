"""From prompts and conversations to tokens, and back to text."""

import functools
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tokenizers

from temper._error import Error
from temper.llm._sampling import SettingError
from temper.llm._template import ChatTemplate

_ROLE = re.compile(r"[A-Za-z][A-Za-z_]*")


def _parse(content: str) -> Any:
    try:
        tokenizer = tokenizers.Tokenizer.from_str(content)
    except Exception as error:
        raise Error(f"the model's tokeniser cannot be read: {error}", "invalid_model") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _encode(tokenizer: Any, text: str, *, adds_special_tokens: bool = False) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"the text is not valid Unicode: it has {text[error.start]!a}") from None
    # Unlike `encode`, this lets other threads run.
    return list(tokenizer.encode_batch_fast([text], add_special_tokens=adds_special_tokens)[0].ids)


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_map_strings(change, key): _map_strings(change, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


def _plain_messages(messages: Any) -> list[dict[str, Any]]:
    """With each content as one string."""
    if not isinstance(messages, Sequence) or isinstance(messages, str) or not messages:
        raise SettingError(
            "messages", 'messages must be a list of one or more, such as {"role": "user", "content": "Hi"}'
        )
    plain = []
    for index, message in enumerate(messages):
        role, content = (message.get(key) if isinstance(message, Mapping) else None for key in ("role", "content"))
        if not isinstance(role, str) or not _ROLE.fullmatch(role):
            raise SettingError(f"messages[{index}].role", f'messages[{index}] needs a role, such as "user"')
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        texts = [
            part.get("text") if isinstance(part, Mapping) and part.get("type") == "text" else None for part in parts
        ]
        if not all(isinstance(text, str) for text in texts):
            raise SettingError(f"messages[{index}].content", f"messages[{index}] needs a content that is only text")
        plain.append({**message, "content": "".join(map(str, texts))})
    return plain


def _replacer(replacements: Mapping[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))) or "(?!)")
    return functools.partial(pattern.sub, lambda match: replacements[match[0]])


class _LiteralTokenizer:
    """For messages that spell control tokens. Those get secret names, which only the template's text is given."""

    def __init__(self, content: str, original: Any, controls: Mapping[int, str]) -> None:
        self._original, self._controls = original, controls
        secret = secrets.token_hex(12)
        names = {token: f"x{secret}n{token}x" for token in controls}
        stand_ins = {text: f"x{secret}s{token}x" for token, text in controls.items()}
        self.hide = _replacer(stand_ins)
        self._rename = _replacer(
            {controls[token]: name for token, name in names.items()} | {new: old for old, new in stand_ins.items()}
        )
        fields = json.loads(content)
        for entry in fields["added_tokens"]:
            entry["content"] = names.get(entry["id"], entry["content"])
        self._renamed = _parse(json.dumps(fields))
        self._original_ids = {
            self._renamed.token_to_id(entry["content"]): entry["id"] for entry in fields["added_tokens"]
        }
        self._renamed_controls = {self._renamed.token_to_id(name) for name in names.values()}
        self._unknown = fields["model"].get("unk_id", original.token_to_id(fields["model"].get("unk_token") or ""))

    def encode(self, rendered: str) -> list[int]:
        """`rendered` is from messages that went through `hide`."""
        tokens = []
        for token in _encode(self._renamed, self._rename(rendered)):
            # The vocabulary may have a control token as an ordinary piece too.
            if token in self._controls and token not in self._renamed_controls and token != self._unknown:
                tokens += [
                    piece.id for letter in self._controls[token] for piece in self._original.model.tokenize(letter)
                ]
            else:
                tokens.append(self._original_ids.get(token, token))
        return tokens


class Tokenizer:
    def __init__(self, tokenizer: str, chat_template: str | None, special_tokens: Mapping[str, Any]) -> None:
        self._content = tokenizer
        self._tokenizer = _parse(tokenizer)
        self._template = ChatTemplate(chat_template, special_tokens) if chat_template else None
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {token: each.content for token, each in added.items() if each.special}
        # Some models do not mark their turns' tokens as special.
        self._controls = self._special | {
            token: each.content
            for token, each in added.items()
            if each.content.startswith(("<", "[")) and each.content in (chat_template or "")
        }

    @functools.cached_property
    def longest_token(self) -> int:
        """No token stands for more characters than this."""
        return max(map(len, self._tokenizer.get_vocab()))

    @functools.cached_property
    def _literal(self) -> _LiteralTokenizer:
        return _LiteralTokenizer(self._content, self._tokenizer, self._controls)

    def encode(self, text: str) -> list[int]:
        """As `transformers` does: with the tokens that start a text, and with special tokens where it spells them."""
        return _encode(self._tokenizer, text, adds_special_tokens=True)

    def encode_chat(self, messages: Any, variables: Mapping[str, Any], check_size: Callable[[int], None]) -> list[int]:
        """What a message says is text, even if it spells the token that ends a turn.

        The assistant's own messages keep those tokens that are not special, such as `</think>`, which it wrote itself.
        `check_size` is called with a number of characters before they are tokenised.
        """
        if self._template is None:
            raise SettingError("messages", "the model has no chat template, so it can only continue a text")
        messages = _plain_messages(messages)
        rendered = self._template.render(messages, variables)
        check_size(len(rendered))
        protect = functools.partial(self._protected, controls=self._controls)
        spoken = [
            _map_strings(
                functools.partial(protect, controls=self._special) if each["role"] == "assistant" else protect, each
            )
            for each in messages
        ]
        given = _map_strings(protect, variables)
        if (spoken, given) == (messages, variables) and not self._has_disguised_controls(messages):
            return _encode(self._tokenizer, rendered)
        return self._literal.encode(self._template.render(spoken, given))

    def _protected(self, text: str, controls: Mapping[int, str]) -> str:
        return self._literal.hide(text) if any(control in text for control in controls.values()) else text

    def _has_disguised_controls(self, messages: Sequence[Mapping[str, Any]]) -> bool:
        """A normaliser may turn other characters into a special token's."""
        normalizer = self._tokenizer.normalizer
        if normalizer is None:
            return False
        texts = (normalizer.normalize_str(each["content"].encode(errors="replace").decode()) for each in messages)
        return any(control in text for text in texts for control in self._special.values())

    def decode(self, tokens: Sequence[int]) -> str:
        """Without special tokens."""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))
