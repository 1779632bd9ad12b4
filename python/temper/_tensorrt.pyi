# Its names are TensorRT's, and are documented there.
from typing import Any

def __getattr__(name: str) -> Any: ...
