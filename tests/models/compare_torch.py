"""Builds each of `architectures.py` into one engine, and compares it with PyTorch at two sizes.

PYTHONPATH=build/python python tests/models/compare_torch.py [--device cuda] [--compile] [--jobs N] [NAME ...]
"""

import argparse
import logging
import math
import multiprocessing
import signal
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from architectures import ARCHITECTURES, Like, randomise
from torch.utils._pytree import tree_leaves, tree_map_only

import temper
import temper.torch

TOLERANCE = 1e-4
MOST_CPU_SECONDS = 45  # PyTorch's reasoning about symbolic sizes can take hours.


def relative_error(actual, expected):
    """The largest of any output: its largest difference, over its largest magnitude."""
    errors = []
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(theirs, torch.Tensor):
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                return math.inf
            difference = (ours.cpu().double() - theirs.double()).abs().max() / theirs.abs().max().clamp(min=1e-30)
            errors.append(difference.nan_to_num(math.inf).item())
    return max(errors)


@torch.no_grad()
def errors_of(name, device, compiles):
    torch.manual_seed(0)
    model, forms = ARCHITECTURES[name]()
    first, second, other = (tree_map_only(Like, lambda like, k=k: like.make(k), forms) for k in (0, 1, 0))
    randomise(model, other)
    expected = [model(**first), model(**second)]
    assert relative_error(model(**other), expected[0]) > 100 * TOLERANCE, "the inputs hardly matter to the outputs"
    if compiles:
        torch.compiler.reset()
        options = {"time_budget": 0, "cache": False, "fallback": False}
        run = torch.compile(model.to(device), backend="temper", options=options)
    else:
        shapes = {key: form.dynamic_axes() if isinstance(form, Like) else None for key, form in forms.items()}
        engine = temper.build(
            model, example_inputs=first, dynamic_shapes=shapes, device=device, threads=1, time_budget=0
        )
        assert type(temper.torch.Module(engine)(**first)) is type(expected[0])
        run = temper.torch.Module(temper.load(engine.serialize(), device=device, threads=1))
    given = tree_map_only(torch.Tensor, lambda x: x.to(device), (first, second))
    return [relative_error(run(**arguments), wanted) for arguments, wanted in zip(given, expected, strict=True)]


def report(name, device, compiles):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGPROF, lambda *_: sys.exit(f"over {MOST_CPU_SECONDS} s"))
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    start = time.process_time()
    try:
        errors = errors_of(name, device, compiles)
    except (Exception, SystemExit) as error:
        return math.inf, f"{type(error).__name__}: {str(error)[:1000]}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return max(errors), "{:8.1e} {:8.1e} {:5.1f} s".format(*errors, time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as timm/sam, sam or timm")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="through torch.compile, with nothing left to PyTorch")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    names = [name for name in ARCHITECTURES if not given.names or {name, *name.split("/")} & set(given.names)]
    passed = []
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, outcome in [(name, pool.submit(report, name, given.device, given.compile)) for name in names]:
            error, text = outcome.result()
            passed += [error] if error <= TOLERANCE else []
            print(f"{name:26} {'ok    ' if error <= TOLERANCE else 'FAILED'} {text}", flush=True)
    print(f"{len(passed)} of {len(names)} agree; the largest of their errors is {max(passed, default=0):.1e}")
    return len(passed) < len(names)


if __name__ == "__main__":
    sys.exit(main())
