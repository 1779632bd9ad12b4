"""Scripts as TensorRT's users write them. With a GPU the buffers are on it, and without one they are on the host."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_models import convolution, expected, identity, noise

import temper
import temper.tensorrt as trt

ON_GPU = temper.build(identity([1]), time_budget=0, timing_cache=False).device != "cpu"


class Buffer:
    def __init__(self, array):
        self.memory = pytest.importorskip("torch").from_numpy(array).cuda() if ON_GPU else array.copy()
        self.address = self.memory.data_ptr() if ON_GPU else self.memory.ctypes.data

    def read(self):
        return self.memory.cpu().numpy() if ON_GPU else self.memory


class Recorder(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.text = ""

    def log(self, severity, msg):
        self.text += msg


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


@pytest.mark.parametrize(
    ("base", "method"), [(trt.IInt8EntropyCalibrator2, "entropy"), (trt.IInt8MinMaxCalibrator, "minmax")]
)
def test_a_calibrator_gives_what_its_batches_give_natively(base, method, digits):
    images = np.random.default_rng(0).random((9, 4, 1, 8, 8), np.float32)

    class Calibrator(base):
        def __init__(self):
            base.__init__(self)
            self.left = list(images[1:])

        def get_batch(self, names):
            assert names == ["image"]
            if not self.left:
                return None
            self.buffer = Buffer(self.left.pop())
            return [self.buffer.address]

    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    assert trt.OnnxParser(network, trt.Logger()).parse_from_file(str(digits))
    network.get_input(0).shape = images[0].shape
    config = builder.create_builder_config()
    config.builder_optimization_level = 0
    config.set_flag(trt.BuilderFlag.INT8)
    config.int8_calibrator = Calibrator()
    context = builder.build_engine(network, config).create_execution_context()
    assert config.int8_calibrator.left == []
    x, y = Buffer(images[0]), Buffer(np.zeros((4, 10), np.float32))
    assert context.execute_v2([x.address, y.address])
    quantized = {"quantize": "int8", "calibration_method": method, "calibration": [{"image": x} for x in images[1:]]}
    native = temper.build(digits, precision="tf32", shapes={"image": images[0].shape}, time_budget=0, **quantized)
    assert_allclose(y.read(), native.run({"image": images[0]})["probabilities"], atol=1e-6)
    assert np.abs(y.read() - expected(digits, {"image": images[0]})).max() > 1e-3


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
    with pytest.raises(AttributeError, match="Refitter .*temper.build"):
        _ = trt.Refitter
    with pytest.raises(AttributeError, match="IBuilderConfig.DLA_core"):
        trt.Builder(trt.Logger()).create_builder_config().DLA_core = 0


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
