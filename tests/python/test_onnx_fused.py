"""The operators of com.microsoft, against ONNX Runtime. Attention has a file of its own."""

import functools

import numpy as np
import pytest
from ml_dtypes import int4
from onnx_text import expect_contrib_results, expect_peer_results, normal, parse, peer_session, ports_of, seeded  # noqa: F401

import temper
from temper import onnx_backend


@pytest.fixture
def check(device):
    return functools.partial(expect_contrib_results, device)


@pytest.mark.parametrize("call", ["Gelu(x)", "BiasGelu(x, b)", "FastGelu(x, b)", "QuickGelu<alpha=1.5>(x)"])
def test_gelu_variants(check, call):
    check(f"y = {call}", {"b": normal(8)}, x=normal(2, 3, 8))


@pytest.mark.parametrize(
    "call", ["SkipLayerNormalization(x, skip, g, b, c)", "SkipSimplifiedLayerNormalization(x, skip, g, c)"]
)
def test_skip_norms(check, call):
    check(
        f'y, "", "", sum = {call}',
        {"g": normal(8), "b": normal(8), "c": normal(8)},
        x=normal(2, 3, 8),
        skip=normal(2, 3, 8),
    )


def test_embeddings(check):
    weights = {"words": normal(9, 8), "places": normal(6, 8), "kinds": normal(2, 8), "g": normal(8), "b": normal(8)}
    check(
        "y, lengths, sum = EmbedLayerNormalization(ids, segments, words, places, kinds, g, b, mask)",
        weights,
        ids=np.int32([[1, 8, 3], [0, 2, 2]]),
        segments=np.int32([[0, 0, 1], [0, 1, 1]]),
        mask=np.int32([[1, 1, 0], [1, 1, 1]]),
    )


def test_convolution_with_residual_and_activation(check):
    node = 'y = FusedConv<pads=[1,1,1,1], activation="Clip", activation_params=[-1.0,2.0]>(x, w, b, z)'
    check(node, {"w": normal(4, 3, 3, 3), "b": normal(4)}, x=normal(1, 3, 5, 5), z=normal(1, 4, 5, 5))


@pytest.mark.parametrize("flags", ["transA=1", "transB=1", "transBatchA=1, transA=1", "transBatchB=1"])
def test_transposing_product(check, flags):
    check(f"y = FusedMatMul<alpha=0.5, {flags}>(a, b)", a=normal(3, 3, 3, 3), b=normal(3, 3, 3, 3))


