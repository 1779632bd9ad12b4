#!/usr/bin/env python3
"""Time a language model through `temper.llm`: from Python, with the scheduler, sampling and detokenising.

MODEL is a name on the hub, a folder, a built engine, or 1b or 8b for a Llama of that size with random weights. A case
is BATCHxLENGTH: that many sequences, whose lengths are spread around that mean. For the GPU's cases:

    bench/llm.py 1b --precision fp16 --cases 1x500 1x4000 32x500
    bench/llm.py 1b --precision fp16 --quantize-weights int4 --cases 1x500

Greedy tokens are first compared with those of `transformers` in FP32, and its `generate` is the peer.
"""

import argparse
import collections
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import temper.llm

# Layers, width, the MLP's width, heads, and heads of keys.
LLAMAS = {"1b": (16, 2048, 8192, 32, 8), "8b": (32, 4096, 14336, 32, 8)}
LLAMA_VOCABULARY = 128256
PROMPT = "The first thing to know about compilers is"
CHECKED_TOKENS = 32
SETTLING_STEPS = 24  # In which CUDA graphs are captured and compared.
SAMPLINGS: dict[str, dict[str, float]] = {
    "greedy": {"temperature": 0},
    "top-k": {"temperature": 0.8, "top_k": 50, "top_p": 0.95},
    "top-p": {"temperature": 0.8, "top_k": 0, "top_p": 0.95},
}


def write_random_llama(size: str, layers: int | None, folder: Path) -> None:
    import tokenizers
    import torch
    import transformers

    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
    sizes = dict(zip(names, LLAMAS[size], strict=True), vocab_size=LLAMA_VOCABULARY, max_position_embeddings=8192)
    config = transformers.LlamaConfig(**sizes | {names[0]: layers or sizes[names[0]]}, tie_word_embeddings=size == "1b")
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):  # A CPU takes a minute to draw the numbers.
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    for weight in model.parameters():
        if weight.dim() == 1:  # A norm's ones would be folded away.
            weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(folder)
    pieces = [*map(chr, range(128)), *(f" w{index}" for index in range(128, LLAMA_VOCABULARY))]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder)


def compare_with_transformers(model: temper.llm.LanguageModel, source: str, is_exact: bool) -> None:
    """Each of our tokens against the reference's choice after the same tokens, since rounding makes texts diverge."""
    import torch
    import transformers

    generation = model.generate(PROMPT, max_tokens=CHECKED_TOKENS, temperature=0, repetition_penalty=1, stop_tokens=[])
    "".join(generation)
    device, start = model.engine.device, len(generation.prompt_tokens)
    tokens = torch.tensor([generation.prompt_tokens + generation.tokens], device=device)
    peer = transformers.AutoModelForCausalLM.from_pretrained(source).to(device).float()
    with torch.no_grad():
        logits = peer(tokens).logits[0, start - 1 : -1]
    ranks = (logits > logits.gather(1, tokens[0, start:, None])).sum(1)
    print(f"{int((ranks == 0).sum())} of {CHECKED_TOKENS} greedy tokens are those of transformers")
    if ranks.max() > 0 if is_exact else ranks.median() > 3:
        sys.exit("that is too few")

    peer = peer if device == "cpu" else peer.half()
    options = {"max_new_tokens": CHECKED_TOKENS, "min_new_tokens": CHECKED_TOKENS, "do_sample": False}
    began = time.perf_counter()
    peer.generate(tokens[:, :1], **options).tolist()
    rate = CHECKED_TOKENS / (time.perf_counter() - began)
    print(f"transformers in {peer.dtype}, one short sequence: {rate:.1f} tokens/s")


def profile_of(step: Callable[[], None], steps: int = 8) -> str:
    """The GPU's work in a step. Kernels overlap, so each is charged the time by which it ends after the one before."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
    events = [each for each in profile.events() if each.device_type == torch.autograd.DeviceType.CUDA]
    events.sort(key=lambda each: each.time_range.end)
    times_us = collections.defaultdict(list)
    for before, event in itertools.pairwise(events):
        times_us[re.sub(r"layers_\d+", "layers", event.name)[:80]].append(event.time_range.end - before.time_range.end)
    return "".join(
        f"\n{sum(times) / steps:10.1f} us = {len(times) / steps:5.1f} x {statistics.fmean(times):6.1f}  {name}"
        for name, times in sorted(times_us.items(), key=lambda item: -sum(item[1]))
    )


def time_case(
    model: temper.llm.LanguageModel, batch: int, length: int, steps: int, profiles: bool = False, **sampling: Any
) -> str:
    rng = np.random.default_rng(0)
    lengths = [length] if batch == 1 else np.linspace(length / 5, length * 9 / 5, batch).astype(int).tolist()
    began = time.perf_counter()
    generations = [
        model.generate(rng.integers(100, 5000, each), stop_tokens=[], seed=0, **sampling) for each in lengths
    ]

    def step() -> None:
        model.step()
        for generation in generations:
            generation.poll()

    while not generations[-1].tokens:
        step()
    prompts_s = time.perf_counter() - began
    for _ in range(SETTLING_STEPS):
        step()
    times = []
    for _ in range(steps):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    if model.load.running != batch:
        sys.exit("the sequences did not all run to the end in one batch")
    step_s = statistics.median(times)
    line = f"{sum(lengths) / prompts_s:16.0f} {step_s * 1e3:10.3f} {statistics.fmean(times) * 1e3:10.3f}"
    return f"{line} {batch / step_s:18.1f}{profile_of(step) if profiles else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision")
    parser.add_argument("--quantize-weights")
    parser.add_argument("--quantize-activations", action="store_true")
    parser.add_argument("--cases", nargs="+", default=["1x128", "32x32"])
    parser.add_argument("--sampling", nargs="+", choices=SAMPLINGS, default=["top-k"])
    parser.add_argument("--steps", type=int, default=48)
    parser.add_argument("--profile", action="store_true", help="lists a step's kernels on a GPU")
    parser.add_argument("--time-budget", type=float)
    parser.add_argument("--layers", type=int, help="fewer, for a random model")
    parser.add_argument("--save", type=Path, help="writes the engine, to be given as MODEL later")
    parser.add_argument("--folder", type=Path, default=Path("build/llm"), help="for random models")
    given = parser.parse_args()

    source = str(given.folder / f"{given.model}-{given.layers or 'all'}") if given.model in LLAMAS else given.model
    if given.model in LLAMAS and not Path(source, "tokenizer.json").exists():
        write_random_llama(given.model, given.layers, Path(source))
    cases = [tuple(map(int, case.split("x"))) for case in given.cases]
    placement = {"device": given.device, "max_batch": max(batch for batch, _ in cases)}
    if Path(source).is_file():
        model = temper.llm.load(source, **placement)
        print("an engine has no reference, so its tokens are not checked")
    else:
        rounding = {name: getattr(given, name) for name in ("precision", "quantize_weights", "quantize_activations")}
        model = temper.llm.build(source, **placement, **rounding, time_budget=given.time_budget)
        if given.save:
            model.save(given.save)
        compare_with_transformers(model, source, model.engine.precision == "fp32" and not given.quantize_weights)

    time_case(model, 1, 8, 8)
    print(f"{model}\n{'case':10}{'sampling':10}prompt, tokens/s   step, ms   mean, ms decoding, tokens/s")
    for batch, length in cases:
        for name in given.sampling:
            figures = time_case(model, batch, length, given.steps, given.profile, **SAMPLINGS[name])
            print(f"{f'{batch}x{length}':10}{name:10}{figures}")


if __name__ == "__main__":
    main()
