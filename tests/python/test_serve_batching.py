"""`temper serve` joins, splits and pads requests only where that changes no answer."""

import numpy as np
import onnx
import pytest
from onnx_text import normal, parse, peer_session, seeded  # noqa: F401
from onnxruntime.quantization import quantize_dynamic
from serving import side_by_side
from small_models import convolution, difference, noise

import temper

ATTENTION = """g (int64[n,len] ids, MASK[n,len] mask) => (float[n,len,4] y) {
    x = Gather(table, ids)  keys = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, keys)
    shown = Cast<to=1>(mask)  hidden = Sub(one, shown)  penalty = Mul(hidden, large)  wide = Unsqueeze(penalty, second)
    masked = Add(scores, wide)  weights = Softmax(masked)  y = MatMul(weights, x) }"""


def attention(mask_type="int64"):
    constants = {"one": np.float32(1), "large": np.float32(-10000), "second": [1]}
    return parse(ATTENTION.replace("MASK", mask_type), table=normal(50, 4), **constants)


def engine_of(model, **options):
    return temper.build(model.SerializeToString(), time_budget=0, **options)


def expect_own_answers(server, model, requests):
    session = peer_session(model)
    for inputs, (status, outputs) in zip(
        requests, side_by_side(lambda x: server.infer("m", **x), requests), strict=True
    ):
        assert status == 200, outputs
        np.testing.assert_allclose(outputs["y"], session.run(None, inputs)[0], rtol=1e-4, atol=1e-4)


def test_one_caller_cannot_change_the_answer_of_another(serve, tmp_path):
    onnx.save(
        parse("g (float[n,1024] x) => (float[n,16] y) { y = MatMul(x, w) }", w=normal(1024, 16)), tmp_path / "f.onnx"
    )
    quantize_dynamic(tmp_path / "f.onnx", tmp_path / "m.onnx")
    server = serve(tmp_path / "m.onnx", "--max-delay", 0.5)
    mine, theirs = normal(1, 1024), 1000 * normal(1, 1024)
    alone = server.infer("m", x=mine)[1]["y"]
    for _, outputs in side_by_side(lambda x: server.infer("m", x=x), [mine, theirs] * 4)[::2]:
        np.testing.assert_array_equal(outputs["y"], alone)
    assert server.metric("runs_total") == 9


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        ("y = Softmax<axis=0>(x)", "mix the items"),
        ("top = ReduceMax(x)  y = Min(x, top)", "mix the items"),
        ("s = Shape<end=1>(x)  n = Cast<to=1>(s)  y = Div(x, n)", "size of the batch"),
        ("r = RandomNormalLike(x)  y = Add(x, r)", "batch"),
    ],
)
def test_dependent_items_are_found_in_the_graph(device, body, obstacle):
    engine = engine_of(parse(f"g (float[n,2] x) => (float[n,2] y) {{ {body} }}"), device=device)
    assert obstacle in engine.obstacle_to_batching


def test_ordinary_networks_are_proved_independent(device, digits):
    recurrent = """g (float[n,len,3] x) => (float[n,1,len,2] y) {
        t = Transpose<perm=[1,0,2]>(x)  all = LSTM<hidden_size=2>(t, w, r)  y = Transpose<perm=[2,1,0,3]>(all) }"""
    fused = """g (float[n,len,4] x, int32[n] ends) => (float[n,len,4] y) {
        y = com.microsoft.Attention<num_heads=2>(x, w, b, ends) }"""
    calibration = [{"x": noise(2, 3, 6, 7)}]
    for engine in (
        temper.build(digits, device=device, time_budget=0),
        temper.build(convolution(), device=device, time_budget=0, quantize="int8", calibration=calibration),
        engine_of(attention(), device=device),
        engine_of(parse(fused, w=normal(4, 12), b=normal(12)), device=device),
        engine_of(parse(recurrent, w=normal(1, 8, 3), r=normal(1, 8, 2)), device=device),
    ):
        assert engine.obstacle_to_batching is None


def test_requests_of_mixed_lengths_share_a_batch_and_get_their_own_answers(serve):
    server = serve(difference(result="y"), "--max-batch", 8, "--max-delay", 20, "--pad", "length=4,16")
    requests = [{"a": normal(*shape), "b": normal(*shape)} for shape in [(1, 5), (3, 16), (2, 9), (2, 11)]]
    expect_own_answers(server, onnx.load_from_string(difference(result="y")), requests)
    assert (server.metric("runs_total"), server.metric("run_requests_total")) == (1, 4)


@pytest.mark.parametrize(("mask_type", "dtype"), [("int64", np.int64), ("float", np.float32), ("bool", bool)])
def test_padding_behind_a_mask_is_used_for_requests_that_show_a_place(serve, mask_type, dtype):
    model = attention(mask_type)
    server = serve(model.SerializeToString(), "--max-batch", 3, "--max-delay", 1, "--pad", "len=8")

    def request(*mask):
        return {"ids": np.random.randint(50, size=(1, len(mask))), "mask": np.array([mask], dtype)}

    expect_own_answers(server, model, [request(1, 1), request(0, 1, 1, 0, 1), request(1, 1, 1)])
    assert server.metric("runs_total") == 1
    blind = request(0, 0)
    np.testing.assert_allclose(server.infer("m", **blind)[1]["y"], peer_session(model).run(None, blind)[0], atol=1e-2)


@pytest.mark.parametrize(
    ("inputs", "body", "cause"),
    [
        ("", "y = ReduceMean(x, second)", "nothing masks the padding"),
        ("", "y = ReduceMax(x, second)", "nothing masks the padding"),
        (", float[n,len] mask", "shown = Mul(x, mask)  y = ReduceMax(shown, second)", 'changes output "y"'),
        (", float[n,len] mask", "shown = Mul(x, mask)  y = ReduceMean(shown, second)", 'changes output "y"'),
    ],
)
def test_padding_that_changes_an_answer_is_refused(cli, tmp_path, device, inputs, body, cause):
    model = parse(f"g (float[n,len] x{inputs}) => (float[n,1] y) {{ {body} }}", second=[1])
    engine_of(model, device=device).save(tmp_path / "m.temper")
    log = cli("serve", "m.temper", "--port", 0, "--device", device, "--pad", "len=8", status=1).stderr
    assert 'm: --pad "len"' in log and cause in log


def test_a_request_that_fails_in_a_batch_does_not_harm_the_others(serve):
    model = parse("g (int64[n] x) => (float[n] y) { y = Gather(table, x) }", table=np.float32([5, 6, 7]))
    server = serve(model.SerializeToString(), "--max-batch", 3, "--max-delay", 20)
    good, bad, other = side_by_side(lambda index: server.infer("m", x=np.array([index])), [0, 3, 2])
    assert (good[1]["y"], other[1]["y"]) == ([5], [7])
    assert bad[0] == 400


def test_a_request_beyond_the_engines_batch_is_split_if_its_items_are_independent(serve, device):
    def softmax(axis):
        return parse(f"g (float[n,3] x) => (float[n,3] y) {{ y = Softmax<axis={axis}>(x) }}")

    server = serve(engine_of(softmax(1), device=device, dims={"n": (2, 4, 4)}))
    expect_own_answers(server, softmax(1), [{"x": normal(9, 3)}])
    assert server.metric("runs_total") == 3
    status, error = serve(engine_of(softmax(0), device=device, dims={"n": (2, 4, 4)})).infer("m", x=normal(9, 3))
    assert status == 400 and "built for 2 to 4" in error
