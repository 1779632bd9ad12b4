"""`temper.build` on PyTorch's modules and exported programs, and `temper.torch.Module`. Eager PyTorch is the oracle."""

import collections
import copy
import dataclasses
import math
import subprocess
import sys
import types

import numpy as np
import pytest

import temper

torch = pytest.importorskip("torch")
nn, F, Dim = torch.nn, torch.nn.functional, torch.export.Dim


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.stem[1].running_var.uniform_(0.5, 2)
        self.head = nn.Linear(8, 200)
        self.eval()

    def forward(self, Image):
        return self.head(self.stem(Image).mean((2, 3)))


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def build(device):
    def build(source, *inputs, **options):
        example = {"example_inputs": inputs} if inputs else {}
        return temper.build(source, device=device, time_budget=0, **example, **options)

    return build


@pytest.fixture
def agrees(build):
    """Builds on the first inputs, and compares on them and on the `others`."""

    def check(model, *inputs, others=(), **options):
        model = model if isinstance(model, nn.Module) else Calling(model)
        if "dynamic" in options:
            options["dynamic_shapes"] = (options.pop("dynamic"),)
        module = temper.torch.Module(build(model, *inputs, **options))
        for arguments in (inputs, *others):
            assert_close(module(*arguments), model(*arguments))
        return module

    return check


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


# ---- Sources


def test_a_module_keeps_its_names_and_the_ranges_of_its_sizes(build):
    model, shapes = Classifier(), {"Image": {0: Dim("batch", max=8), 2: 2 * Dim("half", min=3, max=20)}}
    engine = build(model, torch.randn(2, 3, 10, 9), dynamic_shapes=shapes, refittable=True)
    assert [(port.name, port.shape) for port in engine.inputs] == [("Image", ("batch", 3, "Image_2", 9))]
    assert [(port.name, port.shape) for port in engine.outputs] == [("output", ("batch", 200))]
    assert engine.profiles[0].dims == {"batch": (1, 2, 8), "Image_2": (6, 10, 40)}
    assert {"stem.0.weight", "head.bias"} <= {weight.name for weight in engine.weights}
    assert "stem.0/convolution" in engine.steps()[0].layers + engine.steps()[1].layers
    image = torch.randn(1, 3, 14, 9)
    assert_close(torch.from_numpy(engine.run({"Image": image})["output"]), model(image))
    with pytest.raises(temper.Error, match="Image"):
        engine.run({"Image": torch.randn(1, 3, 15, 9)})


def test_options_speak_of_the_model(build):
    shapes, image = ({0: Dim("batch")},), torch.randn(2, 3, 9, 9)
    options = {"precision": "fp16", "layer_precisions": {"head/*": "fp32"}, "dims": {"batch": (1, 4, 4)}}
    engine = build(Classifier(), image, dynamic_shapes=shapes, metadata={"by": "us"}, **options)
    assert engine.profiles[0].dims == {"batch": (1, 4, 4)}
    assert engine.metadata["by"] == "us"
    assert {step.precision for step in engine.steps() if "head/linear.1" in step.layers} == {"fp32"}
    assert temper.verify(Classifier(), example_inputs=image, device="cpu", time_budget=0).passed


def test_a_saved_program_builds_from_a_path_from_bytes_and_by_the_command(build, tmp_path):
    model, image, path = Classifier(), torch.randn(3, 3, 9, 9), tmp_path / "model.pt2"
    program = torch.export.export(model, (torch.randn(2, 3, 9, 9),), dynamic_shapes=({0: Dim("batch", max=4)},))
    torch.export.save(program, path)
    line = [sys.executable, "-m", "temper", "build", path, "-o", tmp_path / "m.temper", "--time-budget", "0"]
    subprocess.run(line, check=True)
    for engine in (build(program), build(path), build(path.read_bytes()), temper.load(tmp_path / "m.temper")):
        assert_close(temper.torch.Module(engine)(Image=image), model(image))
        assert list(engine.profiles[0].dims.values()) == [(1, 2, 4)]


