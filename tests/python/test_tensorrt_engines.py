"""Parsed networks that are changed, and the rest of the builder and the runtime."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from small_models import convolution, expected, model_of, noise, relative_error
from tensorrt_programs import ON_GPU, Buffer, Program, changed
from uff_writer import Uff

import temper
import temper.tensorrt as trt

X = noise(2, 3, 6, 7)


def parsed(model, **arrays):
    p = Program()
    assert trt.OnnxParser(p.network, p.logger).parse(model), p.logger.text
    p.arrays = arrays
    for index in range(p.num_inputs):
        p.get_input(index).shape = arrays[p.get_input(index).name].shape
    return p


def test_a_parsed_network_can_be_walked_marked_and_extended():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], "conv", strides=[2, 1]),
        helper.make_node("Softmax", ["c"], ["y"], "soft"),
    ]
    model = model_of(nodes, {"x": ["n", 3, 6, 7]}, ["y"], {"w": noise(4, 3, 3, 3)}, opset=11)
    p, y = parsed(model, x=X), expected(model, {"x": X})
    assert [(layer.name, layer.type) for layer in p.network] == [
        ("conv", trt.LayerType.CONVOLUTION),
        ("soft", trt.LayerType.SOFTMAX),
    ]
    conv = p.network[0]
    assert (conv.stride_nd, conv.kernel_size_nd, conv.num_output_maps, conv.kernel.size) == ((2, 1), (3, 3), 4, 108)
    probabilities = p.get_output(0)
    p.unmark_output(probabilities)
    probabilities.name = "renamed"
    best = p.add_topk(probabilities, trt.TopKOperation.MAX, 1, 0b10)
    # In opset 11 a softmax is over all the axes from the second, which is not so in the opset of the added layers.
    again = changed(p.add_shuffle(conv.get_output(0)), reshape_dims=(2, -1)).get_output(0)
    p.check(
        (probabilities, y), (best, y.max(1, keepdims=True)), (changed(p.add_softmax(again), axes=2), y.reshape(2, -1))
    )
    conv.stride_nd = (1, 1)
    assert '"conv" was parsed, so its settings cannot change' in p.fails()


def test_an_activation_is_of_its_layer_type_and_of_its_own_kind():
    relu = parsed(convolution(), x=X).network[1]
    assert relu.type == trt.LayerType.ACTIVATION and relu.type == trt.ActivationType.RELU
    assert relu.type not in (trt.LayerType.CONVOLUTION, trt.ActivationType.TANH)  # These have the same numbers.


def test_a_parsed_network_can_be_rewired_and_have_other_types_at_its_ports():
    p = parsed(convolution(), x=np.float16(X))
    x = p.get_input(0)
    x.dtype = p.get_output(0).dtype = trt.float16
    p.network[0].set_input(0, p.add_unary(x, trt.UnaryOperation.NEG).get_output(0))
    p.check((p.get_output(0), expected(convolution(), {"x": -np.float32(np.float16(X))})), tolerance=1e-2)


def test_subgraphs_and_functions_survive_parsing_and_refitting():
    def branch(op):
        return helper.make_graph(
            [helper.make_node(op, ["x", "w"], [op])], op, [], [helper.make_empty_tensor_value_info(op)]
        )

    nodes = [
        helper.make_node("Constant", [], ["yes"], value=helper.make_tensor("", TensorProto.BOOL, [], [True])),
        helper.make_node("If", ["yes"], ["chosen"], then_branch=branch("Mul"), else_branch=branch("Add")),
        helper.make_node("Twice", ["chosen"], ["y"], domain="own"),
    ]
    model = pytest.importorskip("onnx").load_from_string(model_of(nodes, {"x": [2]}, ["y"], {"w": np.float32([3, 4])}))
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("own", "Twice", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    p = parsed(model.SerializeToString(), x=np.float32([1, 2]))
    p.config.set_flag(trt.BuilderFlag.REFIT)
    p.check((p.get_output(0), [6, 16]))
    refitter = trt.Refitter(p.engine, p.logger)
    assert refitter.set_named_weights("w", np.float32([5, 6])) and refitter.refit_cuda_engine(), p.logger.text
    assert p.run()[0].tolist() == [10, 24]


def test_a_parser_lists_every_unknown_operator():
    nodes = [helper.make_node("First", ["x"], ["a"], "one"), helper.make_node("Second", ["a"], ["y"], "two")]
    p = Program()
    parser = trt.OnnxParser(p.network, p.logger)
    assert not parser.parse(model_of(nodes, {"x": [2]}, ["y"]))
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    assert [(each.node_name(), each.node_operator()) for each in errors] == [("one", "First"), ("two", "Second")]
    assert errors[0].code() == trt.ErrorCode.UNSUPPORTED_NODE


def two_convolutions():
    p = Program()
    first = changed(p.add_convolution_nd(p.input(X), 8, (3, 3), noise(8, 3, 3, 3)), name="first")
    shared = noise(8, 8, 1, 1)
    second = changed(
        p.add_convolution_nd(
            p.add_activation(first.get_output(0), trt.ActivationType.RELU).get_output(0), 8, (1, 1), shared
        ),
        name="second",
    )
    p.set_weights_name(shared, "mixer")
    p.mark_output(second.get_output(0))
    return p, np.einsum("kc,nchw->nkhw", shared[:, :, 0, 0], expected(convolution(), {"x": X}).clip(0))


def test_layers_are_refitted_by_role_and_by_name():
    p, y = two_convolutions()
    p.config.set_flag(trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(p.build().engine, p.logger)
    assert (refitter.get_all(), refitter.get_all_weights()) == (
        (["first"], [trt.WeightsRole.KERNEL]),
        ["first KERNEL", "mixer"],
    )
    assert refitter.set_weights("first", trt.WeightsRole.KERNEL, 2 * noise(8, 3, 3, 3))
    assert refitter.set_named_weights("mixer", -noise(8, 8, 1, 1)) and refitter.refit_cuda_engine()
    assert_allclose(p.run()[0], -2 * y, atol=1e-4)


def test_dynamic_ranges_stand_in_for_a_calibrator():
    p, y = two_convolutions()
    p.get_input(0).dynamic_range = -abs(X).max(), abs(X).max()
    p.network[1].get_output(0).set_dynamic_range(0, expected(convolution(), {"x": X}).max())
    p.config.set_flag(trt.BuilderFlag.INT8)
    assert 1e-3 < relative_error(p.build().run()[0], y) < 0.05


def test_the_inspector_and_the_profiler_name_the_users_layers():
    class Times(trt.IProfiler):
        def report_layer_time(self, layer_name, ms):
            times[layer_name] = ms

    (p, _), times = two_convolutions(), {}
    p.network.name = "pair"
    p.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    p.build().context.profiler = Times()
    p.run()
    layers = json.loads(p.engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))[
        "Layers"
    ]
    assert (p.engine.name, len(layers)) == ("pair", p.engine.num_layers)
    assert {layer["Name"] for layer in layers} == times.keys()
    assert all(any(name in step.split(" + ") and ms > 0 for step, ms in times.items()) for name in ("first", "second"))


def test_a_context_runs_in_the_callers_memory():
    p, y = two_convolutions()
    p.context = p.build().engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    size = p.engine.device_memory_size_v2
    assert 0 < p.context.update_device_memory_size_for_shapes() <= size
    memory = Buffer(np.zeros(size + 256, np.uint8))
    p.context.set_device_memory(-(-memory.address // 256) * 256, size)
    assert_allclose(p.run()[0], y, atol=1e-4)
    assert memory.read().any()


def test_a_timing_cache_is_filled_and_a_monitor_can_stop_a_build():
    class Monitor(trt.IProgressMonitor):
        def step_complete(self, phase_name, step):
            return False

    p, _ = two_convolutions()
    p.config.flags, p.config.builder_optimization_level = 0, 1
    p.config.set_timing_cache(p.config.create_timing_cache(b"another program's"), False)
    p.build()
    content = p.config.get_timing_cache().serialize()
    assert content.startswith(b"temper timing cache") and "not Temper's" in p.logger.text
    other = p.config.create_timing_cache(content)
    assert other.combine(p.config.get_timing_cache(), True) and other.serialize() == content
    p.config.progress_monitor = Monitor()
    assert "cancel" in p.fails()


def test_images_may_be_channels_last():
    p, y = two_convolutions()
    p.get_input(0).allowed_formats = p.get_output(0).allowed_formats = 1 << trt.TensorFormat.HWC
    x, result = Buffer(X.transpose(0, 2, 3, 1).copy()), Buffer(np.zeros((2, 4, 5, 8), np.float32))
    assert p.build().context.execute_v2([x.address, result.address])
    assert (p.engine.get_tensor_format("x0"), p.context.get_tensor_strides("x0")) == (
        trt.TensorFormat.HWC,
        (126, 1, 21, 3),
    )
    assert_allclose(result.read().transpose(0, 3, 1, 2), y, atol=1e-4)
    p.get_input(0).allowed_formats = 1 << trt.TensorFormat.CHW32
    assert "must allow kLINEAR" in p.fails()


def test_uff_to_an_engine_as_before_release_5():
    """One of the five crashes that TensorRT's users reported. tests/tensorrt has the others."""
    file = Uff()
    features = file.add(
        "Conv",
        file.input("x", [-1, 6, 7, 3]),
        noise(8, 3, 3, 3).transpose(2, 3, 1, 0),
        orders=["N+C", "+CK"],
        strides=[1, 1],
    )
    model = file.finish(file.add("Activation", features, func="relu", name="y"))
    logger, parser = trt.infer.ConsoleLogger(trt.infer.LogSeverity.ERROR), trt.parsers.uffparser.create_uff_parser()
    parser.register_input("x", (3, 6, 7), 0)
    parser.register_output("y")
    engine = trt.utils.uff_to_trt_engine(logger, model, parser, 2, 1 << 20)
    context = engine.create_execution_context()
    engine.destroy()
    x, y = Buffer(X), Buffer(np.zeros((2, 4, 5, 8), np.float32))
    assert context.enqueue(2, [x.address, y.address], 0, None)
    assert_allclose(y.read().transpose(0, 3, 1, 2), expected(convolution(), {"x": X}).clip(0), atol=2e-2)
    parser.register_output("absent")
    with pytest.raises(temper.Error, match='"absent"'):
        trt.utils.uff_to_trt_engine(logger, model, parser, 1, 1 << 20)


