"""Outputs that become the next run's inputs, against ONNX Runtime with the states carried by hand."""

import json

import numpy as np
import pytest
from onnx_cases import assert_matches
from onnx_text import normal, parse, peer_session, seeded  # noqa: F401

import temper

CACHE = {"present.*": "past.*"}
ATTENTION = """
decoder (float[b,n,32] x, float[b,total] mask, float[b,2,past,16] "past.k", float[b,2,past,16] "past.v")
    => (float[b,n,32] y, float[b,2,?,16] "present.k", float[b,2,?,16] "present.v") {
  heads = Constant <value_ints = [0, 0, 2, 16]> ()
  whole = Constant <value_ints = [0, 0, 32]> ()
  axes = Constant <value_ints = [1, 2]> ()
  q0 = MatMul (x, wq)  q1 = Reshape (q0, heads)  q = Transpose <perm = [0, 2, 1, 3]> (q1)
  k0 = MatMul (x, wk)  k1 = Reshape (k0, heads)  k = Transpose <perm = [0, 2, 1, 3]> (k1)
  v0 = MatMul (x, wv)  v1 = Reshape (v0, heads)  v = Transpose <perm = [0, 2, 1, 3]> (v1)
  "present.k" = Concat <axis = 2> ("past.k", k)
  "present.v" = Concat <axis = 2> ("past.v", v)
  turned = Transpose <perm = [0, 1, 3, 2]> ("present.k")
  scores = MatMul (q, turned)
  wide = Unsqueeze (mask, axes)
  masked = Add (scores, wide)
  shares = Softmax <axis = -1> (masked)
  o0 = MatMul (shares, "present.v")  o1 = Transpose <perm = [0, 2, 1, 3]> (o0)  y = Reshape (o1, whole)
}"""
GROUPED_CAUSAL = """
decoder (float[b,4,n,8] q, float[b,2,n,8] k, float[b,2,n,8] v, float[c,2,p,8] "past.k", float[d,2,r,8] "past.v")
    => (float[b,4,n,8] y, float[b,2,?,8] "present.k", float[b,2,?,8] "present.v") {
  y, "present.k", "present.v" = Attention <is_causal = 1> (q, k, v, , "past.k", "past.v")
}"""
RECURRENT = """
cell (float[n,b,5] x, float[1,rows,6] h) => (float[n,1,b,6] y, float[1,b,6] next) {
  y, next = GRU <hidden_size = 6> (x, w, r, , , h)
}"""
# The old rows are read apart from the new, a window slides, and data decides how many rows are kept.
OTHER_GROWTH = {
    "sum": "next = Concat <axis = 0> (s, x)  old = ReduceSum (s)  all = ReduceMax (next)  y = Add (old, all)",
    "window": """all = Concat <axis = 0> (s, x)  first = Constant <value_ints = [-4]> ()
                 end = Constant <value_ints = [1000]> ()  next = Slice (all, first, end)  y = ReduceSum (all)""",
    "filter": """all = Concat <axis = 0> (s, x)  zero = Constant <value_float = 0.0> ()  kept = Greater (all, zero)
                 next = Compress (all, kept)  y = ReduceSum (all)""",
}


def attention_model():
    return parse(ATTENTION, **{name: normal(32, 32) / 8 for name in ("wq", "wk", "wv")})


def recurrent_model():
    return parse(RECURRENT, w=normal(1, 18, 5), r=normal(1, 18, 6))


def attention_steps(batch, lengths):
    for length, total in zip(lengths, np.cumsum(lengths), strict=True):
        mask = np.where(np.arange(total) % 5 == 3, -np.inf, 0).astype(np.float32)
        yield {"x": normal(batch, length, 32), "mask": np.tile(mask, (batch, 1))}


def empty_cache(batch, size=16):
    return {name: np.zeros((batch, 2, 0, size), np.float32) for name in ("past.k", "past.v")}


def build(model, device, states=CACHE, **options):
    engine = temper.build(model.SerializeToString(), device=device, states=states, time_budget=0, **options)
    return temper.load(engine.serialize(), device=device, strict=True)


def expect_sequence(model, context, states, steps, tolerance=1e-4):
    """The model's first output is its result, and the others are `states`, which it starts from, in order."""
    session = peer_session(model)
    for step in steps:
        expected, *carried = session.run(None, step | states)
        states = dict(zip(states, carried, strict=True))
        assert context.output_shapes({name: x.shape for name, x in step.items()}) == {"y": expected.shape}
        assert_matches(context.run(step)["y"], expected, rtol=tolerance, atol=tolerance)
    for name, state in context.read_states().items():
        assert_matches(state, states[name], rtol=tolerance, atol=tolerance)
    return states


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_a_cache_grows_past_its_room_and_starts_again(device, precision, tolerance):
    model = attention_model()
    profiles = [temper.Profile(dims={"n": 1}), temper.Profile(dims={"n": (1, 16, 300)})]
    engine = build(model, device, precision=precision, profiles=profiles)
    assert [port.name for port in engine.inputs + engine.outputs] == ["x", "mask", "y"]
    assert [(port.name, port.shape) for port in engine.states] == [
        (name, ("b", 2, "past", 16)) for name in empty_cache(1)
    ]
    context = engine.create_context()
    expect_sequence(model, context, empty_cache(2), attention_steps(2, [125, *[1] * 8, 290, 1, 1]), tolerance)
    context.run({"x": np.full((2, 3, 32), np.nan, np.float32), "mask": np.zeros((2, 428), np.float32)})
    context.reset_states()
    assert context.read_states() == {}
    expect_sequence(model, context, empty_cache(3), attention_steps(3, [2, 1, 1, 1]), tolerance)