@pytest.mark.parametrize(("bits", "k"), [(4, 48), (4, 40), (8, 32)])
@pytest.mark.parametrize("zeros", ['""', "packed", "real"])
def test_block_quantised_product(check, bits, k, zeros):
    if (bits, zeros) == (8, "real"):
        pytest.skip("ONNX Runtime lacks this combination")
    blocks = -(-k // 16)
    weights = {
        "w": np.random.randint(0, 256, (5, blocks, 2 * bits), np.uint8),
        "s": normal(5 * blocks) / 2**bits,
        "packed": np.random.randint(0, 256, 5 * -(-blocks * bits // 8), np.uint8),
        "real": normal(5 * blocks) + 8,
    }
    check(f"y = MatMulNBits<K={k}, N=5, bits={bits}, block_size=16>(x, w, s, {zeros})", weights, x=normal(2, 3, k))


def test_dynamically_quantised_product(check):
    weights = {
        "w": np.random.randint(0, 256, (8, 5), np.uint8),
        "s": normal(5) / 99,
        "z": np.uint8([1, 90, 128, 200, 7]),
        "b": normal(5),
    }
    check("y = DynamicQuantizeMatMul(x, w, s, z, b)", weights, x=normal(2, 3, 8))


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(x, s, z, w, t, z, t, z)",
        "QLinearMul(x, s, z, w, t, z, s, z)",
        "QLinearSigmoid(x, s, z, t, z)",
        "QLinearLeakyRelu<alpha=0.3>(x, s, z, t, z)",
        "QLinearGlobalAveragePool<channels_last=0>(x, s, z, t, z)",
        "QLinearConcat<axis=1>(t, z, x, s, z, x, t, z)",
        "QLinearAveragePool<kernel_shape=[2,3], pads=[1,0,0,1]>(x, s, z, t, z)",
        "QLinearAveragePool<kernel_shape=[2,2], channels_last=1>(x, s, z, t, z)",
        "QLinearSoftmax<axis=1, opset=13>(x, s, z, share, none)",
        "QLinearSoftmax<axis=2, opset=11>(x, s, z, share, none)",
        "QLinearWhere(mask, x, s, z, w, t, z, t, z)",
    ],
)
def test_quantised_layers(check, call):
    weights = {"w": np.uint8([3, 99, 130, 250]), "s": np.float32(0.0213), "t": np.float32(0.0171), "z": np.uint8(120)}
    weights |= {"share": np.float32(1 / 256), "none": np.uint8(0), "mask": [True, False, False, True]}
    check(f"y = {call}", weights, x=np.random.randint(0, 256, (2, 3, 4, 4), np.uint8))


def test_quantised_dense_layer(check):
    weights = {
        "w": np.random.randint(0, 256, (5, 8), np.uint8),
        "s": np.float32(0.02),
        "z": np.uint8(120),
        "b": np.int32([9, -900, 0, 70, 4]),
    }
    check("y = QGemm<transB=1, alpha=0.5>(x, s, z, w, s, z, b)", weights, x=np.random.randint(0, 256, (3, 8), np.uint8))


def random_bytes(*shape):
    return np.random.randint(0, 256, shape, np.uint8)


@pytest.mark.parametrize("levels", [0, 1], ids=["fp4", "nf4"])
def test_product_with_weights_of_bitsandbytes(check, levels):
    weights = {"w": random_bytes(53), "s": normal(7)}
    check(f"y = MatMulBnb4<K=21, N=5, block_size=16, quant_type={levels}>(x, w, s)", weights, x=normal(2, 3, 21))


@pytest.mark.parametrize("zeros", ['""', "z"])
@pytest.mark.parametrize("bits", [4, 8])
def test_block_quantised_embedding(check, bits, zeros):
    weights = {"w": random_bytes(5, 6 * bits), "s": normal(5, 3), "z": random_bytes(5, -(-3 * bits // 8))}
    node = f"y = GatherBlockQuantized<bits={bits}, block_size=16>(w, ids, s, {zeros})"
    check(node, weights, ids=np.int64([[4, 0, 2], [-1, 1, 1]]))


@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 0), (1, 1)])
def test_embedding_of_four_bit_integers(check, gathered, blocked):
    blocks = (2, 32) if blocked == 0 else (32, 2)
    codes = {name: np.random.randint(-8, 8, shape).astype(int4) for name, shape in (("w", (32, 32)), ("z", blocks))}
    node = f"y = GatherBlockQuantized<gather_axis={gathered}, quantize_axis={blocked}, block_size=16>(w, ids, s, z)"
    check(node, codes | {"s": normal(*blocks)}, ids=np.int64([[4, 20], [31, 1]]))


def test_quantised_attention(check):
    weights = {"w": random_bytes(6, 24), "b": normal(24), "s": np.float32(0.01), "z": np.uint8(120)}
    node = "y = QAttention<num_heads=2>(x, w, b, s, s, mask, z, z)"
    check(node, weights, x=random_bytes(2, 3, 6), mask=np.int32([3, 2]))


def test_quantised_embeddings(check):
    tables = {"words": (9, 8), "places": (6, 8), "kinds": (2, 8), "g": (8,), "b": (8,)}
    weights = {name: random_bytes(*shape) for name, shape in tables.items()}
    check(
        "y, n = QEmbedLayerNormalization(ids, segments, words, places, kinds, g, b, mask, s,t,s,t,s, z,u,z,z,u)",
        weights | {"s": np.float32(0.01), "t": np.float32(0.03), "z": np.uint8(120), "u": np.uint8(9)},
        ids=np.int32([[1, 8, 3], [0, 2, 2]]),
        segments=np.int32([[0, 0, 1], [0, 1, 1]]),
        mask=np.int32([[1, 1, 0], [1, 1, 1]]),
    )


@pytest.mark.parametrize("parameters", [(2,), (2, 16)], ids=["per_direction", "per_gate"])
def test_dynamically_quantised_lstm(check, parameters):
    weights = {"w": random_bytes(2, 3, 16), "r": random_bytes(2, 4, 16), "b": normal(2, 32)}
    check(
        'y, h, c = DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(x, w, r, b, "","","","", s, z, s, z)',
        weights | {"s": abs(normal(*parameters)) / 200, "z": np.full(parameters, 128, np.uint8)},
        x=normal(5, 1, 3),
    )


# ONNX Runtime has these only on a GPU.
def test_layers_of_optimised_diffusion_models(device):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    weights = {"w": normal(6, 3, 2, 4), "g": normal(6), "b": normal(6), "skip": normal(2, 6)}
    model = parse(
        """g (float[2,5,4,4] x) => (float[] y, float[] z) {
            c = com.microsoft.NhwcConv(x, w, b)
            n, sum = com.microsoft.SkipGroupNorm<groups=2, activation=1>(c, g, b, skip, g)
            y = com.microsoft.BiasAdd(n, b, sum)
            z = com.microsoft.GroupNorm<groups=3, activation=0>(c, g, b) }""",
        **weights,
    )
    x = normal(2, 5, 4, 4)
    w, g, b, skip = map(torch.from_numpy, weights.values())
    c = functional.conv2d(torch.from_numpy(x).movedim(3, 1), w.movedim(3, 1), b)
    total = c + (skip + g)[..., None, None]
    y = functional.silu(functional.group_norm(total, 2, g, b)) + b[:, None, None] + total
    for actual, expected in zip(
        onnx_backend.run_model(model, [x], device), (y, functional.group_norm(c, 3, g, b)), strict=True
    ):
        np.testing.assert_allclose(actual, expected.movedim(1, 3), atol=1e-4)


def test_group_query_attention_normalises_heads_as_separate_nodes_would(device):
    weights = {"a": normal(16), "b": normal(16), "heads": [0, 0, -1, 16], "rows": [0, 0, -1]}
    ports = "float[1,3,32] q, float[1,3,16] k, float[1,3,16] v, int32[1] n, int32 total"
    attend = 'y, ks, vs = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>({0}, v, "", "", n, total{1})'
    norm = "h{0} = Reshape({0}, heads) r{0} = RMSNormalization<epsilon=1e-6>(h{0}, {1}) n{0} = Reshape(r{0}, rows) "
    fused = attend.format("q, k", ', ""' * 7 + ", a, b")
    apart = norm.format("q", "a") + norm.format("k", "b") + attend.format("nq, nk", "")
    fused, apart = (parse(f"g ({ports}) => (float[] y) {{ {body} }}", 23, **weights) for body in (fused, apart))
    inputs = {
        "q": normal(1, 3, 32),
        "k": normal(1, 3, 16),
        "v": normal(1, 3, 16),
        "n": np.int32([2]),
        "total": np.array(3, np.int32),
    }
    expected = peer_session(apart).run(None, inputs)[0]
    np.testing.assert_allclose(onnx_backend.run_model(fused, inputs, device)[0], expected, atol=1e-4)


def test_dense_layer_with_selu(check):
    node = 'y = FusedGemm<activation="Selu", activation_alpha=1.5, activation_gamma=2.0>(x, w, b)'
    check(node, {"w": normal(4, 3), "b": normal(3)}, x=normal(2, 4))


def test_copies_between_devices_change_nothing(device):
    model = parse("g (float[3] x) => (float[3] y) { there = MemcpyFromHost(x) y = MemcpyToHost(there) }")
    assert onnx_backend.run_model(model, [np.float32([1, 2, 3])], device)[0].tolist() == [1, 2, 3]


SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=2.0'


@pytest.mark.parametrize(
    "attributes",
    [
        f"k=2, normalize_routing_weights=1, {SWIGLU}",
        "k=1",
        'k=3, activation_type="gelu"',
        'k=2, activation_type="silu"',
    ],
)
def test_a_mixture_of_experts(check, attributes):
    width = 24 if "swiglu" in attributes else 12
    weights = {"u": normal(4, width, 8), "c": normal(4, width), "d": normal(4, 8, 12), "e": normal(4, 8)}
    check(f"y = MoE<{attributes}>(x, r, u, c, d, e)", weights, x=normal(2, 3, 8), r=normal(6, 4))


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 0, ""), (8, 0, ""), (4, 16, ""), (4, 16, ", , , , uz, dz")])
def test_a_mixture_of_quantised_experts(check, bits, block, zeros):
    weights = {}
    for name, rows in ("u", 64), ("d", 32):
        weights[name] = np.random.randint(256, size=(4, rows, 4 * bits), dtype=np.uint8)
        weights[f"{name}s"] = np.abs(normal(4, rows, 2) if block else normal(4, rows)) / 2**bits
        if zeros:
            weights[f"{name}z"] = np.random.randint(256, size=(4, rows, 1), dtype=np.uint8)
    blocks = f"block_size={block}, " if block else ""
    attributes = f"k=2, normalize_routing_weights=1, expert_weight_bits={bits}, {blocks}{SWIGLU}"
    operands = "x, r, u, us, , d, ds" + (f", {zeros}" if zeros else "")
    check(f"y = QMoE<{attributes}>({operands})", weights, x=normal(5, 32), r=normal(5, 4))


