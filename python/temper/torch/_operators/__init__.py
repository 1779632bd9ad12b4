"""PyTorch's operators, each written with ONNX's. Importing a module here registers its converters."""

from temper.torch._operators import (  # noqa: F401
    attention,
    complex_numbers,
    composites,
    counting,
    elementwise,
    indexing,
    matrices,
    norms,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
    special,
    vision,
    windows,
)
from temper.torch._operators.registry import COMPLEX_CONVERTERS, COMPOSITE_CONVERTERS, CONVERTERS

__all__ = ["COMPLEX_CONVERTERS", "COMPOSITE_CONVERTERS", "CONVERTERS"]
