"""ONNX Runtime with Temper as its provider gives what it gives alone."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_cases import assert_matches, read_value
from onnx_text import normal, parse, peer_session, seeded  # noqa: F401

import temper
from temper.onnxruntime import PROVIDER

onnxruntime = pytest.importorskip("onnxruntime")

RELEASE = tuple(map(int, onnxruntime.__version__.split(".")[:3]))
FIELD_CASES = sorted((Path(__file__).parents[1] / "cases" / "field").iterdir())
ENGINE = "engine"
splits_a_model = pytest.mark.skipif(RELEASE < (1, 23, 1), reason="the first release takes all or nothing")


@pytest.fixture
def start(device, tmp_path):
    """Opens a session whose cache is the folder `engines`, and which records what it runs."""
    temper.onnxruntime.register()

    def open_session(model, **options):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.enable_profiling = True
        settings.profile_file_prefix = str(tmp_path / "profile")
        options = {"device": device, "time_budget": 0, "engine_cache": tmp_path / "engines"} | options
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        providers = [(PROVIDER, options), "CPUExecutionProvider"]
        return onnxruntime.InferenceSession(source, settings, providers, enable_fallback=False)

    return open_session


def steps(session):
    """What has run, once each and in order: `ENGINE`, or the operator of a node that was left to ONNX Runtime."""
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {event["name"]: event["args"] for event in events if event["name"].endswith("_kernel_time")}
    names = [ENGINE if node["op_name"].startswith(PROVIDER) else node["op_name"] for node in nodes.values()]
    return [name for name in names if not name.startswith("Memcpy")]


def expect_agreement(session, model, *runs):
    peer = peer_session(model)
    for inputs in runs:
        for actual, expected in zip(session.run(None, inputs), peer.run(None, inputs), strict=True):
            assert_matches(actual, expected, rtol=1e-4, atol=1e-4)


def engines(tmp_path):
    return sorted((tmp_path / "engines").glob("*.temper"))


def with_ml(source, **weights):
    model = parse(source, **weights)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def dense(w=None):
    weight = np.arange(12, dtype=np.float32).reshape(4, 3) / 7 if w is None else w
    return parse("g (float[n,4] x) => (float[n,3] y) { [product] p = MatMul(x, w) [bend] y = Tanh(p) }", w=weight)


def test_only_the_provider_list_changes(digits):
    script = f"""
import numpy, onnxruntime, temper
temper.onnxruntime.register()
temper.onnxruntime.register()
assert "TemperExecutionProvider" in onnxruntime.get_available_providers()
ours = onnxruntime.InferenceSession({str(digits)!r}, providers=["TemperExecutionProvider", "CPUExecutionProvider"])
theirs = onnxruntime.InferenceSession({str(digits)!r}, providers=["CPUExecutionProvider"])
assert ours.get_providers() == ["TemperExecutionProvider", "CPUExecutionProvider"]
image = {{"image": numpy.random.rand(3, 1, 8, 8).astype("f")}}
numpy.testing.assert_allclose(ours.run(None, image), theirs.run(None, image), atol=1e-5)
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True, timeout=120)
    assert list(Path(os.environ["XDG_CACHE_HOME"]).glob("temper/onnxruntime-1/*.temper"))


def test_the_library_does_not_need_onnxruntimes():
    needs = subprocess.check_output(["ldd", temper.onnxruntime.library_path()], text=True)
    assert "libtemper.so" in needs and "libonnxruntime" not in needs


@pytest.mark.parametrize("folder", FIELD_CASES, ids=lambda folder: folder.name)
def test_field_case(folder, start):
    case = json.loads((folder / "case.json").read_text())
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    ports = [port for port in graph.input if port.name not in weights]
    session = start(folder / "model.onnx")
    for data in sorted(folder.glob("test_data_set_*")):
        inputs = {port.name: read_value(data / f"input_{i}.pb", port.type) for i, port in enumerate(ports)}
        for i, (result, port) in enumerate(zip(session.run(None, inputs), graph.output, strict=True)):
            assert_matches(result, read_value(data / f"output_{i}.pb", port.type), case["rtol"], case["atol"])
    assert RELEASE < (1, 27) or steps(session) == [ENGINE]


