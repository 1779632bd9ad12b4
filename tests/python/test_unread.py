"""Nothing in a model is ignored: what an importer does not read is an error, unless it has no effect or is waived."""

import numpy as np
import onnx
import pytest
from legacy import assert_close, build, error_of, normal
from onnx import helper
from onnx_suites import suites_folder
from onnx_text import parse
from uff_writer import Uff

import temper

X = normal(1, 2, 3, 3)
PORTS = "g (float[1,2,3,3] x) => (float[1,2,3,3] y)"
CAFFE = 'input: "x" input_dim: [1, 2, 3, 3] %s layer { name: "y" type: "ReLU" bottom: "x" top: "y" %s }'
TENSORFLOW = """
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "y" op: "Relu" input: "x" attr { key: "T" value { type: DT_FLOAT } } %s }"""
FUNCTION = '<domain: "local", opset_import: ["": 20]> f <declared> (a) => (b) { b = Relu%s(a) }'


def onnx_model(nodes, functions=""):
    return parse(f"{PORTS} {{ {nodes} }} {functions}").SerializeToString()


def uff_model(operation, *inputs, **fields):
    uff = Uff()
    return uff.finish(uff.add(operation, uff.input("x", X.shape), *inputs, name="y", **fields))


BRANCH = "branch () => (float[1,2,3,3] z) { z = Relu<tomorrow=1>(x) }"
# Each computes Relu, but for the one field.
MODELS = {
    "onnx attribute": (onnx_model("y = Relu<tomorrow=1>(x)"), "y.tomorrow"),
    "onnx attribute of a sibling": (onnx_model("y = Relu<alpha=0.5>(x)"), "y.alpha"),
    "onnx input": (onnx_model("y = Relu(x, x)"), "y.input1"),
    "onnx subgraph": (
        onnx_model(f"c = Constant<value = bool {{1}}>() y = If<then_branch={BRANCH}, else_branch={BRANCH}>(c)"),
        "z.tomorrow",
    ),
    "onnx call": (onnx_model("y = local.f<declared=1, tomorrow=1>(x)", FUNCTION % ""), "y.tomorrow"),
    "onnx function": (onnx_model("y = local.f(x)", FUNCTION % "<tomorrow=1>"), "b.tomorrow"),
    "com.microsoft": (
        onnx_model("r = Relu(x) z = Sub(x, x) y = com.microsoft.BiasAdd<tomorrow=1>(r, z, z)"),
        "y.tomorrow",
    ),
    "plugin field": (onnx_model('y = LReLU_TRT<negSlope=0.0, plugin_namespace="", tomorrow=1>(x)'), "y.tomorrow"),
    "plugin input": (onnx_model("y = LReLU_TRT<negSlope=0.0>(x, x)"), "y.input1"),
    "caffe parameter": (CAFFE % ("", "relu_param { engine: CUDNN tomorrow: 1 }"), "y.tomorrow"),
    "caffe layer": (CAFFE % ("", "loss_weight: 0 tomorrow: 1"), "y.tomorrow"),
    "caffe network": (CAFFE % ("force_backward: true tomorrow: 1", ""), "net.tomorrow"),
    "caffe bottom": (CAFFE % ("", 'bottom: "x"'), "y.input1"),
    "caffe transform": (
        'layer { type: "Data" top: "x" transform_param { tomorrow: 1 } } layer { type: "ReLU" bottom: "x" top: "y" }',
        "x.tomorrow",
    ),
    "tensorflow": (TENSORFLOW % 'attr { key: "tomorrow" value { i: 1 } }', "y.tomorrow"),
    "uff field": (uff_model("Activation", func="relu", tomorrow=1), "y.tomorrow"),
    "uff input": (uff_model("Activation", [1], func="relu"), "y.input1"),
    "uff plugin": (uff_model("_LReLU_TRT", negSlope_u_float=0.0, tomorrow_u_int=1), "y.tomorrow"),
}


@pytest.mark.parametrize(("model", "field"), MODELS.values(), ids=MODELS)
def test_an_unread_field_is_named_and_can_be_waived(model, field):
    assert f"--set {field}=ignore" in error_of(model, shapes={"x": X.shape})
    assert_close(build(model, shapes={"x": X.shape}, fields={field: "ignore"}).run({"x": X})["y"], X.clip(0))


