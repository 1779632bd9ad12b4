"""The detection layers in plain NumPy and loops, written from their descriptions and sharing nothing with Temper."""

import math

import numpy as np


def iou(a, b, offset=0):
    width, height = (min(a[i + 2], b[i + 2]) - max(a[i], b[i]) + offset for i in (0, 1))
    if width <= 0 or height <= 0:
        return 0
    areas = sum((box[2] - box[0] + offset) * (box[3] - box[1] + offset) for box in (a, b))
    return width * height / (areas - width * height)


def best_first(scores):
    return np.argsort(-np.asarray(scores), kind="stable")


def greedy(boxes, order, threshold, offset=0, eta=1):
    kept = []
    for i in order:
        if all(iou(boxes[i], boxes[k], offset) <= threshold for k in kept):
            kept.append(i)
            threshold *= eta if threshold > 0.5 else 1
    return kept


def decode(offsets, prior, variance, code):
    width, height = prior[2:] - prior[:2]
    if code == "CORNER":
        return prior + variance * offsets
    if code == "CORNER_SIZE":
        return prior + variance * offsets * [width, height, width, height]
    tx, ty, tw, th = variance * (offsets[[1, 0, 3, 2]] if code == "TF_CENTER" else offsets)
    x, y = (prior[0] + prior[2]) / 2 + tx * width, (prior[1] + prior[3]) / 2 + ty * height
    w, h = width * math.exp(tw), height * math.exp(th)
    return np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])


def decode_all(offsets, priors, code, use_variances=True):
    """`offsets` is [priors, sets, 4], and `priors` holds the two planes."""
    boxes, variances = priors.reshape(2, -1, 4)
    return np.array(
        [
            [decode(t, box, v if use_variances else 1, code) for t in sets]
            for sets, box, v in zip(offsets, boxes, variances, strict=True)
        ]
    )


def per_class(boxes, scores, *, background, least, top_k, threshold, keep, offset=0, eta=1):
    """For one image: (label, score, *box), best first."""
    found = []
    for label in range(scores.shape[1]):
        own = boxes[:, label % boxes.shape[1]]
        order = [i for i in best_first(scores[:, label]) if scores[i, label] > least and label != background][:top_k]
        found += [(label, scores[i, label], *own[i]) for i in greedy(own, order, threshold, offset, eta)]
    return sorted(found, key=lambda row: -row[1])[:keep]


def nms_rows(found_by_image, keep):
    """As NMS_TRT lays them out."""
    rows = np.zeros((len(found_by_image), 1, keep, 7))
    for image, found in enumerate(found_by_image):
        rows[image, 0, :, :2] = image, -1
        for place, (label, score, *box) in enumerate(found):
            rows[image, 0, place, 1:] = label, score, *np.clip(box, 0, 1)
    return rows


def grid(rows, columns, steps, sizes, offset=0.5):
    centres = [
        ((column + offset) * steps[0], (row + offset) * steps[1]) for row in range(rows) for column in range(columns)
    ]
    return np.array([[x - w / 2, y - h / 2, x + w / 2, y + h / 2] for x, y in centres for w, h in sizes])


def planes(boxes, variances):
    return np.stack([boxes, np.broadcast_to(variances, boxes.shape)]).reshape(1, 2, -1, 1).astype(np.float32)


def proposals(scores, deltas, info, *, stride, ratios, scales, least, before, after, threshold):
    """For one image, with the anchors and the treatment of small boxes of RPROI_TRT."""
    widths = [round(math.sqrt(stride * stride / ratio)) for ratio in ratios]
    sizes = [(w * scale, round(w * ratio) * scale) for w, ratio in zip(widths, ratios, strict=True) for scale in scales]
    anchors = grid(*scores.shape[1:], (stride, stride), sizes, (stride - 1) / 2 / stride)
    moves = deltas.transpose(1, 2, 0).reshape(-1, 4)
    boxes = np.array([decode(move, anchor, 1, "CENTER_SIZE") for move, anchor in zip(moves, anchors, strict=True)])
    boxes = np.clip(boxes, 0, info[[1, 0, 1, 0]] - 1)
    is_large = (boxes[:, 2:] - boxes[:, :2] + 1).min(1) >= least * info[2]
    order = best_first(np.where(is_large, scores[len(sizes) :].transpose(1, 2, 0).ravel(), -np.inf))
    return boxes[greedy(boxes, order[:before], threshold, offset=1)[:after]]


def roi_pool(features, box, shape, scale):
    corners = [int(math.copysign(math.floor(abs(value * scale) + 0.5), value)) for value in box]

    def bins(first, last, count):
        size = np.float32(max(last - first + 1, 1)) / np.float32(count)
        return [
            slice(max(first + math.floor(i * size), 0), max(first + math.ceil((i + 1) * size), 0)) for i in range(count)
        ]

    pooled = np.zeros((len(features), *shape))
    for i, rows in enumerate(bins(corners[1], corners[3], shape[0])):
        for j, columns in enumerate(bins(corners[0], corners[2], shape[1])):
            if features[:, rows, columns].size:
                pooled[:, i, j] = features[:, rows, columns].max((1, 2))
    return pooled
