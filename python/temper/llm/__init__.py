"""Language models of `transformers`, with a paged KV cache, continuous batching and sampling on the device.

Only building imports PyTorch and `transformers`. A built model needs just `tokenizers` and `jinja2`.
"""

from temper.llm._build import build, load
from temper.llm._generation import Generation
from temper.llm._model import LanguageModel

__all__ = ["Generation", "LanguageModel", "build", "load"]
