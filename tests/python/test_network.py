import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_models import convolution, expected, noise

import temper


def build(network):
    return temper.build(network, device="cpu", time_budget=0)


def test_layers_match_the_same_model_in_onnx_runtime():
    network = temper.Network()
    x = network.input("x", np.float32, ["batch", 3, 6, 7])
    features = network.add("Conv", x, noise(8, 3, 3, 3), None, strides=[1, 1], group=1, auto_pad="VALID")
    network.mark_output(network.add("LeakyRelu", features, alpha=0.0, name="y"))
    inputs = {"x": noise(2, 3, 6, 7)}
    assert_allclose(build(network).run(inputs)["y"], expected(convolution(), inputs), atol=1e-5)


def test_several_results_and_every_kind_of_attribute():
    network = temper.Network()
    first, second = network.add_multiple(2, "Split", network.input("x", "float32", [4]), axis=-1, num_outputs=2)
    floats = network.add("Constant", value_floats=[0.5, -2.0])
    tensor = network.add("Constant", value=np.float32([1, 9, 3])[::2])
    network.mark_output(network.add("Sum", first, second, floats, tensor, name="sum"))
    assert_array_equal(build(network).run({"x": [10, 20, 30, 40]})["sum"], [41.5, 61])


def test_faults_name_the_tensor_or_the_layer():
    network = temper.Network()
    x = network.input("x", np.float32, [1, 3, 6, 7])
    with pytest.raises(temper.Error, match='named "x" already'):
        network.add("Relu", x, name="x")
    with pytest.raises(temper.Error, match='no tensor named "z"'):
        network.add("Relu", "z")
    with pytest.raises(temper.Error, match='attribute "pads"'):
        network.add("Conv", x, pads=None)
    network.mark_output(network.add("Conv", x, noise(8, 5, 3, 3), name="stem"))
    with pytest.raises(temper.Error, match='"stem".*channels'):
        build(network)