@splits_a_model
def test_a_node_that_temper_lacks_splits_the_model(start, tmp_path):
    """ONNX Runtime does not know the rank of the Normalizer's result, so the second engine waits for the first run."""
    model = with_ml(
        """g (float[n,4] x) => (float[n,2] y) {
            p = MatMul(x, w) a = Relu(p)
            b = ai.onnx.ml.Normalizer<norm="L2">(a)
            c = Add(b, a) v = DequantizeLinear(codes, scale) y = Gemm(c, v) }""",
        w=normal(4, 3),
        codes=np.int8([[1, -2], [3, 4], [-5, 6]]),
        scale=np.float32(0.25),
    )
    session = start(model)
    expect_agreement(session, model, *({"x": normal(n, 4)} for n in (5, 2, 7, 1, 5)))
    assert steps(session) == [ENGINE, "Normalizer", ENGINE]
    # One for the first half; for the second, the first run's sizes and then open ones. Only they have the weights.
    inputs = sorted([port.name for port in temper.load(path, device="cpu").inputs] for path in engines(tmp_path))
    assert inputs == [["b", "a"], ["b", "a"], ["x"]]


def test_the_log_says_what_was_left_and_why(device, capfd):
    temper.onnxruntime.register()
    model = with_ml("g (float[2] x) => (float[2] y) { [cut] y = ai.onnx.ml.Binarizer(x) }")
    onnxruntime.set_default_logger_severity(1)
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), providers=[(PROVIDER, {"device": device})])
    finally:
        onnxruntime.set_default_logger_severity(2)
    assert 'leaving "cut" (ai.onnx.ml::Binarizer): Temper has no such operator' in capfd.readouterr().err


@splits_a_model
def test_sequences_and_strings_stay_inside_an_engine_or_outside_it(start):
    model = parse("""g (float[3] x, string[2] words) => (seq(float[3]) both, float[6] y, string[2] same) {
        a = Sin(x) b = Cos(x) both = SequenceConstruct(a, b)
        inner = SequenceConstruct(b, a) y = ConcatFromSequence<axis=0>(inner)
        same = Identity(words) }""")
    session = start(model)
    expect_agreement(session, model, {"x": normal(3), "words": np.array(["a", "bc"], object)})
    assert sorted(steps(session)) == ["Identity", "SequenceConstruct", ENGINE]


def test_packed_weights_and_every_kind_of_attribute(start):
    model = parse(
        """g (float[4,1,3] x) => (float[4,1,1,2] y, int32[4,1,3] sevens, float[1,3] product) {
            y = RNN<hidden_size=2, activations=["Relu"], direction="forward">(x, w, r)
            shape = Shape(x) sevens = ConstantOfShape<value=int32[1] {7}>(shape)
            v = DequantizeLinear(codes, scale) m = ReduceMax<keepdims=0>(x, axes) l = LeakyRelu<alpha=0.3>(m)
            product = MatMul(l, v) }""",
        opset=21,
        w=normal(1, 2, 3),
        r=normal(1, 2, 2),
        axes=np.int64([0]),
        codes=np.arange(-4, 5).reshape(3, 3).astype(ml_dtypes.int4),
        scale=np.float32(0.5),
    )
    session = start(model)
    expect_agreement(session, model, {"x": normal(4, 1, 3)})
    assert steps(session) == [ENGINE]


LOOP = """g (float[n,3] x, int64 trips, bool flip) => (float[n,3] y, float[?,n,3] history) {{
    step = Sin(x) go = Constant<value=bool {{1}}>()
    last, history = Loop(trips, go, x) <body = body (int64 i, bool more, float[n,3] s)
                                               => (bool still, float[n,3] next, float[n,3] seen) {{
        still = Identity(more) p = MatMul(s, w) q = {middle}(p) next = Add(q, step) seen = Neg(next) }}>
    y = If(flip) <then_branch = a () => (float[n,3] t) {{ t = Sub(step, last) }},
                  else_branch = b () => (float[n,3] e) {{ e = Mul(last, x) }}> }}"""


def loop_runs():
    return [{"x": normal(n, 3), "trips": np.array(n), "flip": np.array(n > 2)} for n in (2, 3)]


def test_branches_and_loops_go_into_the_engine(start):
    model = parse(LOOP.format(middle="Tanh"), w=normal(3, 3))
    session = start(model)
    expect_agreement(session, model, *loop_runs())
    assert steps(session) == [ENGINE]