def test_a_model_proto_builds(build, digits):
    onnx = pytest.importorskip("onnx")
    inputs = {"image": np.ones((1, 1, 8, 8), np.float32)}
    expected = build(digits).run(inputs)["probabilities"]
    module = temper.torch.Module(build(onnx.load(digits)))
    assert_close(module(torch.ones(1, 1, 8, 8)), torch.from_numpy(expected))


def test_an_onnx_program_builds(build):
    pytest.importorskip("onnxscript")
    model, x = nn.Linear(4, 3).eval(), torch.randn(2, 4)
    assert_close(temper.torch.Module(build(torch.onnx.export(model, (x,), dynamo=True, verbose=False)))(x), model(x))


def test_one_error_lists_every_unsupported_operator_with_its_line(build):
    class Exotic(nn.Module):
        def forward(self, x):
            y = torch.special.zeta(x, x).relu()
            return torch.linalg.qr(y).R

    with pytest.raises(temper.Error) as caught:
        build(nn.Sequential(Exotic()), torch.rand(3, 3))
    first, second = str(caught.value).splitlines()[1:3]
    assert caught.value.code == "unsupported"
    assert first.startswith(f'  aten.special_zeta in "0" at {__file__}:')
    assert "`y = torch.special.zeta(x, x).relu()`" in first
    assert "aten.linalg_qr" in second


def test_mistakes_get_errors(build, digits):
    with pytest.raises(temper.Error, match="give example_inputs"):
        build(Classifier())
    with pytest.raises(temper.Error, match="for tracing a PyTorch module"):
        build(digits, torch.ones(1))
    with pytest.raises(temper.Error, match=r"call its eval\(\)"):
        build(nn.Dropout(), torch.ones(3))
    with pytest.raises(temper.Error, match="torch.export cannot trace"):
        build(Calling(lambda x: x if x.sum() > 0 else -x), torch.ones(3))


# ---- Sizes


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_size_that_the_export_did_not_trace_is_an_error(build, tmp_path, is_saved):
    model = Calling(lambda x: x + 1 if x.shape[0] % 3 == 0 else x)
    source = torch.export.export(model, (torch.ones(6),), dynamic_shapes=(({0: Dim.AUTO},),))
    if is_saved:
        torch.export.save(source, source := tmp_path / "m.pt2")
    module = temper.torch.Module(build(source))
    assert module(torch.ones(9)).tolist() == [2] * 9
    with pytest.raises(temper.Error, match=r"the export assumed .*% 3"):
        module(torch.ones(8))


