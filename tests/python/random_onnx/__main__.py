"""The long comparison with ONNX Runtime: `python -m tests.python.random_onnx --count 20000`."""

import argparse
import sys
from pathlib import Path

import onnx

import temper

from .compare import assert_same_results
from .moves import random_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--keep", type=Path, default=Path("build/random_onnx"), help="where to write models that differ"
    )
    arguments = parser.parse_args()

    failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        model, feeds, expected = random_model(seed)
        try:
            assert_same_results(model, feeds, expected, arguments.device)
        except (AssertionError, temper.Error) as error:
            failures += 1
            arguments.keep.mkdir(parents=True, exist_ok=True)
            onnx.save(model, arguments.keep / f"{seed}.onnx")
            print(f"seed {seed}: {error}", file=sys.stderr)
    print(f"{failures} of {arguments.count} models differ from ONNX Runtime")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
