"""TensorRT's detection plugins, reached through ONNX nodes, and the same layers in Caffe."""

import detection_oracle as oracle
import numpy as np
import pytest
from legacy import assert_close, build, error_of, normal, run
from onnx import helper
from small_models import model_of

PRIORS, CLASSES = 60, 4


def plugin_model(op, inputs, output_count=1, **fields):
    outputs = [f"y{i}" for i in range(output_count)]
    node = helper.make_node(op, list(inputs), outputs, name="layer", **fields)
    return model_of([node], {name: value.shape for name, value in inputs.items()}, outputs)


def run_plugin(device, op, inputs, output_count=1, **fields):
    return list(run(plugin_model(op, inputs, output_count, **fields), inputs, device).values())


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def some_boxes(*shape):
    centres, sizes = uniform(*shape, 2, seed=1), 0.2 + 0.3 * uniform(*shape, 2, seed=2)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def ssd_heads(images, sets):
    return {
        "loc": normal(images, PRIORS * sets * 4),
        "conf": uniform(images, PRIORS * CLASSES),
        "priors": oracle.planes(some_boxes(PRIORS), [0.1, 0.15, 0.2, 0.25]),
    }


def ssd_detections(heads, code, use_variances=True, **rule):
    return [
        oracle.per_class(
            oracle.decode_all(loc.reshape(PRIORS, -1, 4), heads["priors"], code, use_variances),
            conf.reshape(PRIORS, -1),
            **rule,
        )
        for loc, conf in zip(heads["loc"], heads["conf"], strict=True)
    ]


@pytest.mark.parametrize("sets", [1, CLASSES])
@pytest.mark.parametrize(("number", "code"), list(enumerate(["CORNER", "CENTER_SIZE", "CORNER_SIZE", "TF_CENTER"])))
def test_nms_decodes_selects_and_pads(device, number, code, sets):
    heads = ssd_heads(2, sets)
    rows, counts = run_plugin(
        device,
        "NMS_TRT",
        heads,
        2,
        codeType=number,
        shareLocation=int(sets == 1),
        numClasses=CLASSES,
        inputOrder=[0, 1, 2],
        backgroundLabelId=1,
        topK=12,
        keepTopK=40,
        confidenceThreshold=0.6,
        nmsThreshold=0.3,
    )
    found = ssd_detections(heads, code, background=1, least=0.6, top_k=12, threshold=0.3, keep=40)
    assert_close(rows, oracle.nms_rows(found, 40))
    assert counts.dtype == np.int32 and counts.tolist() == [[[[len(each)]]] for each in found]


def detection_output(fields, tops='top: "y"'):
    return f"""input: "loc" input: "conf" input: "priors"
    layer {{ name: "out" type: "DetectionOutput" bottom: "loc" bottom: "conf" bottom: "priors" {tops}
             detection_output_param {{ {fields} }} }}"""


def test_caffe_rows_are_unpadded_and_ordered_by_image_and_label(device):
    heads = ssd_heads(3, 1)
    heads["conf"][1] = 0
    source = detection_output("""num_classes: 4 code_type: CORNER_SIZE variance_encoded_in_target: true keep_top_k: 9
                                 confidence_threshold: 0.5 nms_param { nms_threshold: 0.7 eta: 0.8 }""")
    found = ssd_detections(
        heads, "CORNER_SIZE", False, background=0, least=0.5, top_k=None, threshold=0.7, keep=9, eta=0.8
    )
    rows = [(image, *row) for image, each in enumerate(found) for row in sorted(each, key=lambda row: row[0])]
    assert_close(run(source, heads, device)["y"], [[rows]])


def test_caffe_clips_boxes_before_it_compares_them(device):
    heads = {
        "loc": np.zeros((1, 8), np.float32),
        "conf": np.float32([[0, 0.9, 0, 0.8]]),
        "priors": oracle.planes(np.float32([[0.5, 0.5, 1, 1], [0.5, 0.5, 3, 3]]), [1, 1, 1, 1]),
    }
    rows = [[0, 1, 0.9, 0.5, 0.5, 1, 1], [0, 1, 0.8, 0.5, 0.5, 3, 3]]
    assert_close(run(detection_output("num_classes: 2"), heads, device)["y"], [[rows]])
    assert_close(run(detection_output("num_classes: 2 clip: true"), heads, device)["y"], [[rows[:1]]])


