"""What an engine's metadata says of its language model, so that one file holds all that running it needs."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from temper._engine import Engine
from temper._error import Error

_KEY = "temper.llm"
_FORMAT = 1

MOST_SEQUENCES = 256
"""In one step of any engine."""

CHECKPOINT_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model", ".jinja", ".tiktoken")
"""Of the files in a model's folder that an engine may be built from."""


@dataclass(frozen=True)
class Description:
    name: str
    max_length: int
    """Of a prompt and its answer together, in tokens."""
    vocabulary_size: int
    step_tokens: int
    """The most tokens in one step. A longer prompt is run in chunks."""
    stop_tokens: list[int]
    defaults: dict[str, Any]
    """From the generation config, by the names of `Sampling`'s fields."""
    samples_by_default: bool
    chat_template: str | None
    special_tokens: dict[str, Any]
    """The template's variables, such as `eos_token`."""
    tokenizer: str
    """As tokenizer.json has it."""

    def as_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps({"format": _FORMAT, **asdict(self)})}

    @classmethod
    def of(cls, engine: Engine) -> "Description":
        text = engine.metadata.get(_KEY)
        if text is None:
            raise Error("the engine is not a language model: build one with `temper llm build` or temper.llm.build")
        try:
            fields = json.loads(text)
            if fields.pop("format") != _FORMAT:
                raise Error("the language model was built by a later version of Temper", "unsupported")
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Error(f'the engine\'s metadata "{_KEY}" is damaged: {error}', "damaged_engine") from None
