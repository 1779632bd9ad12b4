"""TensorRT's plugins for Mask R-CNN, against their definitions in NumPy."""

import itertools
from functools import partial

import numpy as np
import pytest
from detection_oracle import best_first, greedy
from onnx_text import normal, seeded  # noqa: F401
from single_nodes import expect_of_node, model_of

import temper

HEIGHT, WIDTH = 64, 128
IMAGE = {"image_size": [3, HEIGHT, WIDTH]}
LAST_PIXEL = np.array([HEIGHT - 1, WIDTH - 1] * 2)
STRIDES = [4, 8, 16, 32, 64]


@pytest.fixture
def expect(device):
    return partial(expect_of_node, device)


def chances(*shape):
    return 1 / (1 + np.exp(-2 * normal(*shape)))


def anchors(stride, first, sides):
    """`sides` are heights and widths, in eights of strides."""
    points = itertools.product(range(first, HEIGHT, stride), range(first, WIDTH, stride), 4 * stride * np.array(sides))
    return np.array([[y - half[0], x - half[1], y + half[0], x + half[1]] for y, x, half in points])


def moved(boxes, deltas, extra=0):
    size = boxes[:, 2:] - boxes[:, :2] + extra
    centre = boxes[:, :2] + size / 2 + deltas[:, :2] * size
    size = size * np.exp(deltas[:, 2:])
    return np.hstack([centre - size / 2, centre + size / 2 - extra])


def in_fractions(boxes, deltas):
    return moved(boxes, deltas * [0.1, 0.1, 0.2, 0.2]).clip(0, 1)


def in_pixels(boxes, deltas):
    return moved(boxes, np.minimum(deltas, [np.inf, np.inf, np.log(62.5), np.log(62.5)]), 1).clip(0, LAST_PIXEL)


def padded(rows, count, filler):
    return np.array([*rows[:count], *[filler] * (count - len(rows))], np.float32)


def test_matterports_proposals(expect):
    sides = [(ratio**-0.5, ratio**0.5) for ratio in (0.5, 1, 2)]
    priors = (np.vstack([anchors(stride, 0, sides) for stride in STRIDES]) - [0, 0, 1, 1]) / LAST_PIXEL
    scores, deltas = chances(2, len(priors), 2, 1), normal(2, len(priors), 4, 1)
    scores[1, 5:] *= 0.009  # Too little, so that this image has few proposals.
    wanted = []
    for score, delta in zip(scores[:, :, 1, 0], deltas[..., 0], strict=True):
        boxes = in_fractions(priors, delta)
        order = [i for i in best_first(score)[:60] if score[i] > 0.01]
        wanted.append(padded(boxes[greedy(boxes, order, 0.3)], 12, [0] * 4))
    expect(
        np.array(wanted), "ProposalLayer_TRT", scores, deltas, prenms_topk=60, keep_topk=12, iou_threshold=0.3, **IMAGE
    )


def test_taos_proposals(expect):
    inputs, found = [], [[], []]
    for stride in STRIDES:
        priors = anchors(stride, stride // 2, [(1, 1), (0.7, 1.4), (1.4, 0.7)])
        deltas, scores = normal(2, len(priors), 4, 1) / 3, chances(2, len(priors), 1, 1)
        scores[1, 2:] *= 0.3
        inputs += [deltas, scores]
        for rows, score, delta in zip(found, scores[..., 0, 0], deltas[..., 0], strict=True):
            boxes = in_pixels(priors, delta)
            order = [i for i in best_first(score)[:20] if score[i] >= 0.4]
            rows += [(score[i], boxes[i]) for i in greedy(boxes, order, 0.5)[:12]]
    wanted = [padded([box for _, box in sorted(rows, key=lambda row: -row[0])], 12, [0] * 4) for rows in found]
    fields = {"prenms_topk": 20, "keep_topk": 12, "fg_threshold": 0.4, "iou_threshold": 0.5}
    expect(np.array(wanted), "MultilevelProposeROI_TRT", *inputs, **fields, **IMAGE)


@pytest.mark.parametrize("op", ["DetectionLayer_TRT", "GenerateDetection_TRT"])
def test_detections(expect, op):
    is_tao = op == "GenerateDetection_TRT"
    regions = np.sort(chances(2, 30, 2, 2), 2).reshape(2, 30, 4) * np.float32(LAST_PIXEL if is_tao else 1)
    deltas, scores = normal(2, 30, 16, 1, 1), chances(2, 30, 4, 1, 1)
    deltas[0, 0] = 40
    scores[1, 4:] *= 0.5
    wanted = []
    for region, delta, score in zip(regions, deltas.reshape(2, 30, 4, 4), scores[..., 0, 0], strict=True):
        label = score[:, int(is_tao) :].argmax(1) + is_tao
        best, own = score[range(30), label], delta[range(30), label]
        boxes = in_pixels(region, own / [10, 10, 5, 5]) if is_tao else in_fractions(region, own)
        order = [i for i in best_first(best) if best[i] >= 0.6]
        kept = {i for each in (1, 2, 3) for i in greedy(boxes, [i for i in order if label[i] == each], 0.3)}
        wanted.append(padded([[*boxes[i], label[i], best[i]] for i in order if i in kept], 8, [0, 0, 0, 0, -1, 0]))
    fields = {"num_classes": 4, "keep_topk": 8, "score_threshold": 0.6, "iou_threshold": 0.3}
    expect(np.array(wanted), op, deltas, scores, regions, **fields, **(IMAGE if is_tao else {}))


def test_a_wrong_class_count_is_named():
    inputs = normal(1, 5, 12, 1, 1), normal(1, 5, 3, 1, 1), normal(1, 5, 4)
    fields = {"num_classes": 4, "keep_topk": 8, "score_threshold": 0.6, "iou_threshold": 0.3}
    with pytest.raises(temper.Error, match="a box has 12 offsets, but needs 16"):
        temper.build(model_of("DetectionLayer_TRT", inputs, fields)[0].SerializeToString(), device="cpu")


def test_taos_crops_come_from_the_level_that_suits_their_area(expect):
    size = 1024
    maps = [normal(2, 2, size // stride, size // stride) for stride in STRIDES]
    valid = [[9, 30, 9 + side, 20 + side] for side in (50, 200, 400, 700)] + [[0, 0, size, size], [1020, 0, size, 9]]
    levels = [0, 1, 2, 3, 4, 0]
    regions = np.float32([[*valid, [0, 0, 0, 0], [-1, 0, 9, 9]]] * 2)
    wanted = np.zeros((2, 8, 2, 3, 3), np.float32)
    for index, (box, level) in enumerate(zip(valid, levels, strict=True)):
        points = np.arange(size // STRIDES[level])
        centres = [(box[i] + (box[i + 2] - box[i]) * (np.arange(3) + 0.5) / 3) / STRIDES[level] for i in (0, 1)]
        rows, columns = (np.maximum(1 - abs(at.clip(0, points[-1])[:, None] - points), 0) for at in centres)
        wanted[:, index] = rows @ maps[level] @ columns.T
    expect(wanted, "MultilevelCropAndResize_TRT", regions, *maps, pooled_size=3, image_size=[3, size, size])
