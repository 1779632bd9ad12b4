"""A bad index, an integer division by zero and an overflow of FP16 end a run in an error, and nothing else does."""

import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import parse, peer_session
from small_models import noise, relative_error

import temper

TABLE = noise(10, 4)


@pytest.fixture
def build(device):
    def build(model, **options):
        content = model if isinstance(model, bytes) else model.SerializeToString()
        return temper.build(content, device=device, **{"time_budget": 0} | options)

    return build


def peer(model, feed):
    return peer_session(model).run(["y"], feed)[0]


def embedding():
    return parse("g (int64[n] ids) => (y) { y = Gather(W, ids) }", W=TABLE)


# Each has a node, the type and shape of `i`, values that pass at both ends, and values that fail.
INDEXED = [
    ("Gather(x, i)", "int64[2]", [-10, 9], [[3, 10], [-11, 0], [2**62, 0]]),
    ("Gather<axis=1>(x, i)", "int32[2]", [-4, 3], [[4, 0], [0, -5]]),
    ("Gather(Row, i)", "int64[2]", [0, -1], [[0, 1]]),
    ("Gather(One, i)", "int64[2]", [0, -1], [[0, 5]]),
    ("Gather(Rows, i)", "int64[2]", [2, -3], [[0, 3]]),
    ("GatherElements(x, i)", "int64[1,4]", [[0, 9, -10, 1]], [[[0, 0, 0, 10]]]),
    ("GatherND(x, i)", "int64[1,2]", [[9, -4]], [[[10, 0]], [[0, 4]]]),
    ("ScatterElements(x, i, Row)", "int64[1,4]", [[0, 9, -10, 1]], [[[0, -11, 0, 0]]]),
    ('ScatterND<reduction="add">(x, i, Row)', "int64[1,1]", [[9]], [[[10]]]),
    ("ReverseSequence<batch_axis=1, time_axis=0>(x, i)", "int64[4]", [1, 10, 2, 3], [[1, 11, 2, 3]]),
    ("NegativeLogLikelihoodLoss<ignore_index=-100>(x, i)", "int64[10]", [3, -100] * 5, [[4, -100] * 5]),
]


@pytest.mark.parametrize(("node", "kind", "good", "bad"), INDEXED, ids=[case[0] for case in INDEXED])
def test_an_index_out_of_range_is_an_error_and_the_context_stays_usable(build, node, kind, good, bad):
    repeated = "Top = ReduceMax<keepdims=1>(x)  Rows = Expand(Top, Three)"
    constants = {"Row": noise(1, 4), "One": noise(1), "Three": np.array([3, 4])}
    model = parse(f"g (float[r,4] x, {kind} i) => (y) {{ {repeated}  y = {node} }}", **constants)
    context = build(model).create_context()
    feed = {"x": TABLE, "i": np.array(good, kind[:5])}
    for indices in bad:
        with pytest.raises(temper.Error, match="index .*out of range") as raised:
            context.run(feed | {"i": np.array(indices, kind[:5])})
        assert raised.value.code == "invalid_argument"
        assert_allclose(context.run(feed)["y"], peer(model, feed), rtol=1e-5)


def test_the_error_names_the_one_layer_of_a_step_and_the_index(build):
    source = "g (int64[n] ids, int64[n] kinds) => (y) { a = Gather(W, ids)  b = Gather(T, kinds)  y = Add(a, b) }"
    model = parse(source, W=TABLE, T=noise(2, 4))
    for node, name in zip(model.graph.node, ["words", "types", "sum"], strict=True):
        node.name = name
    engine = temper.load(build(model).serialize(), device=build(model).device)
    with pytest.raises(temper.Error, match='"words": index 50000 is out of range: it must be from -10 to 9'):
        engine.run({"ids": [3, 50000], "kinds": [0, 1]})
    with pytest.raises(temper.Error, match='"types": index 2 is out of range: it must be from -2 to 1'):
        engine.run({"ids": [3, 5], "kinds": [2, 1]})


