#!/usr/bin/env python3
"""Write benchmark cases as FP32 ONNX files: `export.py FOLDER [CASE ...]`.

Beside CASE.onnx goes CASE.npz, with inputs and PyTorch's FP32 outputs for them, named as in the model.
"""

import argparse
import multiprocessing
import os
from pathlib import Path

from cases import CASES


def export_case(case: str, folder: Path) -> None:
    import numpy as np
    import torch
    from zoo import make_case

    torch.set_num_threads(1)
    model, inputs = make_case(case)
    program = torch.onnx.export(model, inputs, verbose=False)
    assert program is not None
    program.save(folder / f"{case}.onnx", external_data=True)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        result = model.to(device)(*(x.to(device) for x in inputs))
    outputs = result if isinstance(result, tuple) else (result,)
    graph = program.model.graph
    arrays = {f"output:{port.name}": y.cpu().numpy() for port, y in zip(graph.outputs, outputs, strict=True)}
    arrays |= {f"input:{port.name}": x.numpy() for port, x in zip(graph.inputs, inputs, strict=True)}
    np.savez(folder / f"{case}.npz", allow_pickle=False, **arrays)


def export_missing(cases: list[str], folder: Path) -> None:
    """Export, side by side, the cases that the folder does not have yet."""
    folder.mkdir(parents=True, exist_ok=True)
    missing = [(case, folder) for case in cases if not (folder / f"{case}.npz").exists()]
    if missing:
        with multiprocessing.get_context("spawn").Pool(min(len(missing), len(os.sched_getaffinity(0)))) as pool:
            pool.starmap(export_case, missing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=" ".join(CASES))
    args = parser.parse_args()
    export_missing(args.cases, args.folder)


if __name__ == "__main__":
    main()
