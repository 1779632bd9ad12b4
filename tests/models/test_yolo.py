"""YOLOv8n and YOLO11n with randomised weights. Not among the quick tests: it needs `ultralytics`, and exports with it.

PYTHONPATH=build/python:tests/python python -m pytest tests/models/test_yolo.py
"""

import ast
import os
from pathlib import Path

import camera_oracle as oracle
import numpy as np
import pytest
from camera_oracle import scene
from compare import TOLERANCE, peer_session, relative_error
from numpy.testing import assert_allclose, assert_array_equal

import temper

FOLDER = Path(os.environ.get("TEMPER_MODELS", "build/models")).resolve()
DEVICE = os.environ.get("TEMPER_DEVICE", "cpu")
SIZE = (640, 640)
NAMES = {index: f"thing {index}" for index in range(80)}


def randomise(network):
    """A fresh network's activations die away. This gives it a trained one's spread, and some hundreds of candidates."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.3, 0.7)
            torch.nn.init.normal_(layer.bias, 0.5, 0.3)
    for boxes, classes in zip(network.model[-1].cv2, network.model[-1].cv3, strict=True):
        torch.nn.init.normal_(boxes[-1].weight, 0, 0.3)
        torch.nn.init.normal_(classes[-1].weight, 0, 0.2)
        classes[-1].weight.data -= classes[-1].weight.data.mean(1, keepdim=True)
        torch.nn.init.normal_(classes[-1].bias, -4.5, 0.2)
    with torch.no_grad():
        network.train()(torch.from_numpy(np.concatenate([oracle.yolo_input(scene(seed), SIZE) for seed in (8, 9)])))


def export(path):
    (FOLDER / "ultralytics").mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="False", YOLO_CONFIG_DIR=str(FOLDER / "ultralytics"))
    ultralytics = pytest.importorskip("ultralytics")
    ultralytics.settings.update(sync=False)
    pytest.importorskip("torch").manual_seed(0)
    yolo = ultralytics.YOLO(f"{path.stem}.yaml")
    randomise(yolo.model)
    yolo.model.names = NAMES
    yolo.model.pt_path = str(path.with_suffix(".pt"))  # The export goes beside it.
    yolo.export(format="onnx", simplify=False)


@pytest.fixture(scope="module", params=["yolov8n", "yolo11n"])
def model(request):
    path = FOLDER / f"{request.param}.onnx"
    if not path.exists():
        export(path)
    return path


def head_of(model, frame):
    return peer_session(model).run(None, {"images": oracle.yolo_input(frame, SIZE)})[0]


def test_the_head_matches_onnx_runtime(model):
    engine = temper.build(model, device=DEVICE, time_budget=0)
    got, wanted = engine.run({"images": oracle.yolo_input(scene(0), SIZE)})["output0"], head_of(model, scene(0))
    errors = [relative_error(got[:, part], wanted[:, part]) for part in (slice(0, 4), slice(4, None))]
    print(f"{model.stem}: boxes are off by {errors[0]:.1e}, and scores by {errors[1]:.1e}")
    assert max(errors) < TOLERANCE


def test_frames_give_the_detections_of_opencv_and_numpy(model):
    stages = {"preprocessing": temper.Preprocessing("bgr", letterbox=True), "detection": temper.Detection()}
    engine = temper.load(temper.build(model, device=DEVICE, time_budget=0, **stages).serialize(), device=DEVICE)
    assert ast.literal_eval(engine.metadata["names"]) == NAMES
    for frame in scene(0), scene(1), np.rot90(scene(2)):
        head = head_of(model, frame)[0].T
        corners, scores, classes = oracle.detections(head[:, :4], head[:, 4:])
        assert 10 < len(scores) < (head[:, 4:].max(1) > 0.25).sum()
        found = {name: values[0] for name, values in engine.run({"images": frame[None]}).items()}
        assert found["count"] == len(scores)
        assert_array_equal(found["classes"][: len(scores)], classes)
        assert_allclose(found["scores"][: len(scores)], scores, atol=1e-4)
        assert_allclose(found["boxes"][: len(scores)], oracle.in_frame(corners, frame, SIZE), atol=0.05)