def test_layers_follow_symbolic_sizes(agrees):
    def layers(x):
        x = F.max_pool2d(F.pad(x, (0, x.shape[3] % 2, 1, 0), "replicate"), 3, 2, ceil_mode=True)
        resized = [F.interpolate(x, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear", "bicubic")]
        return resized, F.adaptive_avg_pool2d(x, (3, 2)), x.roll(2, 3)[..., 1:] / x.shape[2] ** 0.5

    sizes = ({2: Dim.AUTO, 3: Dim.AUTO},)
    height = 17 if torch.__version__ >= "2.16" else 18  # PyTorch 2.11's export fixes its parity.
    agrees(layers, torch.randn(1, 2, 12, 15), others=[(torch.randn(1, 2, height, 22),)], dynamic=sizes)


def test_sizes_and_branches_may_depend_on_data(agrees):
    def choose(x):
        kept = x[x > 0]
        scaled = torch.cond(kept.sum() > 2, lambda x: x * 2, lambda x: x.cos(), (x,))
        return kept, kept.shape[0], x.nonzero(), scaled

    agrees(choose, torch.tensor([1.0, -2, 3]), others=[(torch.tensor([-1.0, 0, 0]),)])


# ---- Where PyTorch differs from ONNX


def test_promotion_rounding_and_signs(agrees):
    def arithmetic(x, i, b):
        ratios = (i // -2, i % -2, i.fmod(2), i / 2, x // 0.1, x % -1.5, x.div(0.7, rounding_mode="trunc"))
        mixed = (i + 0.5, i * x.sum().double(), b + b, b * 3, i.byte() + 300, i > 0.5, b.sum(), i.sin(), i**2)
        return ratios, mixed, x.round(), x.sign(), x.half() * 1e-6 * 1e5

    agrees(
        arithmetic, torch.tensor([1.0, -2.5, 0.5, 3.5]), torch.tensor([7, -7, 0, 3]), torch.tensor([True, False] * 2)
    )


def test_nan_in_extremes_and_sorting(agrees):
    def extremes(x):
        pooled = F.max_pool1d(x[None], 2)
        return (
            x.max(1),
            x.argmin(1),
            x.sort(descending=True, stable=True),
            x.median(1).values,
            x.cummax(1),
            x.relu(),
            pooled,
        )

    agrees(extremes, torch.tensor([[1, math.nan, 3, -math.inf], [2, 2, 0, math.inf]]))


def test_negative_indices_wrap_only_where_they_do_in_pytorch(agrees):
    table = torch.randn(4, 2)
    agrees(lambda i: (table[i], table[i, i % 2], table.index_put((i,), table[:2], True)), torch.tensor([-1, 3]))
    with pytest.raises(temper.Error, match="out of range"):
        agrees(lambda i: F.embedding(i, table), torch.tensor([1]))(torch.tensor([-1]))


def test_empty_tensors(agrees):
    agrees(lambda x, y: (x.sum(0), x.mean(0), x.T @ x, torch.cat([x, y]), x.all()), torch.ones(0, 3), torch.ones(1, 3))


def test_attention_stays_whole_and_a_masked_row_gives_zeros(agrees):
    def attend(q, k, mask):
        causal = F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
        return causal, F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True)

    mask = torch.tensor([[True], [False], [True]])
    module = agrees(attend, torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), mask)
    assert sum(step.kind == "attention" for step in module.engine.steps()) == 2


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True}),
        ("GRU", {"bidirectional": True}),
        ("RNN", {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_recurrent_layers_take_any_length(agrees, kind, options):
    layer, shapes = getattr(nn, kind)(3, 4, batch_first=True, **options).eval(), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    agrees(layer, torch.randn(2, 5, 3), others=[(torch.randn(3, 40, 3),)], dynamic_shapes=shapes)


def test_complex_numbers_may_appear_inside(agrees):
    turns, window = torch.polar(torch.ones(6), torch.arange(6.0)), torch.hann_window(8)

    def spectra(x):
        rotated = torch.view_as_real(torch.view_as_complex(x.view(2, 6, 2)) * turns.conj() + 1j)
        filtered = torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 0.5, s=(2, 11))
        magnitudes = torch.stft(x, 8, window=window, return_complex=True).abs()
        return rotated, filtered, magnitudes, torch.fft.fftn(x).real, torch.fft.ifft(x, norm="forward").imag

    agrees(spectra, torch.randn(2, 12))


def test_counting_and_grouping(agrees):
    table, offsets = torch.randn(5, 3), torch.tensor([0, 2, 2])

    def group(i):
        bags = [F.embedding_bag(i, table, offsets, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")]
        return bags, i.bincount(minlength=2), i.float().histc(3, 1, 4), i.repeat_interleave(i)

    agrees(group, torch.tensor([4, 1, 0, 3, 3]))


def test_fake_quantisation(agrees):
    def rounded(x):
        by_row = torch.fake_quantize_per_channel_affine(
            x, torch.tensor([0.1, 0.03]), torch.zeros(2).int(), 0, -127, 127
        )
        return by_row, torch.fake_quantize_per_tensor_affine(x, 0.02, 100, 0, 255)

    agrees(rounded, torch.randn(2, 9) * 3)


def test_pytorchs_own_transformer(agrees):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    agrees(layer, torch.randn(2, 3, 8), others=[(torch.randn(3, 5, 8),)], dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},))


def test_torchvisions_operators(agrees):
    ops = pytest.importorskip("torchvision.ops")
    weight, offsets = torch.randn(3, 2, 3, 3), torch.randn(1, 18, 7, 7)

    def detect(image, boxes, scores):
        kept = boxes[ops.nms(boxes, scores, 0.3)]
        return ops.roi_align(image, [kept], 2, 0.5, aligned=True), ops.deform_conv2d(image, offsets, weight)

    boxes = torch.tensor([[0.0, 0, 8, 8], [1, 1, 8, 9], [6, 7, 15, 12]])
    agrees(detect, torch.randn(1, 2, 9, 9), boxes, torch.tensor([0.5, 0.6, 0.9]))


def test_a_loop_runs_in_the_engine(agrees):
    def halve(x):
        return torch.while_loop(lambda x, n: x.sum() > 1, lambda x, n: (x / 2, n + 1), (x, torch.zeros(())))

    agrees(halve, torch.tensor([9.0, 3]), others=[(torch.zeros(2),)])


# ---- States


def test_mutated_buffers_are_states_that_start_from_their_values(build):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(4, 2))
            self.register_buffer("place", torch.tensor([1]), persistent=False)
            self.holder = types.SimpleNamespace(rows=self.cache)  # As the caches of transformers do.

        def forward(self, row):
            self.holder.rows.index_copy_(0, self.place, row)
            self.place += 1
            return self.cache.cumsum(0)

    model, rows = Decoder(), torch.randn(3, 1, 2)
    module = temper.torch.Module(build(model, rows[0]))
    assert {"cache", "place"} <= {state.name for state in module.engine.states}
    expected = [model(row) for row in rows]
    assert_close([module(row) for row in rows], expected)
    assert module.context.read_states()["place"].tolist() == [4]
    module.context.reset_states()
    assert_close(module(rows[0]), expected[0])


