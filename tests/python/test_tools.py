"""What the command does, Python can: verify, profile, list steps and trials, and build strictly or for another GPU."""

import json
import re

import numpy as np
import pytest
from onnx import helper
from small_models import expected, model_of, noise

import temper

UNTUNED = {"device": "cpu", "time_budget": 0}
DENSE = model_of(
    [helper.make_node("MatMul", ["x", "w"], ["y"], name="fc")], {"x": ["batch", 64]}, ["y"], {"w": noise(64, 16)}
)
X = noise(4, 64)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_verify_takes_a_model_an_engine_or_its_file(device, precision):
    engine = temper.build(DENSE, device=device, time_budget=0, precision=precision)
    of_model = temper.verify(DENSE, {"x": X}, device=device, time_budget=0, precision=precision)
    assert of_model.reference == "the model in FP32"
    for result in (of_model, temper.verify(engine), temper.verify(engine.serialize(), device=device)):
        assert result and result.outputs["y"].verdict == "passed"


def test_verify_measures_the_error_against_expected_outputs():
    right = expected(DENSE, {"x": X})
    result = temper.verify(DENSE, {"x": X}, expected={"y": 2 * right}, **UNTUNED)
    assert not result and result.outputs["y"].error == pytest.approx(0.5, abs=1e-5)
    assert temper.verify(DENSE, {"x": X}, expected={"y": 2 * right}, tolerance=0.6, **UNTUNED)
    with pytest.raises(temper.Error, match='input "x" is missing'):
        temper.verify(DENSE, expected={"y": right}, **UNTUNED)


def test_verify_names_the_layer_that_overflows():
    ones = np.ones((64, 64), np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "up"], ["large"], name="grow"),
        helper.make_node("Relu", ["large"], ["positive"], name="relu"),
        helper.make_node("MatMul", ["positive", "down"], ["y"], name="shrink"),
    ]
    model = model_of(nodes, {"x": [64, 64]}, ["y"], {"up": 2000 * ones, "down": ones / 1000})
    result = temper.verify(model, {"x": ones}, precision="fp16", **UNTUNED)
    assert not result and result.first_overflow.layers[0] == "grow" and "grow" in result.layers_to_widen
    assert result.first_overflow.reference_peak == 64 * 2000


def test_a_quantised_engine_is_verified_against_its_model():
    options = {"quantize": "int8", **UNTUNED}
    assert temper.verify(DENSE, {"x": X}, calibration=iter([{"x": X}]), **options)
    assert not temper.verify(DENSE, {"x": X}, calibration=[{"x": X / 1000}], **options)
    with pytest.raises(temper.Error, match="does not hold the model"):
        temper.verify(temper.build(DENSE, calibration=[{"x": X}], **options), {"x": X})


def test_verify_refuses_options_that_would_not_count():
    engine = temper.build(DENSE, **UNTUNED)
    with pytest.raises(TypeError, match="precision"):
        temper.verify(engine, precision="fp16")
    with pytest.raises(temper.Error, match="precision cannot change"):
        temper.verify(engine.serialize(), precision="fp16", device="cpu")
    with pytest.raises(TypeError, match="precison"):
        temper.verify(DENSE, precison="fp16")


def test_a_profile_is_for_the_sizes_of_its_inputs(device):
    engine = temper.build(DENSE, device=device, time_budget=0, dims={"batch": (1, 2, 8)})
    for inputs, rows in (({"x": X}, 4), (None, 2)):
        (step,) = engine.profile(inputs)
        assert (step.layers, step.flops) == (["fc"], 2 * rows * 64 * 16) and step.time_us > 0
    assert len(engine.time_runs({"x": X}, count=3)) == 3
    with pytest.raises(temper.Error, match='no input named "z"'):
        engine.profile({"z": X})


def test_steps_and_trials_are_those_that_the_command_lists(cli, tmp_path):
    engine = temper.build(DENSE, device="cpu", dims={"batch": 4}, timing_cache=False)
    engine.save(tmp_path / "engine")
    shown = json.loads(cli("inspect", "engine", "--device", "cpu", "--json").stdout)
    (step,) = engine.steps()
    assert [trial.tactic for trial in step.trials] == [trial["tactic"] for trial in shown["steps"][0]["trials"]]
    assert step.tactic in [trial.tactic for trial in step.trials]
    assert engine.memory.weight_bytes >= 64 * 16 * 4


def test_a_strict_build_on_the_cpu_needs_no_library():
    assert temper.build(DENSE, strict=True, **UNTUNED).device == "cpu"


def test_a_target_gives_the_file_that_the_command_writes(cli, tmp_path):
    with pytest.raises(temper.Error, match="must be of the form sm_"):
        temper.build(DENSE, target="orin")
    with pytest.raises(temper.Error, match="needs a target"):
        temper.build(DENSE, target_cuda=12)
    if not re.search(r"NVRTC +\d", cli("doctor").stdout):
        pytest.skip("needs NVRTC")
    (tmp_path / "model").write_bytes(DENSE)
    cli("build", "model", "--target", "sm_87", "--metadata", "board=orin", "-o", "engine")
    engine = temper.build(DENSE, target="sm_87", metadata={"board": "orin"})
    assert engine.serialize() == (tmp_path / "engine").read_bytes()
    assert engine.device.endswith("sm_87") and [plan.device_fingerprint for plan in engine.stored_plans] == [
        engine.device
    ]
    for use in (engine.create_context, engine.steps, engine.profile, engine.measure_peaks, lambda: engine.memory):
        with pytest.raises(temper.Error, match="can only be saved"):
            use()
    y = temper.load(engine.serialize(), device="cpu").run({"x": X})["y"]
    np.testing.assert_allclose(y, expected(DENSE, {"x": X}), atol=1e-4)


def test_graphs_and_stored_plans_are_those_that_the_command_shows(cli, tmp_path):
    temper.build(DENSE, dims={"batch": (1, 4, 8)}, **UNTUNED).save(tmp_path / "engine")
    engine = temper.load(tmp_path / "engine", device="cpu")
    for graph, text in (("portable", engine.portable_graph_text()), ("plan", engine.plan_graph_text())):
        assert "matmul" in text
        assert cli("inspect", "engine", "--device", "cpu", "--graph", graph).stdout.strip() == text.strip()
    (plan,) = engine.stored_plans
    assert (plan.profile, plan.tuned_for) == (0, {"batch": 4})
    assert plan.device_fingerprint == temper.describe_system().cpu_fingerprint


def test_the_system_is_the_one_that_doctor_shows(cli):
    system, shown = temper.describe_system(), cli("doctor").stdout
    assert system.cpu_name in shown and str(system.timing_cache) in shown
    assert bool(system.gpus) != bool(system.gpu_failure)
    assert system.libraries and all(library.name in shown for library in system.libraries)


def test_a_floor_is_an_empty_step_and_the_longer_of_arithmetic_and_traffic():
    engine = temper.build(DENSE, dims={"batch": 4}, **UNTUNED)
    peaks, (step,) = engine.measure_peaks(timing_cache=False), engine.steps()
    longer = max(step.flops / peaks.flops_per_us, step.traffic_bytes / peaks.bytes_per_us)
    assert longer > 0 and peaks.floor_us(step) == pytest.approx(peaks.empty_step_us + longer)