def test_a_sequence_past_its_position_table_is_an_error(build):
    source = """g (float[n,4] x) => (y) { s = Shape<end=1>(x)  n = Squeeze(s)  places = Range(Zero, n, One)
        p = Gather(W, places)  y = Add(x, p) }"""
    engine = build(parse(source, W=TABLE, Zero=np.int64(0), One=np.int64(1)))
    assert_allclose(engine.run({"x": TABLE})["y"], 2 * TABLE)
    with pytest.raises(temper.Error, match="index 10 is out of range"):
        engine.run({"x": noise(11, 4)})


@pytest.mark.parametrize(
    "node", ["RotaryEmbedding(x, C, C, i)", "com.microsoft.RotaryEmbedding(x, i, C, C)"], ids=["onnx", "fused"]
)
def test_a_position_past_the_rotary_table_is_an_error(build, node):
    model = parse(f"g (float[1,2,2,8] x, int64[1,2] i) => (y) {{ y = {node} }}", opset=23, C=TABLE)
    engine, feed = build(model), {"x": noise(1, 2, 2, 8), "i": np.array([[8, 9]])}
    assert_allclose(engine.run(feed)["y"], peer(model, feed), atol=1e-5)
    with pytest.raises(temper.Error, match="index 10 is out of range"):
        engine.run(feed | {"i": np.array([[9, 10]])})


def test_a_write_past_a_static_cache_is_an_error(build):
    source = "g (float[1,10,4] c, float[1,2,4] u, int64[1] at) => (y) { y = TensorScatter(c, u, at) }"
    engine, feed = build(parse(source, opset=24)), {"c": TABLE[None], "u": noise(1, 2, 4)}
    assert_array_equal(engine.run(feed | {"at": [8]})["y"][:, 8:], feed["u"])
    with pytest.raises(temper.Error, match="index 10 is out of range"):
        engine.run(feed | {"at": [9]})


def test_a_length_past_the_sequence_of_a_recurrent_layer_is_an_error(build):
    source = "g (float[3,2,4] x, int32[2] lengths) => (y) { y = RNN<hidden_size=4>(x, W, W, , lengths) }"
    model, feed = parse(source, W=noise(1, 4, 4)), {"x": noise(3, 2, 4), "lengths": np.int32([3, 1])}
    assert_allclose(build(model).run(feed)["y"], peer(model, feed), atol=1e-5)
    with pytest.raises(temper.Error, match="index 4 is out of range"):
        build(model).run(feed | {"lengths": np.int32([4, 1])})


def test_a_fixed_index_is_checked_against_an_open_size(build):
    engine = build(parse("g (float[r,4] x) => (y) { y = Gather(x, I) }", I=np.array([1, 7])))
    assert_array_equal(engine.run({"x": TABLE[:8]})["y"], TABLE[[1, 7]])
    with pytest.raises(temper.Error, match="index 7 is out of range"):
        engine.run({"x": TABLE[:7]})


