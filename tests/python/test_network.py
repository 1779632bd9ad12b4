import gc
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_models import convolution, expected, noise

import temper


def build(network, **options):
    return temper.build(network, device="cpu", time_budget=0, **options)


def run_like_onnx_runtime(network, inputs):
    """The outputs, on which the network, its serialised form and ONNX Runtime must agree."""
    model = network.serialize()
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    outputs, from_file = build(network).run(inputs), build(model).run(inputs)
    for port, wanted in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        assert_allclose(outputs[port.name], wanted, atol=1e-5)
        assert_array_equal(from_file[port.name], outputs[port.name])
    return outputs


def linear(weights):
    network = temper.Network()
    x = network.input("x", np.float32, ["batch", weights.shape[0]])
    network.mark_output(network.add("MatMul", x, network.weight(weights, "w"), name="y"))
    return network


def test_layers_match_the_same_model_in_onnx_runtime():
    network = temper.Network()
    x = network.input("x", np.float32, ["batch", 3, 6, 7])
    features = network.add("Conv", x, noise(8, 3, 3, 3), None, strides=[1, 1], group=1, auto_pad="VALID")
    network.mark_output(network.add("LeakyRelu", features, alpha=0.0, name="y"))
    inputs = {"x": noise(2, 3, 6, 7)}
    assert_allclose(run_like_onnx_runtime(network, inputs)["y"], expected(convolution(), inputs), atol=1e-5)


def test_several_results_and_every_kind_of_attribute():
    network = temper.Network()
    first, second = network.add_multiple(2, "Split", network.input("x", "float32", [4]), axis=-1, num_outputs=2)
    floats = network.add("Constant", value_floats=[0.5, -2.0])
    tensor = network.add("Constant", value=np.float32([1, 9, 3])[::2])
    network.mark_output(network.add("Sum", first, second, floats, tensor, name="sum"))
    steps = network.add("Reshape", "x", np.int64([2, 1, 2]))
    network.mark_output(network.add("RNN", steps, noise(1, 3, 2), noise(1, 3, 3), hidden_size=3, activations=["Relu"]))
    assert_array_equal(run_like_onnx_runtime(network, {"x": np.float32([10, 20, 30, 40])})["sum"], [41.5, 61])


def test_types_and_shapes_are_known_at_once():
    network = temper.Network()
    x = network.input("x", np.float16, ["batch", 3, 32, "width"])
    features = network.add("Conv", x, np.ones((8, 3, 3, 3), np.float16), strides=[2, 1], pads=[1] * 4, name="stem")
    assert network.info(features) == temper.TensorInfo("stem", np.float16, ("batch", 8, 16, "width"), "row-major")
    sizes = network.add("Concat", network.add("Shape", x, end=1), np.int64([-1]), axis=0)
    assert network.info(network.add("Reshape", features, sizes)).shape[1] == "128*width"
    scaled = network.add("Resize", features, None, np.float32([1, 1, 2, 1]))
    assert network.info(scaled).shape == ("batch", 8, 32, "width")
    values, indices = map(network.info, network.add_multiple(2, "TopK", features, np.int64([5]), axis=1))
    assert (values.dtype, indices.dtype, indices.shape) == (np.float16, np.int64, ("batch", 5, 16, "width"))
    rank, count = network.info(network.add("NonZero", x)).shape
    assert rank == 4 and isinstance(count, str)


def test_sequences_and_open_ranks_pass_between_layers_but_have_no_shape():
    network = temper.Network()
    x = network.input("x", np.float32, ["n", 3])
    sequence, squeezed = network.add("SequenceConstruct", x, x), network.add("Squeeze", x)
    with pytest.raises(temper.Error, match="is a sequence"):
        network.info(sequence)
    with pytest.raises(temper.Error, match="only known at run time: it is one of 1, 2"):
        network.info(squeezed)
    network.mark_output(network.add("ConcatFromSequence", sequence, axis=1, name="joined"))
    network.mark_output(network.add("Size", network.add("Shape", squeezed), name="rank"))
    assert network.info("joined").shape == ("n", 6)
    assert [build(network).run({"x": noise(n, 3)})["rank"] for n in (1, 2)] == [1, 2]