def test_nms_with_priors_for_each_image(device):
    heads = ssd_heads(2, 1)
    heads["priors"] = np.concatenate([heads["priors"], heads["priors"] / 2])
    fields = {"numClasses": CLASSES, "inputOrder": [0, 1, 2], "topK": 12, "keepTopK": 9, "nmsThreshold": 0.3}
    (rows,) = run_plugin(device, "NMS_TRT", heads, isBatchAgnostic=0, scoreBits=16, **fields)
    rule = {"background": 0, "least": 0, "top_k": 12, "threshold": 0.3, "keep": 9}
    images = [{name: value[i : i + 1] for name, value in heads.items()} for i in range(2)]
    assert_close(rows, oracle.nms_rows([ssd_detections(image, "TF_CENTER", **rule)[0] for image in images], 9))


def test_an_unknown_key_of_a_python_proposal_layer_is_named():
    source = """input: "s" input: "d" input: "i"
    layer { name: "p" type: "Python" bottom: "s" bottom: "d" bottom: "i" top: "rois" python_param {
      module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "'feat_stride': 16 \\n'post_nms_top_n': 9" } }"""
    shapes = {"s": (1, 18, 4, 4), "d": (1, 36, 4, 4), "i": (1, 3)}
    assert "--set p.param_str.post_nms_top_n=ignore" in error_of(source, shapes=shapes)
    build(source, shapes=shapes, fields={"p.param_str.post_nms_top_n": "ignore"})


def test_caffe_gives_a_row_for_each_image_when_nothing_is_found(device):
    y = run(detection_output("num_classes: 4 confidence_threshold: 2"), ssd_heads(2, 1), device)["y"]
    assert y.tolist() == [[[[0] + [-1] * 6, [1] + [-1] * 6]]]


def test_caffe_file_for_tensorrt_gets_padded_rows_and_a_count(device):
    heads = ssd_heads(2, 1)
    outputs = run(detection_output("num_classes: 4 keep_top_k: 300", 'top: "y" top: "keep_count"'), heads, device)
    found = ssd_detections(heads, "CORNER", background=0, least=-1, top_k=None, threshold=0.3, keep=300)
    assert_close(outputs["y"], oracle.nms_rows(found, 300))
    assert outputs["keep_count"].ravel().tolist() == list(map(len, found))


def test_caffe_wrong_class_count_is_explained_and_can_be_set():
    heads = ssd_heads(1, 1)
    source = detection_output("num_classes: 21")
    message = error_of(source, shapes={name: value.shape for name, value in heads.items()})
    assert "num_classes is 21, but the tensors imply 4 classes" in message and "--set out.num_classes=4" in message
    mended = run(source, heads, fields={"out.num_classes": 4})["y"]
    assert_close(mended, run(detection_output("num_classes: 4"), heads)["y"])


@pytest.mark.parametrize(("sets", "normalized"), [(1, True), (CLASSES, False)])
def test_batched_nms(device, sets, normalized):
    inputs = {"boxes": some_boxes(2, PRIORS, sets) * (1 if normalized else 20), "scores": uniform(2, PRIORS, CLASSES)}
    counts, boxes, scores, classes = run_plugin(
        device,
        "BatchedNMSDynamic_TRT",
        inputs,
        4,
        shareLocation=int(sets == 1),
        backgroundLabelId=-1,
        numClasses=CLASSES,
        topK=5000,
        keepTopK=50,
        scoreThreshold=0.8,
        iouThreshold=0.4,
        isNormalized=int(normalized),
        clipBoxes=int(normalized),
    )
    for image in range(2):
        rule = {"background": -1, "least": 0.8, "top_k": None, "threshold": 0.4, "keep": 50, "offset": 1 - normalized}
        found = oracle.per_class(inputs["boxes"][image], inputs["scores"][image], **rule)
        expected = np.array(found + [(-1, 0, 0, 0, 0, 0)] * (50 - len(found)))
        assert counts[image] == len(found)
        assert_close(np.stack([classes[image], scores[image]], 1), expected[:, :2])
        assert_close(boxes[image], np.clip(expected[:, 2:], 0, 1) if normalized else expected[:, 2:])


