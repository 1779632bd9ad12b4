#!/usr/bin/env python3
"""What `torch.compile(backend="temper", options={"precision": "fp16"})` costs beside a plain engine, on a GPU.

`prepare` builds the plain engines and warms Temper's cache, and `prepare-peer` warms that of PyTorch's own back end.
Both sides have the same model and inputs. `calls` then times calls, and `first` and `first-peer` how long a new
process waits for its first answer. The case `tiny` is one small layer. Processes that time calls take turns.
"""

import argparse
import fcntl
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch_peer import on_gpu
from zoo import Case, make_case

TOLERANCE = 1e-2
Call = Callable[[], object]


def case_of(name: str) -> Case:
    torch.manual_seed(0)
    return (torch.nn.Linear(64, 64).eval(), (torch.randn(8, 64),)) if name == "tiny" else make_case(name)


def as_timed(case: Case, args: argparse.Namespace) -> Case:
    return on_gpu(case, "fp32", channels_last=False) if args.float32 else on_gpu(case, "fp16")


def engine_file(name: str, args: argparse.Namespace) -> Path:
    return Path(args.folder, f"{name}-{'fp32' if args.float32 else 'fp16'}.temper")


def compiled(model: Any, args: argparse.Namespace) -> Any:
    options = {"precision": "fp16", "fallback": False, "time_budget": args.time_budget, "cache": args.folder / "cache"}
    return torch.compile(model, backend="temper", options=options | {"freeze_weights": args.freeze_weights})


def require_close(name: str, actual: torch.Tensor, expected: torch.Tensor) -> float:
    error = float((actual.float() - expected.float()).norm() / expected.float().norm())
    if not error < TOLERANCE:
        raise SystemExit(f"{name}: the outputs are wrong")
    return error


def prepare(name: str, args: argparse.Namespace) -> None:
    import temper

    model, inputs = case_of(name)
    expected = model.cuda()(*(x.cuda() for x in inputs))
    model, inputs = as_timed((model, inputs), args)
    options: dict[str, Any] = {} if args.float32 else {"io_layout": "channels-last"}
    options |= {"precision": "fp16", "device": "cuda", "time_budget": args.time_budget}
    temper.build(model, example_inputs=inputs, **options).save(engine_file(name, args))
    print(f"{name}: error {require_close(name, compiled(model, args)(*inputs), expected):.1e}")


def latencies_us(*calls: Call) -> list[float]:
    """The median time of each call with a wait for its result. They take turns, so that drift affects all alike.

    A turn's first calls are left out, since they find another's code and weights in the caches.
    """
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(20):
        for call, own in zip(calls, times, strict=True):
            for number in range(16):
                start = time.perf_counter()
                call()
                torch.cuda.synchronize()
                if number >= 4:
                    own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e6 for own in times]


def stream_ms(*calls: Call) -> list[float]:
    """The median time of each call among 50 in a row. They take turns too."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(9):
        for call, own in zip(calls, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(50):
                call()
            torch.cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e3 / 50 for own in times]


def dynamo_alone(model: Any, launch: Call, result: torch.Tensor) -> tuple[Any, Any]:
    """Back ends that do nothing but `launch`. One does when it is called, and one when Dynamo begins its guards."""
    from temper.torch import _guards

    def late(*_: Any) -> Callable[..., Any]:
        return lambda *_: (launch(), result)[1:]

    def early(*_: Any) -> Callable[..., Any]:
        _guards.check_first(lambda _: launch() is None)
        return lambda *_: (result,)

    return torch.compile(model, backend=late), torch.compile(model, backend=early)


def calls(name: str, args: argparse.Namespace) -> None:
    import temper

    model, inputs = as_timed(case_of(name), args)
    engine = temper.load(engine_file(name, args), device="cuda")
    fast = compiled(model, args)
    expected = torch.empty_like(fast(*inputs))

    context, stream = engine.create_context(), torch.cuda.current_stream().cuda_stream
    given = {info.name: x for info, x in zip(engine.inputs, inputs, strict=True)}
    context.run(given, out={engine.outputs[0].name: expected}, stream=stream)
    bare = functools.partial(context._native.enqueue, stream)
    late, early = dynamo_alone(model, bare, expected)
    sides = [bare, *(functools.partial(each, *inputs) for each in (late, early, fast))]
    for call in sides:
        call()

    with (args.folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        engine_ms, call_ms = stream_ms(bare, sides[-1])
        bare_us, late_us, early_us, call_us = latencies_us(*sides)
    require_close(name, fast(*inputs), expected)
    print(
        f"{name:16} engine {engine_ms:.4f} ms, compiled {call_ms:.4f} ms ({call_ms / engine_ms - 1:+.1%}); a call that "
        f"is waited for adds {call_us - bare_us:.0f} us to the engine's {bare_us:.0f}: {early_us - bare_us:.0f} in "
        f"Dynamo and {call_us - early_us:.0f} in the back end. Launched after its guards, Dynamo alone adds "
        f"{late_us - bare_us:.0f}"
    )


def first(name: str, args: argparse.Namespace) -> None:
    model, inputs = as_timed(case_of(name), args)
    torch.backends.cudnn.benchmark = False
    torch.cuda.synchronize()
    start = time.perf_counter()
    (torch.compile(model) if args.stage.endswith("peer") else compiled(model, args))(*inputs)
    torch.cuda.synchronize()
    print(f"{name:16} {args.stage}: {time.perf_counter() - start:.2f} s")


def main() -> None:
    stages = {"prepare": prepare, "prepare-peer": first, "calls": calls, "first": first, "first-peer": first}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("cases", nargs="*", default=["tiny", "resnet50-b1", "resnext-b8", "unet-b1", "esrgan-b1"])
    parser.add_argument("--folder", type=Path, default=Path("build/torch_compile"))
    parser.add_argument("--time-budget", type=float)
    parser.add_argument("--freeze-weights", action=argparse.BooleanOptionalAction)
    parser.add_argument("--float32", action="store_true", help="leaves the model and its inputs in FP32, row-major")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in args.cases:
            torch.compiler.reset()
            stages[args.stage](name, args)


if __name__ == "__main__":
    main()
