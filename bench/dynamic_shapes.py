#!/usr/bin/env python3
"""What open sizes cost on a GPU: BERT-base in FP16, for batch 1 to 32 and length 8 to 512, against fixed sizes."""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from encoder import SIZES, export_encoder

import temper


def inputs_of(batch: int, length: int) -> dict[str, Any]:
    return {"ids": np.full((batch, length), 2000), "mask": np.ones((batch, length), np.int64)}


def run_ms(engine: temper.Engine, inputs: dict[str, Any]) -> float:
    started = time.perf_counter()
    engine.run(inputs)
    return 1000 * (time.perf_counter() - started)


def memory_mib() -> tuple[int, int]:
    free, total = torch.cuda.mem_get_info()
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256, (total - free) >> 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where the model is exported to")
    parser.add_argument("--shapes", type=int, default=10_000, help="how many different shapes to run")
    args = parser.parse_args()
    model, sentences = export_encoder(args.models)
    best = {name: sizes[1] for name, sizes in SIZES.items()}
    dynamic, fixed = (temper.build(model, device="cuda", precision="fp16", dims=dims) for dims in (SIZES, best))
    for inputs, expected in sentences:
        (actual,) = dynamic.run(inputs).values()
        if not np.linalg.norm(actual - expected) <= 1e-2 * np.linalg.norm(expected):
            raise SystemExit(f"the output for {inputs['ids'].shape} is wrong")

    rounds = [[run_ms(engine, inputs_of(**best)) for engine in (dynamic, fixed)] for _ in range(200)]
    dynamic_ms, fixed_ms = np.median(rounds, axis=0)
    print(f"at the optimum: {dynamic_ms:.3f} ms against {fixed_ms:.3f} ms, or {dynamic_ms / fixed_ms:.2f} times")

    # The largest shape comes first, since the activations grow to the most that a run has needed.
    shapes = [(batch, length) for batch in range(1, 33) for length in range(8, 513)]
    order = [shapes[-1], *np.random.default_rng(0).permutation(shapes[:-1])][: args.shapes]
    extra_ms, memory = [], []
    for number, shape in enumerate(order):
        inputs = inputs_of(*shape)
        first_ms = run_ms(dynamic, inputs)
        if number % 20 == 0:
            extra_ms.append(first_ms - min(run_ms(dynamic, inputs) for _ in range(2)))
        if (number + 1) % max(len(order) // 5, 1) == 0:
            memory.append(memory_mib())
    print(f"a new shape costs {statistics.median(extra_ms):.1f} ms more, and at most {max(extra_ms):.1f} ms")
    print(f"host and GPU MiB after each fifth of {len(order)} shapes: {memory}")


if __name__ == "__main__":
    main()
