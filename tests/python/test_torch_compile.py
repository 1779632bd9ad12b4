"""`torch.compile(backend="temper")`. Eager PyTorch is the oracle."""

import copy
import ctypes
import functools
import gc
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def inference(caplog, monkeypatch):
    import temper.torch  # noqa: F401

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    caplog.set_level(logging.INFO, "temper.torch")
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def compiled(tmp_path):
    def compiled(model, dynamic=None, **options):
        options = {"time_budget": 0, "cache": tmp_path / "cache", "fallback": False} | options
        return torch.compile(model, backend="temper", dynamic=dynamic, options=options)

    return compiled


@pytest.fixture
def frozen(compiled):
    return functools.partial(compiled, freeze_weights=True)


@pytest.fixture(params=["frozen", "default"])
def either(request, compiled, frozen, device):
    """The two ways of building weights in."""
    if request.param == "default" and device == "cpu":
        pytest.skip("needs --device cuda")
    return frozen if request.param == "frozen" else compiled


@pytest.fixture
def model(device):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1))
    layers[1].running_mean.normal_()
    return layers.eval().to(device)


@pytest.fixture
def image(device):
    return torch.randn(2, 3, 8, 9, device=device)


def count(caplog, word):
    return sum(message.startswith(word) for message in caplog.messages)


def assert_close(actual, expected, tolerance=1e-5, **options):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, **options)


