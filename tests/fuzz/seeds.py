"""Writes the first inputs of each fuzz target: `seeds.py CORPUS [FOLDER ...]`.

The folders are searched for more small models, which the Caffe, TensorFlow and UFF targets need to get far.
"""

import struct
import sys
from pathlib import Path

import numpy as np
import onnx

import temper

ROOT = Path(__file__).parents[2]
LARGEST_BYTES = 16_000
TARGET_BY_SUFFIX = {".onnx": "onnx", ".prototxt": "caffe", ".caffemodel": "caffe", ".pb": "tensorflow", ".uff": "uff"}
TARGET_BY_SUFFIX |= {".pbtxt": "tensorflow", ".png": "tensor", ".jpg": "tensor"}


def sections_of(engine):
    """As docs/engine-format.md lays them out."""
    (count,) = struct.unpack_from("<I", engine, 12)
    entries = (struct.unpack_from("<32s8xQQ8x", engine, 32 + 64 * index) for index in range(count))
    return {name.rstrip(b"\0").decode(): engine[offset : offset + size] for name, offset, size in entries}


def seeds_from_engine(model):
    try:
        sections = sections_of(temper.build(model, device="cpu", threads=1, time_budget=0).serialize())
    except temper.Error:
        return
    yield "graph", sections["graph"]
    yield "engine", b"\n--section--\n".join(sections[name] for name in ("interface", "graph", "plan", "weights"))


def seeds_in(folder):
    for path in sorted(folder.rglob("*")):
        if path.suffix not in TARGET_BY_SUFFIX or path.stat().st_size > LARGEST_BYTES:
            continue
        is_tensor = path.parent.name.startswith("test_data_set")
        yield "tensor" if is_tensor else TARGET_BY_SUFFIX[path.suffix], path.read_bytes()
        if path.suffix == ".onnx":
            yield from seeds_from_engine(path)


def main():
    corpus, *folders = map(Path, sys.argv[1:])
    for target in {*TARGET_BY_SUFFIX.values(), "graph", "engine"}:
        (corpus / target).mkdir(parents=True, exist_ok=True)
    np.save(corpus / "tensor" / "fortran.npy", np.arange(6, dtype=">i2").reshape(2, 3).T)
    np.savez(corpus / "tensor" / "stored.npz", x=np.ones(3, np.float32))
    np.savez_compressed(corpus / "tensor" / "deflated.npz", x=np.ones((2, 9), bool), y=np.float16(1))

    folders += [ROOT / "tests" / "cases", ROOT / "examples", Path(onnx.__file__).parent / "backend" / "test" / "data"]
    seeds = (seed for folder in folders for seed in seeds_in(folder))
    for number, (target, content) in enumerate(seeds):
        if len(content) <= LARGEST_BYTES:
            (corpus / target / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main()