def test_a_causal_cache_with_shared_heads_and_unrelated_names_for_its_sizes(device):
    model = parse(GROUPED_CAUSAL, opset=23)
    steps = [{"q": normal(2, 4, n, 8), "k": normal(2, 2, n, 8), "v": normal(2, 2, n, 8)} for n in (5, 1, 3, 1)]
    expect_sequence(model, build(model, device).create_context(), empty_cache(2, 8), steps)


@pytest.mark.parametrize("sizes", ["b,heads,past,size", "?,?,?,?"])
def test_the_open_sizes_of_a_cache_follow_from_the_rows_that_join_it(device, sizes):
    source = ATTENTION.replace("b,2,past,16", sizes)
    model = parse(source, **{name: normal(32, 32) / 8 for name in ("wq", "wk", "wv")})
    engine = build(model, device)
    assert [port.shape[1::2] for port in engine.states] == [(2, 16)] * 2
    expect_sequence(model, engine.create_context(), empty_cache(2), attention_steps(2, [3, 1, 1]))


def test_grouped_query_attention_implies_the_size_of_its_heads(device):
    model = parse("""decoder (float[1,n,32] q, float[1,n,32] k, float[1,n,32] v, float[1,total] mask, int32[1] last,
                              float[1,2,past,size] "past.k", float[1,2,past,size] "past.v")
        => (y, "present.k", "present.v") {
      length = Size (mask)  all = Cast <to = 6> (length)
      y, "present.k", "present.v" = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
          (q, k, v, "past.k", "past.v", last, all)
    }""")
    steps = [
        {name: normal(1, n, 32) for name in "qkv"} | {"mask": normal(1, total), "last": np.int32([total - 1])}
        for n, total in [(3, 3), (1, 4), (1, 5)]
    ]
    expect_sequence(model, build(model, device).create_context(), empty_cache(1), steps)


def test_a_cache_under_a_mask_that_fills(device):
    source = ATTENTION.replace(
        "masked = Add (scores, wide)", "hidden = IsInf (wide)  masked = Where (hidden, fill, scores)"
    )
    model = parse(source, fill=np.float32(-3), **{name: normal(32, 32) / 8 for name in ("wq", "wk", "wv")})
    expect_sequence(model, build(model, device).create_context(), empty_cache(2), attention_steps(2, [6, 1, 130, 1]))


def test_a_recurrent_state_starts_as_zeros_and_belongs_to_its_context(device):
    model = recurrent_model()
    engine = build(model, device, {"next": "h"})
    first, second, zeros = engine.create_context(), engine.create_context(), {"h": np.zeros((1, 3, 6), np.float32)}
    steps = [{"x": normal(length, 3, 5)} for length in (2, 1, 1, 1, 1, 1, 4)]
    states = expect_sequence(model, first, zeros, steps)
    expect_sequence(model, second, zeros, steps[:2])
    expect_sequence(model, first, states, steps[:2])
    for _ in range(2):
        assert_matches(engine.run(steps[0])["y"], peer_session(model).run(None, steps[0] | zeros)[0], 1e-4, 1e-4)


@pytest.mark.parametrize("name", OTHER_GROWTH)
def test_a_state_may_change_its_size_in_any_way(device, name):
    model = parse(f"stream (float[n] x, float[m] s) => (float[1] y, float[?] next) {{ {OTHER_GROWTH[name]} }}")
    context = build(model, device, {"next": "s"}).create_context()
    expect_sequence(model, context, {"s": normal(0)}, [{"x": normal(n)} for n in (3, 1, 2, 200, 1)])


def test_states_that_were_read_can_be_reordered_and_written_back(device):
    model = attention_model()
    engine = build(model, device)
    steps = list(attention_steps(3, [4, 1, 1, 1]))
    context = engine.create_context()
    expect_sequence(model, context, empty_cache(3), steps[:2])
    beams = {name: state[[2, 2, 0]] for name, state in context.read_states().items()}
    for each in (context, engine.create_context()):
        each.write_states(beams)
        expect_sequence(model, each, beams, steps[2:])


