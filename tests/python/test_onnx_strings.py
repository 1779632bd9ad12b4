"""Strings, in the forms that the node tests of ONNX leave out."""

import numpy as np
import pytest
from onnx import helper
from onnx_text import expect_peer_results, parse

import temper
from temper import onnx_backend


def strings(*items):
    return np.array(items, object)


WORDS = strings(["one", "", "Größe"], ["日本語", "a much longer one", "🙂!"])


def with_attributes(model, **attributes):
    """The text syntax cannot hold every string."""
    model.graph.node[0].attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
    return model


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose(x)",
        "y = Concat<axis=0>(x, fixed)",
        "y = Gather<axis=1>(x, pair)",
        "y = Tile(x, pair)",
        "t, y = Split<axis=1, num_outputs=2>(x)",
        "same = Equal(x, fixed) y = Where(same, mark, x)",
        "y = StringConcat(x, fixed)",
        'c = Constant<value_strings=["p", "qq", ""]>() y = StringConcat(c, x)',
        "s = Shape(x) y = Expand(mark, s)",
        "y = Squeeze(fixed)",
    ],
)
def test_strings_are_moved_and_compared(device, body):
    constants = {"fixed": strings(["one", "a much", "🙂!"]), "mark": strings("?"), "pair": [2, 1]}
    model = parse(f"g (string[n,3] x) => (string[] y) {{ {body} }}", **constants)
    expect_peer_results(model, device, [WORDS], [WORDS[:1]])


def test_a_string_grows_in_a_loop(device):
    model = parse(
        """g (int64 n, string[2] x) => (string[2] y) {
        y = Loop(n, yes, x) <body = b (int64 i, bool go, string[2] s) => (bool on, string[2] t) {
            on = Identity(go)
            number = Cast<to=8>(i)
            t = StringConcat(s, number) }> }""",
        yes=True,
    )
    expect_peer_results(model, device, [12, strings("a", "")], [0, strings("b", "cc")])


@pytest.mark.parametrize("maxsplit", [-1, 0, 2])
@pytest.mark.parametrize("delimiter", ["", "-", "--", "é"])
def test_split(device, delimiter, maxsplit):
    x = strings("a-b---c-", "  café  olé et thé", "-", "plain")
    model = parse("g (string[n] x) => (string[n,?] y, int64[n] counts) { y, counts = StringSplit(x) }")
    y, counts = onnx_backend.run_model(with_attributes(model, delimiter=delimiter, maxsplit=maxsplit), [x], device)
    expected = [string.split(delimiter or None, maxsplit) for string in x]
    assert counts.tolist() == [len(parts) for parts in expected]
    assert y.tolist() == [parts + [""] * (max(counts) - len(parts)) for parts in expected]


@pytest.mark.parametrize(("action", "change"), [("LOWER", str.lower), ("UPPER", str.upper)])
def test_case_changes_beyond_ascii(device, action, change):
    x = strings("ÉTÉ", "Привет", "Ⱥⱥ", "𐐀𐐨", "the", "日本 x")
    model = parse("g (string[n] x) => (string[?] y) { y = StringNormalizer(x) }")
    (y,) = onnx_backend.run_model(
        with_attributes(model, case_change_action=action, stopwords=["été", "THE"]), [x], device
    )
    assert y.tolist() == [change(string) for string in x if string not in ("ÉTÉ", "the")]


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        r"(ab|a)*c?",
        r"^\d{2,3}(?:\.\d+)?$",
        r"[^\W\d]\w*",
        r"(?i)gr[ö]+.e|A(?-i:B)C",
        r"(?s:.){3}",
        r"...",
        r"[[:upper:]\]-]+?\x41{,2}",
        r"(?P<x>a*)*b{0}\Q.*\E|\x{65e5}[^a]+",
        r"(?m)a$\n^b|\d+\b.\b5|a\Ba\b",
        r"a$b|(^a)+\141",
    ],
)
def test_regular_expressions(device, pattern):
    x = strings("", "abac", "aa", "12.5", "1234", "_x9", "GRÖßE", "aBc", "abc", "a\nb", "日本語", "]-A{,2}", "aa.*")
    model = parse("g (string[n] x) => (bool[n] y) { y = RegexFullMatch(x) }")
    expect_peer_results(with_attributes(model, pattern=pattern), device, [x])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(a", 'has no "\\)"'),
        ("a)", 'has no "\\("'),
        ("[z-a]", "runs backwards"),
        ("[a", "ends too soon"),
        ("a**", "nothing to repeat"),
        ("a{3,2}", "out of range"),
        (r"\p{Greek}", "is not supported"),
        ("((a{1000}){1000}){1000}", "too complex"),
        ("(" * 200, "nest too deep"),
    ],
)
def test_a_pattern_that_cannot_be_used_is_an_error(pattern, message):
    model = with_attributes(parse("g (string[n] x) => (bool[n] y) { y = RegexFullMatch(x) }"), pattern=pattern)
    with pytest.raises(temper.Error, match=message):
        temper.build(model.SerializeToString(), device="cpu")


FLOATS = [0, -0.0, 1, 0.1, -2.5, 1e-4, 1.5e-5, 1e7, 1e8, 12345678.9, 3e38, 1e-44, 1000, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(
    ("kind", "x"),
    [
        ("float", np.float32([*FLOATS, *np.random.default_rng(0).lognormal(0, 9, 200)])),
        ("double", np.float64([*FLOATS, 99999999.7, 1e-300, 1.7e308])),
        ("int64", np.int64([0, 7, -10, 2**63 - 1, -(2**63)])),
        ("uint64", np.uint64([0, 2**64 - 1])),
    ],
)
def test_numbers_become_strings(device, kind, x):
    expect_peer_results(parse(f"g ({kind}[n] x) => (string[n] y) {{ y = Cast<to=8>(x) }}"), device, [x])


def test_strings_become_numbers(device):
    model = parse("g (string[n] x, string[m] z) => (float[n] y, int64[m] k) { y = Cast<to=1>(x) k = Cast<to=7>(z) }")
    reals = ["3.14", "-1E8", "1e-5", "+.5", "007", "-INF", "+inf", "NaN", "1e-44", "3.4028235e+38", "0e999"]
    wholes = ["0", "-12", "9223372036854775807", "100.5"]
    y, k = onnx_backend.run_model(model, [strings(*reals), strings(*wholes)], device)
    np.testing.assert_array_equal(y, np.float32(list(map(float, reals))))
    assert k.tolist() == [0, -12, 2**63 - 1, 100]


def test_words_are_counted(device):
    model = parse("""g (string[2,n] x) => (float[2,4] y) {
        y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0, ngram_counts=[0,2],
                            ngram_indexes=[0,1,2,3], pool_strings=["to","be","to","be","be","or"]>(x) }""")
    expect_peer_results(model, device, [strings(["to", "be", "or", "to", "be"], ["bee", "t", "", "be", "to"])])


def test_an_engine_takes_and_gives_padded_bytes(device):
    model = parse("g (string[n] x) => (string[n] y) { y = StringConcat(x, x) }")
    engine = temper.build(model.SerializeToString(), device=device)
    assert engine.metadata["temper.structure.input.x"] == "strings"
    y = engine.run({"x": np.array([b"ab", b"c"], "S5").view(np.uint8).reshape(2, 5)})["y"]
    assert y.tobytes() == b"ababcc\0\0"


def test_arithmetic_on_strings_is_refused():
    model = parse("g (string[n] x) => (string[n] y) { y = Add(x, x) }")
    with pytest.raises(temper.Error, match="strings are not supported as input"):
        temper.build(model.SerializeToString(), device="cpu")
