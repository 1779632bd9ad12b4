"""Scripts as TensorRT's users write them. With a GPU the buffers are on it, and without one they are on the host."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_models import convolution, expected, noise, relative_error, tensorrt_cache
from tensorrt_programs import Buffer, Recorder
from uff_writer import Uff

import temper
import temper.tensorrt as trt


def parse(logger):
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    assert trt.OnnxParser(network, logger).parse(convolution())
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.builder_optimization_level = 0
    return builder, network, config


def add_profile(builder, config, *batches):
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *((batch, 3, 6, 7) for batch in batches))
    config.add_optimization_profile(profile)


def test_the_8x_style_with_bindings(tmp_path):
    logger = trt.Logger(trt.Logger.WARNING)
    assert trt.init_libnvinfer_plugins(logger, "")
    builder, network, config = parse(logger)
    assert (network.num_inputs, network.get_input(0).shape, network.get_output(0).name) == (1, [-1, 3, 6, 7], "y")
    network.get_input(0).shape = [2, 3, 6, 7]
    config.max_workspace_size = 1 << 30
    if builder.platform_has_fast_fp16:
        config.set_flag(trt.BuilderFlag.FP16)
    with builder, builder.build_engine(network, config) as built, (tmp_path / "engine").open("wb") as file:
        file.write(built.serialize())

    with trt.Runtime(logger) as runtime:
        engine = runtime.deserialize_cuda_engine((tmp_path / "engine").read_bytes())
    x = noise(2, 3, 6, 7)
    buffers = []
    for binding in engine:
        size = trt.volume(engine.get_binding_shape(binding)) * engine.max_batch_size
        buffers.append(
            Buffer(
                x if engine.binding_is_input(binding) else np.zeros(size, trt.nptype(engine.get_binding_dtype(binding)))
            )
        )
    with engine.create_execution_context() as context:
        assert context.execute_async_v2(bindings=[buffer.address for buffer in buffers], stream_handle=0)
    assert_allclose(buffers[engine.get_binding_index("y")].read(), expected(convolution(), {"x": x}).ravel(), atol=3e-2)
    assert temper.load(tmp_path / "engine").precision == "fp16"


def test_the_10x_style_with_named_tensors_and_a_dynamic_profile():
    logger = Recorder()
    builder, network, config = parse(logger)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 30)
    add_profile(builder, config, 1, 2, 4)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    assert [engine.get_tensor_mode(name) for name in names] == [trt.TensorIOMode.INPUT, trt.TensorIOMode.OUTPUT]
    assert engine.get_tensor_profile_shape("x", 0) == [(1, 3, 6, 7), (2, 3, 6, 7), (4, 3, 6, 7)]
    assert engine.get_tensor_dtype("y") == trt.float32

    context = engine.create_execution_context()
    assert context.get_tensor_shape("y") == (-1, 8, 4, 5)
    assert not context.all_binding_shapes_specified
    for batch in (3, 1, 1, 4):
        x = noise(batch, 3, 6, 7)
        assert context.set_input_shape("x", x.shape)
        buffers = {"x": Buffer(x), "y": Buffer(np.zeros(context.get_tensor_shape("y"), np.float32))}
        for name, buffer in buffers.items():
            context.set_tensor_address(name, buffer.address)
        assert context.execute_async_v3(0)
        assert_allclose(buffers["y"].read(), expected(convolution(), {"x": x}), atol=1e-5)
    assert logger.text == ""
    assert not context.set_input_shape("x", (5, 3, 6, 7))
    assert "(1, 3, 6, 7) to (4, 3, 6, 7)" in logger.text


def test_each_profile_has_its_own_bindings(capsys):
    builder, network, config = parse(trt.Logger())
    add_profile(builder, config, 1, 1, 1)
    add_profile(builder, config, 2, 4, 4)
    engine = builder.build_engine(network, config)
    assert list(engine) == ["x", "y", "x [profile 1]", "y [profile 1]"]
    context = engine.create_execution_context()
    context.profiler = trt.Profiler()
    assert context.set_optimization_profile_async(1, 0)
    assert context.set_binding_shape(2, (3, 3, 6, 7))
    x, y = Buffer(noise(3, 3, 6, 7)), Buffer(np.zeros(context.get_binding_shape(3), np.float32))
    assert context.execute_v2([0, 0, x.address, y.address])
    assert_allclose(y.read(), expected(convolution(), {"x": x.read()}), atol=1e-5)
    assert "ms" in capsys.readouterr().out


IMAGES = np.random.default_rng(0).random((9, 4, 1, 8, 8), np.float32)


def calibrator(base, batches, cache=None):
    class Calibrator(base):
        def __init__(self):
            base.__init__(self)
            self.left = list(batches)
            self.written = None

        def get_batch(self, names):
            assert names == ["image"]
            if not self.left:
                return None
            self.buffer = Buffer(self.left.pop())
            return [self.buffer.address]

        def read_calibration_cache(self):
            return cache

        def write_calibration_cache(self, cache):
            self.written = bytes(cache)

    return Calibrator()


def run_in_int8(model, calibrator):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    assert trt.OnnxParser(network, trt.Logger()).parse_from_file(str(model))
    network.get_input(0).shape = IMAGES[0].shape
    config = builder.create_builder_config()
    config.builder_optimization_level = 0
    config.set_flag(trt.BuilderFlag.INT8)
    config.int8_calibrator = calibrator
    x, y = Buffer(IMAGES[0]), Buffer(np.zeros((4, 10), np.float32))
    assert builder.build_engine(network, config).create_execution_context().execute_v2([x.address, y.address])
    assert 1e-3 < relative_error(y.read(), expected(model, {"image": IMAGES[0]})) < 0.1
    return y.read()


@pytest.mark.parametrize(
    ("base", "method"), [(trt.IInt8EntropyCalibrator2, "entropy"), (trt.IInt8MinMaxCalibrator, "minmax")]
)
def test_a_calibrator_gives_what_its_batches_give_natively_and_then_so_does_its_cache(base, method, digits):
    first = calibrator(base, IMAGES[1:])
    y = run_in_int8(digits, first)
    assert first.left == []
    quantized = {"quantize": "int8", "calibration_method": method, "calibration": [{"image": x} for x in IMAGES[1:]]}
    native = temper.build(digits, precision="tf32", shapes={"image": IMAGES[0].shape}, time_budget=0, **quantized)
    assert_allclose(y, native.run({"image": IMAGES[0]})["probabilities"], atol=1e-6)

    for batches in (IMAGES[1:], [], [None]):  # The last makes `get_batch` raise.
        second = calibrator(base, batches, first.written)
        assert_allclose(run_in_int8(digits, second), y, atol=1e-6)
        assert second.written is None

    other = calibrator(base, IMAGES[1:2], first.written)
    run_in_int8(digits, other)
    assert other.written not in (None, first.written)


def test_a_calibrator_may_have_nothing_but_tensorrts_cache(digits):
    cache = tensorrt_cache(digits.read_bytes(), {"image": np.concatenate(IMAGES[1:])})
    only_cache = calibrator(trt.IInt8EntropyCalibrator2, [], cache)
    run_in_int8(digits, only_cache)
    assert only_cache.written is None


def test_a_refitter_changes_the_engine_under_its_contexts():
    logger = Recorder()
    builder, network, config = parse(logger)
    network.get_input(0).shape = [2, 3, 6, 7]
    assert not trt.Refitter(builder.build_engine(network, config), logger).set_named_weights("w", noise(216))
    assert "without BuilderFlag.REFIT" in logger.text
    config.set_flag(trt.BuilderFlag.REFIT)
    engine = trt.Runtime(logger).deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context = engine.create_execution_context()
    x, y = Buffer(noise(2, 3, 6, 7)), Buffer(np.zeros((2, 8, 4, 5), np.float32))

    def assert_gives(model, inputs):
        assert context.execute_async_v2([x.address, y.address], 0)
        assert_allclose(y.read(), expected(model, {"x": inputs}), atol=1e-5)

    assert_gives(convolution(), x.read())
    refitter = trt.Refitter(engine, logger)
    assert (engine.refittable, refitter.get_all_weights(), refitter.get_missing_weights()) == (True, ["w"], [])
    assert not refitter.set_named_weights("w", trt.Weights(noise(215)))
    assert refitter.set_named_weights("w", trt.Weights(-noise(8, 3, 3, 3).ravel()))
    assert refitter.refit_cuda_engine()
    assert_gives(convolution(), -x.read())
    assert trt.OnnxParserRefitter(refitter, logger).refit_from_bytes(convolution())
    assert refitter.refit_cuda_engine()
    assert_gives(convolution(), x.read())


def test_a_network_of_plugins_from_the_registry():
    logger, registry = Recorder(), trt.get_plugin_registry()
    leaky = next(creator for creator in registry.plugin_creator_list if creator.name == "LReLU_TRT")
    slope = trt.PluginField("negSlope", np.array([0.5], np.float32), trt.PluginFieldType.FLOAT32)
    limit = trt.PluginFieldCollection()
    limit.append(trt.PluginField("max_output_boxes", np.array([2], np.int32), trt.PluginFieldType.INT32))
    assert registry.get_plugin_creator("EfficientNMS_TRT", "7") is None

    builder = trt.Builder(logger)
    network = builder.create_network()
    corners, scores = network.add_input("b", trt.float32, (1, 2, 4)), network.add_input("s", trt.float32, (1, 2, 1))
    assert network.add_plugin_v2([corners], leaky.create_plugin("leaky", trt.PluginFieldCollection([]))) is None
    assert "negSlope" in logger.text
    halved = network.add_plugin_v2([corners], leaky.create_plugin("leaky", trt.PluginFieldCollection([slope])))
    plugin = registry.get_plugin_creator("EfficientNMS_TRT", "1").create_plugin("nms", limit)
    layer = network.add_plugin_v2([halved.get_output(0), scores], plugin)
    assert (layer.num_outputs, layer.get_output(1).shape) == (4, (1, 2, 4))
    layer.get_output(1).name = "boxes"
    network.mark_output(layer.get_output(1))
    engine = builder.build_cuda_engine(network)
    assert list(engine) == ["b", "s", "boxes"]
    arrays = [[[-4, -4, 1, 1], [5, 5, 6, 6]]], [[[0.6], [0.9]]], np.zeros((1, 2, 4))
    buffers = [Buffer(np.float32(array)) for array in arrays]
    assert engine.create_execution_context().execute_v2([buffer.address for buffer in buffers])
    assert buffers[2].read().tolist() == [[[5, 5, 6, 6], [-2, -2, 1, 1]]]


def test_failures_are_logged_and_returned():
    logger = Recorder()
    builder, network, config = parse(logger)
    parser = trt.OnnxParser(builder.create_network(), logger)
    assert not parser.parse(b"no model")
    assert "not a model" in parser.get_error(parser.num_errors - 1).desc()
    assert builder.build_serialized_network(builder.create_network(), config) is None
    assert trt.Runtime(logger).deserialize_cuda_engine(b"ftrt and so on") is None
    assert "TensorRT plan" in logger.text

    context = builder.build_engine(network, config).create_execution_context()
    assert not context.execute_async_v3(0)
    assert "every size must be given" in logger.text
    context.set_input_shape("x", (1, 3, 6, 7))
    assert not context.execute_async_v3(0)
    assert "has no address" in logger.text


def test_a_missing_name_points_to_the_native_way():
    with pytest.raises(AttributeError, match="IAlgorithmSelector .*temper.build"):
        _ = trt.IAlgorithmSelector
    with pytest.raises(AttributeError, match="IBuilderConfig.*algorithm_selector"):
        trt.Builder(trt.Logger()).create_builder_config().algorithm_selector = None


def test_it_answers_to_import_tensorrt_when_asked():
    script = "import temper.tensorrt as t; t.install(); import tensorrt; assert tensorrt.Builder is t.Builder"
    subprocess.run([sys.executable, "-c", script], check=True)


PROTOTXT = """
input: "data" input_shape { dim: 1 dim: 2 dim: 3 dim: 3 }
layer { name: "relu" type: "ReLU" bottom: "data" top: "positive" }
layer { name: "softmax" type: "Softmax" bottom: "positive" top: "prob" }
"""


def test_a_caffe_model_has_an_implicit_batch(tmp_path):
    (tmp_path / "deploy.prototxt").write_text(PROTOTXT)
    with trt.Builder(trt.Logger()) as builder, builder.create_network() as network, trt.CaffeParser() as parser:
        builder.max_batch_size = 4
        blobs = parser.parse(deploy=str(tmp_path / "deploy.prototxt"), model=None, network=network, dtype=trt.float32)
        network.mark_output(blobs.find("positive"))
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(builder.build_cuda_engine(network).serialize())
    assert (list(engine), engine.max_batch_size, engine.get_binding_shape(1)) == (["data", "positive"], 4, (2, 3, 3))
    x, y = Buffer(noise(4, 2, 3, 3)), Buffer(np.zeros((4, 2, 3, 3), np.float32))
    assert engine.create_execution_context().execute(batch_size=3, bindings=[x.address, y.address])
    assert_allclose(y.read(), np.concatenate([x.read()[:3].clip(0), np.zeros((1, 2, 3, 3))]))


@pytest.mark.parametrize("shape", [(3, 6, 7), (6, 7, 3)], ids=["channels-first", "channels-last"])
def test_a_uff_model_takes_the_input_that_is_registered(tmp_path, shape):
    file = Uff()
    weights = noise(8, 3, 3, 3).transpose(2, 3, 1, 0)
    features = file.add("Conv", file.input("x", [-1, 6, 7, 3]), weights, orders=["N+C", "+CK"], strides=[1, 1])
    (tmp_path / "model.uff").write_bytes(file.finish(file.add("Activation", features, func="relu", name="y")))
    with trt.Builder(trt.Logger()) as builder, builder.create_network() as network, trt.UffParser() as parser:
        builder.max_batch_size = 4
        parser.register_input("x", shape, trt.UffInputOrder.NCHW if shape[0] == 3 else trt.UffInputOrder.NHWC)
        parser.register_output("y")
        assert parser.parse(str(tmp_path / "model.uff"), network)
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)
        config.builder_optimization_level = 0
        engine = builder.build_engine(network, config)
    assert [engine.get_binding_shape(binding) for binding in engine] == [shape, (4, 5, 8)]
    images = noise(2, 3, 6, 7)
    x = Buffer(images if shape[0] == 3 else np.ascontiguousarray(images.transpose(0, 2, 3, 1)))
    y = Buffer(np.zeros((2, 4, 5, 8), np.float32))
    assert engine.create_execution_context().execute_async(2, [x.address, y.address], 0)
    assert_allclose(y.read().transpose(0, 3, 1, 2), expected(convolution(), {"x": images}), atol=1e-5)


def test_a_uff_parser_logs_an_output_that_is_not_there():
    file, logger = Uff(), Recorder()
    model = file.finish(file.add("Activation", file.input("x", [1, 3]), func="relu"))
    parser = trt.UffParser()
    parser.register_output("absent")
    assert not parser.parse_buffer(model, trt.Builder(logger).create_network())
    assert '"absent"' in logger.text


@pytest.mark.parametrize("output", ["MarkOutput_0", "NMS"])
def test_a_uff_detector_has_both_outputs_of_its_plugin(output):
    file = Uff()
    fields = {"shareLocation": 1, "varianceEncodedInTarget": 0, "backgroundLabelId": 0, "topK": 1, "keepTopK": 1}
    fields |= {"confidenceThreshold": 0.5, "nmsThreshold": 0.5, "codeType": 1, "inputOrder": [0, 1, 2], "numClasses": 2}
    inputs = file.input("offsets", [-1, 4, 1, 1]), file.input("scores", [-1, 2, 1, 1]), noise(1, 2, 4, 1)
    builder, parser = trt.Builder(trt.Logger()), trt.UffParser()
    network = builder.create_network()
    parser.register_output(output)
    assert parser.parse_buffer(file.finish(file.plugin("NMS_TRT", *inputs, name="NMS", **fields)), network)
    assert list(builder.build_cuda_engine(network))[2:] == ["NMS", "NMS_1"]


def test_types_have_tensorrts_numbers_and_their_sizes():
    types = trt.float32, trt.int64, trt.bfloat16, trt.fp8, trt.int4
    assert [(int(each), each.itemsize) for each in types] == [(0, 4), (8, 8), (7, 2), (6, 1), (9, 0.5)]