def test_tensorflow_takes_no_negative_index_and_no_zero_divisor(build):
    def graph(op):
        shape = 'attr{key:"shape" value{shape{dim{size:2}}}}'
        port = 'node{name:"%s" op:"Placeholder" attr{key:"dtype" value{type:DT_INT32}} ' + shape + "}\n"
        return (port % "a" + port % "b" + f'node{{name:"y" op:"{op}" input:"a" input:"b"}}').encode()

    with pytest.raises(temper.Error, match="index -1 is out of range"):
        build(graph("Gather")).run({"a": [7, 8], "b": [1, -1]})
    for op in ("Div", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod"):
        with pytest.raises(temper.Error, match="divided by zero"):
            build(graph(op)).run({"a": [7, 8], "b": [1, 0]})


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "uint64"])
def test_integer_division_by_zero_is_an_error(build, op, dtype):
    engine = build(parse(f"g ({dtype}[n] a, {dtype}[n] b) => (y) {{ y = {op}(a, b) }}"))
    a, b = np.arange(100, dtype=dtype), np.full(100, 7, dtype)
    assert_array_equal(engine.run({"a": a, "b": b})["y"], a // b if op == "Div" else a % b)
    b[77] = 0
    with pytest.raises(temper.Error, match="divided by zero"):
        engine.run({"a": a, "b": b})


def test_a_constant_zero_divisor_fails_only_where_it_runs(build):
    source = """g (bool c, int64[2] a) => (y) { y = If(c) <then_branch = p () => (int64[2] t) { t = Div(a, Z) },
        else_branch = q () => (int64[2] e) { e = Neg(a) }> }"""
    engine = build(parse(source, Z=np.array([1, 0])))
    assert engine.run({"c": False, "a": [1, 2]})["y"].tolist() == [-1, -2]
    with pytest.raises(temper.Error, match="divided by zero"):
        engine.run({"c": True, "a": [1, 2]})


def test_a_fault_in_any_trip_of_a_loop_is_an_error(build):
    source = """g (int64 n, float[4] x) => (y) { y = Loop(n, T, x)
        <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            d = Identity(c)  row = Gather(W, i)  t = Add(s, row) }> }"""
    engine = build(parse(source, W=TABLE, T=np.array(True)))
    assert_allclose(engine.run({"n": 10, "x": np.zeros(4, "f4")})["y"], TABLE.sum(0), atol=1e-5)
    with pytest.raises(temper.Error, match="index 10 is out of range"):
        engine.run({"n": 11, "x": np.zeros(4, "f4")})


@pytest.mark.parametrize("after", ["Pad(q, P)", "Concat<axis=0>(a, q, a)"])
def test_places_outside_a_fused_producer_fail_no_check(build, after):
    source = f"g (int64[n] a, int64[n] b) => (y) {{ d = Div(a, b)  i = Sub(d, Far)  q = Gather(W, i)  y = {after} }}"
    model = parse(source, W=np.arange(10), P=np.array([3, 5]), Far=np.int64(100))
    feed = {"a": np.array([200, 210, 309]), "b": np.array([2, 2, 3])}
    assert_array_equal(build(model).run(feed)["y"], peer(model, feed))


def test_a_failed_run_leaves_the_states_as_they_were(build):
    source = """g (int64[n] ids, float[p,4] past) => (y, present) {
        rows = Gather(W, ids)  present = Concat<axis=0>(past, rows)  y = ReduceSum(present) }"""
    context = build(parse(source, W=TABLE), states={"present": "past"}).create_context()
    context.run({"ids": [1, 2]})
    with pytest.raises(temper.Error, match="out of range"):
        context.run({"ids": [3, 10]})
    context.run({"ids": [4]})
    assert_array_equal(context.read_states()["past"], TABLE[[1, 2, 4]])


def test_one_option_turns_the_checks_off(build, cli, tmp_path):
    assert_array_equal(build(embedding(), runtime_checks=False).run({"ids": [99]})["y"], TABLE[[9]])
    unchecked = build(mlp(), precision="fp16", runtime_checks=False)
    assert not np.isfinite(unchecked.run({"x": 1e4 * noise(100, 64)})["y"]).all()
    (tmp_path / "m.onnx").write_bytes(embedding().SerializeToString())
    np.save(tmp_path / "ids.npy", [99])
    assert "index 99" in cli("run", "m.onnx", "-i", "ids.npy", status=1).stderr
    cli("run", "m.onnx", "-i", "ids.npy", "--no-runtime-checks")


def test_made_up_inputs_do_not_stop_a_benchmark(cli, tmp_path):
    model = parse("g (int64[4] ids) => (y) { y = Gather(W, ids) }", W=noise(1, 4))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert "latency" in cli("bench", "m.onnx", "--duration", 0.01).stdout


def test_a_run_that_is_not_waited_for_fails_the_next_call(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    torch = pytest.importorskip("torch")
    context = temper.build(embedding().SerializeToString(), device=device, time_budget=0).create_context()
    good, bad = (torch.tensor([index], device="cuda") for index in (3, 10))
    out, stream = {"y": torch.zeros(1, 4, device="cuda")}, torch.cuda.current_stream()
    for next_call in [context.synchronize, lambda: context.run({"ids": good}, out, stream)] * 2:
        context.run({"ids": bad}, out, stream)
        torch.cuda.synchronize()
        with pytest.raises(temper.Error, match="(?s)index 10 .*an earlier run"):
            next_call()
        context.run({"ids": good}, out, stream)
        context.synchronize()
        assert_array_equal(out["y"].cpu(), TABLE[[3]])


# ---- FP16


def mlp(last="y = Identity(z)", **weights):
    source = f"g (float[n,64] x) => (y) {{ h = MatMul(x, A)  r = Relu(h)  z = MatMul(r, B)  {last} }}"
    return parse(source, A=noise(64, 64), B=noise(64, 16), **weights)


@pytest.mark.parametrize("time_budget", [0, 5])
def test_the_flags_that_an_overflow_names_fix_it(build, time_budget):
    model, feed = mlp("y = ArgMax<axis=1>(z)"), {"x": 1e4 * noise(100, 64)}
    widened = {}
    for _ in range(4):
        engine = build(model, precision="fp16", layer_precisions=widened, time_budget=time_budget)
        try:
            classes = engine.run(feed)["y"]
            break
        except temper.Error as error:
            assert "overflows fp16" in str(error)
            flags = shlex.split(re.search("build with (.*)", str(error))[1])
            widened |= dict(flag.rsplit("=", 1) for flag in flags[1::2])
    assert widened
    assert (classes != peer(model, feed)).sum() <= 2


# Each has nodes from `h`, which is of ordinary size, and `Big`, which is 3,000.
OVERFLOWING = [
    "s = Mul(h, Big)  t = Mul(s, Big)  y = MatMul(t, A)",
    "a = Abs(h)  s = Mul(a, Big)  t = Mul(s, Down)  y = MatMul(t, A)",
    "s = MatMul(x, Huge)  r = Relu(s)  y = MatMul(r, A)",
    "s = MatMul(x, Huge)  y = Softmax(s)",
    "s = MatMul(x, Huge)  y = LayerNormalization(s, Gain)",
    "a = Abs(h)  s = Mul(a, Half)  c = CumSum(s, One)  y = MatMul(c, A)",
    "t = Mul(x, Big)  u = Mul(t, Big)  y = MatMul(u, A)",
    "i = Reshape(x, Image)  c = Conv<pads=[1,1,1,1]>(i, Filter)  y = Conv(c, Filter)",
]
WEIGHTS = {
    "A": noise(64, 64),
    "Huge": 1e4 * noise(64, 64),
    "Filter": 1e4 * noise(16, 16, 3, 3),
    "Gain": noise(64),
    "Big": np.float32(3000),
    "Down": np.float32(-3000),
    "Half": np.float32(1000),
    "Six": np.float32(6),
    "Zero": np.float32(0),
    "Lowest": np.float32(-65504),
    "Never": np.float32(-np.inf),
    "One": np.int64(1),
    "Image": np.int64([1, 16, 8, 16]),
}


def after_a_layer(nodes):
    return parse(f"g (float[32,64] x) => (y) {{ h = MatMul(x, A)  {nodes} }}", **WEIGHTS)


@pytest.mark.parametrize("time_budget", [0, 2])
@pytest.mark.parametrize("nodes", OVERFLOWING)
def test_an_overflow_is_an_error(build, nodes, time_budget):
    engine = build(after_a_layer(nodes), precision="fp16", time_budget=time_budget)
    with pytest.raises(temper.Error, match="(?s)node .* overflows fp16.*--layer-precision"):
        engine.run({"x": noise(32, 64)})
    assert np.isfinite(engine.run({"x": 1e-6 * noise(32, 64)})["y"]).all()


HARMLESS = [
    "y = MatMul(x, Huge)",  # The output is in FP32.
    "s = MatMul(x, Huge)  t = Tanh(s)  y = MatMul(t, A)",
    "s = MatMul(x, Huge)  t = Transpose(s)  c = Clip(t, Zero, Six)  y = MatMul(A, c)",
    "s = MatMul(x, Huge)  t = Concat<axis=0>(s, s)  u = Sigmoid(t)  y = MatMul(u, A)",
    "hidden = Less(x, Zero)  m = Where(hidden, Never, Zero)  s = Add(h, m)  y = Softmax(s)",
    "hidden = Less(x, Zero)  m = Where(hidden, Lowest, Zero)  s = Add(h, m)  t = Add(s, m)  y = Softmax(t)",
]


@pytest.mark.parametrize("nodes", HARMLESS)
def test_an_infinity_that_changes_nothing_is_no_fault(build, nodes):
    model, feed = after_a_layer(nodes), {"x": noise(32, 64).astype(np.float16).astype(np.float32)}
    assert relative_error(build(model, precision="fp16").run(feed)["y"], peer(model, feed)) < 5e-2


@pytest.mark.parametrize("activation", ["Identity", "Relu"])
def test_an_infinity_or_a_nan_that_was_given_is_no_overflow(build, activation):
    x = noise(32, 64)
    x[0, 0], x[1, 1] = np.inf, np.nan
    model = after_a_layer(f"a = {activation}(h)  y = MatMul(a, A)")
    y = build(model, precision="fp16").run({"x": x})["y"]
    assert_array_equal(np.isfinite(y).all(1), np.arange(32) >= 2)


def residual_stream(bias):
    """Three blocks with a norm before each, of which the second adds `bias` to two channels."""
    block = (
        "n{0} = LayerNormalization(s{0}, Gain)  p{0} = MatMul(n{0}, A)  q{0} = Add(p{0}, {1})  s{2} = Add(s{0}, q{0})"
    )
    blocks = "  ".join(block.format(i, name, i + 1) for i, name in enumerate(["Gain", "Bias", "Gain"]))
    source = f"g (float[32,64] x) => (y) {{ s0 = MatMul(x, Same)  {blocks}  y = LayerNormalization(s3, Gain) }}"
    same = np.roll(np.eye(64, dtype=np.float32), 1, 0)
    return parse(source, A=noise(64, 64), Gain=noise(64), Same=same, Bias=np.float32([bias, -bias] + [0] * 62))


@pytest.mark.parametrize("time_budget", [0, 2])
def test_an_overflow_of_a_residual_stream_names_the_layer_that_wrote_it(build, time_budget):
    model, x = residual_stream(4e4), noise(32, 64)
    engine = build(model, precision="fp16", time_budget=time_budget)
    assert relative_error(engine.run({"x": x})["y"], peer(model, {"x": x})) < 1e-2
    x[0, 0], x[1, 1] = np.inf, np.nan
    assert_array_equal(np.isfinite(engine.run({"x": x})["y"]).all(1), np.arange(32) >= 2)
    for big in (4e4, -4e4):
        x[5] = big
        with pytest.raises(temper.Error, match=r"(?s)overflows fp16.*--layer-precision 's2=fp32'"):
            engine.run({"x": x})


def test_the_range_ends_where_rounding_does(build):
    engine = build(parse("g (float[n] x) => (y) { y = Add(x, x) }"), io_type="fp16")
    assert engine.run({"x": np.float16([32752, -32752])})["y"].tolist() == [65504, -65504]
    for x in (32768, -32768):
        with pytest.raises(temper.Error, match="--io-type"):
            engine.run({"x": np.float16([1, x])})


def test_a_model_that_is_in_fp16_itself_overflows_as_in_its_framework(build):
    engine = build(parse("g (float16[n] x) => (y) { y = Add(x, x) }"), precision="fp16")
    assert engine.run({"x": np.float16([4e4, 1])})["y"].tolist() == [np.inf, 2]


def test_an_engine_that_is_lowered_again_keeps_its_checks(build, device):
    engine = temper.load(build(mlp(), precision="fp16").serialize(), device=device, ignore_plans=True)
    with pytest.raises(temper.Error, match="overflows fp16"):
        engine.run({"x": 1e4 * noise(100, 64)})


def test_a_mask_of_the_lowest_float_may_be_multiplied_by_a_condition(build):
    """As `transformers` makes the causal mask of BART and T5."""
    model = parse(
        """g (float[4,4] x, bool[4,4] hidden, bool[4,4] later) => (y) {
            triangle = Where(hidden, Lowest, Zero)
            factor = Cast<to=1>(later)
            mask = Mul(triangle, factor)
            y = Add(x, mask)
        }""",
        Lowest=np.array(np.finfo(np.float32).min),
        Zero=np.array(0, np.float32),
    )
    feed = {"x": noise(4, 4), "hidden": noise(4, 4) > 0, "later": np.tri(4, dtype=bool)}
    assert_allclose(build(model, precision="fp16").run(feed)["y"], peer(model, feed), rtol=2e-3)