def test_one_error_names_every_field_and_a_waiver_covers_only_its_own(cli, tmp_path):
    model = onnx_model("a = Relu<tomorrow=1>(x) b = Relu<tomorrow=1>(a) y = Neg<later=1>(b)")
    (tmp_path / "m.onnx").write_bytes(model)
    message = cli("inspect", "m.onnx", status=1).stderr
    assert (
        'attribute "later" of "Neg" in layer "y"' in message
        and '--set "*.tomorrow=ignore" for that and 1 more' in message
    )
    assert (
        "b.tomorrow"
        in cli("inspect", "m.onnx", "--set", "a.tomorrow=ignore", "--set", "y.later=ignore", status=1).stderr
    )
    cli("inspect", "m.onnx", "--set", "*.tomorrow=ignore", "--set", "y.later=ignore")


def test_a_field_that_is_read_cannot_be_waived():
    model = onnx_model("y = LeakyRelu<alpha=0.5>(x)")
    assert 'cannot ignore "y.alpha"' in error_of(model, fields={"y.alpha": "ignore"})
    assert_close(build(model, fields={"*.alpha": "ignore"}).run({"x": X})["y"], np.maximum(X, X / 2))


def test_setting_an_attribute_that_is_not_read_is_an_error():
    assert 'no attribute "alpah" to set' in error_of(onnx_model("y = LeakyRelu(x)"), fields={"y.alpah": 0.5})


def test_an_unread_field_is_a_note_to_an_error_that_it_may_have_caused():
    message = error_of(onnx_model("a = Flatten<keep=1>(x) y = Add(a, x)"))
    assert "(Add)" in message and "--set a.keep=ignore" in message


def test_a_later_opset_runs_only_where_its_attributes_are_known():
    assert_close(build(parse(f"{PORTS} {{ y = Relu(x) }}", 99).SerializeToString()).run({"x": X})["y"], X.clip(0))
    assert "tomorrow" in error_of(parse(f"{PORTS} {{ y = Relu<tomorrow=1>(x) }}", 99).SerializeToString())


def test_the_attributes_of_old_opsets_are_accepted(device):
    nodes = """n = BatchNormalization<is_test=1, spatial=1, momentum=0.9, consumed_inputs=[0, 0, 0, 1, 1]>
                     (x, one, zero, zero, one)
               d = Dropout<is_test=1, ratio=0.5>(n)
               y = Add<broadcast=1, axis=1>(d, one)"""
    model = parse(f"{PORTS} {{ {nodes} }}", 5, one=np.ones(2, np.float32), zero=np.zeros(2, np.float32))
    assert_close(build(model.SerializeToString(), device).run({"x": X})["y"], X + 1)


@pytest.fixture(scope="module")
def single_nodes(pytestconfig):
    """Of ONNX's node cases that Temper builds, one for each operator, version and set of attributes."""
    models = {}
    for path in sorted(suites_folder(pytestconfig).glob("node/*/model.onnx")):
        model = onnx.load(path)
        node, version = model.graph.node[0], model.opset_import[0].version
        key = (node.op_type, version, *sorted(attribute.name for attribute in node.attribute))
        if len(model.graph.node) == 1 and key not in models and not fault_of(model):
            models[key] = model
    assert len(models) > 300
    return models


def fault_of(model):
    try:
        build(model.SerializeToString())
    except temper.Error as error:
        return str(error)
    return ""


def copy_of(model):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    return copy, copy.graph.node[0]


def test_every_operator_accepts_the_defaults_of_all_its_attributes(single_nodes):
    faults = []
    for (op, version, *given), original in single_nodes.items():
        model, node = copy_of(original)
        if not onnx.defs.has(op, version, node.domain):
            continue  # The cases are from a later release than the package.
        attributes = onnx.defs.get_schema(op, version, node.domain).attributes
        defaults = [each.default_value for name, each in attributes.items() if name not in given]
        node.attribute.extend(default for default in defaults if default.name)
        if len(node.attribute) > len(given) and (fault := fault_of(model)):
            faults.append(fault)
    assert not faults, "\n".join(faults)


def test_no_operator_ignores_an_unknown_attribute_or_a_further_input(single_nodes):
    ignoring = []
    for op, original in {key[0]: model for key, model in single_nodes.items()}.items():
        model, node = copy_of(original)
        node.attribute.append(helper.make_attribute("tomorrow", 1))
        if "tomorrow" not in fault_of(model):
            ignoring.append(f"{op}.tomorrow")
        model, node = copy_of(original)
        model.graph.initializer.append(helper.make_tensor("further", onnx.TensorProto.FLOAT, [], [1]))
        node.input.extend([""] * (20 - len(node.input)) + ["further"])
        if not fault_of(model):
            ignoring.append(f"{op}.input20")
    assert not ignoring
