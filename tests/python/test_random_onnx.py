"""The quick form of the comparison on random models; `random_onnx/__main__.py` is the long one."""

import pytest
from random_onnx.compare import Verdict, compare
from random_onnx.moves import random_model


@pytest.mark.parametrize("seed", range(100))
def test_a_random_model_matches_onnxruntime(seed):
    assert compare(*random_model(seed)) != Verdict.DIFFERS