def test_a_failed_run_leaves_the_states_as_they_were(device):
    model = attention_model()
    context = build(model, device).create_context()
    steps = list(attention_steps(2, [4, 1]))
    states = expect_sequence(model, context, empty_cache(2), steps[:1])
    for wrong in (next(attention_steps(3, [1])), {"x": normal(2, 300, 32), "mask": normal(2, 7)}):
        with pytest.raises(temper.Error, match=r"reset_states\(\) starts a new sequence"):
            context.run(wrong)
    for wrong, message in [
        ({"past.k": states["past.k"]}, 'the state "past.v" is missing'),
        (states | {"other": normal(1)}, 'no state named "other"'),
        (states | {"past.v": normal(2, 3, 4, 16)}, r"is given as f32\[2,3,4,16\], but must be f32\[b,2,past,16\]"),
        (states | {"past.v": normal(2, 2, 5, 16)}, "has length 5, but others have 4"),
    ]:
        with pytest.raises(temper.Error, match=message):
            context.write_states(wrong)
    expect_sequence(model, context, states, steps[1:])


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ({"cache.*": "past.*"}, 'no output matches the state "cache.\\*"; the outputs are "y", "present.k"'),
        ({"present.*": "old.*"}, 'output "present.k" is to become input "old.k", but the inputs are "x"'),
        ({"present.*": "past.k"}, r"needs one \* on each side"),
        ({"present.k": "past.k", "present.v": "past.k"}, 'two outputs are to become input "past.k"'),
        ({"y": "mask"}, 'output "y" is f32.*, so it cannot become input "mask"'),
    ],
)
def test_states_that_do_not_fit_are_refused(states, message):
    with pytest.raises(temper.Error, match=message):
        build(attention_model(), "cpu", states)


def test_the_command_builds_times_and_verifies_an_engine_with_states(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(attention_model().SerializeToString())
    cli("build", "m.onnx", "-o", "m.temper", "--state", "present.*=past.*", "--dim", "n=1", "--device", "cpu")
    report = json.loads(cli("inspect", "m.temper", "--json", "--device", "cpu").stdout)
    assert [state["name"] for state in report["states"]] == ["past.k", "past.v"]
    assert [step["kind"] for step in report["steps"]].count("scatter") == 2
    assert json.loads(cli("bench", "m.temper", "--json", "--duration", "0.05").stdout)["median_ms"] > 0
    printed = cli("verify", "m.temper").stdout
    assert "ran 4 of 4 steps" in printed and "past.v" in printed
    for index, step in enumerate(attention_steps(2, [1, 1, 1])):
        np.savez(tmp_path / f"{index}.npz", **step)
    model = ["m.onnx", "--state", "present.*=past.*", "--precision", "fp16", "--time-budget", "0", "--input", "0.npz"]
    assert "ran 3 of 3 steps" in cli("verify", *model, "--step", "1.npz", "--step", "2.npz").stdout
    assert "step 2 of 2: " in cli("verify", *model, "--step", "2.npz", status=1).stderr


# Its output is right at first, and soon wrong in FP16, where its state stops growing at 2048.
TALLY = """tally (float[1,32] x, float[1,32] s) => (float[1,32] y, float[1,32] next) {
  sum = Add (s, x)  next = MatMul (sum, Same)  y = MatMul (%s, Same) }"""


def test_verify_finds_an_error_that_only_the_carried_state_shows(device):
    steps = [{"x": np.full((1, 32), value, np.float32)} for value in [2048] + [1] * 40]
    options = {"states": {"next": "s"}, "device": device, "time_budget": 0}
    for shown in ("x", "sum"):
        model = parse(TALLY % shown, Same=np.eye(32, dtype=np.float32)).SerializeToString()
        assert temper.verify(model, steps, **options).steps == len(steps)
        assert temper.verify(model, steps[:1], precision="fp16", **options)
        result = temper.verify(model, steps, precision="fp16", **options)
        assert not result and result.steps == 22  # The first at which n / (2048 + n) passes the tolerance of 1e-2.
        assert result.states["s"].verdict == "failed"
        assert result.outputs["y"].verdict == ("passed" if shown == "x" else "failed")


def test_verify_compares_the_last_step_with_the_expected_outputs(device):
    model = recurrent_model()
    engine, session = build(model, device, {"next": "h"}), peer_session(model)
    steps, state = [{"x": normal(2, 3, 5)} for _ in range(3)], np.zeros((1, 3, 6), np.float32)
    for step in steps:
        y, state = session.run(None, step | {"h": state})
    assert temper.verify(engine, steps, expected={"y": y})
    assert not temper.verify(engine, steps[1:], expected={"y": y})
    with pytest.raises(temper.Error, match="there is no step"):
        temper.verify(engine, [])


def test_verify_names_the_layer_that_overflows_at_a_later_step(device):
    model = parse(TALLY % "sum", Same=np.eye(32, dtype=np.float32)).SerializeToString()
    step = {"x": np.full((1, 32), 30000, np.float32)}
    result = temper.verify(model, step, states={"next": "s"}, precision="fp16", device=device, time_budget=0)
    assert not result and result.steps == 3 and result.first_overflow is not None
