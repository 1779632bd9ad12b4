"""The quick form of the comparison on random models; `random_onnx/__main__.py` is the long one."""

import pytest
from random_onnx.compare import assert_same_results
from random_onnx.moves import random_model


@pytest.mark.parametrize("seed", range(100))
def test_a_random_model_matches_onnxruntime(seed):
    assert_same_results(*random_model(seed))
