"""Checking an engine against the same network in FP32."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from temper import _native
from temper._build import BuildRequest
from temper._engine import Engine, host_tensors
from temper._network import Network
from temper._reports import Verification, verification_of
from temper._sources import Source


def verify(
    source: Source | Network | Engine,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    expected: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> Verification:
    """Runs an engine, and compares its outputs with those of the network in FP32 on the CPU.

    If they differ, the result names the first layer that overflows or diverges.

    Args:
        source: A model, which is built with `options`; or an engine or its file, which is compared with its own graph
            and weights in FP32. A quantised engine has no such reference, so it needs `expected`.
        inputs: Arrays on the host. Without `expected`, those that are left out are made up. For an engine with states,
            a list gives each step of a sequence; and without `expected`, a few steps follow from a single dict.
        expected: Outputs to compare with instead, at the last step.
        tolerance: By default `max_error`, or else what rounding to the engine's types is expected to stay within.
        options: The arguments of `build`.
    """
    if isinstance(source, Engine):
        if options:
            raise TypeError(f"verify() takes no build options with an Engine, but is given {', '.join(options)}")
        engine, model, settings = source, None, _native.BuildOptions()
    else:
        request = BuildRequest.of(source, options)
        engine, model, settings = request.open(), request.source, request.options
    wanted = host_tensors("expected output", expected)
    if isinstance(inputs, list | tuple) and all(isinstance(step, Mapping) for step in inputs):
        steps = [host_tensors("input", step, engine.inputs) for step in inputs]
    else:
        first = host_tensors("input", cast("Mapping[str, Any] | None", inputs), engine.inputs)
        steps = [first] if wanted else _native.make_up_steps(engine._native, first)
    return verification_of(_native.verify(engine._native, steps, wanted, tolerance, model, settings))
