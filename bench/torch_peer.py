"""Time torch.compile on benchmark cases in FP16: the median of 200 CUDA-graph replays, with inputs on the GPU."""

import os
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, Lock

import torch
import torch.multiprocessing as mp
from networks import make_case

COMPILE_WAIT_SECONDS = 400


def capture(model: Callable[[torch.Tensor], object], x: torch.Tensor) -> torch.cuda.CUDAGraph:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            model(x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    return graph


def median_ms(graph: torch.cuda.CUDAGraph) -> float:
    for _ in range(30):
        graph.replay()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(200)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in events))


def kernel_count(graph: torch.cuda.CUDAGraph) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())


def time_case(case: str, everyone_ready: Barrier, gpu: Lock) -> dict[str, float]:
    try:
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        model, x = make_case(case)
        model, x = model.cuda().half(), x.cuda()
        if x.dim() == 4:
            model = model.to(memory_format=torch.channels_last)
            x = x.half().contiguous(memory_format=torch.channels_last)
        with gpu:  # cuDNN times its algorithms on this first run, and needs the card to itself
            capture(model, x)
        graph = capture(torch.compile(model, dynamic=False), x)
    finally:
        everyone_ready.wait(COMPILE_WAIT_SECONDS)
    with gpu:
        return {"median_ms": median_ms(graph), "kernels": kernel_count(graph)}


def time_cases(cases: list[str]) -> dict[str, dict[str, float]]:
    """The cases compile side by side, one process each, and are then timed one at a time."""
    os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    spawn = mp.get_context("spawn")
    with spawn.Manager() as shared, ProcessPoolExecutor(len(cases), spawn) as pool:
        everyone_ready, gpu = shared.Barrier(len(cases)), shared.Lock()
        results = {case: pool.submit(time_case, case, everyone_ready, gpu) for case in cases}
        return {case: result.result() for case, result in results.items()}
