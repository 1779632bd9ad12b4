"""Every form of KV cache agrees with ONNX Runtime, is kept without a copy, and survives a failed run."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnx
import pytest
from cache_forms import FORMS, STATES, WIDTH, Peer
from onnx_cases import assert_matches
from onnx_text import normal, parse, seeded  # noqa: F401

import temper

every_form = pytest.mark.parametrize("name", FORMS)


def build(model, device, states=STATES, **options):
    engine = temper.build(model.SerializeToString(), device=device, states=states, time_budget=0, **options)
    return temper.load(engine.serialize(), device=device, strict=True)


@every_form
@pytest.mark.parametrize(("precision", "batch", "tolerance"), [("fp32", 2, 1e-4), ("fp16", 1, 5e-2)])
def test_a_sequence_agrees_and_can_be_moved_and_begun_again(device, name, precision, batch, tolerance):
    form = FORMS[name](140)
    engine = build(form.model, device, precision=precision, **({"dims": {"b": 1}} if batch == 1 else {}))
    context, other = engine.create_context(), engine.create_context()
    steps = form.steps(batch, [126, 1, 1, 1, 1, 1])
    peer = Peer(form.model, form.empty(batch))
    peer.expect(context, steps[:4], tolerance)
    other.write_states(context.read_states())
    peer.expect(other, steps[4:], tolerance)
    peer.expect_states(other, tolerance)
    context.reset_states()
    peer = Peer(form.model, form.empty(batch))
    peer.expect(context, form.steps(batch, [2, 1, 1]), tolerance)
    peer.expect_states(context, tolerance)


def memory_for_a_token(model, length, **options):
    sizes = {size.dim_param for port in model.graph.input for size in port.type.tensor_type.shape.dim}
    wanted = {"b": 1, "n": 1, "past": (0, length - 1, length - 1), "frames": 1}
    return build(model, "cpu", dims={k: v for k, v in wanted.items() if k in sizes}, **options).memory


@every_form
def test_a_token_needs_no_second_copy_of_its_cache(name):
    memory, cache_bytes = memory_for_a_token(FORMS[name](4096).model, 4096), 2 * 4096 * WIDTH * 4
    assert cache_bytes <= memory.state_bytes < 1.05 * cache_bytes
    assert memory.activation_bytes - memory.state_bytes < 0.4 * cache_bytes


@pytest.mark.parametrize("name", [name for name in FORMS if not name.startswith("merged")])
def test_a_cache_has_the_precision_of_the_layers_that_fill_it(device, name):
    def projected(capacity):
        form = FORMS[name](capacity)
        graph = form.model.graph
        for node in graph.node:
            node.input[:] = [f"projected_{x}" if x in ("q", "k", "v") else x for x in node.input]
        for x in "qkv":
            graph.node.insert(0, onnx.helper.make_node("MatMul", [x, f"weights_{x}"], [f"projected_{x}"]))
            graph.initializer.append(onnx.numpy_helper.from_array(normal(WIDTH, WIDTH) / 16, f"weights_{x}"))
        return form

    assert memory_for_a_token(projected(4096).model, 4096, precision="fp16").state_bytes < 1.05 * 2 * 4096 * WIDTH * 2
    form = projected(8)
    context, peer = build(form.model, device, precision="fp16").create_context(), Peer(form.model, form.empty(2))
    peer.expect(context, form.steps(2, [3, 1, 1]), 2e-2)
    peer.expect_states(context, 2e-2)


def with_a_late_check(model):
    """Its result is gathered by the input `pick`, so a bad index fails a run that has already written its cache."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    (last,) = (node for node in model.graph.node if "y" in node.output)
    last.output[0] = "unpicked"
    model.graph.input.append(onnx.helper.make_tensor_value_info("pick", onnx.TensorProto.INT64, [1]))
    model.graph.node.append(onnx.helper.make_node("Gather", ["unpicked", "pick"], ["y"], axis=2))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 1
    return model


