import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from small_models import convolution, difference, expected, identity, noise, relative_error

import temper


def build(model, **options):
    return temper.build(model, **{"device": "cpu", "time_budget": 0, **options})


def test_a_trained_network_matches_onnx_runtime_after_saving_and_loading(digits, tmp_path):
    temper.build(digits, device="cpu", threads=2).save(tmp_path / "digits.temper")
    engine = temper.load(tmp_path / "digits.temper", device="cpu", strict=True)
    inputs = {"image": noise(5, 1, 8, 8)}
    assert_allclose(engine.run(inputs)["probabilities"], expected(digits, inputs), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_a_trained_network_is_accurate_on_the_device(digits, device, tmp_path, precision, tolerance, record_property):
    temper.build(digits, device=device, precision=precision).save(tmp_path / "digits.temper")
    engine = temper.load(tmp_path / "digits.temper", device=device, strict=True)
    inputs = {"image": noise(64, 1, 8, 8)}
    error = relative_error(engine.run(inputs)["probabilities"], expected(digits, inputs))
    record_property("relative_error", float(error))
    assert error < tolerance


def test_equal_inputs_and_cache_give_equal_bytes(digits, tmp_path):
    first, second = (temper.build(digits, device="cpu", timing_cache=tmp_path / "cache").serialize() for _ in range(2))
    assert first == second == temper.load(first, device="cpu").serialize()


def test_the_interface_is_described():
    engine = build(convolution(), dims={"batch": (1, 2, 4)}, metadata={"owner": "us"})
    assert engine.inputs == [temper.TensorInfo("x", np.dtype("float32"), ("batch", 3, 6, 7), "row-major")]
    assert engine.outputs[0].shape == ("batch", 8, 4, 5)
    assert (engine.metadata["labels"], engine.metadata["owner"]) == ("cat,dog", "us")
    assert engine.profiles == [temper.Profile(dims={"batch": (1, 2, 4)})]
    assert (engine.device, engine.precision) == ("cpu", "fp32")
    assert engine.create_context().output_shapes({"x": (3, 3, 6, 7)}) == {"y": (3, 8, 4, 5)}


def test_an_inner_tensor_can_be_the_output():
    x = noise(1, 3, 6, 7)
    inner = build(convolution(), outputs=["c"]).run({"x": x})["c"]
    assert inner.min() < 0
    assert_allclose(inner.clip(0), expected(convolution(), {"x": x}), atol=1e-5)


def test_a_shape_for_one_input_reaches_those_that_share_its_dimensions():
    assert build(difference(), shapes={"a": (2, 3)}).inputs[1].shape == (2, 3)
    ranged = build(difference(), shapes={"a": ((1, 2, 4), 3), "b": ((1, 2, 4), 3)})
    assert [info.shape for info in ranged.inputs] == [("batch", 3)] * 2


def test_a_fixed_size_can_be_opened():
    engine = build(identity([1, 2]), shapes={"x": ((1, 2, 4), 2)})
    assert_array_equal(engine.run({"x": noise(3, 2)})["y"], noise(3, 2))


def test_a_size_outside_the_range_shows_the_range():
    engine = build(identity(["batch"]), dims={"batch": (2, 4, 8)})
    with pytest.raises(temper.Error, match='input "x" has batch = 9, but the engine was built for 2 to 8'):
        engine.run({"x": noise(9)})


def test_a_run_uses_the_profile_that_admits_it():
    profiles = [temper.Profile(dims={"batch": 1, "length": (1, 8, 16)}), temper.Profile({"a": ((4, 4, 8), 2)})]
    engine = temper.load(build(difference(), profiles=profiles).serialize(), device="cpu", strict=True)
    for shape in [(1, 16), (8, 2), (1, 1)]:
        assert_array_equal(engine.run({"a": noise(*shape), "b": np.ones(shape, np.float32)})["d"], noise(*shape) - 1)
    with pytest.raises(temper.Error, match="profile 0 was built for 1 to 1; .* profile 1 was built for 4 to 8"):
        engine.run({"a": noise(2, 2), "b": noise(2, 2)})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "fp12"}, "one of fp32, tf32, fp16, bf16"),
        ({"device": "tpu"}, "tpu"),
        ({"threads": -1}, "negative"),
        ({"time_budget": -1}, "time budget"),
        ({"dims": {"batch": (4, 2, 8)}}, "min <= opt <= max"),
        ({"dims": {"batch": "many"}}, "neither a size"),
        ({"dims": {"rows": 2}}, '"rows"'),
        ({"shapes": {"c": (1, 2)}}, '"c"'),
        ({"dims": {"batch": 1}, "profiles": [temper.Profile()]}, "either profiles"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(temper.Error, match=words) as raised:
        build(difference(), **options)
    assert raised.value.code == "invalid_argument"


def test_an_engine_cannot_be_given_a_models_options():
    with pytest.raises(temper.Error, match="its precision cannot change"):
        build(build(difference()).serialize(), precision="fp16")


def test_faults_of_files_name_the_file(digits, tmp_path):
    with pytest.raises(temper.Error, match="absent.onnx: .*No such file") as raised:
        build(tmp_path / "absent.onnx")
    assert pickle.loads(pickle.dumps(raised.value)).code == "file"
    with pytest.raises(temper.Error, match="digits.onnx: this is not a Temper engine"):
        temper.load(digits)


def test_fp16_channels_last_tensors_keep_their_logical_shape():
    engine = build(convolution(), precision="fp16", io_type="fp16", io_layout="channels-last")
    x = noise(2, 3, 6, 7)
    y = engine.run({"x": x.astype(np.float16)})["y"]
    assert y.dtype == np.float16
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    assert_allclose(y, expected(convolution(), {"x": x}), atol=2e-2)


def test_a_ports_own_format_wins_over_that_of_all():
    formats = {"port_types": {"y": "f32"}, "port_layouts": {"y": "row-major"}}
    engine = build(convolution(), io_type="fp16", io_layout="channels-last", **formats)
    ports = [(port.dtype, port.layout) for port in (*engine.inputs, *engine.outputs)]
    assert ports == [(np.float16, "channels-last"), (np.float32, "row-major")]
    x = noise(2, 3, 6, 7).astype(np.float16)
    assert_allclose(engine.run({"x": x})["y"], expected(convolution(), {"x": x.astype(np.float32)}), atol=1e-4)


@pytest.mark.parametrize(
    ("formats", "message"),
    [
        ({"port_types": {"x": "half"}}, '"x" is given the type "half", but needs one such as f16'),
        ({"port_types": {"x": "i32"}}, '"x" is f32, so it cannot become i32'),
        ({"port_types": {"z": "f16"}}, '"z" is given a type, but is no input or output'),
        ({"port_layouts": {"x": "nhwc"}}, 'the layout "nhwc", but needs row-major or channels-last'),
        ({"port_layouts": {"z": "row-major"}}, '"z" is given a layout, but is no input or output'),
    ],
)
def test_a_wrong_port_format_is_named(formats, message):
    with pytest.raises(temper.Error, match=message):
        build(convolution(), **formats)


TYPES = [
    np.float64,
    np.float16,
    np.int8,
    np.uint64,
    np.bool_,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e5m2,
    ml_dtypes.int4,
]


@pytest.mark.parametrize("dtype", [*map(np.dtype, TYPES)], ids=str)
def test_element_types_cross_unchanged(dtype):
    x = np.array([0, 1, -2, 3]).astype(dtype)
    engine = build(identity([4], helper.np_dtype_to_tensor_dtype(dtype)))
    y = engine.run({"x": x})["y"]
    assert engine.inputs[0].dtype == y.dtype == dtype
    assert y.tobytes() == x.tobytes()


ARRANGEMENTS = {
    "transposed": lambda: noise(4, 3).T,
    "reversed": lambda: noise(3, 4)[::-1],
    "sliced": lambda: noise(6, 8)[::2, 1:5],
    "broadcast": lambda: np.broadcast_to(noise(4), (3, 4)),
    "big-endian": lambda: noise(3, 4).astype(">f4"),
    "unaligned": lambda: np.frombuffer(b"." + noise(3, 4).tobytes(), np.float32, offset=1).reshape(3, 4),
    "empty": lambda: noise(0, 4),
    "list": lambda: [[1, 2], [3, 4]],
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_any_arrangement_of_an_input_will_do(arrangement):
    x = ARRANGEMENTS[arrangement]()
    assert_array_equal(build(identity(["n", "m"])).run({"x": x})["y"], x)


@pytest.mark.parametrize(
    "x", [np.zeros(2), np.zeros(2, np.complex64), np.array(["a", "b"]), "ab", noise(3), noise(2, 1)]
)
def test_a_wrong_input_is_named(x):
    with pytest.raises(temper.Error, match='input "x"'):
        build(identity([2])).run({"x": x})


def test_outputs_belong_to_the_caller():
    engine = build(identity([3]))
    x = noise(3)
    first = engine.run({"x": x})["y"]
    x += 1
    engine.run({"x": x})["y"][:] = 0
    del engine
    gc.collect()
    assert_array_equal(first, noise(3))


@pytest.mark.parametrize("stream", [None, 0])
def test_a_context_writes_into_the_callers_buffers(stream):
    context = build(identity([3])).create_context()
    buffer = np.zeros(3, np.float32)
    assert context.run({"x": noise(3)}, out={"y": buffer}, stream=stream)["y"] is buffer
    assert_array_equal(buffer, noise(3))
    for wrong in (np.zeros(6, np.float32)[::2], np.zeros(2, np.float32), np.frombuffer(bytes(12), np.float32), [0] * 3):
        with pytest.raises(temper.Error, match='output "y"'):
            context.run({"x": noise(3)}, out={"y": wrong}, stream=stream)


def test_threads_share_an_engine_and_a_context():
    engine = build(identity(["n"]))
    runners = [engine, engine.create_context()]
    with ThreadPoolExecutor(16) as pool:
        results = pool.map(lambda size: runners[size % 2].run({"x": noise(size)})["y"], range(400))
    for size, result in enumerate(results):
        assert_array_equal(result, noise(size))


def test_an_engine_pickles():
    engine = pickle.loads(pickle.dumps(build(identity([3]))))
    assert_array_equal(engine.run({"x": noise(3)})["y"], noise(3))


def test_progress_can_stop_a_build(digits):
    with pytest.raises(temper.Error, match="cancelled"):
        build(digits, progress=lambda stage, done, total: stage == "importing")
    with pytest.raises(ZeroDivisionError):
        build(digits, progress=lambda stage, done, total: 1 / 0)


def test_pytorch_tensors_on_the_host_cross_by_dlpack():
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0, requires_grad=True).reshape(2, 3).T.bfloat16()
    y = torch.empty(3, 2, dtype=torch.bfloat16)
    build(identity([3, 2]), io_type="bf16").create_context().run({"x": x}, out={"y": y})
    assert torch.equal(x, y)