@pytest.mark.parametrize("agnostic", [0, 1])
def test_efficient_nms_with_anchors_and_logits(device, agnostic):
    corners = some_boxes(1, PRIORS)
    anchors = np.concatenate([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], -1)
    inputs = {"boxes": normal(2, PRIORS, 4) / 5, "scores": normal(2, PRIORS, CLASSES), "anchors": anchors}
    counts, boxes, scores, classes = run_plugin(
        device,
        "EfficientNMS_TRT",
        inputs,
        4,
        box_coding=1,
        score_activation=1,
        score_threshold=0.7,
        iou_threshold=0.3,
        background_class=2,
        max_output_boxes=30,
        class_agnostic=agnostic,
    )
    assert (counts.shape, counts.dtype, classes.dtype) == ((2, 1), np.int32, np.int32)
    for image in range(2):
        decoded = [
            oracle.decode(t, a, 1, "CENTER_SIZE") for t, a in zip(inputs["boxes"][image], corners[0], strict=True)
        ]
        chances = 1 / (1 + np.exp(-inputs["scores"][image].ravel()))
        found = []
        for pair in oracle.best_first(chances):
            box, label = decoded[pair // CLASSES], pair % CLASSES
            rivals = [row[2:] for row in found if agnostic or row[0] == label]
            if label != 2 and chances[pair] >= 0.7 and all(oracle.iou(box, rival) < 0.3 for rival in rivals):
                found.append((label, chances[pair], *box))
        assert counts[image] == min(len(found), 30)
        assert_close(np.column_stack([classes[image], scores[image], boxes[image]]), (found + [(0,) * 6] * 30)[:30])


def test_efficient_nms_compares_ordered_corners_and_drops_at_the_threshold(device):
    boxes = np.float32([[[2, 2, 0, 0], [0, 0, 2, 1], [5, 5, 6, 6]]])
    counts, kept, *_ = run_plugin(device, "EfficientNMS_TRT", {"b": boxes, "s": np.float32([[[0.9], [0.8], [0.5]]])}, 4)
    assert counts.item() == 2 and kept[0, :2].tolist() == boxes[0, ::2].tolist()


def test_rproi(device):
    inputs = {
        "scores": uniform(2, 8, 6, 9),
        "deltas": normal(2, 16, 6, 9) / 3,
        "features": normal(2, 3, 6, 9),
        "info": np.float32([[48, 72, 1], [40, 60, 1.5]]).reshape(2, 1, 1, 3),
    }
    rois, pooled = run_plugin(
        device,
        "RPROI_TRT",
        inputs,
        2,
        poolingH=2,
        poolingW=3,
        featureStride=8,
        preNmsTop=40,
        nmsMaxOut=35,
        iouThreshold=0.5,
        minBoxSize=8.0,
        spatialScale=0.125,
        anchorsRatios=[0.5, 2.0],
        anchorsScales=[2.0, 4.0],
    )
    for image, (scores, deltas, features, info) in enumerate(zip(*inputs.values(), strict=True)):
        rule = {"ratios": [0.5, 2], "scales": [2, 4], "least": 8, "before": 40, "after": 35, "threshold": 0.5}
        boxes = oracle.proposals(scores, deltas, info.ravel(), stride=8, **rule)
        boxes = np.pad(boxes, [(0, 35 - len(boxes)), (0, 0)])
        assert_close(rois[image, 0], boxes, 1e-4)
        assert_close(pooled[image], [oracle.roi_pool(features, box, (2, 3), 0.125) for box in boxes])


def test_roi_pooling_takes_bins_of_any_size(device):
    source = """input: "x" input: "rois" layer { type: "ROIPooling" bottom: "x" bottom: "rois" top: "y"
                roi_pooling_param { pooled_h: 2 pooled_w: 3 } }"""
    x = normal(2, 2, 150, 70)
    boxes = np.concatenate([some_boxes(30) * 150, [[-90, -9, 200, 300], [5, 5, 4, 4], [0, 0, 6, 20], [99, 0, 120, 9]]])
    rois = np.column_stack([np.arange(len(boxes)) % 2, boxes]).astype(np.float32)
    assert_close(
        run(source, {"x": x, "rois": rois}, device)["y"],
        [oracle.roi_pool(x[int(r[0])], r[1:], (2, 3), 1) for r in rois],
    )


def test_prior_box(device):
    inputs = {"features": normal(2, 1, 3, 5), "image": normal(2, 3, 30, 40)}
    variance = [0.1, 0.1, 0.2, 0.2]
    (priors,) = run_plugin(
        device,
        "PriorBox_TRT",
        inputs,
        minSize=[9.0],
        maxSize=[16.0],
        aspectRatios=[1.0, 4.0],
        clip=1,
        variance=variance,
    )
    boxes = oracle.grid(3, 5, (8, 10), [(9, 9), (12, 12), (18, 4.5), (4.5, 18)]) / [40, 30, 40, 30]
    assert_close(priors, oracle.planes(np.clip(boxes, 0, 1), variance).repeat(2, 0))


def test_priors_are_constants_unless_the_image_size_is_open(cli, tmp_path):
    source = """input: "x" layer { name: "priors" type: "PriorBox" bottom: "x" bottom: "x" top: "y"
                                  prior_box_param { min_size: 2 aspect_ratio: 4 } }"""
    (tmp_path / "m.prototxt").write_text(source)
    graph = cli("inspect", "m.prototxt", "--shape", "x=1x1x38x38", "--time-budget", 0, "--graph", "portable").stdout
    assert "f32[1,2,17328]#" in graph and "(" not in graph
    engine = build(source, shapes={"x": (1, 1, (1, 4, 9), (1, 4, 9))})
    boxes = oracle.grid(3, 5, (1, 1), [(2, 2), (4, 1), (1, 4)]) / [5, 3, 5, 3]
    assert_close(engine.run({"x": normal(1, 1, 3, 5)})["y"], oracle.planes(boxes, 0.1)[..., 0])


def test_grid_anchor(device):
    fields = {"minSize": 0.25, "maxSize": 0.64, "aspectRatios": [1.0, 4.0, 0.25], "variance": [0.1, 0.2, 0.3, 0.4]}
    first, second = run_plugin(device, "GridAnchor_TRT", {}, 2, numLayers=2, featureMapShapes=[3, 2], **fields)
    sizes = [(0.1, 0.1), (0.5, 0.125), (0.125, 0.5)]
    assert_close(first, oracle.planes(oracle.grid(3, 3, (1 / 3, 1 / 3), sizes), fields["variance"]))
    sizes = [(0.64, 0.64), (1.28, 0.32), (0.32, 1.28), (0.8, 0.8)]
    assert_close(second, oracle.planes(oracle.grid(2, 2, (0.5, 0.5), sizes), fields["variance"]))


def test_normalize_follows_tensorrt_where_it_divides(device):
    x, weights = normal(2, 3, 4, 5), [1.0, 2.0, 4.0]
    scale = np.reshape(weights, (3, 1, 1))
    (y,) = run_plugin(device, "Normalize_TRT", {"x": x}, weights=weights, acrossSpatial=0, channelShared=0)
    assert_close(y, x / np.sqrt((x * x).sum(1, keepdims=True)) * scale)
    (y,) = run_plugin(device, "Normalize_TRT", {"x": x}, weights=weights, acrossSpatial=1, channelShared=0)
    assert_close(y, x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True)) / scale)


