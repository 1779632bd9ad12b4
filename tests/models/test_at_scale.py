"""The page and Ray on published networks. Not among the quick tests: they download and export models.

PYTHONPATH=build/python:tests/python python -m pytest tests/models/test_at_scale.py
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from browser import opened
from local_ray import local_environment
from networks import NETWORKS

import temper

FOLDER = Path(os.environ.get("TEMPER_MODELS", "build/models")).resolve()


@pytest.mark.parametrize(("network", "kind", "count"), [("resnet50", "conv", 20), ("bert", "attention", 12)])
def test_the_page_of_a_real_network(tmp_path, network, kind, count):
    FOLDER.mkdir(parents=True, exist_ok=True)
    inspect = ["inspect", NETWORKS[network](FOLDER)[0], "--time-budget", "5", "--html", tmp_path / "page.html"]
    subprocess.run([sys.executable, "-m", "temper", *inspect], check=True)
    with opened(tmp_path / "page.html") as page:
        assert page.locator(f".step.{kind}").count() == count
        page.locator(f".step.{kind}").last.click()
        assert page.inner_text("#details h2").endswith(kind)


def test_ray_data_survives_the_death_of_a_worker(tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    words = [
        "the",
        "a",
        "small",
        "old",
        "river",
        "engine",
        "sings",
        "waits",
        "beside",
        "under",
        "every",
        "quiet",
        "morning",
        "letter",
    ]
    random = np.random.default_rng(0)
    sentences = [" ".join(random.choice(words, random.integers(3, 9))) for _ in range(20_000)]
    tokenise = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    inputs = dict(tokenise(sentences, padding=True, return_tensors="np"))
    engine = temper.build(NETWORKS["minilm"](FOLDER)[0], device="cpu", time_budget=0)
    alone = np.concatenate(
        [
            engine.run({name: x[i : i + 100] for name, x in inputs.items()})["last_hidden_state"][:, 0]
            for i in range(0, len(sentences), 100)
        ]
    )

    for name, value in local_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    import ray

    from temper.ray import Predictor, share

    class Embedder(Predictor):
        def __call__(self, batch):
            if 10_000 in batch["row"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            result = super().__call__(batch)
            return {"row": result["row"], "embedding": result["last_hidden_state"][:, 0]}

    ray.init(address="local", num_cpus=3, include_dashboard=False)
    try:
        rows = ray.data.from_items(
            [{"row": i} | {name: x[i] for name, x in inputs.items()} for i in range(len(sentences))]
        )
        workers = ray.data.ActorPoolStrategy(size=2)
        results = rows.map_batches(
            Embedder, fn_constructor_args=[share(engine)], compute=workers, batch_size=100, num_cpus=1
        ).take_all()
    finally:
        ray.shutdown()
    assert (tmp_path / "killed").exists()
    results.sort(key=lambda result: result["row"])
    assert [result["row"] for result in results] == list(range(len(sentences)))
    np.testing.assert_array_equal(np.stack([result["embedding"] for result in results]), alone)
