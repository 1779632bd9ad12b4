"""Names from a model stay text: on the terminal, in generated CUDA, and in the names of files."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import temper

# Escape codes, the ends of a comment, a string and a line, a directive, format fields, and a way out of a folder.
HOSTILE = '\x1b[2J\x9b\x07*/"\\\n#error\r{}%n/../../'


def model(operator="Softmax"):
    def port(name):
        return helper.make_tensor_value_info(name + HOSTILE, TensorProto.FLOAT, ["n" + HOSTILE, 4])

    nodes = [
        helper.make_node("MatMul", ["x" + HOSTILE, "w" + HOSTILE], ["t" + HOSTILE], name="product" + HOSTILE),
        helper.make_node(operator, ["t" + HOSTILE], ["y" + HOSTILE], name="last" + HOSTILE),
    ]
    weights = [numpy_helper.from_array(np.eye(4, dtype=np.float32), "w" + HOSTILE)]
    graph = helper.make_graph(nodes, HOSTILE, [port("x")], [port("y")], weights)
    result = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], producer_name=HOSTILE)
    helper.set_model_props(result, {HOSTILE: HOSTILE})
    return result.SerializeToString()


def assert_plain(text):
    assert not set(text) & set("\x1b\x9b\x07"), text
    assert "\n#error" not in text


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("build model -o engine --device cpu", 0),
        ("build model -o engine --target sm_87", 0),
        ("build model -o engine --target sm_90 --precision fp16", 0),
        ("build model -o engine --device cpu --memory-limit 1", 1),
        ("build model -o engine --device cpu --dim other=3", 1),
        ("build model -o engine --device cpu --shape other=3", 1),
        ("build model -o engine --device cpu --output-tensor other", 1),
        ("build unknown -o engine --device cpu", 1),
        ("inspect model --device cpu", 0),
        ("inspect model --device cpu --json", 0),
        ("bench model --device cpu --duration 0.01 --warm-up 0", 0),
        ("verify model --device cpu --input right.npy", 0),
        ("run model --device cpu --input right.npy", 0),
        ("run model --device cpu --input right.npy --output-dir results", 0),
        ("run model --device cpu --input wrong.npy", 1),
        ("run model --device cpu --input other=right.npy", 1),
    ],
)
def test_commands_print_and_write_them_safely(cli, tmp_path, line, status):
    (tmp_path / "model").write_bytes(model())
    (tmp_path / "unknown").write_bytes(model(HOSTILE))
    np.save(tmp_path / "right.npy", np.ones((2, 4), np.float32))
    np.save(tmp_path / "wrong.npy", np.ones((2, 5), np.float32))
    done = cli(*line.split(), "--verbose", status=status)
    assert_plain(done.stdout + done.stderr)
    assert "is dropped" not in done.stderr
    if "results" in line:
        (written,) = (tmp_path / "results").iterdir()
        assert_plain(written.name)


def test_they_survive_in_an_engine():
    engine = temper.load(temper.build(model(), device="cpu", time_budget=0).serialize(), device="cpu")
    assert engine.inputs[0].shape == ("n" + HOSTILE, 4) and engine.metadata[HOSTILE] == HOSTILE
    assert (engine.run({"x" + HOSTILE: np.ones((2, 4), np.float32)})["y" + HOSTILE] == 0.25).all()
    with pytest.raises(temper.Error) as caught:
        engine.run({"x" + HOSTILE: np.ones((2, 5), np.float32)})
    assert_plain(str(caught.value))


@pytest.mark.parametrize("name", ["@", "@0", "@p0", "$", "$0"])
@pytest.mark.parametrize("declared", [2, None, "same"])
def test_the_compilers_own_names_serve_for_inputs_and_their_sizes(name, declared):
    x = helper.make_tensor_value_info(name, TensorProto.FLOAT, [name if declared == "same" else declared, 3])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("Transpose", [name], ["y"])], "names", [x], [y])
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    built = temper.build(source, device="cpu", time_budget=0, shapes={name: ((1, 2, 4), 3)})
    given = np.arange(12, dtype=np.float32).reshape(4, 3)
    assert (temper.load(built.serialize(), device="cpu").run({name: given})["y"] == given.T).all()
