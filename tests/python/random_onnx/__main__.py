"""The long comparison with ONNX Runtime: `python -m tests.python.random_onnx --count 20000`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import onnx

from .compare import Verdict, compare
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

    tally = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        model, feeds = random_model(seed)
        try:
            verdict = compare(model, feeds, arguments.device)
        except Exception as error:
            print(f"seed {seed}: {error}", file=sys.stderr)
            verdict = Verdict.DIFFERS
        tally[verdict] += 1
        if verdict != Verdict.AGREES:
            arguments.keep.mkdir(parents=True, exist_ok=True)
            onnx.save(model, arguments.keep / f"{seed}.onnx")
            print(f"seed {seed}: the results {verdict.value}", file=sys.stderr)
    for verdict in Verdict:
        print(f"{tally[verdict]} {verdict.value}")
    return 1 if tally[Verdict.DIFFERS] else 0


if __name__ == "__main__":
    sys.exit(main())