@splits_a_model
def test_a_loop_that_temper_cannot_take_has_engines_in_its_body(start):
    model = with_ml(LOOP.format(middle='ai.onnx.ml.Normalizer<norm="L2">'), w=normal(3, 3))
    session = start(model)
    expect_agreement(session, model, *loop_runs())
    ran = steps(session)
    assert {"Loop", "Normalizer", ENGINE} <= set(ran)
    assert RELEASE < (1, 27) or set(ran) == {"Loop", "Normalizer", ENGINE}


def test_what_only_a_branch_reads_reaches_it(start):
    model = parse("""g (float[2] x, float[2] z, bool c) => (float[2] y) { a = Exp(x)
        y = If(c) <then_branch = a () => (float[2] t) { t = Add(a, z) },
                  else_branch = b () => (float[2] e) { e = Neg(z) }> }""")
    runs = [{"x": normal(2), "z": normal(2), "c": np.array(c)} for c in (True, False)]
    expect_agreement(start(model), model, *runs)


@pytest.mark.skipif(RELEASE < (1, 24), reason="it does not say whose body a graph is")
def test_a_function_with_a_body_and_a_seeded_generator_give_what_they_gave(start):
    model = parse("""g (seq(float[2]) items, float[2] x) => (seq(float[2]) mapped, float[2] y) {
        mapped = SequenceMap<body = b (float[2] item) => (float[2] bent) { bent = Tanh(item) }>(items)
        noise = RandomNormalLike<seed=3.0>(x) y = Add(x, noise) }""")
    expect_agreement(start(model), model, {"items": [normal(2), normal(2)], "x": normal(2)})


def test_a_scan(start):
    model = parse("""g (float[2] first, float[2,n] x) => (float[2] last, float[n,2] sums) {
        last, sums = Scan<num_scan_inputs=1, scan_input_axes=[1], body = b (float[2] s, float[2] row)
            => (float[2] next, float[2] seen) { next = Add(s, row) seen = Relu(next) }>(first, x) }""")
    expect_agreement(start(model), model, {"first": normal(2), "x": normal(2, 5)})


def test_one_engine_serves_all_sizes_and_shapes_that_depend_on_data(start, tmp_path):
    model = parse("g (float[n,m] x) => (float[n,m] y, int64[2,?] found) { y = Relu(x) found = NonZero(y) }")
    expect_agreement(start(model), model, *({"x": normal(*shape)} for shape in [(2, 3), (5, 1), (0, 4), (2, 3)]))
    assert len(engines(tmp_path)) == 1


def test_sizes_of_one_name_may_differ_as_onnxruntime_allows(start):
    model = parse(
        "g (float[n,3] a, float[n,3] b) => (float[?,3] y) { c = Concat<axis=0>(a, b) y = Mul(c, w) }", w=normal(3)
    )
    runs = [{"a": normal(n, 3), "b": normal(m, 3)} for n, m in [(2, 2), (2, 5), (4, 1), (3, 3)]]
    expect_agreement(start(model), model, *runs)


def test_an_input_without_a_rank_may_have_any(start):
    model = parse("g (float[1] x) => (float[1] y) { y = Softmax(x) }")
    for port in (model.graph.input[0], model.graph.output[0]):
        port.type.tensor_type.ClearField("shape")
    session = start(model)
    expect_agreement(session, model, *({"x": normal(*shape)} for shape in [(3,), (2, 4), (2, 5), (1, 2, 3), (4,)]))
    assert steps(session) == [ENGINE]


def test_a_weight_that_is_also_an_input_can_be_replaced(start):
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=normal(2))
    expect_agreement(start(model), model, {"x": normal(2)}, {"x": normal(2), "w": normal(2)})


def test_runs_from_many_threads(start):
    w = normal(4, 3)
    session = start(dense(w))
    inputs = [normal(1 + i % 7, 4) for i in range(200)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y, np.tanh(x @ w), atol=1e-5)


def test_a_fault_in_a_run_is_an_error_and_the_session_goes_on(start):
    model = parse("g (float[3] x, int64[1] at) => (float[1] y) { [pick] y = Gather(x, at) }")
    session = start(model)
    with pytest.raises(Exception, match="INVALID_ARGUMENT.*pick"):
        session.run(None, {"x": normal(3), "at": np.int64([3])})
    expect_agreement(session, model, {"x": normal(3), "at": np.int64([-1])})


