"""Many sequences in a paged KV cache, against NumPy's attention over each whole sequence."""

import itertools
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import temper


@dataclass(frozen=True)
class Layer:
    heads: int = 4
    kv_heads: int = 2
    size: int = 16
    value_size: int = 16
    window: int = 0
    softcap: float = 0.0
    has_sinks: bool = False

    @property
    def sinks(self):
        return np.linspace(-2, 3, self.heads, dtype=np.float32) if self.has_sinks else None

    @property
    def shapes(self):
        return {"q": (self.heads, self.size), "k": (self.kv_heads, self.size), "v": (self.kv_heads, self.value_size)}

    def inputs(self, network, tokens="tokens"):
        return [network.input(name, np.float32, [tokens, *shape]) for name, shape in self.shapes.items()]

    def add(self, network, q, k, v, name="y"):
        options = {"window": self.window, "softcap": self.softcap}
        return network.add("temper::PagedAttention", q, k, v, self.sinks, name=name, **options)

    def network(self):
        network = temper.Network()
        network.mark_output(self.add(network, *self.inputs(network)))
        return network

    def tokens(self, count, seed=0):
        random = np.random.default_rng(seed)
        return {name: random.standard_normal((count, *shape), np.float32) for name, shape in self.shapes.items()}

    def expected(self, q, k, v):
        k, v = (np.repeat(x.astype(np.float64), self.heads // self.kv_heads, 1) for x in (k, v))
        scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) / np.sqrt(self.size)
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        age = np.subtract.outer(np.arange(len(q)), np.arange(len(q)))
        weights = np.exp(scores) * ((age >= 0) & (age < (self.window or len(q))))
        total = weights.sum(2, keepdims=True) + (np.exp(self.sinks)[:, None, None] if self.has_sinks else 0)
        return (weights / total @ v.transpose(1, 0, 2)).transpose(1, 0, 2)


PLAIN = Layer()
LAYERS = {
    "grouped": Layer(9, 3, 64, 64),
    "ungrouped": Layer(2, 2, 32, 32),
    "odd-sizes": Layer(7, 1, 13, 21),
    "wide-group": Layer(50, 1, 4, 1),
    "window": Layer(window=70),
    "window-of-one": Layer(window=1),
    "everything": Layer(8, 2, 24, 40, window=300, softcap=1.5, has_sinks=True),
}
# The tokens that each of three sequences gets in each run. They cross the ends of blocks and of spans of keys.
SCHEDULE = [(250, 0, 1), (5, 31, 1), (1, 1, 0), (1, 1, 40), (1, 0, 0), (270, 1, 1), (1, 1, 1), (3, 0, 0)]
LENGTHS = [sum(counts) for counts in zip(*SCHEDULE, strict=True)]


def build(network, device="cpu", **options):
    return temper.build(network, device=device, time_budget=0, **options)


def rows(tokens, start, end=None):
    return {name: value[start:end] for name, value in tokens.items()}


def run_schedule(context, sequences, schedule):
    """Gives each sequence's results, in one piece."""
    numbers = [context.open_sequence() for _ in sequences]
    results = [[] for _ in sequences]
    for counts in schedule:
        chosen = [index for index, count in enumerate(counts) if count]
        starts = [context.sequence_length(number) for number in numbers]
        parts = [rows(sequences[i], starts[i], starts[i] + counts[i]) for i in chosen]
        packed = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        y = context.run(packed, sequences={numbers[i]: counts[i] for i in chosen})["y"]
        for i, part in zip(chosen, np.split(y, np.cumsum([counts[i] for i in chosen])[:-1]), strict=True):
            results[i].append(part)
    return [np.concatenate(parts) for parts in results]


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(scope="module")
def engine(device):
    return build(PLAIN.network(), device)


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [*((name, "fp32", 1e-5) for name in LAYERS), ("everything", "fp16", 3e-3), ("odd-sizes", "bf16", 3e-2)],
)
def test_prompts_and_single_tokens_share_runs(name, precision, tolerance, device):
    layer = LAYERS[name]
    sequences = [layer.tokens(length, seed) for seed, length in enumerate(LENGTHS)]
    context = build(layer.network(), device, precision=precision).create_context()
    for actual, tokens in zip(run_schedule(context, sequences, SCHEDULE), sequences, strict=True):
        assert_close(actual, layer.expected(**tokens), tolerance)


