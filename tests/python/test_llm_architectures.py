"""Greedy tokens equal those of `transformers`, or the model is refused. tests/models/compare_llms.py tries more."""

import json

import pytest

import temper

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from llm_models import build, finished, greedy_tokens, prompt_of, random_model, save  # noqa: E402

ALTERNATING = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
SERVED = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "mlp_only_layers": [0]},
    "gemma2": {**ALTERNATING, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 5, "tie_word_embeddings": False},
}


@pytest.mark.parametrize("kind", SERVED)
def test_greedy_tokens_equal_those_of_transformers(kind, tmp_path, device):
    reference = random_model(kind, **SERVED[kind])
    model = build(save(reference, tmp_path), device=device)
    prompts = [prompt_of(1), prompt_of(9, 1), prompt_of(300, 2)]
    generations = [model.generate(prompt, max_tokens=30, stop_tokens=[]) for prompt in prompts]
    assert [finished(each).tokens for each in generations] == [greedy_tokens(reference, each, 30) for each in prompts]


def test_in_fp32_a_gpu_gives_a_sequence_the_same_bits_in_any_batch(tmp_path, device, monkeypatch):
    """The sampler is shown only the low bits of the logits, so any difference in rounding changes the tokens."""
    if device == "cpu":
        pytest.skip("needs a GPU")
    from temper.llm import _packed

    choose = _packed.choose_tokens
    monkeypatch.setattr(_packed, "choose_tokens", lambda x, *rest: choose((x.view(torch.int32) % 4093).float(), *rest))
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "head_dim": 64, "max_position_embeddings": 2048}
    model = build(save(random_model("llama", **sizes), tmp_path), device=device, cache=False)
    # The first five are one more than a step takes, so in the batch the last token of one is read by itself.
    prompts = [prompt_of(length, length) for length in (1, 2, 40, 700, 1306, 1100, *range(3, 29))]

    def start(prompt):
        return model.generate(prompt, max_tokens=8 + len(prompt) % 9, stop_tokens=[])

    alone = [finished(start(prompt)).tokens for prompt in prompts]
    assert [finished(each).tokens for each in list(map(start, prompts))] == alone


def test_a_gpu_holds_large_weights_once(tmp_path, device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "vocab_size": 8200, "num_hidden_layers": 1}
    reference = random_model("llama", tie_word_embeddings=True, **sizes)
    for weight in reference.parameters():
        weight.data *= 0.1 if weight.dim() > 1 else 1
    model = build(save(reference, tmp_path), device=device, precision="fp16", cache=False)
    assert model.engine.memory.weight_bytes < 1.05 * 2 * reference.num_parameters()
    model.save(tmp_path / "model.temper")
    for each in model, temper.llm.load(tmp_path / "model.temper", device=device, strict=True):
        generations = [each.generate(prompt_of(n, n), max_tokens=4 + n % 4, stop_tokens=[]) for n in (3, 30, 201)]
        for generation in map(finished, generations):
            logits = reference(torch.tensor([generation.prompt_tokens + generation.tokens[:-1]])).logits[0]
            logits = logits[-len(generation.tokens) :]
            chosen = logits.gather(1, torch.tensor(generation.tokens)[:, None])[:, 0]
            assert (logits.amax(1) - chosen < 0.02 * logits.std()).all()


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4, "factor": 8.0}
REFUSED = {
    "mamba": ({}, "recurrent"),
    "lfm2": ({"layer_types": ["conv", "full_attention"], "block_multiple_of": 8}, "hybrid|packed"),
    "moshi": ({"sliding_window": 12, "ffn_dim": 64}, "its cache keeps 12"),
    "bloom": ({}, "attention interface|chosen tokens"),
    "llama4_text": ({"attention_chunk_size": 16, "num_local_experts": 2, "intermediate_size_mlp": 32}, "its mask"),
    "llama": ({"rope_parameters": LONG_ROPE | {"original_max_position_embeddings": 64}}, "max_length=64"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_model_that_packing_would_change_is_refused(kind, tmp_path):
    changes, message = REFUSED[kind]
    with pytest.raises(temper.Error, match=message) as raised:
        build(save(random_model(kind, **changes), tmp_path))
    assert raised.value.code == "unsupported"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "t5"}, "encoder-decoder"),
        ({"model_type": "vit"}, "not a causal language model"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "never runs"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "gptq", "bits": 4}}, "already quantised"),
        ({"model_type": "gpt2"}, "tokeniser"),
    ],
)
def test_other_folders_are_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(temper.Error, match=message):
        build(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(tmp_path):
    save(random_model("llama"), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(temper.Error, match="lacks 9 weights"):
        build(tmp_path)