def test_the_root_is_laid_out_as_tensorrts(cli, digits):
    root = Path(cli("doctor", "--tensorrt-root").stdout.strip())
    assert all((root / name).exists() for name in ("include/NvInfer.h", "lib/libnvinfer.so", "lib/libnvonnxparser.so"))
    line = [root / "bin/trtexec", f"--onnx={digits}", "--skipInference", "--builderOptimizationLevel=0"]
    assert "&&&& PASSED" in subprocess.run(line, capture_output=True, text=True).stdout


def test_the_command_finds_the_plugins_of_a_library_for_tensorrt(cli, command, tmp_path):
    library = command.resolve().parents[1] / "lib/libtensorrt_test_plugins.so"
    if not library.exists():
        pytest.skip("needs the build folder's plugins")
    (tmp_path / "m.onnx").write_bytes(
        model_of([helper.make_node("HalfScale", ["x"], ["y"], factor=3.0)], {"x": [3]}, ["y"])
    )
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    cli("build", "m.onnx", "--plugin", library, "--device", "cpu", "-o", "m.temper")
    cli("run", "m.temper", "--plugin", library, "--device", "cpu", "--input", "x.npy", "--output-dir", ".")
    assert np.load(tmp_path / "y.npy").tolist() == [3, 6]


def test_a_gpu_allocator_supplies_the_activations():
    class Pool(trt.IGpuAllocator):
        def __init__(self):
            self.blocks = {}

        def allocate(self, size, alignment, flags):
            block = Buffer(np.zeros(size, np.uint8))
            self.blocks[block.address] = block
            return block.address

        def deallocate(self, memory):
            return self.blocks.pop(memory) is not None

    p, pool, w = Program(), Pool(), noise(64, 64)
    x = p.input(w)
    for _ in range(3):
        x = p.add_matrix_multiply(x, trt.MatrixOperation.NONE, p.constant(w / 8), trt.MatrixOperation.NONE).get_output(
            0
        )
    p.build(x)
    runtime = trt.Runtime(p.logger)
    runtime.gpu_allocator = pool
    assert runtime.gpu_allocator is pool
    p.context = runtime.deserialize_cuda_engine(p.engine.serialize()).create_execution_context()
    assert len(pool.blocks) == ON_GPU
    assert_allclose(p.run()[0], w @ np.linalg.matrix_power(w / 8, 3), atol=1e-3)
    del p.context
    assert not pool.blocks
