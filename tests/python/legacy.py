"""What the tests of the Caffe, TensorFlow and UFF importers share."""

import struct
from pathlib import Path

import numpy as np
import pytest

import temper

SHARED = Path(__file__).parents[2].parent / "shared" / "cases" / "imports"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/cases/imports is absent")


def build(source, device="cpu", **options):
    return temper.build(source.encode() if isinstance(source, str) else source, device=device, time_budget=0, **options)


def run(source, inputs, device="cpu", **options):
    """Builds for the shapes of `inputs`, and runs once."""
    shapes = {name: value.shape for name, value in inputs.items()}
    return build(source, device, shapes=shapes, **options).run(inputs)


def error_of(source, **options):
    with pytest.raises(temper.Error) as caught:
        build(source, **options)
    return str(caught.value)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance * 10, atol=tolerance)


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def wire(*fields):
    """A binary Protocol Buffers message from (number, value) pairs. A float is a double, and a list repeats."""
    encoded = []
    for number, values in fields:
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, float):
                encoded.append(varint(number << 3 | 1) + struct.pack("<d", value))
            elif isinstance(value, str | bytes):
                data = value.encode() if isinstance(value, str) else value
                encoded.append(varint(number << 3 | 2) + varint(len(data)) + data)
            else:
                encoded.append(varint(number << 3) + varint(int(value)))
    return b"".join(encoded)
