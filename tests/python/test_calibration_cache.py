"""Temper's calibration cache and TensorRT's, through the package, the command and trtexec."""

import re
import struct

import numpy as np
import pytest
from legacy import wire
from onnx import helper
from small_models import expected, model_of, noise, relative_error, tensorrt_cache

import temper

X = {"x": noise(4, 8, 6, 6)}
SAMPLES = [{"x": noise(32, 8, 6, 6)}]


def network(gain=1.0):
    nodes = [
        helper.make_node("Conv", ["x", "w1"], ["c"], name="first", pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["r:0"], name="relu"),
        helper.make_node("Conv", ["r:0", "w2"], ["d"], name="second"),
        helper.make_node("Flatten", ["d"], ["flat"], name="flatten"),
        helper.make_node("Gemm", ["flat", "w3"], ["y"], name="head", transB=1),
    ]
    weights = {"w1": noise(16, 8, 3, 3) * np.float32(gain), "w2": noise(8, 16, 3, 3), "w3": noise(5, 128) / 1000}
    return model_of(nodes, {"x": ["batch", 8, 6, 6]}, ["y"], weights)


def build(model, **options):
    options = {"quantize": "int8", **options}
    return temper.build(model, device="cpu", time_budget=0, timing_cache=False, **options)


def error_of(engine, model):
    return relative_error(engine.run(X)["y"], expected(model, X))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fp16", "calibration_method": "entropy"}, {"precision": "fp16", "quantize": None}],
    ids=["int8", "both", "fp16"],
)
def test_the_cache_gives_the_engine_that_the_samples_gave(cache, options):
    model = network(gain=1000)  # It overflows f16.
    measured = build(model, calibration=SAMPLES, **options)
    assert error_of(measured, model) < 5e-2
    for calibration in (SAMPLES, SAMPLES, None, []):
        engine = build(model, calibration=calibration, calibration_cache=cache, **options)
        assert engine.serialize() == measured.serialize()


def test_a_cache_serves_other_shapes(cache):
    build(network(), calibration=SAMPLES, calibration_cache=cache)
    assert 1e-3 < error_of(build(network(), calibration_cache=cache, dims={"batch": 4}), network()) < 5e-2


@pytest.mark.parametrize(
    "change",
    [
        {"model": network(gain=3)},
        {"calibration_method": "minmax"},
        {"precision": "fp16"},
        {"calibration": [{"x": 100 * SAMPLES[0]["x"]}]},
        {"calibration": [*SAMPLES, X]},
    ],
)
def test_a_cache_that_does_not_fit_is_measured_again(cache, change):
    build(network(), calibration=SAMPLES, calibration_cache=cache)
    before = cache.read_text()
    options = {"model": network(), "calibration": SAMPLES, **change}
    assert build(calibration_cache=cache, **options).serialize() == build(**options).serialize()
    assert cache.read_text() != before


def test_a_cache_of_the_same_samples_saves_running_them(cache):
    for is_first in (True, False):
        stages = set()
        build(network(), calibration=SAMPLES, calibration_cache=cache, progress=lambda s, *_, to=stages: to.add(s))
        assert ("calibrating ranges" in stages) == is_first


def test_new_samples_also_replace_the_part_that_was_not_asked_for(cache):
    build(network(), calibration=SAMPLES, calibration_cache=cache, precision="fp16")
    build(network(), calibration=[X], calibration_cache=cache)
    assert "overflowing" not in cache.read_text()


def test_a_cache_that_names_no_samples_only_stands_in_for_none(cache):
    """Such are those of the first release, and TensorRT's, which is never written."""
    faint = {"x": X["x"] / 100}
    build(network(), calibration=[faint], calibration_cache=cache)
    for content in (re.sub(rb" // samples \d+", b"", cache.read_bytes()), tensorrt_cache(network(), faint)):
        cache.write_bytes(content)
        assert error_of(build(network(), calibration_cache=cache), network()) > 0.5
        assert error_of(build(network(), calibration=SAMPLES, calibration_cache=cache), network()) < 5e-2
        assert (cache.read_bytes() == content) == content.startswith(b"TRT")


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_cache_that_was_saved_on_another_system(cache, encoding, line_end):
    build(network(), calibration=SAMPLES, calibration_cache=cache)
    for content in (cache.read_bytes(), tensorrt_cache(network(), SAMPLES[0])):
        cache.write_bytes(content)
        wanted = build(network(), calibration_cache=cache).serialize()
        cache.write_text(f"\n{content.decode()}", encoding, newline=line_end)
        assert build(network(), calibration_cache=cache).serialize() == wanted


