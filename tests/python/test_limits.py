"""Small files that ask for absurd amounts are dealt with quickly and in little memory, and a save is all or nothing."""

import os
import signal
import time

import numpy as np
import onnx
import pytest
from confined import outcome_of
from onnx import TensorProto, helper, numpy_helper

import temper


def floats(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def ints(name, values):
    return numpy_helper.from_array(np.array(values, np.int64), name)


def model_of(nodes, weights=(), shape=(1,), functions=()):
    graph = helper.make_graph(nodes, "g", [floats("x", shape)], [floats(nodes[-1].output[0])], weights)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


def build(model):
    return temper.build(model, device="cpu", threads=1, time_budget=0)


def build_confined(model):
    return outcome_of(lambda: build(model), seconds=5, memory_bytes=512 << 20)


def chain(kind, first, count, operands):
    """`operands` gives a node's inputs from the name of the result before it."""
    names = [first, *(f"{first}{level}" for level in range(count))]
    attributes = {"axis": 0} if kind == "Concat" else {}
    return [helper.make_node(kind, operands(names[i]), [names[i + 1]], **attributes) for i in range(count)]


def functions_calling_the_next(count, calls):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    functions = []
    for level in range(count):
        kind, domain = (f"f{level + 1}", "local") if level + 1 < count else ("Sin", "")
        nodes = [helper.make_node(kind, [f"v{call}"], [f"v{call + 1}"], domain=domain) for call in range(calls)]
        functions.append(helper.make_function("local", f"f{level}", ["v0"], [f"v{calls}"], nodes, opsets))
    return model_of([helper.make_node("f0", ["x"], ["y"], domain="local")], functions=functions)


def test_deep_nesting_is_refused():
    assert build_confined(functions_calling_the_next(20, calls=1)) == "ok"
    assert "deep" in build_confined(functions_calling_the_next(1000, calls=1))


def test_functions_that_multiply_without_bound_are_refused():
    outcome = build_confined(functions_calling_the_next(50, calls=2))
    assert outcome.startswith("invalid_model") and "expands to more than" in outcome


def test_a_weight_that_the_file_cannot_hold_is_refused():
    weight = onnx.TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1 << 20, 1 << 20], raw_data=bytes(16))
    outcome = build_confined(model_of([helper.make_node("Add", ["x", "w"], ["y"])], [weight]))
    assert outcome.startswith("invalid_model") and '"w"' in outcome


def doubling_without_repeats(count):
    nodes, last = [], "one"
    for level in range(count):
        doubled = f"doubled{level}" if level + 1 < count else "c"
        nodes.append(helper.make_node("Neg", [last], [f"negated{level}"]))
        nodes.append(helper.make_node("Concat", [last, f"negated{level}"], [doubled], axis=0))
        last = doubled
    return nodes


@pytest.mark.parametrize(
    "nodes",
    [
        [helper.make_node("ConstantOfShape", ["size"], ["c"])],
        [helper.make_node("Expand", ["one", "size"], ["c"])],
        [helper.make_node("Tile", ["one", "size"], ["c"])],
        [*chain("Concat", "one", 40, lambda last: [last, last]), helper.make_node("Identity", ["one39"], ["c"])],
        doubling_without_repeats(40),
    ],
    ids=lambda nodes: nodes[0].op_type,
)
def test_a_huge_constant_is_not_folded(nodes):
    weights = [ints("size", [1 << 40]), numpy_helper.from_array(np.ones(1, np.float32), "one")]
    model = model_of([*nodes, helper.make_node("Add", ["x", "c"], ["y"])], weights)
    assert build_confined(model) == "ok"
    outcome = outcome_of(lambda: build(model).run({"x": np.ones(1, np.float32)}))
    assert outcome.startswith("out_of_memory") and "bytes" in outcome