@every_form
def test_a_failed_run_that_wrote_over_earlier_rows_changes_nothing(device, name):
    form = FORMS[name](16)
    model = with_a_late_check(form.model)
    context, peer = build(model, device).create_context(), Peer(model, form.empty(2))
    steps = [step | {"pick": np.int64([3])} for step in form.steps(2, [3, 1, 1, 1, 1])]
    peer.expect(context, steps[:2])
    # The first step again, then the next; and each with a shape that is refused before anything is written.
    for index, wrong in enumerate([steps[0], steps[2], steps[3]]):
        with pytest.raises(temper.Error, match="index"):
            context.run(wrong | {x: wrong[x] * np.nan for x in "kv"} | {"pick": np.int64([WIDTH])})
        if index == 1:
            peer.expect_states(context)
        peer.expect(context, steps[2 + index : 3 + index])
        with pytest.raises(temper.Error):
            context.run(wrong | {"pick": np.int64([0, 0])})
    peer.expect_states(context)


SPARSE_SUM = """g (int64[n,2] at, float[n] x, int64[1] trips, float[3,4] s) => (float[3,4] y, float[3,4] next) {
  next = ScatterND <reduction = "add"> (s, at, x)  count = Squeeze (trips)  read = %s (%s)
  y = Loop (count, T, read) <body = b (int64 i, bool c, float[3,4] a) => (bool d, float[3,4] z) {
    d = Identity (c)  z = Neg (a) }> }"""


@pytest.mark.parametrize("reader", [("Neg", "next"), ("Mul", "s, next")])
def test_a_scatter_that_adds_is_undone_when_its_run_is_cancelled(device, reader):
    model = parse(SPARSE_SUM % reader, T=np.array(True))
    context = build(model, device, {"next": "s"}).create_context()
    peer = Peer(model, {"s": np.zeros((3, 4), np.float32)})
    step = {"at": np.int64([[0, 1], [2, -1], [0, 1], [0, 2]]), "x": normal(4), "trips": np.int64([1])}
    peer.expect(context, [step, step])
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(context.run, step | {"trips": np.int64([10**13])})
        while not wait([run], timeout=0.05).done:
            context.cancel()
    assert run.exception().code == "cancelled"
    peer.expect(context, [step, step | {"at": np.zeros((0, 2), np.int64), "x": normal(0)}, step])
    peer.expect_states(context)


@pytest.mark.parametrize("name", ["grouped", "grouped_static"])
def test_rows_of_a_padded_batch_go_on_from_their_own_lengths(device, name):
    form = FORMS[name](12)
    steps = form.steps(2, [5, 1, 1])
    for step in steps:
        step["last"][0] -= 3
    context, peer = build(form.model, device).create_context(), Peer(form.model, form.empty(2))
    assert_matches(context.run(steps[0])["y"][:, :2], peer.run(steps[0])[:, :2], rtol=1e-4, atol=1e-4)
    peer.expect(context, steps[1:])


@pytest.mark.parametrize("name", ["tensor_scatter", "grouped_static", "grouped_static_by_data", "decoder_masked"])
def test_a_full_cache_is_an_error_and_stays_as_it_is(device, name):
    form = FORMS[name](4)
    context, peer = build(form.model, device).create_context(), Peer(form.model, form.empty(1))
    *steps, beyond = form.steps(1, [1] * 5)
    peer.expect(context, steps)
    with pytest.raises(temper.Error, match="4"):
        context.run(beyond)
    peer.expect_states(context)


def test_a_merged_decoder_starts_again_with_other_sizes_when_its_flag_says_so(device):
    context = build(FORMS["merged_with_encoder"](1).model, device).create_context()
    for batch, frames in [(2, 7), (2, 7), (1, 9)]:
        form = FORMS["merged_with_encoder"](frames)
        peer = Peer(form.model, form.empty(batch))
        peer.expect(context, form.steps(batch, [3, 1, 1]))
        peer.expect_states(context)


def test_a_state_that_is_only_read_has_one_buffer(device):
    model = parse("g (float[64] x, float[64,64] s) => (float[64] y, next) { y = MatMul (x, s)  next = Identity (s) }")
    engine = build(model, device, {"next": "s"})
    assert engine.memory.state_bytes == 64 * 64 * 4
    context, peer = engine.create_context(), Peer(model, {"s": normal(64, 64)})
    context.write_states(peer.states)
    peer.expect(context, [{"x": normal(64)} for _ in range(3)])
    peer.expect_states(context)


@every_form
def test_verify_follows_a_sequence_that_it_is_given_or_makes_up(device, name):
    form = FORMS[name](16)
    engine = build(form.model, device)
    steps = form.steps(2, [3, 1, 1])
    for inputs, count in [(steps, 3), (steps[0], 4)]:
        result = temper.verify(engine, inputs)
        assert result.passed and result.steps == count
        assert list(result.states) == [state.name for state in engine.states]
