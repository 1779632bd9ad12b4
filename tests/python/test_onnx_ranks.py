"""Models in which a rank depends on sizes or on data."""

import numpy as np
import pytest
from onnx_text import expect_peer_results, normal, parse, seeded  # noqa: F401

import temper

SQUEEZE_IF_ONE = """
    size = Shape<start=1, end=2>(x)
    is_one = Equal(size, one)
    t = If(is_one) <then_branch = a () => (float[] s) { s = Squeeze(x, one) },
                    else_branch = b () => (float[] k) { k = Identity(x) }>
"""


def branches(then, otherwise, tag=""):
    return f"""<then_branch = a{tag} () => (float[] p{tag}) {{ p{tag} = {then} }},
                else_branch = b{tag} () => (float[] q{tag}) {{ q{tag} = {otherwise} }}>"""


def test_branches_differ_in_rank_until_a_later_node(device):
    source = f"g (float[2,n,4] x) => (float[?,?] y) {{ {SQUEEZE_IF_ONE} u = Softmax<axis=1>(t) y = Flatten(u) }}"
    expect_peer_results(parse(source, one=[1]), device, [normal(2, 1, 4)], [normal(2, 3, 4)])


def test_a_branch_whose_rank_cannot_work_is_an_error_only_when_taken(device):
    model = parse(f"g (float[2,n,4] x) => (float[?,?] y) {{ {SQUEEZE_IF_ONE} y = Transpose<perm=[1,0]>(t) }}", one=[1])
    expect_peer_results(model, device, [normal(2, 1, 4)])
    with pytest.raises(temper.Error, match="has size 3, but needs 1"):
        temper.build(model.SerializeToString(), device=device).run({"x": normal(2, 3, 4)})


def test_outputs_have_the_rank_of_the_branch_taken(device):
    source = f"""g (float[2,n,4] x) => (float[] t, float[] y, int64[?] s) {{
        {SQUEEZE_IF_ONE} y = Softmax<axis=1>(t) s = Shape(t) }}"""
    expect_peer_results(parse(source, one=[1]), device, [normal(2, 1, 4)], [normal(2, 3, 4)], [normal(2, 1, 4)])


def test_an_open_rank_is_described_as_the_highest_with_ones_at_the_end(device):
    model = parse(
        f"g (bool c, float[2,3] x) => (float[] y) {{ y = If(c) {branches('Neg(x)', 'ReduceMax<keepdims=0>(x)')} }}"
    )
    engine = temper.build(model.SerializeToString(), device=device, time_budget=0)
    assert [(output.name, len(output.shape)) for output in engine.outputs] == [("y", 2)]
    x, buffer = normal(2, 3), np.zeros((1, 1), np.float32)
    assert {name: y.shape for name, y in engine.run({"c": False, "x": x}).items()} == {"y": ()}
    engine.create_context().run({"c": False, "x": x}, out={"y": buffer})
    assert buffer == x.max()


def test_ranks_differ_in_nested_branches_and_functions(device):
    inner = f"If(d) {branches('Unsqueeze(x, zero)', 'ReduceSum<keepdims=0>(x)', 2)}"
    model = parse(
        f"""g (bool c, bool d, float[n,3] x) => (float[] y) {{ t = local.F(c, d, x) y = Add(t, x) }}
        <domain: "local", opset_import: ["": 20]>
        F (c, d, x) => (y) {{ zero = Constant<value_ints=[0]>() y = If(c) {branches(inner, "Neg(x)")} }}"""
    )
    expect_peer_results(model, device, *([c, d, normal(2, 3)] for c in (True, False) for d in (True, False)))


@pytest.mark.parametrize("after", ["Identity(t)", "Softmax<axis=0>(t)", "Shape(t)"])
def test_squeeze_without_axes_drops_sizes_that_turn_out_to_be_one(device, after):
    kind = "int64" if after == "Shape(t)" else "float"
    model = parse(f"g (float[a,1,3,b,c] x) => ({kind}[] y) {{ t = Squeeze(x) y = {after} }}")
    expect_peer_results(model, device, *([normal(a, 1, 3, b, c)] for a in (1, 2) for b in (1, 4) for c in (1, 5)))


def test_squeezed_scores_keep_their_formula(device):
    model = parse("g (float[n,1] x) => (float[] y) { y = Squeeze(x) }")
    expect_peer_results(model, device, [normal(1, 1)], [normal(3, 1)], [normal(0, 1)])
    assert temper.build(model.SerializeToString(), device=device).outputs[0].shape == ("n",)


def test_squeeze_keeps_a_batch_of_one_that_the_next_layer_needs(device):
    x, w = normal(1, 4, 1), normal(4, 2)
    model = parse("g (float[n,4,1] x) => (float[n,2] y) { t = Squeeze(x) y = Gemm(t, w) }", w=w)
    y = temper.build(model.SerializeToString(), device=device).run({"x": x})["y"]
    np.testing.assert_allclose(y, x[..., 0] @ w, rtol=1e-5, strict=True)


