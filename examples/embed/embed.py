"""Turns sentences of any length into MiniLM embeddings: `embed.py sentences.txt embeddings.npy`.

Needs huggingface_hub, tokenizers and onnx. The first run builds the engine and saves it; later ones load it.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper
from tokenizers import Tokenizer

import temper

REPOSITORY = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers' all-MiniLM-L6-v2, as ONNX
WIDTH = 384
MOST_TOKENS = 256  # Where sentence-transformers cuts a text off.
MOST_SENTENCES = 64
TOKENS_IN_A_BATCH = 2048


def with_pooling(model: onnx.ModelProto) -> bytes:
    """Makes the model return the direction of the sum of each sentence's tokens, so that little leaves the device."""
    graph = model.graph
    graph.node.extend(
        [
            helper.make_node("Cast", ["attention_mask"], ["pool.mask"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Einsum", ["pool.mask", graph.output[0].name], ["pool.sum"], equation="bt,btw->bw"),
            helper.make_node("LpNormalization", ["pool.sum"], ["embeddings"], axis=1),
        ]
    )
    del graph.output[:]
    graph.output.append(helper.make_empty_tensor_value_info("embeddings"))
    return bytes(model.SerializeToString())


def build(**options: Any) -> temper.Engine:
    """One engine takes every batch size and length, and is tuned for a typical pair."""
    model = with_pooling(onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")))
    dims = {"batch_size": (1, 32, MOST_SENTENCES), "sequence_length": (1, 32, MOST_TOKENS)}
    return temper.build(model, dims=dims, **options)


class Embedder:
    def __init__(self, engine: temper.Engine) -> None:
        self._engine = engine
        self._tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)

    def __call__(self, sentences: Sequence[str]) -> np.ndarray[Any, Any]:
        """A row of length 1 for each sentence, in their order."""
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch(list(sentences))]
        embeddings = np.empty((len(tokens), WIDTH), np.float32)
        # Sentences of about one length share a batch, so little of it is padding.
        waiting = np.argsort([-len(each) for each in tokens])
        while waiting.size:
            length = len(tokens[waiting[0]])
            batch, waiting = np.split(waiting, [min(MOST_SENTENCES, TOKENS_IN_A_BATCH // length)])
            ids, mask, segments = np.zeros((3, len(batch), length), np.int64)
            for row, sentence in enumerate(batch):
                ids[row, : len(tokens[sentence])] = tokens[sentence]
                mask[row, : len(tokens[sentence])] = 1
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}
            embeddings[batch] = self._engine.run(inputs)["embeddings"]
        return embeddings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="a text file with one on each line")
    parser.add_argument("embeddings", type=Path, help="the .npy file to write")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--time-budget", type=float, default=10, help="seconds to tune for")
    args = parser.parse_args()

    saved = Path(f"minilm-{args.precision}.temper")
    if not saved.exists():
        build(device=args.device, precision=args.precision, time_budget=args.time_budget).save(saved)
    embed = Embedder(temper.load(saved, device=args.device))
    sentences = args.sentences.read_text(encoding="utf-8").splitlines()
    start = time.perf_counter()
    np.save(args.embeddings, embed(sentences))
    print(f"{len(sentences)} sentences in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