def test_flatten_concat_and_resize(device):
    a, b = normal(2, 3, 2, 4), normal(2, 1, 2, 4)
    assert_close(
        run_plugin(device, "FlattenConcat_TRT", {"a": a, "b": b})[0], np.concatenate([a, b], 1).reshape(2, -1, 1, 1)
    )
    assert_close(run_plugin(device, "ResizeNearest_TRT", {"a": a}, scale=2.0)[0], a.repeat(2, 2).repeat(2, 3))
    assert_close(
        run_plugin(device, "ResizeNearest_TRT", {"a": a}, scale=1.5)[0], a[:, :, [0, 0, 1]][..., [0, 0, 1, 2, 2, 3]]
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"layer.inputOrder": [0, 0, 1]}, "inputOrder must have 0, 1 and 2 once each"),
        ({"layer.inputOrder": [1, 0, 2], "layer.shareLocation": 0}, "box offsets"),
        ({"layer.topK": "many"}, 'field "topK" must be a number'),
        ({"layer.keepTopK": 0}, 'field "keepTopK" must be at least 1'),
        ({"layer.top_k": 5}, 'there is no field "top_k" to set'),
        ({"other.topK": 5}, 'no layer "other"'),
        ({"topK": 5}, "LAYER.FIELD"),
        ({"layer.plugin_version": 2}, 'version "2"'),
        ({"layer.plugin": "NMS"}, 'there is no plugin "NMS"'),
    ],
)
def test_wrong_fields_are_named(fields, words):
    model = plugin_model(
        "NMS_TRT", ssd_heads(1, 1), numClasses=4, inputOrder=[0, 1, 2], topK=9, keepTopK=9, nmsThreshold=0.5
    )
    assert words in error_of(model, fields=fields)
