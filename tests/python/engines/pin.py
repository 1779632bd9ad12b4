"""Writes what users may have stored with this release: a small engine of each kind, both caches, and the samples.

Each engine gets its inputs, and the answers of ONNX Runtime, NumPy or OpenCV, and its error against those. Run this
once for each release, with that release, and never replace an older folder. From tests/python:
python -m engines.pin
"""

from dataclasses import dataclass
from pathlib import Path

import camera_oracle
import numpy as np
from doc_samples import save_samples
from onnx_text import parse, peer_session
from small_models import noise

import temper


@temper.plugin.register("PinnedRepeat", version="1")
@dataclass
class Repeat:
    times: int = 2

    def infer(self, x):
        return temper.plugin.Type(x.dtype, (*x.shape[:-1], self.times * x.shape[-1]))

    def run(self, x):
        return x.repeat(self.times, axis=-1)


def classifier(gain=1):
    source = """g (float[n,8,6,6] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, K, B)  r = Relu(c)  p = MaxPool<kernel_shape=[3,3], strides=[3,3]>(r)
        f = Flatten(p)  h = MatMul(f, U)  t = Tanh(h)  y = MatMul(t, V) }"""
    return parse(source, K=noise(16, 8, 3, 3) / 8, B=noise(16), U=noise(64, 32) / 16, V=gain * noise(32, 16))


def samples():
    return [{"x": noise(32, 8, 6, 6)}]


def peer_runs(model, *feeds):
    session = peer_session(model)
    names = [output.name for output in session.get_outputs()]
    return [(feed, dict(zip(names, session.run(None, feed), strict=True))) for feed in feeds]


def classifier_with(**options):
    return classifier(), options, peer_runs(classifier(), {"x": noise(3, 8, 6, 6)})


def four_bit_weights():
    source = """g (float[n,64] x) => (y) {
        y = com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32>(x, W, S) }"""
    codes = np.random.default_rng(0).integers(256, size=(16, 2, 16), dtype=np.uint8)
    model = parse(source, W=codes, S=np.abs(noise(32)))
    return model, {}, peer_runs(model, {"x": noise(3, 64)})


def states():
    source = """g (float[1,2,t,8] x, float[1,2,p,8] past, float[1] count) => (y, present, next) {
        present = Concat<axis=2>(past, x)  k = Transpose<perm=[0,1,3,2]>(present)  s = MatMul(x, k)  w = Softmax(s)
        a = MatMul(w, present)  next = Add(count, One)  y = Mul(a, next) }"""
    model = parse(source, One=np.float32([1]))
    carried, runs = {"past": np.zeros((1, 2, 0, 8), np.float32), "count": np.float32([0])}, []
    for length in (3, 1, 2):
        feed = {"x": noise(1, 2, length, 8)}
        ((_, results),) = peer_runs(model, feed | carried)
        carried = {"past": results["present"], "count": results["next"]}
        runs.append((feed, {"y": results["y"]}))
    return model, {"states": {"present": "past", "next": "count"}}, runs


def frames_and_detection():
    source = """g (float[1,3,32,32] images) => (head) {
        c = Conv<strides=[8,8]>(images, K)  s = Sigmoid(c)  r = Reshape(s, Shape)  head = Mul(r, Extent) }"""
    extent = np.float32([32, 32, 16, 16, 1, 1]).reshape(6, 1)
    model = parse(source, K=noise(6, 3, 8, 8) / 6, Shape=np.int64([1, 6, 16]), Extent=extent)
    # Of a size that needs only a border, so that no rounding of pixels can reorder the boxes.
    frame = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    ((_, results),) = peer_runs(model, {"images": camera_oracle.yolo_input(frame, (32, 32))})
    head = results["head"][0].T
    corners, scores, classes = camera_oracle.detections(head[:, :4], head[:, 4:], most=3)
    answers = {"boxes": camera_oracle.in_frame(corners, frame, (32, 32))[None], "scores": scores[None]}
    answers |= {"classes": classes[None], "count": np.int32([len(scores)])}
    options = {"preprocessing": temper.Preprocessing("bgr", letterbox=True)}
    options["detection"] = temper.Detection("yolov8", max_detections=3)
    return model, options, [({"images": frame[None]}, answers)]


def plugin():
    model = parse("g (float[n,4] x) => (y) { r = Relu(x)  y = local.PinnedRepeat<times=3>(r) }")
    return model, {}, [({"x": noise(2, 4)}, {"y": np.maximum(noise(2, 4), 0).repeat(3, axis=-1)})]


def control_flow():
    source = """g (float[n] x, int64 trips, bool flip) => (y, all, places) {
        last, all = Loop(trips, Yes, x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t, float[n] u) {
            d = Identity(c)  t = Sin(s)  u = Add(t, x) }>
        y = If(flip) <then_branch = p () => (float[n] a) { a = Neg(last) },
                      else_branch = q () => (float[n] e) { e = Exp(last) }>
        positive = Greater(y, Zero)  places = NonZero(positive) }"""
    model = parse(source, Yes=np.array(True), Zero=np.float32(0))
    feeds = [{"x": noise(n), "trips": np.array(n - 2), "flip": np.array(n == 5)} for n in (5, 6)]
    return model, {}, peer_runs(model, *feeds)


def largest_error(engine, runs):
    context, errors = engine.create_context(), []
    for feed, answers in runs:
        results = context.run(feed)
        assert {name: result.shape for name, result in results.items()} == {k: v.shape for k, v in answers.items()}
        for name, answer in answers.items():
            errors.append(np.linalg.norm(results[name] - answer) / max(np.linalg.norm(answer), 1e-9))
    return np.max(errors)


def pin(folder, kind, model, options, runs):
    options = {"device": "cpu", "time_budget": 0, "timing_cache": False} | options
    engine = temper.build(model.SerializeToString(), **options)
    engine.save(folder / f"{kind}.temper")
    arrays = {"error": largest_error(engine, runs)}
    for number, run in enumerate(runs):
        for role, tensors in zip(("input", "output"), run, strict=True):
            arrays |= {f"{number} {role} {name}": tensor for name, tensor in tensors.items()}
    np.savez_compressed(folder / f"{kind}.npz", **arrays)


if __name__ == "__main__":
    folder = Path(__file__).with_name(temper.__version__)
    folder.mkdir()
    save_samples(folder / "samples")
    calibrated = {"calibration": samples(), "calibration_cache": folder / "calibration.cache"}
    pin(folder, "fp32", *classifier_with(time_budget=5, timing_cache=folder / "timings.cache"))
    pin(folder, "fp16", *classifier_with(precision="fp16"))
    pin(folder, "bf16", *classifier_with(precision="bf16"))
    pin(folder, "int8", *classifier_with(quantize="int8", **calibrated))
    pin(folder, "fp8", *classifier_with(quantize="fp8", precision="fp16", calibration=samples()))
    pin(folder, "refittable_int8", *classifier_with(refittable=True, quantize="int8", calibration=samples()))
    for kind in (four_bit_weights, states, frames_and_detection, plugin, control_flow):
        pin(folder, kind.__name__, *kind())
