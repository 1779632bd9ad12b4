"""Temper for PyTorch: the back end of `torch.compile`, and engines that are called as their modules were.

`temper.build` takes modules and exported programs by itself.
"""

import torch

from temper.torch._backend import backend
from temper.torch._module import Module

# An installed package is found through its entry point. This is for one that is only on the path.
if "temper" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, "temper")

__all__ = ["Module", "backend"]
