#!/usr/bin/env python3
"""Time BF16 on the CPU beside OpenVINO's default, PyTorch's BF16 and Temper's own FP32: `cpu_bf16.py [WORKLOAD ...]`.

OpenVINO's default is BF16 where the processor has it. PyTorch is eager, with channels-last images. Errors are against
ONNX Runtime in FP32. `bert_open` has an open batch and length, and runs one sequence of 128 tokens.
"""

import argparse
import importlib
import multiprocessing
import statistics
from pathlib import Path
from typing import Any

from cpu import Arrays, Run, add_timing_options, check, load_onnxruntime, load_openvino, take_turns_ms

import temper

WORKLOADS = ("bert_open", "resnet50", "yolo", "whisper_encoder")
PEERS = ("openvino", "torch", "fp32")
BERT_SIZES = {"batch": (1, 1, 32), "length": (8, 128, 512)}
YOLO_SIDE = 640
TOLERANCE = 5e-2


def make_workload(workload: str) -> tuple[Any, Any]:
    """A PyTorch module and its input."""
    import torch
    from yolo_network import make_detector, make_images
    from zoo import make_case

    if workload == "yolo":
        torch.manual_seed(0)
        return make_detector(YOLO_SIDE), make_images(1, YOLO_SIDE)
    model, (x,) = make_case(f"{workload.removesuffix('_open')}-b1")
    return model, x


def export(workload: str, folder: Path) -> None:
    """Beside the model goes its input, which is written last."""
    import numpy as np
    import torch

    torch.set_num_threads(1)
    model, x = make_workload(workload)
    is_open = workload == "bert_open"
    torch.onnx.export(
        model,
        (x.repeat(2, 1) if is_open else x,),
        folder / f"{workload}.onnx",
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=(dict(enumerate(BERT_SIZES)),) if is_open else None,
        verbose=False,
    )
    np.save(folder / f"{workload}.npy", x.numpy())


def load_torch(workload: str, threads: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    model, example = make_workload(workload)
    layout = torch.channels_last if example.dim() == 4 else torch.preserve_format
    model = model.to(torch.bfloat16).to(memory_format=layout)

    def run(inputs: Arrays) -> Arrays:
        x = torch.from_numpy(inputs["x"])
        with torch.inference_mode():
            y = model(x.to(torch.bfloat16, memory_format=layout) if x.is_floating_point() else x)
        return {"y": y.float().numpy()}

    return run


def build(workload: str, precision: str, args: argparse.Namespace) -> temper.Engine:
    return temper.build(
        args.models / f"{workload}.onnx",
        device="cpu",
        threads=args.threads,
        precision=precision,
        dims=BERT_SIZES if workload == "bert_open" else None,
        time_budget=args.time_budget,
        timing_cache=False,
    )


def load_peer(peer: str, workload: str, args: argparse.Namespace) -> Run:
    if peer == "openvino":
        path = args.models / f"{workload}.onnx"
        return load_openvino(importlib.import_module("openvino"), path, args.threads, only_fp32=False)
    return load_torch(workload, args.threads) if peer == "torch" else build(workload, "fp32", args).run


def measure(workload: str, engine: temper.Engine, args: argparse.Namespace) -> dict[str, float]:
    """Prints a row, and returns the speed-up over each peer."""
    import numpy as np

    inputs = {"x": np.load(args.models / f"{workload}.npy")}
    reference = load_onnxruntime(importlib.import_module("onnxruntime"), args.models / f"{workload}.onnx", args.threads)
    runs: dict[str, Run] = {"bf16": engine.run} | {peer: load_peer(peer, workload, args) for peer in args.peers}
    errors = check(workload, runs, inputs, reference(inputs), TOLERANCE)
    times = take_turns_ms(runs, inputs, args)
    print(f"| {workload} | {' | '.join(f'{times[name]:.2f} ({errors[name]:.1e})' for name in runs)} |", flush=True)
    return {peer: times[peer] / times["bf16"] for peer in args.peers}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    add_timing_options(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.models.mkdir(parents=True, exist_ok=True)
    missing = [(name, args.models) for name in args.workloads if not (args.models / f"{name}.npy").exists()]
    with multiprocessing.get_context("spawn").Pool(args.threads) as pool:
        pool.starmap(export, missing)

    print(f"| workload | {' | '.join(f'{name}, ms (error)' for name in ['Temper', *args.peers])} |")
    print("|---" * (2 + len(args.peers)) + "|")
    speedups = [measure(workload, build(workload, "bf16", args), args) for workload in args.workloads]
    for peer in args.peers:
        ratios = [speedup[peer] for speedup in speedups]
        print(
            f"over {peer}: a geometric mean of {statistics.geometric_mean(ratios):.2f}, and at least {min(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
