"""Engines in Ray Data and Ray Serve. It needs the extra `temper-rt[ray]`.

Each worker loads the engine once, on the best device that Ray gave it, so one file serves CPUs and GPUs together.
"""

import asyncio
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import ray

import temper

__all__ = ["Predictor", "deployment", "share"]


def share(engine: "temper.Engine | bytes | str | os.PathLike[str]") -> "ray.ObjectRef":
    """Puts an engine into Ray's object store, for workers that cannot read its file. Each node fetches it once."""
    if isinstance(engine, temper.Engine):
        engine = engine.serialize()
    content = engine if isinstance(engine, bytes) else Path(engine).read_bytes()
    return ray.put(np.frombuffer(content, np.uint8))


def _load(engine: Any, device: str | None, threads: int | None) -> temper.Engine:
    if ray.is_initialized() and ray.get_runtime_context().get_actor_id() is not None:
        resources = ray.get_runtime_context().get_assigned_resources()
        device = device or ("auto" if resources.get("GPU") else "cpu")
        threads = threads or max(1, math.floor(resources.get("CPU", 1)))
    if isinstance(engine, ray.ObjectRef):
        engine = ray.get(engine)
    if isinstance(engine, temper.Engine):
        engine = engine.serialize()
    source = engine.tobytes() if isinstance(engine, np.ndarray) else engine
    return temper.load(source, device=device or "auto", threads=threads or 0)


def _stack(column: Any) -> Any:
    """Ray gives a column of lists as an array of objects. The rows of one batch must agree in length."""
    array = np.asarray(column)
    if array.dtype != object:
        return array
    if len({np.shape(row) for row in array}) > 1:
        raise temper.Error("the rows of a batch have different shapes; pad them to one length first")
    return np.stack(list(array))


def _join(results: list[Any]) -> Any:
    """One output of several rows as a column. Where its shape depends on the data, that is an array of objects."""
    rows = [result[0] for result in results] if all(result.shape[:1] == (1,) for result in results) else results
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else np.fromiter(rows, object, len(rows))


class Predictor:
    """A class for `Dataset.map_batches`: `map_batches(Predictor, fn_constructor_args=[engine], concurrency=N)`.

    `engine` is a path that every worker can read, the result of `share`, an `Engine`, or its bytes. Columns named as
    the engine's inputs go in. The result has the engine's outputs and the batch's other columns.

    Which rows share a batch is Ray's choice. So unless the engine's graph proves that they do not affect each other,
    they run one by one. An engine whose batch is fixed at several rows gets the batch as it is.
    """

    def __init__(self, engine: Any, *, device: str | None = None, threads: int | None = None) -> None:
        self.engine = _load(engine, device, threads)
        takes_one_row = all(
            info.shape and (info.shape[0] == 1 or isinstance(info.shape[0], str)) for info in self.engine.inputs
        )
        self._runs_rows_apart = takes_one_row and self.engine.obstacle_to_batching is not None

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        names = {info.name for info in self.engine.inputs}
        inputs = {name: _stack(batch[name]) for name in names if name in batch}
        outputs = self._run_apart(inputs) if self._runs_rows_apart else self.engine.run(inputs)
        return {name: column for name, column in batch.items() if name not in names} | outputs

    def _run_apart(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        count = max(map(len, inputs.values()), default=0)
        if count < 2:
            return self.engine.run(inputs)
        rows = [self.engine.run({name: x[i : i + 1] for name, x in inputs.items()}) for i in range(count)]
        return {name: _join([row[name] for row in rows]) for name in rows[0]}


class _Replica:
    def __init__(self, engine: Any, device: str | None, threads: int | None) -> None:
        self._engine = _load(engine, device, threads)

    async def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return await asyncio.to_thread(self._engine.run, inputs)

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import JSONResponse  # noqa: PLC0415 - only Ray Serve brings it

        try:
            inputs = await request.json()
            outputs = await self.run(inputs)
        except ValueError as error:
            return JSONResponse({"error": f"the body is not JSON: {error}"}, status_code=400)
        except temper.Error as error:
            return JSONResponse({"error": str(error)}, status_code=400 if error.code == "invalid_argument" else 500)
        return {name: array.tolist() for name, array in outputs.items()}


def deployment(engine: Any, *, device: str | None = None, threads: int | None = None, **options: Any) -> Any:
    """An application for `ray.serve.run`. `options` are those of `ray.serve.deployment`, such as `num_replicas`.

    Its handle has `run(inputs)`, as an engine does. Over HTTP it takes and gives a JSON object of nested lists by name.
    """
    from ray import serve  # noqa: PLC0415 - Ray Data's workers need not pay for this import

    return serve.deployment(**{"name": "temper", **options})(_Replica).bind(engine, device, threads)
