"""An engine as a PyTorch module."""

import json
from typing import Any

import torch

from temper._engine import Context, Engine
from temper._error import Error
from temper.torch import _signature
from temper.torch._emitter import torch_dtype
from temper.torch._runner import Runner
from temper.torch._signature import Tree


class Module(torch.nn.Module):
    """Is called as the model was that `engine` was built from, and returns what that returned.

    An engine that is not from PyTorch takes its inputs in order or by name, and gives one output or a tuple of them.
    Results are on the device of the arguments, and have no gradients. States last from call to call.

    Args:
        engine: From `temper.build` or `temper.load`.
        like: Has the attributes that this module lacks, for a pipeline that needs more of the model than its `config`.
    """

    def __init__(self, engine: Engine, like: Any = None) -> None:
        super().__init__()
        if not isinstance(engine, Engine):
            raise Error(f"a Module is made of an Engine, not of a {type(engine).__name__}: see temper.build")
        self.engine = engine
        self.__dict__["_like"] = like  # Not a submodule.
        self._signature = _signature_of(engine)
        self._ports = [(info.name, torch_dtype(info.dtype)) for info in engine.inputs]
        self._output_names = [info.name for info in engine.outputs]
        result = self._signature["result"]
        self._gives_fields = any(isinstance(key, str) for key in result.get("keys", ())) and not result["is_tuple"]
        self._runner = Runner(engine)
        self.training = False
        if like is None and "config" in self._signature:
            self.config = _signature.Fields(self._signature["config"])

    def __getattr__(self, name: str) -> Any:
        like = self.__dict__.get("_like")
        is_borrowed = like is not None and not name.startswith("__") and hasattr(like, name)
        return getattr(like, name) if is_borrowed else super().__getattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.engine, self._like)

    @property
    def device(self) -> torch.device:
        return self._runner.device

    @property
    def dtype(self) -> torch.dtype:
        """That of the first input or output of floats which is no scalar."""
        dtypes = (torch_dtype(info.dtype) for info in (*self.engine.inputs, *self.engine.outputs) if info.shape)
        return next((dtype for dtype in dtypes if dtype.is_floating_point), torch.float32)

    @property
    def context(self) -> Context:
        """For `reset_states`, `read_states`, `write_states` and `synchronize`."""
        return self._runner.context

    def extra_repr(self) -> str:
        return repr(self.engine)

    @torch.compiler.disable
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = self._bind(args, kwargs)
        # Hugging Face's models take this only to choose between a tuple and a class for their results.
        wants_tuple = self._gives_fields and given.pop("return_dict", None) is False
        found = self._find_inputs(given)
        tensors = [self._as_input(name, found[name], dtype) for name, dtype in self._ports]
        device = next((x.device for x in found.values() if isinstance(x, torch.Tensor) and x.dim()), self.device)
        results = self._runner(tensors)
        if device.type == "cpu":
            self.context.synchronize()  # The copies would wait anyway, and this raises the run's own faults.
        if device != self._runner.device:
            results = [x.to(device) for x in results]
        outputs = dict(zip(self._output_names, results, strict=True))
        for output, name in self._signature["updates"].items():
            found[name].copy_(outputs[output])
        result = _signature.assemble(self._signature["result"], outputs)
        return tuple(result.values()) if wants_tuple and isinstance(result, dict) else result

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = self._signature["parameters"]
        if len(args) > len(names):
            raise Error(f"{len(args)} arguments are given by position, but the model has {names}")
        given = dict(zip(names, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise Error(f"argument {min(twice)} is given twice")
        return given | kwargs

    def _find_inputs(self, given: dict[str, Any]) -> dict[str, Any]:
        """An argument that the export left out must still have its default, which is taken for None if unknown."""
        arguments, defaults = self._signature["arguments"], self._signature.get("defaults", {})
        found: dict[str, Any] = {}
        for name, value in given.items():
            if name in arguments:
                _signature.collect(arguments[name], value, name, found)
            elif _signature.constant(value) != defaults.get(name, {"constant": None}):
                raise Error(f"argument {name} is given, but the engine was built without it, for {list(arguments)}")
        for name in arguments.keys() - given.keys() - ({"return_dict"} if self._gives_fields else set()):
            if arguments[name] != defaults.get(name, {"constant": None}):
                raise Error(f"argument {name} is missing; the engine was built for {list(arguments)}")
        return found

    def _as_input(self, name: str, value: Any, dtype: torch.dtype) -> torch.Tensor:
        if isinstance(value, bool | int | float):
            value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
        if not isinstance(value, torch.Tensor):
            raise Error(f'input "{name}" is a {type(value).__name__}, but must be a tensor')
        if value.requires_grad and torch.is_grad_enabled():
            raise Error(f'input "{name}" needs a gradient, which an engine cannot give: detach it, or use no_grad()')
        if value.dtype != dtype:
            is_narrowed = not dtype.is_floating_point and torch.promote_types(value.dtype, dtype) != dtype
            if is_narrowed or value.is_complex():
                raise Error(f'input "{name}" is {value.dtype}, but the engine was built for {dtype}')
            value = value.to(dtype)
        if not value.is_cpu and value.device != self._runner.device:
            value = value.to(self._runner.device)
        return value.resolve_neg() if value.is_neg() else value


def _signature_of(engine: Engine) -> Tree:
    """The model's, unless options such as `outputs` or `preprocessing` have given the engine other tensors."""
    inputs, outputs = ([info.name for info in infos] for infos in (engine.inputs, engine.outputs))
    if _signature.METADATA_KEY in engine.metadata:
        signature: Tree = json.loads(engine.metadata[_signature.METADATA_KEY])
        given = set().union(*map(_signature.port_names, signature["arguments"].values()))
        if given == set(inputs) and _signature.port_names(signature["result"]) | signature["updates"].keys() == set(
            outputs
        ):
            return signature
    results = [{"tensor": name} for name in outputs]
    return {
        "parameters": inputs,
        "arguments": {name: {"tensor": name} for name in inputs},
        "result": results[0] if len(results) == 1 else {"type": "builtins:tuple", "context": None, "children": results},
        "updates": {},
    }
