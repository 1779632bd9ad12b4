#!/usr/bin/env python3
"""Compare SmolLM2-135M-Instruct on a CPU, in 4 bits and in FP32: Temper, ONNX Runtime, and llama.cpp in Q4_0.

The engines named paged come from `temper.llm`. Those named exported come from the ONNX file that ONNX Runtime gets too,
and each runtime rounds that with its own quantiser, in groups of 32; ONNX Runtime is at accuracy level 4. All take
turns, each in a process of its own. llama.cpp needs `llama-bench` on the path and the package `gguf`.
Perplexity is on passages of Python's own documentation.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import json
import multiprocessing
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
from onnx_decoder import build, step_inputs

import temper

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG: dict[str, Any] = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
PROMPT = range(1000, 1128)
NEW_TOKENS, PASSAGE_TOKENS = 64, 256
PAUSE_S = 0.1
PASSAGES = ("execmodel", "objects", "import", "exceptions")
WEIGHTS: dict[str, dict[str, Any]] = {
    "bytes": {"quantize_weights": "int4", "quantize_activations": True},
    "floats": {"quantize_weights": "int4"},
    "fp32": {},
}
FILES = [
    *(f"{form}-{weights}.temper" for form in ("paged", "exported") for weights in WEIGHTS),
    *("symmetric.onnx", "zero-points.onnx", "fp32.onnx", "q4_0.gguf"),
]


class Round(NamedTuple):
    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    tokens: list[int]


Step = Callable[[Sequence[int], int], Any]
"""Gives the logits after the last tokens of a sequence of some length, which starts anew if those are all."""


def write_gguf(model: Any, path: Path) -> None:
    """For timing only: it has no vocabulary, and its heads are in the order of `transformers`."""
    import gguf

    writer = gguf.GGUFWriter(path.with_suffix(".f32"), "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(CONFIG["hidden_size"])
    writer.add_block_count(CONFIG["num_hidden_layers"])
    writer.add_feed_forward_length(CONFIG["intermediate_size"])
    writer.add_head_count(CONFIG["num_attention_heads"])
    writer.add_head_count_kv(CONFIG["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(CONFIG["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, CONFIG["num_hidden_layers"])
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    subprocess.run(["llama-quantize", path.with_suffix(".f32"), path, "Q4_0"], check=True, capture_output=True)
    path.with_suffix(".f32").unlink()


def write_models(folder: Path, random_weights: bool) -> None:
    import torch
    import transformers
    from export_decoder import export
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    folder.mkdir(parents=True, exist_ok=True)
    passages = []
    if random_weights:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG, attn_implementation="eager"))
    else:
        model = transformers.LlamaForCausalLM.from_pretrained(NAME, attn_implementation="eager", dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        passages = [tokenizer.encode(" ".join(topics[topic].split()))[:PASSAGE_TOKENS] for topic in PASSAGES]
    export(model, folder / "fp32.onnx")
    for name, is_symmetric in ("symmetric", True), ("zero-points", False):
        quantizer = MatMulNBitsQuantizer(
            str(folder / "fp32.onnx"),
            block_size=32,
            is_symmetric=is_symmetric,
            accuracy_level=4,
            op_types_to_quantize=("MatMul", "Gather"),
        )
        opset = quantizer.model.model.opset_import[0].version
        quantizer.process()
        quantizer.model.set_opset_import("", opset)  # It raises the number, but converts no node.
        (folder / f"{name}.onnx").write_bytes(quantizer.model.model.SerializeToString())
    if shutil.which("llama-bench"):
        write_gguf(model, folder / "q4_0.gguf")
    (folder / "passages.json").write_text(json.dumps(passages))


def open_step(path: Path, threads: int) -> Step:
    if path.suffix == ".temper":
        context = temper.load(path, device="cpu", threads=threads).create_context()

        def step(ids: Sequence[int], total: int) -> Any:
            if total == len(ids):
                context.reset_states()
            return context.run(step_inputs(ids, total))["logits"][0, -1]

        return step

    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    past = {port.name: None for port in session.get_inputs() if port.name.startswith("past")}

    def peer_step(ids: Sequence[int], total: int) -> Any:
        if total == len(ids):
            past.update(dict.fromkeys(past, np.zeros((1, CONFIG["num_key_value_heads"], 0, 64), np.float32)))
        logits, *present = session.run(None, step_inputs(ids, total) | past)
        past.update(zip(list(past), present, strict=True))
        return logits[0, -1]

    return peer_step


def perplexity(step: Step, passages: list[list[int]]) -> float:
    losses = []
    for ids in passages:
        for total in range(1, len(ids)):
            logits = step(ids[total - 1 : total], total)
            losses.append(np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[ids[total]])
    return float(np.exp(np.mean(losses)))


def step_round(step: Step) -> Round:
    start = time.perf_counter()
    step(PROMPT, len(PROMPT))
    middle, tokens = time.perf_counter(), [PROMPT[0]]
    while len(tokens) <= NEW_TOKENS:
        tokens.append(int(step(tokens[-1:], len(tokens)).argmax()))
    return Round(len(PROMPT) / (middle - start), NEW_TOKENS / (time.perf_counter() - middle), tokens[1:])


def generation_round(model: Any) -> Round:
    """It includes choosing the tokens, and turning them into text."""
    start = time.perf_counter()
    list(model.generate(PROMPT, max_tokens=1, temperature=0, stop_tokens=[]))
    middle = time.perf_counter()
    answer = model.generate(PROMPT[:1], max_tokens=NEW_TOKENS, temperature=0, stop_tokens=[])
    list(answer)
    return Round(len(PROMPT) / (middle - start), NEW_TOKENS / (time.perf_counter() - middle), answer.tokens)


def llama_cpp_round(path: Path, threads: int) -> Round:
    settings = {"-m": path, "-t": threads, "-r": 1, "-p": len(PROMPT), "-n": NEW_TOKENS, "-o": "json"}
    line = ["llama-bench", *(str(word) for pair in settings.items() for word in pair)]
    prefill, decode = json.loads(subprocess.run(line, check=True, capture_output=True).stdout)
    return Round(prefill["avg_ts"], decode["avg_ts"], [])


@functools.cache
def opened(path: Path, threads: int) -> Any:
    if path.name.startswith("paged"):
        return importlib.import_module("temper.llm").load(path, device="cpu", threads=threads)
    return open_step(path, threads)


def run_round(path: Path, threads: int) -> Round:
    if path.suffix == ".gguf":
        return llama_cpp_round(path, threads)
    return (generation_round if path.name.startswith("paged") else step_round)(opened(path, threads))


def memory_and_quality(path: Path, threads: int, passages: list[list[int]]) -> str:
    if path.suffix == ".gguf":
        return ""
    peak_kib = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    has_logits = passages and not path.name.startswith("paged")
    quality = f", perplexity {perplexity(opened(path, threads), passages):.2f}" if has_logits else ""
    return f", at most {peak_kib / 1024:.0f} MiB{quality}"


def write_engine(path: Path, threads: int) -> None:
    form, _, weights = path.stem.partition("-")
    options = {"device": "cpu", "threads": threads, **WEIGHTS[weights]}
    if form == "paged":
        importlib.import_module("temper.llm").build(NAME, cache=False, progress=False, **options).save(path)
    else:
        build(path.with_name("fp32.onnx"), 2048, **options).save(path)


def race(paths: list[Path], threads: int, rounds: int, passages: list[list[int]]) -> None:
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {path: stack.enter_context(ProcessPoolExecutor(1, spawn)) for path in paths}
        results: dict[Path, list[Round]] = {path: [] for path in paths}
        for _, (path, worker) in itertools.product(range(1 + rounds), workers.items()):
            time.sleep(PAUSE_S)
            results[path].append(worker.submit(run_round, path, threads).result())
        if len({tuple(results[path][0].tokens) for path in paths if "fp32" in path.name}) > 1:
            sys.exit("in FP32, the runtimes give different tokens")
        for path, (_, *timed) in results.items():
            prefill = statistics.median(each.prefill_tokens_per_s for each in timed)
            decode = statistics.median(each.decode_tokens_per_s for each in timed)
            rest = workers[path].submit(memory_and_quality, path, threads, passages).result()
            print(f"{path.name}: prefill {prefill:.0f} and decode {decode:.1f} tokens/s{rest}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--random-weights", action="store_true", help="for a machine that cannot reach the hub")
    parser.add_argument("--no-perplexity", action="store_true")
    parser.add_argument("--models", type=Path, default=Path("build/models/smollm2"), help="they are written here")
    parser.add_argument("--only", nargs="+", choices=FILES, metavar="FILE", help=f"some of {', '.join(FILES)}")
    parser.add_argument("--keep-engines", action="store_true", help="do not build again those of an earlier run")
    args = parser.parse_args()

    passages = args.models / "passages.json"
    if not passages.exists():
        write_models(args.models, args.random_weights)
    paths = [args.models / name for name in args.only or FILES if not (args.random_weights and "paged" in name)]
    for path in paths:
        if path.suffix == ".temper" and not (args.keep_engines and path.exists()):
            write_engine(path, args.threads)
    chosen = [] if args.no_perplexity else json.loads(passages.read_text())
    race([path for path in paths if path.exists()], args.threads, args.rounds, chosen)


if __name__ == "__main__":
    main()
