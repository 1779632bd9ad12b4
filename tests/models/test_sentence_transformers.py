"""MiniLM in sentence-transformers, with Temper as ONNX Runtime's provider. It downloads the model.

PYTHONPATH=build/python python -m pytest tests/models/test_sentence_transformers.py
"""

import numpy as np
import pytest

import temper

library = pytest.importorskip("sentence_transformers")
pytest.importorskip("optimum.onnxruntime")

SENTENCES = ["The river waits.", "An old engine sings beside the quiet morning, under every small letter.", "No."]


def test_embeddings_agree_with_onnxruntimes_own():
    temper.onnxruntime.register()
    ours, theirs = (
        library.SentenceTransformer(
            "Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs={"provider": name, "file_name": "onnx/model.onnx"}
        )
        for name in (temper.onnxruntime.PROVIDER, "CPUExecutionProvider")
    )
    assert ours[0].auto_model.session.get_providers()[0] == temper.onnxruntime.PROVIDER
    for batch_size in (1, 3):
        expected = theirs.encode(SENTENCES, batch_size=batch_size)
        np.testing.assert_allclose(ours.encode(SENTENCES, batch_size=batch_size), expected, atol=1e-4)
