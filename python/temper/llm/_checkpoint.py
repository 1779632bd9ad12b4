"""Reading a model, its tokeniser and its generation config with `transformers`."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from temper._error import Error
from temper.llm._packed import UnservableError
from temper.llm._source import Source
from temper.llm._tokenizer import Tokenizer

log = logging.getLogger("temper.llm")

_SAMPLING_FIELDS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
# Fields that would change the tokens, each with the value at which it does not.
_UNHONOURED_FIELDS = {
    "num_beams": 1,
    "typical_p": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "penalty_alpha": 0,
    "bad_words_ids": [],
    "stop_strings": [],
    "sequence_bias": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}


@contextlib.contextmanager
def _reading(source: Source, part: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise UnservableError(f"its {part} needs code that comes with it, which Temper never runs") from None
        code = "file" if isinstance(error, OSError) else "invalid_model"
        raise Error(f"{source.name}: transformers cannot read the {part}: {error}", code) from error


def _from_pretrained(reader: Any, source: Source, part: str, **options: Any) -> Any:
    with _reading(source, part):
        return reader.from_pretrained(source.location, revision=source.commit, trust_remote_code=False, **options)


def read_config(source: Source) -> Any:
    config = _from_pretrained(transformers.AutoConfig, source, "configuration")
    if getattr(config, "is_encoder_decoder", False):
        raise UnservableError(f'"{config.model_type}" is an encoder-decoder, and only decoders are supported')
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UnservableError(f'"{config.model_type}" is not a causal language model')
    if getattr(config, "quantization_config", None):
        raise UnservableError("its weights are already quantised; build the original with --quantize-weights")
    return config


def read_model(source: Source, dtype: torch.dtype) -> Any:
    """Weights that are stored in `dtype` stay mapped from their files."""
    options = {
        "dtype": dtype,
        "attn_implementation": "eager",
        "experts_implementation": "eager",
        "output_loading_info": True,
    }
    model, report = _from_pretrained(transformers.AutoModelForCausalLM, source, "model", **options)
    if missing := sorted(report["missing_keys"]):  # The library has made them up.
        raise Error(
            f"{source.name}: the checkpoint lacks {len(missing)} weights, such as {missing[0]}", "invalid_model"
        )
    return model.eval()


def read_tokenizer(source: Source) -> dict[str, Any]:
    """Its fields of a `Description`. They are tried against the library, since they will be used without it."""
    theirs = _from_pretrained(transformers.AutoTokenizer, source, "tokeniser")
    if not hasattr(theirs, "backend_tokenizer"):
        raise UnservableError(f"its tokeniser, {type(theirs).__name__}, has no form as a tokenizer.json")
    template = theirs.chat_template
    fields = {
        "tokenizer": theirs.backend_tokenizer.to_str(),
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "special_tokens": dict(theirs.special_tokens_map),
    }
    ours, text = Tokenizer(**fields), "Hello, world!  It's 2024.\n"
    if all(token in theirs.all_special_ids for token in ours.encode(text)):
        raise Error(f"{source.name}: there is no tokeniser with the model", "invalid_model")
    if ours.encode(text) != theirs.encode(text):
        raise UnservableError(f"its tokeniser, {type(theirs).__name__}, does more than its tokenizer.json says")
    return fields


def generation_fields(model: Any) -> dict[str, Any]:
    """Those of a `Description` that come from the generation config."""
    config = model.generation_config
    for name, neutral in _UNHONOURED_FIELDS.items():
        if getattr(config, name, None) not in (None, neutral):
            log.warning("the model's generation config sets %s, which Temper does not apply", name)
    defaults = {name: getattr(config, name) for name in _SAMPLING_FIELDS if getattr(config, name, None) is not None}
    if defaults.get("top_k", 0) < 0:  # Other servers write it so.
        del defaults["top_k"]
    stop_tokens = config.eos_token_id
    return {
        "stop_tokens": [stop_tokens] if isinstance(stop_tokens, int) else list(stop_tokens or ()),
        "defaults": defaults,
        "samples_by_default": bool(config.do_sample),
    }
