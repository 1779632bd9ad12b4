"""PyTorch's own samples of its operators, `op_db`, through `torch.compile(backend="temper")` and against eager PyTorch.

    PYTHONPATH=build/python python tests/python/torch_operators.py [--samples N] [--jobs N] [NAME ...]

An entry is "whole" if every sample ran with nothing left to PyTorch, "partly" if some work stayed there, and "untraced"
if PyTorch's own front end cannot make one graph of it. "wrong" and "crashed" are failures.
"""

import argparse
import collections
import contextlib
import logging
import multiprocessing
import random
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves, tree_map_only

import temper.torch

VERDICTS = ("whole", "partly", "untraced", "wrong", "crashed")
OPTIONS = {"time_budget": 0, "timing_cache": False, "cache": False, "threads": 1}
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
# Their values are unspecified.
UNINITIALISED = ("empty", "new_empty", "resize_")

# Dynamo cannot trace this wrapper, and `run` sets the seed itself.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def entries(dtype=torch.float32):
    return {op.full_name: op for op in database.op_db if dtype in op.supported_dtypes("cpu")}


@contextlib.contextmanager
def fallbacks():
    """The warnings of the back end."""
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("temper.torch")
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)


def copied(tensor):
    """With the storage around it, which `as_strided` may read."""
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.clone()
    return tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def run(function, sample, seed=0):
    args, kwargs = tree_map_only(torch.Tensor, copied, ((sample.input, *sample.args), sample.kwargs))
    torch.manual_seed(seed)
    return function(*args, **kwargs)


def require_close(name, sample, actual, expected):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    if name.startswith(UNINITIALISED):
        actual, expected = ([torch.zeros_like(x) for x in results] for results in (actual, expected))
    if name == "topk" and not (*sample.args, True, True, True, True)[3]:  # Not sorted.
        actual, expected = ([values.flatten().sort().values] for values, _ in (actual, expected))
    is_unstable = name in ("sort", "topk", "kthvalue", "median", "nanmedian") and not sample.kwargs.get("stable")
    if is_unstable and sample.input.unique().numel() < sample.input.numel():  # Any of equal elements may be chosen.
        actual, expected = actual[:1], expected[:1]
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = TOLERANCES.get(
            getattr(sample.input, "dtype", None), TOLERANCES.get(getattr(theirs, "dtype", None), 1e-4)
        )
        is_exact = isinstance(theirs, torch.Tensor) and not (theirs.is_floating_point() or theirs.is_complex())
        scale = 1
        if isinstance(theirs, torch.Tensor) and theirs.layout == torch.strided and not is_exact and theirs.numel():
            scale = max(theirs.to(torch.cdouble).abs().nan_to_num(0, 0, 0).mean().item(), 1)
        tolerance = 0 if is_exact else tolerance
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale / 10, equal_nan=True)


def check_sample(entry, sample, dynamic):
    def function(*args, **kwargs):
        # A view of an input would be no work for an engine.
        return tree_map_only(torch.Tensor, torch.clone, entry.op(*args, **kwargs))

    def compiled(backend, **options):
        torch.compiler.reset()
        return run(torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, **options), sample)

    def backend(*arguments, **options):
        graphs.append(arguments)
        return temper.torch.backend(*arguments, **options)

    try:
        expected = run(function, sample)
    except Exception:
        return "untraced", "the sample fails in eager PyTorch"
    graphs = []
    with fallbacks() as messages:
        try:
            actual = compiled(backend, options=OPTIONS)
        except Exception as error:
            try:
                compiled("aot_eager_decomp_partition" if graphs else "eager")
            except Exception:
                return "untraced", str(error).splitlines()[0]
            return "crashed", f"{type(error).__name__}: {error}"
    try:
        require_close(entry.full_name, sample, actual, expected)
    except AssertionError as error:
        return "wrong", str(error)
    if not graphs:
        return "untraced", "Dynamo makes no graph"
    return ("partly", messages[0]) if messages else ("whole", "")


def check(name, count=None, device="cpu", dtype=torch.float32, dynamic=False, seed=0):
    """The worst verdict on `count` of the entry's samples, with its reason and the number of samples."""
    entry = entries(dtype)[name]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        samples = list(enumerate(entry.sample_inputs(device, dtype))) if entry.supports_dtype(dtype, device) else []
        samples = random.Random(f"{name} {seed}").sample(samples, min(count or len(samples), len(samples)))
        outcomes = [(*check_sample(entry, sample, dynamic), number) for number, sample in samples]
    verdict, reason, number = max(
        outcomes, key=lambda each: VERDICTS.index(each[0]), default=("untraced", "no samples", 0)
    )
    return verdict, reason and f"sample {number}: {reason}", len(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--entries", type=int, help="chosen at random; by default all")
    parser.add_argument("--samples", type=int, help="of each entry, chosen at random; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--dynamic", action="store_true", help="compile for symbolic sizes")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    names = [name for name in entries(given.dtype) if name in given.names or not given.names]
    names = sorted(random.Random(given.seed).sample(names, given.entries or len(names)))
    settings = (given.samples, given.device, given.dtype, given.dynamic, given.seed)
    totals, sample_count = collections.Counter(), 0
    with ProcessPoolExecutor(
        given.jobs, multiprocessing.get_context("fork" if given.device == "cpu" else "spawn")
    ) as pool:
        for name, outcome in [(name, pool.submit(check, name, *settings)) for name in names]:
            verdict, reason, count = outcome.result()
            print(f"{verdict:8} {name}  {' '.join(reason.split())[:400]}", flush=True)
            totals[verdict] += 1
            sample_count += count
    print(f"{len(names)} entries, {sample_count} samples:", ", ".join(f"{totals[each]} {each}" for each in VERDICTS))
    return 1 if totals["wrong"] or totals["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
