"""Files that are not what they should be, external data, and the messages that a user gets."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_text import parse

import temper

WEIGHTS = np.arange(1, 5, dtype=np.float32)


def build(source, **options):
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return temper.build(source, device="cpu", time_budget=0, **options)


def refusal(source, **options):
    with pytest.raises(temper.Error) as caught:
        build(source, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "web page"),
        (b"PK\x03\x04" + bytes(40), "PyTorch checkpoint"),
        (b'\x10\0\0\0\0\0\0\0{"a":{"dtype":1}}', "safetensors"),
        (b"just some words", "not a model in a format that Temper reads"),
    ],
)
def test_other_files_are_called_what_they_are(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    message = refusal(tmp_path / "model.onnx")
    assert words in message
    assert "model.onnx" in message


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_truncated_model_is_called_that(digits, share):
    content = digits.read_bytes()
    assert "truncated" in refusal(content[: int(len(content) * share)])


@pytest.mark.parametrize(
    "case", ["loop_data_dependent_exit", "resize_linear_coordinate_modes", "nonzero_nms_no_detections"]
)
def test_damaged_models_build_or_get_an_error(case):
    original = (Path(__file__).parents[1] / "cases" / "field" / case / "model.onnx").read_bytes()
    generator = random.Random(0)
    for _ in range(200):
        content = bytearray(original)
        content[generator.randrange(len(content))] = generator.choice([0, 1, 2, 7, 127, generator.randrange(256)])
        try:
            build(content)
        except temper.Error as error:
            assert error.code != "internal"


def write_external(path, location, **entries):
    model = parse("g (float[4] x) => (float[4] y) { y = Mul(x, w) }", w=WEIGHTS)
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def weights_of(engine):
    return engine.run({"x": np.ones(4, np.float32)})["y"].tolist()


def test_external_data_stays_in_the_folder_of_the_model(tmp_path):
    outside = tmp_path / "outside.bin"
    WEIGHTS.tofile(outside)
    model = tmp_path / "model" / "model.onnx"
    for location in ("../outside.bin", "sub/../../outside.bin", outside):
        assert "inside the model's folder" in refusal(write_external(model, location))
    (model.parent / "link.bin").symlink_to(outside)
    assert "outside the model's folder" in refusal(write_external(model, "link.bin"))
    assert weights_of(build(model, weights=outside)) == WEIGHTS.tolist()


def test_model_and_data_may_both_link_into_a_download_cache(tmp_path):
    write_external(tmp_path / "blobs" / "1a", "model.data")
    WEIGHTS.tofile(tmp_path / "blobs" / "2b")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to("../blobs/1a")
    (tmp_path / "snapshot" / "model.data").symlink_to("../blobs/2b")
    assert weights_of(build(tmp_path / "snapshot" / "model.onnx")) == WEIGHTS.tolist()


@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        ("absent.bin", {}, "No such file"),
        ("w.bin", {"offset": 4}, "it has 16 bytes, but the tensor needs 16 from offset 4"),
        ("w.bin", {"offset": -1}, "not a number of bytes"),
        ("w.bin", {"length": 8}, "it has 8 bytes of data, but f32[4] needs 16"),
    ],
)
def test_faulty_external_data(tmp_path, location, entries, words):
    WEIGHTS.tofile(tmp_path / "w.bin")
    message = refusal(write_external(tmp_path / "model.onnx", location, **entries))
    assert words in message
    assert 'tensor "w"' in message


def test_bytes_with_external_data_need_the_weights(tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    content = write_external(tmp_path / "model.onnx", "w.bin").read_bytes()
    assert "given as bytes" in refusal(content)
    assert weights_of(build(content, weights=tmp_path)) == WEIGHTS.tolist()


def test_sparse_weights():
    model = parse("g (float[4] x) => (float[4] y) { y = Mul(x, w) }")
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([5, 7]), "w"),
        onnx.numpy_helper.from_array(np.int64([1, 3])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    assert weights_of(build(model)) == [0, 5, 0, 7]


UNSUPPORTED = """g (bool c, float[4] x) => (float[4] y) {
    good = Relu(x)
    [first] a = local.Foo(good)
    [second] b = local.Foo(a)
    [pairs] s = Cast<to=14>(x)
    y = If(c) <then_branch = p () => (float[4] t) { [inner] t = local.Bar(b, s) },
               else_branch = q () => (float[4] e) { e = Neg(b) }> }"""


def test_one_report_lists_every_unsupported_node():
    message = refusal(parse(UNSUPPORTED))
    for words in ("4 nodes are not supported", "Foo", '"first", "second"', '"inner"', "complex tensors"):
        assert words in message


def test_a_node_that_is_tried_for_each_length_of_a_list_is_listed_once():
    message = refusal(parse("g (float[2,3] x, int64[20,n] sizes) => (float[] y) { y = Expand(x, sizes) }"))
    assert "1 node is not supported" in message and message.count("Expand") == 1


def test_an_earlier_output_avoids_unsupported_nodes():
    assert [info.name for info in build(parse(UNSUPPORTED), outputs=["good"]).outputs] == ["good"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "[stem] y = Conv(x, w)",
            'node "stem" (Conv): the input has 8 channels, but weights [2,3,1,1] with group=1 need 3',
        ),
        ("y = Add(x, ghost)", 'no node, input or initializer gives "ghost"'),
        ("y = Add(x, z) z = Relu(y)", "the graph has a cycle"),
        ("y = Relu(x) y = Neg(x)", '"y" is written by both'),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Softmax<axis=4>(x)", "there is no axis 4"),
        ('y = Softmax<axis="last">(x)', 'attribute "axis" must be an integer'),
        ("y = MaxPool<kernel_shape=[2]>(x)", 'attribute "kernel_shape" is [2], but needs 2 values'),
        ("y = MaxPool<kernel_shape=[2,2], strides=[0,1]>(x)", "must be positive"),
        ("y = Gather(x, nine)", "index 9 is out of range: it must be from -1 to 0"),
        ("y = local.Again(x)", "one may call itself"),
    ],
)
def test_invalid_graphs_name_the_cause(body, words):
    function = '<domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }'
    source = f"g (float[1,8,8,3] x) => (float[] y) {{ {body} }} {function}"
    assert words in refusal(parse(source, w=np.ones((2, 3, 1, 1), np.float32), nine=9))


def test_shape_of_one_input_settles_its_named_dimensions_in_the_others():
    model = parse("g (float[n,?] x, float[n,?] z) => (float[?,?] y) { y = Concat<axis=1>(x, z) }")
    assert [info.shape for info in build(model, shapes={"x": (2, 3)}).inputs] == [(2, 3), (2, "z_1")]
    assert 'no input "w"; it has "x", "z"' in refusal(model, shapes={"w": (1,)})
    assert 'no dimension named "m"' in refusal(model, dims={"m": 1})
    assert "has rank 2" in refusal(model, shapes={"x": (2,)})
