"""The packages of the extra `[llm]`. Each is imported by the first module that needs it."""

import importlib
import importlib.util
from types import ModuleType

from temper._error import Error

_NEEDS = {
    "_compile": ("torch", "transformers", "tqdm"),
    "_server": ("starlette", "uvicorn"),
    "_source": ("huggingface_hub",),
    "_tokenizer": ("tokenizers", "jinja2"),
}


def import_part(name: str) -> ModuleType:
    """A module of this package, or an error that says what to install."""
    if missing := [package for package in _NEEDS[name] if importlib.util.find_spec(package) is None]:
        raise Error(f"language models need {', '.join(missing)}: run pip install 'temper-rt[llm]'", "unsupported")
    return importlib.import_module(f"temper.llm.{name}")
