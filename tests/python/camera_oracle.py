"""What an application would do around a detector, in OpenCV and NumPy."""

import cv2
import numpy as np


def scene(seed):
    """A 1080p BGR frame of discs, with noise."""
    random = np.random.default_rng(seed)
    frame = np.full((1080, 1920, 3), 100, np.uint8)
    for x, y, radius, *colour in random.integers([1920, 1080, 200, 236, 236, 236], size=(150, 6)).tolist():
        cv2.circle(frame, (x, y), radius, colour, -1)
    return frame + random.integers(20, size=frame.shape, dtype=np.uint8)


def placement(frame, size, letterbox):
    """The top, left, height and width of a frame in the model's image."""
    if not letterbox:
        return 0, 0, *size
    ratio = min(size[0] / frame.shape[0], size[1] / frame.shape[1])
    height, width = (max(round(side * ratio), 1) for side in frame.shape[:2])
    return (size[0] - height) // 2, (size[1] - width) // 2, height, width


def resized(frame, size, letterbox=False, border=114):
    """u8[height, width, channels]"""
    top, left, height, width = placement(frame, size, letterbox)
    image = np.full((*size, frame.shape[2]), border, np.uint8)
    image[top : top + height, left : left + width] = cv2.resize(frame, (width, height)).reshape(height, width, -1)
    return image


def yolo_input(bgr, size):
    return cv2.dnn.blobFromImage(resized(bgr, size, letterbox=True), 1 / 255, swapRB=True)


def detections(boxes, scores, least=0.25, overlap=0.45, candidates=1024, most=100, across_classes=False):
    """From centres and sizes [n, 4] and scores [n, classes] to corners, scores and classes, best first."""
    order = np.argsort(-scores.max(1), kind="stable")[:candidates]
    boxes, classes, scores = boxes[order], scores[order].argmax(1), scores[order].max(1)
    rectangles = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
    labels = np.zeros_like(classes) if across_classes else classes
    kept = np.sort(np.array(cv2.dnn.NMSBoxesBatched(rectangles, scores, labels, least, overlap), int))[:most]
    return np.hstack([rectangles[kept, :2], rectangles[kept, :2] + rectangles[kept, 2:]]), scores[kept], classes[kept]


def in_frame(corners, frame, size, letterbox=True):
    top, left, height, width = placement(frame, size, letterbox)
    extent = np.tile(frame.shape[1::-1], 2)
    return np.clip((corners - [left, top] * 2) * extent / ([width, height] * 2), 0, extent)