def test_options_are_tempers(start, tmp_path):
    options = {
        "precision": "fp16",
        "dims": "n=1:2:4",
        "layer_precisions": "be?d=fp32;prod*=fp16",
        "runtime_checks": False,
    }
    session = start(dense(), **options)
    engine = temper.load(engines(tmp_path)[0], device="cpu")
    assert engine.precision == "fp16"
    x = normal(2, 4)
    np.testing.assert_allclose(session.run(None, {"x": x}), peer_session(dense()).run(None, {"x": x}), atol=2e-2)
    with pytest.raises(Exception, match="n = 5, but the engine was built for 1 to 4"):
        session.run(None, {"x": normal(5, 4)})


def test_options_about_one_part_of_a_model_leave_the_others_alone(start):
    model = with_ml("""g (float[n,3] x) => (float[n,3] y) {
        [first] a = Sin(x) b = ai.onnx.ml.Binarizer(a) [second] y = Cos(b) }""")
    session = start(model, shapes="x=1:2:4x3", layer_precisions="second=fp32")
    expect_agreement(session, model, {"x": normal(3, 3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, 'provider option "precison"'),
        ({"precision": "fp17"}, 'provider option "precision"'),
        ({"io_type": "fp16"}, "ONNX Runtime decides the model's inputs"),
        ({"use_engine_cache": "maybe"}, '"maybe" is not true or false'),
        ({"shapes": "image=1x4"}, 'the model has no input "image"'),
        ({"dims": "batch=1"}, 'no dimension named "batch"'),
        ({"layer_precisions": "head*=fp32"}, 'no node of the model matches "head*"'),
    ],
)
def test_a_wrong_option_is_named(start, options, message):
    with pytest.raises(Exception, match=re.escape(message)):
        start(dense(), **options)


def test_the_cache_is_used_again_only_for_the_same_weights_and_options(start, tmp_path):
    x = {"x": normal(2, 4)}
    start(dense())
    (path,) = engines(tmp_path)
    written = path.stat().st_ino
    expect_agreement(start(dense()), dense(), x)
    assert (engines(tmp_path), path.stat().st_ino) == ([path], written)

    changed = onnx.numpy_helper.to_array(dense().graph.initializer[0]).copy()
    changed[0, 0] = -1
    expect_agreement(start(dense(changed)), dense(changed), x)
    start(dense(), precision="fp16")
    start(dense(normal(4, 3)), use_engine_cache=False)
    assert len(engines(tmp_path)) == 3


@pytest.mark.parametrize("kept_bytes", [0, 100, -1])
def test_a_damaged_cache_is_built_again(start, tmp_path, kept_bytes):
    start(dense())
    (path,) = engines(tmp_path)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    expect_agreement(start(dense()), dense(), {"x": normal(2, 4)})
    assert [port.name for port in temper.load(path, device="cpu").inputs] == ["x"]


def test_a_cache_that_cannot_be_written_costs_only_time(start, tmp_path):
    (tmp_path / "file").touch()
    expect_agreement(start(dense(), engine_cache=tmp_path / "file" / "engines"), dense(), {"x": normal(2, 4)})


@pytest.fixture
def torch(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    return pytest.importorskip("torch")


def bind(session, x, y):
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    return binding


@pytest.mark.skipif(RELEASE < (1, 30), reason="a CPU-only wheel copies what is bound as cuda")
def test_gpu_tensors_are_used_where_they_are_and_after_the_default_stream(start, torch):
    w = normal(4, 3)
    session = start(dense(w))
    x, y = torch.zeros(5, 4, device="cuda"), torch.zeros(5, 3, device="cuda")
    binding = bind(session, x, y)
    for value in (0.1, 0.2, 0.3, 0.4):
        torch.cuda._sleep(20_000_000)
        x.fill_(value)  # A copy from the time of binding would be stale.
        session.run_with_iobinding(binding)
        np.testing.assert_allclose(y.cpu(), np.tanh(np.full((5, 4), value) @ w), atol=1e-5)


@pytest.mark.parametrize("where", ["cuda", "cpu"])
def test_gpu_tensors_reach_an_engine_on_either_device_and_a_stream_of_the_callers(start, torch, where):
    w, stream = normal(4, 3), torch.cuda.Stream()
    session = start(dense(w), device=where, user_compute_stream=stream.cuda_stream)
    x, y = torch.randn(5, 4, device="cuda"), torch.zeros(5, 3, device="cuda")
    torch.cuda.synchronize()
    session.run_with_iobinding(bind(session, x, y))
    np.testing.assert_allclose(y.cpu(), np.tanh(x.cpu().numpy() @ w), atol=1e-5)
