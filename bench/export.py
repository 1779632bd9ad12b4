#!/usr/bin/env python3
"""Write benchmark cases as FP32 ONNX files: `export.py FOLDER [CASE ...]`."""

import argparse
import multiprocessing
import os
from pathlib import Path

from cases import CASES


def export_case(case: str, folder: Path) -> None:
    import torch
    from networks import make_case

    torch.set_num_threads(1)
    model, x = make_case(case)
    torch.onnx.export(model, (x,), folder / f"{case}.onnx", verbose=False)


def export_missing(cases: list[str], folder: Path) -> None:
    """Export, side by side, the cases that the folder does not have yet."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = [
        (case, folder) for case in cases if not (folder / f"{case}.onnx").exists()
    ]
    if missing:
        with multiprocessing.get_context("spawn").Pool(
            min(len(missing), len(os.sched_getaffinity(0)))
        ) as pool:
            pool.starmap(export_case, missing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "cases", nargs="*", default=CASES, metavar="CASE", help=" ".join(CASES)
    )
    args = parser.parse_args()
    export_missing(args.cases, args.folder)


if __name__ == "__main__":
    main()
