#!/usr/bin/env python3
"""Compare SmolLM2-135M-Instruct in 4 bits on a CPU: Temper, ONNX Runtime at accuracy level 4, and llama.cpp in Q4_0.

Temper and ONNX Runtime get the file of export_decoder.py, and each rounds it with its own quantiser, in groups of 32.
They run from Python, in processes of their own. llama.cpp needs `llama-bench` on the path and the package `gguf`.
Perplexity is on passages of Python's own documentation.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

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
PROMPT_TOKENS, NEW_TOKENS, PASSAGE_TOKENS = 128, 64, 256
PASSAGES = ("execmodel", "objects", "import", "exceptions")
ENGINES: dict[str, dict[str, Any]] = {
    "bytes.temper": {"quantize_weights": "int4", "quantize_activations": True},
    "floats.temper": {"quantize_weights": "int4"},
}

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


def measure(path: Path, threads: int, rounds: int, passages: list[list[int]]) -> None:
    step = open_step(path, threads)
    prefill, decode = [], []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        step(range(1000, 1000 + PROMPT_TOKENS), PROMPT_TOKENS)
        middle, token = time.perf_counter(), 1000
        for total in range(1, NEW_TOKENS + 1):
            token = int(step([token], total).argmax())
        prefill.append(PROMPT_TOKENS / (middle - start))
        decode.append(NEW_TOKENS / (time.perf_counter() - middle))
    peak_kib = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    quality = f", perplexity {perplexity(step, passages):.2f}" if passages else ""
    print(f"{rates(path, prefill[1:], decode[1:])}, at most {peak_kib / 1024:.0f} MiB{quality}")


def rates(path: Path, prefill: list[float], decode: list[float]) -> str:
    return f"{path.name}: prefill {statistics.median(prefill):.0f} and decode {statistics.median(decode):.1f} tokens/s"


def measure_llama_cpp(path: Path, threads: int, rounds: int) -> None:
    settings = {"-m": path, "-t": threads, "-r": rounds, "-p": PROMPT_TOKENS, "-n": NEW_TOKENS, "-o": "json"}
    line = ["llama-bench", *(str(word) for pair in settings.items() for word in pair)]
    prefill, decode = json.loads(subprocess.run(line, check=True, capture_output=True).stdout)
    print(rates(path, prefill["samples_ts"], decode["samples_ts"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--random-weights", action="store_true", help="for a machine that cannot reach the hub")
    parser.add_argument("--no-perplexity", action="store_true")
    parser.add_argument("--models", type=Path, default=Path("build/models/smollm2"), help="they are written here")
    parser.add_argument("--only", help="measure this one of those files, in this process")
    args = parser.parse_args()

    passages = args.models / "passages.json"
    if args.only:
        chosen = [] if args.no_perplexity else json.loads(passages.read_text())
        measure(args.models / args.only, args.threads, args.rounds, chosen)
        return
    if not passages.exists():
        write_models(args.models, args.random_weights)
    for name, options in ENGINES.items():
        build(args.models / "fp32.onnx", 2048, device="cpu", threads=args.threads, **options).save(args.models / name)
    for name in *ENGINES, "symmetric.onnx", "zero-points.onnx":
        subprocess.run([sys.executable, *sys.argv, "--only", name], check=True)
    if (args.models / "q4_0.gguf").exists():
        measure_llama_cpp(args.models / "q4_0.gguf", args.threads, args.rounds)


if __name__ == "__main__":
    main()
