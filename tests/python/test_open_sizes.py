"""Sizes that the model leaves open and the builder is told nothing about."""

import io
import re

import numpy as np
import onnx
import pytest
from onnx_cases import assert_matches
from onnx_text import expect_peer_results, normal, parse, seeded  # noqa: F401

import temper

WINDOWS = {
    "conv": "y = Conv<strides=[160]>(x, W)",
    "stack": "a = Conv<strides=[160]>(x, W) b = MaxPool<kernel_shape=[3], strides=[2]>(a) y = Conv(b, V)",
    "stft": "t = Transpose<perm=[0,2,1]>(x) y = STFT(t, HOP, HANN)",
    "branch": """n = Size(x) c = Greater(n, HOP) y = If(c) <
        then_branch = long () => (float[?,?,?] a) { a = Conv<strides=[160]>(x, W) },
        else_branch = short () => (float[?,?,?] b) { b = Identity(x) }>""",
}


def windowed(name):
    weights = {"W": normal(8, 1, 400) / 20, "V": normal(4, 8, 3), "HOP": 160, "HANN": np.hanning(400).astype("f4") / 20}
    return parse(f"g (float[batch,1,length] x) => (y) {{ {WINDOWS[name]} }}", **weights)


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_may_be_longer_than_the_usual_guess(device, name):
    expect_peer_results(windowed(name), device, [normal(1, 1, 1600)], [normal(2, 1, 4001)])


@pytest.mark.parametrize("options", [[], ["--dim", "length=1:16:16000"], ["--memory-limit", "1GiB"]])
def test_the_command_makes_up_an_input_that_is_long_enough(cli, tmp_path, device, options):
    onnx.save(windowed("stack"), tmp_path / "m.onnx")
    cli("build", "m.onnx", "-o", "m.temper", "--device", device, "--time-budget", 1, *options)
    cli("bench", "m.temper", "--device", device, "--duration", 0.01)
    np.save(tmp_path / "short.npy", normal(1, 1, 100))
    assert "does not fit an input" in cli("run", "m.temper", "-i", "short.npy", "--device", device, status=1).stderr


def test_a_product_may_come_before_the_size_of_its_concatenation_is_known(device):
    body = "a = MatMul(x, W) rows = Compress<axis=0>(x, kept) b = MatMul(rows, V) y = Concat<axis=0>(a, b)"
    model = parse(f"g (float[n,4] x, bool[n] kept) => (y) {{ {body} }}", W=normal(4, 8), V=normal(4, 8))
    expect_peer_results(model, device, [normal(3, 4), [True, False, True]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("levels", "sizes"), [(4, (252, 268)), (3, (100, 94, 97))])
def test_a_unet_with_centre_crops(device, levels, sizes):
    torch = pytest.importorskip("torch")
    conv, up, pool = (getattr(torch.nn, f"{name}{len(sizes)}d") for name in ("Conv", "ConvTranspose", "MaxPool"))

    class UNet(torch.nn.Module):
        def __init__(self):
            super().__init__()
            widths = [3] + [4] * levels + [8] * levels
            self.blocks = torch.nn.ModuleList(
                torch.nn.Sequential(conv(c, 4, 3), torch.nn.Tanh(), conv(4, 4, 3), torch.nn.Tanh()) for c in widths
            )
            self.up = torch.nn.ModuleList(up(4, 4, 2, 2) for _ in range(levels))
            self.pool = pool(2)

        def forward(self, x, level=0):
            skip = self.blocks[level](x)
            if level == levels:
                return skip
            x = self.up[level](self.forward(self.pool(skip), level + 1))
            margins = [((skip.shape[axis] - x.shape[axis]) // 2, x.shape[axis]) for axis in range(2, x.dim())]
            crop = skip[(..., *(slice(start, start + size) for start, size in margins))]
            return self.blocks[-1 - level](torch.cat([crop, x], 1))

    torch.manual_seed(0)
    network, x, model = UNet().eval(), normal(1, 3, *sizes), io.BytesIO()
    axes = {"x": {axis: f"size{axis}" for axis in range(x.ndim) if axis != 1}}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(network, (torch.tensor(x),), model, dynamo=False, opset_version=17, **names)
    engine = temper.build(model.getvalue(), device=device, time_budget=0)
    assert_matches(engine.run({"x": x})["y"], network(torch.tensor(x)).detach().numpy(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("ports", "shapes"),
    [
        ("float[batch,n] a, float[batch,n] b", {"a": (2, 3), "b": (2, 5)}),
        ("float[n,n] a, float[2,3] b", {"a": (2, 6), "b": (2, 3)}),
    ],
)
def test_the_note_unties_two_dimensions_of_one_name(cli, tmp_path, ports, shapes):
    onnx.save(parse(f"g ({ports}) => (y) {{ y = Concat<axis=1>(a, b) }}"), tmp_path / "m.onnx")
    inputs = {name: normal(*shape) for name, shape in shapes.items()}
    with pytest.raises(temper.Error, match="To untie them") as caught:
        temper.build(tmp_path / "m.onnx", device="cpu").run(inputs)
    options = re.search("--shape .*", str(caught.value))[0].split()
    cli("build", "m.onnx", "-o", "m.temper", "--device", "cpu", *options)
    engine = temper.load(tmp_path / "m.temper", device="cpu")
    for each in (inputs, {"a": normal(2, 1), "b": normal(2, 3)}):
        np.testing.assert_array_equal(engine.run(each)["y"], np.hstack(list(each.values())))
