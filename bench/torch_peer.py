"""Time torch.compile on benchmark cases: the median of 200 CUDA-graph replays, with inputs on the GPU."""

import os
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, Lock

import torch
import torch.multiprocessing as mp
from zoo import Case, make_case

COMPILE_WAIT_SECONDS = 400
# The host takes up to 20 us to send a replay. Unless it is ahead of the GPU, that is what a shorter graph measures.
HEAD_START_CYCLES = 10**7


def on_gpu(case: Case, precision: str, channels_last: bool = True) -> Case:
    """Moves the model, and sets PyTorch to compute in that precision."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float16 if precision == "fp16" else torch.float32
    model = case[0].to("cuda", dtype)
    inputs = [x.to("cuda", dtype) if x.is_floating_point() else x.cuda() for x in case[1]]
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(inputs[0].dim())
    if channels_last and layout is not None:
        model, inputs[0] = model.to(memory_format=layout), inputs[0].contiguous(memory_format=layout)
    return model, tuple(inputs)


def capture(run: Callable[..., object], *inputs: torch.Tensor) -> torch.cuda.CUDAGraph:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run(*inputs)
    return graph


def median_ms(graph: torch.cuda.CUDAGraph) -> float:
    for _ in range(30):
        graph.replay()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(200)]
    torch.cuda._sleep(HEAD_START_CYCLES)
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


def time_case(case: str, precision: str, everyone_ready: Barrier, gpu: Lock) -> dict[str, float]:
    try:
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        model, inputs = on_gpu(make_case(case), precision)
        with gpu:  # cuDNN times its algorithms on this first run, and needs the card to itself
            capture(model, *inputs)
        graph = capture(torch.compile(model, dynamic=False), *inputs)
    finally:
        everyone_ready.wait(COMPILE_WAIT_SECONDS)
    with gpu:
        return {"median_ms": median_ms(graph), "kernels": kernel_count(graph)}


def time_cases(cases: list[str], precision: str) -> dict[str, dict[str, float]]:
    """The cases compile side by side, one process each, and are then timed one at a time."""
    os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    spawn = mp.get_context("spawn")
    with spawn.Manager() as shared, ProcessPoolExecutor(len(cases), spawn) as pool:
        everyone_ready, gpu = shared.Barrier(len(cases)), shared.Lock()
        results = {case: pool.submit(time_case, case, precision, everyone_ready, gpu) for case in cases}
        return {case: result.result() for case, result in results.items()}
