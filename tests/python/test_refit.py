"""Refitting gives what ONNX Runtime gives for the new weights, and the bytes of a fresh build."""

import json
import pickle

import numpy as np
import onnx
import pytest
from legacy import wire
from onnx import helper, numpy_helper
from small_models import expected, model_of, noise, relative_error

import temper

X = {"x": noise(2, 8, 6, 6)}
SHAPES = {"w": (8, 8, 3, 3), "w2": (8, 8, 3, 3), "fc": (5, 288), "fc_bias": (5,), "gain": ()}
SHAPES |= dict.fromkeys(["scale", "shift", "mean", "variance"], (8,))


def weights(seed):
    random = np.random.default_rng(seed)
    values = {name: np.asarray(random.standard_normal(shape) / 4, np.float32) for name, shape in SHAPES.items()}
    return values | {"variance": np.abs(values["variance"]) + 0.5}


def fresh_weights():
    """As a framework initialises them: whatever can be dropped, folded or merged is."""
    zeros = {name: np.zeros(shape, np.float32) for name, shape in SHAPES.items()}
    ones = {name: np.ones(SHAPES[name], np.float32) for name in ("scale", "variance", "gain")}
    return zeros | ones | {"w": weights(0)["w"], "w2": weights(0)["w"]}


def network(values, extra_nodes=()):
    nodes = [
        *extra_nodes,
        helper.make_node("Conv", ["x", "w"], ["c"], name="conv", pads=[1] * 4),
        helper.make_node("BatchNormalization", ["c", "scale", "shift", "mean", "variance"], ["n"], name="norm"),
        helper.make_node("Relu", ["n"], ["r"], name="relu"),
        helper.make_node("Conv", ["r", "w2"], ["d"], name="conv2", pads=[1] * 4),
        helper.make_node("Tanh", ["d"], ["t"], name="tanh"),
        helper.make_node("Mul", ["t", "gain"], ["g"], name="gain"),
        helper.make_node("Flatten", ["g"], ["f"], name="flatten"),
        helper.make_node("Gemm", ["f", "fc", "fc_bias"], ["y"], name="fc", transB=1),
    ]
    return model_of(nodes, {"x": ["batch", 8, 6, 6]}, ["y"], values)


@pytest.fixture
def build(device):
    defaults = {"device": device, "time_budget": 0, "timing_cache": False, "refittable": True}
    return lambda model, **options: temper.build(model, **defaults | options)


def error_of(engine, values):
    return relative_error(engine.run(X)["y"], expected(network(values), X))


@pytest.mark.parametrize("first", [weights(0), fresh_weights()], ids=["trained", "fresh"])
def test_new_weights_give_a_fresh_build_after_loading(build, device, first):
    options = {"dims": {"batch": (1, 2, 4)}, "metadata": {"stage": "one"}}
    engine = temper.load(build(network(first), **options).serialize(), device=device)
    assert {info.name: info.shape for info in engine.weights} == SHAPES
    fresh = build(network(weights(1)), **options)
    for refitted in (engine.refit(weights(1)), engine.refit_from(network(weights(1)))):
        assert error_of(refitted, weights(1)) < 1e-5
        assert (refitted.metadata, refitted.profiles) == (fresh.metadata, fresh.profiles)
        if first["fc"].any():
            assert refitted.serialize() == fresh.serialize()


@pytest.mark.parametrize("name", SHAPES)
def test_one_weight_alone_is_folded_with_the_others(build, name):
    engine = build(network(weights(0)))
    context = engine.create_context()
    given = {name: weights(1)[name].copy()}
    refitted = engine.refit(given)
    given[name][...] = 0
    assert error_of(refitted, weights(0) | {name: weights(1)[name]}) < 1e-5
    assert error_of(context, weights(0)) < 1e-5


def test_refits_add_up_and_the_result_pickles(build):
    engine = build(network(weights(0))).refit({"w": weights(1)["w"].astype(np.float64)})
    engine = pickle.loads(pickle.dumps(engine)).refit({"fc": np.asfortranarray(weights(2)["fc"])})
    assert error_of(engine, weights(0) | {"w": weights(1)["w"], "fc": weights(2)["fc"]}) < 1e-5


