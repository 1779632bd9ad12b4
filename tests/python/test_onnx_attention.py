"""The attention operators of ai.onnx and com.microsoft, against ONNX Runtime."""

import functools
import os
import random

import numpy as np
import pytest
from onnx_text import expect_contrib_results, expect_peer_results, normal, parse, ports_of, seeded  # noqa: F401

from temper import onnx_backend

FIRST_SEED, SEED_COUNT = map(int, os.environ.get("TEMPER_TEST_SEEDS", "0:25").split(":"))
QKV = "float[1,2,q,8] q, float[1,2,8,8] k, float[1,2,8,8] v"
RESULT = "float[1,2,q,8] y"


@pytest.fixture
def check(device):
    return functools.partial(expect_contrib_results, device)


def qkv(queries):
    return [normal(1, 2, queries, 8), normal(1, 2, 8, 8), normal(1, 2, 8, 8)]


def test_causal_attention_over_a_static_cache(device):
    model = parse(f"g ({QKV}, int64[1] n) => ({RESULT}) {{ y = Attention<is_causal=1>(q, k, v, , , , n) }}", 24)
    expect_peer_results(model, device, [*qkv(1), np.int64([6])], [*qkv(3), np.int64([5])])


def test_attention_with_a_sliding_window(device):
    model = parse(f"g ({QKV}) => ({RESULT}) {{ y = Attention<is_causal=1, left_window_size=2>(q, k, v) }}", 25)
    q, k, v = qkv(8)
    weights = np.triu(np.tril(np.exp(q @ k.swapaxes(2, 3) / np.sqrt(8))), -2)
    (y,) = onnx_backend.run_model(model, {"q": q, "k": k, "v": v}, device)
    np.testing.assert_allclose(y, weights / weights.sum(3, keepdims=True) @ v, atol=1e-5)


def test_attention_caps_its_scores_before_the_mask(device):
    model = parse(f"g ({QKV}, float[8,8] m) => ({RESULT}) {{ y = Attention<softcap=2.0>(q, k, v, m) }}", 23)
    expect_peer_results(model, device, [*qkv(8), 3 * normal(8, 8)])


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [[5, 3], [5, 4, 1, 0], [[1, 0, 1, 1, 1], [1, 1, 0, 1, 0]]])
def test_attention_with_projection_and_cache(check, mask, causal):
    check(
        f"y, present = Attention<num_heads=2, unidirectional={causal}>(x, w, b, mask, past)",
        {"w": normal(6, 24), "b": normal(24)},
        x=normal(2, 3, 6),
        mask=np.int32(mask),
        past=normal(2, 2, 2, 2, 4),
    )


def test_multi_head_attention_with_biases_and_cache(check):
    check(
        "y, keys, values, scores = MultiHeadAttention<num_heads=2, scale=0.3>(q, k, v, b, mask, extra, past_k, past_v)",
        {"b": normal(24)},
        q=normal(2, 3, 8),
        k=normal(2, 3, 8),
        v=normal(2, 3, 8),
        mask=np.int32([[0, 1, 1, 1, 1], [1, 1, 0, 1, 0]]),
        extra=normal(1, 2, 3, 5),
        past_k=normal(2, 2, 2, 4),
        past_v=normal(2, 2, 2, 4),
    )


@pytest.mark.parametrize(
    "options",
    [
        "scale=0.2",
        "do_rotary=1",
        "do_rotary=1, rotary_interleaved=1",
        "local_window_size=2",
        "local_window_size=0",
        "local_window_size=0, softcap=1.5",
        "softcap=1.5",
        "smooth_softmax=1",
        "causal=0",
    ],
)
@pytest.mark.parametrize(
    ("length", "past", "totals"), [(4, 0, [4, 4]), (1, 4, [5, 3]), (2, 3, [5])], ids=["prompt", "token", "more"]
)
def test_group_query_attention(check, options, length, past, totals):
    batch = len(totals)
    check(
        f"y, ks, vs = GroupQueryAttention<num_heads=4, kv_num_heads=2, {options}>(q, k, v, pk, pv, n, total, c, s)",
        {"c": normal(8, 8), "s": normal(8, 8)},
        q=normal(batch, length, 64),
        k=normal(batch, length, 32),
        v=normal(batch, length, 32),
        pk=normal(batch, 2, past, 16),
        pv=normal(batch, 2, past, 16),
        n=np.int32(totals) - 1,
        total=np.array(max(totals), np.int32),
    )


@pytest.mark.parametrize("positions", [[2], [[0, 4, 1], [5, 5, 2]]])
@pytest.mark.parametrize("options", ["interleaved=1", "num_heads=1, rotary_embedding_dim=8"])
def test_rotary_embedding(check, options, positions):
    tables = {"c": normal(6, 4), "s": normal(6, 4)}
    check(f"y = RotaryEmbedding<{options}>(x, p, c, s)", tables, x=normal(2, 3, 16), p=np.int64(positions))