@pytest.mark.parametrize("name", ["grouped", "odd-sizes", "everything"])
def test_a_cpu_gives_the_same_bits_whatever_the_neighbours_the_chunks_and_the_threads(name):
    layer = LAYERS[name]
    sequences = [layer.tokens(length, seed) for seed, length in enumerate(LENGTHS)]
    at_once = build(layer.network(), threads=1).run(sequences[0])["y"]
    for threads in 2, 5:
        context = build(layer.network(), threads=threads).create_context()
        np.testing.assert_array_equal(run_schedule(context, sequences, SCHEDULE)[0], at_once)
        np.testing.assert_array_equal(run_schedule(context, sequences[:1], [(500,), *[(1,)] * 32])[0], at_once)


@pytest.mark.parametrize(
    ("layer", "precision", "tolerance"),
    [
        (Layer(8, 2, 64, 64), "fp16", 3e-3),
        (Layer(7, 1, 128, 128, window=1500, has_sinks=True), "bf16", 3e-2),
        (Layer(2, 1, 256, 256, softcap=3), "fp16", 3e-3),
        (Layer(4, 2, 24, 40), "fp32", 1e-5),
        (Layer(1, 1, 8, 1030), "fp32", 1e-5),
    ],
)
def test_a_gpu_splits_long_sequences_alike_whatever_the_neighbours(layer, precision, tolerance, device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    engine = build(layer.network(), device, precision=precision)
    sequences = [layer.tokens(2307 if seed == 0 else 3, seed) for seed in range(150)]
    schedule = [(255,), (1,), (1,), (2047,), (1,), (1,), (1,)]
    (alone,) = run_schedule(engine.create_context(), sequences[:1], schedule)
    assert_close(alone, layer.expected(**sequences[0]), tolerance)
    crowded = [(*counts, *[others] * 149) for counts, others in zip(schedule, (0, 0, 0, 0, 2, 1, 0), strict=True)]
    np.testing.assert_array_equal(run_schedule(engine.create_context(), sequences, crowded)[0], alone)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3)])
def test_rows_that_a_token_does_not_see_may_be_nan(precision, tolerance, device):
    layer = Layer(window=3)
    context = build(layer.network(), device, precision=precision).create_context()
    context.run({name: value * np.nan for name, value in layer.tokens(100).items()})
    context.reset_states()
    tokens = layer.tokens(40)
    expected = layer.expected(**tokens)
    tokens["k"][10] = tokens["v"][20] = expected[10:13] = expected[20:23] = np.nan
    y = [context.run(rows(tokens, *ends))["y"] for ends in itertools.pairwise([0, 22, 23, 24, 40])]
    assert_close(np.concatenate(y), expected, tolerance)


def test_a_full_cache_is_an_error_that_changes_nothing(engine):
    context = engine.create_context()
    assert context.kv_cache == temper.KvCacheUsage(32, 32 * 2 * (16 + 16) * 4, 0, 0)
    context.reserve_kv_cache(65)
    first, second = context.open_sequence(), context.open_sequence()
    tokens = PLAIN.tokens(80)
    context.run(rows(tokens, 0, 60), sequences={first: 60})
    with pytest.raises(temper.Error, match=r"is full: this needs 2 more of its 3 blocks .* but 1 are free") as error:
        context.run(rows(tokens, 60, 71), sequences={second: 1, first: 10})
    assert error.value.code == "out_of_memory"
    assert (context.sequence_length(first), context.sequence_length(second), context.kv_cache.free_blocks) == (60, 0, 1)
    with pytest.raises(temper.Error, match="cannot shrink below 64 tokens"):
        context.reserve_kv_cache(32)
    context.reserve_kv_cache(128)
    assert_close(context.run(rows(tokens, 60), sequences={first: 20})["y"], PLAIN.expected(**tokens)[60:])
    context.free_sequence(first)
    assert context.kv_cache.free_blocks == 4
    context.reserve_kv_cache(1)
    assert context.kv_cache.blocks == 1


def test_freed_and_truncated_blocks_serve_other_sequences(engine):
    context = engine.create_context()
    context.reserve_kv_cache(7 * 32)
    kept, freed, later = (context.open_sequence() for _ in range(3))
    tokens, others = PLAIN.tokens(100), PLAIN.tokens(96, seed=1)
    context.run(others, sequences={freed: 96})
    spoiled = {name: np.concatenate([tokens[name][:33], others[name][:67]]) for name in tokens}
    context.run(spoiled, sequences={kept: 100})
    context.truncate_sequence(kept, 33)
    assert context.kv_cache.free_blocks == 2
    context.free_sequence(freed)
    assert_close(context.run(others, sequences={later: 96})["y"], PLAIN.expected(**others))
    assert_close(context.run(rows(tokens, 33), sequences={kept: 67})["y"], PLAIN.expected(**tokens)[33:])