def test_a_decoders_token_attends_to_an_encoder(check):
    node = "y = DecoderMaskedMultiHeadAttention<num_heads=2>(q, k, v, mask)"
    mask = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    check(node, q=normal(2, 1, 8), k=normal(2, 2, 5, 4), v=normal(2, 2, 5, 4), mask=mask)


def test_a_decoders_token_writes_itself_into_a_cache(check):
    call = "DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1>"
    inputs = {name: normal(2, 1, 8) for name in "qkv"} | {name: normal(2, 2, 6, 4) for name in ("pk", "pv")}
    check(
        f"y, keys, values = {call}(q, k, v, , , pk, pv, length, , , b)",
        {"b": normal(24)},
        **inputs,
        length=np.int32([3]),
    )


@pytest.mark.parametrize(
    "call",
    [
        "DecoderMaskedMultiHeadAttention<num_heads=2, past_present_share_buffer=1>"
        "(q, k, v, , , pk, pv, length, n, beam)",
        "MultiHeadAttention<num_heads=2>(q, k, v, , , , pk, pv, length, beam)",
    ],
)
def test_each_beam_reads_a_shared_cache_by_its_own_history(check, call):
    inputs = {name: normal(6, 1, 8) for name in "qkv"} | {name: normal(6, 2, 7, 4) for name in ("pk", "pv")}
    beam = np.random.randint(0, 3, (2, 3, 7), np.int32)
    check(f"y, keys, values = {call}", **inputs, length=np.int32([4]), n=np.int32([3]), beam=beam)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_shared_buffer_holds_what_a_concatenation_would(device, is_packed):
    """ONNX Runtime has these forms only on a GPU, so its results are for the part of the buffer that is in use."""
    if is_packed:
        caches, weights = {"p": normal(2, 2, 2, 9, 4)}, {"w": normal(8, 24), "b": normal(24)}
        call = "y, np = com.microsoft.Attention<num_heads=2, unidirectional=1 {}>(q, w, b, , p {})"
        shared = call.format(", past_present_share_buffer=1", ", , length")
    else:
        caches, weights = {"pk": normal(2, 2, 9, 4), "pv": normal(2, 2, 9, 4)}, {}
        call = (
            "y, npk, npv = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1 {}>(q, k, v, , , , pk, pv {})"
        )
        shared = call.format("", ", length")
    rows = {name: normal(2, 3, 8) for name in "qkv"} | {"length": np.int32([4])}

    def model_of(node, inputs):
        return parse(
            f"g ({ports_of(inputs)}) => (y, {', '.join('n' + name for name in caches)}) {{ {node} }}", **weights
        )

    used = rows | {name: cache[..., :4, :] for name, cache in caches.items()}
    y, *presents = peer_session(model_of(call.format("", ""), used)).run(None, used)
    model = model_of(shared, rows | caches).SerializeToString()
    actual = temper.build(model, device=device, time_budget=0).run(rows | caches)
    np.testing.assert_allclose(actual["y"], y, rtol=1e-4, atol=1e-4)
    for (name, cache), present in zip(caches.items(), presents, strict=True):
        whole = np.concatenate([present, cache[..., 7:, :]], -2)
        np.testing.assert_allclose(actual["n" + name], whole, rtol=1e-4, atol=1e-4)