@pytest.mark.parametrize(("queries", "keys", "past"), [(3, 5, 0), (5, 3, 0), (1, 4, 0), (2, 4, 2), (3, 1, 2)])
def test_unidirectional_attention_with_unequal_lengths(check, queries, keys, past):
    check(
        'y, keys, values = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", "", "", past_k, past_v)',
        q=normal(2, queries, 8),
        k=normal(2, keys, 8),
        v=normal(2, keys, 8),
        past_k=normal(2, 2, past, 4),
        past_v=normal(2, 2, past, 4),
    )


@pytest.fixture(params=range(FIRST_SEED, FIRST_SEED + SEED_COUNT))
def dice(request):
    """`TEMPER_TEST_SEEDS=first:count` makes a longer run."""
    np.random.seed(request.param)
    return random.Random(request.param)


def some_of(dice, **choices):
    """Each attribute is left out, or has one of its values."""
    return {name: dice.choice(values) for name, values in choices.items() if dice.random() < 0.4}


def call(op, attributes, operands):
    """The node's text, and its inputs. An operand that is None is left out."""
    names = ", ".join(name if value is not None else '""' for name, value in operands.items())
    settings = ", ".join(f"{name}={value}" for name, value in attributes.items())
    return f"{op}<{settings}>({names})", {name: value for name, value in operands.items() if value is not None}


def maybe(dice, value):
    return value if dice.random() < 0.4 else None


def padding_mask(dice, batch, length, total):
    """Each query keeps its first key: where all are hidden, the result is the rounding of `score - 10000`."""
    if dice.random() < 0.3:
        return np.random.randint(1, total + 1, batch, np.int32)
    mask = np.random.randint(0, 2, dice.choice([(batch, total), (batch, length, total)]), np.int32)
    mask[..., 0] = 1
    return mask


def test_random_attention(dice, device):
    pytest.importorskip("onnxruntime", minversion="1.32")  # Older ones have no windows.
    batch, length, added, shared = (dice.randint(1, most) for most in (3, 5, 6, 2))
    cache = dice.choice([None, "past", "static"])
    past = dice.randint(1, 4) if cache == "past" else 0
    heads = shared * dice.randint(1, 2)
    shape = (dice.choice([1, batch]), dice.choice([1, heads]), length, past + added)[dice.choice([0, 2]) :]
    attributes = {"is_causal": dice.randint(0, 1)} | some_of(
        dice, scale=[0.7], softcap=[1.5], left_window_size=[-1, 0, 2], right_window_size=[-1, 0, 1]
    )
    operands = {
        "q": normal(batch, heads, length, 8),
        "k": normal(batch, shared, added, 8),
        "v": normal(batch, shared, added, 4),
        "mask": maybe(dice, dice.choice([normal(*shape), normal(*shape) < 1])),
        "past_k": normal(batch, shared, past, 8) if past else None,
        "past_v": normal(batch, shared, past, 4) if past else None,
        "lengths": np.random.randint(1, added + 1, batch, np.int64) if cache == "static" else None,
    }
    node, inputs = call("Attention", attributes, operands)
    outputs = ["y", "keys", "values"] if past else ["y"]
    results = ", ".join(f"float[?,?,?,?] {name}" for name in outputs)
    model = parse(f"g ({ports_of(inputs)}) => ({results}) {{ {', '.join(outputs)} = {node} }}", 25)
    expect_peer_results(model, device, inputs.values())


def test_random_projected_attention(dice, check):
    batch, length, heads, past = dice.randint(1, 3), dice.randint(1, 5), dice.randint(1, 3), dice.choice([0, 0, 3])
    width = 4 * heads
    value_width = width if past else dice.choice([width, 2 * width])
    attributes = {"num_heads": heads} | some_of(dice, unidirectional=[1], scale=[0.7], mask_filter_value=[-2.0, -1e9])
    if value_width != width:
        attributes["qkv_hidden_sizes"] = [width, width, value_width]
    operands = {
        "x": normal(batch, length, 6),
        "w": normal(6, 2 * width + value_width) / 2,
        "b": normal(2 * width + value_width),
        "mask": maybe(dice, padding_mask(dice, batch, length, past + length)),
        "past": normal(2, batch, heads, past, 4) if past else None,
        "extra": None
        if past
        else maybe(dice, normal(dice.choice([1, batch]), dice.choice([1, heads]), length, length)),
    }
    node, inputs = call("Attention", attributes, operands)
    check(f"{'y, present' if past else 'y'} = {node}", **inputs)


def test_random_multi_head_attention(dice, check):
    batch, length, heads, past = dice.randint(1, 3), dice.randint(1, 5), dice.randint(1, 3), dice.choice([0, 0, 3])
    added = dice.choice([length, dice.randint(1, 6)])
    shape = (batch, heads, added, 4) if not past and dice.random() < 0.3 else (batch, added, 4 * heads)
    attributes = {"num_heads": heads} | some_of(dice, unidirectional=[1], scale=[0.7], mask_filter_value=[-2.0, -1e9])
    operands = {
        "q": normal(batch, length, 4 * heads),
        "k": normal(*shape),
        "v": normal(*shape),
        "b": maybe(dice, normal(12 * heads)),
        "mask": maybe(dice, padding_mask(dice, batch, length, past + added)),
        "extra": maybe(dice, normal(dice.choice([1, batch]), dice.choice([1, heads]), length, past + added)),
        "past_k": normal(batch, heads, past, 4) if past else None,
        "past_v": normal(batch, heads, past, 4) if past else None,
    }
    node, inputs = call("MultiHeadAttention", attributes, operands)
    check(f"{'y, keys, values, scores' if past else 'y'} = {node}", **inputs)


