"""examples/embed against sentence-transformers. Not among the quick tests: it downloads MiniLM.

PYTHONPATH=build/python python -m pytest tests/models/test_embed.py
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
def test_embeddings_match_sentence_transformers(tmp_path, precision, tolerance):
    peer = pytest.importorskip("sentence_transformers").SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    words = (ROOT / "LICENSE").read_text().split()
    lengths = [*np.random.default_rng(0).integers(1, 30, 90), 100, 200, 600]
    sentences = ["", "Où est la gare? 你好 🙂", *(" ".join(words[7 * i : 7 * i + n]) for i, n in enumerate(lengths))]
    (tmp_path / "sentences.txt").write_text("\n".join(sentences), encoding="utf-8")

    options = ["--precision", precision, "--time-budget", "0", "--device", os.environ.get("TEMPER_DEVICE", "cpu")]
    line = [sys.executable, ROOT / "examples/embed/embed.py", "sentences.txt", "embeddings.npy", *options]
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    subprocess.run(line, cwd=tmp_path, env={**os.environ, "PYTHONPATH": search_path}, check=True)
    worst = np.linalg.norm(np.load(tmp_path / "embeddings.npy") - peer.encode(sentences), axis=1).max()
    print(f"{precision}: the worst of {len(sentences)} embeddings is off by {worst:.1e}")
    assert worst < tolerance