def test_the_back_end_is_found_without_an_import():
    script = """
import sys, torch
assert "temper" not in sys.modules
assert torch.compile(lambda x: x * 2, backend="temper", options={"fallback": False})(torch.ones(1)) == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_results_have_pytorchs_strides(compiled, model, image, caplog):
    fast = compiled(model, dynamic=False)
    for x in (
        image,
        image.contiguous(memory_format=torch.channels_last),
        image[:, :, 1::2],
        image[:1].expand_as(image),
    ):
        assert_close(fast(x), model(x), check_stride=True)
    assert count(caplog, "built") == 4


def test_one_engine_serves_all_sizes(compiled, model, device, caplog):
    fast = compiled(lambda x, rows, shift: model(x)[:, :, :rows].flatten(1) + shift, dynamic=True)
    for batch, side, rows, shift in ((2, 9, 3, -2), (5, 12, 4, 7), (3, 30, 2, 5)):
        x = torch.randn(batch, 3, side, side + 1, device=device)
        assert_close(fast(x, rows, shift), model(x)[:, :, :rows].flatten(1) + shift)
    assert count(caplog, "built") == 1


def test_autocast_decides_the_types(compiled, model, image, device):
    fast = compiled(model)
    with torch.autocast(device, torch.bfloat16):
        assert_close(fast(image), model(image), 3e-2)
    assert_close(fast(image), model(image))


def test_what_temper_lacks_stays_in_pytorch(compiled, model, image, caplog):
    def mixed(x):
        y = model[0](x)
        noisy = torch.special.i0(y.clamp(-2, 2)).transpose(2, 3) + torch.rand(y.shape[3], 1, device=x.device)
        return model[3](noisy.transpose(2, 3) + y).view(x.shape[0], -1), y.shape[2] * 2

    fast = compiled(mixed, dynamic=True, fallback=True)
    for x in (image, image.repeat(2, 1, 2, 1)):
        expected = (torch.manual_seed(1), mixed(x))[1]
        assert_close((torch.manual_seed(1), fast(x))[1], expected)
    (warning,) = (record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert f"aten.i0 at {__file__}" in warning
    assert "random numbers follow PyTorch's seed" in warning
    assert count(caplog, "built") == 2
    assert not any("weight" in message for message in caplog.messages)
    with pytest.raises(Exception, match='"fallback" is False'):
        compiled(torch.special.i0)(image)


def test_pytorchs_own_transformer_is_one_engine(compiled, device, caplog):
    first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().to(device)
    second = (
        nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True).eval().to(device)
    )
    x = torch.randn(2, 3, 8, device=device)
    padding, future = x[..., 0] > x[:, :1, 0], torch.ones(3, 3, device=device).triu(1).bool()

    def encode(x):
        y = second(first(x, src_key_padding_mask=padding), future)
        return first.self_attn(y, y, y, padding), first.self_attn(y, y, y, need_weights=False)

    assert_close(compiled(encode)(x), encode(x), 1e-4)
    assert count(caplog, "built") == 1


def test_vector_norms_are_in_the_engine_with_any_release_of_pytorch(compiled, device):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)).to(device)

    def embed(x):
        return F.normalize(layer(x)), F.cosine_similarity(x, x.flip(0)), x.norm(1)

    x = torch.randn(3, 4, device=device)
    assert_close(compiled(embed)(x), embed(x))


def test_mutations_and_aliases_are_kept(compiled, device):
    def function(x, total):
        total += x.sum()
        doubled = x * 2
        return x[1], doubled, doubled[:, 1]

    x, total = torch.ones(2, 2, device=device), torch.zeros((), device=device)
    row, doubled, column = compiled(function)(x, total)
    row.zero_()
    column.fill_(5)
    assert (total.item(), x.tolist(), doubled.tolist()) == (4, [[1, 1], [0, 0]], [[2, 5], [2, 5]])


def test_gradients_come_from_pytorch(compiled, model, image, caplog):
    fast = compiled(model, fallback=True)
    with torch.enable_grad():
        ours, theirs = (torch.autograd.grad(run(image).square().sum(), model.parameters()) for run in (fast, model))
    assert_close(ours, theirs)
    assert "needs gradients" in caplog.text
    assert_close(fast(image), model(image))
    assert count(caplog, "built") == 1


def test_an_unknown_option_is_an_error(compiled, image):
    with pytest.raises(Exception, match="has no option 'precison'"):
        compiled(torch.sin, precison="fp16")(image)


def test_a_write_that_bypasses_pytorch_is_seen(compiled, caplog):
    layer, x = nn.Linear(4, 3), torch.randn(2, 4)
    address, fast = layer.weight.data_ptr(), compiled(layer)
    assert_close(fast(x), layer(x))
    ctypes.memset(address, 0, layer.weight.nbytes)
    assert_close(fast(x), layer.bias.expand(2, 3))
    assert count(caplog, "built") == 1


def test_each_call_has_outputs_of_its_own(compiled, model, image):
    fast, results, expected = compiled(model), [], []
    for step in range(8):
        x = image.add_(1) if step != 5 else -image
        results.append(fast(x))
        expected.append(model(x))
    assert_close(results, expected, 1e-4)


def test_threads_share_a_compiled_model(compiled, model, image):
    fast = torch.no_grad(compiled(model))
    images = [image + shift for shift in range(16)]
    fast(image)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, images)), list(map(model, images)))


def test_a_call_goes_to_the_current_stream_and_can_be_captured(compiled, model, image):
    if not image.is_cuda:
        pytest.skip("needs --device cuda")
    fast, side, graph = compiled(model), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    fast(image)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        result = fast(image + 1)
    side.synchronize()
    assert_close(result, model(image + 1))
    with torch.cuda.graph(graph):
        result = fast(image)
    image.mul_(2)
    model[0].weight.neg_()
    graph.replay()
    assert_close(result, model(image))


# ---- Weights

CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "through data": lambda model: model[3].weight.data[1, 2].add_(1),
    "new data": lambda model: setattr(model[3].bias, "data", torch.randn_like(model[3].bias)),
    "new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(-model[0].weight)),
    "a buffer": lambda model: model[1].running_mean.data.add_(1),
    "a state dict": lambda model: model.load_state_dict({name: x * 2 for name, x in model.state_dict().items()}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_never_stale(either, model, image, caplog, change):
    fast = either(model)
    for _ in range(6):
        assert_close(fast(image), model(image), 1e-4)
        CHANGES[change](model)
        gc.collect(0)
    assert count(caplog, "built") <= 3


def test_a_weight_that_a_replayed_graph_changes_is_never_stale(compiled, model, image, caplog):
    if not image.is_cuda:
        pytest.skip("needs --device cuda")
    fast, step = compiled(model), torch.cuda.CUDAGraph()
    with torch.cuda.graph(step):
        model[3].weight[1, 2].add_(1)
    for _ in range(4):
        fast(image)
        torch.cuda._sleep(10**7)  # The write is still to come when the next call begins.
        step.replay()
        assert_close(fast(image), model(image), 1e-4)
    assert count(caplog, "built") == 3


def test_weights_with_new_strides_are_never_stale(either, device):
    layer, x = nn.Linear(4, 4).to(device), torch.randn(2, 4, device=device)
    fast = either(layer)
    for _ in range(2):
        assert_close(fast(x), layer(x))
        layer.weight.data = layer.weight.data.t()


def test_a_checksum_depends_on_every_byte_and_not_on_the_address(device):
    if device == "cpu":
        pytest.skip("needs --device cuda")
    from temper.torch._checksums import digests_of

    size = 70001
    rows = torch.zeros(size * 12, dtype=torch.uint8, device=device).view(12, size)  # Most are not aligned.
    assert len(set(digests_of(list(rows)))) == 1
    for row, place in enumerate([0, 7, 8, 15, 16, 511, 4096, 32767, 32768, size - 2, size - 1]):
        rows[row, place] = 128
    digests = digests_of(list(rows))
    assert len(set(digests)) == 12
    assert digests_of([row.clone() for row in rows]) == digests


def test_large_weights_that_are_read_once_or_in_part_are_not_checked():
    from temper.torch._checksums import is_worth_checking

    def forward(table, head, hidden, bias, ids):
        x = F.linear(F.embedding(ids, table), hidden, bias)
        return F.linear(x[:8], head)

    large = [torch.empty(2048, 2048, device="meta") for _ in range(3)]
    small = torch.empty(2048, device="meta"), torch.zeros(512, dtype=torch.int64, device="meta")
    graph = torch.fx.experimental.proxy_tensor.make_fx(forward, tracing_mode="fake")(*large, *small).graph
    assert list(map(is_worth_checking, graph.find_nodes(op="placeholder")[:4])) == [False, False, True, True]


def test_weights_that_numpy_can_write_are_never_stale(frozen):
    model, x, early = nn.Linear(2, 2), torch.ones(2), np.ones(2, np.float32)
    model.bias.data = torch.from_numpy(early)
    fast = frozen(model)
    fast(x)
    late = model.weight.detach().numpy()
    for array in (early, late, late):
        array += 1
        assert_close(fast(x), model(x))


def test_a_change_is_seen_by_every_graph_that_reads_the_weight(either, model, image):
    first, second = either(lambda x: model(x)), either(lambda x: -model(x))
    for _ in range(2):
        assert_close((first(image), second(image)), (model(image), -model(image)))
        model[3].weight.data.neg_()


def test_instances_of_a_class_keep_an_engine_each(either, model, image, caplog):
    other = copy.deepcopy(model)
    other[3].weight.neg_()
    fast = either(lambda instance, x: instance(x))
    for instance in (model, other) * 3:
        assert_close(fast(instance, image), instance(image))
    assert count(caplog, "built") == 2


def test_an_engine_goes_when_its_weights_are_offloaded(either, model, image, caplog):
    from temper.torch._variant import Variant

    def engines_with_weights():
        gc.collect()
        return sum(type(each) is Variant and bool(each.digests) for each in gc.get_objects())

    fast, others = either(model, cache=False), engines_with_weights()
    for round in range(5):
        assert_close(fast(image), model(image), 1e-4)
        assert engines_with_weights() - others == (round < 2)  # From then on they are its inputs.
        model.double()
        assert engines_with_weights() == others
        model.float()
    assert count(caplog, "built") == 3


def test_models_that_come_and_go_all_have_their_weights_built_in(either, model, image, caplog):
    fast = either(lambda instance, x: instance(x))
    for _ in range(4):
        instance = copy.deepcopy(model)
        for _ in range(2):
            assert_close(fast(instance, image), model(image), 1e-4)
    assert not any("keep changing" in message for message in caplog.messages)


# ---- The cache


def test_the_cache_serves_equal_weights_and_options_only(either, model, image, caplog, tmp_path):
    def builds(tolerance=1e-5, **options):
        torch.compiler.reset()
        caplog.clear()
        assert_close(either(copy.deepcopy(model), **options)(image), model(image), tolerance)
        return count(caplog, "built")

    assert (builds(), builds(), builds(1e-2, precision="fp16")) == (1, 0, 1)
    model[3].bias.add_(1)
    assert (builds(), builds()) == (1, 0)
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-20])
    assert (builds(), builds()) == (1, 0)
