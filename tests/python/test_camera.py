"""Preprocessing and detection inside an engine, against OpenCV, Pillow and NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from PIL import Image
from small_models import convolution, expected, identity, model_of, noise

import temper
from temper import Detection, Preprocessing

cv2 = pytest.importorskip("cv2")
import camera_oracle as oracle  # noqa: E402

# OpenCV and Pillow resize in fixed point, and are at most this far from the exact result, rounded.
ONE_LEVEL = 1.001


@pytest.fixture
def build(device):
    return lambda model, **options: temper.build(model, device=device, time_budget=0, **options)


def picture(height, width, channels=3):
    return np.random.default_rng([height, width]).integers(256, size=(height, width, channels), dtype=np.uint8)


def as_frame(rgb, name):
    """[height, width, channels] or planar, in that format."""
    if name == "grey":
        return rgb[..., :1]
    frame = rgb[..., ::-1] if "bgr" in name else rgb
    frame = np.dstack([frame, picture(*rgb.shape[:2], 1)]) if name.endswith("a") else frame
    return frame.transpose(2, 0, 1) if name.startswith("planar") else frame


FORMATS = ["rgb", "bgr", "rgba", "bgra", "grey", "planar-rgb", "planar-bgr"]
SIZES = [(90, 160), (160, 90), (32, 48), (64, 96), (37, 96), (39, 96), (7, 11), (1, 1), (1, 500), (500, 2)]


@pytest.mark.parametrize("letterbox", [False, True])
def test_one_engine_resizes_frames_of_any_size_as_opencv_does(build, letterbox):
    options = Preprocessing("bgr", letterbox=letterbox, scale=1)
    engine = temper.load(build(identity(["n", 3, 32, 48]), preprocessing=options).serialize(), device="cpu")
    assert engine.inputs[0].dtype == np.uint8
    for size in SIZES:
        frames = np.stack([picture(*size), 255 - picture(*size)])
        wanted = np.stack([oracle.resized(frame, (32, 48), letterbox)[..., ::-1] for frame in frames])
        got = engine.run({"x": frames})["y"].transpose(0, 2, 3, 1)
        assert_allclose(got, wanted, atol=ONE_LEVEL, err_msg=str(size))
        assert np.abs(got - wanted).mean() < 0.2


@pytest.mark.parametrize("pitch", [0, 256])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_input(build, name, pitch):
    rgb = picture(30, 50) if name != "grey" else picture(30, 50, 1).repeat(3, 2)
    mean, scale = [10, 20, 30], [1 / 2, 1 / 3, 1 / 4]
    options = Preprocessing(
        name,
        frame_size=(30, 50),
        pitch_bytes=pitch,
        letterbox=True,
        border=7,
        model_is_bgr=True,
        mean=mean,
        scale=scale,
    )
    frame = as_frame(rgb, name)
    if pitch:
        rows = frame if name.startswith("planar") else frame.reshape(30, -1)
        frame = np.concatenate([rows, np.full((*rows.shape[:-1], pitch - rows.shape[-1]), 99, np.uint8)], -1)
    got = build(identity([1, 20, 20, 3]), preprocessing=options).run({"x": frame[None]})["y"]
    assert_allclose(got[0] / scale + mean, oracle.resized(rgb, (20, 20), True, 7)[..., ::-1], atol=ONE_LEVEL)


@pytest.mark.parametrize("shape", [(1, 1, 9, 14), (1, 9, 14, 1), (1, 9, 14), (9, 14)])
def test_a_grey_model_gets_the_brightness(build, shape):
    frame = picture(20, 31)
    got = build(identity(shape), preprocessing=Preprocessing("bgr", scale=1)).run({"x": frame[None]})["y"]
    wanted = cv2.resize(cv2.cvtColor(np.float32(frame), cv2.COLOR_BGR2GRAY), (14, 9))
    assert_allclose(got, wanted.reshape(shape), atol=0.51)


def test_antialiasing_is_pillows(build):
    engine = build(identity([1, 32, 48, 3]), preprocessing=Preprocessing(antialias=True, scale=1))
    for size in SIZES:
        wanted = Image.fromarray(picture(*size)).resize((48, 32), Image.Resampling.BILINEAR)
        assert_allclose(engine.run({"x": picture(*size)[None]})["y"][0], wanted, atol=ONE_LEVEL, err_msg=str(size))


def test_a_side_that_the_model_leaves_open_keeps_its_size(build):
    engine = build(identity([1, 8, "width", 3], TensorProto.INT8), preprocessing=Preprocessing(mean=100))
    wanted = np.clip(oracle.resized(picture(16, 21), (8, 21)).astype(int) - 100, -128, 127)
    assert_allclose(engine.run({"x": picture(16, 21)[None]})["y"][0], wanted, atol=1)


def test_a_crop_of_a_frame_is_a_frame(build):
    engine = build(identity([1, 8, 8, 3]), preprocessing=Preprocessing(scale=1), io_layout="channels-last")
    assert [port.layout for port in (engine.inputs[0], engine.outputs[0])] == ["row-major", "channels-last"]
    crop = picture(40, 60)[5:30, 7:50]
    assert_allclose(engine.run({"x": crop[None]})["y"][0], oracle.resized(crop, (8, 8)), atol=ONE_LEVEL)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("options", [[], ["--frame-size", "1080x1920", "--frame-pitch", "8192"]])
@pytest.mark.parametrize("channels", [1, 3])
def test_preprocessing_is_one_step(cli, tmp_path, channels, options, precision):
    node = helper.make_node("Conv", ["x", "w"], ["y"], name="conv", strides=[2, 2])
    (tmp_path / "m").write_bytes(
        model_of([node], {"x": ["n", channels, 640, 640]}, ["y"], {"w": noise(8, channels, 3, 3)})
    )
    flags = ["--frame", "bgra", "--resize", "letterbox", "--mean", "9", "--precision", precision, *options]
    steps = json.loads(cli("inspect", "m", "--device", "cpu", "--time-budget", 0, "--json", *flags).stdout)["steps"]
    assert [step["kind"] for step in steps] == ["loop", "conv"]


@pytest.mark.parametrize(
    "flags", [["rgb"], ["grey"], ["planar-bgr"], ["bgra", "--frame-size", "20x30", "--frame-pitch", "128"]]
)
def test_an_image_file_is_prepared_the_same_outside_an_engine_and_inside(cli, tmp_path, flags):
    (tmp_path / "m").write_bytes(identity([1, 3, 16, 16]))
    Image.fromarray(picture(20, 30) if flags != ["grey"] else picture(20, 30)[..., 0]).save(tmp_path / "p.png")
    options = ["--device", "cpu", "--resize", "letterbox", "--filter", "bilinear", "--mean", "1,2,3"]
    cli("run", "m", *options, "-i", "p.png", "--output-dir", "outside")
    cli("build", "m", *options, "--frame", *flags, "-o", "engine")
    cli("run", "engine", "-i", "p.png", "--output-dir", "inside")
    assert_array_equal(np.load(tmp_path / "inside/y.npy"), np.load(tmp_path / "outside/y.npy"))
    assert "prepares them itself" in cli("run", "engine", "-i", "p.png", "--mean", "1", status=1).stderr
    assert "inputs cannot change" in cli("run", "engine", "-i", "p.png", "--frame", "rgb", status=1).stderr


def test_photos_of_mixed_sizes_calibrate_an_engine_for_frames(cli, tmp_path):
    (tmp_path / "m").write_bytes(convolution())
    (tmp_path / "photos").mkdir()
    for size in SIZES[:4]:
        Image.fromarray(picture(*size)).save(tmp_path / f"photos/{size[0]}.png")
    cli(
        "build",
        "m",
        "--device",
        "cpu",
        "--frame",
        "bgr",
        "--quantize",
        "int8",
        "--calibration",
        "photos",
        "-o",
        "engine",
    )
    frame = picture(*SIZES[0])[..., ::-1].copy()
    got = temper.load(tmp_path / "engine", device="cpu").run({"x": frame[None]})["y"]
    wanted = expected(convolution(), {"x": cv2.dnn.blobFromImage(frame, 1 / 255, (7, 6), swapRB=True)})
    assert 1e-4 < np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 0.02


def crowd(images, boxes, classes):
    """Centres and sizes, and scores, of boxes that crowd a 64 x 48 image."""
    random = np.random.default_rng([images, boxes, classes])
    shapes = random.uniform([0, 0, 8, 8], [64, 48, 40, 40], (images, boxes, 4))
    return np.float32(shapes), np.float32(random.random((images, boxes, classes)) ** 6)


def assert_found(outputs, image, boxes, scores, classes):
    count = outputs["count"][image]
    assert count == len(scores)
    assert_array_equal(outputs["classes"][image, :count], classes)
    assert_allclose(outputs["scores"][image, :count], scores, rtol=1e-6)
    assert_allclose(outputs["boxes"][image, :count], boxes, atol=1e-3)
    for name, filler in {"boxes": 0, "scores": 0, "classes": -1}.items():
        assert (outputs[name][image, count:] == filler).all()


@pytest.mark.parametrize("head", ["yolov8", "yolov5"])
@pytest.mark.parametrize(
    "rule",
    [(0.25, 0.45, 1024, 100, False), (0.1, 0.3, 1024, 400, True), (0.01, 0.7, 50, 20, False), (1, 0.5, 9, 30, False)],
)
def test_detections_are_opencvs(build, head, rule):
    boxes, scores = crowd(2, 300, 5)
    values = np.dstack([boxes, scores]).transpose(0, 2, 1)
    if head == "yolov5":
        objectness = np.float32(np.random.default_rng(0).random((2, 300, 1)))
        values, scores = np.dstack([boxes, objectness, scores]), scores * objectness
    names = ["score_threshold", "iou_threshold", "max_candidates", "max_detections", "across_classes"]
    shape = ["n", 9, "boxes"] if head == "yolov8" else ["n", 300, 10]
    outputs = build(identity(shape), detection=Detection(head, **dict(zip(names, rule, strict=True)))).run(
        {"x": values}
    )
    assert outputs["boxes"].shape == (2, rule[3], 4)
    for image in range(2):
        assert_found(outputs, image, *oracle.detections(boxes[image], scores[image], *rule))


def test_values_after_the_classes_and_nans_are_not_scores(build):
    values = np.float32([[[5, 5, 2, 2, 0.1, 0.6, 9], [5, 5, 2, 2, np.nan, np.nan, 9], [9, 9, 2, 2, 0.5, 0.5, 9]]])
    outputs = build(identity([1, 7, 3]), detection=Detection(classes=2)).run({"x": values.transpose(0, 2, 1)})
    assert_found(outputs, 0, [[4, 4, 6, 6], [8, 8, 10, 10]], [0.6, 0.5], [1, 0])


@pytest.mark.parametrize("letterbox", [False, True])
def test_boxes_are_in_the_frames_pixels_and_other_ports_stay(build, letterbox):
    nodes = [helper.make_node("Neg", ["image"], ["other"]), helper.make_node("Identity", ["values"], ["head"])]
    model = model_of(nodes, {"values": [1, 7, 200], "image": [1, 3, 48, 64]}, ["other", "head"])
    engine = build(model, preprocessing=Preprocessing(letterbox=letterbox), detection=Detection())
    assert [port.name for port in engine.outputs] == ["other", "count", "boxes", "scores", "classes"]
    assert engine.metadata == {"labels": "cat,dog", "image.pixel_format": "rgb"}
    boxes, scores = crowd(1, 200, 3)
    corners, *rest = oracle.detections(boxes[0], scores[0])
    for frame in picture(90, 160), picture(101, 33):
        outputs = engine.run({"image": frame[None], "values": np.dstack([boxes, scores]).transpose(0, 2, 1)})
        assert_found(outputs, 0, oracle.in_frame(corners, frame, (48, 64), letterbox), *rest)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ([1, 5, 8, 8], Preprocessing(), r'input "x": it is f32\[1,5,8,8\], which is not the shape of images'),
        ([1, 3, 8, 8], Preprocessing(inputs="z"), r'no image input named "z"; it has "x" f32\[1,3,8,8\]'),
        ([1, 3, "h", "w"], Preprocessing(letterbox=True), "does not say what to resize frames to"),
        ([1, 3, 8, 8], Preprocessing(mean=[1, 2]), "the mean has 2 values, but the input has 3 channels"),
        ([1, 3, 8, 8], Preprocessing(scale=np.inf), "must be finite"),
        ([1, 3, 8, 8], Preprocessing(border=256), "a pixel is from 0 to 255"),
        ([1, 3, 8, 8], Preprocessing(frame_size=(0, 4)), "frame_height is given 0"),
        ([1, 3, 8, 8], Preprocessing(frame_size=(4,)), "right types"),
        ([1, 3, 8, 8], Preprocessing(pitch_bytes=64), "need a fixed width"),
        ([1, 3, 8, 8], Preprocessing(frame_size=(9, 30), pitch_bytes=64), "a row of 30 rgb pixels takes 90"),
        ([1, 3, 8, 8], Preprocessing("yuv"), "must be one of rgb, bgr"),
        ([1, 4, 99], Detection(), r'output "y": it is f32\[1,4,99\], but a YOLOv8 head is'),
        ([1, 99], Detection("yolov5"), "but a YOLOv5 head is"),
        ([1, 9, 99], Detection(classes=6), "with 6 classes"),
        ([1, 9, 99], Detection(iou_threshold=45), "must be from 0 to 1"),
        ([1, 9, 99], Detection(max_detections=0), "must be 1 or more"),
    ],
)
def test_options_that_do_not_fit_are_errors(build, shape, options, message):
    with pytest.raises(temper.Error, match=message):
        build(identity(shape), **{type(options).__name__.lower(): options})


def test_a_frame_outside_the_range_is_an_error(build):
    engine = build(identity([1, 3, 8, 8]), preprocessing=Preprocessing(frame_size=((4, 8, 16), 9)))
    with pytest.raises(temper.Error, match="frame_height = 17, but the engine was built for 4 to 16"):
        engine.run({"x": picture(17, 9)[None]})
