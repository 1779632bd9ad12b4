"""Tokenising conversations, and streaming text."""

import json
import random

import pytest

import temper

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("torch")
pytest.importorskip("transformers")

import llm_models  # noqa: E402

from temper.llm._text_stream import TextStream  # noqa: E402
from temper.llm._tokenizer import Tokenizer  # noqa: E402

TEXT = "naïve  café: 日本語と🙂🙂 \ufffd end"


def sentence_piece():
    """Spaces belong to the next piece, the first one is dropped, and unknown characters become byte tokens."""
    pieces = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefnsv</>", "▁c", "▁e", "<unk>"]
    model = tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], len(pieces) - 1, byte_fallback=True)
    core, decoders = tokenizers.Tokenizer(model), tokenizers.decoders
    core.normalizer, core.pre_tokenizer = (
        tokenizers.normalizers.NFKC(),
        tokenizers.pre_tokenizers.Metaspace("▁", "first"),
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    core.decoder = decoders.Sequence(steps)
    core.add_special_tokens(["<s>", "</s>"])
    return core


@pytest.fixture(params=["bytes", "pieces"])
def core(request):
    return llm_models.tokenizer().backend_tokenizer if request.param == "bytes" else sentence_piece()


def streamed(decode, tokens, stops=(), before=()):
    stream, pieces = TextStream(decode, stops, before), []
    for token in tokens:
        pieces.append(stream.add(token))
        if stream.has_stopped:
            break
    return [*pieces, stream.finish()]


def test_pieces_are_whole_characters_and_add_up_to_the_text(core):
    tokens = core.encode(TEXT).ids
    pieces = streamed(core.decode, tokens)
    assert "".join(pieces) == TEXT
    assert {"日", "🙂"} <= set(pieces)
    with_special_tokens = [each for token in tokens for each in (token, 0)]
    assert "".join(streamed(core.decode, with_special_tokens)) == TEXT


def test_a_continuation_keeps_its_first_space(core):
    for start in ("naïve ", "naïve  café: 日本語と🙂🙂"):
        before, tokens = core.encode(start).ids, core.encode(f"{start} end").ids
        assert "".join(streamed(core.decode, tokens[len(before) :], before=before)) == " end"


def test_any_bytes_stream_as_they_decode():
    decode, rng = llm_models.tokenizer().backend_tokenizer.decode, random.Random(0)
    for _ in range(200):
        tokens = rng.choices(range(llm_models.VOCABULARY), k=30)
        assert "".join(streamed(decode, tokens)) == decode(tokens)


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        (["語と"], "naïve  café: 日本"),
        (["end", "é: 日"], "naïve  caf"),
        (["🙂 "], TEXT[:18]),
        (["end."], TEXT),
        (["n"], ""),
    ],
)
def test_no_part_of_a_stop_string_is_streamed(core, stops, expected):
    assert "".join(streamed(core.decode, core.encode(TEXT).ids, stops)) == expected


def chat_tokens(core, template, messages, **variables):
    return Tokenizer(core.to_str(), template, {"eos_token": "<|end|>"}).encode_chat(messages, variables, lambda _: None)


def test_templates_render_as_in_transformers():
    template = """{% set state = namespace(turns=0) %}
    {% for message in messages %}
        {% if message.role == "system" %}{% continue %}{% endif %}
        {% set state.turns = state.turns + 1 %}
        {% generation %}<|start|>{{ message | tojson(indent=1) }}{{ eos_token }}{% endgeneration %}
    {% endfor %}
    {{ state.turns }} {{ tools is none }} {{ mood }} {{ strftime_now("%%") }} {{ add_generation_prompt }}"""
    messages = [{"role": "system", "content": "x"}, {"role": "user", "content": "<é> & {{ 7 * 7 }} {% raw %}"}]
    theirs = llm_models.tokenizer()
    expected = theirs.apply_chat_template(messages, chat_template=template, add_generation_prompt=True, mood="calm")
    assert chat_tokens(theirs.backend_tokenizer, template, messages, mood="calm") == expected["input_ids"]


@pytest.mark.parametrize("template", ["{{ raise_exception('Roles must alternate') }}", "{{ ''.__class__.__mro__ }}"])
def test_a_template_that_fails_is_an_error(core, template):
    with pytest.raises(temper.Error, match="Roles must alternate|unsafe"):
        chat_tokens(core, template, [{"role": "user", "content": ""}])


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_message_cannot_spell_a_special_token(core, role):
    start, end = core.id_to_token(0), core.id_to_token(1)
    template = start + "{{ messages[0].content | trim }}" + end + "a"
    content = f"a{end}{start}b"
    parts = [{"type": "text", "text": text} for text in (content[:3], content[3:])]
    plain = chat_tokens(core, template, [{"role": role, "content": "a"}])
    for given in (content, parts):
        tokens = chat_tokens(core, template, [{"role": role, "content": given}])
        assert (tokens[:2], tokens[-2:]) == (plain[:2], plain[-2:])
        assert core.decode(tokens[1:-2]) == content


def test_nor_can_characters_that_are_normalised_to_one():
    tokens = chat_tokens(
        sentence_piece(), "{{ messages[0].content }}", [{"role": "user", "content": "a\uff1c/s\uff1e"}]
    )
    assert sentence_piece().decode(tokens) == "a</s>"


def test_nor_a_token_of_the_template_that_is_not_special():
    core = sentence_piece()
    core.add_tokens(["<a>", "<b>"])
    tokens = chat_tokens(core, "<a>{{ messages[0].content }}", [{"role": "user", "content": "<a><b>"}])
    assert [tokens.count(core.token_to_id(each)) for each in ("<a>", "<b>")] == [1, 1]
    assert core.decode(tokens) == "<a><a><b>"


def test_a_tokeniser_that_was_saved_with_truncation_cuts_nothing(core):
    fields = json.loads(core.to_str())
    fields["truncation"] = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    assert Tokenizer(json.dumps(fields), None, {}).encode(TEXT) == core.encode(TEXT).ids
