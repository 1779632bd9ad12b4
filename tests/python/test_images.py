"""Image files as inputs give the pixels of OpenCV's `imread`, however they were saved."""

import struct
import subprocess
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from PIL import Image
from small_models import identity

CPU = ("--device", "cpu", "--time-budget", "0")
RGBA = np.random.default_rng(0).integers(256, size=(13, 22, 4), dtype=np.uint8)
DEEP = np.random.default_rng(0).integers(65536, size=(13, 22, 4), dtype=np.uint16)


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(cli):
    """What an input [height, width, channels] of that type is given."""

    def run(name, *options, element_type=TensorProto.UINT8, shape=("h", "w", 3), status=0):
        Path("model").write_bytes(identity([1, *shape], element_type))
        done = cli("run", "model", *CPU, "-i", name, *options, "--output-dir", ".", status=status)
        return np.load("y.npy")[0] if status == 0 else done.stderr

    return run


def picture(mode="RGB"):
    return Image.fromarray(RGBA) if mode == "RGBA" else Image.fromarray(RGBA[..., :3]).convert(mode)


def imread(name, flags=cv2.IMREAD_COLOR):
    return cv2.imread(name, flags)[..., ::-1]


def edit(name, change):
    Path(name).write_bytes(change(Path(name).read_bytes()))


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[271], exif[274] = "a phone", orientation
    return exif


SAVED = [
    *((mode, "p.png", {}) for mode in ("1", "L", "LA", "P", "RGBA")),
    ("P", "p.png", {"transparency": 3}),
    ("RGB", "p.png", {"transparency": tuple(RGBA[0, 0, :3].tolist())}),
    ("RGB", "p.png", {"exif": turned(6)}),
    *((mode, "p.jpg", {}) for mode in ("L", "RGB", "CMYK")),
    ("RGB", "p.jpg", {"progressive": True}),
    ("RGB", "p.jpg", {"exif": turned(8, ">")}),
    *(("RGB", "p.jpg", {"exif": turned(orientation)}) for orientation in range(10)),
    *((mode, "p.bmp", {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
    ("RGB", "p.webp", {}),
    ("RGBA", "p.webp", {}),
    ("RGBA", "p.webp", {"lossless": True}),
    ("RGB", "p.webp", {"exif": turned(6)}),
]


@pytest.mark.parametrize(("mode", "name", "options"), SAVED)
def test_what_pillow_saves(read, mode, name, options):
    picture(mode).save(name, **options)
    assert_array_equal(read(name), imread(name))


@pytest.mark.parametrize(("name", "pixels"), [("p.bmp", RGBA), ("p.png", DEEP), ("p.png", DEEP[..., 0])])
def test_what_opencv_saves(read, name, pixels):
    cv2.imwrite(name, pixels)
    assert_array_equal(read(name), imread(name))


def test_gamma_is_not_applied(read):
    picture().save("p.png")
    chunk = b"gAMA" + struct.pack(">I", 100000)
    edit("p.png", lambda png: png[:33] + struct.pack(">I", 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
    assert_array_equal(read("p.png"), RGBA[..., :3])


def test_padding_in_a_jpeg_is_passed_over(read):
    picture().save("p.jpg")
    wanted = imread("p.jpg")
    edit("p.jpg", lambda jpeg: jpeg.replace(b"\xff\xda", b"\0\0\xff\xda", 1) + bytes(100))
    assert_array_equal(read("p.jpg"), wanted)


def test_an_animation_gives_its_first_frame(read):
    picture().save("p.webp", save_all=True, append_images=[picture("L")], lossless=True)
    assert_array_equal(read("p.webp"), RGBA[..., :3])


def test_16_bits_reach_an_input_that_has_them(read):
    cv2.imwrite("colour.png", DEEP)
    cv2.imwrite("depth.png", DEEP[..., 0])
    colours = imread("colour.png", cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    assert_array_equal(read("colour.png", element_type=TensorProto.UINT16), colours)
    assert_array_equal(read("depth.png", element_type=TensorProto.UINT16, shape=(1, "h", "w"))[0], DEEP[..., 0])
    assert_allclose(read("colour.png", element_type=TensorProto.FLOAT), colours / 65535, atol=1e-6)
    assert_allclose(read("colour.png", "--scale", 257, element_type=TensorProto.FLOAT), colours, rtol=1e-6)
    assert "which i16 cannot hold" in read("colour.png", element_type=TensorProto.INT16, status=1)


def test_a_letterbox_has_the_same_grey_in_16_bits(read):
    cv2.imwrite("p.png", DEEP)
    boxed = read("p.png", "--resize", "letterbox", element_type=TensorProto.FLOAT, shape=(22, 22, 3))
    assert_allclose(boxed[0], 114 / 255, atol=1e-6)


@pytest.mark.parametrize("name", ["p.bmp", "p.webp"])
def test_an_image_that_is_cut_short_is_an_error(read, name):
    picture().save(name)
    whole = Path(name).read_bytes()
    for size in (20, 60, len(whole) // 2, len(whole) - 10):
        Path(name).write_bytes(whole[:size])
        assert f"error: {name}: " in read(name, status=1)


def test_a_bmp_of_16_bits_is_not_taken_for_grey(read):
    header = struct.pack("<2sI4xIIiiHHII16x", b"BM", 62, 54, 40, 2, 2, 1, 16, 0, 8)
    Path("p.bmp").write_bytes(header + bytes(range(8)))
    assert "save it as PNG" in read("p.bmp", status=1)


def test_the_detect_example_turns_a_photo_upright(command):
    program = command.with_name("detect")
    if not program.exists():
        pytest.skip("examples/detect is not built")
    Path("net.prototxt").write_text("""
        input: "data" input_shape { dim: 1 dim: 3 dim: 1 dim: 7 }
        layer { name: "none" type: "Power" bottom: "data" top: "rows" power_param { scale: 0 } }
    """)
    Path("net.caffemodel").write_bytes(b"\n\3net")
    y, x = np.mgrid[:24, :40]
    Image.fromarray(np.stack([x * 6, y * 10, x + y], -1).astype(np.uint8)).save("p.jpg", exif=turned(6))
    subprocess.run([program, "net.prototxt", "net.caffemodel", "p.jpg", "boxes.jpg"], check=True)
    assert_allclose(imread("boxes.jpg"), imread("p.jpg"), atol=16)