def test_a_run_that_fails_after_attention_leaves_the_sequences_as_they_were(device):
    network = temper.Network()
    attended = PLAIN.add(network, *PLAIN.inputs(network), name="all")
    network.mark_output(network.add("Gather", attended, network.input("pick", np.int64, []), name="y"))
    context = build(network, device).create_context()
    sequence, tokens = context.open_sequence(), PLAIN.tokens(40)
    context.run(rows(tokens, 0, 30) | {"pick": 0}, sequences={sequence: 30})
    before = context.kv_cache
    with pytest.raises(temper.Error, match="99"):
        context.run(PLAIN.tokens(10, seed=1) | {"pick": 99}, sequences={sequence: 10})
    assert (context.sequence_length(sequence), context.kv_cache) == (30, before)
    y = context.run(rows(tokens, 30) | {"pick": 9}, sequences={sequence: 10})["y"]
    assert_close(y, PLAIN.expected(**tokens)[-1])


def test_misuse_is_named(engine, digits):
    context = engine.create_context()
    sequence, freed = context.open_sequence(), context.open_sequence()
    context.free_sequence(freed)
    for batch, message in [
        ({sequence: 2}, "the inputs have 3 tokens, but the sequences of the batch are given 2"),
        ({sequence: 0}, "is given 0 tokens"),
        ({freed: 3}, "has been freed"),
        ({77: 3}, "was not opened in this context"),
        ({}, "sequences are given as a dict"),
    ]:
        with pytest.raises(temper.Error, match=message):
            context.run(PLAIN.tokens(3), sequences=batch)
    with pytest.raises(temper.Error, match="has 0 tokens, so it cannot be truncated to 1"):
        context.truncate_sequence(sequence, 1)
    with pytest.raises(temper.Error, match="holds 1 to"):
        context.reserve_kv_cache(0)
    with pytest.raises(temper.Error, match="has no paged KV cache"):
        build(digits).create_context().open_sequence()


@pytest.mark.parametrize(
    ("layer", "message"),
    [(Layer(3, 2), "3 query heads cannot share 2"), (Layer(window=-1), "the window is -1"), (Layer(size=0), "fixed")],
)
def test_bad_layers_are_refused(layer, message):
    with pytest.raises(temper.Error, match=message):
        layer.network()


def test_a_branch_cannot_have_a_cache():
    network = temper.Network()
    operands, condition = PLAIN.inputs(network), network.input("condition", np.bool_, [])
    with pytest.raises(temper.Error, match="cannot be inside a branch or a loop"):
        attending, skipping = network.subgraph(), network.subgraph()
        attending.mark_output(PLAIN.add(attending, *operands))
        skipping.mark_output(skipping.add("Neg", operands[0]))
        network.mark_output(network.add("If", condition, then_branch=attending, else_branch=skipping))
        build(network)


def test_the_contexts_own_sequence_is_a_state_like_any_other(engine, device):
    loaded = temper.load(engine.serialize(), device=device)
    assert [(state.name, state.shape) for state in loaded.states] == [
        ("kv_cache.0.keys", ("length", 2, 16)),
        ("kv_cache.0.values", ("length", 2, 16)),
    ]
    tokens = PLAIN.tokens(50)
    expected = PLAIN.expected(**tokens)
    for _ in range(2):
        assert_close(loaded.run(tokens)["y"], expected)
    context, other = loaded.create_context(), engine.create_context()
    assert context.run(rows(tokens, 0, 0))["y"].shape == (0, 4, 16)
    context.run(rows(tokens, 0, 45))
    context.run(PLAIN.tokens(5, seed=1), sequences={context.open_sequence(): 5})
    states = context.read_states()
    np.testing.assert_array_equal(states["kv_cache.0.keys"], tokens["k"][:45])
    np.testing.assert_array_equal(states["kv_cache.0.values"], tokens["v"][:45])
    other.write_states(states)
    for each in context, other:
        assert_close(each.run(rows(tokens, 45))["y"], expected[45:])
    assert "paged_attention" in [step.kind for step in loaded.profile()]


def test_layers_profiles_and_other_states_work_together(device):
    network = temper.Network()
    q, k, v = PLAIN.inputs(network)
    second = Layer(window=5)
    network.mark_output(second.add(network, PLAIN.add(network, q, k, v, name="first"), v, k))
    network.mark_output(network.add("Add", network.input("runs", np.float32, []), np.float32(1), name="next"))
    profiles = [temper.Profile(dims={"tokens": sizes}) for sizes in ((1, 1, 1), (1, 16, 64))]
    context = build(network, device, profiles=profiles, states={"next": "runs"}).create_context()
    tokens = PLAIN.tokens(45)
    y = [context.run(rows(tokens, *ends))["y"] for ends in itertools.pairwise([0, 31, 32, 33, 45])]
    assert_close(np.concatenate(y), second.expected(PLAIN.expected(**tokens), tokens["v"], tokens["k"]))
    assert context.read_states()["runs"] == 4
    with pytest.raises(temper.Error, match="holds only one sequence"):
        context.run(tokens, sequences={context.open_sequence(): 45})