def test_random_group_query_attention(dice, check):
    batch, length, past = dice.choice([(dice.randint(1, 3), dice.randint(1, 5), 0), (3, 1, 4), (1, 3, 2)])
    shared = dice.randint(1, 2)
    heads, total = shared * dice.randint(1, 2), past + length
    totals = [total, *(dice.randint(1, total) if past else total for _ in range(batch - 1))]
    attributes = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": dice.randint(0, 1)} | some_of(
        dice, scale=[0.2], softcap=[1.5], local_window_size=[-1, 0, 1, 3], rotary_interleaved=[1], smooth_softmax=[1]
    )
    is_packed = dice.random() < 0.3
    added = 0 if past and not is_packed and dice.random() < 0.2 else length  # It shares another layer's cache.
    stored = total - added
    is_stored = (np.arange(stored) < np.c_[totals] - added)[:, None, :, None]
    pairs = dice.choice([8, 16])
    operands = {
        "q": normal(batch, length, 32 * (heads + 2 * shared * is_packed)),
        "k": None if is_packed else normal(batch, added, 32 * shared),
        "v": None if is_packed else normal(batch, added, 32 * shared),
        "past_k": normal(batch, shared, stored, 32) * is_stored,
        "past_v": normal(batch, shared, stored, 32) * is_stored,
        "n": np.int32(totals) - 1,
        "total": np.array(total, np.int32),
        "cosines": normal(16, pairs) / 2,
        "sines": normal(16, pairs) / 2,
        "positions": maybe(dice, np.random.randint(0, 9, (batch, length), np.int64)),
        "extra": maybe(dice, normal(dice.choice([1, batch]), dice.choice([1, heads]), length, total)),
        "sinks": maybe(dice, normal(heads)),
    }
    node, inputs = call("GroupQueryAttention", attributes, operands)
    check(f"y, keys, values = {node}", **inputs)


def test_random_rotary_embedding(dice, check):
    batch, length, heads, rotated = dice.randint(1, 3), dice.randint(1, 4), dice.randint(1, 3), dice.choice([4, 8])
    attributes = {"num_heads": heads, "rotary_embedding_dim": rotated} | some_of(
        dice, interleaved=[1], scale=[2.0], is_packed_batching=[1]
    )
    operands = {
        "x": dice.choice([normal(batch, length, 8 * heads), normal(batch, heads, length, 8)]),
        "positions": np.random.randint(0, 5, dice.choice([1, (batch, length)]), np.int64),
        "cosines": normal(9, rotated // 2),
        "sines": normal(9, rotated // 2),
    }
    node, inputs = call("RotaryEmbedding", attributes, operands)
    check(f"y = {node}", **inputs)


def test_random_quantised_attention(dice, check):
    batch, length, heads, past = dice.randint(1, 3), dice.randint(1, 5), dice.randint(1, 3), dice.choice([0, 0, 3])
    attributes = {"num_heads": heads} | some_of(dice, unidirectional=[1], scale=[0.7], mask_filter_value=[-2.0])
    weight_shape = dice.choice([(), (12 * heads,)])
    operands = {
        "x": np.random.randint(0, 256, (batch, length, 6), np.uint8),
        "w": np.random.randint(0, 256, (6, 12 * heads), np.uint8),
        "b": normal(12 * heads),
        "x_scale": np.array(0.01, np.float32),
        "w_scale": np.float32(np.random.uniform(0.002, 0.006, weight_shape)),
        "mask": maybe(dice, padding_mask(dice, batch, length, past + length)),
        "x_zero": np.array(120, np.uint8),
        "w_zero": np.random.randint(120, 136, weight_shape, np.uint8),
        "past": normal(2, batch, heads, past, 4) if past else None,
    }
    node, inputs = call("QAttention", attributes, operands)
    check(f"{'y, present' if past else 'y'} = {node}", **inputs)


def test_a_first_prompt_counts_on_from_its_first_position(check):
    check(
        "y, ks, vs = GroupQueryAttention<num_heads=1, kv_num_heads=1, do_rotary=1>(q, k, v, , , n, total, c, s, ids)",
        {"c": normal(12, 8), "s": normal(12, 8)},
        q=normal(2, 3, 16),
        k=normal(2, 3, 16),
        v=normal(2, 3, 16),
        n=np.int32([2, 1]),
        total=np.array(3, np.int32),
        ids=np.int64([[4, 9, 2], [7, 1, 5]]),
    )