@pytest.mark.parametrize("kind", ["Reshape", "Expand", "Tile", "Pad", "Unsqueeze", "Squeeze", "Split"])
@pytest.mark.parametrize("sizes", [[60_000], [8000, "n"], list("abcdefgh")], ids=str)
def test_a_list_longer_than_any_rank_is_refused(kind, sizes):
    model = onnx.load_from_string(model_of([helper.make_node(kind, ["x", "list"], ["y"])], shape=[2, 3]))
    model.graph.input.append(helper.make_tensor_value_info("list", TensorProto.INT64, sizes))
    assert build_confined(model.SerializeToString()).startswith(("unsupported", "invalid_model"))


def test_a_split_may_have_more_parts_than_any_rank():
    parts = [f"part{index}" for index in range(300)]
    nodes = [helper.make_node("Split", ["x", "sizes"], parts), helper.make_node("Concat", parts[::-1], ["y"], axis=0)]
    x = np.arange(300, dtype=np.float32)
    result = build(model_of(nodes, [ints("sizes", [1] * 300)], shape=[300])).run({"x": x})
    np.testing.assert_array_equal(result["y"], x[::-1])


def test_a_sequence_may_have_thousands_of_given_lengths():
    nodes = [
        helper.make_node("SplitToSequence", ["x", "lengths"], ["parts"]),
        helper.make_node("SequenceAt", ["parts", "position"], ["y"]),
    ]
    model = model_of(nodes, [ints("lengths", [1, 2] * 1000), ints("position", 1001)], shape=[3000])
    np.testing.assert_array_equal(build(model).run({"x": np.arange(3000, dtype=np.float32)})["y"], [1501, 1502])


def test_a_size_past_64_bits_is_refused():
    outcome = build_confined(model_of(chain("Concat", "x", 70, lambda last: [last, last])))
    assert outcome.startswith("invalid") and 'node "x62" (Concat): a size does not fit in 64 bits' in outcome


def test_arithmetic_on_dynamic_sizes_cannot_grow_without_bound():
    nodes = [
        helper.make_node("Shape", ["x"], ["size"]),
        helper.make_node("Add", ["size", "one"], ["s"]),
        *chain("Mul", "s", 40, lambda last: [last, last]),
        helper.make_node("Cast", ["s39"], ["y"], to=TensorProto.FLOAT),
    ]
    assert build_confined(model_of(nodes, [ints("one", [1])], shape=["n"])).startswith(("ok", "unsupported"))


@pytest.fixture
def saved(tmp_path):
    """An engine of 16 MiB, and the path of a file with something else in it."""
    weight = numpy_helper.from_array(np.arange(1 << 22, dtype=np.float32), "w")
    path = tmp_path / "engine.temper"
    path.write_bytes(b"old")
    return build(model_of([helper.make_node("Add", ["x", "w"], ["y"])], [weight])), path


def test_running_out_of_space_leaves_the_old_file_and_no_other(saved):
    engine, path = saved
    outcome = outcome_of(lambda: engine.save(path), file_bytes=1 << 20)
    assert outcome.startswith("file") and str(path) in outcome
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("delay_ms", [1, 3, 10, 30, 100])
def test_being_killed_during_a_save_leaves_a_whole_file(saved, delay_ms):
    engine, path = saved
    child = os.fork()
    if child == 0:
        try:
            while True:
                engine.save(path)
        finally:
            os._exit(1)
    time.sleep(delay_ms / 1000)
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert path.read_bytes() in (b"old", engine.serialize())


def test_a_long_stage_of_a_build_reports_often_and_stops_at_once():
    """A stage reports again ten times a second, and importing this many nodes takes longer."""
    model = model_of(chain("Sin", "x", 200_000, lambda last: [last]))
    stages = []

    def stop_at_the_second_report(stage, done, total):
        stages.append(stage)
        return len(stages) < 2

    with pytest.raises(temper.Error, match="^the build was cancelled$") as caught:
        temper.build(model, device="cpu", progress=stop_at_the_second_report)
    assert caught.value.code == "cancelled" and stages == ["importing"] * 2
