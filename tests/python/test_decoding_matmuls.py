"""A decoder's matmuls of a few rows on a GPU, with the steps before them as prologues. Expected values are NumPy's."""

import re

import numpy as np
import pytest
from onnx_text import normal, parse, seeded  # noqa: F401
from test_quantized_weights import TOLERANCES, Layer, blocked, build, error_of, n_bits, tactics_of

import temper


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    return device


def plain(n, k):
    weights = normal(k, n) / np.float32(np.sqrt(k))
    return Layer("p = MatMul(x, W)", {"W": weights}, weights.T)


# Between them: ragged panels and stages, several panels in a block, clusters, and groups of less and more than a stage.
DECODER_LAYERS = {
    "plain and wide": lambda: plain(4501, 576),
    "plain and deep": lambda: plain(300, 7104),
    "4 bits and wide": lambda: n_bits(4, 36001, 192, 32, "packed"),
    "4 bits and deep": lambda: n_bits(4, 70, 13120, 32, "float"),
    "groups of 192": lambda: blocked("uint4", 530, 4800, 192, has_zeros=True),
    "int8 by column": lambda: blocked("int8", 2200, 1088, 0),
}


@pytest.mark.parametrize(
    ("name", "precision"), [*((name, "fp16") for name in DECODER_LAYERS), ("groups of 192", "bf16")]
)
def test_each_range_of_rows_gives_its_product(gpu, name, precision):
    layer = DECODER_LAYERS[name]()
    engine = build(layer.model(), gpu, precision=precision, profiles=[temper.Profile(dims={"m": (1, 32, 64)})])
    assert name.startswith("plain") or tactics_of(engine) == ["quantized_gemm"]
    for rows in 1, 2, 8, 13, 32, 37, 64:
        x = layer.inputs(rows)
        assert error_of(engine.run({"x": x})["y"], layer.expected(x)) < TOLERANCES[precision], rows


def rms_norm(a):
    return a / np.sqrt((a * a).mean() + 1e-5)


# Each makes the row `x` of `a`, which is two rows, the index `i`, and the vector `G`.
PROLOGUES = {
    "rms norm": ("r = Gather(a, First) x = RMSNormalization(r, G)", lambda a, i, g: rms_norm(a[0]) * g),
    "layer norm": (
        "r = Gather(a, First) x = LayerNormalization(r, G, G)",
        lambda a, i, g: rms_norm(a[0] - a[0].mean()) * g + g,
    ),
    "gate": (
        "u, v = Split<num_outputs=2>(a) s = Sigmoid(u) t = Mul(u, s) x = Mul(t, v)",
        lambda a, i, g: a[0] / (1 + np.exp(-a[0])) * a[1],
    ),
    "gather": ("r = Gather(a, i) x = Mul(r, G)", lambda a, i, g: a[i[0]] * g),
}


def after_prologue(layer, name, gains):
    nodes = f"{PROLOGUES[name][0]} {layer.nodes} [sum] y = Add(p, B)"
    source = f"g (float[2,{len(gains)}] a, int64[1] i) => (y) {{ {nodes} }}"
    return parse(source, 25, B=layer.bias, G=gains, First=np.array([0]), **layer.constants)


@pytest.mark.parametrize("make", [lambda: plain(100, 576), lambda: n_bits(4, 9000, 4160, 32)], ids=["plain", "4 bits"])
@pytest.mark.parametrize("name", PROLOGUES)
def test_a_prologue_gives_the_row(gpu, name, make):
    layer = make()
    a, gains, i = layer.inputs(2), layer.inputs(1)[0], np.array([1])
    engine = build(after_prologue(layer, name, gains), gpu, precision="fp16", io_type="fp16")
    a = a.astype(np.float16)
    assert len(engine.steps()) == 1 or temper.describe_system().gpus[0].architecture != 90
    expected = layer.expected(PROLOGUES[name][1](a.astype(np.float64), i, gains)[None])
    for each in engine, temper.load(engine.serialize(), device=gpu, strict=True):
        assert error_of(each.run({"a": a, "i": i})["y"], expected) < 2 * TOLERANCES["fp16"]


def test_both_halves_of_a_joint_step_keep_their_checks(gpu):
    layer = plain(48, 128)
    engine = build(after_prologue(layer, "gather", np.full(128, 2, "f")), gpu, precision="fp16", io_type="fp16")
    ones, first = np.ones((2, 128), np.float16), np.array([0])
    for a, i, message in [
        (ones, np.array([5]), "index 5 is out of range"),
        (ones * 40000, first, "overflows"),
        (ones * np.sign(layer.dense[0]).astype(np.float16) * 30000, first, "overflows"),
    ]:
        with pytest.raises(temper.Error, match=message):
            engine.run({"a": a, "i": i})
    assert np.isfinite(engine.run({"a": ones, "i": first})["y"]).all()


def test_a_norm_and_its_matmul_compile_as_one_kernel(cli, tmp_path):
    if not re.search(r"NVRTC +\d", cli("doctor").stdout):
        pytest.skip("needs NVRTC")
    model = after_prologue(n_bits(4, 40, 128, 32), "rms norm", normal(128))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    options = ("--target", "sm_90", "--precision", "fp16", "--io-type", "fp16")
    assert "dropped" not in cli("build", "model.onnx", "-o", "engine", *options).stderr
    assert len(re.findall(rb"temper_\w+\0\x7fELF", (tmp_path / "engine").read_bytes())) == 1
