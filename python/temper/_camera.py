"""The stages that an engine can have around its model: preparing frames, and choosing boxes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from temper._options import Size


@dataclass(frozen=True)
class Preprocessing:
    """Makes an engine take uint8 frames. Each is resized to the model's size, and becomes `(pixel - mean) * scale`.

    Attributes:
        format: "rgb", "bgr", "rgba", "bgra" or "grey", which are [n, height, width, channels]; or "planar-rgb" or
            "planar-bgr", which are [n, 3, height, width].
        inputs: Those that take frames. By default, the first that has the shape of a batch of images.
        frame_size: Height and width, each a number or (min, opt, max). By default any, tuned for 1080 x 1920.
        pitch_bytes: If not zero, the width and the interleaved channels are one axis of this size, whose end is not
            read. That needs a fixed width.
        letterbox: Keeps the aspect ratio, and centres the frame on a border.
        border: The pixels of that border.
        antialias: Shrinks as Pillow's bilinear filter does, and not as OpenCV's.
        model_is_bgr: Whether the model has blue first.
        mean: One value, or one for each channel in the model's order.
        scale: The same. By default 1/255, or 1 if the model takes integers.
    """

    format: str = "rgb"
    _: KW_ONLY
    inputs: Sequence[str] = ()
    frame_size: tuple[Size, Size] | None = None
    pitch_bytes: int = 0
    letterbox: bool = False
    border: float = 114
    antialias: bool = False
    model_is_bgr: bool = False
    mean: float | Sequence[float] = ()
    scale: float | Sequence[float] = ()


@dataclass(frozen=True)
class Detection:
    """Replaces a detector's head by the outputs "count", "boxes", "scores" and "classes", best first.

    A box is left, top, right and bottom; with `Preprocessing`, in the frame's pixels.

    Attributes:
        head: "yolov8" for [n, 4 + classes, boxes], or "yolov5" for [n, boxes, 5 + classes].
        output: The head's name. By default, the first output of rank 3.
        classes: Zero means all the values that follow the box.
        score_threshold: The score of a box's best class must be above it.
        iou_threshold: A box is dropped if its overlap with a better one is above it.
        across_classes: Boxes of different classes also drop each other.
        max_candidates: Only this many of the best boxes are compared.
        max_detections: The number of places in the outputs.
    """

    head: str = "yolov8"
    _: KW_ONLY
    output: str = ""
    classes: int = 0
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    across_classes: bool = False
    max_candidates: int = 1024
    max_detections: int = 100