def test_many_questions_about_one_size_do_not_multiply(device):
    layers = " ".join(f"s{i} = Squeeze(x) y{i + 1} = Add(y{i}, s{i})" for i in range(30))
    model = parse(f"g (float[n,3] x, float[3] y0) => (float[] y30) {{ {layers} }}")
    expect_peer_results(model, device, [normal(1, 3), normal(3)], [normal(2, 3), normal(3)])


@pytest.mark.parametrize(
    ("node", "lists"),
    [
        ("Reshape(x, k)", [[6], [-1, 2], [1, 3, 1, 2]]),
        ("Expand(x, k)", [[], [2, 1, 1], [4, 1, 2, 3]]),
        ("ConstantOfShape(k)", [[], [2], [1, 0, 2]]),
        ("Unsqueeze(x, k)", [[0], [-1, 1]]),
        ("ReduceSum(x, k)", [[], [1], [0, 1]]),
        ("ReduceMax<keepdims=0>(x, k)", [[], [0]]),
        ("Tile(x, k)", [[2, 1]]),
        ("Pad(x, k)", [[1, 0, 0, 2]]),
        ("GatherND(x, k)", [[1], [1, 2]]),
    ],
)
def test_a_list_whose_length_is_open(device, node, lists):
    model = parse(f"g (float[2,3] x, int64[m] k) => (float[] y) {{ y = {node} }}")
    expect_peer_results(model, device, *([normal(2, 3), np.int64(each)] for each in lists))


def test_slice_with_lists_of_unrelated_open_lengths(device):
    model = parse("g (float[4,5] x, int64[?] s, int64[?] e, int64[?] a) => (float[?,?] y) { y = Slice(x, s, e, a) }")
    runs = [([1], [3], [1]), ([1, 0], [9, -1], [1, 0])]
    expect_peer_results(model, device, *([normal(4, 5), *np.int64(lists)] for lists in runs))


def test_a_list_that_is_too_long_is_an_error(device):
    model = parse("g (float[1] x, int64[m] k) => (float[] y) { y = Reshape(x, k) }")
    with pytest.raises(temper.Error, match="is 9, but at most 8 is provided for"):
        temper.build(model.SerializeToString(), device=device, time_budget=0).run({"x": [1], "k": [1] * 9})


@pytest.mark.parametrize("step", ["Add(s, x)", "ReduceSum<keepdims=0>(x)"])
@pytest.mark.parametrize("first", ["float", "float[1]"])
def test_a_state_changes_its_rank(device, first, step):
    model = parse(
        f"""g (int64 n, {first} start, float[2,3] x) => (float[] y) {{
        y = Loop(n, yes, start) <body = b (int64 i, bool go, float[] s) => (bool on, float[] t) {{
            on = Identity(go)
            t = {step} }}> }}""",
        yes=True,
    )
    start = normal(1) if "[" in first else np.float32(2)
    expect_peer_results(model, device, *([trips, start, normal(2, 3)] for trips in (0, 1, 3)))


def test_a_rank_that_keeps_growing_is_refused():
    model = parse(
        """g (int64 n, float[2] x) => (float[] y) {
        y = Loop(n, yes, x) <body = b (int64 i, bool go, float[] s) => (bool on, float[] t) {
            on = Identity(go)
            t = Unsqueeze(s, zero) }> }""",
        yes=True,
        zero=[0],
    )
    with pytest.raises(temper.Error, match="the rank of a state keeps growing"):
        temper.build(model.SerializeToString(), device="cpu")


def test_a_loop_collects_values_of_open_rank(device):
    model = parse(
        """g (float[n,3] x) => (float[] y) {
        y = Loop(trips, yes) <body = b (int64 i, bool go) => (bool on, float[] t) {
            on = Identity(go)
            t = Squeeze(x) }> }""",
        yes=True,
        trips=2,
    )
    expect_peer_results(model, device, [normal(1, 3)], [normal(4, 3)])


def test_elements_of_a_sequence_differ_in_rank(device):
    model = parse("""g (float[n] x, float[2,1,3] z, int64 p) => (float[] y) {
        s = SequenceConstruct(x, z) e = SequenceAt(s, p) y = Softmax(e) }""")
    expect_peer_results(model, device, *([normal(4), normal(2, 1, 3), position] for position in (0, -1)))


def test_a_sequence_whose_ranks_are_not_declared(device):
    model = parse("""g (seq(float[]) s) => (seq(float[]) t, float[] y) {
        t = SequenceMap<body = b (float[] e) => (float[] f) { f = Neg(e) }>(s)
        y = ConcatFromSequence<axis=0>(s) }""")
    expect_peer_results(model, device, [[normal(2), normal(3)]], [[normal(1, 2, 3), normal(2, 2, 3)]])


def test_twelve_axes_of_open_size(device):
    model = parse(f"g (float[{','.join('abcdefghijkl')}] x) => (float[] y) {{ t = Transpose(x) y = Softmax(t) }}")
    expect_peer_results(model, device, [normal(*[2, 1, 3] * 4)])


def test_ranks_that_combine_in_too_many_ways_are_refused():
    model = parse(f"g (float[{','.join('?' * 14)}] x) => (float[] y) {{ y = Squeeze(x) }}")
    with pytest.raises(temper.Error, match="expands to more than"):
        temper.build(model.SerializeToString(), device="cpu")