def test_a_mutated_argument_is_written_back(build):
    module, x = temper.torch.Module(build(Calling(lambda x: x.mul_(2) + 1), torch.ones(2))), torch.ones(2)
    assert (module(x).tolist(), x.tolist()) == ([3, 3], [2, 2])


# ---- Calling

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Prediction:
    sample: torch.Tensor
    extra: dict


torch.export.register_dataclass(Prediction)


class Nested(nn.Module):
    config = {"channels": 2}  # noqa: RUF012

    def forward(self, x, step, context=None, *, gain=1, offset=0):
        y = x * step + context["text"][1] * gain + offset
        return Prediction(y, {"range": Pair(y.min(), y.max()), "none": None, "rank": 1})


def test_a_module_is_called_as_its_model_was(build):
    model, x, context = Nested(), torch.randn(2), {"text": [torch.randn(3), torch.randn(2)], "flag": True}
    engine = build(model, x, torch.tensor(3), example_kwargs={"context": context, "gain": 2})
    assert [port.name for port in engine.inputs] == ["x", "step", "context.text.0", "context.text.1"]
    module = copy.deepcopy(temper.torch.Module(engine))
    result = module(x, 5, dict(reversed(context.items())), gain=2, offset=0)
    expected = model(x, 5, context, gain=2)
    assert (type(result), type(result.extra["range"])) == (Prediction, Pair)
    assert_close(vars(result), vars(expected))
    assert (module.config.channels, module.dtype) == (2, torch.float32)

    for message, options in {
        "gain is 3, but the engine was built for 2": {"gain": 3},
        "gain is missing": {},
        "offset is given, but the engine was built without it": {"gain": 2, "offset": 1},
        r"context must hold \['text', 'flag'\]": {"gain": 2, "context": {"text": context["text"]}},
        '"step" is torch.float64, but the engine was built for torch.int64': {"gain": 2, "step": 0.5},
    }.items():
        with pytest.raises(temper.Error, match=message):
            module(**{"x": x, "step": 5, "context": context} | options)
    with torch.enable_grad(), pytest.raises(temper.Error, match="needs a gradient"):
        module(x.requires_grad_(), 5, context, gain=2)


def test_return_dict_chooses_a_tuple_as_it_does_in_hugging_faces_models(build):
    module = temper.torch.Module(build(Calling(lambda x: {"sample": -x}), torch.ones(1)))
    assert (module(torch.ones(1)), module(torch.ones(1), return_dict=False)) == ({"sample": -1}, (-1,))


def test_a_module_takes_any_strides_for_either_layout(build, device):
    model, image = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 12)[..., ::2]
    for layout in ("row-major", "channels-last"):
        module = temper.torch.Module(build(model, image.contiguous(), io_layout=layout))
        assert_close(module(image.to(device)).cpu(), model(image))