def test_a_weight_that_the_exporter_shared_can_part_from_the_other(build):
    values = {name: value for name, value in weights(0).items() if name not in ("w2", "shift")}
    shared = [
        helper.make_node("Identity", ["w"], ["w2"]),
        helper.make_node("Constant", [], ["shift"], value=numpy_helper.from_array(weights(0)["shift"])),
    ]
    engine = build(network(values, shared))
    assert {info.name for info in engine.weights} == SHAPES.keys()
    one, two = weights(1), weights(2)
    assert error_of(engine.refit({"w": one["w"]}), weights(0) | {"w": one["w"], "w2": one["w"]}) < 1e-5
    parted = {"w2": two["w2"], "shift": two["shift"]}
    assert error_of(engine.refit(parted).refit({"w": one["w"]}), weights(0) | parted | {"w": one["w"]}) < 1e-5


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"precision": "fp16", "layer_precisions": {"fc": "fp32"}, "io_layout": "channels-last"}, 5e-3),
        ({"quantize": "int8", "calibration": [{"x": noise(64, 8, 6, 6)}], "calibration_method": "minmax"}, 0.15),
        ({"precision": "bf16", "calibration": [X], "max_error": 4e-3}, 1e-2),
        ({"profiles": [temper.Profile(dims={"batch": 1}), temper.Profile(dims={"batch": (2, 2, 9)})]}, 1e-5),
    ],
    ids=["fp16", "int8", "budget", "profiles"],
)
def test_the_options_and_the_calibration_stay(build, options, tolerance):
    engine = build(network(weights(0)), **options)
    changed = {"fc": weights(1)["fc"], "w2": weights(0)["w2"] * np.float32(0.9)}
    refitted = engine.refit(changed)
    assert error_of(refitted, weights(0) | changed) < tolerance
    assert refitted.refit(weights(0)).serialize() == engine.serialize()


def test_frames_and_states_stay(build):
    def model(kernel):
        nodes = [helper.make_node("Conv", ["x", "w"], ["y"]), helper.make_node("Add", ["y", "total"], ["next"])]
        return model_of(nodes, {"x": [1, 3, 4, 4], "total": [1, 2, 4, 4]}, ["y", "next"], {"w": kernel})

    frames = temper.Preprocessing("bgra", frame_size=((4, 8, 9), 6), letterbox=True, border=7, mean=[1, 2, 3])
    options = {"preprocessing": frames, "states": {"next": "total"}}
    refitted = build(model(noise(2, 3, 1, 1)), **options).refit({"w": -noise(2, 3, 1, 1)})
    assert refitted.serialize() == build(model(-noise(2, 3, 1, 1)), **options).serialize()


def test_weights_that_were_equal_are_two_again(build):
    def model(first, second):
        nodes = [helper.make_node("MatMul", ["x", name], [f"x{name}"]) for name in "ab"]
        return model_of(
            [*nodes, helper.make_node("Sub", ["xa", "xb"], ["y"])], {"x": [2, 4]}, ["y"], {"a": first, "b": second}
        )

    engine = temper.load(build(model(noise(4, 4), noise(4, 4))).serialize(), device="cpu")
    x = {"x": noise(2, 4)}
    assert (
        relative_error(engine.refit({"b": noise(4, 4).T}).run(x)["y"], expected(model(noise(4, 4), noise(4, 4).T), x))
        < 1e-5
    )


def test_the_engine_needs_none_of_the_models_files(build, tmp_path):
    model = onnx.load_from_string(network(weights(0)))
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, SHAPES["w"]))
    branch = helper.make_graph(
        [helper.make_node("Add", ["y", "inner"], ["sum"])],
        "branch",
        [],
        [helper.make_empty_tensor_value_info("sum")],
        [numpy_helper.from_array(noise(5), "inner")],
    )
    model.graph.initializer.append(numpy_helper.from_array(np.array(True), "yes"))
    model.graph.node.append(helper.make_node("If", ["yes"], ["z"], then_branch=branch, else_branch=branch))
    model.graph.output[0].name = "z"
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    engine = build(tmp_path / "model.onnx")
    (tmp_path / "data").unlink()
    z = engine.refit(weights(1)).run(X)["z"]
    assert relative_error(z, expected(network(weights(1)), X) + noise(5)) < 1e-5


