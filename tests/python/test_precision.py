"""Reduced precision through the command and the package: calibration, overrides, the error budget, and verify."""

import re
import shlex

import numpy as np
import pytest
from onnx import helper
from small_models import expected, model_of, noise

import temper


def layers(scales, batch="batch", between=()):
    """Linear layers named fc0, fc1, ..., with the operators of `between` after the second."""
    nodes, weights, last = [], {}, "x"
    for index, scale in enumerate(scales):
        weights[f"w{index}"] = np.roll(noise(16, 16), index) * np.float32(scale / 4)
        nodes.append(helper.make_node("MatMul", [last, f"w{index}"], [f"fc{index}"], name=f"fc{index}"))
        last = f"fc{index}"
        for operator, *operands in between if index == 1 else ():
            nodes.append(helper.make_node(operator, [last, *operands], [f"{last}'"], name=f"{last}'"))
            weights |= dict.fromkeys({"offset"} & set(operands), np.float32(900))
            last = f"{last}'"
    return model_of([*nodes, helper.make_node("Identity", [last], ["y"])], {"x": [batch, 16]}, ["y"], weights)


OVERFLOWING = layers([100, 10000, 0.001, 1])
X = {"x": noise(6, 16)}


def error_of(engine, model, inputs=X):
    wanted = expected(model, inputs)
    return np.linalg.norm(engine.run(inputs)["y"] - wanted) / np.linalg.norm(wanted)


def half(model, **options):
    return temper.build(model, device="cpu", time_budget=0, precision="fp16", **options)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "model.onnx").write_bytes(OVERFLOWING)
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples" / "README").write_text("not a sample")
    np.save(tmp_path / "samples" / "a.npy", X["x"])
    np.savez(tmp_path / "samples" / "b.npz", x=noise(2, 16))
    np.save(tmp_path / "y.npy", expected(OVERFLOWING, X))


HALF = ("--device", "cpu", "--time-budget", "0", "--precision", "fp16")


def test_calibration_keeps_overflowing_layers_wide():
    with pytest.raises(temper.Error, match="overflows fp16"):
        half(OVERFLOWING).run(X)
    assert error_of(half(OVERFLOWING, calibration=({"x": noise(n, 16)} for n in (1, 3))), OVERFLOWING) < 2e-3


def test_samples_are_regrouped_for_a_fixed_batch():
    model = layers([100, 10000, 0.001, 1], batch=6)
    assert error_of(half(model, calibration=[{"x": noise(1, 16)}, {"x": noise(8, 16)}]), model) < 2e-3


def test_layers_can_be_named():
    assert error_of(half(OVERFLOWING, layer_precisions={"fc?": "fp32", "fc0": "fp16"}), OVERFLOWING) < 2e-3


def test_the_error_budget_is_met():
    model = layers([1, 1, 1], between=[("Add", "offset"), ("Softmax",)])
    loose = error_of(half(model), model)
    assert error_of(half(model, calibration=[X], max_error=loose / 4), model) <= loose / 4 + 1e-6


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_int8_is_close_on_inputs_it_has_not_seen(method, precision):
    model = layers([1, 1, 1], between=[("Relu",)])
    options = {"precision": precision, "calibration": [{"x": noise(2000, 16)}], "calibration_method": method}
    engine = temper.build(model, device="cpu", time_budget=0, quantize="int8", **options)
    assert 2e-3 < error_of(engine, model) < 5e-2


def test_int8_meets_an_error_budget():
    model = layers([1, 1, 1], between=[("Relu",)])
    engine = temper.build(model, device="cpu", time_budget=0, quantize="int8", calibration=[X], max_error=1e-2)
    assert 1e-4 < error_of(engine, model) <= 1e-2


