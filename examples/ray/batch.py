"""Classify scikit-learn's digits with Ray Data, on a Ray that this script starts."""

from pathlib import Path

import numpy as np
import ray
from sklearn.datasets import load_digits

import temper
import temper.ray

MODEL = Path(__file__).parents[1] / "digits" / "digits.onnx"


def main() -> None:
    ray.init(address="local", num_cpus=3, include_dashboard=False)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    rows = ray.data.from_items(
        [{"image": x, "label": y} for x, y in zip(images, digits.target, strict=True)], override_num_blocks=8
    )

    engine = temper.ray.share(temper.build(MODEL, device="cpu"))
    workers = ray.data.ActorPoolStrategy(size=2)
    results = rows.map_batches(
        temper.ray.Predictor, fn_constructor_args=[engine], compute=workers, batch_size=64, num_cpus=1
    )
    right = sum(int(row["probabilities"].argmax() == row["label"]) for row in results.iter_rows())
    print(f"{right} of {len(images)} digits are right")


if __name__ == "__main__":
    main()
