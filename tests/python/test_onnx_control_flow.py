"""Branches, loops, sequences and functions, in the forms that the node tests of ONNX leave out."""

import numpy as np
import pytest
from onnx_text import expect_peer_results, normal, parse, seeded  # noqa: F401

import temper


def test_branches_differ_in_size(device):
    model = parse("""g (bool c, float[n,3] x) => (float[?,?] y) {
        t = If(c) <then_branch = a () => (float[?,?] p) { p = Concat<axis=0>(x, x) },
                   else_branch = b () => (float[?,?] q) { q = Transpose(x) }>
        y = Softmax(t) }""")
    expect_peer_results(model, device, [True, normal(2, 3)], [False, normal(5, 3)], [True, normal(0, 3)])


def test_an_invalid_branch_is_an_error_only_when_taken(device):
    model = parse(
        """g (bool c, float[6] x) => (float[?] y) {
            y = If(c) <then_branch = a () => (float[?] p) { p = Reshape(x, five) },
                       else_branch = b () => (float[?] q) { q = Neg(x) }> }""",
        five=[5],
    )
    engine = temper.build(model.SerializeToString(), device=device)
    x = normal(6)
    np.testing.assert_array_equal(engine.run({"c": np.array(False), "x": x})["y"], -x)
    with pytest.raises(temper.Error, match="Reshape"):
        engine.run({"c": np.array(True), "x": x})


def test_loop_state_grows(device):
    model = parse("""g (int64 n, bool c, float[r,2] x) => (float[?,2] y, float[?] sums) {
        y, sums = Loop(n, c, x) <body = b (int64 i, bool go, float[?,2] s) => (bool on, float[?,2] t, float sum) {
            on = Identity(go)
            h = Tanh(s)
            t = Concat<axis=0>(h, x)
            sum = ReduceSum<keepdims=0>(t) }> }""")
    expect_peer_results(model, device, [3, True, normal(1, 2)], [12, True, normal(2, 2)], [0, True, normal(2, 2)])


@pytest.mark.parametrize("trips", [3, 20])
def test_nested_loops_capture_from_two_levels_up(device, trips):
    model = parse(
        """g (float[4] x) => (float[4] y, float[?,4] all) {
        y, all = Loop(n, yes, x) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t, float[4] seen) {
            on = Identity(go)
            t = Loop(i, yes, s) <body = c (int64 j, bool go2, float[4] u) => (bool on2, float[4] v) {
                on2 = Identity(go2)
                w = Sin(u)
                v = Add(w, x) }>
            seen = Identity(t) }> }""",
        n=trips,
        yes=True,
    )
    expect_peer_results(model, device, [normal(4)])


@pytest.mark.parametrize(("axis", "stack"), [(0, 1), (2, 1), (0, 0), (1, 0)])
def test_list_built_in_a_loop_is_joined(device, axis, stack):
    model = parse(
        f"""g (int64 n, float[2,k] x) => (float[] y) {{
        empty = SequenceEmpty()
        list = Loop(n, yes, empty) <body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {{
            on = Identity(go)
            f = Cast<to=1>(i)
            e = Add(x, f)
            t = SequenceInsert(s, e) }}>
        y = ConcatFromSequence<axis={axis}, new_axis={stack}>(list) }}""",
        yes=True,
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    expect_peer_results(model, device, [1, normal(2, 3)], [4, normal(2, 5)])


def test_sequence_is_edited_at_run_time_positions(device):
    model = parse("""g (float[2,n,3] x, int64[k] lengths, int64 p) => (float[2,?,3] e, float[2,?,3] y) {
        parts = SplitToSequence<axis=1>(x, lengths)
        e = SequenceAt(parts, p)
        fewer = SequenceErase(parts, p)
        more = SequenceInsert(fewer, x, p)
        y = ConcatFromSequence<axis=1>(more) }""")
    lengths = np.array([2, 1, 3, 1])
    expect_peer_results(model, device, [normal(2, 7, 3), lengths, 1], [normal(2, 6, 3), lengths[:3], -2])


def test_position_outside_a_sequence_is_an_error(device):
    model = parse("g (float[3] x, int64 p) => (float[3] y) { s = SequenceConstruct(x, x) y = SequenceAt(s, p) }")
    with pytest.raises(temper.Error, match="position 2 is asked for, but the highest in the sequence is 1"):
        temper.build(model.SerializeToString(), device=device).run({"x": normal(3), "p": np.array(2)})


def test_scan_with_axes_and_directions(device):
    model = parse("""g (float[2] s, float[2,n] x) => (float[2] last, float[2,n] y) {
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
                       scan_output_directions=[1], body = b (float[2] a, float[2] e) => (float[2] t, float[2] o) {
            h = Tanh(a)
            t = Add(h, e)
            o = Neg(t) }>(s, x) }""")
    expect_peer_results(model, device, [normal(2), normal(2, 1)], [normal(2), normal(2, 11)])


def test_scan_of_opset_8_stops_at_each_rows_length(device):
    model = parse(
        """g (int64[2] lengths, float[2,3] s, float[2,4,3] x) => (float[2,3] last, float[2,4,3] y) {
        last, y = Scan<num_scan_inputs=1, directions=[1],
                       body = b (float[3] a, float[3] e) => (float[3] t, float[3] o) {
            t = Add(a, e)
            o = Neg(t) }>(lengths, s, x) }""",
        opset=8,
    )
    expect_peer_results(model, device, [np.array([4, 2]), normal(2, 3), normal(2, 4, 3)])


def test_function_takes_default_and_given_attributes_into_a_branch(device):
    model = parse("""g (bool c, float[5] x) => (float[5] y) { t = local.F<slope=0.5>(c, x) y = local.F(c, t) }
        <domain: "local", opset_import: ["": 20]>
        F <slope: float = 3.0> (c, x) => (y) {
            y = If(c) <then_branch = a () => (float[5] p) { p = LeakyRelu<alpha: float = @slope>(x) },
                       else_branch = b () => (float[5] q) { q = Neg(x) }> }""")
    x = normal(5)
    result = temper.build(model.SerializeToString(), device=device).run({"c": np.array(True), "x": x})["y"]
    np.testing.assert_allclose(result, np.where(x < 0, x * 1.5, x), rtol=1e-6)


@pytest.mark.parametrize("steps", [5, "steps"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, 'activations=["LeakyRelu","HardSigmoid"], activation_alpha=[0.3,0.1], activation_beta=[0.4]'),
        ("GRU", 3, "linear_before_reset=0"),
        ("GRU", 3, "linear_before_reset=1"),
        ("LSTM", 4, "clip=0.8"),
        ("LSTM", 4, "input_forget=1"),
    ],
)
def test_bidirectional_layers_over_a_padded_batch(device, op, gates, attributes, steps):
    model = parse(
        f"""g (float[{steps},3,2] x, int32[3] lengths, float[2,3,4] h) => (float[?,2,3,4] y, float[2,3,4] last) {{
            y, last = {op}<hidden_size=4, direction="bidirectional", {attributes}>(x, w, r, b, lengths, h) }}""",
        w=normal(2, gates * 4, 2),
        r=normal(2, gates * 4, 4),
        b=normal(2, gates * 8),
    )
    expect_peer_results(
        model,
        device,
        [normal(5, 3, 2), np.int32([2, 5, 1]), normal(2, 3, 4)],
        [normal(5, 3, 2), np.int32([3, 0, 4]), normal(2, 3, 4)],
    )