def test_int8_from_images_runs_on_integers_after_loading(cli, digits):
    cli("build", digits, "--device", "cpu", "--quantize", "int8", "--calibration", digits.parent, "-o", "small.temper")
    assert "i8[" in cli("inspect", "small.temper", "--device", "cpu", "--graph", "portable").stdout
    assert "largest  [7]" in cli("run", "small.temper", "--device", "cpu", "-i", digits.parent / "seven.png").stdout
    cli(
        "verify",
        digits,
        "--device",
        "cpu",
        "--quantize",
        "int8",
        "--calibration",
        digits.parent,
        "-i",
        digits.parent / "seven.png",
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibration": []}, "has no samples"),
        ({"calibration": X}, "an iterable of dicts"),
        ({"calibration": 3}, "an iterable of dicts"),
        ({"calibration": [X, {"z": X["x"]}]}, 'sample 2: the model has no input named "z"'),
        ({"calibration": [{}]}, 'sample 1: input "x" is missing'),
        ({"calibration": [{"x": noise(16)}]}, "the model needs 2 axes"),
        ({"calibration": [{"x": noise(2, 15)}]}, "sample 1: "),
        ({"max_error": 0.01}, "needs sample inputs"),
        ({"quantize": "int8"}, "INT8 needs sample inputs"),
        ({"quantize": "fp8"}, "FP8 needs sample inputs"),
        ({"quantize": "int3"}, "must be one of none, int8, fp8"),
        ({"max_error": -1, "calibration": [X]}, "must be above zero"),
        ({"layer_precisions": {"fc9": "fp32"}}, "none of that name"),
        ({"layer_precisions": {"fc1": "tf32"}}, "TF32 is for a whole engine"),
    ],
)
def test_wrong_options_are_explained(options, words):
    with pytest.raises(temper.Error, match=words):
        half(OVERFLOWING, **options)


def test_an_exception_from_the_calibration_data_comes_through():
    with pytest.raises(ZeroDivisionError):
        half(OVERFLOWING, calibration=({"x": 1 / 0} for _ in range(1)))


@pytest.mark.usefixtures("files")
def test_verify_names_the_overflow_and_both_of_its_fixes_work(cli):
    report = cli("verify", "model.onnx", *HALF, status=1).stdout
    assert 'first overflow: layer "fc1" (matmul)' in report
    cli("verify", "model.onnx", *HALF, *shlex.split(re.search("or with (.*)", report)[1]))
    done = cli("verify", "model.onnx", *HALF, "--calibration", "samples")
    assert 'these stay f32: 2 layers ("fc1", "fc2")' in done.stderr


@pytest.mark.usefixtures("files")
def test_verify_takes_an_engine_and_expected_outputs(cli):
    given = ("--device", "cpu", "--input", "samples/a.npy")
    cli("build", "model.onnx", *HALF, "-o", "bad.temper")
    assert 'first overflow: layer "fc1"' in cli("verify", "bad.temper", *given, status=1).stdout
    cli("build", "model.onnx", *HALF, "--calibration", "samples/b.npz", "-o", "good.temper")
    cli("verify", "good.temper", *given, "--expected", "y=y.npy")
    assert "--max-error" in cli("verify", "good.temper", *given, "--tolerance", "1e-6", status=1).stdout
    assert (
        "expected the shape"
        in cli("verify", "good.temper", "-i", "samples/b.npz", "--expected", "y.npy", status=1).stdout
    )
    assert "needs an --input" in cli("verify", "good.temper", "--expected", "y.npy", status=2).stderr
    assert "cannot change" in cli("verify", "good.temper", "--calibration", "samples", status=1).stderr


def test_verify_passes_a_trained_network(cli, digits):
    for precision in ("fp32", "fp16", "bf16"):
        assert " ok" in cli("verify", digits, "--device", "cpu", "--time-budget", "0", "--precision", precision).stdout


def test_bf16_does_not_round_what_follows_the_last_layer():
    """As when a detector adds small offsets to the centres of its cells."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["offsets"]),
        helper.make_node("Add", ["offsets", "centres"], ["boxes"]),
        helper.make_node("Sigmoid", ["offsets"], ["scores"]),
        helper.make_node("Concat", ["boxes", "scores"], ["y"], axis=1),
    ]
    model = model_of(nodes, {"x": [3, 8]}, ["y"], {"w": noise(8, 4), "centres": np.float32([601, 603, 605, 607])})
    x = {"x": noise(3, 8)}
    y = temper.build(model, device="cpu", precision="bf16", time_budget=0).run(x)["y"]
    np.testing.assert_allclose(y, expected(model, x), atol=0.1)


def test_bf16_keeps_the_residual_stream_of_layer_norms_wide():
    """Each block adds less than bf16 can show beside the stream."""
    nodes, last = [], "x"
    for i in range(8):
        nodes += [
            helper.make_node("LayerNormalization", [last, "gain"], [f"norm{i}"]),
            helper.make_node("MatMul", [f"norm{i}", "w"], [f"branch{i}"]),
            helper.make_node("Add", [last, f"branch{i}"], [f"sum{i}"]),
        ]
        last = f"sum{i}"
    model = model_of(nodes, {"x": [3, 16]}, [last], {"gain": np.ones(16, np.float32), "w": noise(16, 16) / 4000})
    x = {"x": noise(3, 16)}
    y = temper.build(model, device="cpu", precision="bf16", time_budget=0).run(x)[last]
    np.testing.assert_allclose(y, expected(model, x), atol=3e-4)
