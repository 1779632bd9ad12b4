#!/usr/bin/env python3
"""What `torch.compile(backend="temper")` costs beside a plain engine, on a GPU in FP16.

`prepare` builds the plain engines and warms Temper's cache, and `prepare-peer` warms that of PyTorch's own back end.
`calls` then times calls, and `first` and `first-peer` how long a new process waits for its first answer. The case
`tiny` is one small layer. Processes that time calls take turns.
"""

import argparse
import fcntl
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch_peer import on_gpu
from zoo import Case, make_case

TOLERANCE = 1e-2


def case_of(name: str) -> Case:
    torch.manual_seed(0)
    return (torch.nn.Linear(64, 64).eval(), (torch.randn(8, 64),)) if name == "tiny" else make_case(name)


def compiled(model: Any, args: argparse.Namespace) -> Any:
    options = {
        "fallback": False,
        "freeze_weights": True,
        "time_budget": args.time_budget,
        "cache": args.folder / "cache",
    }
    return torch.compile(model, backend="temper", dynamic=False, options=options)


def prepare(name: str, args: argparse.Namespace) -> None:
    import temper

    model, inputs = case_of(name)
    options: dict[str, Any] = {"precision": "fp16", "io_type": "fp16", "io_layout": "channels-last"}
    engine = temper.build(model, example_inputs=inputs, device="cuda", time_budget=args.time_budget, **options)
    engine.save(args.folder / f"{name}.temper")
    expected = model.cuda()(*(x.cuda() for x in inputs))
    model, inputs = on_gpu((model, inputs), "fp16")
    error = float((compiled(model, args)(*inputs).float() - expected).norm() / expected.norm())
    print(f"{name}: error {error:.1e}")
    if not error < TOLERANCE:
        raise SystemExit(f"{name}: the outputs are wrong")


def host_us(call: Callable[[], object]) -> float:
    """The median time until a call returns, on an idle GPU."""
    times = []
    for _ in range(300):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def stream_ms(call: Callable[[], object]) -> float:
    """The median time of a call among 100 in a row."""
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 10


def latency_us(call: Callable[[], object]) -> float:
    return host_us(lambda: (call(), torch.cuda.synchronize()))


def calls(name: str, args: argparse.Namespace) -> None:
    import temper

    model, inputs = on_gpu(case_of(name), "fp16")
    engine = temper.load(args.folder / f"{name}.temper", device="cuda")
    fast = compiled(model, args)
    result = fast(*inputs)

    # The least that any back end could take: Dynamo's guards, and then the engine on tensors that are already bound.
    context, stream = engine.create_context(), torch.cuda.current_stream()
    given = {info.name: x for info, x in zip(engine.inputs, inputs, strict=True)}
    context.run(given, out={engine.outputs[0].name: result}, stream=stream)
    idle = torch.compile(model, backend=lambda *_: lambda *_: (result,), dynamic=False)
    idle(*inputs)

    with (args.folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        engine_ms = statistics.median(engine.time_runs(count=200))
        call_ms, call_us = stream_ms(lambda: fast(*inputs)), latency_us(lambda: fast(*inputs))
        dynamo_us = host_us(lambda: idle(*inputs))
        bare_us = latency_us(lambda: context._native.enqueue(stream.cuda_stream))
    print(
        f"{name:16} engine {engine_ms:.4f} ms, compiled {call_ms:.4f} ms ({call_ms / engine_ms - 1:+.1%}); a "
        f"call that is waited for takes {call_us:.0f} us: {bare_us:.0f} the engine, {dynamo_us:.0f} Dynamo, "
        f"{call_us - bare_us - dynamo_us:.0f} the back end"
    )


def first(name: str, args: argparse.Namespace) -> None:
    model, inputs = on_gpu(case_of(name), "fp16")
    torch.backends.cudnn.benchmark = False
    torch.cuda.synchronize()
    start = time.perf_counter()
    is_peer = args.stage.endswith("peer")
    (torch.compile(model, dynamic=False) if is_peer else compiled(model, args))(*inputs)
    torch.cuda.synchronize()
    print(f"{name:16} {args.stage}: {time.perf_counter() - start:.2f} s")


def main() -> None:
    stages = {"prepare": prepare, "prepare-peer": first, "calls": calls, "first": first, "first-peer": first}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("cases", nargs="*", default=["tiny", "resnext-b8", "convnext-b8", "video_r3d-b1"])
    parser.add_argument("--folder", type=Path, default=Path("build/torch_compile"))
    parser.add_argument("--time-budget", type=float)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in args.cases:
            stages[args.stage](name, args)


if __name__ == "__main__":
    main()
