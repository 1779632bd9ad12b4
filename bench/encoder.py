"""BERT-base as a sentence encoder with an open batch and length, and a padding mask."""

from pathlib import Path
from typing import Any

import numpy as np

SIZES = {"batch": (1, 16, 32), "length": (8, 128, 512)}


def export_encoder(folder: Path) -> tuple[Path, list[tuple[dict[str, Any], Any]]]:
    """Returns the ONNX file, and single sentences of 8 to 128 tokens with PyTorch's embeddings of them."""
    path, answers = folder / "encoder.onnx", folder / "encoder.npz"
    if not answers.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _export(path, answers)
    arrays = np.load(answers)
    sentences = [arrays["ids"][:, :length] for length in arrays["lengths"]]
    return path, [
        ({"ids": x, "mask": np.ones_like(x)}, y) for x, y in zip(sentences, arrays["embeddings"], strict=True)
    ]


def _export(path: Path, answers: Path) -> None:
    import torch
    from networks import Bert, randomise

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = Bert().bert

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0]

    torch.manual_seed(0)
    torch.set_num_threads(2)
    model = Encoder().eval()
    randomise(model)
    axes = {0: "batch", 1: "length"}
    example = (torch.randint(1000, 30000, (2, 16)), torch.ones(2, 16, dtype=torch.int64))
    torch.onnx.export(model, example, path, dynamic_shapes=(axes, axes), verbose=False)
    ids, lengths = torch.randint(1000, 30000, (1, 128)), range(8, 129, 5)
    with torch.no_grad():
        embeddings = [model(ids[:, :n], torch.ones(1, n, dtype=torch.int64))[0].numpy() for n in lengths]
    np.savez(answers, ids=ids.numpy(), lengths=np.array(lengths), embeddings=np.stack(embeddings))