def test_a_caffe_model_is_refitted_from_its_files(build, tmp_path):
    (tmp_path / "net.prototxt").write_text("""input: "x" input_shape { dim: 1 dim: 2 }
        layer { name: "y" type: "Scale" bottom: "x" top: "y" }""")
    blob = wire((7, wire((1, [2]))), (5, np.float32([3, 5]).tobytes()))
    (tmp_path / "net.caffemodel").write_bytes(wire((1, "net"), (100, wire((1, "y"), (2, "Scale"), (7, blob)))))
    engine = build(tmp_path / "net.prototxt", random_weights=True)
    refitted = engine.refit_from(tmp_path / "net.prototxt", weights=tmp_path / "net.caffemodel")
    assert refitted.run({"x": [[1, 2]]})["y"].tolist() == [[3, 10]]
    with pytest.raises(temper.Error, match="refit from a file"):
        engine.refit({"y": noise(2)})


def test_faults_are_explained(build):
    engine = build(network(weights(0)))
    for attempt, words in [
        (lambda: build(network(weights(0)), refittable=False).refit({}), "not built to be refitted"),
        (lambda: build(build(network(weights(0)), refittable=False).serialize()), "build from the model"),
        (lambda: engine.refit({"v": noise(8)}), 'no weight named "v"'),
        (lambda: engine.refit({"mean": noise(1, 8)}), r'"mean" is given f32\[1,8\], but is f32\[8\]'),
        (lambda: engine.refit({"mean": np.arange(8)}), r"given i64\[8\]"),
        (lambda: engine.refit([noise(8)]), "dict by name"),
        (lambda: engine.refit_from(network(weights(0) | {"fc": noise(6, 288), "fc_bias": noise(6)})), "outputs would"),
        (lambda: engine.refit_from("absent.onnx"), "absent.onnx"),
        (lambda: engine.refit_from(network(weights(0))[:-40]), "ONNX model"),
    ]:
        with pytest.raises(temper.Error, match=words):
            attempt()


def steps_of(cli, engine):
    steps = json.loads(cli("inspect", engine, "--json", "--device", "cpu").stdout)["steps"]
    return [(step["tactic"], step["config"], step["trials"]) for step in steps]


def test_the_command_keeps_the_tuned_tactics(cli, tmp_path):
    (tmp_path / "first.onnx").write_bytes(network(weights(0)))
    (tmp_path / "second.onnx").write_bytes(network(weights(1) | {"gain": weights(0)["gain"]}))
    np.savez(tmp_path / "some.npz", w=weights(2)["w"], mean=weights(2)["mean"])
    np.save(tmp_path / "one.npy", weights(2)["fc"])
    cli("build", "first.onnx", "--refittable", "--device", "cpu", "--timing-cache", "none", "-o", "first")
    tensors = ("--tensor", "some.npz", "--tensor", "fc=one.npy")
    cli("refit", "first", "--device", "cpu", "--model", "second.onnx", *tensors, "-o", "second")
    wanted = weights(1) | {"gain": weights(0)["gain"]} | {name: weights(2)[name] for name in ("w", "mean", "fc")}
    assert error_of(temper.load(tmp_path / "second", device="cpu", strict=True), wanted) < 1e-5
    assert steps_of(cli, "second") == steps_of(cli, "first")
    listed = json.loads(cli("inspect", "second", "--json").stdout)["weights"]
    assert {entry["name"] for entry in listed} == SHAPES.keys()
    assert "needs a name" in cli("refit", "first", "--tensor", "one.npy", "-o", "third", status=1).stderr
    assert "--model" in cli("refit", "first", "-o", "third", status=2).stderr


def test_a_plan_for_an_absent_gpu_is_refitted_too(cli, tmp_path):
    (tmp_path / "model.onnx").write_bytes(network(weights(0)))
    np.savez(tmp_path / "alike.npz", w=weights(1)["w"])
    np.savez(tmp_path / "unlike.npz", gain=np.float32(1))
    if "missing" in next(line for line in cli("doctor").stdout.splitlines() if "NVRTC" in line).split():
        pytest.skip("needs NVRTC")
    cli("build", "model.onnx", "--refittable", "--target", "sm_75", "-o", "engine")
    for name, keeps in [("alike", True), ("unlike", False)]:
        done = cli("refit", "engine", "--device", "cpu", "--tensor", f"{name}.npz", "-o", name)
        assert ("is dropped" not in done.stderr) == keeps
        assert ("sm_75" in cli("inspect", name, "--device", "cpu").stdout) == keeps