def test_without_samples_a_cache_of_other_weights_is_used_with_a_warning(cache, capfd):
    build(network(), calibration=SAMPLES, calibration_cache=cache)
    assert error_of(build(network(gain=0.9), calibration_cache=cache), network(gain=0.9)) < 5e-2
    assert "measured with other weights" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-4], 'expected "end"'),
        (lambda text: text.replace("calibration 1", "calibration 2"), "has version 2"),
        (lambda text: text.replace("scale=", "scale=-"), "above zero"),
        (lambda text: text.replace("zero_point=0", "zero_point=256"), "line 6, .*expected a number"),
        (lambda text: text.replace("centres=[", "centres=[1,"), "as many centres"),
        (lambda text: text.replace('product "', 'product "other '), "none of the model's 3 layers"),
        (lambda text: text.replace("means=[", "means=[1,", 1).replace('"head', '"').replace('"second', '"'), "none of"),
        (lambda _: "my notes", "not a calibration cache"),
        (lambda _: "TRT-8601-EntropyCalibration2\nx 3c010a14\n", "line 2"),
        (lambda _: "TRT-8601-EntropyCalibration2\ninput: 3c010a14\n", "may be of another model"),
    ],
)
def test_a_bad_cache_is_an_error_and_is_left_alone(cache, damage, words):
    build(network(), calibration=SAMPLES, calibration_cache=cache)
    text = damage(cache.read_text())
    cache.write_text(text)
    with pytest.raises(temper.Error, match=words):
        build(network(), calibration_cache=cache)
    assert cache.read_text() == text


def enlarging_head(mode):
    nodes = [
        helper.make_node("Resize", ["x", "", "scales"], ["large"], name="resize", mode=mode),
        helper.make_node("Concat", ["large", "detail"], ["both"], name="concat", axis=1),
        helper.make_node("Conv", ["both", "w"], ["y"], name="head"),
    ]
    weights = {"scales": np.float32([1, 1, 4, 4]), "w": noise(16, 40, 1, 1)}
    return model_of(nodes, {"x": [1, 32, 4, 4], "detail": [1, 8, 16, 16]}, ["y"], weights)


def gemm_flops(engine):
    return sum(step.flops for step in engine.steps() if step.kind in ("matmul", "conv"))


HEAD_SAMPLE = {"x": noise(1, 32, 4, 4), "detail": noise(1, 8, 16, 16)}
WHOLE_HEAD_FLOPS = 2 * 16 * 16 * 40 * 16


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_quantised_layer_moves_before_a_resize_that_cannot_move_bytes(cache, mode):
    model = enlarging_head(mode)
    measured = build(model, calibration=[HEAD_SAMPLE], calibration_cache=cache)
    assert (gemm_flops(measured) < WHOLE_HEAD_FLOPS / 2) == (mode == "linear")
    assert relative_error(measured.run(HEAD_SAMPLE)["y"], expected(model, HEAD_SAMPLE)) < 5e-2
    assert build(model, calibration_cache=cache).serialize() == measured.serialize()


def test_a_cache_of_the_first_release_keeps_such_a_layer_whole(cache):
    cache.write_text(f"""temper calibration 1
        weights 0
        int8 minmax
        product "head" scale=0.04 zero_point=128 means={[0] * 40}
        end""")
    model = enlarging_head("linear")
    engine = build(model, calibration_cache=cache)
    assert gemm_flops(engine) >= WHOLE_HEAD_FLOPS
    assert 1e-3 < relative_error(engine.run(HEAD_SAMPLE)["y"], expected(model, HEAD_SAMPLE)) < 5e-2


