"""Other people's models, with the outputs that their own frameworks gave. They are read from ../shared."""

import json

import numpy as np
import onnx
import pytest
from legacy import SHARED, build, error_of, needs_shared, normal

import temper

pytestmark = needs_shared

FASTER_RCNN_BINDINGS = {
    "ReshapeCTo2.plugin": "Reshape",
    "ReshapeCTo2.shape": [0, 2, -1, 0],
    "ReshapeCTo18.plugin": "Reshape",
    "ReshapeCTo18.shape": [0, 18, -1, 0],
    "RPROIFused.plugin": "RPROI_TRT",
    "RPROIFused.nmsMaxOut": 10,
}


def tensors(folder, kind):
    protos = map(onnx.load_tensor, sorted(folder.glob(f"test_data_set_0/{kind}_*.pb")))
    return {proto.name: onnx.numpy_helper.to_array(proto) for proto in protos}


@pytest.mark.parametrize(
    "folder", sorted(p.parent for p in SHARED.glob("*/*/case.json")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_case_survives_build_save_load_and_run(folder, device, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    inputs = tensors(folder, "input")
    weights = folder / case["weights"] if "weights" in case else None
    shapes = {name: value.shape for name, value in inputs.items()}
    build(folder / case["model"], device, weights=weights, shapes=shapes).save(tmp_path / "case.temper")
    outputs = temper.load(tmp_path / "case.temper", device=device, strict=True).run(inputs)
    expected = tensors(folder, "output")
    assert outputs.keys() == expected.keys()
    for name, value in expected.items():
        assert outputs[name].shape == value.shape
        np.testing.assert_allclose(outputs[name], value, rtol=case["rtol"], atol=case["atol"], err_msg=name)


def run_on_noise(engine):
    inputs = {
        port.name: normal(*(size if isinstance(size, int) else 1 for size in port.shape)) for port in engine.inputs
    }
    if "im_info" in inputs:
        inputs["im_info"][...] = [*inputs["data"].shape[2:], 1]
    return engine.run(inputs)


@pytest.mark.parametrize("path", sorted(SHARED.glob("prototxt/*")), ids=lambda path: path.stem)
def test_prototxt_runs_with_random_weights(path, device):
    fields = FASTER_RCNN_BINDINGS if "iplugin" in path.name else {}
    shapes = {}
    if "rcnn" in path.name:  # Smaller than declared, to save time.
        shapes = {"data": (2 if fields else 1, 3, 96, 128)}
    elif "fcn" in path.name:
        shapes = {"data": (1, 3, 32, 32)}
    for name, value in run_on_noise(build(path, device, random_weights=True, fields=fields, shapes=shapes)).items():
        assert value.size > 0 and np.isfinite(value).all(), name


def test_unbound_plugin_layers_are_all_named():
    message = error_of(SHARED / "prototxt/faster_rcnn_vgg16_iplugin.prototxt", random_weights=True)
    for words in ["ReshapeCTo2", "ReshapeCTo18", "RPROIFused", "--set ReshapeCTo2.plugin=NAME", "RPROI_TRT"]:
        assert words in message


def test_text_dump_of_a_real_ssd_needs_only_weights():
    path = SHARED / "uff_text/ssd_mobilenet_v1_coco.uff.pbtxt"
    assert "leaves out the weights" in error_of(path)
    engine = build(path, random_weights=True)
    assert [port.shape for port in engine.inputs] == [(1, 3, 300, 300)]
    assert {name: value.shape for name, value in run_on_noise(engine).items()} == {
        "NMS": (1, 1, 100, 7),
        "NMS_1": (1, 1, 1, 1),
    }