def test_faults_are_raised_by_their_layer_and_leave_the_network_usable():
    network = temper.Network()
    x = network.input("x", np.float32, [1, 3, 6, 7])
    for add, code, message in [
        (lambda: network.add("Relu", x, name="x"), "invalid_argument", 'named "x" already'),
        (lambda: network.add("Relu", "z", name="y"), "invalid_argument", '"y".*no tensor named "z"'),
        (lambda: network.add("Conv", x, pads=None), "invalid_argument", 'attribute "pads"'),
        (lambda: network.add("Conv", x, noise(8, 5, 3, 3), name="y"), "invalid_model", r'"y" \(Conv\).*channels'),
        (lambda: network.add("Conv", x, noise(8, 3, 3, 3), stride=[2, 2]), "unsupported", 'attribute "stride"'),
        (lambda: network.add("Rleu", x, name="y"), "unsupported", r'"y" \(Rleu\).*no such operator'),
        (lambda: network.add("Cast", x, to=14, name="y"), "unsupported", 'complex.*"y"'),
        (lambda: network.add_multiple(2, "Relu", x, name="y"), "invalid_model", "does not give it"),
        (lambda: network.add_multiple(0, "Relu", x), "invalid_argument", "cannot have 0 results"),
        (lambda: network.add("If", x, then_branch=temper.Network()), "invalid_argument", '"then_branch".*subgraph'),
        (lambda: network.mark_output("y"), "invalid_argument", 'no tensor named "y"'),
        (lambda: build(network), "invalid_model", "no outputs"),
        (lambda: build(network.subgraph()), "invalid_argument", "this is a subgraph"),
        (lambda: temper.Network(opset=99), "invalid_argument", "the opset is 99"),
    ]:
        with pytest.raises(temper.Error, match=message) as raised:
            add()
        assert raised.value.code == code, message
    network.mark_output(network.add("Relu", x, name="y"))
    engine = build(network, refittable=True)
    assert engine.weights == []
    assert_array_equal(engine.run({"x": noise(1, 3, 6, 7)})["y"], np.maximum(noise(1, 3, 6, 7), 0))


def test_support_is_asked_by_name_or_for_a_whole_layer():
    assert all(map(temper.Network.supports, ["Conv", "ai.onnx::Conv", "com.microsoft::FastGelu", "EfficientNMS_TRT"]))
    assert not any(map(temper.Network.supports, ["", "conv", "FastGelu", "com.microsoft::Conv"]))
    network = linear(noise(4, 3))
    before = network.serialize()
    assert network.check("MatMul", "y", noise(3, 5)) is None
    assert network.check("TopK", "y", np.int64([2]), result_count=2) is None
    assert network.check("MatMul", "y", noise(4, 5)).code == "invalid_model"
    assert network.check("Cast", "y", to=14).code == "unsupported"
    assert network.serialize() == before


def test_the_opset_and_the_domain_choose_the_operator():
    x = {"x": noise(2, 3, 4)}
    for opset, axes in [(11, (1, 2)), (13, 1)]:
        network = temper.Network(opset)
        network.mark_output(network.add("Softmax", network.input("x", np.float32, [2, 3, 4]), axis=1, name="y"))
        network.mark_output(network.add("com.microsoft::FastGelu", "x"))
        assert_allclose(run_like_onnx_runtime(network, x)["y"].sum(axes), 1, atol=1e-6)


def test_options_apply_to_the_layers():
    network = temper.Network()
    hidden = network.add("LeakyRelu", network.input("x", np.float32, ["n"]), alpha=0.5, name="leaky")
    network.mark_output(network.add("Neg", hidden))
    engine = build(network, dims={"n": 2}, outputs=[hidden], fields={"leaky.alpha": 0.25})
    assert engine.inputs[0].shape == (2,)
    assert_array_equal(engine.run({"x": [-4, 4]})[hidden], [-1, 4])
    assert_array_equal(build(network, outputs=[hidden]).run({"x": [-4]})[hidden], [-2])


def test_branches_read_the_tensors_around_them():
    network = temper.Network()
    x, flag = network.input("x", np.float32, ["n"]), network.input("flag", bool, [])
    scaled, unchanged = network.subgraph(), network.subgraph()
    scaled.mark_output(scaled.add("Mul", x, scaled.weight(np.float32([3]), "gain")))
    unchanged.mark_output(x)
    network.mark_output(network.add("If", flag, then_branch=scaled, else_branch=unchanged, name="y"))
    assert network.info("y").shape == ("n",)
    for taken, wanted in [(False, [1, 2]), (True, [3, 6])]:
        inputs = {"x": np.float32([1, 2]), "flag": np.array(taken)}
        assert_array_equal(run_like_onnx_runtime(network, inputs)["y"], wanted)
    assert_array_equal(build(network, refittable=True).refit({"gain": np.float32([5])}).run(inputs)["y"], [5, 10])


def test_a_loop_with_a_branch_inside():
    network = temper.Network()
    x, trips = network.input("x", np.float32, [2]), network.input("trips", np.int64, [])
    body = network.subgraph()
    trip, go_on = body.input("trip", np.int64, []), body.input("go_on", bool, [])
    total = body.input("total", np.float32, [2])
    early, late = body.subgraph(), body.subgraph()
    early.mark_output(early.add("Add", total, x))
    late.mark_output(late.add("Mul", total, np.float32(10)))
    updated = body.add("If", body.add("Less", trip, np.int64(2)), then_branch=early, else_branch=late)
    for output in (go_on, updated, updated):
        body.mark_output(output)
    last, history = network.add_multiple(2, "Loop", trips, np.array(True), x, body=body)
    assert (network.info(last).shape, network.info(history).shape) == ((2,), (network.info(history).shape[0], 2))
    network.mark_output(history)
    outputs = run_like_onnx_runtime(network, {"x": np.float32([1, 2]), "trips": np.array(3)})
    assert_array_equal(outputs[history], [[2, 4], [3, 6], [30, 60]])


