"""INT8 and FP8 beside FP32 on trained networks, for inputs that calibration has not seen. Not among the quick tests.

PYTHONPATH=build/python:tests/python python -m pytest -s tests/models/test_quantized.py
"""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from legacy import SHARED, needs_shared
from networks import NETWORKS
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import temper

FOLDER = Path(os.environ.get("TEMPER_MODELS", "build/models")).resolve()


def both(model, calibration, quantize="int8", **options):
    options |= {"device": "cpu", "time_budget": 0}
    return temper.build(model, **options), temper.build(model, quantize=quantize, calibration=calibration, **options)


def photos():
    shared = [Image.open(path) for path in sorted(SHARED.glob("images/*.jpg"))]
    return shared + [Image.fromarray(pixels) for pixels in load_sample_images().images]


def crops(photos, count, size, seed, least=0.4):
    random = np.random.default_rng(seed)
    for photo in itertools.islice(itertools.cycle(photos), count):
        sides = np.array(photo.size) * random.uniform(least, 1)
        corner = random.uniform(0, photo.size - sides)
        pixels = photo.resize(size, Image.BILINEAR, (*corner, *(corner + sides)))
        yield np.asarray(pixels, np.float32)


def as_input(name, pixels):
    return {name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def test_resnet50_keeps_the_top_class_at_a_quarter_of_the_size():
    FOLDER.mkdir(parents=True, exist_ok=True)
    model, series = NETWORKS["resnet50"](FOLDER)
    (name,) = next(series)

    def inputs(count, seed):
        normalised = (
            (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225] for x in crops(photos(), count, (224, 224), seed)
        )
        return [as_input(name, x) for x in normalised]

    wide, narrow = both(model, inputs(24, seed=0), shapes={name: (1, 3, 224, 224)})
    agreements = []
    for x in inputs(120, seed=1):
        expected, actual = (next(iter(engine.run(x).values()))[0] for engine in (wide, narrow))
        if np.exp(expected - expected.max()).sum() < 2:  # It is over 50% sure.
            agreements.append(actual.argmax() == expected.argmax())
    share = len(narrow.serialize()) / len(wide.serialize())
    print(f"the same class on {sum(agreements)} of {len(agreements)} crops, at {share:.3f} of the size")
    assert len(agreements) >= 20 and np.mean(agreements) >= 0.95 and share < 0.3


@pytest.mark.parametrize("quantize", ["int8", "fp8"])
def test_minilm_keeps_its_embeddings(quantize):
    from transformers import AutoTokenizer

    tokenise = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    text = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
    passages = [part for part in text.replace(";", ".").split(". ") if len(part) > 30]
    inputs = [dict(tokenise(passage, truncation=True, max_length=64, return_tensors="np")) for passage in passages]
    engines = both(NETWORKS["minilm"](FOLDER)[0], inputs[::2], quantize)
    cosines = []
    for x in inputs[1::2]:
        expected, actual = (engine.run(x)["last_hidden_state"][0].mean(0) for engine in engines)
        cosines.append(expected @ actual / np.linalg.norm(expected) / np.linalg.norm(actual))
    print(f"from {len(inputs[::2])} passages, on {len(cosines)}: {np.mean(cosines):.4f}, at least {min(cosines):.4f}")
    assert min(cosines) >= 0.99


def overlap(a, b):
    def area(low, high):
        return np.prod(np.maximum(high - low, 0))

    common = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    return common / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - common)


def ultraface(outputs):
    return np.column_stack([outputs["scores"][0, :, 1], outputs["boxes"][0]])


def ssd(outputs):
    return outputs["detection_out"][0, 0, :, 2:]


DETECTORS = {
    "ultraface": (ultraface, "onnx/ultraface_rfb_320/version-RFB-320.onnx", None, lambda x: (x - 127) / 128),
    "ssd": (
        ssd,
        "caffe/yufacedetectnet_v1_ssd/yufacedetectnet-open-v1.prototxt",
        SHARED / "caffe/yufacedetectnet_v1_ssd/yufacedetectnet-open-v1.caffemodel",
        lambda x: x[..., ::-1] - [104, 117, 123],
    ),
}


@needs_shared
@pytest.mark.parametrize("detector", DETECTORS)
def test_a_detector_finds_the_same_faces(detector):
    """Each box that one engine gives over 0.7 the other gives over 0.5, in nearly the same place."""
    rows_of, model, weights, normalise = DETECTORS[detector]
    name = temper.build(SHARED / model, weights=weights, device="cpu", time_budget=0).inputs[0].name

    def inputs(photos, count, seed):
        return [as_input(name, normalise(x)) for x in crops(photos, count, (320, 240), seed, least=0.75)]

    mirrored = inputs([*map(ImageOps.mirror, photos())], 16, seed=0)
    engines = both(SHARED / model, mirrored, weights=weights, shapes={name: (1, 3, 240, 320)})
    overlaps, with_faces = [], 0
    for x in inputs(photos(), 40, seed=1):
        expected, actual = (rows_of(engine.run(x)) for engine in engines)
        with_faces += (expected[:, 0] > 0.7).any()
        for found, others in [(expected, actual), (actual, expected)]:
            likely = others[others[:, 0] > 0.5, 1:]
            overlaps += [max((overlap(box, o) for o in likely), default=0) for box in found[found[:, 0] > 0.7, 1:]]
    print(f"faces in {with_faces} of 40 crops; the least overlap of {len(overlaps)} boxes is {min(overlaps):.2f}")
    assert with_faces >= 5 and min(overlaps) > 0.7
