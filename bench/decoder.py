#!/usr/bin/env python3
"""Time greedy decoding with GPT-2 exported as ONNX: from Python, with tokens and logits on the host.

Temper first has to agree with `transformers` in FP32. On a CPU, ONNX Runtime takes turns with it.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from export_decoder import export
from onnx_decoder import build, greedy_tokens, step_inputs

import temper

PROMPT = [464, 717, 1517, 284, 760, 546, 552, 34393]
TOKENS = 64
PAUSE_S = 0.25


def load_model(random_weights: bool) -> Any:
    import torch
    import transformers

    if not random_weights:
        return transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2", attn_implementation="eager")
    torch.manual_seed(0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(attn_implementation="eager")).eval()


def check(model: Any, engine: temper.Engine, length: int) -> None:
    """Each token's logits against those that PyTorch gives for the whole sequence at once."""
    import torch

    context = engine.create_context()
    ids = list(PROMPT)
    logits: list[Any] = []
    while len(ids) < length:
        logits.append(context.run(step_inputs(ids[-1:] if logits else ids, len(ids)))["logits"][0, 0])
        ids.append(int(logits[-1].argmax()))
    with torch.no_grad():
        expected = model(torch.tensor([ids[:-1]])).logits[0, len(PROMPT) - 1 :].numpy()
    error = np.linalg.norm(np.stack(logits) - expected) / np.linalg.norm(expected)
    same = sum(expected.argmax(1) == ids[len(PROMPT) :])
    print(f"{same} of {len(logits)} greedy tokens are those of transformers; the logits' relative error is {error:.0e}")
    if not error <= (1e-4 if engine.precision == "fp32" else 1e-2):
        sys.exit("that is too much")


def peer_tokens(session: Any, prompt: Sequence[int]) -> Iterator[int]:
    names = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    ids, past = prompt, [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    for total in itertools.count(len(prompt)):
        logits, *past = session.run(None, step_inputs(ids, total) | dict(zip(names, past, strict=True)))
        ids = [int(logits.argmax())]
        yield ids[0]


def token_times_ms(tokens: Iterator[int], count: int) -> list[float]:
    """The first includes the prompt."""
    times = [time.perf_counter()]
    times += [time.perf_counter() for _ in itertools.islice(tokens, count)]
    return [1000 * (after - before) for before, after in itertools.pairwise(times)]


def race_on_cpu(engine: temper.Engine, path: Path, threads: int, rounds: int) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    context = engine.create_context()
    runtimes: dict[str, Callable[[], Iterator[int]]] = {
        "Temper": lambda: greedy_tokens(context, PROMPT),
        "ONNX Runtime": lambda: peer_tokens(session, PROMPT),
    }
    if len({tuple(itertools.islice(start(), TOKENS)) for start in runtimes.values()}) != 1:
        sys.exit("Temper and ONNX Runtime give different tokens")
    rates: dict[str, list[float]] = {name: [] for name in runtimes}
    for _, (name, start) in itertools.product(range(rounds), runtimes.items()):
        time.sleep(PAUSE_S)
        rates[name].append(1000 * TOKENS / sum(token_times_ms(start(), TOKENS)))
    for name, each in rates.items():
        print(f"{name}: {statistics.median(each):.1f} tokens a second")


def time_by_length(engine: temper.Engine) -> None:
    context = engine.create_context()
    for sequence in ("first", "second"):
        times = token_times_ms(greedy_tokens(context, PROMPT), 512 - len(PROMPT))
        around = {length: statistics.median(times[length - len(PROMPT) - 8 :][:16]) for length in (20, 500)}
        lengths = ", ".join(f"{ms:.3f} ms at length {length}" for length, ms in around.items())
        print(f"a context's {sequence} sequence: {lengths}, and {statistics.mean(times[1:]):.3f} ms on average")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--time-budget", type=float, help="for tuning, in seconds")
    parser.add_argument("--random-weights", action="store_true", help="for a machine that cannot reach the hub")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="the model is exported here")
    args = parser.parse_args()

    model = load_model(args.random_weights)
    path = args.models / ("gpt2-random.onnx" if args.random_weights else "gpt2-decoder.onnx")
    if not path.exists():
        args.models.mkdir(parents=True, exist_ok=True)
        export(model, path)
    options = {name: getattr(args, name) for name in ("device", "precision", "threads", "time_budget")}
    engine = build(path, model.config.n_positions, **options)
    if engine.device == "cpu":
        check(model, engine, len(PROMPT) + TOKENS)
        race_on_cpu(engine, path, args.threads, args.rounds)
    else:
        check(model, engine, 512)
        time_by_length(engine)


if __name__ == "__main__":
    main()