def test_a_scan():
    network = temper.Network()
    body = network.subgraph()
    total = body.add("Add", body.input("total", np.float32, [3]), body.input("row", np.float32, [3]))
    body.mark_output(total)
    body.mark_output(total)
    x = network.input("x", np.float32, ["steps", 3])
    _, sums = network.add_multiple(2, "Scan", np.zeros(3, np.float32), x, body=body, num_scan_inputs=1)
    assert network.info(sums).shape == ("steps", 3)
    network.mark_output(sums)
    assert_allclose(run_like_onnx_runtime(network, {"x": noise(5, 3)})[sums], noise(5, 3).cumsum(0), atol=1e-6)


@pytest.mark.parametrize("refittable", [False, True])
def test_a_network_keeps_its_weights_alive_and_an_engine_has_its_own(refittable):
    weights, x = noise(64, 64).copy(), noise(2, 64)
    wanted, borrowed = x @ weights, weakref.ref(weights)
    network = linear(weights)
    del weights
    assert borrowed() is not None
    engine = build(network, refittable=refittable)
    borrowed().fill(0)
    del network
    gc.collect()
    assert borrowed() is None
    assert_allclose(engine.run({"x": x})["y"], wanted, atol=1e-4)


def test_a_buffer_that_is_filled_again_never_gives_a_wrong_engine():
    small, large = np.ones((4, 4), np.float32), np.ones((64, 64), np.float32)
    networks = linear(small), linear(large)
    small[:] = large[:] = 2
    assert_array_equal(build(networks[0]).run({"x": small})["y"], np.full((4, 4), 8))
    with pytest.raises(temper.Error, match='weight "w" has changed since it was added'):
        build(networks[1])


def test_weights_may_be_read_only_strided_or_unaligned(tmp_path):
    weights, x = noise(64, 48), noise(2, 64)
    (tmp_path / "weights").write_bytes(weights.tobytes())
    mapped = np.memmap(tmp_path / "weights", np.float32, "r", shape=weights.shape)
    unaligned = np.frombuffer(b"\0" + weights.tobytes(), np.float32, offset=1).reshape(weights.shape)
    for form in (mapped, np.asfortranarray(weights), unaligned):
        assert_allclose(build(linear(form)).run({"x": x})["y"], x @ weights, atol=1e-4)


@pytest.mark.parametrize("count", [5, 5001])
def test_weights_narrower_than_a_byte_and_bools_of_any_bits(count):
    codes = np.arange(count) % 16 - 8
    network = temper.Network()
    scale = network.input("scale", np.float32, [])
    values = network.add("DequantizeLinear", codes.astype(np.int8).view(ml_dtypes.int4), scale)
    flags = network.add("Cast", codes.astype(np.int8).view(bool), to=onnx.TensorProto.FLOAT)
    network.mark_output(network.add("Add", values, flags, name="y"))
    assert_array_equal(
        run_like_onnx_runtime(network, {"scale": np.array(2, np.float32)})["y"], 2 * codes + (codes != 0)
    )


def test_refitting_by_name_and_from_another_network():
    first, second, x = noise(64, 32), noise(64, 32)[::-1] * 2, noise(2, 64)
    engine = temper.load(build(linear(first), refittable=True).serialize(), device="cpu")
    assert [(info.name, info.shape) for info in engine.weights] == [("w", (64, 32))]
    for refitted in (engine.refit({"w": second}), engine.refit_from(linear(second))):
        assert_allclose(refitted.run({"x": x})["y"], x @ second, atol=1e-4)


def test_a_network_can_be_verified():
    assert temper.verify(linear(noise(64, 32)), {"x": noise(2, 64)}, device="cpu", time_budget=0).passed


def test_there_is_no_limit_on_weights_but_that_of_the_file():
    network = temper.Network()
    table = np.zeros((3 << 20, 256), np.float32)  # 3 GiB, of pages that are never written.
    network.mark_output(network.add("Gather", table, network.input("ids", np.int64, ["n"]), name="rows"))
    assert network.info("rows").shape == ("n", 256)
    with pytest.raises(temper.Error, match="takes 3.0 GiB, but an ONNX model holds at most 2 GiB"):
        network.serialize()


def test_an_unknown_attribute_is_not_offered_a_waiver():
    network = temper.Network()
    with pytest.raises(temper.Error, match='attribute "slope" of "Relu".*leave it out') as raised:
        network.add("Relu", network.input("x", np.float32, [2]), slope=0.5)
    assert "--set" not in str(raised.value)
