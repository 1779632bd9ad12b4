"""Writes the first inputs of each fuzz target: `seeds.py CORPUS [FOLDER ...]`.

They are ONNX's own test models, the models that the importers' tests build, and any small ones in the folders.
"""

import contextlib
import itertools
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import temper

ROOT = Path(__file__).parents[2]
LARGEST_BYTES = 16_000
TARGET_BY_SUFFIX = {".onnx": "onnx", ".prototxt": "caffe", ".caffemodel": "caffe", ".pb": "tensorflow", ".uff": "uff"}
TARGET_BY_SUFFIX |= {".pbtxt": "tensorflow", ".png": "tensor", ".jpg": "tensor", ".webp": "tensor", ".bmp": "tensor"}
MARKER = b"\n--section--\n"
IMPORTER_TESTS = ["caffe", "detection", "tensorflow", "onnx_control_flow", "onnx_files", "onnx_fused", "onnx_operators"]


def sections_of(engine):
    """As docs/internals/engine-format.md lays them out."""
    (count,) = struct.unpack_from("<I", engine, 12)
    entries = (struct.unpack_from("<32s8xQQ8x", engine, 32 + 64 * index) for index in range(count))
    return {name.rstrip(b"\0").decode(): engine[offset : offset + size] for name, offset, size in entries}


def seeds_from_engine(model):
    try:
        sections = sections_of(temper.build(model, device="cpu", threads=1, time_budget=0).serialize())
    except temper.Error:
        return
    yield "graph", sections["graph"]
    yield "engine", MARKER.join(sections[name] for name in ("interface", "graph", "plan", "weights"))


def seeds_in(folder):
    for path in sorted(folder.rglob("*")):
        if path.suffix not in TARGET_BY_SUFFIX or path.stat().st_size > LARGEST_BYTES:
            continue
        is_tensor = path.parent.name.startswith("test_data_set")
        yield "tensor" if is_tensor else TARGET_BY_SUFFIX[path.suffix], path.read_bytes()
        if path.suffix == ".onnx":
            yield from seeds_from_engine(path)


def target_for(model):
    if b"layer" in model and b"{" in model:
        return "caffe"
    return (
        "uff"
        if b"tensorflow_extension" in model or model[2:3] == b"\x10"
        else "onnx"
        if model[:1] == b"\x08"
        else "tensorflow"
    )


def seeds_from_tests():
    models = set()
    build = temper.build

    def content(source):
        return source if isinstance(source, bytes) else Path(source).read_bytes()

    def note_and_build(source, **options):
        with contextlib.suppress(OSError, TypeError):
            models.add(MARKER.join(content(part) for part in (source, options.get("weights")) if part))
        return build(source, **options)

    with mock.patch.object(temper, "build", note_and_build):
        pytest.main(["-q", *(str(ROOT / "tests" / "python" / f"test_{name}.py") for name in IMPORTER_TESTS)])
    for model in sorted(models):
        if len(model) <= LARGEST_BYTES:
            yield target_for(model), model
            yield from seeds_from_engine(model)


def onnx_cases():
    script = [sys.executable, ROOT / "tests" / "python" / "onnx_suites.py"]
    return Path(subprocess.run(script, check=True, capture_output=True, text=True).stdout.strip())


def main():
    corpus, *folders = map(Path, sys.argv[1:])
    for target in {*TARGET_BY_SUFFIX.values(), "graph", "engine"}:
        (corpus / target).mkdir(parents=True, exist_ok=True)
    np.save(corpus / "tensor" / "fortran.npy", np.arange(6, dtype=">i2").reshape(2, 3).T)
    np.savez(corpus / "tensor" / "stored.npz", x=np.ones(3, np.float32))
    np.savez_compressed(corpus / "tensor" / "deflated.npz", x=np.ones((2, 9), bool), y=np.float16(1))

    folders += [ROOT / "tests" / "cases", ROOT / "examples", onnx_cases()]
    seeds = itertools.chain(seeds_from_tests(), *map(seeds_in, folders))
    for number, (target, content) in enumerate(seeds):
        if len(content) <= LARGEST_BYTES:
            (corpus / target / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main()