def test_version_1_means_what_the_manual_says(cache):
    weights = np.eye(8, dtype=np.float32) * 127
    model = model_of([helper.make_node("MatMul", ["x", "w"], ["y"], name="fc")], {"x": [1, 8]}, ["y"], {"w": weights})
    cache.write_text(f"""temper calibration 1
        weights 0
        int8 minmax
        product "fc" scale=0.5 zero_point=10 means={[1] * 8} centres={[1] * 8} factors={[2] * 8}
        end""")
    y = build(model, calibration_cache=cache).run({"x": [[1, 1.25, 1.3, 0, -1.5, -9, 62.25, 99]]})["y"]
    np.testing.assert_allclose(y / 127, [[1, 1.25, 1.25, 0, -1.5, -1.5, 62.25, 62.25]], atol=1e-4)


def test_tensorrts_scales_are_the_grid(cache):
    """Inputs on the grid and weights of whole numbers lose nothing, and values beyond it saturate."""
    weights = np.eye(8, dtype=np.float32) * 127
    model = model_of([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": [1, 8]}, ["y"], {"w": weights})
    cache.write_text(f"TRT-100001-MinMaxCalibration\r\nx: {struct.pack('>f', 0.25).hex()}\r\ny: 7f800000\r\n")
    y = build(model, calibration_cache=cache).run({"x": [[0, 0.25, -0.5, 0.3, 31.75, 99, -32, -99]]})["y"]
    np.testing.assert_allclose(y / 127, [[0, 0.25, -0.5, 0.25, 31.75, 31.75, -32, -32]], atol=1e-4)


def test_tensorrts_cache_quantises_the_layers_whose_inputs_it_names(cache, capfd):
    cache.write_bytes(tensorrt_cache(network(), SAMPLES[0]))
    assert 1e-3 < error_of(build(network(), calibration_cache=cache), network()) < 5e-2
    assert capfd.readouterr().err == ""
    cache.write_text(cache.read_text().replace("r:0", "renamed"))
    assert error_of(build(network(), calibration_cache=cache), network()) < 5e-2
    assert 'not quantised: 1 layer ("second")' in capfd.readouterr().err


def test_tensorrts_cache_names_the_blobs_of_a_caffe_model(cache, tmp_path):
    (tmp_path / "net.prototxt").write_text("""
        input: "data" input_shape { dim: 1 dim: 8 }
        layer { name: "halve" type: "Power" bottom: "data" top: "half" power_param { scale: 0.5 } }
        layer { name: "relu" type: "ReLU" bottom: "half" top: "half" }
        layer { name: "fc" type: "InnerProduct" bottom: "half" top: "y"
                inner_product_param { num_output: 1 bias_term: false } }
    """)
    weights = np.float32([1, 0] * 4)  # Exact too where a CPU bounds the sum of each pair.
    blob = wire((7, wire((1, [1, 8]))), (5, weights.tobytes()))
    (tmp_path / "net.caffemodel").write_bytes(wire((1, "net"), (100, wire((1, "fc"), (2, "InnerProduct"), (7, blob)))))
    cache.write_text(f"TRT-5100-EntropyCalibration2\ndata: 3f800000\nhalf: {struct.pack('>f', 2 / 127).hex()}\n")
    engine = build(tmp_path / "net.prototxt", weights=tmp_path / "net.caffemodel", calibration_cache=cache)
    assert engine.run({"data": [[100] * 4 + [-100] * 4]})["y"].item() == pytest.approx(2 * 2)


def test_the_command_and_trtexec_share_a_cache(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(network())
    np.savez(tmp_path / "sample.npz", **SAMPLES[0])
    (tmp_path / "theirs").write_bytes(tensorrt_cache(network(), SAMPLES[0]))
    int8 = ("--quantize", "int8", "--calibration-cache", "ours", "--time-budget", "0")
    assert "wrote the calibration cache" in cli("verify", "model.onnx", *int8, "--calibration", "sample.npz").stderr
    for name in ("ours", "theirs"):
        flags = ("--int8", f"--calib={name}", "--saveEngine=e", "--buildOnly", "--builderOptimizationLevel=0")
        assert "3 of 3 matmuls" in cli("trtexec", "--onnx=model.onnx", *flags).stdout
        assert 1e-3 < error_of(temper.load(tmp_path / "e"), network()) < 5e-2
