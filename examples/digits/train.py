"""Trains the small network in this folder on scikit-learn's 8 x 8 handwritten digits, and writes one test image.

Needs torch, scikit-learn, onnx and Pillow. The data is the UCI set "Optical Recognition of Handwritten Digits", by
E. Alpaydin and C. Kaynak (CC BY 4.0).
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 20
BATCH = 64


def make_network() -> Any:
    def block(inputs: int, outputs: int) -> list[Any]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))


def train(network: Any, images: Any, labels: Any) -> None:
    optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimiser.step()
    network.eval()


def export(network: Any, example: Any) -> None:
    torch.onnx.export(
        nn.Sequential(network, nn.Softmax(dim=1)),
        (example,),
        FOLDER / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
    labels = torch.tensor(digits.target)

    network = make_network()
    train(network, images[:-HELD_OUT], labels[:-HELD_OUT])
    right = network(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
    print(f"{int(right.sum())} of {HELD_OUT} held-out digits are read correctly")
    export(network, images[:1])

    seven = digits.images[-HELD_OUT:][digits.target[-HELD_OUT:] == 7][0]
    Image.fromarray(np.kron(seven * 255 / 16, np.ones((8, 8))).astype(np.uint8)).save(FOLDER / "seven.png")


if __name__ == "__main__":
    main()