def test_a_refitted_engine_keeps_its_cache(device):
    network = temper.Network()
    q, k, v = PLAIN.inputs(network)
    network.mark_output(PLAIN.add(network, network.add("Mul", q, network.weight(np.arange(16, dtype="f"), "w")), k, v))
    refitted = build(network, device, refittable=True).refit({"w": np.linspace(0, 1, 16, dtype="f")})
    tokens = PLAIN.tokens(40)
    expected = PLAIN.expected(tokens["q"] * np.linspace(0, 1, 16), tokens["k"], tokens["v"])
    assert_close(refitted.run(tokens)["y"], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_cpu_touches_only_the_blocks_that_are_used():
    def resident_kib():
        return int(re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    network = temper.Network()
    q, k, v = PLAIN.inputs(network)
    for index in range(30):
        q = PLAIN.add(network, q, k, v, name=f"y{index}")
    network.mark_output(q)
    context = build(network).create_context()
    context.run(PLAIN.tokens(40))
    before = resident_kib()
    context.reserve_kv_cache(32768)  # 240 MiB
    context.run(PLAIN.tokens(40))
    assert resident_kib() - before < 60 * 1024


# ---- Rotary embeddings. Each form is written once, and runs both in NumPy and on a network.


class InNumpy:
    def cut(self, x, start, end, step=1):
        return x[..., start:end:step]

    def op(self, name, *inputs):
        return {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative}[name](*inputs)

    def join(self, *parts):
        return np.concatenate(parts, -1)

    def reshape(self, x, *tail):
        return x.reshape(*x.shape[:2], *tail)

    def swap(self, x):
        return x.transpose(1, 0, 2)


class OnNetwork:
    def __init__(self, network):
        self.op = network.add

    def cut(self, x, start, end, step=1):
        return self.op("Slice", x, *(np.array([each]) for each in (start, end, -1, step)))

    def join(self, *parts):
        return self.op("Concat", *parts, axis=-1)

    def reshape(self, x, *tail):
        return self.op("Reshape", x, np.array([0, 0, *tail]))

    def swap(self, x):
        return self.op("Transpose", x, perm=[1, 0, 2])


def rotate_half(m, x, cos, sin, size=16, sign="Neg"):
    x, cos, sin = m.swap(x), m.swap(m.cut(cos, 0, size)), m.swap(m.cut(sin, 0, size))
    second = m.cut(x, size // 2, size)
    turned = m.join(m.op(sign, second) if sign else second, m.cut(x, 0, size // 2))
    return m.swap(m.op("Add", m.op("Mul", x, cos), m.op("Mul", turned, sin)))


def by_pairs(m, a, b, cos, sin):
    cos, sin = m.cut(cos, 0, 8), m.cut(sin, 0, 8)
    first = m.op("Sub", m.op("Mul", a, cos), m.op("Mul", b, sin))
    return first, m.op("Add", m.op("Mul", sin, a), m.op("Mul", b, cos))


def interleaved(m, x, cos, sin):
    parts = by_pairs(m, m.cut(x, 0, 16, 2), m.cut(x, 1, 16, 2), cos, sin)
    return m.reshape(m.join(*(m.reshape(part, 8, 1) for part in parts)), 16)


ROTATIONS = {
    "llama": (rotate_half, "halves"),
    "partial": (lambda m, x, *tables: m.join(rotate_half(m, m.cut(x, 0, 6), *tables, 6), m.cut(x, 6, 16)), "halves"),
    "half-tables": (lambda m, x, *tables: m.join(*by_pairs(m, m.cut(x, 0, 8), m.cut(x, 8, 16), *tables)), "halves"),
    "interleaved": (interleaved, "interleaved"),
    "no-sign": (lambda *operands: rotate_half(*operands, sign=None), None),
    "moved": (lambda m, x, *tables: m.join(*by_pairs(m, m.cut(x, 0, 16, 2), m.cut(x, 1, 16, 2), *tables)), None),
}


def rotating_network(rotate, tokens="tokens", keys_swap_tables=False):
    network = temper.Network()
    q, k, v = PLAIN.inputs(network, tokens)
    tables = [network.input(name, np.float32, [tokens, 1, 16]) for name in ("cos", "sin")]
    m = OnNetwork(network)
    rotated_keys = rotate(m, k, *(tables[::-1] if keys_swap_tables else tables))
    network.mark_output(PLAIN.add(network, rotate(m, q, *tables), rotated_keys, v))
    return network


@pytest.mark.parametrize(
    ("name", "tokens", "keys_swap_tables"),
    [*((name, "tokens", False) for name in ROTATIONS), ("llama", 1, False), ("llama", "tokens", True)],
)
def test_rotary_embeddings_are_fused_and_near_misses_are_not(name, tokens, keys_swap_tables, device):
    rotate, form = ROTATIONS[name]
    engine = build(rotating_network(rotate, tokens, keys_swap_tables), device)
    assert re.findall(r"rotary=(halves|interleaved)", engine.portable_graph_text()) == (
        [form] if form and not keys_swap_tables else []
    )
    given = PLAIN.tokens(40)
    tables = list(np.random.default_rng(1).uniform(-1, 1, (2, 40, 1, 16)).astype(np.float32))
    q = rotate(InNumpy(), given["q"], *tables)
    k = rotate(InNumpy(), given["k"], *(tables[::-1] if keys_swap_tables else tables))
    given["cos"], given["sin"] = tables
    context, step = engine.create_context(), 1 if tokens == 1 else 20
    y = [context.run(rows(given, at, at + step))["y"] for at in range(0, 40, step)]
    assert_close(np.concatenate(y), PLAIN.expected(q, k, given["v"]))


def test_a_rotary_embedding_with_transposed_tables_is_fused(device):
    network = temper.Network()
    q, k, v = PLAIN.inputs(network)
    tables = [network.add("Transpose", network.input(name, np.float32, [16, 1, "tokens"])) for name in ("cos", "sin")]
    network.mark_output(PLAIN.add(network, *(rotate_half(OnNetwork(network), x, *tables) for x in (q, k)), v))
    engine = build(network, device)
    assert "rotary=halves" in engine.portable_graph_text()
    given, (cos, sin) = PLAIN.tokens(5), np.random.default_rng(1).uniform(-1, 1, (2, 5, 1, 16)).astype(np.float32)
    expected = PLAIN.expected(*(rotate_half(InNumpy(), given[name], cos, sin) for name in "qk"), given["v"])
    assert_close(engine.run(given | {"cos": cos.T, "sin": sin.T})["y"], expected)


def test_each_plan_of_a_gpu_keeps_to_its_profile(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    network = temper.Network()
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
    rows_of_y = network.add("Relu", network.add("Flatten", PLAIN.add(network, *PLAIN.inputs(network), name="heads")))
    network.mark_output(network.add("MatMul", rows_of_y, weights, name="y"))
    profiles = [temper.Profile(dims={"tokens": sizes}) for sizes in ((1, 1, 1), (1, 16, 300))]
    built = build(network, device, profiles=profiles, precision="fp16")
    assert "gemv" in [step.tactic for step in built.steps(0)]
    context, tokens = temper.load(built.serialize(), device=device, strict=True).create_context(), PLAIN.tokens(45)
    y = [context.run(rows(tokens, *ends))["y"] for ends in itertools.pairwise([0, 31, 32, 33, 45])]
    assert_close(np.concatenate(y), PLAIN.expected(**tokens).reshape(45, 64).clip(0) @ weights, 5e-3)


def test_a_rotated_key_that_overflows_fp16_is_an_error(device):
    given = PLAIN.tokens(3)
    given["cos"] = given["sin"] = np.full((3, 1, 16), np.sqrt(0.5), np.float32)
    engine = build(rotating_network(rotate_half), device, precision="fp16")
    assert "rotary=halves" in engine.portable_graph_text()
    assert np.isfinite(engine.run(given)["y"]).all()
    given["k"][1] = 50000
    for tokens in given, rows(given, 1, 2):
        with pytest.raises(temper.Error, match="overflow"):
            engine.run(tokens)


def test_it_compiles_for_a_gpu(cli, tmp_path):
    if not re.search(r"NVRTC +\d", cli("doctor").stdout):
        pytest.skip("needs NVRTC")
    (tmp_path / "model.onnx").write_bytes(rotating_network(rotate_half).serialize())
    assert "dropped" not in cli("build", "model.onnx", "-o", "e", "--target", "sm_90", "--precision", "fp16").stderr
    # The file's portable graph serves any other device.
    assert "paged_attention" in [step.kind for step in temper.load(tmp_path / "e", device="cpu").steps()]
